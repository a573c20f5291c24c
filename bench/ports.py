"""What an exposed port carries, beside plain loopback."""

import os

from bench.measure import p50, printed, row, table
from bench.peers import Peers
from tools.cache import ROOT

TURNS = 7


def ports(found: Peers) -> None:
    table(f"A port on `process` (median of {TURNS} turns)", "", "exposed", "loopback", "ratio")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/sdk/python")}
    figures = printed([found.data_python, ROOT / "bench/port_timing.py", TURNS], env=environment)
    titles = ["From the sandbox, MB/s", "Into the sandbox, MB/s", "Round trips a second", "Connections a second"]
    for index, title in enumerate(titles):
        exposed, plain = (figures[2 * index + way :: 2 * len(titles)] for way in (0, 1))
        row(title, p50(exposed), p50(plain), p50([one / other for one, other in zip(exposed, plain, strict=True)]))


SECTIONS = [ports]
