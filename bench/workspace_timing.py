"""Times one thing about workspaces, in turns with what it is compared to, and prints the two medians in ms."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cloche

TEST = """import tempfile, unittest, pathlib, json, module_NUMBER
class Test(unittest.TestCase):
    def test(self):
        text = pathlib.Path(module_NUMBER.__file__).read_text()
        for _ in range(20):
            self.assertEqual(json.loads(json.dumps(sorted(text.split()))), sorted(text.split()))
        self.assertEqual(sum(module_NUMBER.f0(i) for i in range(5000)), 12497500)
"""


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def in_turns(count: int, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
    turns = [(ours(), theirs()) for _ in range(count + 1)][1:]
    print(*map(statistics.median, zip(*turns, strict=True)), sep="\n")


def make_tree(top: Path, count: int) -> Path:
    for number in range(count):
        path = top / f"d{number // 100}" / f"f{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 1000)
    return top


def reviewing(folder: Path) -> cloche.Sandbox:
    return cloche.Sandbox(engine="process", allowed_files=[f"{folder}::/project:review"], timeout="60s", cpu="60s")


def opening(place: Path) -> None:
    tree = make_tree(place / "tree", 100_000)

    def copy() -> float:
        took = timed(lambda: subprocess.run(["cp", "-a", tree, place / "copy"], check=True))
        shutil.rmtree(place / "copy")
        return took

    in_turns(3, lambda: timed(lambda: reviewing(tree).close()), copy)


def changes(place: Path) -> None:
    with reviewing(make_tree(place / "large", 100_000)) as large, reviewing(make_tree(place / "small", 100)) as small:
        for box in large, small:
            box.exec("for n in 0 1 2 3 4 5 6 7 8 9; do echo >> /project/d0/f$n; done").check()
        in_turns(50, lambda: timed(large.changes), lambda: timed(small.changes))
        large.discard()
        small.discard()


def tests(place: Path) -> None:
    for number in range(200):
        (place / f"module_{number}.py").write_text("".join(f"def f{n}(x):\n    return x + {n}\n" for n in range(100)))
        (place / f"test_{number}.py").write_text(TEST.replace("NUMBER", str(number)))
    shutil.copytree(place, native := place.with_name("native"))
    line = f"rm -rf __pycache__; {sys.executable} -m unittest 2>/dev/null"
    with reviewing(place) as box:
        in_turns(
            7,
            lambda: timed(lambda: box.exec(line, cwd="/project").check()),
            lambda: timed(
                lambda: subprocess.run(["bash", "-c", line], cwd=native, check=True, env={"PATH": "/usr/bin:/bin"})
            ),
        )
        box.discard()


def resuming(_: Path) -> None:
    def first_answer(open_it: Callable[[], cloche.Sandbox], code: str) -> float:
        began = time.perf_counter()
        with open_it() as box:
            box.run(code).check()
            return (time.perf_counter() - began) * 1000

    with cloche.Sandbox(engine="wasm", persist=True) as kept:
        kept.run("import json; rows = [{'n': n} for n in range(1000)]").check()
    in_turns(
        50,
        lambda: first_answer(lambda: cloche.attach(kept.id), "len(rows)"),
        lambda: first_answer(lambda: cloche.Sandbox(engine="wasm"), "1"),
    )
    kept.delete()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[2]) as scratch:
        Path(scratch, "place").mkdir()
        {way.__name__: way for way in (opening, changes, tests, resuming)}[sys.argv[1]](Path(scratch, "place"))
