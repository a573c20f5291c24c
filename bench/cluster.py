"""The section on Ray. It is timed in a process of its own, which has Ray and no network."""

import subprocess

from bench.peers import Peers
from tools.cache import ROOT

TURNS = 5
COUNT = 100_000


def ray(_: Peers) -> None:
    subprocess.run([ROOT / "tools/integrate", "ray", "--version"], stdout=subprocess.DEVNULL, check=True)
    python = ROOT / "build/integrations/ray/bin/python"
    subprocess.run([python, "-m", "bench.cluster_timing", str(COUNT), str(TURNS)], cwd=ROOT, check=True)


SECTIONS = [ray]
