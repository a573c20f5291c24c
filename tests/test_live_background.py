"""What runs between a live sandbox's calls: `background`, and its budget `total_cpu`."""

import os
import time

import pytest

import cloche
from support import PATIENCE, descendants, is_gone, wait_until

pytestmark = pytest.mark.engines("process")

TICKING = {
    "thread": "import threading, time\n"
    "def tick():\n    while True: print('tick', file=open('thread', 'a')); time.sleep(0.01)\n"
    "threading.Thread(target=tick).start()",
    "child": "import subprocess; subprocess.Popen('while :; do echo >> child; sleep 0.02; done', shell=True); None",
    "task": "import asyncio\n"
    "async def beat():\n    while True: print('tick', file=open('task', 'a')); await asyncio.sleep(0.01)\n"
    "asyncio.create_task(beat())",
}


def outcome(envelope):
    return envelope.error and envelope.error.error_type, envelope.execution.state


def size_of(box, path):
    try:
        return len(box.read_file(path))
    except FileNotFoundError:
        return 0


def await_growth(box, path):
    """Reading a file does not wake a sandbox."""
    before = size_of(box, path)
    wait_until(lambda: size_of(box, path) > before + 1)


def stays_still(box, path):
    before = size_of(box, path)
    time.sleep(0.15)
    return size_of(box, path) <= before + len("tick\n")


def test_python_goes_on_between_calls():
    with cloche.Sandbox(engine="process", background=True, tools={"add": lambda a, b: a + b}) as box:
        for code in TICKING.values():
            assert box.run(code).check().result is None
        assert outcome(box.run("1 / 0")) == ("task_error", "kept")
        assert outcome(box.run("await asyncio.sleep(600)", timeout=0.2)) == ("timeout", "kept")
        for path in TICKING:
            await_growth(box, path)
        assert box.run("import cloche; cloche.call_tool('add', a=1, b=2)").result == 3


def test_without_background_a_sandbox_is_awake_only_while_a_spawned_process_lives():
    with cloche.Sandbox(engine="process", tools={"slow": lambda: time.sleep(0.2)}) as box:
        box.run(TICKING["thread"]).check()
        assert stays_still(box, "thread")
        cat = box.spawn(["cat"])
        await_growth(box, "thread")
        box.run("import cloche; threading.Thread(target=cloche.call_tool, args=['slow']).start(); time.sleep(0.05)")
        assert box.run("1 + 1").result == 2
        cat.close_stdin()
        cat.wait(timeout=PATIENCE)
        assert stays_still(box, "thread")


def read_until(process, wanted):
    seen = b""
    while wanted not in seen:
        seen += process.read(timeout=PATIENCE) or pytest.fail(repr(seen))
    return seen


def test_a_terminals_jobs_stay_as_they_are_through_calls_and_copies():
    with cloche.Sandbox(engine="process") as box:
        shell = box.spawn(["bash", "--norc"], pty=True)
        shell.write("sh -c 'echo a$((1 + 1)); exec sleep 600'\n")
        read_until(shell, b"a2")
        wait_until(lambda: box.exec("grep -q '(slee[p])' /proc/*/stat").success)
        shell.write(b"\x1a")
        read_until(shell, b"Stopped")
        shell.write("sh -c 'echo b$((1 + 1)); exec tr a-z A-Z'\n")
        read_until(shell, b"b2")
        saved = box.snapshot()
        with box.fork() as copy:
            assert copy.processes() == []
            assert (copy.run("1").result, copy.exec(["true"]).success, box.run("2").result) == (1, True, 2)
            copy.write_file("last", "")
            shell.write("still here\n")
            assert b"Stopped" not in read_until(shell, b"STILL HERE")
        assert box.exec("grep -h '(slee[p])' /proc/*/stat").stdout.split()[2] == "T"
        box.restore(saved)
        assert not shell.wait(timeout=PATIENCE).success
        assert box.exec("grep -h '(slee[p])' /proc/*/stat").stdout == ""


def test_a_deno_server_and_timers_go_on():
    with cloche.Sandbox(language="javascript", background=True) as box:
        box.run("Deno.serve({ port: 8123, onListen() {} }, () => new Response('hello'))").check()
        box.run("setInterval(() => require('fs').appendFileSync('timer', 'x'), 10)").check()
        box.run("(async () => { for (;;) await Deno.writeTextFile('loop', 'x', { append: true }).then(nap); })(); 0\n"
                "function nap() { return new Promise((done) => setTimeout(done, 10)); }").check()  # fmt: skip
        assert outcome(box.run("null.x")) == ("task_error", "kept")
        assert outcome(box.run("process.exit(3)")) == ("task_error", "kept")
        await_growth(box, "loop")
        assert outcome(box.run("for (;;);", timeout=0.3)) == ("timeout", "kept")
        await_growth(box, "timer")
        asking = "exec 3<>/dev/tcp/127.0.0.1/8123; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
        assert box.exec(asking).stdout.endswith("hello")
        box.run("setTimeout(() => { Deno.writeTextFileSync('late', 'xx'); throw new Error('late'); }, 500); 0").check()
        wait_until(lambda: size_of(box, "late"))
        answer = box.run("1 + 1")
        assert answer.result == 2
        assert "Error: late" in answer.stderr


def test_what_a_bash_job_prints_comes_with_the_next_call_and_never_blocks_it():
    with cloche.Sandbox(engine="process", language="shell", background=True) as box:
        box.run("(until [ -e go ]; do sleep 0.02; done; seq 300000; echo oops >&2; echo yes > done) &").check()
        box.write_file("go", "")
        wait_until(lambda: size_of(box, "done"))
        answer = box.run("echo mine")
        first, second, *_, last, own = answer.stdout.splitlines()
        assert "bytes printed between calls were dropped" in first
        assert (len(second), last, own, answer.stderr) == (6, "300000", "mine", "oops\n")
        assert len(answer.stdout) < 70_000
        assert box.run("echo again").stdout == "again\n"


def test_total_cpu_ends_what_runs_between_calls_and_calls_still_work():
    code = """import subprocess, threading, time
child = subprocess.Popen(['sh', '-c', 'until [ -e go ]; do sleep 0.02; done; while :; do :; done'])"""
    with cloche.Sandbox(engine="process", background=True, total_cpu=0.3) as box:
        box.run("import time\nwhile time.process_time() < 0.4: pass").check()
        box.run(code).check()
        box.run(TICKING["thread"]).check()
        await_growth(box, "thread")
        box.write_file("go", "")
        wait_until(lambda: stays_still(box, "thread") and stays_still(box, "thread"))
        answer = box.run("child.wait()")
        assert answer.result == -9
        assert "total_cpu of 300 ms" in answer.stderr
        assert box.exec(["echo", "hi"]).stdout == "hi\n"


def test_ram_holds_between_calls():
    hog = "import os, time\nwhile not os.path.exists('PATH'): time.sleep(0.01)\nheld = b'x' * 300_000_000\ntime.sleep(600)"
    with cloche.Sandbox(engine="process", background=True, ram="64MB") as box:
        words = ["python3", "-c", hog.replace("PATH", "go")]
        box.run("import subprocess, threading").check()
        box.run(f"def run(): print(subprocess.call({words}), end='', file=open('status', 'w'))").check()
        box.run("threading.Thread(target=run).start()").check()
        box.write_file("go", "")
        wait_until(lambda: size_of(box, "status"))
        assert box.read_file("status") == b"-9"
        answer = box.run(f"threading.Thread(target=exec, args=[{hog.replace('PATH', 'again')!r}, {{}}]).start()")
        assert "went over its ram of 64 MB" in answer.stderr
        box.write_file("again", "")
        wait_until(lambda: box.run("1").execution.state == "lost")
        assert box.read_file("status") == b"-9"


def test_the_copy_that_has_something_running_goes_on_after_a_call_to_another():
    os.mkdir("out")
    with cloche.Sandbox(engine="process", background=True, allowed_files=["out::out:rw"]) as box:
        box.run(TICKING["task"]).check()
        saved = box.snapshot()
        await_growth(box, "task")
        with box.fork() as copy:
            box.run(TICKING["thread"].replace("'thread'", "'out/thread'")).check()
            wait_until(lambda: os.path.exists("out/thread"))
            assert copy.run("1 + 1").result == 2
            before = os.path.getsize("out/thread")
            wait_until(lambda: os.path.getsize("out/thread") > before + 10)
        box.restore(saved)
        box.run("1").check()
        await_growth(box, "task")


def test_the_fields_are_fixed_when_a_sandbox_opens():
    with cloche.Sandbox(engine="process") as box:
        for fields in ({"background": True}, {"total_cpu": 5}):
            assert "is set when the sandbox is opened" in box.run("1", **fields).error.message
    assert "only for a live sandbox" in cloche.run("1", background=True).error.message
    with pytest.raises(cloche.RunError, match="between calls"):
        cloche.Sandbox(engine="wasm", background=True)


def test_a_token_needs_a_grant_for_background_and_has_the_default_total_cpu(server):
    plain = server.client()
    for keys in {"background": True}, {"total_cpu": "11m"}:
        assert plain.post("/v1/sandboxes", keys).refusal == (403, "denied")
        assert plain.post("/v1/tokens", keys).refusal == (403, "denied")
    granted = server.client('background = true\ntotal_cpu = "1h"')
    assert granted.run("1")["success"]
    granted.post("/v1/sandboxes", {"background": True, "total_cpu": "11m"}).expect(201)
    child = granted.child(background=False, total_cpu="1m")
    for keys in {"background": True}, {"total_cpu": "2m"}:
        assert child.post("/v1/sandboxes", keys).refusal == (403, "denied")


def test_a_run_after_the_interpreter_has_died_between_calls_says_why():
    code = """import os, threading, time
def leave():
    while not os.path.exists('go'): time.sleep(0.01)
    print('bye'); os._exit(7)
threading.Thread(target=leave).start()"""
    with cloche.Sandbox(engine="process", background=True) as box:
        held = descendants(os.getpid())
        box.run(code).check()
        box.write_file("go", "")
        wait_until(lambda: any(map(is_gone, held)))
        answer = box.run("1")
        assert (*outcome(answer), answer.stdout) == ("sandbox_gone", "lost", "bye\n")
        assert "exited with status 7" in answer.error.message
        box.restart()
        box.run(TICKING["thread"]).check()
        await_growth(box, "thread")
