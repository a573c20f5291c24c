"""The vm engine's section. `make test-image` has built the image."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.measure import CLOCHE, Command, p50, printed, row, table, whole
from bench.peers import Peers
from tools.cache import ROOT

TURNS = 5
SPARE_PAUSE = 1.5


@contextlib.contextmanager
def batch(language: str) -> Iterator[tuple[int, Callable[[], float]]]:
    """A runtime's process, and a function that times one run in it."""
    request = json.dumps({"code": "1+1", "language": language, "engine": "vm", "allow_weaker": True})
    with subprocess.Popen([CLOCHE, "batch", "-", "--jobs", "1"], stdin=-1, stdout=-1, text=True) as process:

        def timed() -> float:
            assert process.stdout
            start = time.perf_counter()
            print(request, file=process.stdin, flush=True)
            envelope = json.loads(process.stdout.readline())
            took = (time.perf_counter() - start) * 1000
            if (envelope["result"], envelope["execution"]["teardown"]) != (2, "verified"):
                raise RuntimeError(f"a run went wrong: {envelope}")
            return took

        yield process.pid, timed


def private_megabytes(pid: int) -> float:
    """The most that any child, here a spare, has written for itself, with its page tables."""
    children = [one for task in Path(f"/proc/{pid}/task").iterdir() for one in (task / "children").read_text().split()]
    statuses = [Path(f"/proc/{one}/status").read_text() for one in children]
    return (
        max(sum(int(text.partition(key)[2].split()[0]) for key in ("RssAnon:", "VmPTE:")) for text in statuses) / 1024
    )


def measure(language: str) -> None:
    cold, fresh, spare, memory = [], [], [], []
    for _ in range(TURNS):
        cold += printed([ROOT / "build/bench/cold-boot", ROOT / "build/libexec/cloche", language, 1])
        with batch(language) as (pid, timed):
            # The first run loads the snapshot, and there are spares only after the second.
            timed()
            fresh.append(timed())
            for _ in range(3):
                time.sleep(SPARE_PAUSE)
                memory.append(private_megabytes(pid))
                spare.append(timed())
    command: Command = [CLOCHE, "run", "--engine", "vm", "--allow-weaker", "--lang", language, "-c", "1+1"]
    boot = p50(cold)
    alone = p50(whole([command] * TURNS, "2"))
    row(language, boot, p50(fresh), p50(spare), alone, boot / p50(fresh), boot / p50(spare), p50(memory))


def vm(_: Peers) -> None:
    os.environ["CLOCHE_CACHE"] = str(ROOT / "build/test-cache")
    table(
        f"The vm engine, `1+1` (median of {TURNS} turns)",
        *("ms", "a cold boot", "a fresh guest", "a spare", "the whole command"),
        *("boot ÷ fresh", "boot ÷ spare", "private MB of a spare"),
    )
    for language in "Python", "JavaScript":
        measure(language)


SECTIONS = [vm]
