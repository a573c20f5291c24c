"""`engine: auto`, and `python`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import cloche, envelope_of, error, result, run


def chosen(code, language="python", **fields):
    return run(code, language, **fields)["execution"]["engine"]


@pytest.mark.parametrize(
    "code",
    [
        "import numpy",
        "import os, sqlite3 as db",
        "from subprocess import run",
        "def f():\n    from xml import (sax,\n dom); import ssl",
        "if False: import \\\n  bz2",
        "try:\n    import numpy\nexcept ImportError:\n    pass",
        "import threading",
        "import os; os.system('true')",
        "from concurrent.futures import ProcessPoolExecutor",
        "import importlib; importlib.import_module('ctypes')",
        "s = 'it\\'s'; import lzma",
    ],
)
def test_python_that_needs_the_process_engine(code):
    assert chosen(code) == "process"


@pytest.mark.parametrize(
    "code",
    [
        "import json, os.path as numpy\nfrom collections import abc as sqlite3",
        "# import numpy\n'import numpy'",
        "'''\nimport numpy\n'''\nimport cloche",
        "def f():\n    yield from numpy\n    raise OSError from numpy\nimport re",
        "import asyncio; reimport = 1; important = 'os.system'",
        "from . import a",
        "import",
    ],
)
def test_python_that_does_not(code):
    assert chosen(code) == "wasm"


def test_every_module_that_stays_on_wasm_imports_there():
    names = sorted(
        name
        for name in result("import sys; list(sys.stdlib_module_names)", engine="wasm")
        if name[0] != "_" and name != "antigravity"
    )
    lacking = result(
        "import cloche\nlacking = []\nfor name in cloche.input:\n  try: __import__(name)\n  except ImportError: lacking.append(name)\nlacking",
        engine="wasm",
        input=names,
    )
    assert lacking
    assert {chosen(f"if 0: import {name}") for name in lacking} == {"process"}
    assert (
        chosen(
            "if 0: import "
            + ", ".join(
                set(names)
                - {*lacking, "multiprocessing", "signal", "socket", "socketserver", "subprocess", "threading"}
            )
        )
        == "wasm"
    )


def test_the_requests_own_modules_are_followed():
    assert chosen("import mine, pack.a", files={"mine.py": "import re", "pack/a.py": ""}) == "wasm"
    assert chosen("import mine", files={"mine.py": "import sqlite3"}) == "process"
    os.mkdir("pack")
    Path("main.py").write_text("from pack import a")
    Path("pack/a.py").write_text("from . import b")
    Path("pack/unused.py").write_text("import numpy")
    for text, engine in [("import pack.a", "wasm"), ("import sqlite3", "process")]:
        Path("pack/b.py").write_text(text)
        envelope = envelope_of(cloche("run", "main.py", "--json"))
        assert (envelope["error"], envelope["execution"]["engine"]) == (None, engine)
    assert run("import pack.unused", allowed_files=["pack"])["execution"]["moved"]["from"] == "wasm"


@pytest.mark.parametrize(
    ("code", "engine"),
    [
        ("require('fs'); 'child_process'", "wasm"),
        ("import { execSync } from 'node:child_process'", "process"),
        ("require('stream/promises')", "process"),
        ("new Intl.NumberFormat()", "process"),
    ],
)
def test_javascript(code, engine):
    assert chosen(code, "js") == engine


def test_it_is_among_the_policys_engines():
    assert chosen("import sqlite3", policy='engines = ["wasm"]') == "wasm"
    assert chosen("1", policy='engines = ["process"]') == "process"
    for fields in ({"engine": "process"}, {"language": "sh"}, {"python": "python3"}):
        assert error("1", policy='engines = ["wasm"]', **fields)["error_type"] == "denied"


def test_fuel_keeps_a_run_on_wasm():
    assert chosen("import threading", compute="low") == "wasm"
    assert "compute" in error("true", "sh", compute="low")["message"]


@pytest.mark.parametrize("named", ["venv", "venv/", "venv/bin/python"])
@pytest.mark.usefixtures("each_user")
def test_a_virtual_environment_is_used_and_the_project_around_it_is_not_shown(named):
    subprocess.run(
        ["/usr/bin/python3", "-m", "venv", "--without-pip", "venv"],
        check=True,
        umask=0o077 if os.stat(".").st_uid == os.geteuid() else -1,
    )
    next(Path("venv/lib").glob("*/site-packages")).joinpath("mine.py").write_text("x = 1")
    Path("venv/.env").write_text("")
    code = "import mine, os, subprocess, sys; subprocess.run(['python', '-c', 'import mine'], check=True); [sys.prefix, os.path.exists(sys.prefix + '/.env')]"
    assert result(code, python=named) == [os.path.abspath("venv"), False]
    assert "part of the Python" in error("1", python=named, allowed_files=[".:rw"])["message"]


def test_a_policys_python_starts_at_its_own_folder():
    os.mkdir("rules")
    os.symlink(sys.prefix, "rules/env")
    Path("rules/policy.toml").write_text('python = "./env"')
    assert (
        envelope_of(cloche("run", "--policy", "rules/policy.toml", "--json", "-c", "__import__('num' + 'py').pi // 1"))[
            "result"
        ]
        == 3
    )


@pytest.mark.parametrize(
    ("python", "said"), [("none", "neither a program"), ("/bin/true", "did not answer"), ("/tmp", "neither a program")]
)
def test_a_wrong_python(python, said):
    failure = error("1", python=python)
    assert (failure["error_type"], said in failure["message"], "--python" in failure["hint"]) == (
        "invalid_request",
        True,
        True,
    )


def test_wasm_has_its_own_python_and_no_shell():
    assert error("1", engine="wasm", python="python3")["error_type"] == "invalid_request"
    assert "--engine process" in error("true", "sh", engine="wasm")["hint"]


def test_a_link_to_python_does_not_show_its_neighbours():
    os.makedirs("home/bin")
    os.symlink("/usr/bin/python3", "home/bin/python3")
    Path("home/bin/private").write_text("")
    assert result(f"import os; os.listdir({os.path.abspath('home/bin')!r})", python="home/bin/python3") == ["python3"]


@pytest.mark.parametrize(
    "code",
    ["from " + "." * 10**6 + "a import " + "a," * 10**6, "import a.b.c\n" * 500_000, "__import__(" * 500_000],
    ids=range(3),
)
def test_no_source_holds_up_the_choice(code):
    Path("main.py").write_text(code)
    assert envelope_of(cloche("run", "main.py", "--json", "--timeout", "1ms"))["success"] is False
