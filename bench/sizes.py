"""What ten times as much costs, in the CPU time of Cloche and of every process beneath it."""

import contextlib
import ctypes
import json
import os
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.measure import CLOCHE, row, table
from bench.peers import Peers

TURNS = 5
COLUMNS = {
    "Python": ("python", "wasm"),
    "JavaScript": ("javascript", "wasm"),
    "TypeScript": ("typescript", "wasm"),
    "Python on `process`": ("python", "process"),
}
PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
SOFTWARE, TASK_CLOCK, CLOSE_ON_EXEC = 1, 1, 8
DISABLED, INHERIT, EXCLUDE_KERNEL, ENABLE_ON_EXEC = 1, 1 << 1, 1 << 5, 1 << 12

Work = tuple[str, str, dict[str, object]]
"""Python, JavaScript, and the request's other fields."""


def source(n: int) -> Work:
    python = "".join(f"def f{i}(a): return a + {i}\n" for i in range(n))
    return f"{python}{n}", "".join(f"function f{i}(a) {{ return a + {i} }}\n" for i in range(n)) + str(n), {}


def given(n: int) -> Work:
    rows = [{"id": i, "name": f"row {i}"} for i in range(n)]
    return "import cloche; len(cloche.input)", "cloche.input.length", {"input": rows}


def result(n: int) -> Work:
    python = f"[{{'id': i, 'name': f'row {{i}}'}} for i in range({n})]"
    return python, f"Array.from({{ length: {n} }}, (_, i) => ({{ id: i, name: `row ${{i}}` }}))", {}


def output(n: int) -> Work:
    python = f"for i in range({n}): print('line', i)\n{n}"
    return python, f"for (let i = 0; i < {n}; i++) console.log('line', i); {n}", {"max_output": "16MB"}


def moved(n: int, files: dict[str, str]) -> Work:
    """The files go in, are each read and written again, and come out."""
    python = f"""import os; os.mkdir('output')
for name in os.listdir():
    if name.startswith('f'):
        with open(name, 'rb') as a, open('output/' + name, 'wb') as b: b.write(a.read())
{n}"""
    javascript = f"""const fs = require('fs'), names = fs.readdirSync('.').filter((name) => name[0] == 'f');
fs.mkdirSync('output');
for (const name of names) fs.writeFileSync('output/' + name, fs.readFileSync(name)); {n}"""
    return python, javascript, {"files": files}


def calls(n: int) -> Work:
    python = f"sum(len(call_tool('echo', a=i)) for i in range({n}))"
    return python, f"let n = 0; while (n < {n}) n = (await callTool('echo', {{ a: n + 1 }})).a; n", {}


SIZES: dict[str, tuple[int, Callable[[int], Work]]] = {
    "Source, in functions": (2000, source),
    "Input, in rows": (5000, given),
    "Result, in rows": (2000, result),
    "Output, in lines": (3000, output),
    "Files in and out": (500, lambda n: moved(n, {f"f{i}": "a" for i in range(n)})),
    "A file in and out, in KB": (4000, lambda n: moved(n, {"f": "a" * 1024 * n})),
    "Calls to a tool": (20, calls),
}


@contextlib.contextmanager
def children_clock() -> Iterator[Callable[[], float]]:
    """Milliseconds of CPU in programs that start from now on. `getrusage` misses those that nobody waits for."""
    flags = DISABLED | INHERIT | EXCLUDE_KERNEL | ENABLE_ON_EXEC
    settings = struct.pack("IIQ24xQ16x", SOFTWARE, 64, TASK_CLOCK, flags)
    call = PERF_EVENT_OPEN[os.uname().machine]
    counter = ctypes.CDLL(None, use_errno=True).syscall(call, settings, 0, -1, -1, ctypes.c_ulong(CLOSE_ON_EXEC))
    if counter < 0:
        raise OSError(ctypes.get_errno(), "cannot count CPU time; try sudo sysctl kernel.perf_event_paranoid=2")
    try:
        yield lambda: struct.unpack("Q", os.read(counter, 8))[0] / 1e6
    finally:
        os.close(counter)


def cost(batch: "subprocess.Popen[bytes]", clock: Callable[[], float], request: dict[str, object], n: int) -> float:
    assert batch.stdin
    assert batch.stdout
    before = clock()
    batch.stdin.write(json.dumps(request).encode() + b"\n")
    batch.stdin.flush()
    envelope = json.loads(batch.stdout.readline())
    answer = len(envelope["result"]) if isinstance(envelope["result"], list) else envelope["result"]
    if answer != n or envelope["files"] != request.get("files", {}):
        raise RuntimeError(f"a run went wrong: {envelope['error']}")
    # The reset and the spares come after the answer.
    time.sleep(0.05)
    return clock() - before


def sizes(_: Peers) -> None:
    table(f"CPU time for 10n ÷ that for n, less that for 0 (best of {TURNS}); ms for 10n", "", "n", *COLUMNS)
    with tempfile.TemporaryDirectory() as folder, children_clock() as clock:
        (policy := Path(folder, "policy.toml")).write_text('tools.echo = { command = ["cat"], effect = "read" }')
        words = [str(CLOCHE), "batch", "-", "--jobs", "1", "--policy", str(policy), "--timeout", "2m"]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as batch:

            def best(work: Callable[[int], Work], n: int, language: str, engine: str) -> float:
                python, javascript, fields = work(n)
                code = python if language == "python" else javascript
                # New text each time, so that nothing is remembered.
                requests = (
                    {"code": "\n" * turn + code, "language": language, "engine": engine} for turn in range(TURNS)
                )
                return min(cost(batch, clock, request | fields, n) for request in requests)

            for name, (n, work) in SIZES.items():
                costs = [[best(work, size, *column) for size in (0, n, 10 * n)] for column in COLUMNS.values()]
                row(name, f"{n:,}", *(f"{(ten - no) / (one - no):.1f} ({ten:,.0f})" for no, one, ten in costs))


SECTIONS = [sizes]
