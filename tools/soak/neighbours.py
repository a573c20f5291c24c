"""A small run's p99 beside a neighbour that spins, sleeps and floods, and without."""

import contextlib
import ctypes
import json
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.soak.checks import CLOCHE
from tools.soak.client import SERVE, Client, address_of, create_token

LIBRARY = Path(__file__).parents[2] / "build/lib/libcloche.so"
MOST_RATIO = 10
TURNS = 5
RUNS = 1000
SMALL = {"code": "1+1", "language": "js"}
NUISANCES = [
    {"code": code, "language": "js", "timeout": "500ms", "cpu": "10s"}
    for code in ("for (;;);", "setTimeout(() => {}, 1e5)", "const line = 'x'.repeat(1000); for (;;) console.log(line)")
]

Runner = Callable[[object], bytes]
"""From a request to the start of its envelope, for one thread."""
Door = Callable[[str], Runner]
"""Takes the name of the one who asks."""


@contextlib.contextmanager
def on_a_server(policies: Path) -> Iterator[Door]:
    tokens = {who: create_token(who, policies) for who in ("small", "neighbour")}
    with subprocess.Popen([CLOCHE, *SERVE], stdout=subprocess.PIPE) as server, contextlib.ExitStack() as stack:
        stack.callback(server.terminate)
        address = address_of(server)

        def door(who: str) -> Runner:
            client = stack.enter_context(contextlib.closing(Client(address, tokens[who])))
            return lambda request: client.send("POST", "/v1/runs", request).read()[:200]

        yield door


@contextlib.contextmanager
def in_this_process(_: Path) -> Iterator[Door]:
    library, pointer = ctypes.CDLL(str(LIBRARY)), ctypes.c_void_p
    library.cloche_runtime_new.restype = library.cloche_run.restype = library.cloche_envelope_json.restype = pointer
    runtime = pointer(library.cloche_runtime_new())

    def run(request: object) -> bytes:
        text, size = json.dumps(request).encode(), ctypes.c_size_t()
        envelope = pointer(library.cloche_run(runtime, text, ctypes.c_size_t(len(text)), None))
        start = ctypes.string_at(library.cloche_envelope_json(envelope, ctypes.byref(size)), min(size.value, 200))
        library.cloche_envelope_free(envelope)
        return start

    try:
        yield lambda _: run
    finally:
        library.cloche_runtime_free(runtime)


def p99(run: Runner) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        answer = run(SMALL)
        times.append(time.perf_counter() - start)
        if b'"success":true,"result":2,' not in answer:
            raise RuntimeError(f"the small run answered {answer!r}")
    return 1000 * sorted(times)[RUNS * 99 // 100]


def pester(run: Runner, request: object, enough: threading.Event) -> None:
    while not enough.is_set():
        if b'"error_type":"timeout"' not in (answer := run(request)):
            raise RuntimeError(f"the neighbour's run answered {answer!r}")


def measure(door: Door) -> tuple[float, float]:
    """The median p99 of several turns, quiet and beside the neighbour, in milliseconds."""
    small, neighbours = door("small"), [door("neighbour") for _ in NUISANCES]
    quiet, beside = [], []
    for _ in range(TURNS):
        quiet.append(p99(small))
        enough = threading.Event()
        with ThreadPoolExecutor(len(NUISANCES)) as threads:
            pests = [threads.submit(pester, *pair, enough) for pair in zip(neighbours, NUISANCES, strict=True)]
            try:
                time.sleep(0.1)
                beside.append(p99(small))
            finally:
                enough.set()
        for pest in pests:
            pest.result()
    return statistics.median(quiet), statistics.median(beside)


def judge(name: str, quiet: float, beside: float) -> list[str]:
    print(f"beside {name}: p99 {beside:.2f} ms, quiet {quiet:.2f} ms, {beside / quiet:.1f} times", flush=True)
    return [f"beside {name}, p99 is more than {MOST_RATIO} times the quiet one"] * (beside > MOST_RATIO * quiet)


def soak(policies: Path) -> list[str]:
    faults = []
    for name, opening in {"another token": on_a_server, "another thread": in_this_process}.items():
        with opening(policies) as door:
            faults += judge(name, *measure(door))
    return faults
