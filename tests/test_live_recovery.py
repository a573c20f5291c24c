"""What a live sandbox has left after a limit or a crash, and restart()."""

import asyncio
import os
from pathlib import Path

import pytest

import cloche
from support import PATIENCE

pytestmark = pytest.mark.engines("process")

HOG = "keep = []\nwhile True: keep.append(b'x' * 10**6)"


def outcome(envelope):
    return envelope.error and envelope.error.error_type, envelope.execution.state


def test_a_child_that_exhausts_ram_is_killed_alone(each_user, supervisor):
    with cloche.Client().Sandbox(engine="process", ram="64MB") as box:
        box.run("import subprocess; quiet = subprocess.Popen(['sleep', '600']); held = b'x' * 10**7").check()
        answer = box.run(f"subprocess.call(['python3', '-c', {HOG!r}]), quiet.poll()")
        assert (*outcome(answer), list(answer.result)) == (None, "kept", [-9, None])
        assert "was killed" in answer.stderr
        assert "ram of 64 MB" in answer.stderr


def test_so_is_one_that_the_kernel_gets_to_first():
    """With the scratch space full, a cgroup's bound is just above `ram`."""
    with cloche.Sandbox(engine="process", ram="64MB", disk="1MB") as box:
        hog = "import mmap; mmap.mmap(-1, 10**9, mmap.MAP_PRIVATE | mmap.MAP_POPULATE); import time; time.sleep(600)"
        answer = box.run(f"import subprocess; subprocess.call(['python3', '-c', {hog!r}])")
        assert (*outcome(answer), answer.result) == (None, "kept", -9)
        assert "was killed" in answer.stderr


def test_a_one_shot_run_ends_with_its_child():
    answer = cloche.run(f"import subprocess; subprocess.call(['python3', '-c', {HOG!r}])", engine="process", ram="64MB")
    assert answer.error.error_type == "memory_limit"


def test_files_outlive_the_interpreter_and_restart_gives_another():
    endings = [
        (HOG, {}, "memory_limit"),
        ("import ctypes; ctypes.string_at(0)", {}, "crashed"),
        ("import os; os._exit(3)", {}, "task_error"),
        ("import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass", {"timeout": 0.1}, "timeout"),
        ("import os; os.write(6, b'hello world')\nwhile True: pass", {}, "crashed"),
    ]
    with cloche.Sandbox(engine="process", ram="64MB", env_variables={"FIRST": "1"}) as box:
        box.run("import os", env_variables={"LATER": "2"}).check()
        for number, (code, limits, error_type) in enumerate(endings):
            box.run(f"x = 1; print({number}, file=open('kept', 'w'))").check()
            assert outcome(box.run(code, **limits)) == (error_type, "lost")
            refused = box.run("1")
            assert outcome(refused) == ("sandbox_gone", "lost")
            assert "restart" in refused.error.hint
            assert box.read_file("kept") == b"%d\n" % number
            box.restart()
            answer = box.run(
                "import os; ['x' in globals(), os.environ['FIRST'], os.environ['LATER'], open('kept').read()]"
            )
            assert (*outcome(answer), answer.result) == (None, "kept", [False, "1", "2", f"{number}\n"])


def test_a_new_interpreter_has_the_limits_of_the_old_and_none_of_its_processes():
    limits = "import resource; [resource.getrlimit(kind) for kind in (resource.RLIMIT_NPROC, resource.RLIMIT_NOFILE)]"
    with cloche.Sandbox(engine="process", max_processes=12) as box:
        before = box.run(limits).result
        child = box.run("import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True).pid").result
        box.restart()
        assert box.run(limits).result == before
        assert box.run(f"import os; os.path.exists('/proc/{child}')").result is False
        assert outcome(box.run("while True: pass", cpu=0.1)) == ("cpu_limit", "kept")


@pytest.mark.parametrize("name", ["process", "vm"])
def test_each_interpreter_draws_its_own_random_numbers(name, request):
    if name == "vm":
        request.getfixturevalue("machine")
    with cloche.Sandbox(engine=name, allow_weaker=name == "vm") as box:
        numbers = set()
        for _ in range(2):
            box.restart()
            numbers.add(box.run("import random; random.random()").check().result)
        assert len(numbers) == 2


@pytest.mark.parametrize(
    ("language", "setting", "dying", "asking", "printed"),
    [
        ("shell", "x=1", "kill -9 $PPID; sleep 600", "echo ${x-none}", "none\n"),
        ("javascript", "let x = 1", "Deno.kill(Deno.pid, 'SIGKILL')", "console.log(typeof x)", "undefined\n"),
    ],
)
def test_other_languages_restart_too(language, setting, dying, asking, printed):
    with cloche.Sandbox(engine="process", language=language) as box:
        box.run(setting).check()
        assert outcome(box.run(dying)) == ("crashed", "lost")
        box.restart()
        assert box.run(asking).stdout == printed


def test_a_restart_leaves_the_other_copies_alone():
    with cloche.Sandbox(engine="process") as box:
        box.run("x = 1").check()
        saved = box.snapshot()
        with box.fork() as copy:
            copy.write_file("own", "1")
            copy.restart()
            copy.run("y = 2").check()
            assert (box.run("x").result, copy.fork().run("y, open('own').read()").result[0]) == (1, 2)
            copy.restore(saved)
            assert copy.run("x").result == 1


def test_restart_on_a_supervisor_and_with_await(supervisor):
    async def use(opening):
        async with opening as box:
            await box.write_file("kept", "1")
            await box.run("import os; os._exit(1)")
            await box.restart()
            return (await box.run("open('kept').read()")).result

    assert asyncio.run(use(cloche.AsyncSandbox(engine="process"))) == "1"
    with cloche.Client().Sandbox(engine="process") as box:
        box.run("import os; os._exit(1)")
        box.restart()
        assert box.run("1 + 1").result == 2


def test_a_fork_bomb_goes_with_its_interpreter_and_a_spawned_process_stays():
    bomb = """import os, signal
signal.signal(2, signal.SIG_IGN); signal.signal(signal.SIGCHLD, signal.SIG_IGN)
while True:
    try: os.fork() or os.setsid()
    except OSError: pass"""
    with cloche.Sandbox(engine="process", max_processes=12) as box:
        cat = box.spawn(["cat"])
        assert outcome(box.run(bomb, timeout=0.1, cpu=60)) == ("timeout", "lost")
        box.restart()
        cat.write("alive")
        assert (cat.read(timeout=PATIENCE), box.run("1").result) == (b"alive", 1)
        box.run(f"import os; os.kill({cat.pid}, 15)").check()
        assert cat.wait(timeout=PATIENCE).execution.exit_code == 128 + 15


def test_a_command_with_less_ram_than_the_interpreter_holds_is_judged_by_its_own():
    with cloche.Sandbox(engine="process", ram="64MB") as box:
        box.run("held = b'x' * 100_000_000", ram="256MB").check()
        assert box.exec("sleep 0.1").success
        hog = ["python3", "-c", "import time; held = b'x' * 80_000_000; time.sleep(600)"]
        assert outcome(box.exec(hog)) == ("memory_limit", "kept")
        assert box.run("len(held)", ram="256MB").result == 100_000_000


def test_wasm_says_that_it_cannot_restart():
    with cloche.Sandbox(engine="wasm") as box:
        with pytest.raises(cloche.RunError, match="unavailable"):
            box.restart()
        assert box.run("1").result == 1


def test_disk_on_a_mount_is_for_the_sandboxs_life_and_not_for_what_the_host_writes():
    os.mkdir("out")
    write = "import os\nwith open('out/{}', 'wb') as file: file.write(bytes(15_000_000)); os.fsync(file.fileno())"
    with cloche.Sandbox(engine="process", allowed_files=["out::out:rw"], disk="20MB") as box:
        with Path("out/host").open("wb") as file:
            file.write(bytes(30_000_000))
            os.fsync(file.fileno())
        assert outcome(box.run(write.format("first"))) == (None, "kept")
        answer = box.run(write.format("second") + "\nopen('out/third', 'wb').write(bytes(10_000_000))")
        assert "wrote more than 20 MB" in answer.error.message
        box.restart()
        box.run("import glob, os\nfor name in glob.glob('out/[fst]*'): os.remove(name)").check()
        assert outcome(box.run(write.format("fourth"))) == (None, "kept")


def test_going_over_disk_again_and_again_ends_the_sandbox():
    os.mkdir("out")
    with cloche.Sandbox(engine="process", allowed_files=["out::out:rw"], disk="10MB") as box:
        for number in range(12):
            answer = box.run(f"import os; os.posix_fallocate(os.open('out/{number}', os.O_CREAT | 1), 0, 8_000_000)")
            if answer.execution.teardown == "verified":
                break
            box.restart()
        else:
            pytest.fail("it is still there")
