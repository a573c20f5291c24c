"""Cancelling, and processes that die. Only descendants of a command that the test started are signalled."""

import json
import os
import signal
from pathlib import Path

import pytest

from support import (
    ask,
    cloche,
    descendants,
    envelope_of,
    is_gone,
    lines_of,
    run,
    started,
    status_of,
    wait_until,
)

BUSY = {"python": "print('up')\nwhile True: pass", "ts": "console.log('up'); setTimeout(() => {}, 1e6)"}


@pytest.mark.engines
@pytest.mark.parametrize("language", BUSY)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_cancels_and_leaves_nothing(language, number):
    with started("run", "--lang", language, "-c", BUSY[language], "--retries", 5) as process:
        assert process.stdout.readline() == b"up\n"
        helpers = descendants(process.pid)
        process.send_signal(number)
        assert process.wait(30) == 130
        assert b"cancelled" in process.stderr.read()
        assert helpers
        assert all(map(is_gone, helpers))


def test_ctrl_c_while_waiting_for_the_code():
    with started("run", "-", "--json") as process:
        wait_until(lambda: int(status_of(process.pid)["SigCgt"], 16) & 1 << signal.SIGINT - 1)
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stdout.read())["error"]["error_type"] == "cancelled"


@pytest.mark.engines
@pytest.mark.parametrize("language", BUSY)
def test_guests_die_with_the_supervisor(language):
    with started("run", "--lang", language, "-c", BUSY[language], "--timeout", "1h") as process:
        assert process.stdout.readline() == b"up\n"
        helpers = descendants(process.pid)
        assert helpers
        # Stopped, a helper can neither notice nor act: only the kernel can end it.
        for pid in helpers:
            os.kill(pid, signal.SIGSTOP)
        process.kill()
        wait_until(lambda: all(map(is_gone, helpers)))


def start_a_spin(process, **fields):
    """Return the worker, once it is running the spin."""
    assert ask(process, {"code": "1"})["success"]
    (worker,) = descendants(process.pid)
    process.stdin.write(lines_of({"code": "while True: pass", "engine": "wasm", **fields}).encode())
    process.stdin.flush()
    wait_until(lambda: int(Path(f"/proc/{worker}/stat").read_text().split()[13]) >= 10)
    return worker


def test_a_worker_that_dies_costs_only_its_own_run():
    with started("batch", "-", "--jobs", 1) as process:
        os.kill(start_a_spin(process), signal.SIGKILL)
        lost = json.loads(process.stdout.readline())
        assert (lost["error"]["error_type"], lost["execution"]["teardown"]) == ("internal", "verified")
        assert ask(process, {"code": "2"})["result"] == 2


def test_a_worker_that_ignores_its_limit_is_killed_from_outside():
    with started("batch", "-", "--jobs", 1) as process:
        worker = start_a_spin(process, timeout="2s")
        os.kill(worker, signal.SIGSTOP)
        answer = json.loads(process.stdout.readline())
        assert (answer["error"]["error_type"], answer["execution"]["teardown"]) == ("timeout", "verified")
        assert is_gone(worker)


def test_an_idle_helper_that_dies_costs_nothing():
    with started("batch", "-", "--jobs", 1) as process:
        for turn in range(30):
            answer = ask(process, {"code": str(turn), "language": "ts"})
            assert (answer["result"], answer["execution"]["retries"]) == (turn, 0)
            for pid in descendants(process.pid):
                if not is_gone(pid) and status_of(pid)["PPid"] == str(process.pid):
                    os.kill(pid, signal.SIGKILL)


def test_idle_compilers_that_have_lost_esbuild_cost_nothing():
    def esbuilds():
        return [pid for pid in descendants(process.pid) if status_of(pid)["Name"] == "esbuild"]

    with started("batch", "-", "--jobs", 2) as process:
        request = {"code": "type A = { a: 1 };" * 20_000, "language": "ts"}
        while len(esbuilds()) < 2:
            process.stdin.write(lines_of(request, request).encode())
            process.stdin.flush()
            assert all(b'"success":true' in process.stdout.readline() for _ in range(2))
        for pid in esbuilds():
            os.kill(pid, signal.SIGKILL)
        assert ask(process, {"code": "1 as number", "language": "ts"})["result"] == 1


def test_a_missing_installation_says_how_to_fix_it(tmp_path):
    done = cloche("run", "-c", "1", "--json", env={"CLOCHE_LIBEXEC": str(tmp_path)})
    assert done.returncode == 125
    assert envelope_of(done)["error"]["error_type"] == "unavailable"
    assert "make" in envelope_of(done)["error"]["hint"]


@pytest.mark.engines
@pytest.mark.parametrize("language", ["python", "ts"])
@pytest.mark.usefixtures("ordinary_user")
def test_it_works_as_an_ordinary_user_from_another_folder(engine, language):
    envelope = run("1 + 1", language)
    layers = [{"wasm": "wasm", "process": "namespaces"}[engine], "seccomp", "landlock"]
    assert (envelope["result"], envelope["execution"]["isolation"][:3]) == (2, layers)
