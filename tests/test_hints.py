"""A hint names what its reader can change: a flag, an SDK's keyword, or a key of a token's policy."""

import pytest

import cloche
from support import run

pytestmark = pytest.mark.sdk

NOT_ALLOWED = "import urllib.request as web; web.urlopen('http://a.example/')"
# The code and its fields, then the hint's words on the command line and elsewhere, and whether a policy has that key.
CASES = [
    ("while True: pass", {"timeout": "50ms"}, "with --timeout", "with timeout", True),
    ("bytearray(1 << 30)", {"ram": "16MB"}, "with --ram", "with ram", True),
    (NOT_ALLOWED, {}, "with --allow-host a.example", 'with allowed_hosts=["a.example"]', True),
    ("open('/usr/x', 'w')", {}, "as --mount FOLDER:rw can", 'as allowed_files=["FOLDER:rw"] can', True),
    ("open('/none')", {}, "with --copy, or grant its folder with --mount", "with files, or grant", True),
    ("import sqlite3", {}, "--engine process", 'engine="process"', True),
    ("input()", {}, "with --stdin", "with stdin", False),
    ("1", {"allowed_imports": ["os"]}, "add pure (--pure), or", "add pure, or", False),
]


def test_each_reader_is_told_what_it_can_change(server):
    with cloche.Client(server.address, server.client().token) as client:
        for code, fields, flag, keyword, is_key in CASES:
            assert flag in run(code, engine="wasm", **fields)["error"]["hint"]
            embedded = cloche.run(code, engine="wasm", **fields).error.hint
            assert (keyword in embedded, "--" in embedded) == (True, False), embedded
            remote = client.run(code, engine="wasm", **fields).error.hint
            assert remote == embedded + " (the token's policy must allow that)" * is_key


def test_so_are_denials_tasks_tests_and_live_calls():
    caught = cloche.run(f"try:\n    {NOT_ALLOWED}\nexcept Exception: pass")
    assert caught.execution.denials[0]["hint"] == 'allow it with allowed_hosts=["a.example"]'
    task = (
        "from cloche import task\n@task(ram='16MB')\ndef big(): return len(bytearray(1 << 30))\nbig()['error']['hint']"
    )
    assert cloche.run(task).result == "raise the limit with ram"
    with cloche.Sandbox(engine="process") as box:
        assert box.run("while True: pass", timeout=0.05).error.hint == "raise the limit with timeout"
        assert box.exec("sleep 60", timeout=0.05).error.hint == "raise the limit with timeout"
        assert "in tools" in box.run("import cloche; cloche.call_tool('absent')").error.hint


def test_the_flags_of_other_programs_stay():
    assert "cloche run --help" in cloche.run("1", **{"timeuot": 1}).error.hint
