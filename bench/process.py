"""The process engine's sections. Cloche and every peer run the same Python, with the same pandas."""

import contextlib
import json
import os
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

from bench import programs
from bench.measure import (
    CLOCHE,
    TIMING,
    Command,
    Sampler,
    as_command,
    compare,
    in_cloche,
    p50,
    printed,
    row,
    table,
    through_api,
    whole,
)
from bench.peers import Peers
from tools.cache import ROOT

IDLE_COUNT = 1000
# All that a sandbox can cost the machine, the kernel's part included.
MEMORY_LINES = {"AnonPages", "Shmem", "Slab", "KernelStack", "PageTables", "Percpu"}


def request(found: Peers, code: str) -> dict[str, str]:
    return {"code": code, "engine": "process", "python": str(found.data_python)}


def others(found: Peers, code: str, wanted: str, count: int) -> list[tuple[str, int, Sampler]]:
    python: Command = [found.data_python, "-c", code]
    one_shot: Command = [CLOCHE, "run", "--engine", "process", "--python", found.data_python, "-c", code]
    contestants = [("`cloche run`, the whole command", count, as_command(one_shot, wanted))]
    for name, wrapper in (("bwrap", found.bwrap), ("gVisor", found.gvisor)):
        if wrapper:
            contestants.append((name, count if wrapper is found.bwrap else 10, as_command([*wrapper, *python], wanted)))
    if found.has_sandlock:
        peer: Command = [found.data_python, ROOT / "bench/sandlock_peer.py", code, wanted]
        contestants.append(("sandlock", count, lambda runs, pause: printed([*peer, runs, pause])))
    return contestants


def process(found: Peers) -> None:
    ours = in_cloche([request(found, "print(1+1)")], None)
    compare("The process engine, `print(1+1)`", [("Cloche", 3000, ours), *others(found, "print(1+1)", "2", 100)])


def pandas(found: Peers) -> None:
    ours = in_cloche([request(found, programs.groupby(i)) for i in range(600)], None)
    compare(
        "A pandas groupby, new each time",
        [("Cloche", 500, ours), *others(found, programs.groupby(0), programs.GROUPBY_PRINTS, 20)],
    )


def whole_commands(found: Peers) -> None:
    table("One-shot commands on `process`, in turns (medians)", "command", "ms", "beside", "ms", "ratio")
    python = found.data_python
    pairs: list[tuple[str, Command, str, Command]] = [
        (
            "`cloche run --engine process -c pass`",
            [CLOCHE, "run", "--python", python, "-c", "pass"],
            "python3",
            [python, "-c", "pass"],
        ),
    ]
    if found.bwrap:
        bwrap: Command = [*found.bwrap, "true"]
        pairs += [
            ("`cloche run --lang sh -c true`", [CLOCHE, "run", "--lang", "sh", "-c", "true"], "bwrap", bwrap),
            ("`cloche exec -- true`", [CLOCHE, "exec", "--", "true"], "bwrap", bwrap),
        ]
    # `cloche exec` surveys its folder, and a version manager's shim on PATH would be asked for its Python each time.
    path = {"PATH": f"{python.parent}:/usr/bin:/bin"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), mock.patch.dict(os.environ, path):
        for name, command, peer_name, peer in pairs:
            times = whole([command, peer] * 100, "")
            ours, theirs = p50(times[::2]), p50(times[1::2])
            row(name, ours, peer_name, theirs, ours / theirs)


def process_rate(found: Peers) -> None:
    threads = len(os.sched_getaffinity(0))
    table(f"The process engine, sustained from {threads} threads", "work", "runs a second")
    work: dict[str, tuple[int, list[dict[str, str]]]] = {
        "`print(1+1)`": (5000, [request(found, "print(1+1)")]),
        "the groupby": (1500, [request(found, programs.groupby(i)) for i in range(1500)]),
        "shell, `echo 2`": (2000, [request(found, "echo 2") | {"language": "shell"}]),
        "Deno, `console.log(1+1)`": (200, [{"code": "console.log(1+1)", "language": "js", "engine": "process"}]),
    }
    for name, (count, requests) in work.items():
        row(name, through_api("rate", count, threads, requests, None)[0])


def numpy(found: Peers) -> None:
    table("numpy on the process engine, by the code's own clock (best of 7)", "Cloche, ms", "outside, ms", "ratio")
    ours: Command = [CLOCHE, "run", "--engine", "process", "--python", found.data_python, "-c", programs.MATRICES]
    turns = [(printed(ours)[0], printed([found.data_python, "-c", programs.MATRICES])[0]) for _ in range(7)]
    inside, outside = map(min, zip(*turns, strict=True))
    row(inside, outside, inside / outside)


def live_exec(_: Peers) -> None:
    table("`true` in a live sandbox, in turns with a bare start (medians)", "`exec`, ms", "`posix_spawn`, ms", "ratio")
    times = printed([ROOT / "build/bench/exec", 3000])
    inside, outside = statistics.median(times[::2]), statistics.median(times[1::2])
    row(inside, outside, inside / outside)


def memory_in_use() -> int:
    lines = (line.replace(":", "").split() for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0] in MEMORY_LINES) * 1024


def count_asleep() -> int:
    count = 0
    for name in Path("/proc").glob("[0-9]*/wchan"):
        with contextlib.suppress(OSError):
            count += "sigtimedwait" in name.read_text() and name.with_name("comm").read_text().startswith("python")
    return count


def idle(found: Peers) -> None:
    table(f"{IDLE_COUNT:,} sandboxes asleep at once", "Python", "MB for the whole machine")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    sleep = "import _signal; _signal.sigtimedwait([10], 300)"  # A way to sleep that /proc tells from others.
    for name, code in {"plain": sleep, "with pandas": f"import pandas\n{sleep}"}.items():
        time.sleep(10)  # The kernel frees namespaces late.
        before = memory_in_use()
        with subprocess.Popen(
            [TIMING, "rate", str(IDLE_COUNT), str(IDLE_COUNT), "null"], stdin=subprocess.PIPE, text=True
        ) as runs:
            assert runs.stdin
            with runs.stdin:
                runs.stdin.write(json.dumps(request(found, code) | {"timeout": "10m"}))
            while count_asleep() < IDLE_COUNT:
                if runs.poll() is not None:
                    raise RuntimeError("a run went wrong")
                time.sleep(1)
            row(name, (memory_in_use() - before) / 2**20)
            runs.kill()


SECTIONS = [process, pandas, whole_commands, process_rate, numpy, live_exec, idle]
