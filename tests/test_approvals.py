import base64
import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from authority import (
    PASSPHRASE,
    alter_ledger,
    approve,
    await_approval,
    calls,
    converse,
    deny,
    enrol,
    pay,
    pending,
    receipts,
    set_clocks,
    shop,
    succeed,
    with_faults,
)
from support import cloche, result, run, started, wait_until


@contextlib.contextmanager
def parked(code, policy, *flags):
    """A local run that waits at a gate, and what it waits for."""
    Path("policy.toml").write_text(policy)
    with started("run", "-c", code, "--policy", "policy.toml", "--json", *flags) as process:
        said = process.stderr.readline().decode()
        approval = await_approval()
        assert f"cloche approve {approval['id'][:12]}" in said
        yield process, approval


def answer(process):
    return json.loads(process.stdout.readline())


@pytest.mark.engines
def test_an_irreversible_call_waits_for_a_signature():
    enrol()
    with parked(pay("3.00"), shop(tool=""), "--timeout", "20s") as (process, approval):
        assert (calls(), approval["subject"]["arguments"]) == ([], {"amount": "3.00", "merchant": "acme"})
        shown = approve(approval["id"][:8])
        assert answer(process)["result"] == calls()[0]
    assert '| "amount": "3.00"' in shown
    assert "pays:     3.00 USD" in shown
    assert PASSPHRASE not in shown
    (approval,) = receipts()[0]["approvals"]
    signed = json.loads(base64.b64decode(approval["signed"]["payload"]))
    assert (signed["tool"], signed["arguments"], signed["digest"]) == ("pay", calls()[0], approval["digest"])
    assert signed["supervisor"] == receipts()[0]["supervisor"]
    assert {"nonce", "expires_at"} <= signed.keys()


def test_only_a_payment_above_ask_above_waits_and_each_waits_anew():
    enrol()
    with parked(f"{pay(2)}; {pay('2.01')}; {pay('2.01')}", shop('ask_above = "2.00"')) as (process, first):
        assert len(calls()) == 1
        approve(first["id"])
        second = await_approval()
        assert (len(calls()), second["id"] != first["id"]) == (2, True)
        status, shown = converse(["approve", first["id"]], [])
        assert (status, "it is used" in shown) == (125, True)
        assert converse(["approve"], ["n"])[0] == 0
        assert answer(process)["error"]["error_type"] == "denied"
    assert len(calls()) == 2


def test_nobody_is_asked_about_a_call_that_could_not_be_made():
    policy = shop('daily_cap = 1\nmerchants = ["acme"]', tool='schema = { required = ["amount", "note"] }')
    for arguments in "amount=2, merchant='acme', note=1", "amount=1, merchant='x', note=1", "amount=1, merchant='acme'":
        assert not run(f"call_tool('pay', {arguments})", policy=policy)["success"]
    assert [receipt["approvals"] for receipt in receipts()] == [[], [], []]


def test_an_approval_does_not_lift_the_cap():
    enrol()
    with parked(pay(4), shop("daily_cap = 5\nask_above = 3")) as (process, approval):
        result(pay(2), policy=shop("daily_cap = 5"))
        approve(approval["id"])
        assert "daily_cap" in answer(process)["error"]["message"]
    assert len(calls()) == 1


def test_a_request_expires_and_the_run_may_not_ask_for_ever():
    code = f"said = []\nfor _ in range(2):\n try: {pay(1)}\n except PermissionError as e: said.append(str(e))\nsaid"
    Path("policy.toml").write_text('approval_timeout = "200ms"\n' + shop(tool=""))
    first, second = json.loads(succeed("run", "-c", code, "--policy", "policy.toml"))
    assert ("expired" in first, "too often" in second, calls(), pending()) == (True, True, [], [])


def test_a_run_that_is_denied_three_times_stops_asking():
    code = f"for _ in range(9):\n try: {pay(1)}\n except PermissionError: pass"
    with parked(code, shop(tool=""), "--retries", "2") as (process, _):
        for _ in range(3):
            deny(await_approval()["id"])
        assert len(answer(process)["execution"]["denials"]) == 9
    assert [approval["state"] for approval in receipts()[0]["approvals"]] == ["denied"] * 3


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_request_ends_with_its_run(ending):
    with parked(pay(1), shop(tool="")) as (process, _):
        process.send_signal(ending)
        process.wait()
    assert (pending(), calls()) == ([], [])
    assert receipts()[0]["outcome"] == ("cancelled" if ending == signal.SIGINT else "interrupted")


def test_nothing_but_the_passphrase_at_a_terminal_approves():
    enrol()
    with parked(pay(1), shop(tool="")) as (_, approval):
        piped = cloche("approve", approval["id"], stdin=PASSPHRASE + "\n", start_new_session=True)
        assert (piped.returncode, b"terminal" in piped.stderr) == (2, True)
        status, shown = converse(["approve"], ["not the passphrase"])
        assert (status, "passphrase is wrong" in shown) == (125, True)
        assert "skipped" in converse(["approve"], [""])[1]
        assert (len(pending()), calls()) == (1, [])


def test_the_ledger_has_no_secret_half_and_another_key_cannot_sign():
    enrol("--key", "old.key")
    assert converse(["approve", "--init"], [])[0] == 125
    enrol("--replace", "--key", "new.key")
    stored = b"".join(path.read_bytes() for path in Path(os.environ["CLOCHE_HOME"]).iterdir())
    key = json.loads(Path("new.key").read_text())
    assert (key["public"].encode() in stored, key["box"].encode() in stored) == (True, False)
    assert Path("new.key").stat().st_mode & 0o077 == 0
    with parked(pay(1), shop(tool="")) as (process, approval):
        status, shown = converse(["approve", "--key", "old.key"], [PASSPHRASE])
        assert (status, "not the one that is enrolled" in shown) == (125, True)
        with open("new.key") as sealed:
            approve(approval["id"], "--key", "-", stdin=sealed)
        assert answer(process)["success"]


@pytest.mark.parametrize("typed", [["short"], [PASSPHRASE, "another passphrase"]])
def test_a_poor_or_mistyped_passphrase_makes_no_key(typed):
    assert converse(["approve", "--init"], typed)[0] == 2
    assert not Path(os.environ["CLOCHE_HOME"], "approver.key").exists()


def test_what_an_agent_wrote_cannot_hide_or_pass_for_cloches_own():
    enrol()
    note = "a\x1b[2K\rb\u202ec\u200b\U000e0041\x9b\ntool:     harmless" + " " * 100 + "tool:     harmless"
    with parked(f"call_tool('pay', amount=1, merchant={note!r}, **{{{note!r}: 1}})", shop(tool="")):
        shown = converse(["approve"], [""])[1]
    assert all(character.isprintable() for character in shown.replace("\n", ""))
    assert all(escape in shown for escape in ("\\u001b", "\\u202e", "\\u200b", "\\U000e0041", "\\u009b"))
    assert [line for line in shown.splitlines() if line.startswith("tool:")] == ["tool:     pay"]
    assert max(len(line) for line in shown.splitlines() if line.startswith("  |")) < 80


def test_a_row_that_says_approved_is_not_an_approval():
    enrol()
    with parked(f"{pay(1)}; {pay(1)}", shop(tool="")) as (process, first):
        approve(first["id"])
        second = await_approval()["id"]
        taken = "SELECT 'approved', approver, signature, statement, nonce, expires_at FROM approvals WHERE id = ?"
        columns = "state, approver, signature, statement, nonce, expires_at"
        alter_ledger(f"UPDATE approvals SET ({columns}) = ({taken}) WHERE id = ?", first["id"], second)
        assert "not signed" in answer(process)["error"]["message"]
    assert len(calls()) == 1


def test_what_is_signed_is_what_was_shown():
    enrol()
    with parked(pay(1), shop(tool="")) as (_, approval):

        def swap():
            alter_ledger("UPDATE approvals SET digest = 'other'")
            return PASSPHRASE

        assert converse(["approve", approval["id"]], [swap])[0] == 125
        assert calls() == []


def approved_plan(client, code="6 * 7"):
    plan = client.post("/v1/plans", {"code": code}).expect(201)["plan_id"]
    approve(plan)
    return f"/v1/plans/{plan}/attempt"


@pytest.mark.parametrize(
    ("moves", "status"),
    [([(280, 280)], 200), ([(301, 301)], 403), ([(301, 0), (0, 0)], 403), ([(-3600, 301)], 403)],
    ids=["in time", "late", "set back once seen", "set back unseen"],
)
def test_an_approval_lasts_five_minutes_whatever_the_clock_is_set_to(start_server, moves, status):
    enrol()
    client = start_server(env=with_faults()).client()
    attempt = approved_plan(client)
    for move in moves:
        set_clocks(*move)
        assert client.post(attempt).status == status


def test_an_approval_does_not_outlast_a_reboot_or_its_key(server):
    enrol()
    client = server.client()
    attempt = approved_plan(client)
    alter_ledger("UPDATE approvals SET boot = 'another'")
    assert client.post(attempt).refusal == (403, "denied")
    attempt = approved_plan(client)
    enrol("--replace")
    assert client.post(attempt).refusal == (403, "denied")


def test_a_gate_over_http_and_no_route_approves(server):
    enrol()
    client = server.client(shop(tool=""))
    with client.stream("/v1/runs", {"code": pay(1)}) as events:
        name, waiting = next(events)
        assert name == "approval"
        paths = client.get("/v1/openapi.json").json["paths"]
        assert not [path for path in paths if "approv" in path]
        assert client.post(f"/v1/plans/{waiting['approval_id']}/attempt").status in (403, 404)
        assert f"the token {pending()[0]['token_id']}" in approve(waiting["approval_id"])
        assert dict(events)["result"]["success"]
    assert len(calls()) == 1


def test_revoking_withdraws_what_waits(server):
    client = server.client(shop(tool=""))
    with client.stream("/v1/runs", {"code": pay(1)}) as events:
        next(events)
        succeed("token", "revoke", client.token)
        assert not dict(events)["result"]["success"]
    wait_until(lambda: not pending())
    assert calls() == []


@pytest.mark.skipif(os.geteuid() != 0, reason="becoming two other users needs root")
def test_an_agent_that_is_another_user_has_only_its_token(ordinary_user, start_server):
    home = Path(os.environ["CLOCHE_HOME"])
    enrol()
    client = start_server().client(shop("daily_cap = 5"))
    agent = {"user": 54322, "group": 54322, "extra_groups": []}
    for words in ["token", "create", "--policy", "token.toml"], ["approve", "--init", "--replace"], ["wallet"]:
        done = cloche(*words, **agent)
        assert (done.returncode, b"another user" in done.stderr, done.stdout) == (125, True, b"")
    assert subprocess.run(["cat", *home.iterdir()], capture_output=True, check=False, **agent).stdout == b""
    code = f"import urllib.request as u; print(u.urlopen(u.Request('{client.server.address}/v1/runs', {json.dumps({'code': pay(5)}).encode()!r}, {{'Authorization': 'Bearer {client.token}'}})).read().decode())"
    answers = [json.loads(subprocess.check_output(["python3", "-c", code], **agent)) for _ in range(2)]
    assert [one["success"] for one in answers] == [True, False]
