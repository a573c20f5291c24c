import pytest

from support import error, only, output, result, run, tagged_bytes

pytestmark = pytest.mark.engines


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("1 + 1", 2),
        ("", None),
        ("x = 1", None),
        ("'only a string'", "only a string"),
        ("x = 2; x * 3;  # six\n\n", 6),
        ("if True:\n    5", None),
        ("(1 +\n 2)", 3),
        ("from __future__ import annotations\ndef f(x: missing): pass\nf.__annotations__", {"x": "missing"}),
        ("'''doc'''\n[__name__, __doc__]", ["__main__", "doc"]),
        ("def main(): return 1", None),
        ("[name for name in globals() if not name.startswith('__')]", []),
        only("wasm", "import sys; sys.version_info[:2]", [3, 13]),
        ("import os; os.getcwd()", "/sandbox"),
        ("import asyncio\nawait asyncio.sleep(0.001, 5)", 5),
        ("async def f(): return 3\nf()", 3),
        ("import asyncio\nawait asyncio.to_thread(sum, [1, 2])", 3),
        (
            "import functools, sys\nsys.setrecursionlimit(99999)\n@functools.cache\ndef f(n): return n and f(n - 1) + 1\nf(9000)",
            9000,
        ),
        ("import sys\nsys.setrecursionlimit(10**6)\ndef f(n): return n and f(n - 1) + 1\nf(100_000)", 100_000),
        ("import pickle\nclass A: x = 1\npickle.loads(pickle.dumps(A())).x", 1),
        ("import inspect\ndef f(): pass\ninspect.getsource(f)", "def f(): pass\n"),
        (
            "import datetime, zoneinfo\ndatetime.datetime(2026, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Paris')).tzname()",
            "CEST",
        ),
        ("'é€'.encode('cp1252').hex() + '日本'.encode('shift_jis').hex()", "e98093fa967b"),
        ("from concurrent.futures import ThreadPoolExecutor as P\nwith P(2) as p: r = list(p.map(abs, [-1]))\nr", [1]),
        ("import sys; sys.stdout.isatty()", False),
    ],
)
def test_result(code, expected):
    assert result(code) == expected


@pytest.mark.engines("wasm")
def test_the_standard_library_imports():
    lacking = result("""
import importlib, sys, warnings
warnings.simplefilter("ignore")
lacking = []
for name in sorted(sys.stdlib_module_names - {"this", "antigravity"}):
    try:
        name.startswith("_") or importlib.import_module(name)
    except ImportError:
        lacking.append(name)
lacking""")
    assert " ".join(lacking) == (
        "bz2 ctypes curses ensurepip fcntl grp idlelib lzma mmap msvcrt nt pty pwd pydoc_data readline resource "
        "sqlite3 ssl syslog termios tkinter tty turtle turtledemo venv winreg winsound"
    )


def test_asyncio_tasks_timeouts_and_queues():
    assert result("""
import asyncio
async def main():
    queue = asyncio.Queue()
    async with asyncio.TaskGroup() as group:
        group.create_task(queue.put(1))
        got = group.create_task(queue.get())
    try:
        await asyncio.wait_for(asyncio.sleep(30), 0.01)
    except TimeoutError:
        return [got.result(), "late"]
asyncio.run(main())""") == [1, "late"]


def test_unittest_main_runs_and_exits():
    envelope = run(
        "import unittest\nclass T(unittest.TestCase):\n  def test(self): self.assertEqual(1, 1)\nunittest.main()"
    )
    assert envelope["success"]
    assert envelope["stderr"].endswith("OK\n")
    assert envelope["execution"]["ended"] == "exited"


def test_logging_and_exit_handlers():
    envelope = run("import atexit, logging\natexit.register(print, 'bye')\nlogging.warning('careful')")
    assert (envelope["stdout"], envelope["stderr"]) == ("bye\n", "WARNING:root:careful\n")


def test_a_replaced_stdout_is_flushed():
    assert output("import sys\nsys.stdout = open(1, 'w', closefd=False)\nprint('kept')") == "kept\n"


def test_entry_gets_args_else_input():
    code = "async def f(*values): return values"
    assert result(code, entry="f", args=[1, "a"], input=5) == [1, "a"]
    assert result(code, entry="f", input=[5]) == [[5]]
    assert result(code, entry="f") == []


def test_a_missing_entry_names_the_nearest():
    failure = error("def area(): pass", entry="aera")
    assert (failure["error_type"], failure["hint"]) == ("task_error", "the nearest is area")


def test_args_are_also_argv():
    assert result("import sys; sys.argv", args=["a b", 2, {"k": None}]) == ["main.py", "a b", "2", '{"k":null}']


def test_files_can_be_imported_even_over_a_preloaded_module():
    files = {"tools/__init__.py": "", "tools/a.py": "x = 1", "calendar.py": "x = 2"}
    assert result("import calendar, tools.a; [tools.a.x, calendar.x]", files=files) == [1, 2]


def test_an_error_has_the_users_frames_only():
    failure = error("import json\ndef f():\n    json.loads('x')\nf()")
    assert (failure["exception"], failure["line"]) == ("JSONDecodeError", 3)
    assert failure["traceback"].startswith('Traceback (most recent call last):\n  File "main.py", line 4')
    assert "cloche" not in failure["traceback"]


def test_an_error_under_top_level_await_has_no_frames_of_the_loop():
    failure = error("import asyncio\nawait asyncio.sleep(0)\nraise KeyError('k')")
    assert failure["line"] == 3
    assert failure["traceback"].count("File") == 1


@pytest.mark.parametrize(
    ("code", "error_type", "exception"),
    [
        ("def f(:", "syntax_error", "SyntaxError"),
        ("if 1:\nx", "syntax_error", "IndentationError"),
        ("return 1", "syntax_error", "SyntaxError"),
        ("1\0", "syntax_error", "SyntaxError"),
        ("eval('(')", "task_error", "SyntaxError"),
        ("def f(): f()\nf()", "task_error", "RecursionError"),
        ("a = []\nfor _ in range(10**5): a = [a]\nrepr(a)", "task_error", "RecursionError"),
        only(
            "wasm",
            "import sys; sys.setrecursionlimit(10**8)\ndef f(n): return sorted([n], key=f)\nf(1)",
            "task_error",
            "RecursionError",
        ),
        ("import json; json.loads('[' * 10**6)", "task_error", "RecursionError"),
        ("raise KeyboardInterrupt", "task_error", "KeyboardInterrupt"),
        ("class E(Exception):\n  def __str__(self): 1 / 0\nraise E", "task_error", "E"),
        ("raise ValueError('\\ud800' + 'x' * 10**7)", "task_error", "ValueError"),
    ],
)
def test_kind_of_error(code, error_type, exception):
    failure = error(code)
    assert (failure["error_type"], failure["exception"]) == (error_type, exception)
    assert len(failure["message"]) < 20_000


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("input()", "--stdin"),
        only("wasm", "import numpy", "standard library"),
        only("wasm", "import sqlite3", "without"),
        only("wasm", "import threading; threading.Thread().start()", "--engine process"),
        ("open('/a', 'w')", "/sandbox"),
    ],
)
def test_hint(code, hint):
    assert hint in error(code)["hint"]


@pytest.mark.parametrize(
    ("code", "status"), [("exit()", 0), ("import os; os._exit(0)", 0), ("raise SystemExit('why')", 1), ("exit(7)", 7)]
)
def test_exit(code, status):
    envelope = run(code + "\n5")
    assert (envelope["success"], envelope["result"]) == (status == 0, None)
    assert (envelope["execution"]["ended"], envelope["execution"]["exit_code"]) == ("exited", status)


def test_exiting_with_an_entry_due_fails():
    assert "before its entry returned" in error("def f(): exit(0)", entry="f")["message"]


def test_abort_is_a_crash():
    assert error("import os; os.abort()")["error_type"] == "crashed"


def test_binary_stdin():
    assert result("import sys; list(sys.stdin.buffer.read())", stdin=tagged_bytes(b"\xff\0")) == [255, 0]


def test_display():
    code = "import cloche\nclass A:\n  def _repr_html_(self): return '<b>'\ncloche.display(A())\ncloche.display(b'\\0', 'image/png')"
    assert run(code)["outputs"] == [{"mime": "text/html", "data": "<b>"}, {"mime": "image/png", "data": "AA=="}]
