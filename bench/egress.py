"""What the egress helper costs a download and a request, beside the same client outside."""

import contextlib
import os
import tempfile

from bench.measure import p50, printed, row, table
from bench.peers import Peers
from tools.cache import ROOT

TURNS = 7
MEGABYTE = 1 << 20
POLICIES = ["no secret", "a secret to scrub"]


def egress(found: Peers) -> None:
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/sdk/python")}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        figures = printed([found.data_python, ROOT / "bench/egress_timing.py", TURNS], env=environment)
    trip = p50(printed([ROOT / "build/bench/round-trip", 20000, 0]))
    downloads, requests = ([figures[first + way :: 6] for way in range(3)] for first in (0, 3))

    table(f"A 1 GB download by curl over HTTPS (median of {TURNS} turns)", "MB/s with", "inside", "outside", "ratio")
    for policy, inside in zip(POLICIES, downloads, strict=False):
        ratios = [one / other for one, other in zip(inside, downloads[2], strict=True)]
        row(policy, p50(inside) / MEGABYTE, p50(downloads[2]) / MEGABYTE, p50(ratios))

    title = f"A request on a kept HTTPS connection (median of {TURNS} turns)"
    table(title, "ms with", "inside", "outside", "a bare socket round trip", "round trips added")
    for policy, inside in zip(POLICIES, requests, strict=False):
        row(policy, p50(inside), p50(requests[2]), trip, (p50(inside) - p50(requests[2])) / trip)


SECTIONS = [egress]
