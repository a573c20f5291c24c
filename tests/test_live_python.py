"""What the Python and shell runners do in a live sandbox."""

import asyncio
import threading
from pathlib import Path

import pytest

import cloche
from support import PATIENCE

engines = pytest.mark.engines


@pytest.fixture
def box(engine):
    released = threading.Event()

    async def slow():
        while not released.is_set():
            await asyncio.sleep(0.01)

    tools = {"echo": lambda value: value, "slow": slow, "large": lambda: "x" * 2_000_000}
    with cloche.Sandbox(engine=engine or "process", tools=tools, timeout=PATIENCE) as opened:
        yield opened
        released.set()


@pytest.fixture
def shell():
    with cloche.Sandbox(language="shell", timeout=PATIENCE) as opened:
        yield opened


@pytest.fixture(params=["box", "shell"])
def either(request):
    return request.getfixturevalue(request.param)


def value(box, code, **fields):
    answer = box.run(code, **fields)
    assert answer.success, answer.error
    return answer.result


def said(box, code, **fields):
    answer = box.run(code, **fields)
    assert (answer.success, answer.stderr) == (True, ""), answer.error
    return answer.stdout


def outcome(answer):
    return answer.error and answer.error.error_type, answer.execution.state


@engines
def test_each_call_has_its_own_input_arguments_and_entry(box):
    look = "cloche.input, sys.argv[1:], os.environ.get('A')"
    value(box, "import cloche, os, sys\ndef double(n): return 2 * n")
    assert value(box, look, input={"k": 1}, args=["a"], env_variables=["A=1"]) == [{"k": 1}, ["a"], "1"]
    assert value(box, look) == [None, [], "1"]
    assert value(box, "pass", entry="double", args=[4]) == 8
    assert value(box, "import __main__; __main__.double is double") is True


@engines
@pytest.mark.parametrize("first", ["input()", "stdin.buffer.read(1)", "pass", "exit()", "open(0).read()"])
def test_each_call_has_its_own_standard_input(box, first):
    value(box, f"from sys import stdin\n{first}", stdin="a\nb\n")
    assert value(box, "stdin.readline()", stdin="c\nd\n") == "c\n"
    assert value(box, "import sys; sys.stdin.read()") == ""


@engines
@pytest.mark.parametrize("closing", ["sys.stdout.close()", "open(1, 'w').close()"])
def test_closing_stdout_lasts_only_for_that_call(box, closing):
    value(box, f"import sys; {closing}")
    assert said(box, "print('é')") == "é\n"


@engines
def test_earlier_source_is_shown_and_the_line_is_this_calls(box):
    value(box, "def fail():\n    return 1 / 0")
    error = box.run("x = 1\ny = 2\nfail()").error
    assert (error.line, "return 1 / 0" in error.traceback, "    fail()" in error.traceback) == (3, True, True)
    assert value(box, "import inspect; inspect.getsource(fail)").strip() == "def fail():\n    return 1 / 0"


@engines
def test_source_that_nothing_needs_is_let_go(box):
    for number in range(30):
        value(box, f"def f(): return {number}")
    assert value(box, "from cloche import _sources; len(_sources.texts)") <= 3


@engines
@pytest.mark.parametrize(
    ("code", "status"), [("exit()", 0), ("sys.exit(0)", 0), ("sys.exit(3)", 3), ("await sleep(0); exit('bad')", 1)]
)
def test_exit_ends_only_the_call(box, code, status):
    value(box, "import atexit, sys; from asyncio import sleep; atexit.register(print, 'bye'); x = 1")
    answer = box.run(code)
    assert (answer.success, answer.result, answer.stdout, answer.execution.exit_code) == (not status, None, "", status)
    assert not status or f"status {status}" in answer.error.message
    assert value(box, "x") == 1


@engines
def test_a_task_is_denied(box):
    answer = box.run("import cloche\n@cloche.task\ndef f(): pass")
    assert (outcome(answer), "live sandbox" in answer.error.message) == (("denied", "kept"), True)


@engines
def test_later_modules_are_found_and_earlier_ones_keep_their_state(box):
    assert not box.run("import first").success
    value(box, "import first; first.n += 1", files={"first.py": "n = 0", "pack/__init__.py": ""})
    value(box, "import pack")
    files = {"pack/second.py": "n = 2", "calendar.py": "n = 3"}
    assert value(box, "import calendar, first, pack.second as s; first.n, s.n, calendar.n", files=files) == [1, 2, 3]
    box.write_file("pack/third.py", b"n = 4")
    assert value(box, "from pack.third import n; n") == 4


@engines
def test_a_file_left_open_in_output_is_flushed(box):
    assert box.run("import os; os.mkdir('output'); f = open('output/a', 'w'); f.write('1')").files == {"a": "1"}
    assert box.run("f.write('2')").files == {"a": "12"}


@engines
def test_the_event_loop_lasts(box):
    value(box, "import asyncio; q = asyncio.Queue(); t = asyncio.create_task(q.get()); await asyncio.sleep(0)")
    assert value(box, "asyncio.run(asyncio.sleep(0, 'own'))") == "own"
    assert value(box, "q.put_nowait(await call_tool('echo', value=5)); await t") == 5


@engines
@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "call_tool('slow')",
        "while True: call_tool('large')",
        "while True: call_tool('echo', value='x' * 2_000_000)",
        "await asyncio.sleep(600)",
        "await call_tool('slow')",
        "await asyncio.gather(turn(), turn())",
        "await asyncio.gather(spin(), turn())",
        "asyncio.run(turn())",
        "asyncio.run(asyncio.sleep(600))",
    ],
)
def test_an_interrupt_leaves_all_in_order(box, code):
    value(box, "import asyncio\nn = 0\nasync def spin():\n while True: pass")
    value(box, "async def turn():\n global n\n while True: n += 1; await asyncio.sleep(0)")
    for _ in range(3):
        answer = box.run(code, timeout=0.3, max_requests=100_000)
        assert outcome(answer) == ("timeout", "kept")
        after = "m = n; await asyncio.sleep(0.01); [n - m, await call_tool('echo', value=1)]"
        assert value(box, after) == [0, 1]
        assert value(box, "call_tool('echo', value=2)") == 2


@engines
@pytest.mark.parametrize(
    "code", ["raise_signal(SIGINT)", "get_running_loop().call_soon(raise_signal, SIGINT); await sleep(600)"]
)
def test_an_interrupt_tells_the_line(box, code):
    error = box.run(f"from asyncio import *; from signal import *\n{code}").error
    assert (error.exception, error.line, code in error.traceback) == ("KeyboardInterrupt", 2, True)


@engines
def test_a_handler_for_sigint_lasts_only_for_its_call(box):
    value(box, "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); None")
    assert outcome(box.run("while True: pass", timeout=0.2)) == ("timeout", "kept")


@engines
@pytest.mark.parametrize("tool", ["slow", "large"])
def test_a_call_left_open_fails_in_its_future(box, tool):
    value(box, f"import asyncio, cloche; t = asyncio.create_task(cloche.acall_tool('{tool}')); await asyncio.sleep(0)")
    assert "ended before" in box.run("await t").error.message
    assert value(box, "call_tool('echo', value=1)") == 1


def test_a_call_left_open_fails_in_its_thread(box):
    start = "from concurrent.futures import *; import time; pool = ThreadPoolExecutor()"
    value(box, f"{start}; left = [pool.submit(call_tool, 'slow') for _ in range(3)]; time.sleep(0.3)")
    assert value(box, "[type(f.exception()).__name__ for f in left]") == ["ToolError"] * 3
    assert value(box, "list(pool.map(lambda n: call_tool('echo', value=n), range(20)))") == list(range(20))


def test_a_thread_that_keeps_calling_never_takes_a_job(box):
    loop = "def loop():\n while True:\n  with contextlib.suppress(cloche.ToolError): call_tool('large')"
    value(box, f"import cloche, contextlib, threading\n{loop}\nthreading.Thread(target=loop).start()")
    assert [value(box, f"call_tool('echo', value={n})") for n in range(30)] == list(range(30))


def test_an_alarm_ends_with_its_call(box):
    value(box, "import signal, time; signal.setitimer(signal.ITIMER_REAL, 0.5)")
    assert value(box, "time.sleep(0.7); 1") == 1


def test_each_call_shows_its_own_figures(box):
    draw = "import matplotlib.pyplot as plt; plt.plot([1, 2]); len(plt.gca().lines)"
    for code, count in ((draw, 1), ("1", 0), (draw, 1)):
        answer = box.run(code)
        assert (answer.result, len(answer.outputs)) == (1, count)


def test_a_command_has_its_own_folder_variables_and_input(either):
    either.write_file("d/tool", b"#!/bin/sh\necho ran")
    answer = either.exec("chmod +x tool; pwd; cat; echo $A $HOME >&2", cwd="d", stdin="in", env_variables=["A=1"])
    assert (answer.stdout, answer.stderr) == ("/sandbox/d\nin", "1 /sandbox\n")
    assert either.exec("pwd; cat; echo $A").stdout == "/sandbox\n\n"
    assert either.exec(["tool"], env_variables=["PATH=d"]).stdout == "ran\n"


def test_how_a_command_fails(either):
    missing = either.exec(["absent"])
    assert (missing.execution.exit_code, missing.stderr) == (127, "absent: command not found\n")
    assert either.exec(["/tmp"]).execution.exit_code == 126
    assert either.exec("kill -9 $$").execution.exit_code == 137
    answer = either.exec(["true"], cwd="absent")
    assert (outcome(answer), "/sandbox/absent" in answer.error.message) == (("task_error", "kept"), True)


def test_an_interrupt_kills_a_commands_group_and_no_other(either):
    assert either.exec("sleep 601 &").success
    assert outcome(either.exec("trap '' INT; sleep 602 & sleep 603", timeout=0.3)) == ("timeout", "kept")
    left = either.exec("cat /proc/[0-9]*/cmdline").stdout
    assert ("sleep\x00601" in left, "sleep\x00602" in left, "sleep\x00603" in left) == (True, False, False)


def test_a_command_does_not_depend_on_what_the_code_has_changed(box):
    value(box, "import os, signal; os.mkdir('d'); os.chdir('d'); os.rmdir('../d'); os.environ.clear(); os.close(1)")
    value(box, "signal.signal(signal.SIGCHLD, signal.SIG_IGN); None")
    answer = box.exec("pwd; exit 3")
    assert (answer.stdout, answer.execution.exit_code) == ("/sandbox\n", 3)


def test_threads_run_during_a_command(box):
    value(
        box, "import os, threading; os.mkfifo('p'); threading.Thread(target=lambda: open('p', 'w').write('hi')).start()"
    )
    assert box.exec(["cat", "p"]).stdout == "hi"


@pytest.mark.parametrize(
    ("start", "stop", "named"),
    [
        ("e = threading.Event(); t = threading.Thread(target=e.wait); t.start()", "e.set(); t.join()", "thread"),
        ("p = subprocess.Popen(['sleep', '600'])", "p.kill(); p.wait()", "sleep"),
    ],
)
def test_a_fork_is_refused_while_others_run(box, start, stop, named):
    value(box, f"import subprocess, threading; {start}; None")
    with pytest.raises(cloche.RunError, match=named):
        box.fork()
    value(box, stop)
    with box.fork() as copy:
        assert value(copy, "1") == 1


def test_the_runners_own_threads_do_not_stop_a_fork(box):
    work = "with multiprocessing.Pool(1) as pool: got = pool.map(echo, [1, 2])\npool.join()\ngot"
    value(box, "import asyncio, multiprocessing\ndef echo(n): return call_tool('echo', value=n)")
    assert (value(box, work), value(box, "await asyncio.to_thread(echo, 3)")) == ([1, 2], 3)
    with box.fork() as copy:
        for each in (copy, box):
            assert (value(each, work), value(each, "await asyncio.to_thread(echo, 3)")) == ([1, 2], 3)


@pytest.mark.parametrize("opening", ["open('f', 'w+b', 0)", "tempfile.TemporaryFile(buffering=0)"])
def test_a_copy_has_its_own_open_files_and_folder(box, opening):
    value(
        box, f"import os, tempfile; os.mkdir('d'); os.chdir('d'); f = {opening}; f.write(b'0'); g = os.dup(f.fileno())"
    )
    saved = box.snapshot()
    write = (
        "f.write(b'{0}'); os.write(g, b'!'); open('{0}', 'w').close(); os.pread(g, 9, 0), set(os.listdir()) - {{'f'}}"
    )
    with box.fork() as copy:
        assert value(box, write.format("a")) == [b"0a!", {"a"}]
        assert value(copy, write.format("b")) == [b"0b!", {"b"}]
    box.restore(saved)
    assert value(box, write.format("c")) == [b"0c!", {"c"}]


def test_a_copy_has_its_own_offset_in_a_mount():
    Path("data").mkdir()
    Path("data/f").write_text("abc")
    with cloche.Sandbox(engine="process", allowed_files=["data"]) as box:
        value(box, "f = open('data/f', 'rb', 0); f.read(1)")
        with box.fork() as copy:
            assert (value(copy, "f.read()"), value(box, "f.read()")) == (b"bc", b"bc")


@pytest.mark.parametrize(
    "making",
    [
        "f = open('f', 'w+b'); f.truncate(1); m = mmap.mmap(f.fileno(), 1)",
        "m = multiprocessing.RawArray('b', 1)",
    ],
)
def test_a_copy_has_its_own_shared_memory(box, making):
    value(box, f"import mmap, multiprocessing; lock = multiprocessing.Lock(); {making}; m[0] = 1")
    with box.fork() as copy:
        for each in (copy, box):
            assert value(each, "m[0] += 1; m[0], lock.acquire(False)") == [2, True]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_copy_has_its_own_database(box, journal):
    value(box, f"import sqlite3; db = sqlite3.connect('db'); db.executescript('pragma journal_mode={journal}'); None")
    value(box, "db.executescript('create table t(n); insert into t values (0)'); None")
    add = "db.execute('insert into t values ({})'); db.commit(); [n for n, in sqlite3.connect('db').execute('select n from t')]"
    with box.fork() as copy:
        assert (value(copy, add.format(1)), value(box, add.format(2))) == ([0, 1], [0, 2])
        with copy.fork() as further:
            assert (value(further, add.format(3)), value(copy, add.format(4))) == ([0, 1, 3], [0, 1, 4])


def test_a_copy_has_its_own_event_loop(box):
    value(box, "import asyncio, os; r, w = os.pipe(); seen = asyncio.Event(); await asyncio.sleep(0)")
    value(box, "loop = asyncio.get_event_loop(); loop.add_reader(r, seen.set)")
    with box.fork() as copy:
        assert value(copy, "loop.remove_reader(r), await call_tool('echo', value=1)") == [True, 1]
        assert value(box, "os.write(w, b'!'); await seen.wait()", timeout=10) is True


@engines
def test_copies_draw_differently_and_the_same_again_under_a_seed(engine):
    def draws():
        with cloche.Sandbox(engine=engine, seed=7) as box:
            first = [value(box, "import random; random.random()") for _ in range(2)]
            with box.fork() as one, box.fork() as other:
                return first + [value(each, "random.random()") for each in (box, one, other)]

    drawn = draws()
    assert (len(set(drawn)), draws()) == (5, drawn)


def test_a_shell_keeps_variables_functions_and_its_folder(shell):
    said(
        shell,
        "mkdir 'a b'; cd 'a b'; v=$'1\\n\\''; export E=2; declare -A m=([k]=3); unset HOME; f() { echo \"f $1\"; }",
    )
    assert said(shell, 'pwd; echo "$v" ${m[k]} ${HOME-none}; printenv E; f "$1"', args=["x"]) == (
        "/sandbox/a b\n1\n' 3 none\n2\nf x\n"
    )


def test_each_shell_call_has_its_own_input(shell):
    look = 'echo "$0 $# ${CLOCHE_INPUT-} $A $(cat)"'
    assert said(shell, look, args=["a"], input=[1], stdin="in", env_variables=["A='"]) == "main.sh 1 [1] ' in\n"
    assert said(shell, look) == "main.sh 0  ' \n"


@pytest.mark.parametrize(
    ("ending", "status", "printed"),
    [
        ("exit 3", 3, ""),
        ("set -euo pipefail; false", 1, ""),
        ("trap 'echo bye $?' EXIT; set -e; exit 4", 4, "bye 4\n"),
        ("trap - EXIT", 0, ""),
        ("shopt -s extglob\ng() { case a in +(a)) ;; esac; }", 0, ""),
    ],
)
def test_a_shell_keeps_its_state_however_it_exits(shell, ending, status, printed):
    answer = shell.run(f"x=1; {ending}")
    assert (answer.execution.exit_code, answer.stdout, answer.stderr) == (status, printed, "")
    assert said(shell, "false; echo $x") == "1\n"


def test_a_shell_outlasts_a_syntax_error_and_an_interrupt(shell):
    said(shell, "x=1")
    answer = shell.run("x=2\nif then")
    assert (outcome(answer), answer.error.line) == (("syntax_error", "kept"), 2)
    assert outcome(shell.run("trap '' INT; sleep 600", timeout=0.3)) == ("timeout", "kept")
    assert said(shell, "echo $x") == "1\n"
