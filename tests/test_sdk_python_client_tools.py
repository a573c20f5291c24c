"""A client's own functions as tools, called back over its connection."""

import asyncio
import threading
from decimal import Decimal

import pytest

import authority
import cloche
from support import PATIENCE

pytestmark = pytest.mark.sdk

CALL = "from cloche import call_tool\n"
ECHO = {"code": CALL + "call_tool('echo', x=1)", "engine": "wasm", "tools": {"echo": {"effect": "read"}}}


def add(a: int, b: int) -> int:
    return a + b


def echo(value):
    return value


def broken():
    raise ValueError("no such order")


@pytest.fixture
def client(server):
    with cloche.Client(server.address, server.client("client_tools = true").token, tools=[add, echo, broken]) as made:
        yield made


def test_the_code_calls_the_callers_functions(client):
    value = {"big": 2**70, "bytes": b"\0\xff", "money": Decimal("1.10"), "$cloche": 1.5}
    done = client.run(CALL + "import cloche; call_tool('echo', value=cloche.input)", input=value).check()
    assert (done.result, done.execution.host_requests[0]["name"]) == (value, "echo")
    assert "ValueError: no such order" in client.run(CALL + "call_tool('broken')").error.message
    assert "schema" in client.run(CALL + "call_tool('add', a='1', b=2)").error.message
    assert client.run(CALL + "call_tool('add')", tools=[echo]).error.hint == "the tools are: echo"
    assert client.run(CALL + "call_tool('add')", tools=[]).error.error_type == "denied"
    with client.Sandbox() as box:
        assert box.run(CALL + "call_tool('add', a=1, b=2)").result == 3
        assert box.fork().run("call_tool('add', a=2, b=2)").result == 4
        assert client.attach(box.id, tools={"add": lambda a, b: a * b}).run("call_tool('add', a=3, b=2)").result == 6


def test_calls_overlap_and_may_be_async(client):
    meeting = threading.Barrier(3)

    def meet():
        return meeting.wait(PATIENCE)

    async def where():
        return id(asyncio.get_running_loop())

    async def main():
        code = "await Promise.all([1, 2, 3].map(() => cloche.callTool('meet', {})))"
        met = await client.arun(code, language="js", tools=[meet])
        return met.check().result, (
            await client.arun(CALL + "call_tool('where')", tools=[where])
        ).result == await where()

    met, is_own_loop = asyncio.run(main())
    assert (sorted(met), is_own_loop) == ([0, 1, 2], True)


def test_a_client_brings_only_the_tools_that_its_policy_allows(server):
    assert server.client().post("/v1/runs", ECHO, headers={"Accept": "text/event-stream"}).refusal == (403, "denied")
    parent = server.client('client_tools = ["add", "echo"]\n[tools.own]\ncommand = ["true"]')
    for wider in [True, ["broken"]]:
        assert parent.post("/v1/tokens", {"client_tools": wider}).refusal == (403, "denied")
    with cloche.Client(server.address, parent.child(client_tools=["add"]).token) as client:
        assert client.run(CALL + "call_tool('add', a=1, b=1)", tools=[add]).result == 2
        refused = client.run("1", tools=[echo]).error
        assert (refused.error_type, "client_tools" in refused.hint) == ("denied", True)
        with pytest.raises(cloche.RunError, match="bring the tool echo"):
            client.Sandbox(tools=[echo])


def test_a_client_cannot_stand_in_for_the_policys_tools_or_spend(server):
    holder = server.client('client_tools = true\n[tools.own]\ncommand = ["true"]')
    for tools in [{"own": {}}, {"fetch_url": {}}, {"pay": {"spend": {"cost": "1"}}}, {"x": {"command": ["id"]}}, []]:
        answer = holder.post("/v1/runs", ECHO | {"tools": tools}, headers={"Accept": "text/event-stream"})
        assert answer.refusal == (400, "invalid_request"), tools
    for path in ["/v1/runs", "/v1/plans"]:
        assert holder.post(path, ECHO).refusal == (400, "invalid_request")


def test_only_the_token_that_was_asked_answers_and_only_once(server):
    holder = server.client("client_tools = true")
    with holder.stream("/v1/runs", ECHO) as events:
        name, asked = next(events)
        assert (name, asked["name"], asked["arguments"]) == ("tool", "echo", {"x": 1})
        path = f"/v1/tool-calls/{asked['call_id']}"
        for other in [server.client("client_tools = true"), holder.child()]:
            assert other.post(path, {"result": "forged"}).refusal == (404, "not_found")
        assert holder.post(path, {"value": 1}).refusal == (400, "invalid_request")
        holder.post(path, {"result": "right"}).expect(200)
        assert next(events)[1]["result"] == "right"
    assert holder.post(path, {"result": "again"}).refusal == (404, "not_found")


def test_an_irreversible_one_waits_for_a_person(server):
    with server.client("client_tools = true").stream("/v1/runs", ECHO | {"tools": {"echo": {}}}) as events:
        name, waiting = next(events)
        assert name == "approval"
        authority.deny(waiting["approval_id"])
        assert next(events)[1]["error"]["error_type"] == "denied"
