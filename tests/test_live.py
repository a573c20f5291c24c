"""Live sandboxes, through the Python SDK, for each engine and language."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cloche
from support import descendants, is_gone, wait_until

pytestmark = pytest.mark.engines

SAY = {
    "python": {
        "set": "x = 1",
        "spin": "print('up')\nwhile True: pass",
        "sleep": "import time; print('up'); time.sleep(600)",
        "grow": "keep = []\nwhile True: keep.append(b'x' * 10**6)",
        "raise": "1 / 0",
        "read": "open('PATH').read()",
        "write": "import os, pathlib; os.makedirs('output', exist_ok=True); pathlib.Path('PATH').write_text('TEXT')",
        "random": "import random; random.random()",
    },
    "js": {
        "set": "let x = 1",
        "spin": "console.log('up'); for (;;);",
        "sleep": "console.log('up'); await new Promise((done) => setTimeout(done, 6e5))",
        "grow": "const keep = []; for (;;) keep.push(new Array(1e5).fill(1.5))",
        "raise": "null.x",
        "read": "require('fs').readFileSync('PATH', 'utf8')",
        "write": "require('fs').mkdirSync('output', { recursive: true }); require('fs').writeFileSync('PATH', 'TEXT')",
        "random": "Math.random()",
    },
}


@pytest.fixture(params=SAY)
def language(request):
    return request.param


@pytest.fixture
def say(language):
    return lambda what, path="", text="": SAY[language][what].replace("PATH", path).replace("TEXT", text)


@pytest.fixture
def box(engine, language, say):
    with cloche.Sandbox(engine=engine, language=language, ram="128MB") as opened:
        opened.run(say("set")).check()
        yield opened


def outcome(envelope):
    return envelope.error and envelope.error.error_type, envelope.execution.state


def test_variables_and_files_last_through_calls_and_errors(box, say):
    box.run(say("write", "/tmp/a", "kept")).check()
    assert outcome(box.run(say("raise"))) == ("task_error", "kept")
    assert outcome(box.run("(")) == ("syntax_error", "kept")
    assert outcome(box.run("1", timeout="soon")) == ("invalid_request", "kept")
    answer = box.run(f"[x + 1, {say('read', '/tmp/a')}]")
    assert (answer.success, answer.result, answer.execution.teardown) == (True, [2, "kept"], "pending")


def test_each_call_has_its_own_output_and_files(box, say):
    assert box.run(say("write", "output/a", "1")).files == {"a": "1"}
    assert box.run(say("write", "output/b", "2")).files == {"b": "2"}
    assert box.run(say("write", "output/a", "3")).files == {"a": "3"}
    assert (box.run("x").files, box.run(say("read", "in"), files={"in": "new"}).result) == ({}, "new")


@pytest.mark.parametrize(
    ("what", "limit", "error_type"),
    [
        ("spin", {"cpu": 0.2, "timeout": 60}, "cpu_limit"),
        ("spin", {"timeout": 0.2, "cpu": 60}, "timeout"),
        ("sleep", {"timeout": 0.2}, "timeout"),
    ],
)
def test_a_limit_interrupts_the_call_and_keeps_the_sandbox(box, say, what, limit, error_type):
    for _ in range(2):
        answer = box.run(say(what), **limit)
        assert (*outcome(answer), answer.stdout) == (error_type, "kept", "up\n")
        assert box.run("x").result == 1


def test_code_that_will_not_stop_loses_the_sandbox(engine):
    with cloche.Sandbox(engine=engine) as box:
        answer = box.run("import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass", timeout=0.1)
        keeps_files = engine != "wasm"
        assert outcome(answer) == ("timeout", "lost")
        assert answer.execution.teardown == ("pending" if keeps_files else "verified")
        assert outcome(box.run("1")) == ("sandbox_gone", "lost")


def test_an_interrupted_call_says_where_it_was(engine):
    with cloche.Sandbox(engine=engine) as box:
        assert box.run("import time\ntime.sleep(600)", timeout=0.5).error.line == 2


def test_running_out_of_memory_loses_the_state(box, say):
    assert outcome(box.run(say("grow"))) == ("memory_limit", "lost")
    assert "lost its state" in box.run("x").error.message


def test_limits_are_for_each_call(engine):
    with cloche.Sandbox(engine=engine, cpu=0.5) as box:
        code = "import time; end = time.process_time() + 0.2\nwhile time.process_time() < end: pass"
        assert [outcome(box.run(code)) for _ in range(5)] == [(None, "kept")] * 5


def test_ctrl_c_interrupts_the_call_and_keeps_the_sandbox(box, say):
    with pytest.raises(KeyboardInterrupt):
        box.run(say("sleep"), on_stdout=lambda _: os.kill(os.getpid(), signal.SIGINT))
    assert box.run("x").result == 1


def test_files_of_any_bytes_go_in_and_out(box, say):
    data = random.randbytes(1 << 20) * 100
    box.write_file("deep/er/big", data)
    box.write_file("/tmp/a", "é")
    box.write_file("/tmp/a", "e")
    assert box.read_file("/sandbox/deep/er/big") == data
    assert box.run(say("read", "/tmp/a")).result == "e"
    assert [(entry.name, entry.type, entry.size) for entry in box.list_files("deep/er")] == [("big", "file", len(data))]
    assert [(entry["name"], entry["type"]) for entry in box.list_files()] == [("deep", "folder")]


def test_a_file_error_is_named_and_keeps_the_sandbox(engine):
    Path("private").write_text("hidden")
    with cloche.Sandbox(engine=engine, disk="1MB") as box:
        box.run(
            f"import os; os.symlink({os.path.abspath('private')!r}, 'out'); os.symlink('/proc/1/root/etc', 'holder')"
        ).check()
        for path in (
            "none",
            "out",
            os.path.abspath("private"),
            "/proc/1/environ",
            "/proc/1/mem",
            "holder/passwd",
            "/tmp",
            "/dev/urandom",
        ):
            with pytest.raises(OSError):  # noqa: PT011
                box.read_file(path)
        with pytest.raises(OSError, match="Read-only"):
            box.write_file("/usr/lib/a", b"")
        with pytest.raises(OSError, match="No space"):
            box.write_file("a", bytes(2_000_000))
        with pytest.raises(NotADirectoryError):
            box.list_files("/dev/null")
        box.write_file("b", bytes(500_000))


def test_mounts_tools_and_hosts_serve_every_call(engine, site):
    os.mkdir("data")
    Path("data/a").write_text("ab")
    with cloche.Sandbox(
        engine=engine, allowed_files=["data:rw"], allowed_hosts=[site.host], tools={"twice": lambda n: 2 * n}
    ) as box:
        assert box.run("import urllib.request as web; f = open('data/a', 'rb', 0); f.read(1)").result == b"a"
        answer = box.run(f"[f.read(1), call_tool('twice', n=2), web.urlopen('{site.url}/').status]")
        assert (answer.result, len(answer.execution.host_requests)) == ([b"b", 4, 200], 2)
        box.write_file("data/b", b"c")
        assert (box.read_file("data/a"), Path("data/b").read_text()) == (b"ab", "c")
        assert "opened" in box.run("1", allowed_files=["."]).error.message


def test_calls_that_meet_take_turns(box):
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: box.run("x += 1; x").result, range(100))) == list(range(2, 102))


def test_it_expires_when_idle_and_not_before(engine):
    before = set(descendants(os.getpid()))
    with cloche.Sandbox(engine=engine, idle_timeout=1.5) as box:
        for _ in range(4):
            time.sleep(0.5)
            box.run("1").check()
        held = set(descendants(os.getpid())) - before
        wait_until(lambda: any(map(is_gone, held)))
        assert outcome(answer := box.run("1")) == ("sandbox_gone", "lost")
        assert "idle" in answer.error.message


def test_a_closed_sandbox_is_gone_and_the_next_is_fresh(engine):
    with cloche.Sandbox(engine=engine) as box:
        box.run("x = open('a', 'w')")
    assert "closed" in box.run("1").error.message
    with cloche.Sandbox(engine=engine) as box:
        assert box.run("import os; ['x' in globals(), os.listdir()]").result == [False, []]


@pytest.mark.engines("process")
def test_auto_is_process_for_python_and_wasm_for_javascript():
    for language, chosen in [("python", "process"), ("js", "wasm"), ("shell", "process")]:
        with cloche.Sandbox(language=language) as box:
            assert box.run("").execution.engine == chosen


@pytest.mark.engines("process")
@pytest.mark.parametrize("kind", ["python", "js", "shell"])
def test_exec(kind):
    with cloche.Sandbox(engine="process", language=kind) as box:
        box.write_file("d/a", "file ")
        assert (
            box.exec("cat a - ; echo $A", cwd="d", stdin="input ", env={"A": "variable"}).stdout
            == "file input variable\n"
        )
        assert box.exec(["printf", "%s|", "$A *", ""]).stdout == "$A *||"
        failed = box.exec("echo $A no >&2; exit 3")
        assert (*outcome(failed), failed.execution.exit_code, failed.stderr) == ("task_error", "kept", 3, "no\n")
        assert box.exec(["no-such-program"]).execution.exit_code == 127
        assert outcome(box.exec("sleep 600", timeout=0.2)) == ("timeout", "kept")
        assert box.exec("grep -l 'slee[p]' /proc/*/comm").stdout == ""


@pytest.mark.engines("process")
@pytest.mark.parametrize("kind", ["python", "js", "shell"])
def test_a_commands_variables_go_on_top_of_the_sandboxs(kind):
    Path("policy.toml").write_text('env_variables = ["A=first", "B=kept"]')
    for settings in ({"policy": "policy.toml"}, {"env_variables": {"A": "first", "B": "kept"}}):
        with cloche.Sandbox(engine="process", language=kind, **settings) as box:
            assert box.exec(["printenv", "A", "B", "C"], env={"A": "own", "C": "new"}).stdout == "own\nkept\nnew\n"
            assert box.exec(["printenv", "A", "B", "C"], env={}).stdout == "first\nkept\n"


@pytest.mark.engines("process")
def test_a_files_mode_binds_the_caller_as_it_does_the_code():
    with cloche.Sandbox(engine="process") as box:
        box.exec("mkdir shut; echo a | tee unread unwritten shut/a; chmod 0 shut unread; chmod 444 unwritten").check()
        for method, *arguments in [
            (box.read_file, "unread"),
            (box.read_file, "shut/a"),
            (box.list_files, "shut"),
            (box.write_file, "unwritten", "b"),
            (box.write_file, "shut/new/b", "b"),
        ]:
            with pytest.raises(PermissionError):
                method(*arguments)
        # Copying needs the powers that were laid aside.
        assert box.fork().read_file("unwritten") == b"a\n"


@pytest.mark.engines("process")
def test_a_background_process_runs_only_during_calls():
    with cloche.Sandbox(engine="process") as box:
        box.exec("while :; do echo >> ticks; sleep 0.01; done > /dev/null 2>&1 & sleep 0.2").check()
        time.sleep(0.1)
        ticks = box.read_file("ticks")
        time.sleep(0.3)
        assert box.read_file("ticks") == ticks
        box.exec("sleep 0.3")
        assert len(box.read_file("ticks")) > len(ticks) > 0


@pytest.mark.engines("process")
def test_a_guest_that_wakes_itself_between_calls_is_ended():
    """By many timers: a periodic one never fires again once a SIGSTOP has discarded its pending SIGCONT."""
    code = """import ctypes, signal, threading
signal.signal(signal.SIGCONT, lambda *_: None)
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
for tick in range(1, 501):
    assert libc.timer_create(1, (ctypes.c_int * 16)(0, 0, 18), ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 0, *divmod(tick * 5 * 10**7, 10**9)), None) == 0
threading.Thread(target=eval, args=['sum(1 for _ in iter(int, 1))', {}]).start()"""
    with cloche.Sandbox(engine="process") as box:
        held = descendants(os.getpid())
        box.run(code).check()
        wait_until(lambda: any(map(is_gone, held)))
        assert outcome(box.run("1")) == ("sandbox_gone", "lost")


@pytest.mark.engines("process")
def test_a_guest_that_wakes_itself_is_held_to_its_disk():
    code = """import ctypes, signal, threading, time
signal.signal(signal.SIGCONT, lambda *_: None)
def fill():
    time.sleep(0.2)
    open('out/big', 'wb').write(bytes(40_000_000))
threading.Thread(target=fill).start()
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
for tick in range(1, 251):
    assert libc.timer_create(1, (ctypes.c_int * 16)(0, 0, 18), ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 0, *divmod(tick * 10**8, 10**9)), None) == 0"""
    os.mkdir("out")
    with cloche.Sandbox(engine="process", allowed_files=["out::out:rw"], disk="4MB") as box:
        held = descendants(os.getpid())
        box.run(code).check()
        wait_until(lambda: any(map(is_gone, held)))
        assert outcome(box.run("1")) == ("sandbox_gone", "lost")


def test_short_calls_add_up_to_the_memory_limit(engine):
    with cloche.Sandbox(engine=engine, ram="64MB") as box:
        box.run("held = []").check()
        answers = [outcome(box.run("held.append(b'x' * 500_000)")) for _ in range(180)]
        assert ("memory_limit", "lost") in answers


def test_what_an_engine_cannot_do_is_unavailable(engine):
    with cloche.Sandbox(engine=engine, language="js") as box:
        with pytest.raises(cloche.RunError) as raised:
            box.exec("true").check() if engine == "wasm" else box.fork()
        assert outcome(raised.value.envelope) == ("unavailable", "kept")
