"""`cloche prune`, and a server's retention."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from reviewing import MOUNT, kept, make_project, write

import cloche as sdk
from authority import alter_ledger, ask_json, receipts, succeed
from support import LIBEXEC, cloche, run, wait_until


def home(*parts):
    return Path(os.environ["CLOCHE_HOME"], *parts)


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def leave_changes():
    return run(write("/project/a.txt", "changed"), allowed_files=[MOUNT])["execution"]["changes"]


@pytest.mark.plain
def test_only_what_is_old_and_unused_goes_and_each_is_named():
    make_project()
    old, new = leave_changes(), leave_changes()
    with sdk.Sandbox(engine="wasm", persist=True) as paused:
        pass
    with sdk.Sandbox(engine="wasm", persist=True) as in_use:
        for name in old, paused.id, in_use.id:
            age(home("workspaces", name), 31)
        assert succeed("prune", "--dry-run").count("would remove") == 2
        assert len(kept()) == 4
        said = succeed("prune")
        assert kept() == sorted([new, in_use.id])
    assert f"removed the changes {old}" in said
    assert f"removed the paused sandbox {paused.id}" in said
    assert succeed("prune") == ""


def test_images_of_other_versions_go(monkeypatch, tmp_path):
    monkeypatch.setenv("CLOCHE_CACHE", str(tmp_path))
    own = (LIBEXEC / "vm/stamp").read_text()[:32]
    for name in own, "0" * 32:
        Path("vm/v1/images", name).mkdir(parents=True)
        age(Path("vm/v1/images", name), 31)
    succeed("prune")
    assert os.listdir("vm/v1/images") == [own]


def test_a_server_prunes_only_if_it_is_told_to(start_server):
    make_project()
    age(home("workspaces", leave_changes()), 400)
    start_server().client().run("1")
    assert len(kept()) == 1
    start_server("--retention", "365d")
    wait_until(lambda: not kept())


@pytest.fixture
def clients(server):
    clients = [server.client(), server.client()]
    for client in clients * 3:
        client.run("1")
    return clients


def test_the_chains_are_still_proved(clients):
    assert succeed("prune", "--older-than", "1ms") == "archived 5 receipts\n"
    assert len(receipts()) == 1
    assert ask_json("verify")["archived"] == 5
    assert ask_json("verify", home("receipts/000001.jsonl"))["receipts"] == 5
    clients[0].run("2")
    clients[0].run("3")
    assert ask_json("verify")["receipts"] == 3
    succeed("prune", "--older-than", "1ms")
    whole = b"".join(path.read_bytes() for path in sorted(home("receipts").glob("*.jsonl")))
    assert ask_json("verify", "-", stdin=whole + succeed("verify", "--export").encode())["receipts"] == 8
    for path in home("receipts").glob("*.jsonl"):
        path.unlink()
    assert ask_json("verify")["archived"] == 7


def test_newer_ones_stay(clients):
    assert succeed("prune") == ""
    assert len(receipts()) == 6


def test_a_gap_is_not_signed_for(clients):
    alter_ledger("DELETE FROM runs WHERE serial = 1")
    done = cloche("prune", "--older-than", "1ms")
    assert (b"missing from the start" in done.stderr, len(receipts())) == (True, 5)
    assert cloche("verify").returncode == 1


@pytest.mark.parametrize("harm", ["checkpoint", "no checkpoint", "file", "row"])
def test_tampering_shows(clients, harm):
    succeed("prune", "--older-than", "1ms")
    clients[0].run("2")
    clients[0].run("3")
    checkpoint, file = home("receipts/checkpoint.json"), home("receipts/000001.jsonl")
    if harm == "checkpoint":
        signed = json.loads(checkpoint.read_text())
        signed["signatures"] = json.loads(file.read_text().splitlines()[0])["signatures"]
        checkpoint.write_text(json.dumps(signed))
    elif harm == "no checkpoint":
        shutil.rmtree(home("receipts"))
    elif harm == "file":
        file.write_text(file.read_text().partition("\n")[2])
    else:
        alter_ledger("DELETE FROM runs WHERE serial = 7")
    assert cloche("verify").returncode == 1
