"""The modules beside a `file`."""

import os
import shutil
from pathlib import Path

import pytest

from support import ROOT, cloche, envelope_of

pytestmark = pytest.mark.engines


def run_project(main, files):
    for name, text in files.items():
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text(text)
    return envelope_of(cloche("run", f"project/{main}", "--json"))


def test_python_modules_and_packages():
    files = {
        "main.py": "import calendar, space.leaf\nfrom pack import deep\ndef late():\n  import lazy; return lazy.x\n[calendar.x, space.leaf.x, deep.x, late()]",
        "calendar.py": "x = 1",
        "space/leaf.py": "x = 2",
        "pack/__init__.py": "",
        "pack/deep/__init__.py": "from ..other import x",
        "pack/other.py": "x = 3",
        "lazy.py": "\ufeffx = 4\r\n",
    }
    assert run_project("main.py", files)["result"] == [1, 2, 3, 4]


def test_an_error_in_a_module_shows_its_line():
    failure = run_project("main.py", {"main.py": "\nimport a", "a.py": "x = 1\nx / 0"})["error"]
    assert failure["line"] == 2
    assert 'a.py", line 2, in <module>\n    x / 0' in failure["traceback"]


def test_npm_packages_and_typescript():
    for package in ("lodash", "zod"):
        shutil.copytree(ROOT / "node_modules" / package, f"project/node_modules/{package}")
    main = """import _, { chunk } from "lodash"; import { z } from "zod"; import { double } from "./lib/util.js";
[_.sum([1, 2]), chunk([1, 2], 1), require("lodash/camelCase")("a b"), z.object({ n: z.number() }).safeParse({ n: "" }).success, double(2), (await import("./lib")).x]"""
    envelope = run_project(
        "main.ts",
        {"main.ts": main, "lib/util.ts": "export const double = (n: number) => n * 2", "lib/index.js": "exports.x = 5"},
    )
    assert envelope["result"] == [3, [[1], [2]], "aB", False, 4, 5], envelope["error"]


@pytest.mark.parametrize(
    "specifier",
    [
        "./data.json",
        "./notes.txt",
        "./.hidden.js",
        "./.git/a.js",
        "../outside.js",
        "./out.js",
        "./disguised.js",
        "./other.py",
    ],
)
def test_only_source_beneath_the_folder_is_reached(specifier):
    Path("outside.js").write_text("1")
    os.mkdir("project")
    os.symlink("../outside.js", "project/out.js")
    os.symlink("data.json", "project/disguised.js")
    files = dict.fromkeys(["data.json", "notes.txt", ".hidden.js", ".git/a.js", "other.py"], "1")
    assert run_project("main.js", files | {"main.js": f"require('{specifier}')"})["error"]["message"].startswith(
        "Cannot find module"
    )


@pytest.mark.parametrize(
    ("main", "code"),
    [
        ("main.py", "__import__('sec' + 'ret')"),
        ("main.py", "from cloche import _calls as c; c.call(c.head('source', path='secret.py'))"),
        ("main.js", "// require('./secret.js')\nrequire('./sec' + 'ret.js')"),
    ],
)
def test_running_code_can_fetch_no_more(main, code):
    failure = run_project(main, {main: code, "secret.py": "1", "secret.js": "1"})["error"]
    assert (failure["error_type"], "module" in failure["message"]) == ("task_error", True)
