"""Prints the milliseconds that some work takes through the Python SDK, one run a line.

Usage: sdk_timing.py (run | call:ENGINE | ten:ENGINE | fork | pickle:WRAPPER) COUNT PAUSE_MS
"""

import importlib
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

cloche: Any = importlib.import_module("cloche")

TEN = ["x = 0", *["x += 1"] * 8, "x"]
FRAME = "import numpy, pandas; frame = pandas.DataFrame(numpy.ones((1_250_000, 10)))"
Work = Callable[[], bool]


def run(_: str) -> Work:
    return lambda: bool(cloche.run("1+1", language="js").result == 2)


def call(engine: str) -> Work:
    box = cloche.Sandbox(engine=engine)
    box.run("x = 0")
    return lambda: bool(box.run("x += 1; x > 0").result)


def ten(engine: str) -> Work:
    def work() -> bool:
        with cloche.Sandbox(engine=engine) as box:
            return bool([box.run(line).result for line in TEN][-1] == 8)

    return work


def fork(_: str) -> Work:
    box = cloche.Sandbox(engine="process")
    box.run(FRAME).check()
    copies = []

    def work() -> bool:
        copies.append(box.fork())
        return bool(copies[-1].run("len(frame)").result == 1_250_000)

    return work


def by_pickle(wrapper: str) -> Work:
    names: dict[str, object] = {}
    exec(FRAME, names)
    command = [*wrapper.split(), sys.executable, "-c", "import pickle, sys; print(len(pickle.load(sys.stdin.buffer)))"]
    return lambda: int(subprocess.check_output(command, input=pickle.dumps(names["frame"], 5))) == 1_250_000


def main(name: str, count: int, pause: int) -> None:
    kind, _, setting = name.partition(":")
    ways: dict[str, Callable[[str], Work]] = {"run": run, "call": call, "ten": ten, "fork": fork, "pickle": by_pickle}
    work = ways[kind](setting)
    samples = []
    for turn in range(-min(count, 50) // 5, count):
        if pause and turn >= 0:
            time.sleep(pause / 1000)
        start = time.perf_counter()
        if not work():
            sys.exit(f"{name} went wrong")
        samples.append((time.perf_counter() - start) * 1000)
    print(*samples[-count:], sep="\n")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
