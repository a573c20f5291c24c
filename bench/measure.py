"""Ways to take timings. Each gives milliseconds."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tools.cache import ROOT

CLOCHE = ROOT / "build/bin/cloche"
TIMING = ROOT / "build/bench/timing"
SYSTEM_PYTHON = "/usr/bin/python3"
IDLE_RUNS = 20
IDLE_MS = 1000

Command = Sequence[str | Path | int]


def printed(command: Command, stdin: str = "", env: Mapping[str, str] | None = None) -> list[float]:
    """The numbers that a program prints."""
    done = subprocess.run(list(map(str, command)), input=stdin, stdout=subprocess.PIPE, text=True, env=env, check=True)
    return [float(word) for word in done.stdout.split()]


def through_api(mode: str, count: int, setting: int, requests: Sequence[object], result: object) -> list[float]:
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    return printed([TIMING, mode, count, setting, json.dumps(result, separators=(",", ":"))], lines)


def whole(commands: Sequence[Command], wanted: str, pause_ms: int = 0) -> list[float]:
    """The time from start to exit of each command, which must print `wanted`."""
    samples = []
    for command in commands:
        time.sleep(pause_ms / 1000)
        start = time.perf_counter()
        done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True)
        samples.append((time.perf_counter() - start) * 1000)
        if done.stdout.strip() != wanted:
            raise RuntimeError(f"{command} printed {done.stdout!r}, not {wanted!r}")
    return samples


def p50(samples: Sequence[float]) -> float:
    return statistics.median(samples)


def p99(samples: Sequence[float]) -> float:
    return sorted(samples)[len(samples) * 99 // 100]


def table(title: str, *header: str) -> None:
    print(f"\n### {title}\n")
    row(*header)
    row(*["---"] * len(header))


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(
            f"{cell:.3g}"
            if isinstance(cell, float) and cell < 1000
            else f"{cell:,.0f}"
            if isinstance(cell, float)
            else str(cell)
            for cell in cells
        ),
        "|",
        flush=True,
    )


Sampler = Callable[[int, int], list[float]]
"""From a number of runs and the pause before each, to their times."""


def compare(title: str, contestants: list[tuple[str, int, Sampler]]) -> None:
    table(title, "ms", "p50", "p99", "after 1 s idle: p50", "p99", "p50 ÷ Cloche's", "the same, idle")
    ours = None
    for name, count, sample in contestants:
        busy, idle = sample(count, 0), sample(IDLE_RUNS, IDLE_MS)
        ours = ours or (p50(busy), p50(idle))
        row(name, p50(busy), p99(busy), p50(idle), p99(idle), p50(busy) / ours[0], p50(idle) / ours[1])


def in_cloche(requests: list[dict[str, str]], result: object) -> Sampler:
    return lambda count, pause: through_api("latency", count, pause, requests, result)


def as_command(command: Command, wanted: str) -> Sampler:
    return lambda count, pause: whole([command] * count, wanted, pause)
