import base64
import hashlib
import json
import os
from pathlib import Path

import pytest
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import Key

from authority import alter_ledger, approve, ask_json, enrol, pay, shop, statement_of, succeed
from support import cloche, lines_of


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def receipt_of(client, envelope):
    return client.get(f"/v1/runs/{envelope['execution']['run_id']}/receipt").expect(200)


@pytest.fixture
def exported():
    Path("policy.toml").write_text(shop())
    succeed("batch", "-", "--policy", "policy.toml", stdin=lines_of(*[{"code": str(n)} for n in range(4)]))
    Path("key.json").write_text(succeed("verify", "--show-key"))
    return succeed("verify", "--export").splitlines()


def verify_elsewhere(text, *flags, encoding="utf-8"):
    Path("receipts.json").write_text(text, encoding=encoding)
    done = cloche("verify", "receipts.json", "--key", "key.json", *flags, env={"CLOCHE_HOME": os.path.abspath("none")})
    assert not os.path.exists("none")
    return done.returncode, done.stderr.decode()


def test_securesystemslib_verifies_a_receipt(server):
    client = server.client()
    receipt = receipt_of(client, client.run("6 * 7"))
    key = client.get("/v1/key").expect(200)
    key = Key.from_dict(key.pop("keyid"), key)
    assert Envelope.from_dict(json.loads(json.dumps(receipt))).verify([key], 1)
    assert statement_of(receipt)["_type"] == "https://in-toto.io/Statement/v1"
    receipt["payload"] = base64.b64encode(base64.b64decode(receipt["payload"]).replace(b"success", b"timeout")).decode()
    with pytest.raises(VerificationError):
        Envelope.from_dict(receipt).verify([key], 1)


@pytest.mark.engines
def test_a_receipt_binds_the_run(server, engine):
    client = server.client(shop())
    body = json.dumps({"code": f"{pay(2)} and [1, 2]", "engine": engine}).encode()
    answer = client.post("/v1/runs", body)
    statement = statement_of(receipt_of(client, answer.json))
    predicate, execution = statement["predicate"], answer.json["execution"]
    subjects = {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}
    assert subjects == {"envelope": sha256(answer.body.strip()), "result": sha256(b"[1,2]")}
    assert predicate["plan"] == {"id": None, "digest": sha256(body)}
    assert (predicate["isolation"], predicate["host_requests"]) == (execution["isolation"], execution["host_requests"])
    assert predicate["runtime"]["engine"] == engine
    assert predicate["teardown"] == {"state": "verified", "evidence": "pidfd"}
    assert [(payment["amount"], payment["state"]) for payment in predicate["payments"]] == [("2.00", "paid")]
    assert client.get(f"/v1/runs/{execution['run_id']}").body == answer.body


def test_a_receipt_says_when_teardown_is_the_workers_word(server):
    client = server.client()
    teardown = statement_of(receipt_of(client, client.run("1")))["predicate"]["teardown"]
    assert teardown == {"state": "verified", "evidence": "report"}


def test_a_plans_receipt_binds_its_approval(server):
    enrol()
    client = server.client()
    plan = client.post("/v1/plans", {"code": "6 * 7"}).expect(201)
    approve(plan["plan_id"])
    answer = client.post(f"/v1/plans/{plan['plan_id']}/attempt")
    receipt = receipt_of(client, answer.json)
    predicate = statement_of(receipt)["predicate"]
    assert predicate["plan"] == {"id": plan["plan_id"], "digest": plan["digest"]}
    assert statement_of(predicate["approvals"][0]["signed"])["digest"] == plan["digest"]
    Path("key.json").write_bytes(client.get("/v1/key").body)
    Path("envelope.json").write_bytes(answer.body + b"\n")
    assert verify_elsewhere(json.dumps(receipt), "--envelope", "envelope.json") == (0, "")
    Path("envelope.json").write_bytes(answer.body.replace(b":42", b":43"))
    assert verify_elsewhere(json.dumps(receipt), "--envelope", "envelope.json")[0] == 1


def test_each_tree_has_a_chain_of_its_own(server):
    one, other = server.client(), server.client()
    turns = [one, other, one.child(), other]
    chains = [statement_of(receipt_of(client, client.run("1")))["predicate"]["chain"] for client in turns]
    assert [chain["sequence"] for chain in chains] == [1, 1, 2, 2]
    assert len(ask_json("verify")["chains"]) == 2


def test_receipts_verify_offline_however_they_are_saved(exported):
    indented = json.dumps([json.loads(line) for line in exported], indent=2)
    assert verify_elsewhere(indented, encoding="utf-16") == (0, "")
    assert verify_elsewhere("\r\n\r\n".join(reversed(exported)), encoding="utf-8-sig") == (0, "")
    assert verify_elsewhere(exported[2]) == (0, "")


def test_a_missing_or_changed_receipt_shows(exported):
    status, said = verify_elsewhere("\n".join(exported[:1] + exported[2:]))
    assert (status, "receipt 2 of the chain local is missing" in said) == (1, True)
    changed = json.loads(exported[0]) | {"payload": json.loads(exported[1])["payload"]}
    for text in json.dumps(changed), exported[0][:-9], "", "[]", "{}", json.dumps(changed | {"signatures": []}):
        assert verify_elsewhere(text)[0] == 1
    Path("key.json").write_text(succeed("verify", "--show-key", env={"CLOCHE_HOME": os.path.abspath("another")}))
    assert verify_elsewhere(exported[0])[0] == 1


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM runs WHERE serial = 1",
        "DELETE FROM runs WHERE serial = 2",
        "DELETE FROM runs WHERE serial = 4",
        "DELETE FROM chains",
        "UPDATE runs SET statement = replace(statement, 'success', 'timeout') WHERE serial = 3",
        "UPDATE envelopes SET body = replace(body, 'true', 'false') WHERE serial = 3",
    ],
)
def test_damage_to_the_ledger_shows(exported, damage):
    assert ask_json("verify")["receipts"] == len(exported)
    alter_ledger(damage)
    done = cloche("verify", "--json")
    assert (done.returncode, json.loads(done.stdout)["verified"]) == (1, False)


def test_the_oldest_envelopes_go_and_their_receipts_stay(server):
    client = server.client()
    old, new = (client.run("1")["execution"]["run_id"] for _ in range(2))
    alter_ledger("UPDATE envelopes SET running_total = running_total + (1 << 30) WHERE serial = 2")
    assert ask_json("verify", old[:8])["statement"]["predicate"]["run_id"] == old
    assert [client.get(f"/v1/runs/{path}").status for path in (old, f"{old}/receipt", new)] == [410, 200, 200]
