"""Spawned processes over HTTP."""

import base64
import contextlib

import pytest
from test_processes import PATIENCE, converse, read_until

import cloche
from authority import receipts
from serving import answer_on
from support import wait_until

pytestmark = pytest.mark.engines("process")


def test_a_client_speaks_to_a_process_and_another_attaches(supervisor):
    with cloche.Client().Sandbox(engine="process") as box:
        converse(box)
        cat = box.spawn(["cat"])
        cat.write("early\n")
        read_until(cat, b"early")
        again = cloche.Client().attach(box.id).process(cat.id)
        again.write(bytes(700_000))
        again.close_stdin()
        assert b"".join(again) == b"early\n" + bytes(700_000)
        sleeper = box.spawn(["sleep", "600"])
    assert sleeper.wait(timeout=PATIENCE).error.error_type == "sandbox_gone"


def test_the_routes_refuse_what_is_wrong(server):
    client = server.client('timeout = "1m"')
    box = client.open(engine="process")
    made = client.post(f"{box}/processes", {"command": "printf hi; cat"})
    process = f"{box}/processes/{made.expect(201)['id']}"
    chunk = client.get(f"{process}/output").expect(200)
    assert chunk == {"stream": "stdout", "offset": 2, "dropped": 0, "data": base64.b64encode(b"hi").decode()}
    assert [client.get(f"{process}/{rest}").status for rest in ("output?offset=2&timeout=0s", "wait?timeout=1ms")] == [
        204
    ] * 2
    for rest in ("output?offset=3", "output?offset=-1", "output?timeout=soon", "wait?offset=0"):
        assert client.get(f"{process}/{rest}").refusal == (400, "invalid_request")
    for rest, body in [("kill", {"signal": 65}), ("kill", {"signal": "TERM"}), ("kill", []), ("resize", {"rows": 1})]:
        assert client.post(f"{process}/{rest}", body).refusal == (400, "invalid_request")
    assert client.post(f"{box}/processes", {"command": "true", "timeout": "2m"}).refusal == (403, "denied")
    assert client.post(f"{box}/processes", {"command": "true", "cwd": "absent"}).refusal == (422, "task_error")
    assert client.get(f"{box}/processes/first").refusal == (404, "not_found")
    stranger = server.client()
    for answer in (
        stranger.get(f"{process}/output"),
        stranger.post(f"{process}/kill"),
        stranger.get(f"{box}/processes"),
    ):
        assert answer.refusal == (404, "not_found")

    assert client.post(f"{process}/kill").status == 204
    execution = client.get(f"{process}/wait").expect(200)["execution"]
    assert (execution["exit_code"], execution["run_id"]) == (137, made.headers["Cloche-Run-Id"])
    assert client.post(f"{process}/stdin", b"late").refusal == (409, "conflict")
    assert client.get(f"/v1/runs/{execution['run_id']}/receipt").status == 200


def test_revoking_ends_a_process_and_leaves_its_receipt(server):
    root = server.client()
    child = root.child()
    box = child.open(engine="process")
    made = child.post(f"{box}/processes", {"command": ["sleep", "600"]})
    run_id = made.headers["Cloche-Run-Id"]
    with child.send("GET", f"{box}/processes/{made.expect(201)['id']}/wait") as waiting:
        root.delete(f"/v1/tokens/{child.token_id}").expect(200)
        assert answer_on(waiting).json["error"]["error_type"] in ("unauthorized", "sandbox_gone")
    wait_until(lambda: not server.workers())
    wait_until(lambda: any(each.get("run_id") == run_id for each in receipts()))
    assert root.get(f"/v1/runs/{run_id}").expect(200)["error"]["error_type"] == "sandbox_gone"


def test_long_requests_have_half_of_the_connections_and_a_tree_its_share_of_those(start_server):
    server = start_server("--max-connections", 12, "--share", 50)
    clients = [server.client() for _ in range(3)]
    boxes = [client.open(engine="process") for client in clients]
    processes = [
        f"{box}/processes/{client.post(f'{box}/processes', {'command': ['cat']}).expect(201)['id']}"
        for client, box in zip(clients, boxes, strict=True)
    ]

    def probe(i):
        return clients[i].get(f"{processes[i]}/wait?timeout=0s")

    def fill(i):
        for _ in range(3):
            watch = stack.enter_context(clients[i].send("GET", f"{boxes[i]}/watch/"))
            assert watch.recv(12) == b"HTTP/1.1 200"
        return watch

    with contextlib.ExitStack() as stack:
        watch = fill(0)
        assert "one token tree's limit on requests that wait" in probe(0).expect(429)["error"]["message"]
        for method, path, body in [
            ("GET", f"{processes[0]}/output", None),
            ("POST", f"{processes[0]}/stdin", b"x"),
            ("GET", f"{boxes[0]}/watch/", None),
            ("POST", f"{boxes[0]}/ports", {"port": 8000}),
        ]:
            assert clients[0].request(method, path, body).refusal == (429, "busy")
        assert clients[0].post(f"{boxes[0]}/exec", {"command": ["true"]}).expect(200)["success"]
        assert probe(1).status == 204
        fill(1)
        assert "the server's limit on requests that wait" in probe(2).expect(429)["error"]["message"]
        watch.close()
        wait_until(lambda: probe(0).status == 204)
