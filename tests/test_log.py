import contextlib
import json
import os
import sqlite3
import subprocess
from pathlib import Path

from support import batch, cloche, lines_of, run, started


def log(*words):
    return json.loads(cloche("log", "--json", *words).stdout)


def database():
    return contextlib.closing(sqlite3.connect(Path(os.environ["CLOCHE_HOME"], "runs.db")))


def test_runs_tasks_calls_and_refusals_are_kept():
    assert log() == []
    run("1")
    code = "from cloche import task\n@task\ndef inner(): call_tool('t'); call_tool('no')\n@task\ndef main(): inner()"
    execution = run(code, policy='tools.t = { command = ["cat"], effect = "read" }')["execution"]
    assert [entry["run_id"] == execution["run_id"] for entry in log()] == [True, False]
    shown = log(execution["run_id"][:8])
    assert (shown["success"], shown["fuel_consumed"], shown["denials"]) == (
        True,
        execution["fuel_consumed"],
        execution["denials"],
    )
    (inner,) = shown["tasks"][0]["tasks"]
    assert (inner["task_name"], inner["error_type"], inner["host_requests"][0]["name"]) == ("inner", "denied", "t")
    assert b"refused: tool no" in cloche("log", execution["run_id"]).stdout
    assert cloche("log", "nonesuch").returncode == 2


def test_a_guests_control_characters_are_harmless_in_the_log():
    run_id = run(r"call_tool('a\x1b[2J\nb\x9b')")["execution"]["run_id"]
    listed, shown = cloche("log").stdout.decode(), cloche("log", run_id).stdout.decode()
    assert (listed.count("\n"), shown.count("\n")) == (1, 3)
    assert r"a\u001b[2J\u000ab\u009b" in listed
    assert "\x1b" not in shown


def test_many_processes_write_at_once():
    Path("in").write_text(lines_of(*[{"code": "1", "language": "js"}] * 300))
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(started("batch", "in", "--jobs", 1, stdout=subprocess.DEVNULL)) for _ in range(12)
        ]
        assert [(process.wait(120), process.stderr.read()) for process in processes] == [(0, b"")] * 12
    with database() as runs:
        assert runs.execute("select count(distinct run_id) from runs").fetchone() == (3600,)
        assert runs.execute("pragma integrity_check").fetchone() == ("ok",)


def test_the_log_is_bounded():
    run("1")
    with database() as runs, runs:
        runs.executemany("insert into runs (message) values (?)", [["x" * 1000]] * 40_000)
    (last,) = batch({"code": "1"})
    with database() as runs:
        assert 10_000 < runs.execute("select count(*) from runs").fetchone()[0] < 32 * 1024
    assert log("--limit", 1)[0]["run_id"] == last["execution"]["run_id"]


def test_a_later_version_is_left_alone_and_a_run_goes_on_without_the_log():
    run("1")
    with database() as runs:
        assert runs.execute("pragma user_version").fetchone() == (1,)
        runs.execute("pragma user_version = 2")
    done = cloche("run", "-c", "1")
    assert (done.returncode, done.stdout) == (0, b"1\n")
    assert b"later version" in done.stderr
    assert cloche("run", "-c", "1", env={"CLOCHE_LOG": "off"}).stderr == b""


def test_one_run_cannot_push_the_others_out():
    run("1")
    code = """const f = cloche.task({ name: 'f' }, async () => { for (let i = 0; i < 700; i++) await callTool('x'.repeat(99)).catch(() => 0) })
for (let i = 0; i < 40; i++) await f()"""
    assert run(code, "js", timeout="60s")["success"]
    with database() as runs:
        assert runs.execute("select sum(length(denials)) from runs").fetchone()[0] < 1_300_000
