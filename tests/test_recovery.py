import contextlib
import http.client
import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from authority import approve, ask_json, calls, create_token, enrol, pay, pending, receipts, shop, with_faults
from serving import Client, serving
from support import cloche, wait_until

LOST = (OSError, http.client.HTTPException)


def test_two_hundred_payments_make_exactly_ten_across_a_kill():
    token = create_token(shop('max_per_tx = "5.00"\ndaily_cap = "50.00"', script="{ [ -e go ] || sleep 60; cat; }"))

    def try_paying(client):
        with contextlib.suppress(*LOST):
            return client.run(pay("5.00"))["success"]
        return None

    with serving("--jobs", "4") as server, ThreadPoolExecutor(200) as threads:
        answers = threads.map(try_paying, [Client(server, token)] * 200)
        wait_until(lambda: len(calls()) >= 2)
        server.process.kill()
        server.process.wait()
        assert not any(answers)
    reserved, called = len(ask_json("wallet", "default")[0]["payments"]), len(calls())
    assert 2 <= called <= reserved <= 4
    Path("go").touch()
    with serving() as server, ThreadPoolExecutor(200) as threads:
        answers = list(threads.map(try_paying, [Client(server, token)] * 200))
    assert answers.count(True) == 200 - answers.count(False) == len(calls()) - called == 10 - reserved
    assert ask_json("wallet")[0].items() >= {"spent": "50.00", "unconfirmed": f"{5 * reserved}.00"}.items()
    assert [receipt["outcome"] for receipt in receipts()].count("interrupted") >= reserved


def do_everything(client, attempt, acknowledged):
    acknowledged["child"] = client.child()
    acknowledged["plan"] = client.post("/v1/plans", {"code": "1"}).expect(201)["plan_id"]
    acknowledged["attempt"] = client.post(attempt).expect(200)
    acknowledged["run"] = client.run(pay(2))
    acknowledged["revoked"] = client.delete(f"/v1/tokens/{acknowledged['child'].token_id}").expect(200)


def check_after_restart(client, attempt, acknowledged):
    if "revoked" in acknowledged or ("child" in acknowledged and "run" not in acknowledged):
        child = Client(client.server, acknowledged["child"].token)
        assert child.get("/v1/sandboxes").status == (401 if "revoked" in acknowledged else 200)
    if "plan" in acknowledged:
        assert client.get(f"/v1/plans/{acknowledged['plan']}").json["state"] == "pending"
    if "run" in acknowledged:
        assert client.get(f"/v1/runs/{acknowledged['run']['execution']['run_id']}").json == acknowledged["run"]
    envelope = client.post(attempt).expect(200)
    assert envelope == acknowledged.get("attempt", envelope) == client.post(attempt).json
    assert envelope["success"] or "interrupted" in envelope["error"]["message"]
    amounts = [call["amount"] for call in calls()]
    assert amounts in ([], [1], [1, 2])
    assert amounts or not envelope["success"]
    assert sum(amounts) <= float(ask_json("wallet")[0]["spent"]) <= 3
    assert ask_json("verify")["verified"]
    return envelope["success"], len(amounts)


def test_a_kill_at_any_durable_step_loses_nothing_and_repeats_nothing():
    home = os.environ["CLOCHE_HOME"]
    enrol()
    with serving() as server:
        client = server.client(shop())
        plan = client.post("/v1/plans", {"code": pay(1)}).expect(201)["plan_id"]
    approve(plan)
    attempt, outcomes = f"/v1/plans/{plan}/attempt", set()
    shutil.copytree(home, "before")
    for step in itertools.count(1):
        shutil.rmtree(home)
        shutil.copytree("before", home)
        Path("calls.jsonl").unlink(missing_ok=True)
        acknowledged = {}
        with serving(env=with_faults(FAULT_STEP=str(step))) as server:
            try:
                do_everything(Client(server, client.token), attempt, acknowledged)
                break
            except LOST:
                assert server.process.wait() == -signal.SIGKILL
        with serving() as server:
            outcomes.add(check_after_restart(Client(server, client.token), attempt, acknowledged))
    assert step > 20
    assert outcomes == {(True, 1), (False, 0), (False, 1), (True, 2)}


def contents_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_kill_during_a_freeze_leaves_a_whole_plan_or_none():
    home = Path(os.environ["CLOCHE_HOME"])
    store = home / "plans/v1"
    Path("data/inner").mkdir(parents=True)
    Path("data/inner/a").write_text("frozen")
    request = {"code": "[open('data/inner/a').read(), len(input())]", "stdin": "x" * 40_000}
    enrol()
    token, leftovers, mended = create_token('allowed_files = ["data"]'), set(), []
    shutil.copytree(home, "before")
    for step in itertools.count(1):
        shutil.rmtree(home)
        shutil.copytree("before", home)
        with serving(env=with_faults(FAULT_STEP=str(step))) as server:
            try:
                Client(server, token).post("/v1/plans", request).expect(201)
                break
            except LOST:
                assert server.process.wait() == -signal.SIGKILL
        survivors = [petition["id"] for petition in pending()]
        names = [path.name for path in store.glob("*")]
        leftovers.add(("work" in names, len(names), len(survivors)))
        with serving() as server:
            client = Client(server, token)
            if not survivors:
                client.post("/v1/plans", request).expect(201)
            mended.append(contents_of(store))
            for plan in survivors:
                approve(plan)
                assert client.post(f"/v1/plans/{plan}/attempt").expect(200)["result"] == ["frozen", 40_000]
    assert mended == [contents_of(store)] * len(mended)
    assert leftovers >= {(True, 1, 0), (False, 1, 0), (True, 2, 0), (False, 2, 0), (False, 2, 1)}


@pytest.fixture
def small_disk(monkeypatch):
    os.mkdir("disk")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", "disk"], check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    disk = Path("disk").resolve()
    monkeypatch.setenv("CLOCHE_HOME", str(disk / "home"))
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_refuses_work_and_then_recovers(small_disk):
    fill = f"cat /dev/zero > {small_disk}/filler"
    with serving() as server:
        client = server.client(shop() + f'[tools.fill]\ncommand = ["sh", "-c", "{fill}; true"]\neffect = "read"')
        assert client.run(pay(1))["success"]
        envelope = client.run(f"call_tool('fill'); {pay(2)}")
        assert not envelope["success"]
        for route in "/v1/runs", "/v1/plans":
            refused = client.post(route, {"code": pay(3)})
            assert (refused.refusal, "full" in refused.json["error"]["message"]) == ((503, "unavailable"), True)
        (small_disk / "filler").unlink()
        assert client.run(pay(4))["success"]
    assert [call["amount"] for call in calls()] == [1, 4]
    assert ask_json("verify")["receipts"] == 3


def test_a_ledger_from_a_later_version_is_left_alone():
    create_token()
    with contextlib.closing(sqlite3.connect(Path(os.environ["CLOCHE_HOME"], "ledger.db"))) as ledger:
        assert ledger.execute("PRAGMA user_version").fetchone() == (2,)
        ledger.execute("PRAGMA user_version = 3")
    before = Path(os.environ["CLOCHE_HOME"], "ledger.db").read_bytes()
    done = cloche("token", "list")
    assert (done.returncode, b"later version" in done.stderr) == (125, True)
    assert Path(os.environ["CLOCHE_HOME"], "ledger.db").read_bytes() == before
