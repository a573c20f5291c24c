"""Persistent sandboxes: in one process, across processes, and across the deaths of a server."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from reviewing import MOUNT, POLICY, SLOW, kept, kinds, make_project, on_every_engine, refusal, tree, write

import authority
import cloche
import support
from support import PATIENCE, descendants, is_gone, wait_until

pytestmark = pytest.mark.sdk


def elsewhere(code):
    done = subprocess.run(
        [sys.executable, "-c", f"import cloche\n{code}"],
        env=os.environ | {"PYTHONPATH": str(Path(cloche.__file__).parent.parent)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.stdout.strip()


@on_every_engine
def test_files_and_memory_come_back(chosen):
    make_project()
    with cloche.Sandbox(engine=chosen, persist=True, allowed_files=[MOUNT], **SLOW) as box:
        box.run("x = 41\nimport os; os.remove('/project/b.txt')\n" + write("note", "kept")).check()
        assert box.resumed is None
    assert "paused" in box.run("x").error.message
    box = cloche.attach(box.id)
    assert (box.read_file("note"), kinds(box.changes())) == (b"kept", {"b.txt": "removed"})
    assert (box.resumed, box.run("x + 1").result) == ("memory", 42)
    assert box.run("import os; sorted(os.listdir('/project'))").result == ["a.txt", "src"]
    box.apply()
    box.delete()
    assert kept() == []
    assert refusal(cloche.attach, box.id).error_type == "not_found"


@pytest.mark.parametrize(("name", "resumed"), [("wasm", "memory 42"), ("process", "files None")])
def test_another_process_goes_on_with_it(name, resumed):
    with cloche.Sandbox(engine=name, persist=True) as box:
        box.run("x = 42\n" + write("note", "first")).check()
        assert (
            elsewhere(
                f"try: cloche.attach({box.id!r})\nexcept cloche.RunError as e: print(e.envelope.error.error_type)"
            )
            == "busy"
        )
    assert (
        elsewhere(
            f"with cloche.attach({box.id!r}) as box: print(box.resumed, box.run('x').result); box.write_file('note', 'second')"
        )
        == resumed
    )
    with cloche.attach(box.id) as again:
        assert (again.resumed, again.read_file("note")) == (resumed.split()[0], b"second")


@pytest.mark.parametrize("name", ["wasm", "process"])
def test_memory_is_not_put_with_files_that_are_newer(name):
    with cloche.Sandbox(engine=name, persist=True) as box:
        box.run("x = 1").check()
    elsewhere(
        f"box = cloche.attach({box.id!r}); box.run({write('note', 'later')!r}).check(); import os; os.kill(os.getpid(), 9)"
    )
    with cloche.attach(box.id) as again:
        assert (again.resumed, again.read_file("note"), again.run("x").error.exception) == (
            "files",
            b"later",
            "NameError",
        )


def test_a_machine_goes_on_twice_with_its_streams_and_the_time(machine):
    with cloche.Sandbox(engine="vm", persist=True, **SLOW) as box:
        box.run("import time; x = 0").check()
        box.spawn("sleep 1000")
    for count in 1, 2:
        with cloche.attach(box.id) as box:
            assert box.run("x += 1; x").check().result == count
            assert abs(box.run("time.time()").result - time.time()) < 60
            assert (
                box.exec(f"echo {count} >> note; cat note; ! pgrep -x sleep").check().stdout.split()
                == ["1", "2"][:count]
            )
    (saved,) = Path(os.environ["CLOCHE_HOME"]).glob("workspaces/*/machine")
    os.truncate(saved, saved.stat().st_size // 2)
    with cloche.attach(box.id) as box:
        assert (box.resumed, box.read_file("note")) == ("files", b"1\n2\n")
        box.delete()


def test_a_machine_with_a_direct_mount_does_not_undo_what_the_user_did_meanwhile(machine):
    make_project()
    with cloche.Sandbox(engine="vm", persist=True, allowed_files=["project::/project:rw"], **SLOW) as box:
        box.run(write("/project/a.txt", "the code's")).check()
    Path("project/a.txt").write_text("mine")
    with cloche.attach(box.id) as box:
        assert (box.resumed, box.read_file("/project/a.txt"), tree()["a.txt"]) == ("files", b"mine", b"mine")
        box.delete()


def test_a_spawned_process_is_frozen_and_goes_on():
    with cloche.Sandbox(engine="process", persist=True) as box:
        box.spawn("while :; do echo >> ticks; sleep 0.01; done")
        wait_until(lambda: box.exec("test -s ticks").success)
    (ticks,) = Path(os.environ["CLOCHE_HOME"]).glob("workspaces/*/*/0/upper/ticks")
    size = ticks.stat().st_size
    subprocess.run(["sleep", "0.3"], check=True)
    assert ticks.stat().st_size == size
    with cloche.attach(box.id):
        wait_until(lambda: ticks.stat().st_size > size)


@pytest.mark.parametrize("name", ["wasm", "process"])
def test_the_command_applies_nothing_that_is_newer_than_what_it_showed(name):
    make_project()
    with cloche.Sandbox(engine=name, persist=True, allowed_files=[MOUNT]) as box:
        box.run(write("/project/a.txt", "shown")).check()
    authority.succeed("changes", "show")
    with cloche.attach(box.id) as box:
        box.run(write("/project/a.txt", "later")).check()
    assert (b"has been resumed since" in support.cloche("changes", "apply").stderr, tree()["a.txt"]) == (True, b"one\n")
    authority.succeed("changes", "show")
    authority.succeed("changes", "apply")
    with cloche.attach(box.id) as box:
        assert (box.resumed, box.changes(), tree()["a.txt"]) == ("memory", [], b"later")


@pytest.mark.parametrize("name", ["wasm", "process"])
@pytest.mark.parametrize("persist", [False, True])
def test_an_open_forks_changes_outlast_a_kill(name, persist):
    make_project()
    first = elsewhere(f"""box = cloche.Sandbox(engine={name!r}, persist={persist}, allowed_files=[{MOUNT!r}])
fork = box.fork(); fork.write_file('/project/a.txt', 'fork'); saved = fork.snapshot()
print(box.id, flush=True); import os; os.kill(os.getpid(), 9)""")
    wait_until(lambda: all(each["state"] == "paused" for each in authority.ask_json("sandbox", "list")))
    if persist:
        cloche.attach(first).delete()
    wait_until(lambda: authority.ask_json("changes"))
    (left,) = authority.ask_json("changes")
    authority.succeed("changes", "apply", left["id"])
    assert tree()["a.txt"] == b"fork"


def test_idle_timeout_pauses_it():
    box = cloche.Sandbox(engine="wasm", persist=True, idle_timeout="300ms")
    box.run("x = 42")
    wait_until(lambda: list(Path(os.environ["CLOCHE_HOME"]).glob("workspaces/*/memory")))
    assert "paused" in box.run("x").error.message
    with cloche.attach(box.id) as again:
        assert again.resumed == "memory"


def test_the_same_with_await():
    async def go_on():
        async with cloche.AsyncSandbox(engine="wasm", persist=True) as box:
            await box.run("x = 42")
        async with cloche.aattach(box.id) as again:
            assert (again.resumed, (await again.run("x")).result) == ("memory", 42)
            await again.delete()

    asyncio.run(go_on())
    assert kept() == []


def test_only_a_persistent_sandbox_can_be_paused():
    with cloche.Sandbox() as box:
        assert refusal(box.pause).hint == "open it with persist"
    assert cloche.run("1", persist=True).error.error_type == "invalid_request"


@pytest.mark.parametrize("name", ["wasm", "process"])
def test_files_outlast_a_server_that_is_killed(start_server, name):
    make_project()
    first, token = start_server(), authority.create_token(POLICY)
    box = cloche.Client(first.address, token).Sandbox(engine=name, persist=True)
    box.run(write("note", "kept") + write("/project/a.txt", "changed")).check()
    with ThreadPoolExecutor() as pool:
        pool.submit(box.run, "while True: open('busy', 'w').write('x')")
        wait_until(lambda: list(Path(os.environ["CLOCHE_HOME"]).glob("workspaces/*/*/0/upper/busy")))
        children = descendants(first.process.pid)
        first.process.kill()
        first.process.wait()
    wait_until(lambda: all(map(is_gone, children)))
    client = cloche.Client(start_server().address, token)
    assert [(each.sandbox_id, each.state) for each in client.list_sandboxes()] == [(box.id, "paused")]
    with client.attach(box.id) as again:
        assert (again.resumed, again.read_file("note"), kinds(again.changes())) == (
            "files",
            b"kept",
            {"a.txt": "changed"},
        )
    with client.attach(box.id) as again:
        assert again.resumed == "memory"
        assert again.delete().execution.changes == box.id
    assert client.list_sandboxes() == []


def test_a_paused_sandbox_on_the_disk_has_no_process(server):
    make_project()
    client = cloche.Client(server.address, authority.create_token(POLICY))
    for _ in range(20):
        client.Sandbox(engine="wasm", persist=True).pause()
    assert len(client.list_sandboxes()) == 20
    wait_until(lambda: len(server.workers()) < 8)


def test_only_its_token_resumes_it_and_only_while_that_is_good(server):
    make_project()
    Path("policy.toml").write_text(POLICY)
    made = authority.ask_json("token", "create", "--policy", "policy.toml")
    client = cloche.Client(server.address, made["token"])
    with client.Sandbox(engine="wasm", persist=True) as box:
        pass
    stranger = cloche.Client(server.address, authority.create_token(POLICY))
    assert refusal(stranger.attach, box.id).error_type in ("not_found", "sandbox_gone")
    assert stranger.list_sandboxes() == []
    assert server.client(POLICY).delete(f"/v1/sandboxes/{box.id}").status == 404
    assert refusal(cloche.attach, box.id).error_type == "denied"
    authority.succeed("token", "revoke", made["token_id"])
    assert refusal(client.attach, box.id).error_type == "unauthorized"
    assert kept() == [box.id]


def test_a_token_needs_the_grant(supervisor):
    assert refusal(lambda: cloche.Client().Sandbox(persist=True)).error_type == "denied"


def test_grants_are_checked_again():
    make_project()
    with cloche.Sandbox(engine="wasm", persist=True, allowed_files=[MOUNT]) as box:
        box.run(write("note", "kept")).check()
    shutil.move("project", "moved")
    os.symlink("moved", "project")
    assert refusal(cloche.attach, box.id).error_type == "conflict"
    os.remove("project")
    shutil.move("moved", "project")
    with cloche.attach(box.id) as again:
        assert again.read_file("note") == b"kept"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wasm", "process"])
def test_no_kill_of_the_server_loses_a_write_that_was_answered(start_server, name):
    def work(client):
        with contextlib.suppress(cloche.RunError):
            while True:
                with client.attach(box.id) as again:
                    again.run(write(f"n{len(answered)}", "x") + write(f"/project/n{len(answered)}", "x")).check()
                    answered.append(f"n{len(answered)}")

    make_project()
    server, token, answered = start_server(), authority.create_token(POLICY), []
    box = cloche.Client(server.address, token).Sandbox(engine=name, persist=True)
    for round_number in range(25):
        with ThreadPoolExecutor() as pool:
            pool.submit(work, cloche.Client(server.address, token))
            time.sleep(0.013 * round_number)
            children = descendants(server.process.pid)
            server.process.kill()
            server.process.wait()
        wait_until(lambda children=children: all(map(is_gone, children)))
        server = start_server()
    with cloche.Client(server.address, token).attach(box.id) as again:
        assert len(answered) > 5
        assert {again.read_file(f"{folder}/{each}") for folder in ("/sandbox", "/project") for each in answered} == {
            b"x"
        }
