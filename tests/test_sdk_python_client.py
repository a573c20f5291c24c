"""cloche.Client, on a real supervisor."""

import asyncio
import json
import os
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

import authority
import cloche
import support
from support import PATIENCE, wait_until

pytestmark = pytest.mark.sdk

SPIN = "print('ready', flush=True)\nwhile True: pass"


@pytest.fixture
def client(supervisor):
    with cloche.Client() as made:
        yield made


def error_of(call, *arguments, **keywords):
    with pytest.raises(cloche.RunError) as raised:
        call(*arguments, **keywords)
    return raised.value.envelope.error.error_type


def cancelled_runs():
    return sum(run["error_type"] == "cancelled" for run in json.loads(support.cloche("log", "--json").stdout))


def test_runs_failures_and_refusals(client):
    value = {"big": 2**70, "bytes": b"\0\xff", "money": Decimal("1.10")}
    r = client.run("import cloche; print('é'); cloche.input", input=value, id="a", timeout=20)
    assert (r.check().result, r.stdout, r.id) == (value, "é\n", "a")
    assert client.run("1 / 0").error.exception == "ZeroDivisionError"
    refusals = [
        (client.run("1", allowed_hosts=["a.invalid"], id=3), "denied"),
        (client.run("1", timeuot=1, id=3, on_stdout=print), "invalid_request"),
        (cloche.Client(token="wrong").run("1", input="x" * 8_000_000, id=3), "unauthorized"),
    ]
    assert [(r.id, r.error.error_type) for r, _ in refusals] == [(3, error_type) for _, error_type in refusals]


def test_a_socket_and_a_body_that_is_too_large(start_server, tmp_path):
    token = start_server("--max-body", "1MB", listen="./cloche.sock").client().token
    for path in ("./cloche.sock", tmp_path / "cloche.sock"):
        client = cloche.Client(path, token=token)
        assert client.run("1", input="x" * 8_000_000).error.error_type == "invalid_request"
        assert client.run("1").result == 1


def test_threads_tasks_and_a_forked_child_share_one(client):
    async def gathered():
        return await asyncio.gather(*(client.arun(str(n)) for n in range(8)))

    with ThreadPoolExecutor(4) as pool:
        assert [r.result for r in pool.map(client.run, map(str, range(40)))] == list(range(40))
    assert [r.result for r in asyncio.run(gathered())] == list(range(8))
    if (child := os.fork()) == 0:
        try:
            os._exit(any(client.run("'child'").result != "child" for _ in range(10)))
        finally:
            os._exit(2)
    assert [client.run("'parent'").result for _ in range(10)] == ["parent"] * 10
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("grant", [{"policy": "a.toml"}, {"on_approval": bool}])
def test_a_client_grants_nothing(grant):
    client = cloche.Client("./none.sock", token="a")
    assert client.run("1", **grant).error.message == f"a Client takes no {next(iter(grant))}"
    assert {error_of(call, **grant) for call in (client.Sandbox, client.AsyncSandbox, client.plan)} == {
        "invalid_request"
    }


def test_a_bad_url_token_or_id_is_refused_and_not_shown(monkeypatch):
    monkeypatch.delenv("CLOCHE_URL", raising=False)
    monkeypatch.delenv("CLOCHE_TOKEN", raising=False)
    urls = [
        None,
        "secret",
        "ftp://secret",
        "http://a:secret@b",
        "http://b/?secret",
        "http://b:secret",
        "http://b/ secret",
    ]
    for url, token in [*((url, "a") for url in urls), ("./a", None), ("./a", "a\nsecret"), ("./a", b"secret")]:
        with pytest.raises(ValueError, match=r"URL|TOKEN") as raised:
            cloche.Client(url, token=token)
        assert "secret" not in "".join(traceback.format_exception(raised.value))
    client = cloche.Client("./none.sock", token="a")
    assert {error_of(client.revoke_token, name) for name in ("", "..", "a/b", "cloche_secret", 1)} == {
        "invalid_request"
    }


@pytest.mark.parametrize("is_over", [False, True])
def test_an_open_that_is_cancelled_as_its_answer_comes_leaves_no_sandbox(client, monkeypatch, is_over):
    answered, cancelled, read = threading.Event(), threading.Event(), cloche._remote.read_sandbox
    ended = cloche._remote._Operation.make

    def read_late(body):
        answered.set()
        assert cancelled.wait(PATIENCE)
        return read(body)

    def make(call):
        try:
            return ended(call)
        finally:
            answered.set()

    async def cancel():
        opening = asyncio.ensure_future(client.AsyncSandbox(engine="wasm"))
        for _ in range(5):
            await asyncio.sleep(0)
        assert answered.wait(PATIENCE)
        opening.cancel()
        asyncio.get_running_loop().call_later(0.05, cancelled.set)
        with pytest.raises(asyncio.CancelledError):
            await opening

    if is_over:
        monkeypatch.setattr(cloche._remote._Operation, "make", make)
    else:
        monkeypatch.setattr(cloche._remote, "read_sandbox", read_late)
    asyncio.run(cancel())
    wait_until(lambda: client.list_sandboxes() == [])


def test_output_streams_and_hanging_up_cancels(client):
    out, err = [], []
    r = client.run(
        "import sys; print('é' * 99_999); print('e', file=sys.stderr)", on_stdout=out.append, on_stderr=err.append
    )
    assert ("".join(out), "".join(err)) == (r.check().stdout, "e\n")

    for error in (KeyboardInterrupt, BrokenPipeError):

        def fail(text, error=error):
            raise error

        with pytest.raises(error):
            client.run(SPIN, on_stdout=fail)

    async def cancel():
        ready = asyncio.Event()
        task = asyncio.create_task(client.arun(SPIN, on_stdout=lambda _: ready.set()))
        await asyncio.wait_for(ready.wait(), PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    wait_until(lambda: cancelled_runs() == 3)


@pytest.mark.engines
def test_a_live_sandbox(client, engine):
    with client.Sandbox(engine=engine, idle_timeout=600) as box:
        box.run("x = 1")
        assert [(e.sandbox_id, e.engine, e.idle_timeout_ms) for e in client.list_sandboxes()] == [
            (box.id, engine, 600_000)
        ]
        assert cloche.Client().attach(box.id).run("x").result == 1

        box.write_file("a b/%2F?#é", b"\0\xff")
        box.write_file("empty", "")
        assert (box.read_file("/sandbox/a b/%2F?#é"), box.read_file("empty")) == (b"\0\xff", b"")
        assert [(entry.name, entry.type, entry.size) for entry in box.list_files("a b")] == [("%2F?#é", "file", 2)]
        assert "empty" in [entry.name for entry in box.list_files()]
        with pytest.raises(FileNotFoundError):
            box.read_file("none")
        with pytest.raises(IsADirectoryError):
            box.read_file("a b")
        if engine == "process":
            assert box.exec(["cat"], stdin="hi").stdout == "hi"

        saved = box.snapshot()
        with box.fork() as twin:
            box.run("x = 2")
            twin.run("x = 3")
            twin.restore(saved)
            assert (box.run("x").result, twin.run("x").result) == (2, 1)
    box.close()
    assert box.run("x").error.error_type == error_of(box.read_file, "empty") == "sandbox_gone"
    assert client.list_sandboxes() == []


def test_a_dropped_snapshot_is_freed(client):
    with client.Sandbox(engine="process", max_processes=8) as box:
        for _ in range(12):
            box.restore(box.snapshot())


def test_an_async_sandbox_outlives_a_cancelled_call(client):
    async def main():
        async with client.AsyncSandbox(engine="wasm") as box:
            await box.run("x = 5")
            ready = asyncio.Event()
            task = asyncio.create_task(box.run(SPIN, on_stdout=lambda _: ready.set()))
            await asyncio.wait_for(ready.wait(), PATIENCE)
            task.cancel()
            return (await (await client.aattach(box.id)).run("x")).result

    assert asyncio.run(main()) == 5


def test_a_plan_runs_once_and_has_a_receipt(client):
    authority.enrol()
    plan = client.plan("import random; print('hi'); random.random()")
    assert client.get_plan(plan.plan_id) == plan
    assert client.attempt(plan.plan_id).error.error_type == "denied"
    authority.approve(plan.plan_id)
    heard = []
    r = client.attempt(plan.plan_id, on_stdout=heard.append).check()
    assert "".join(heard) == "hi\n"
    assert client.attempt(plan.plan_id) == client.get_run(r.execution.run_id) == r
    Path("receipt.json").write_text(json.dumps(client.get_receipt(r.execution.run_id)))
    assert support.cloche("verify", "receipt.json").returncode == 0
    assert {error_of(get, "0" * 32) for get in (client.get_run, client.get_plan, client.attach)} == {"not_found"}


def test_child_tokens(client):
    minted = client.create_token({"engines": ["wasm"], "timeout": 20}, name="child", expires_in=600)
    child = cloche.Client(token=minted.token)
    assert minted.token not in f"{minted} {[minted]} {child}"
    assert (child.run("1").result, child.run("1", timeout=21).error.error_type) == (1, "denied")
    assert error_of(child.create_token, {"engines": ["process"]}) == "denied"
    child.create_token()
    assert client.revoke_token(minted.token_id) == 2
    assert child.run("1").error.error_type == error_of(child.Sandbox) == "unauthorized"
