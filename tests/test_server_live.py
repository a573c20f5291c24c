"""Live sandboxes over HTTP, and how the server shares out slots, sandboxes and memory."""

import contextlib
import select
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

import authority
from serving import FOREVER, answer_on
from support import descendants, is_gone, wait_until

MEGABYTE = 2**20


@pytest.fixture
def sent():
    """Sends a POST and leaves it waiting, until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda client, path, body: stack.enter_context(client.send("POST", path, body))


def hang_up(connection, how):
    """Once the answer has come, and without reading it."""
    with connection:
        assert connection.recv(1, socket.MSG_PEEK)
        if how == "shutdown":
            connection.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("listen", ["0", "./s.sock"])
def test_what_is_made_for_a_client_that_hangs_up_is_closed(start_server, listen):
    client = start_server(listen=listen).client('engines = ["wasm"]')
    box, e2b = client.open(), {"X-API-Key": client.token}
    asks = [("/v1/sandboxes", {}), (f"{box}/fork", {}), (f"{box}/snapshot", {})]
    asks += [("/v2/sandboxes", {"templateID": "base"}, e2b), ("/v1/sandboxes", {}, {"Connection": "close"})]
    for ask in asks:
        hang_up(client.send("POST", *ask), "close")
    for ask in asks[:-1]:
        hang_up(client.send("POST", *ask), "shutdown")
    client.await_metric("sandboxes", 1)
    assert [f"/v1/sandboxes/{each['sandbox_id']}" for each in client.get("/v1/sandboxes").json["sandboxes"]] == [box]
    assert client.get("/v2/sandboxes", headers=e2b).json == []


def test_a_sandbox_that_nobody_knows_of_makes_way(start_server):
    client = start_server("--max-sandboxes", "1").client('engines = ["wasm"]')
    hang_up(client.send("POST", "/v1/sandboxes"), "close")
    wait_until(lambda: client.get("/v1/sandboxes").json == {"sandboxes": []})
    wait_until(lambda: client.post("/v1/sandboxes").status == 201)


def test_a_client_that_reads_its_answer_and_resets_keeps_its_sandbox(server):
    client = server.client('engines = ["wasm"]')

    def open_and_reset(headers, use):
        with client.send("POST", "/v1/sandboxes", {}, headers) as connection:
            box = "/v1/sandboxes/" + answer_on(connection).expect(201)["sandbox_id"]
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return box if not use or client.get(box).expect(200) else None

    kept = [open_and_reset({}, use=True), open_and_reset({"X-Forwarded-For": "192.0.2.1"}, use=False), client.open()]
    hang_up(client.send("POST", "/v1/sandboxes"), "close")
    client.await_metric("sandboxes", 3)
    assert [client.run("1", box)["result"] for box in kept] == [1] * 3


@pytest.mark.parametrize("ended", ["sandbox", "token"])
def test_a_connection_outlasts_what_its_last_request_used(server, ended):
    """The answer is too large to have been sent by then, and its head has said that the connection goes on."""
    root = server.client('engines = ["wasm"]')
    client = root.child()
    box = client.open()
    with client.send("POST", f"{box}/runs", {"code": "'a' * 15_000_000"}) as connection:
        assert connection.recv(1, socket.MSG_PEEK)
        root.delete(box if ended == "sandbox" else f"/v1/tokens/{client.token_id}").expect(200)
        if ended == "sandbox":
            assert root.metric("sandboxes") == 0
        answer = answer_on(connection)
        assert (len(answer.json["result"]), answer.headers["Connection"]) == (15_000_000, None)
        connection.sendall(root.encode("POST", "/v1/runs", {"code": "6 * 7"}))
        assert answer_on(connection).expect(200)["result"] == 42


@pytest.mark.engines
def test_a_sandbox_outlives_its_connections(server, engine):
    client = server.client()
    made = client.post("/v1/sandboxes", {"engine": engine, "idle_timeout": "1m"}).expect(201)
    box = f"/v1/sandboxes/{made['sandbox_id']}"
    assert made.items() >= {"language": "python", "engine": engine, "state": "kept", "idle_timeout_ms": 60000}.items()
    assert client.get(box).json == made
    client.run("x = 1", box)
    snapshot = client.post(f"{box}/snapshot").expect(201)
    twin = "/v1/sandboxes/" + client.post(f"{box}/fork").expect(201)["sandbox_id"]
    assert [client.run(code, at)["result"] for code, at in [("x += 1; x", box), ("x", twin)]] == [2, 1]
    assert len(client.get("/v1/sandboxes").json["sandboxes"]) == 2

    assert client.run("import os; os._exit(1)", box)["execution"]["state"] == "lost"
    assert client.get(box).json["state"] == "lost"
    assert client.post(f"{box}/runs", {"code": "x"}).refusal == (410, "sandbox_gone")
    assert client.post(f"{box}/restore", snapshot).expect(200)["success"]
    assert client.run("x", box)["result"] == 1
    assert client.post(f"{client.open(engine=engine)}/restore", snapshot).refusal == (400, "invalid_request")
    client.delete(f"/v1/snapshots/{snapshot['snapshot_id']}").expect(204)
    assert client.post(f"{box}/restore", snapshot).refusal == (410, "sandbox_gone")

    assert client.delete(box).expect(200)["execution"]["teardown"] == "verified"
    assert {client.get(box).refusal, client.delete(box).refusal} == {(410, "sandbox_gone")}
    assert client.run("x", twin)["result"] == 1


@pytest.mark.engines
def test_a_snapshot_is_freed_after_the_sandbox_that_it_was_taken_of(server, engine):
    client = server.client()
    box = client.open(engine=engine)
    snapshot = "/v1/snapshots/" + client.post(f"{box}/snapshot").expect(201)["snapshot_id"]
    twin = client.post(f"{box}/fork").expect(201)["sandbox_id"]
    client.delete(box).expect(200)
    assert client.metric("sandboxes") == 2
    client.delete(snapshot).expect(204)
    assert client.metric("sandboxes") == 1
    assert client.delete(snapshot).refusal == (410, "sandbox_gone")
    assert client.delete(f"/v1/snapshots/{twin}").refusal == (404, "not_found")
    assert client.run("1", f"/v1/sandboxes/{twin}")["success"]


@pytest.mark.engines
def test_files_go_in_and_out_as_raw_bytes(server, engine):
    client = server.client()
    box = client.open(engine=engine)
    data = bytes(range(256)) * 4096
    client.put(f"{box}/files/a/b%20c+%C3%A9", data).expect(204)
    assert client.run("len(open('a/b c+é', 'rb').read())", box)["result"] == len(data)
    for path in ("a/b%20c+%C3%A9", "/sandbox/a/b%20c+%C3%A9", "%2Fsandbox%2Fa%2Fb%20c%2B%C3%A9"):
        assert client.get(f"{box}/files/{path}").body == data
    entry = client.get(f"{box}/files/a/b%20c+%C3%A9?stat=true").json
    assert client.get(f"{box}/files/a?list=true").json == {"entries": [entry]}
    assert (entry["name"], entry["type"], entry["size"]) == ("b c+é", "file", len(data))
    assert "a" in [entry["name"] for entry in client.get(f"{box}/files/?list=true").json["entries"]]
    missing, folder = client.get(f"{box}/files/none"), client.put(f"{box}/files/a", b"")
    assert (missing.refusal, missing.json["error"]["exception"]) == ((404, "not_found"), "ENOENT")
    assert (folder.refusal, folder.json["error"]["exception"]) == ((400, "invalid_request"), "EISDIR")
    assert client.put(f"{box}/files/a%00b", b"").refusal == (400, "invalid_request")


def test_exec_streams_and_bad_settings_open_nothing(server):
    client = server.client()
    with client.stream(f"{client.open(engine='process')}/exec", {"command": "echo hi; exit 3"}) as events:
        printed, (_, envelope) = events
    assert (printed, envelope["execution"]["exit_code"]) == (("stdout", {"text": "hi\n"}), 3)
    assert client.post("/v1/sandboxes", {"code": "1"}).refusal == (400, "invalid_request")
    assert client.post("/v1/sandboxes", {"allowed_files": ["data"]}).refusal == (403, "denied")
    assert client.metric("sandboxes") == 1


def test_an_ancestor_s_call_runs_under_the_owner_s_token(server):
    root = server.client('engines = ["wasm"]')
    child = root.child(timeout="5s")
    box = child.open()
    assert root.post(f"{box}/runs", {"code": "1", "timeout": "6s"}).refusal == (403, "denied")
    assert child.get(f"/v1/runs/{root.run('1', box)['execution']['run_id']}").status == 200
    assert child.get(f"/v1/sandboxes/{root.post(f'{box}/fork').json['sandbox_id']}").status == 200


@pytest.mark.engines
def test_closing_a_sandbox_stops_its_calls(server, engine, sent):
    client = server.client()
    box = client.open(engine=engine)
    with client.stream(f"{box}/runs", {"code": FOREVER}) as events:
        queued = sent(client, f"{box}/runs", {"code": "1"})
        client.await_metric("queued", 1)
        assert client.delete(box).expect(200)["success"]
        assert list(events)[-1][1]["error"]["error_type"] == "cancelled"
    assert answer_on(queued).refusal == (410, "sandbox_gone")


def test_an_idle_sandbox_is_reaped_with_its_snapshots(server):
    client = server.client()
    box = client.open(engine="process", idle_timeout="1s")
    client.post(f"{box}/snapshot").expect(201)
    pids = descendants(server.process.pid)
    client.await_metric("sandboxes", 0)
    wait_until(lambda: any(map(is_gone, pids)))
    assert client.get(box).refusal == (410, "sandbox_gone")


def test_sandboxes_and_snapshots_are_capped_for_a_tree_and_for_all(start_server):
    server = start_server("--max-sandboxes", 4)
    first, second = server.client('engines = ["wasm"]'), server.client('engines = ["wasm"]')
    box = first.open()
    first.post(f"{box}/snapshot").expect(201)
    first.child().open()
    for path in ("/v1/sandboxes", f"{box}/fork", f"{box}/snapshot"):
        assert first.post(path).refusal == (429, "busy")
    assert first.child().post("/v1/sandboxes").refusal == (429, "busy")
    second.open()
    assert second.post("/v1/sandboxes").refusal == (429, "busy")
    first.delete(box).expect(200)
    assert second.open() != second.open()


@pytest.mark.engines
def test_a_paused_sandbox_is_charged_what_it_holds_and_a_call_its_limit(start_server, engine, sent):
    server = start_server("--max-memory", "200MB", "--share", 100)
    client = server.client(f'engine = "{engine}"\nram = "100MB"\ndisk = "50MB"')
    box = client.open()
    assert client.metric("memory_bytes") < 20 * MEGABYTE
    with client.stream("/v1/runs", {"code": FOREVER}):
        assert client.metric("memory_bytes") > 150 * MEGABYTE
        waiting = sent(client, "/v1/runs", {"code": "1"})
        client.await_metric("queued", 1)
    assert answer_on(waiting).status == 200

    client.run("x = b'a' * 30 * 2**20; open('a', 'wb').write(x)", box)
    assert 60 * MEGABYTE < client.metric("memory_bytes") < 100 * MEGABYTE
    for path, body in [("/v1/runs", {"code": "1"}), ("/v1/sandboxes", {})]:
        assert client.post(path, body).refusal == (429, "busy")
    assert client.run("1", ram="20MB")["success"]
    assert client.run("len(x)", box)["success"]
    client.delete(box)
    assert client.metric("memory_bytes") == 0


@pytest.mark.resources
@pytest.mark.slow
def test_the_defaults_hold_two_hundred_live_pandas_sandboxes(server):
    client = server.client()

    def prepare(number):
        box = client.open()
        assert client.run(f"import pandas as pd; frame = pd.DataFrame({{'n': [{number}] * 100}})", box)["success"]
        return box

    with ThreadPoolExecutor(4) as pool:
        boxes = list(pool.map(prepare, range(200)))
        sums = list(pool.map(lambda box: client.run("frame.n.sum()", box)["result"], boxes))
    assert sums == [100 * number for number in range(200)]
    assert len(client.get("/v1/sandboxes").json["sandboxes"]) == 200


def test_the_queue_is_bounded_and_minting_children_gains_no_turns(start_server, sent):
    server = start_server("--jobs", 1, "--max-queue", 4)
    greedy, modest = server.client(), server.client()
    with greedy.stream("/v1/runs", {"code": FOREVER}):
        for _ in range(3):
            sent(greedy.child(), "/v1/runs", {"code": FOREVER, "timeout": "30s"})
        greedy.await_metric("queued", 3)
        refused = greedy.child().post("/v1/runs", {"code": "1"})
        assert (refused.refusal, refused.headers["Retry-After"]) == ((429, "busy"), "1")
        last = sent(modest, "/v1/runs", {"code": "1"})
        greedy.await_metric("queued", 4)
        assert modest.post("/v1/runs", {"code": "1"}).refusal == (429, "busy")
    assert answer_on(last).status == 200
    assert greedy.metric('runs_total{outcome="timeout"}') == 0


def test_one_tree_cannot_take_every_slot(start_server, sent):
    server = start_server("--jobs", 4)
    greedy = server.client('ram = "32MB"\ndisk = "1MB"')
    for _ in range(5):
        sent(greedy.child(), "/v1/runs", {"code": FOREVER})
    greedy.await_metric("queued", 2)
    assert server.client().run("1")["success"]
    assert greedy.metric("jobs") == 3


def test_calls_that_wait_for_a_sandbox_hold_no_slot(start_server, sent):
    client = start_server("--jobs", 2, "--share", 100).client()
    box = client.open(engine="wasm")
    client.run("order = []", box)
    with client.stream(f"{box}/runs", {"code": FOREVER}):
        for number in range(3):
            last = sent(client, f"{box}/runs", {"code": f"order.append({number}); order"})
            client.await_metric("queued", number + 1)
        assert client.run("1")["success"]
        assert client.metric("queued") == 3
    assert answer_on(last).json["result"] == [0, 1, 2]


def test_parked_runs_hold_no_slot_and_leave_room_for_others(start_server, sent):
    server = start_server("--jobs", 1, "--max-memory", "125MB", "--share", 100)
    policy = 'ram = "24MB"\ndisk = "1MB"\n[tools.launch]\ncommand = ["cat"]'
    client, request = server.client(policy), {"code": "call_tool('launch')"}
    with client.stream("/v1/runs", request) as events:
        name, approval = next(events)
        assert (name, approval.keys()) == ("approval", {"approval_id", "expires_at"})
        waiting = [sent(client, "/v1/runs", request) for _ in range(5)]
        client.await_metric("queued", 6)
        assert len(authority.pending()) == 3
        assert client.child().run("1")["success"]
        assert server.client(policy).run("1")["success"]
        assert not select.select(waiting, [], [], 0)[0]
        authority.deny(approval["approval_id"])
        assert list(events)[-1][1]["error"]["error_type"] == "denied"
