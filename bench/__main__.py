"""Measures Cloche beside its peers, and prints Markdown tables. Name sections to run only those."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from bench import (
    cluster,
    compute,
    deno,
    egress,
    peers,
    plate,
    ports,
    process,
    programs,
    sdk,
    server,
    sizes,
    typecheck,
    vm,
    warm,
    workspace,
)
from bench.measure import (
    CLOCHE,
    SYSTEM_PYTHON,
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


def round_trip(count: int, pause: int) -> list[float]:
    return printed([ROOT / "build/bench/round-trip", count, pause])


def javascript(found: Peers) -> None:
    contestants = [("Cloche", 10000, in_cloche([{"code": "1+1", "language": "js"}], 2))]
    if found.has_quickjs_emscripten:
        script = ROOT / "bench/quickjs_emscripten.mjs"
        contestants.append(("quickjs-emscripten", 10000, lambda count, pause: printed(["node", script, count, pause])))
    compare("JavaScript, `1+1`", [*contestants, ("a bare socket round trip", 20000, round_trip)])


def python(found: Peers) -> None:
    def peer(name: str) -> Sampler:
        command: Command = [found.python, ROOT / "bench/python_peer.py", name]
        return lambda count, pause: printed([*command, count, pause], env=found.environment)

    contestants = [("Cloche", 10000, in_cloche([{"code": "1+1"}], 2))]
    if found.bwrap:
        contestants.append(("bwrap and python3", 200, as_command([*found.bwrap, SYSTEM_PYTHON, "-c", "1+1"], "")))
    if found.packages:
        contestants += [("pyeryx", 1000, peer("eryx")), ("pydantic-monty (a subset of Python)", 10000, peer("monty"))]
    compare("Python, `1+1`", contestants)


def typescript(found: Peers) -> None:
    requests = [{"code": programs.typescript(i) + "total", "language": "ts"} for i in range(2050)]
    contestants = [("Cloche", 2000, in_cloche(requests, programs.TYPESCRIPT_RESULT))]

    def in_deno(count: int, pause: int) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(DENO_DIR=f"{folder}/cache", DENO_NO_UPDATE_CHECK="1", NO_COLOR="1")
            paths = [Path(folder, f"{i}.ts") for i in range(count + 1)]
            for i, path in enumerate(paths):
                path.write_text(programs.typescript(i) + "console.log(total)")
            commands = [[f"{found.packages}/bin/deno", "run", str(path)] for path in paths]
            return whole(commands, str(programs.TYPESCRIPT_RESULT), pause)[1:]

    compare(
        "TypeScript, 100 lines, new text each time", contestants + [("deno run", 100, in_deno)] * bool(found.packages)
    )


def rust(_: Peers) -> None:
    def hello(number: int) -> dict[str, str]:
        return {"code": f'fn main() {{ println!("hello {number}"); cloche::result(2) }}', "language": "rust"}

    new = in_cloche([hello(number) for number in range(200)], 2)
    script = in_cloche([{"code": "console.log('hello 0'); 2", "language": "js"}], 2)
    cached = in_cloche([hello(0)], 2)
    compare("Rust, a hello", [("cached", 10000, cached), ("in JavaScript", 10000, script), ("new text", 20, new)])


def command(_: Peers) -> None:
    ours, theirs = as_command([CLOCHE, "run", "-c", "1+1"], "2"), as_command([SYSTEM_PYTHON, "-c", "1+1"], "")
    compare("The whole command", [("`cloche run -c '1+1'`", 200, ours), ("`python3 -c '1+1'`", 200, theirs)])


def rate(_: Peers) -> None:
    threads = len(os.sched_getaffinity(0))
    table(f"Sustained, from {threads} threads", "`1+1` in", "runs a second")
    for language in ("JavaScript", "Python", "TypeScript"):
        row(language, through_api("rate", 20000, threads, [{"code": "1+1", "language": language}], 2)[0])


def each(code: str, language: str, count: int) -> float:
    """What one more adds to a run of `code` that makes `count`."""

    def timed(made: int) -> float:
        request = {"code": code.replace("COUNT", str(made)), "language": language}
        return p50(through_api("latency", 50, 0, [request], made))

    return (timed(count + 1) - timed(1)) / count


def calls(_: Peers) -> None:
    trip = p50(round_trip(20000, 0))
    table("A call to a tool of the C API, and back", "from", "ms", "a bare socket round trip, ms", "ratio")
    for language, code in programs.TOOL_CALLS.items():
        row(language, took := each(code, language, 500), trip, took / trip)
    table("A nested task", "in", "ms", "a fresh run, ms", "ratio")
    for language, code in programs.TASKS.items():
        fresh = p50(through_api("latency", 3000, 0, [{"code": "1+1", "language": language}], 2))
        row(language, took := each(code, language, 50), fresh, took / fresh)


def log(_: Peers) -> None:
    table("The run log's cost (median of 7 turns)", "ms for a run", "with", "without", "ratio")
    request = [{"code": "1+1", "language": "js"}]
    ways: dict[str, Callable[[], float]] = {
        "JavaScript, p50": lambda: p50(through_api("latency", 4000, 0, request, 2)),
        "JavaScript, sustained": lambda: 1000 / through_api("rate", 8000, 2, request, 2)[0],
        "the whole command": lambda: p50(whole([[CLOCHE, "run", "-c", "1+1"]] * 40, "2")),
    }
    for name, way in ways.items():
        times: dict[str, list[float]] = {"off": [], "on": []}
        for setting in [*times] * 7:
            os.environ["CLOCHE_LOG"] = setting
            times[setting].append(way())
        row(name, p50(times["on"]), p50(times["off"]), p50(times["on"]) / p50(times["off"]))


def usage_of(pid: int) -> tuple[int, int]:
    """The private kilobytes and the descriptors of a process and its children."""
    pids = [
        pid,
        *(
            int(child)
            for task in Path(f"/proc/{pid}/task").iterdir()
            for child in (task / "children").read_text().split()
        ),
    ]
    memory = sum(int(Path(f"/proc/{one}/status").read_text().partition("RssAnon:")[2].split()[0]) for one in pids)
    return memory, sum(len(os.listdir(f"/proc/{one}/fd")) for one in pids)


def batch(_: Peers) -> None:
    table("One batch, Python and JavaScript in turn", "after runs", "private KB, with workers", "descriptors")
    pair = b'{"code": "1+1"}\n{"code": "1+1", "language": "js"}\n'
    with subprocess.Popen([CLOCHE, "batch", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        assert process.stdin
        assert process.stdout
        threading.Thread(target=os.write, args=[process.stdin.fileno(), pair * 50_000]).start()
        with open(process.stdout.fileno(), "rb", closefd=False) as answers:
            for count in range(1, 100_001):
                if json.loads(answers.readline())["result"] != 2:
                    raise RuntimeError("a run went wrong")
                if count in (10_000, 50_000, 100_000):
                    row(f"{count:,}", *usage_of(process.pid))


SECTIONS = {
    section.__name__: section
    for section in (
        javascript,
        python,
        typescript,
        rust,
        command,
        rate,
        calls,
        log,
        batch,
        *compute.SECTIONS,
        *egress.SECTIONS,
        *plate.SECTIONS,
        *ports.SECTIONS,
        *process.SECTIONS,
        *deno.SECTIONS,
        *sdk.SECTIONS,
        *server.SECTIONS,
        *sizes.SECTIONS,
        *typecheck.SECTIONS,
        *vm.SECTIONS,
        *warm.SECTIONS,
        *workspace.SECTIONS,
        *cluster.SECTIONS,
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - SECTIONS.keys():
        sys.exit(f"no section is named {unknown.pop()}: choose from {', '.join(SECTIONS)}")
    installed = peers.install()
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as home:
        os.environ.update(CLOCHE_HOME=home, CLOCHE_LOG="on", CLOCHE_CACHE=str(ROOT / "build/test-cache"))
        for chosen in sys.argv[1:] or SECTIONS:
            SECTIONS[chosen](installed)
