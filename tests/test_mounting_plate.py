"""The example of one part in three languages. tests/integrations/browser runs it in all three places."""

import importlib.util
import json
import os
import re
import subprocess
import sys

import pytest

from support import PATIENCE, ROOT, cloche

PLATE = ROOT / "examples/mounting-plate"


def graph_of(name, *flags):
    done = cloche("run", PLATE / name, "--pure", *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checker():
    spec = importlib.util.spec_from_file_location("graph", PLATE / "graph.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("sizes", [{}, {"width": 81, "hole": 4.2, "thickness": 2.0}])
def test_each_language_gives_the_same_bytes(rust, sizes):
    (graph,) = {graph_of(name, "--input", json.dumps(sizes)) for name in ("plate.tsx", "plate.py", "plate.rs")}
    nodes = json.loads(graph)["nodes"]
    kinds = sorted(node["type"] for node in nodes.values())
    assert kinds == ["body", *["extrude"] * 2, "fillet", "parameter", *["plane"] * 3, *["sketch"] * 2]
    last = {"kind": "circle", "x": sizes.get("width", 60) / 2 - 8, "y": 12, "diameter": sizes.get("hole", 5)}
    assert nodes["holes"]["inputs"]["shapes"][3] == last


@pytest.mark.sdk
def test_the_host_prints_what_the_readme_shows(rust):
    shown = re.search(r"```text\n(.*?)```", (PLATE / "README.md").read_text(), re.DOTALL)[1]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/sdk/python")}
    command = [sys.executable, "-B", PLATE / "host.py", '{"width": 80}']
    assert subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE) == shown


def wire(node, port="solid"):
    return {"wire": {"node": node, "port": port}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"id": "other"}, "has another id"),
        ({"type": ["fillet"]}, "no known type"),
        ({"inputs": None}, "has no inputs"),
        ({"inputs": {"solid": wire("gone")}}, "which is not there"),
        ({"inputs": {"solid": wire("blank", "plane")}}, "a port that blank lacks"),
        ({"inputs": {"solid": {"wire": "blank"}}}, "not a node and a port"),
        ({"inputs": {"solid": [wire("drilled")]}}, "there is a cycle"),
        ({"inputs": {"radius": {"at": [float("nan")]}}}, "not finite"),
        ({"inputs": {"radius": 10**400}}, "not finite"),
        ({"inputs": {"radius": b"6"}}, "not JSON"),
    ],
)
def test_the_host_refuses_a_broken_graph(checker, changes, words):
    graph = json.loads(graph_of("plate.py"))
    assert checker.check(graph)[-1] == "body"
    graph["nodes"]["corners"] |= changes
    with pytest.raises(checker.BadGraph, match=words):
        checker.check(graph)


@pytest.mark.parametrize("graph", [None, {"id": "a b", "nodes": {}}, {"id": "a", "nodes": {"<b>": {}}}])
def test_the_host_refuses_what_is_no_graph(checker, graph):
    with pytest.raises(checker.BadGraph, match="an id"):
        checker.check(graph)
