"""The mounting plate, as pure code in each language."""

import json
import subprocess

from bench.measure import CLOCHE, p50, p99, row, table, through_api
from bench.peers import Peers
from tools.cache import ROOT

FOLDER = ROOT / "examples/mounting-plate"


def plate(_: Peers) -> None:
    table("The mounting plate, from its files, warm", "ms", "p50", "p99")
    graph = json.loads(subprocess.check_output([CLOCHE, "run", "--pure", FOLDER / "plate.py"]))
    for language, name in (("TSX", "plate.tsx"), ("Python", "plate.py"), ("Rust", "plate.rs")):
        times = through_api("latency", 500, 0, [{"file": str(FOLDER / name), "pure": True}], graph)
        row(language, p50(times), p99(times))


SECTIONS = (plate,)
