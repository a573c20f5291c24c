"""Times a batch on Ray and without it. The arguments are how many of the quickest requests, and how many turns."""

import importlib
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from bench.measure import CLOCHE, p50, row, table
from tools import ray_cluster
from tools.cache import ROOT

TESTS = [{"stdin": str(n), "expect_stdout": str(2 * n)} for n in range(10)]
# Each with how many times fewer of it are run.
WORK: dict[str, tuple[dict[str, Any], int]] = {
    "JavaScript, `1+1`": ({"code": "1+1", "language": "js"}, 1),
    "Python, `1+1`": ({"code": "1+1"}, 2),
    "Python, 10 tests": ({"code": "print(2 * int(input()))\n1+1", "tests": TESTS}, 25),
}


class Timing(NamedTuple):
    rate: float
    """After the first tenth of the answers."""
    seconds: float
    cpu: float
    """Seconds in the caller's own processes."""


def cpu_of(who: int) -> float:
    return sum(resource.getrusage(who)[:2])


def in_batch(request: dict[str, Any], count: int, *flags: str) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        requests = Path(folder, "requests")
        requests.write_text(f"{json.dumps(request)}\n" * count)
        answers = Path(folder, "answers")
        answers.touch()
        sizes: list[tuple[float, int]] = []
        start, cpu = time.perf_counter(), cpu_of(resource.RUSAGE_CHILDREN)
        # A pipe's reader would take processor time from what is measured.
        with subprocess.Popen([CLOCHE, "batch", requests, "--output", answers, *flags]) as process:
            while process.returncode is None:
                time.sleep(0.01)
                process.poll()
                sizes.append((time.perf_counter(), answers.stat().st_size))
        cpu = cpu_of(resource.RUSAGE_CHILDREN) - cpu
        with open(answers) as lines:
            if process.returncode or [json.loads(line)["result"] for line in lines] != [2] * count:
                raise RuntimeError("a run went wrong")
    ended, total = sizes[-1]
    begun, skipped = next(sample for sample in sizes if sample[1] >= total / 10)
    return Timing(count * (1 - skipped / total) / max(ended - begun, 0.01), ended - start, cpu)


def in_map(request: dict[str, Any], count: int, address: str) -> Timing:
    ray, on_ray = importlib.import_module("ray"), importlib.import_module("cloche.ray")
    with ray.init(address, logging_level="error"):
        start, cpu = time.perf_counter(), cpu_of(resource.RUSAGE_SELF)
        times = [time.perf_counter() for answer in on_ray.map(itertools.repeat(request, count)) if answer.result == 2]
        cpu = cpu_of(resource.RUSAGE_SELF) - cpu
    if len(times) != count:
        raise RuntimeError("a run went wrong")
    return Timing(0.9 * count / (times[-1] - times[count // 10]), times[-1] - start, cpu)


def turn(request: dict[str, Any], count: int, cores: int) -> list[float]:
    """The local batch has the machine to itself: no cluster idles beside it."""
    local = in_batch(request, count)
    with ray_cluster.cluster(0, cores) as nodes:
        first = in_batch(request, 1, "--ray", nodes.address)
        command = in_batch(request, count, "--ray", nodes.address)
        mapped = in_map(request, count, nodes.address)
    ratios = [command.rate / local.rate, mapped.rate / local.rate]
    costs = [(command.cpu - first.cpu) / count * 1e6, mapped.cpu / count * 1e6]
    return [local.rate, command.rate, *ratios, first.seconds, *costs]


def main(count: int, turns: int) -> None:
    ray_cluster.isolate()
    sys.path.insert(0, str(ROOT / "build/sdk/python"))
    cores = len(os.sched_getaffinity(0))
    table(
        f"On Ray: a head node, and a node with the same {cores} cores (median of {turns} turns)",
        *("requests a second", "`cloche batch`", "with `--ray`", "ratio", "ratio for `map`", "s to start"),
        *("driver's µs a request", "the same for `map`"),
    )
    for name, (request, fewer) in WORK.items():
        figures = [turn(request, max(count // fewer, 10), cores) for _ in range(turns)]
        row(name, *map(p50, zip(*figures, strict=True)))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
