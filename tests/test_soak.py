"""A small soak, and that each of the soak's checks can fail."""

import contextlib
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from authority import create_token
from serving import Client
from support import CLOCHE, PATIENCE, ROOT, ask, started
from tools.soak import cases, checks, neighbours, processes
from tools.soak.kills import Kill, Kills

pytestmark = pytest.mark.resources


def python(*words, **options):
    return subprocess.run(
        [sys.executable, *words], cwd=ROOT, capture_output=True, text=True, timeout=5 * PATIENCE, **options
    )


def test_a_small_soak_passes():
    done = python("-m", "tools.soak", "--only", "runs", "--runs", "5000")
    assert (done.returncode, done.stderr, done.stdout.splitlines()[-1]) == (0, "", "passed"), done.stdout
    for seen in *cases.WEIGHTS, *cases.LIVE_WEIGHTS, " worker", " nursery", " compiler", " supervisor":
        assert seen in done.stdout


LANE = """
import pathlib, sys, time
from tools.soak import batch, lane
print(batch.soak(lane.Lane("a", 30, "1", False, time.monotonic() + 100), pathlib.Path(sys.argv[1])).faults)"""


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        (f"{CLOCHE} \"$@\" | sed -u 's/a-0/a-1/g'", "id is 'a-1', not 'a-0'"),
        ("exit 3", "the supervisor stopped answering"),
    ],
)
def test_a_lane_finds_a_supervisor_at_fault(tmp_path, script, fault):
    Path("faulty").write_text(f"#!/bin/sh\n{script}\n")
    Path("faulty").chmod(0o755)
    assert fault in python("-c", LANE, tmp_path, env=os.environ | {"CLOCHE": str(tmp_path / "faulty")}).stdout


def test_a_wrong_or_crossed_answer_is_found():
    ours, theirs = (cases.make("wasm js value", tag, n, "a").calls[0] for tag, n in [("x", 1), ("y", 2)])
    with started("batch", "-", "--env", "WHO=a") as process:
        envelope = ask(process, ours.request)
    assert checks.differences(ours, envelope) == []
    assert [line.split()[0] for line in checks.differences(theirs, envelope)] == ["id", "result", "stdout"]
    assert checks.differences(cases.make("wasm js value", "x", 1, "b").calls[0], envelope) != []
    assert checks.differences(ours, envelope | {"execution": {"teardown": "failed"}}) != []


def test_a_kill_explains_only_a_failure_that_it_could_cause():
    case = cases.make("wasm js value", "x", 1, "a")
    lost = {"id": "x", "success": False, "result": None, "stdout": "", "error": {"error_type": "internal"}}

    def explained(kill, **changes):
        kills = Kills()
        kills.made.append(kill)
        return sum(checks.is_explained(case, case.calls[0], lost | changes, kills, 10, 20) for _ in range(2))

    assert explained(Kill("worker", 12, 13)) == 1
    for kill in Kill("worker", 8, 9), Kill("worker", 21, 22), Kill("nursery", 12, 13), Kill("compiler", 12, 13):
        assert not explained(kill)
    others = [{"error": {"error_type": name}} for name in ("task_error", "crashed", "timeout", "sandbox_gone")]
    for changes in *others, {"id": "y"}, {"stdout": "y\n"}, {"result": 1}, {"execution": {"teardown": "failed"}}:
        assert not explained(Kill("worker", 12, 13), **changes)


def test_a_process_that_outlives_its_parent_is_found_and_ended():
    code = """import subprocess; from tools.soak import processes
processes.adopt_orphans()
subprocess.run("setsid sleep 1000 &", shell=True)
print(processes.survivors(1), processes.survivors(0))"""
    assert python("-c", code).stdout in [f"['a process was left: {name}'] []\n" for name in ("sleep", "setsid", "sh")]


def test_no_process_of_another_parent_is_killed():
    with subprocess.Popen(["sleep", "1000"]) as process:
        assert not processes.Process(process.pid, parent=os.getppid()).kill()
        assert process.poll() is None
        assert processes.Process(process.pid, parent=os.getpid()).kill()


def test_a_left_mount_is_found(tmp_path):
    code = f"""import subprocess; from tools.soak import checks
before = checks.mounts()
subprocess.run(["mount", "-t", "tmpfs", "none", "{tmp_path}"], check=True)
print(checks.left_mounts(before))"""
    shown = subprocess.check_output(["unshare", "-rm", sys.executable, "-c", code], cwd=ROOT, text=True)
    assert shown == f"['a mount was left: {tmp_path}']\n"


def test_a_left_cgroup_is_found():
    with started("batch", "-") as process:
        has_cgroup = "cgroup" in ask(process, {"code": "true", "language": "sh"})["execution"]["isolation"]
        cgroups = checks.cgroups_of(process.pid)
        assert bool(checks.left_cgroups(cgroups)) == has_cgroup
        process.stdin.close()
        assert process.wait(PATIENCE) == 0
    assert checks.left_cgroups(cgroups) == []


def test_a_left_file_is_found(tmp_path):
    for name in "ledger.db", "cloche-a":
        Path(name).touch()
    assert checks.left_files(tmp_path) == ["a file was left: cloche-a"]


def test_a_short_or_altered_ledger_is_found(server):
    Client(server, create_token()).run("1")
    assert checks.ledger(1, dict(os.environ)) == []
    assert checks.ledger(2, dict(os.environ)) == ["the ledger has 1 receipts for 2 answers"]
    with contextlib.closing(sqlite3.connect(Path(os.environ["CLOCHE_HOME"], "ledger.db"))) as ledger, ledger:
        ledger.execute("update runs set statement = replace(statement, 'success', 'timeout')")
    assert "does not verify" in checks.ledger(1, dict(os.environ))[0]


def test_growth_is_found():
    code = """import os, sys, threading, time
kept = []
for _ in sys.stdin:
    kept += [b'x' * 4_000_000, *(open(os.devnull) for _ in range(40))]
    for _ in range(5): threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
    for _ in range(20): os.posix_spawnp('true', ['true'], {})
    print(flush=True)"""
    samples = []
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as leaky:
        for _ in range(3):
            leaky.stdin.write(b"\n")
            leaky.stdout.readline()
            samples.append(checks.usage_of(leaky.pid))
    assert [line.split()[0] for line in checks.growth(samples)] == ["KB", "descriptors", "threads", "processes"]
    assert checks.growth([samples[0], samples[2], samples[0]]) == []


def test_a_neighbour_that_delays_a_small_run_is_found():
    assert neighbours.judge("one", quiet=0.2, beside=1.9) == []
    assert neighbours.judge("one", quiet=0.2, beside=2.1) == ["beside one, p99 is more than 10 times the quiet one"]
