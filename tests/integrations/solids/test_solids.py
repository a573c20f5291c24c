"""The mounting plate as a solid, by the commands of its README."""

import json
import math
import re
import shutil
from pathlib import Path

import pytest

from support import ROOT, cloche

PLATE = ROOT / "examples/mounting-plate"
VOLUME = 4 * (60 * 40 - (4 - math.pi) * 6**2 - math.pi * 5**2)


def build(name):
    shutil.copy(PLATE / "solids" / name, name)
    shutil.copytree(Path(__file__).parent / "node_modules", "node_modules")
    done = cloche(*re.search(f"cloche (run {name} .*)", (PLATE / "README.md").read_text())[1].split())
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_jscad_makes_a_mesh():
    assert build("jscad.mjs")["volume"] == pytest.approx(VOLUME, rel=1e-3)


def test_replicad_makes_an_exact_solid():
    assert build("replicad.mjs")["volume"] == pytest.approx(VOLUME, rel=1e-9)
    assert Path("output/plate.step").read_text().startswith("ISO-10303-21;")
