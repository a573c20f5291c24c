"""What the MCP server does only on stdio, or only over HTTP."""

import base64
import json
import os
from pathlib import Path

import pytest

from assistants import (
    HANDSHAKE,
    MARKED,
    PREFIX,
    PROMPTS,
    SLEEP,
    STATELESS,
    WASM,
    begin_sleeping,
    brief_of,
    over_http,
    over_stdio,
    retry,
)
from authority import await_approval, calls, deny, pay, pending, shop, succeed
from serving import Client
from support import PATIENCE, cloche, descendants, is_gone, lines_of, started, wait_until


def request_for(code, number=1):
    return {
        "jsonrpc": "2.0",
        "id": number,
        "method": "tools/call",
        "params": {"name": "execute_python", "arguments": {"code": code}},
    }


def test_all_that_came_before_the_end_of_the_input_is_answered():
    lines = lines_of(*(request_for(f"print('{{}}'); {number}", number) for number in range(40)))
    done = cloche("mcp", stdin="\ufeff" + "1" * 33 * 2**20 + "\r\n\r\n" + lines.replace("\n", "\r\n").rstrip())
    too_long, *answers = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, done.stderr, too_long["error"]["code"]) == (0, b"", -32600)
    assert {answer["id"]: brief_of(answer["result"])["result"] for answer in answers} == {n: n for n in range(40)}


@pytest.mark.parametrize("ending", ["a signal", "both pipes closed"])
def test_nothing_outlasts_the_assistant(ending):
    os.mkdir("marks")
    Path("policy.toml").write_text(MARKED)
    with started("mcp", "--policy", "policy.toml") as process:
        process.stdin.write(lines_of(request_for(SLEEP)).encode())
        process.stdin.flush()
        wait_until(Path("marks/began").exists)
        workers = descendants(process.pid)
        if ending == "a signal":
            process.terminate()
        else:
            process.stdout.close()
            process.stdin.close()
        assert process.wait(PATIENCE) == 0
        assert workers
        wait_until(lambda: all(map(is_gone, workers)))


def test_a_flood_on_stdio_is_refused_and_a_gate_ends_with_the_input():
    with over_stdio(WASM + shop(tool=""), STATELESS, PROMPTS) as assistant:
        assistant.begin(pay(1), sandbox="a")
        assert assistant.receive()["result"]["resultType"] == "input_required"
        last = [assistant.begin("1", sandbox="a") for _ in range(256)][-1]
        refused = assistant.receive()
        assert (refused["id"], "under way" in refused["error"]["message"]) == (last, True)
    assert (assistant.received.qsize(), calls(), pending()) == (255, [], [])


def test_mcp_over_http_needs_a_token_and_its_own_origin(server):
    client = server.client(WASM)
    for token in (None, "wrong"):
        assert Client(server, token).post("/mcp", request_for("1")).refusal == (401, "unauthorized")
    assert client.post("/mcp", request_for("1"), headers={"Origin": "http://example.com"}).refusal == (403, "denied")
    assert client.post("/mcp", b"", headers={"Content-Length": 33 * 2**20}).refusal == (413, "invalid_request")
    assert [client.request(method, "/mcp").status for method in ("GET", "DELETE")] == [405, 405]
    assert client.post("/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}).status == 202
    run_id = brief_of(client.post("/mcp", request_for("6 * 7")).expect(200)["result"])["execution"]["run_id"]
    assert client.get(f"/v1/runs/{run_id}").expect(200)["result"] == 42
    assert client.metric('runs_total{outcome="success"}') == 1


def test_a_slow_call_is_a_stream_that_a_gate_can_still_end(server):
    assistant = over_http(server.client(WASM + shop(tool="")), STATELESS, PROMPTS)
    code = f"import time; time.sleep(7); {pay(1)}"
    message = assistant.message("tools/call", name="execute_code", arguments={"code": code})
    answer = assistant.client.post("/mcp", message, headers=assistant.headers_for(message))
    assert answer.body.startswith(b": alive\n\n")
    deny(await_approval()["id"])
    assistant.begin(code, retry(json.loads(answer.body.partition(b"event: message\ndata: ")[2])["result"]))
    assert assistant.finish()["error"]["error_type"] == "denied"


def test_headers_must_agree_with_the_body(server):
    assistant = over_http(server.client(WASM))
    message = assistant.message("tools/call", name="execute_code", arguments={"code": "1"})

    def post(changes):
        return assistant.client.post("/mcp", message, headers=assistant.headers_for(message) | changes)

    for name in ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"):
        for changes in ({name: None}, {name: "other"}, {name.lower(): "twice"}):
            assert post(changes).expect(400)["error"]["code"] == -32020
    assert post({"Mcp-Name": f"=?base64?{base64.b64encode(b'execute_code').decode()}?="}).status == 200
    message["params"]["_meta"][f"{PREFIX}protocolVersion"] = "2999-01-01"
    refused = post({"MCP-Protocol-Version": "2999-01-01"}).expect(400)["error"]
    assert (refused["code"], refused["data"]) == (-32022, {"supported": [STATELESS], "requested": "2999-01-01"})


def test_tokens_share_no_named_sandbox_and_no_waiting_call(server):
    client = server.client(WASM + shop(tool=""))
    ours, *others = (over_http(holder, STATELESS, PROMPTS) for holder in (client, client.child(), server.client(WASM)))
    ours.run("x = 1", sandbox="a")
    asked = ours.call("execute_code", {"code": pay(1)})
    for other in others:
        assert other.run("x", sandbox="a")["error"]["exception"] == "NameError"
        other.begin(pay(1), retry(asked, "decline"))
        assert other.receive()["error"]["code"] == -32602
    assert len(pending()) == 1
    succeed("token", "revoke", client.token)
    wait_until(lambda: not pending())
    others[1].client.await_metric("sandboxes", 1)


def test_a_cancellation_reaches_only_its_own_session(server):
    os.mkdir("marks")
    client = server.client(MARKED)
    ours, same_token, stranger = (over_http(holder, HANDSHAKE) for holder in (client, client, server.client(WASM)))
    stranger.session = ours.session
    number = begin_sleeping(ours)
    for other in (same_token, stranger):
        other.cancel(number)
    ours.notify("notifications/cancelled", requestId=str(number))
    assert ours.run("1")["success"]
    assert client.metric("jobs") == 1
    succeed("token", "revoke", client.token)
    assert ours.finish()["error"]["error_type"] == "unauthorized"


def test_named_sandboxes_are_the_servers_own(start_server):
    client = start_server("--max-sandboxes", "1").client(WASM)
    assistant = over_http(client)
    assert assistant.run("1", sandbox="a", language="rust")["error"]["error_type"] == "invalid_request"
    assistant.run("x = 1", sandbox="a")
    assert assistant.run("1", sandbox="b")["error"]["error_type"] == "busy"
    (box,) = client.get("/v1/sandboxes").json["sandboxes"]
    assert client.run("x", at=f"/v1/sandboxes/{box['sandbox_id']}")["result"] == 1
    client.delete(f"/v1/sandboxes/{box['sandbox_id']}").expect(200)
    assert assistant.run("import os; os._exit(1)", sandbox="a")["sandbox"] == {
        "name": "a",
        "new": True,
        "state": "lost",
    }
    for metric in ("sandboxes", "memory_bytes", "jobs"):
        client.await_metric(metric, 0)
