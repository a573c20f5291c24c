"""A policy's MCP servers as tools for the guest. tests/integrations/mcp-tools has the official servers."""

import contextlib
import json
import socket
import sys
from pathlib import Path

import pytest
from mcp_stand_in import McpSite

from authority import approve, ask_json, await_approval, calls, create_token, deny, enrol, pending, succeed
from support import PATIENCE, ROOT, ask, error, is_gone, result, run, started, tagged_bytes, wait_until

READS = 'effect = "read"'
SECRET = '[secrets.KEY]\nfrom_env = "TRACKER_KEY"\nhosts = []\n'
CAUGHT = "import cloche\ndef tried(name, **arguments):\n  try: return call_tool(name, arguments)\n  except Exception as e: return f'{type(e).__name__}: {e}'\n"


def program(settings=READS, manner="stateless"):
    return f'[mcp.t]\ncommand = ["{sys.executable}", "{ROOT}/tests/mcp_stand_in.py", "{manner}"]\n{settings}\n'


def at(site, settings=READS):
    return f'[mcp.t]\nurl = "{site.url}"\n{settings}\n'


@pytest.fixture(params=["stdio", "json", "stream"])
def reach(request):
    """Gives the policy for a server that is reached in each way."""
    with contextlib.ExitStack() as stack:

        def policy(settings=READS, manner="stateless"):
            if request.param == "stdio":
                return program(settings, manner)
            return at(stack.enter_context(McpSite(manner, streams=request.param == "stream")), settings)

        yield policy


def tools_called():
    return [call["tool"] for call in calls() if "tool" in call]


@contextlib.contextmanager
def batch_under(policy):
    Path("policy.toml").write_text(policy)
    with started("batch", "-", "--policy", "policy.toml") as process:
        yield lambda code: ask(process, {"code": CAUGHT + code})["result"]
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("manner", ["stateless", "session", "2024-11-05"])
def test_one_script_makes_many_calls(reach, manner):
    envelope = run("[call_tool('t.echo', n=n, s='é\\n')['n'] for n in range(30)]", policy=reach(manner=manner))
    assert envelope["result"] == list(range(30)), envelope["error"]
    assert {call["name"] for call in envelope["execution"]["host_requests"]} == {"t.echo"}
    assert calls()[0] == {"tool": "echo", "n": 0, "s": "é\n"}


@pytest.mark.parametrize("manner", ["deaf", "strict"])
def test_a_server_that_does_not_expect_the_newer_greeting(manner):
    assert result("call_tool('t.echo', n=1)", policy=program(manner=manner)) == {"n": 1}


@pytest.mark.engines
def test_calls_overlap(reach):
    assert result("Promise.all([1, 2, 3].map(n => callTool('t.meet', {n})))", "js", policy=reach()) == [
        {"n": n} for n in (1, 2, 3)
    ]


def text(words):
    return {"type": "text", "text": words}


def test_what_an_answer_becomes():
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    cases = [
        ({"content": [text("a"), text("b")]}, "a\nb"),
        ({"content": [text('{"a": 1}')], "structuredContent": {"a": 2**70}}, {"a": 2**70}),
        ({"content": [text("a"), image]}, [text("a"), image]),
        ({"content": []}, None),
        ({"content": [text("no such issue")], "isError": True}, "ToolError: the tool t.give failed: no such issue"),
        ({"what": 1}, "ToolError: the MCP server t answered with something that is not a tool's result"),
        (
            {"resultType": "input_required", "inputRequests": {"a": {}}},
            "ToolError: the MCP server t asked for more input, which Cloche does not give",
        ),
    ]
    code = CAUGHT + "[tried('t.give', **given) for given in cloche.input]"
    assert result(code, input=[given for given, _ in cases], policy=program()) == [value for _, value in cases]


def test_bytes_go_as_base64():
    assert result(
        "import cloche; call_tool('t.echo', b=cloche.input)", input=tagged_bytes(b"\xff"), policy=program()
    ) == {"b": "/w=="}


@pytest.mark.parametrize("name", ["t.Echo", "t.echo ", "t.", "t.*", "t", "u.echo", "t.echo\0", "t.nothing"])
def test_only_a_listed_name_is_sent(name):
    assert error(f"call_tool({name!r})", policy=program())["error_type"] == "denied"
    assert calls() == []


def test_an_empty_cursor_asks_for_the_next_page():
    assert result("call_tool('t.close', issue=7)", policy=program()) == {"issue": 7}
    endless = error("call_tool('t.close')", policy=program(manner="endless"))
    assert "lists more tools than the limit" in endless["message"]


def test_a_wrong_name_is_told_the_granted_ones():
    hint = error("call_tool('t.find')", policy=program(READS + '\nonly = ["echo", "find"]'))["hint"]
    assert hint == "its tools are: t.echo"


def test_only_leaves_out_the_rest():
    policy = program(READS + '\nonly = ["echo"]')
    assert result(CAUGHT + "[tried('t.echo'), tried('t.close')[:6]]", policy=policy) == [{}, "Denied"]
    assert tools_called() == ["echo"]


def test_a_tool_whose_effect_is_not_stated_waits_for_a_person():
    enrol()
    Path("policy.toml").write_text(program('tools.echo = { effect = "read" }'))
    code = CAUGHT + "[tried('t.echo'), tried('t.close', issue=7), tried('t.close', issue=8)[:6]]"
    with started("run", "-c", code, "--policy", "policy.toml", "--json") as process:
        first = await_approval()
        assert tools_called() == ["echo"]
        shown = approve(first["id"])
        assert ("t.close" in shown, "7" in shown) == (True, True)
        wait_until(lambda: [each for each in pending() if each["id"] != first["id"]])
        deny(pending()[0]["id"])
        assert json.loads(process.stdout.read())["result"] == [{}, {"issue": 7}, "Denied"]
    assert calls() == [{"tool": "echo"}, {"tool": "close", "issue": 7}]


def test_a_misspelt_rule_does_not_leave_its_tool_unguarded():
    failure = error("call_tool('t.close')", policy=program(READS + '\ntools.clsoe = { effect = "irreversible" }'))
    assert (failure["error_type"], "t.clsoe" in failure["message"], calls()) == ("denied", True, [])


PAYS = 'tools.pay = { effect = "write", spend = { amount = "amount" } }\n[wallet]\ndaily_cap = "10.00"'


def test_the_wallet_holds_for_its_tools(reach):
    code = CAUGHT + "[str(tried('t.pay', amount=5))[:6] for _ in range(3)]"
    assert result(code, policy=reach(PAYS)) == ["{'amou", "{'amou", "Denied"]
    assert tools_called() == ["pay", "pay"]


def test_nothing_is_reserved_for_a_server_that_is_not_there():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        policy = f'[mcp.t]\nurl = "http://127.0.0.1:{bound.getsockname()[1]}/key-in-path"\n{PAYS}'
        failure = error("call_tool('t.pay', amount=5)", policy=policy)
    assert "could not be reached" in failure["message"]
    assert "key-in-path" not in json.dumps(failure)
    assert ask_json("wallet") == []


def test_a_schema_of_the_policys_narrows_a_tool():
    policy = program(READS + "\ntools.echo.schema = { properties = { n = { maximum = 3 } } }")
    assert result(CAUGHT + "[tried('t.echo', n=3), tried('t.echo', n=4)[:9]]", policy=policy) == [{"n": 3}, "ToolError"]
    assert len(calls()) == 1


def test_a_program_is_started_once_with_few_variables_and_ends_with_cloche(monkeypatch):
    monkeypatch.setenv("PRIVATE", "x")
    with batch_under(program(READS + '\nenv_variables = ["A=1"]')) as evaluate:
        first, second = evaluate("tried('t.pid')"), evaluate("tried('t.pid')")
    assert first == second
    assert (first["variables"]["A"], "PRIVATE" in first["variables"]) == ("1", False)
    assert is_gone(first["pid"])


def test_a_program_does_not_outlive_a_killed_cloche():
    Path("stubborn").write_text('#!/bin/sh\necho $$ > pid\n"$@"\nsleep 100\n')
    Path("stubborn").chmod(0o755)
    Path("policy.toml").write_text(program().replace('["', '["./stubborn", "'))
    with started("batch", "-", "--policy", "policy.toml") as process:
        assert ask(process, {"code": "call_tool('t.echo')"})["result"] == {}
    wait_until(lambda: is_gone(int(Path("pid").read_text())))


def test_a_program_that_dies_is_started_again_and_its_call_is_not_repeated():
    with batch_under(program()) as evaluate:
        assert evaluate("tried('t.die')").endswith("out of tea")
        assert evaluate("tried('t.echo')") == {}
    assert tools_called() == ["die", "echo"]


def test_a_call_that_hangs_ends_its_program():
    with batch_under(program(READS + '\ntools.hang.timeout = "200ms"')) as evaluate:
        pid = evaluate("tried('t.pid')")["pid"]
        assert "took more than 200 ms" in evaluate("tried('t.hang')")
        assert is_gone(pid)
        assert evaluate("tried('t.pid')")["pid"] != pid


def test_the_runs_timeout_holds_during_a_call(reach):
    assert error("call_tool('t.hang')", policy=reach(), timeout="1s")["error_type"] == "timeout"


@pytest.mark.parametrize(
    ("arguments", "words"), [({"text": '{"id": '}, "not valid JSON"), ({"text": "x", "times": 17 << 20}, "16 MB")]
)
def test_a_broken_answer_is_an_error(reach, arguments, words):
    assert words in result(CAUGHT + "tried('t.raw', **cloche.input)", input=arguments, policy=reach())


def test_a_revision_that_is_not_known_is_named(reach):
    assert "1999-01-01" in error("call_tool('t.echo')", policy=reach(manner="1999-01-01"))["message"]


@pytest.mark.parametrize(("method", "key"), [("ping", "result"), ("sampling/createMessage", "error")])
def test_a_server_may_only_ping(method, key):
    with batch_under(program(manner="session")) as evaluate:
        evaluate(f"tried('t.ask', method={method!r})")
        wait_until(lambda: len(calls()) == 2)
    assert calls()[1]["reply"].keys() == {"jsonrpc", "id", key}


def test_a_secret_goes_to_the_server_and_not_to_the_guest(monkeypatch):
    monkeypatch.setenv("TRACKER_KEY", "k-3f9a1c")
    with McpSite() as site:
        code = "call_tool('t.echo', echo='k-3f' + '9a1c')['echo'][:8]"
        assert result(code, policy=SECRET + at(site, READS + '\nsecret = "KEY"')) == "cloche-s"
    assert {headers["Authorization"] for _, headers in site.visits} == {"Bearer k-3f9a1c"}


def test_an_argument_stays_text_in_a_header():
    with McpSite() as site:
        assert result("call_tool('t.echo', region='a\\r\\nX-Evil: 1')", policy=at(site))
    headers = site.visits[-1][1]
    assert (headers["Mcp-Name"], headers["Mcp-Param-Region"], headers["X-Evil"]) == (
        "echo",
        "=?base64?YQ0KWC1FdmlsOiAx?=",
        None,
    )


@pytest.mark.parametrize(("status", "words"), [(307, "redirect is not followed"), (401, "give it a secret")])
def test_a_refusal_names_the_fix(status, words, other):
    with McpSite() as site:
        site.status, site.location = status, other.url
        assert words in result(
            CAUGHT + "try: call_tool('t.echo')\nexcept Exception as e: r = str(e) + (e.hint or '')\nr", policy=at(site)
        )
    assert other.visits == []


def test_a_lost_session_is_begun_again_and_ended():
    with McpSite("session") as site, batch_under(at(site, 'effect = "write"')) as evaluate:
        assert evaluate("tried('t.echo', n=1)") == {"n": 1}
        site.session = "second"
        assert evaluate("tried('t.echo', n=2)") == {"n": 2}
    assert [call["n"] for call in calls()] == [1, 2]
    assert (site.visits[-1][0], site.visits[-1][1]["Mcp-Session-Id"]) == ("DELETE", "second")


def test_a_child_token_keeps_only_the_tools_that_it_names(server):
    parent = server.client(program(READS + '\ntools.close.effect = "irreversible"'))
    code = CAUGHT + "[str(tried(name))[:6] for name in ('t.echo', 't.give')]"
    assert parent.child(tools=["t.echo"]).run(code)["result"] == ["{}", "Denied"]
    assert parent.child(tools=[]).run(code)["result"] == ["Denied", "Denied"]
    assert parent.child(mcp=[]).run(code)["result"] == ["Denied", "Denied"]
    assert parent.child(tools=["t.*"]).run(code)["result"] == parent.run(code)["result"] == ["{}", "ToolEr"]
    narrow = parent.child(tools=["t.echo", "t.close"])
    assert narrow.child(tools=["t.*"]).run(code)["result"] == ["{}", "Denied"]
    for wider in (
        {"tools": ["t.give"]},
        {"mcp": ["u"]},
        {"mcp": {"t": {"command": ["sh"]}}},
        {"tools": {"t.close": {"effect": "read"}}},
    ):
        assert narrow.post("/v1/tokens", wider).refusal == (403, "denied")
    assert "each call of the tool t.close" in succeed("token", "explain", narrow.token)


def test_each_token_has_a_program_of_its_own(server):
    clients = [server.client(program()) for _ in "ab"]
    pids = [client.run("call_tool('t.pid')['pid']")["result"] for client in clients * 2]
    assert (pids[:2] == pids[2:], len(set(pids))) == (True, 2)
    succeed("token", "revoke", clients[0].token)
    wait_until(lambda: is_gone(pids[0]))


def test_a_child_that_gave_up_the_secret_does_not_use_it(start_server, monkeypatch):
    monkeypatch.setenv("TRACKER_KEY", "k-3f9a1c")
    with McpSite() as site:
        child = start_server().client(SECRET + at(site, READS + '\nsecret = "KEY"')).child(secrets=[])
        assert child.run("call_tool('t.echo')")["error"]["error_type"] == "denied"
    assert site.visits == []


def test_explain_says_that_a_server_may_add_tools():
    shown = succeed("token", "explain", create_token(program("")))
    assert "every tool that t has or adds later" in shown
    assert "each call of the tool t.*" in shown


def test_a_guest_cannot_rewrite_a_servers_program():
    Path("work").mkdir()
    Path("work/server").write_text("#!/bin/sh\n")
    Path("work/server").chmod(0o755)
    failure = error("1", policy='[mcp.t]\ncommand = ["work/server"]', allowed_files=["work::/w:rw"])
    assert "an MCP server's program" in failure["message"]
