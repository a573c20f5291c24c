"""The section for review mounts and persistent sandboxes."""

import os
import sys

from bench.measure import printed, row, table
from bench.peers import Peers
from tools.cache import ROOT

WAYS = {
    "opening": ("Opening and closing a review mount of 100,000 files", "`cp -a`"),
    "changes": ("`changes()` with 10 of 100,000 files changed", "10 of 100"),
    "tests": ("200 tests in a review mount, with their bytecode", "native"),
    "resuming": ("A `wasm` sandbox from the disk, to its first answer", "a fresh one"),
}


def workspace(_: Peers) -> None:
    table("Workspaces (medians, in turns)", "work", "ms", "beside", "ms", "ratio")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/sdk/python")}
    for way, (work, beside) in WAYS.items():
        ours, theirs = printed(
            [sys.executable, ROOT / "bench/workspace_timing.py", way, ROOT / "build"], env=environment
        )
        row(work, ours, beside, theirs, ours / theirs)


SECTIONS = (workspace,)
