"""The server's routes for runs, plans and tokens, and its start and stop."""

import json
import os
import re
import resource
import socket
from pathlib import Path

import pytest

import authority
from serving import FOREVER, Client, answer_on
from support import PATIENCE, cloche, descendants, is_gone, started, wait_until


def test_an_attempted_run_is_200_whatever_its_outcome(server):
    client = server.client()
    envelope = client.run("print('hi'); 6 * 7", id="first")
    assert (envelope["id"], envelope["result"], envelope["stdout"]) == ("first", 42, "hi\n")
    assert client.get(f"/v1/runs/{envelope['execution']['run_id']}").expect(200) == envelope
    assert client.run("1 / 0")["error"]["exception"] == "ZeroDivisionError"
    assert client.run("let = ;", language="ts")["error"]["error_type"] == "syntax_error"
    assert client.run("while True: pass", timeout="20ms")["error"]["error_type"] == "timeout"


def test_a_refusal_has_its_status_and_an_error(server):
    client = server.client()
    for body in (b"", b"{", b"[]", {"cod": "1"}, {"code": "1", "ram": "much"}):
        assert client.post("/v1/runs", body).refusal == (400, "invalid_request")
    assert client.post("/v1/runs", {"code": "1", "ram": "1000GB"}).refusal == (403, "denied")
    for path in ("/", "/v1/runs/", "/v2/runs", "/v1/runs/unknown", "/v1/plans/unknown", "/v1/runs//receipt"):
        assert client.get(path).refusal == (404, "not_found")
    wrong = client.put("/v1/sandboxes", {})
    assert (wrong.refusal, wrong.headers["Allow"]) == ((405, "invalid_request"), "POST, GET")


def test_every_route_but_health_needs_a_token(server):
    paths = server.client().get("/v1/openapi.json").json["paths"]
    assert Client(server).get("/v1/health").expect(200) == {"status": "ok"}
    del paths["/v1/health"]
    for path, item in [*paths.items(), ("/unknown", {"get": None})]:
        for method in item.keys() - {"parameters"}:
            for token in (None, "wrong"):
                answer = Client(server, token).request(method.upper(), re.sub(r"{\w+}", "a", path))
                assert (answer.refusal, answer.headers["WWW-Authenticate"]) == ((401, "unauthorized"), "Bearer")


def test_a_stream_has_the_output_and_then_the_envelope(server):
    client = server.client()
    code = "import os, time\nos.write(1, b'caf\\xc3'); time.sleep(0.05); os.write(1, b'\\xa9\\n'); os.write(2, b'oh\\xe2'); 7"
    with client.stream("/v1/runs", {"code": code}) as events:
        *printed, (last, envelope) = events
    texts = {name: "".join(data["text"] for kind, data in printed if kind == name) for name in ("stdout", "stderr")}
    assert texts == {"stdout": "café\n", "stderr": "oh\ufffd"}
    assert (last, envelope["result"], envelope["stdout"]) == ("result", 7, "café\n")
    assert client.post("/v1/runs", {}, headers={"Accept": "text/event-stream"}).refusal == (400, "invalid_request")


def test_a_quiet_stream_is_kept_alive_even_over_http_1_0(server):
    request = server.client().encode(
        "POST", "/v1/runs", {"code": "import time; time.sleep(25)"}, {"Accept": "text/event-stream"}
    )
    with server.connect() as connection, connection.makefile("rb") as lines:
        connection.sendall(request.replace(b"HTTP/1.1", b"HTTP/1.0"))
        assert b"Connection: close\r\n" in list(iter(lines.readline, b"\r\n"))
        assert lines.readline() == b": alive\n"


@pytest.mark.engines
def test_hanging_up_cancels_the_run(server, engine):
    client = server.client()
    with client.stream("/v1/runs", {"code": FOREVER, "engine": engine}) as events:
        assert next(events)[0] == "stdout"
    client.await_metric('runs_total{outcome="cancelled"}', 1)
    with client.send("POST", "/v1/runs", {"code": FOREVER, "engine": engine}):
        client.await_metric("jobs", 1)
    client.await_metric("jobs", 0)
    assert client.metric('runs_total{outcome="timeout"}') == 0


def test_an_attempt_takes_no_body_and_one_that_is_hung_up_on_is_not_run_again(server):
    client = server.client()
    authority.enrol()
    plan = client.post("/v1/plans", {"code": FOREVER}).expect(201)
    path = f"/v1/plans/{plan['plan_id']}"
    assert client.get(path).expect(200) == plan | {"state": "pending"}
    assert client.post(f"{path}/attempt").refusal == (403, "denied")
    authority.approve(plan["plan_id"])
    assert client.post(f"{path}/attempt", {}).refusal == (400, "invalid_request")
    chunked = {"Transfer-Encoding": "chunked", "Content-Length": None}
    assert client.post(f"{path}/attempt", b"2\r\n{}\r\n0\r\n\r\n", headers=chunked).status == 400
    with client.stream(f"{path}/attempt") as events:
        assert next(events)[0] == "stdout"
    envelope = client.post(f"{path}/attempt", b"").expect(200)
    assert envelope["error"]["error_type"] == "cancelled"
    assert client.post(f"{path}/attempt").expect(200) == envelope


def test_two_hundred_runs_at_once_are_all_answered(server):
    client = server.client()
    connections = [client.send("POST", "/v1/runs", {"code": f"{number} + 1"}) for number in range(200)]
    for number, connection in enumerate(connections):
        with connection:
            assert answer_on(connection).expect(200)["result"] == number + 1


def test_a_token_sees_only_what_it_and_its_descendants_made(server):
    root, stranger = server.client(), server.client()
    child, sibling = root.child(), root.child()
    run = "/v1/runs/" + child.run("1")["execution"]["run_id"]
    plan = "/v1/plans/" + child.post("/v1/plans", {"code": "1"}).expect(201)["plan_id"]
    box = child.open(engine="wasm")
    child.put(f"{box}/files/a", b"a").expect(204)
    snapshot = child.post(f"{box}/snapshot").expect(201)
    readable = [run, f"{run}/receipt", plan, box, f"{box}/files/a"]
    for other in (stranger, sibling):
        own = other.open(engine="wasm")
        answers = [
            *map(other.get, readable),
            *(other.post(f"{box}/{verb}", {}) for verb in ("runs", "exec", "snapshot", "fork")),
            other.post(f"{plan}/attempt"),
            other.post(f"{own}/restore", snapshot),
            other.put(f"{box}/files/a", b"b"),
            other.delete(f"/v1/snapshots/{snapshot['snapshot_id']}"),
            other.delete(box),
            other.delete(f"/v1/tokens/{child.token_id}"),
        ]
        assert {answer.refusal for answer in answers} == {(404, "not_found")}
        assert other.get("/v1/sandboxes").json == {"sandboxes": [other.get(own).json]}
    assert {root.get(path).status for path in readable} == {200}
    root.delete(box).expect(200)
    assert [client.get(box).status for client in (root, child, sibling, stranger)] == [410, 410, 404, 404]


def test_tokens_share_no_worker(server):
    root = server.client()
    root.run("1")
    first = set(descendants(server.process.pid))
    child = root.child()
    child.run("1")
    assert set(descendants(server.process.pid)) > first
    root.delete(f"/v1/tokens/{child.token_id}").expect(200)
    wait_until(lambda: set(descendants(server.process.pid)) == first)


def test_only_so_many_idle_tokens_keep_their_workers(server):
    root = server.client()
    children = [root.child() for _ in range(20)]
    assert {child.run("1")["result"] for child in children} == {1}
    wait_until(lambda: len(server.workers()) <= 16)
    assert children[0].run("1")["result"] == 1


@pytest.mark.engines
@pytest.mark.parametrize("way", ["over HTTP", "by another process"])
def test_revoking_stops_the_runs_and_sandboxes_of_a_token_and_its_descendants(start_server, engine, way):
    server = start_server("--jobs", 2, "--share", 100)
    root = server.client()
    child = root.child()
    grandchild = child.child()
    idle, busy = grandchild.open(engine=engine), grandchild.open(engine=engine)
    grandchild.post(f"{idle}/snapshot").expect(201)
    with (
        child.stream("/v1/runs", {"code": FOREVER, "engine": engine}) as run,
        root.stream(f"{busy}/runs", {"code": FOREVER}) as call,
        grandchild.send("POST", "/v1/runs", {"code": "1"}) as queued,
    ):
        root.await_metric("queued", 1)
        if way == "over HTTP":
            assert root.delete(f"/v1/tokens/{child.token_id}").expect(200) == {"revoked": 2}
        else:
            authority.succeed("token", "revoke", child.token_id)
        for client in (child, grandchild):
            assert client.post("/v1/runs", {"code": "1"}).refusal == (401, "unauthorized")
        assert root.get(idle).refusal == (410, "sandbox_gone")
        assert [list(events)[-1][1]["error"]["error_type"] for events in (run, call)] == ["cancelled"] * 2
        assert answer_on(queued).refusal == (401, "unauthorized")
    wait_until(lambda: not server.workers())
    assert (root.metric("sandboxes"), root.metric("memory_bytes")) == (0, 0)


def test_expiry_stops_a_run_and_closes_a_sandbox(server):
    root = server.client()
    root.run("1")
    child = root.child(expires_in="2s")
    box = child.open(engine="wasm")
    assert child.run(FOREVER)["error"]["error_type"] == "cancelled"
    assert root.get(box).refusal == (410, "sandbox_gone")
    assert child.get("/v1/sandboxes").refusal == (401, "unauthorized")


def is_refusing(server):
    try:
        server.connect().close()
    except ConnectionError:
        return True
    return False


def test_stopping_lets_a_run_finish_and_leaves_no_process(start_server):
    server = start_server("--grace", "100s")
    os.mkdir("shared")
    client = server.client('allowed_files = ["shared::/shared"]')
    client.open(engine="process")
    client.open(engine="wasm")
    code = "import os, time\nprint(flush=True)\nwhile not os.listdir('/shared'): time.sleep(0.01)\n42"
    with server.connect() as idle, client.stream("/v1/runs", {"code": code}) as events:
        processes = descendants(server.process.pid)
        server.process.terminate()
        wait_until(lambda: is_refusing(server))
        assert idle.recv(1) == b""
        Path("shared/go").touch()
        assert list(events)[-1][1]["result"] == 42
    assert server.process.wait(PATIENCE) == 0
    assert processes
    assert all(map(is_gone, processes))


def test_stopping_cancels_what_outlasts_the_grace(start_server):
    server = start_server("--grace", "50ms", "--jobs", 1)
    client = server.client()
    with (
        client.stream("/v1/runs", {"code": FOREVER}) as events,
        client.send("POST", "/v1/runs", {"code": "1"}) as queued,
    ):
        client.await_metric("queued", 1)
        server.process.terminate()
        assert list(events)[-1][1]["error"]["error_type"] == "cancelled"
        assert answer_on(queued).refusal == (503, "unavailable")
    assert server.process.wait(PATIENCE) == 0


def test_a_bare_port_is_loopback_and_a_taken_one_is_refused():
    with started("serve", "--listen", "0") as process:
        port = re.fullmatch(rb"cloche: listening on http://127\.0\.0\.1:(\d+)\n", process.stderr.readline())[1]
        second = cloche("serve", "--listen", port)
    assert (second.returncode, b"already in use" in second.stderr) == (125, True)


def test_only_a_stale_socket_file_is_replaced(start_server):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind("cloche.sock")
    server = start_server(listen="./cloche.sock")
    assert cloche("serve", "--listen", "./cloche.sock").returncode == 125
    assert server.client().post("/v1/runs", {"code": "1"}, headers={"Host": "anything"}).status == 200
    server.process.terminate()
    assert (server.process.wait(PATIENCE), os.path.exists("cloche.sock")) == (0, False)
    Path("notes").write_text("kept")
    assert b"not a socket" in cloche("serve", "--listen", "./notes").stderr
    assert Path("notes").read_text() == "kept"


@pytest.mark.parametrize(
    "flags", ["--listen 70000", "--listen http://localhost:1", "--jobs 0", "--grace 5", "--share 101", "--hostname *"]
)
def test_a_wrong_flag_is_named(flags):
    done = cloche("serve", "--listen", "0", *flags.split())
    assert (done.returncode, flags.split()[0] in done.stderr.decode()) == (2, True)


def test_the_server_raises_its_descriptor_limit_and_its_tools_ignore_no_signal(start_server):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    server = start_server(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, most)))
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0] == min(most, 65536)
    command = ["sed", "-n", r's/^SigIgn:\t\(.*\)/"\1"/p', "/proc/self/status"]
    client = server.client(f'[tools.ignored]\neffect = "read"\ncommand = {json.dumps(command)}')
    # The C library keeps two signals above these for itself.
    assert int(client.run("call_tool('ignored')")["result"], 16) % 2**31 == 0
