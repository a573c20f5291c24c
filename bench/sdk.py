"""The SDKs' sections, and live sandboxes."""

import os

from bench.measure import Command, Sampler, compare, p50, printed, row, table, through_api, whole
from bench.peers import Peers
from tools.cache import ROOT

TURNS = 9


def in_python(found: Peers, work: str) -> Sampler:
    command: Command = [found.data_python, ROOT / "bench/sdk_timing.py", work]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/sdk/python")}
    return lambda count, pause: printed([*command, count, pause], env=environment)


def sdk(found: Peers) -> None:
    table(f"What an SDK adds to `1+1` in JavaScript (median of {TURNS} turns)", "SDK", "ms", "the C API, ms", "µs more")
    ways: dict[str, Sampler] = {
        "Python": in_python(found, "run"),
        "TypeScript": lambda count, _: printed(["node", ROOT / "bench/sdk_timing.mjs", count]),
    }
    for name, way in ways.items():
        turns = [
            (p50(way(4000, 0)), p50(through_api("latency", 4000, 0, [{"code": "1+1", "language": "js"}], 2)))
            for _ in range(TURNS)
        ]
        ours, plain = p50([turn[0] for turn in turns]), p50([turn[1] for turn in turns])
        row(name, ours, plain, (ours - plain) * 1000)

    table("`import cloche` to a first result, as a whole command", "ms", "`python3 -c 'print(1+1)'`, ms", "ratio")
    folder = str(ROOT / "build/sdk/python")
    first = f"import sys; sys.path.append({folder!r}); import cloche; print(cloche.run('1+1').result)"
    pair: list[Command] = [[found.data_python, "-c", code] for code in (first, "print(1+1)")]
    times = whole(pair * 100, "2")
    row(p50(times[::2]), p50(times[1::2]), p50(times[::2]) / p50(times[1::2]))


def live(found: Peers) -> None:
    def peer(name: str) -> Sampler:
        return lambda count, pause: printed(
            [found.python, ROOT / "bench/python_peer.py", name, count, pause], env=found.environment
        )

    for way, title in [
        ("call", "One call in a live Python sandbox"),
        ("ten", "A new live Python sandbox, ten calls, and its end"),
    ]:
        contestants = [
            (f"Cloche, `{engine}`", 500, in_python(found, f"{way}:{engine}")) for engine in ("wasm", "process")
        ]
        if found.packages:
            contestants += [("pyeryx", 100, peer(f"eryx:{way}")), ("pydantic-monty", 500, peer(f"monty:{way}"))]
        compare(f"{title}, through the SDK", contestants)


def fork(found: Peers) -> None:
    table("A copy of a sandbox that holds a 100 MB DataFrame, and a first answer from it", "by", "ms", "÷ Cloche's")
    ours = p50(in_python(found, "fork")(30, 20))
    row("`fork()`", ours, 1.0)
    if found.bwrap:
        theirs = p50(in_python(found, "pickle:" + " ".join(found.bwrap))(10, 20))
        row("pickling it into Python under bwrap", theirs, theirs / ours)


SECTIONS = [sdk, live, fork]
