"""A machine that lies, hangs, panics or dies. tests/c/impostor.c plays the ones that have been taken over."""

import contextlib
import ctypes
import errno
import json
import os
import signal
import struct
from pathlib import Path

import pytest
from machines import VM, VM_FLAGS, cache_with_image, monitors_of

import cloche as sdk
from support import PATIENCE, ROOT, ask, is_gone, run, started, status_of, wait_until

pytestmark = pytest.mark.usefixtures("machine")

LIBC = ctypes.CDLL(None, use_errno=True)
PIDFD_GETFD = 438
PTRACE_SEIZE = 0x4206
WAIT_FOR_THREADS = 0x40000000
FOLDER, FILE, MORE, LINK, GONE = range(5)


def frame(kind, *fields):
    payload = b"".join(
        struct.pack("<Q", field) if isinstance(field, int) else struct.pack("<I", len(field)) + field
        for field in fields
    )
    return raw(kind, payload)


def raw(kind, payload=b""):
    return struct.pack("<II", len(payload), kind) + payload


def ended(ending=1, kept=0):
    return frame(46, ending, 0, 0, 0, 0, kept, 0, b"")


def change(kind, path, data=b"", mount=0, mode=0o644):
    return frame(99, kind, mount, mode, 0, path, data)


READY = frame(32, 1, 0)
STARTED = raw(41)
RETURNED = raw(44, raw(2, b"42"))
SEAL = frame(102, 1)
HONEST = STARTED + RETURNED + ended() + SEAL


@pytest.fixture
def dictate(machine, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CLOCHE_CACHE", cache_with_image(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("PATH", f"{ROOT}/build/test-bin/impostor:{os.environ['PATH']}")

    def envelope_after(said, exits=False, **fields):
        envelope = run(f"# <dictate {said.hex()}{'!' * exits}>", **VM, **fields)
        assert envelope["execution"]["teardown"] == "verified"
        return envelope

    return envelope_after


def test_a_qemu_that_is_taken_over_finds_no_way_out_but_the_protocol(dictate):
    assert dictate(HONEST)["result"] == 42


@pytest.mark.parametrize(
    ("said", "exits", "words"),
    [
        pytest.param(STARTED + RETURNED + ended()[:-3], True, "in the middle of a frame", id="truncated"),
        pytest.param(STARTED + struct.pack("<II", 2**32 - 1, 42), False, "too large", id="oversized"),
        pytest.param(STARTED + HONEST, False, "broke the protocol", id="started twice"),
        pytest.param(STARTED + RETURNED + RETURNED + ended() + SEAL, False, "malformed", id="two results"),
        pytest.param(STARTED + RETURNED + ended() + ended() + SEAL, False, "broke the protocol", id="ended twice"),
        pytest.param(STARTED + RETURNED + ended() + frame(102, 2), False, "broke the protocol", id="wrong seal"),
        pytest.param(STARTED + RETURNED + SEAL, False, "broke the protocol", id="seal alone"),
        pytest.param(STARTED + RETURNED + ended(), True, "stopped", id="no seal"),
        pytest.param(RETURNED + ended() + SEAL, False, "broke the protocol", id="never started"),
        pytest.param(STARTED + RETURNED + ended(99) + SEAL, False, "broke the protocol", id="unknown ending"),
        pytest.param(STARTED + RETURNED + ended(kept=1) + SEAL, False, "broke the protocol", id="asks to stay"),
        pytest.param(STARTED + raw(48, b"x"), False, "broke the protocol", id="mount call"),
        pytest.param(STARTED + raw(54, bytes(8)), False, "broke the protocol", id="unasked errand"),
        pytest.param(STARTED + raw(7777), False, "broke the protocol", id="unknown"),
    ],
)
def test_a_bad_frame_from_a_machine_is_a_crash(dictate, said, exits, words):
    failure = dictate(said, exits)["error"]
    assert failure["error_type"] == "crashed"
    assert words in failure["message"]


def test_a_result_without_an_end_is_a_timeout(dictate):
    assert dictate(STARTED + RETURNED, timeout="200ms")["error"]["error_type"] == "timeout"


@pytest.fixture
def dictate_changes(dictate):
    for folder in "work", "data", "outside":
        Path(folder).mkdir()
    Path("work/link").symlink_to("../outside")
    return lambda said: dictate(HONEST + said + READY, allowed_files=["work:rw", "data"], disk="1MB")


def written():
    return sorted(str(path) for folder in ("work", "data", "outside") for path in Path(folder).iterdir())


@pytest.mark.parametrize(
    "said",
    [
        pytest.param(change(FILE, b"../outside/x"), id="upwards"),
        pytest.param(change(FILE, b"/x"), id="absolute"),
        pytest.param(change(FILE, b"a\0b"), id="nul"),
        pytest.param(change(FILE, b"x", mount=1), id="read-only"),
        pytest.param(change(FILE, b"x", mount=2), id="no such mount"),
        pytest.param(change(LINK, b"x", b"/etc"), id="link"),
        pytest.param(change(MORE, b"x", b"more"), id="out of turn"),
        pytest.param(change(FILE, b"x", b"x" * 600_000) + change(MORE, b"x", b"x" * 600_000), id="too much"),
    ],
)
def test_one_bad_change_keeps_them_all_out(dictate_changes, said):
    assert not dictate_changes(change(FILE, b"good") + said)["success"]
    assert written() == ["work/link"]


def test_a_removed_file_is_credited_once(dictate_changes):
    Path("work/old").write_bytes(bytes(400_000))
    grown = change(FILE, b"x", b"x" * 700_000) + change(MORE, b"x", b"x" * 700_000)
    assert not dictate_changes(change(GONE, b"old") * 3 + grown + change(FILE, b"y", b"y" * 50_000))["success"]
    assert dictate_changes(change(GONE, b"old") + grown)["success"]


def test_a_change_follows_no_link_and_sets_no_id(dictate_changes):
    assert not dictate_changes(change(FILE, b"link/x"))["success"]
    assert dictate_changes(change(FILE, b"link", b"text", mode=0o6755))["success"]
    assert (written(), Path("work/link").read_text()) == (["work/link"], "text")
    assert Path("work/link").lstat().st_mode & 0o7000 == 0


OPENED = STARTED + raw(44, raw(2, b"null")) + ended(kept=1) + SEAL


def data(number, payload):
    return raw(105, struct.pack("<Q", number) + payload)


def live(said=b"", on_streams=b"", then="", **fields):
    """Its opening is answered honestly. With a writable mount, that opens stream 0, to ask for the changes."""
    words = f"<dictate {(OPENED + said).hex()}/{on_streams.hex()}{then}>"
    return sdk.Sandbox(env_variables={"SAY": words}, **VM, **fields)


@pytest.mark.sdk
@pytest.mark.usefixtures("dictate")
def test_a_bad_frame_among_the_streams_ends_the_machine():
    Path("work").mkdir()
    live(on_streams=data(0, change(FILE, b"honest") + READY), allowed_files=["work:rw"]).close()
    for said in (
        data(1, b"no such stream"),
        data(2**40, b"x"),
        data(0, b""),
        raw(105, b"short"),
        struct.pack("<II", 2**20, 105),
        raw(104, struct.pack("<Q", 1) + frame(112, 0, 1, 0)),
        frame(106, 0, 2**16),
        frame(107, 0) * 2,
        frame(107, 0) + data(0, READY),
        frame(7777, 0),
    ):
        with pytest.raises(sdk.RunError, match="before its changes were copied back"):
            live(on_streams=said + data(0, change(FILE, b"x") + READY), allowed_files=["work:rw"])
        # The impostor cannot play a spare.
        sdk._library.close()
    assert os.listdir("work") == ["honest"]


@pytest.mark.sdk
@pytest.mark.usefixtures("dictate")
def test_a_report_that_no_call_asked_for_is_refused():
    with live(ended(kept=1) + frame(102, 2)) as box:
        assert box.run("1").error.error_type == "sandbox_gone"


@pytest.mark.sdk
@pytest.mark.usefixtures("dictate")
def test_a_machine_that_outstays_its_idle_timeout_is_ended():
    with live(idle_timeout="200ms") as box:
        wait_until(lambda: not monitors_of(os.getpid()))
        assert "idle_timeout" in box.run("1").error.message


@pytest.mark.sdk
@pytest.mark.usefixtures("dictate")
def test_a_machine_that_runs_on_between_calls_is_killed():
    with live(then="~") as box:
        (qemu,) = monitors_of(os.getpid())
        wait_until(lambda: status_of(qemu)["State"].startswith("Z"))
        assert box.run("1").error.error_type == "sandbox_gone"
    assert not Path(f"/proc/{qemu}").exists()


@pytest.mark.sdk
@pytest.mark.usefixtures("dictate")
def test_a_machine_cannot_have_file_requests_pile_up_by_answering_them_unread():
    answers = data(0, frame(141, errno.EINPROGRESS) * 100 + frame(141, 0))
    with live(on_streams=answers) as box, pytest.raises(sdk.RunError, match="broke the protocol"):
        box.write_file("large", bytes(2**20))


@pytest.mark.sdk
@pytest.mark.usefixtures("dictate")
def test_a_machine_that_never_starts_a_process_is_ended():
    with live(timeout="1s") as box:
        with pytest.raises(sdk.RunError, match="did not start"):
            box.spawn(["true"])
        assert not monitors_of(os.getpid())


@contextlib.contextmanager
def sleeping(timeout="60s"):
    """A real guest in the middle of its run: the supervisor, its QEMU, and a function that gives the envelope."""
    code = "import time, cloche; call_tool('mark'); time.sleep(3); 42"
    Path("policy.toml").write_text('tools.mark = { command = ["sh", "-c", "touch mark; echo 1"], effect = "read" }')
    with started("run", *VM_FLAGS, "--json", "--policy", "policy.toml", "--timeout", timeout, "-c", code) as process:
        wait_until(Path("mark").exists)
        (qemu,) = monitors_of(process.pid)
        yield process.pid, qemu, lambda: json.loads(process.communicate(timeout=PATIENCE)[0])


def assert_ends(envelope, qemu, error_type, words):
    assert words in envelope["error"]["message"]
    assert (envelope["error"]["error_type"], envelope["execution"]["teardown"]) == (error_type, "verified")
    assert is_gone(qemu)


def test_a_kernel_panic_is_a_crash():
    """The init exits at a frame that it does not know, and a kernel panics when its init exits."""
    with sleeping() as (supervisor, qemu, finish):
        handle = os.pidfd_open(supervisor)
        sockets = [int(fd.name) for fd in Path(f"/proc/{supervisor}/fd").iterdir() if fd.is_socket()]
        for number in sockets:
            copy = LIBC.syscall(PIDFD_GETFD, handle, number, 0)
            assert copy >= 0, os.strerror(ctypes.get_errno())
            with contextlib.suppress(OSError):
                os.write(copy, raw(7777))
            os.close(copy)
        os.close(handle)
        assert_ends(finish(), qemu, "crashed", "Kernel panic - not syncing: Attempted to kill init")


def test_a_machine_that_hangs_is_killed_at_its_timeout():
    with sleeping("4s") as (_, qemu, finish):
        os.kill(qemu, signal.SIGSTOP)
        assert_ends(finish(), qemu, "timeout", "")


def test_the_death_of_qemu_is_an_internal_error():
    with sleeping() as (_, qemu, finish):
        os.kill(qemu, signal.SIGKILL)
        assert_ends(finish(), qemu, "internal", "QEMU died")


def test_a_machine_that_is_not_seen_to_go_fails_a_good_run():
    """A process has not gone while a tracer has yet to collect one of its threads."""
    with sleeping() as (_, qemu, finish):
        thread = min(int(name) for name in os.listdir(f"/proc/{qemu}/task") if int(name) != qemu)
        assert LIBC.ptrace(PTRACE_SEIZE, thread, None, None) == 0, os.strerror(ctypes.get_errno())
        try:
            envelope = finish()
        finally:
            os.waitpid(thread, WAIT_FOR_THREADS)
    assert (envelope["result"], envelope["error"]["error_type"]) == (None, "teardown_failed")
    assert envelope["execution"]["teardown"] == "failed"


def test_a_spare_that_dies_costs_nothing():
    request = {"code": "6 * 7", **VM}
    with started("batch", "-", "--jobs", 1) as process:
        assert [ask(process, request)["result"] for _ in range(2)] == [42, 42]
        wait_until(lambda: len(monitors_of(process.pid)) == 2)
        for spare in monitors_of(process.pid):
            os.kill(spare, signal.SIGKILL)
        assert ask(process, request)["result"] == 42
