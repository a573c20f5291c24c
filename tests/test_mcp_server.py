"""`cloche mcp`, POST /mcp and `cloche skill`. tests/integrations/mcp-server has the official clients."""

import base64
import contextlib
import io
import json
import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from assistants import HANDSHAKE, PREFIX, PROMPTS, STATELESS, brief_of, over_http, over_stdio
from authority import approve, ask_json, await_petition, calls, deny, enrol, pay, pending, receipts, shop, succeed
from serving import Client
from support import CLOCHE, PATIENCE, ROOT, cloche, descendants, is_gone, lines_of, started, wait_until

WASM = 'engines = ["wasm"]\n'
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(64))
MARKED = WASM + 'timeout = "10m"\nallowed_files = ["marks:rw"]\n'
SLEEP = "import time; open('marks/began', 'w').close(); time.sleep(500)"


@pytest.fixture(params=["stdio", "http"])
def transport(request):
    return request.param


@pytest.fixture(params=[STATELESS, HANDSHAKE])
def revision(request):
    return request.param


@pytest.fixture
def connect(transport, start_server):
    """Takes a policy, a revision and the client's capabilities, and gives an assistant."""
    with contextlib.ExitStack() as stack:
        if transport == "stdio":
            yield lambda policy=WASM, *rest: stack.enter_context(over_stdio(policy, *rest))
        else:
            yield lambda policy=WASM, *rest: over_http(start_server().client(policy), *rest)


def begin_sleeping(assistant, **arguments):
    Path("marks/began").unlink(missing_ok=True)
    number = assistant.begin(SLEEP, **arguments)
    wait_until(Path("marks/began").exists)
    return number


def logged_errors():
    return [run["error_type"] for run in ask_json("log") if run["error_type"]]


def test_the_three_tools(connect, revision):
    assistant = connect(WASM, revision)
    listed = assistant.ask("tools/list")["result"]
    assert {tool["name"]: list(tool["inputSchema"]["properties"]) for tool in listed["tools"]} == {
        "execute_code": ["code", "language", "sandbox", "packages", "timeout"],
        "execute_python": ["code"],
        "execute_javascript": ["code"],
    }
    assert listed.get("resultType") == ("complete" if revision == STATELESS else None)
    brief = assistant.run("print('é'); 2 ** 70")
    assert (brief["result"], brief["stdout"], brief["execution"]["engine"]) == (2**70, "é\n", "wasm")
    assert assistant.run("const n: number = 7; n", language="typescript")["result"] == 7
    assert assistant.run("1", language="", sandbox=None, packages=[], timeout=None)["result"] == 1
    assert brief_of(assistant.call("execute_python", {"code": "[1] * 2"}))["result"] == [1, 1]
    assert brief_of(assistant.call("execute_javascript", {"code": "[1] * 2"}))["result"] == 2
    failed = assistant.run("print('so far')\n1 / 0")
    assert (failed["stdout"], failed["error"]["exception"], failed["error"]["line"]) == (
        "so far\n",
        "ZeroDivisionError",
        2,
    )


def test_without_a_policy_the_code_can_only_compute(site):
    with over_stdio() as assistant:
        assert "Network: none" in assistant.description()
        assert assistant.run("echo $((6 * 7))", language="shell")["stdout"] == "42\n"
        refused = assistant.run(f"import urllib.request; urllib.request.urlopen('{site.url}')")["error"]
        assert refused["error_type"] == "denied"
        assert "--" not in refused["hint"]
    assert not site.visits


def test_each_revision_is_negotiated(connect, transport):
    assistant = connect()
    found = assistant.ask("server/discover")["result"]
    assert (found["supportedVersions"], found["capabilities"]) == ([STATELESS], {"tools": {}})
    unknown = assistant.ask("tools/list", _meta={f"{PREFIX}protocolVersion": "2999-01-01"})
    assert unknown["error"]["code"] == {"stdio": -32022, "http": -32020}[transport]
    assert assistant.ask("ping")["error"]["code"] == -32601
    assistant.revision = HANDSHAKE
    for asked, given in [(HANDSHAKE, HANDSHAKE), ("2025-06-18", "2025-06-18"), ("2999-01-01", HANDSHAKE)]:
        assert assistant.ask("initialize", protocolVersion=asked)["result"]["protocolVersion"] == given
    assert assistant.ask("ping")["result"] == {}


def test_no_argument_of_an_mcp_tool_widens_the_policy(connect):
    assistant = connect(WASM + 'timeout = "5s"')
    for name in (
        "allowed_hosts",
        "allowed_files",
        "env_variables",
        "engine",
        "file",
        "ram",
        "allow_weaker",
        "Code",
        "",
    ):
        refused = assistant.run("1", **{name: ["*"]})["error"]
        assert (refused["error_type"], f'"{name}"' in refused["message"]) == ("invalid_request", True)
    for arguments in ({"timeout": 6}, {"timeout": "1h"}, {"packages": ["six"]}, {"language": "shell"}):
        for named in ({}, {"sandbox": "a"} if "language" not in arguments else {"sandbox": "b"}):
            assert assistant.run("1", **arguments, **named)["error"]["error_type"] == "denied"
    assert assistant.call("execute_python", {"code": "1", "sandbox": "a"})["isError"]
    assert assistant.run("while True: pass", timeout=0.05)["error"]["error_type"] in ("timeout", "cpu_limit")


def test_wrong_arguments_are_for_the_model_to_read(connect):
    assistant = connect()
    cases = [(None, "code"), ({"code": 1}, "code"), ({"code": {"$cloche": "bytes", "value": ""}}, "code")]
    wrong = {"language": ["cobol", 1], "sandbox": ["../a", "a" * 65, 1, "a\0"], "timeout": [-1, 0, 1e300, True, "5"]}
    cases += [({"code": "1", name: value}, name) for name, values in wrong.items() for value in values]
    cases += [({"code": "1", "packages": "six"}, "packages"), ({"code": "#" * 11_000_000}, "10 MB")]
    for arguments, word in cases:
        refused = brief_of(assistant.call("execute_code", arguments))["error"]
        assert (refused["error_type"], word in refused["message"]) == ("invalid_request", True), refused


def test_a_bad_message_gets_its_error_and_the_next_is_served(connect):
    assistant = connect(WASM, HANDSHAKE)
    call = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%s}'
    for text, code in [
        (b"{", -32700),
        (b'"\xff"', -32700),
        (b"[" * 100_000, -32700),
        (b"[" * 100_000 + b"]" * 100_000, -32600),
        (b"[]", -32600),
        (b"{}", -32600),
        (b'{"id":1,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":1.5,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/list"}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"resources/list"}', -32601),
        (b'{"jsonrpc":"2.0","id":1,"method":"initialize"}', -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"server/discover"}', -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"cursor":"a"}}', -32602),
        (call % b"[]", -32600),
        (call % b"null", -32602),
        (call % b'{"name":"approve"}', -32602),
        (call % b'{"name":"execute_code","arguments":"1"}', -32602),
        (call % b'{"name":"execute_code","arguments":{"code":"1","code":"2"}}', -32600),
        (call % b'{"name":"execute_code","arguments":{"code":"1"},"requestState":""}', -32602),
    ]:
        assistant.send(text)
        assert assistant.receive()["error"]["code"] == code, text[:100]
    assistant.notify("notifications/cancelled")
    assistant.notify("tools/call", name="execute_code", arguments={"code": "1"})
    assistant.send({"jsonrpc": "2.0", "id": "a", "result": None})
    for number in ('a"\n', 2**80, -1):
        assistant.send({"jsonrpc": "2.0", "id": number, "method": "ping"})
        assert assistant.receive() == {"jsonrpc": "2.0", "id": number, "result": {}}


@pytest.mark.parametrize("engines", ['["wasm"]', '["process"]'])
def test_a_named_sandbox_keeps_its_state_until_that_is_lost(connect, engines):
    assistant = connect(f"engines = {engines}")
    assert assistant.run("x = 6", sandbox="a")["sandbox"] == {"name": "a", "new": True, "state": "kept"}
    again = assistant.run("x * 7", sandbox="a")
    assert (again["result"], again["sandbox"]["new"]) == (42, False)
    for elsewhere in ({}, {"sandbox": "b"}):
        assert assistant.run("x", **elsewhere)["error"]["exception"] == "NameError"
    assert "opened for python" in assistant.run("1", sandbox="a", language="javascript")["error"]["message"]
    assert assistant.run("import os; os._exit(3)", sandbox="a")["sandbox"]["state"] == "lost"
    assistant.run("let y = 2", sandbox="a", language="javascript")
    assert assistant.run("[y, typeof x]", sandbox="a")["result"] == [2, "undefined"]


def test_one_name_too_many_closes_the_idlest(connect):
    assistant = connect()
    for name in [*range(16), 0, 16]:
        assert assistant.run("1", language="javascript", sandbox=str(name))["success"]
    assert [assistant.run("1", sandbox=name)["sandbox"]["new"] for name in ("0", "2", "1")] == [False, False, True]


def test_calls_at_once_share_one_sandbox(connect, transport):
    assistant = connect()
    for number in range(8):
        assistant.begin(f"seen = [*globals().get('seen', []), {number}]", sandbox="a")
    assert sum(assistant.finish()["sandbox"]["new"] for _ in range(8)) == 1
    seen = assistant.run("seen", sandbox="a")["result"]
    assert (seen if transport == "stdio" else sorted(seen)) == list(range(8))


def test_long_output_is_cut_to_its_two_ends(connect):
    code = (
        "import sys\nprint('first' + 'é' * 300_000 + 'last'); print('\\0' * 9000, file=sys.stderr)\nlist(range(50_000))"
    )
    result = connect().call("execute_code", {"code": code})
    brief = brief_of(result)
    assert re.fullmatch(r"firsté+\n\[\.\.\. cut \.\.\.\]\né+last\n", brief["stdout"])
    assert re.fullmatch(r"\[0,1,2,.*,49999\]", brief["result"], re.DOTALL)
    assert brief["truncated"] == {"result": 288_891, "stdout": 600_010, "stderr": 9001}
    assert 30_000 < len(result["content"][0]["text"].encode()) < 40_000


def test_pictures_are_images_and_other_outputs_are_listed(connect):
    assistant = connect()
    code = f"""import cloche, os
cloche.display({PNG}, 'image/jpeg'); cloche.display(b'not a picture at all', 'image/png'); cloche.display('<b>', 'text/html')
os.mkdir('output'); open('output/a.png', 'wb').write({PNG}); open('output/b.csv', 'w').write('1,2')"""
    result = assistant.call("execute_code", {"code": code})
    assert (
        result["content"][1:]
        == [{"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}] * 2
    )
    brief = brief_of(result)
    assert brief["outputs"] == [
        {"mime": "image/jpeg", "size": 72, "image": 1},
        {"mime": "image/png", "size": 20},
        {"mime": "text/html", "text": "<b>"},
    ]
    assert sorted(brief["files"], key=str) == [
        {"name": "a.png", "size": 72, "image": 2},
        {"name": "b.csv", "text": "1,2"},
    ]


def test_a_plot_is_an_image():
    with over_stdio() as assistant:
        result = assistant.call(
            "execute_python", {"code": "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"}
        )
    assert Image.open(io.BytesIO(base64.b64decode(result["content"][1]["data"]))).format == "PNG"


def test_no_answer_reaches_a_megabyte(connect):
    code = f"""import cloche, sys
for _ in range(200): cloche.display('"' * 5000, 'text/plain')
for _ in range(20): cloche.display({PNG}.ljust(80 * 1024), 'image/png')
print('"' * 99999); print('"' * 99999, file=sys.stderr); ['"'] * 3200"""
    result = connect().call("execute_code", {"code": code})
    assert (len(result["content"]), brief_of(result)["not_listed"] > 190) == (9, True)
    assert "not shown" in brief_of(result)["outputs"][-1]["note"]
    assert len(json.dumps(result)) < 2**20


def test_cancelling_stops_the_code_and_keeps_the_sandbox(connect, revision):
    os.mkdir("marks")
    assistant = connect(MARKED, revision)
    assistant.run("x = 42", sandbox="a")
    assistant.cancel(begin_sleeping(assistant, sandbox="a"))
    assert assistant.run("x", sandbox="a")["result"] == 42
    number = begin_sleeping(assistant)
    assert assistant.run("1")["result"] == 1
    assistant.cancel(number)
    wait_until(lambda: logged_errors() == ["cancelled"] * 2)
    assert assistant.run("2")["result"] == 2


def test_an_mcp_client_cannot_approve(connect):
    enrol()
    assistant = connect(WASM + shop(tool=""), HANDSHAKE, PROMPTS)
    assistant.begin(pay(1), {"_meta": {"progressToken": "p"}})
    progress, prompt = assistant.receive(), assistant.receive()
    petition = await_petition()["id"]
    assert (progress["params"]["progressToken"], prompt["method"]) == ("p", "elicitation/create")
    assert all(f"cloche approve {petition[:12]}" in told["params"]["message"] for told in (progress, prompt))
    assistant.send({"jsonrpc": "2.0", "id": prompt["id"], "result": {"action": "accept", "content": {"approve": True}}})
    assert assistant.run("1")["success"]
    assert (calls(), len(pending())) == ([], 1)
    approve(petition)
    assert assistant.receive()["params"] == {"requestId": prompt["id"]}
    assert assistant.finish()["result"] == calls()[0] == {"amount": 1, "merchant": "acme"}


def test_declining_a_prompt_stops_the_code(connect):
    assistant = connect(WASM + shop(tool=""), HANDSHAKE, PROMPTS)
    assistant.begin(pay(1))
    assistant.send({"jsonrpc": "2.0", "id": assistant.receive()["id"], "result": {"action": "decline"}})
    assert assistant.receive()["method"] == "notifications/cancelled"
    assert not assistant.finish()["success"]
    assert (calls(), pending()) == ([], [])


def retry(asked, action="accept"):
    return {"requestState": asked["requestState"], "inputResponses": {"approval": {"action": action}}}


def test_a_retry_collects_a_gated_call_which_runs_once(connect):
    enrol()
    assistant = connect(WASM + shop(tool=""), STATELESS, PROMPTS)
    code = f"[{pay(1)}, {pay(2)}]"
    first = assistant.call("execute_code", {"code": code})
    petition = await_petition()["id"]
    assert first["resultType"] == "input_required"
    assert f"cloche approve {petition[:12]}" in first["inputRequests"]["approval"]["params"]["message"]
    for wrong in [(pay(3), retry(first)), (code, retry({"requestState": petition}))]:
        assistant.begin(*wrong)
        assert assistant.receive()["error"]["code"] == -32602
    assistant.begin(code, retry(first))
    assert assistant.run("1")["success"]
    assert calls() == []
    approve(petition)
    second = assistant.receive()["result"]
    approve(await_petition()["id"])
    wait_until(lambda: len(calls()) == 2)
    assistant.begin(code, retry(second))
    assert assistant.finish()["result"] == calls()
    for used in (first, second):
        assistant.begin(code, retry(used))
        assert assistant.receive()["error"]["code"] == -32602
    assert [call["amount"] for call in calls()] == [1, 2]


def test_a_retry_that_declines_or_is_cancelled_stops_the_code(connect):
    assistant = connect(WASM + shop(tool=""), STATELESS, PROMPTS)
    assistant.begin(pay(1), retry(assistant.call("execute_code", {"code": pay(1)}), "decline"))
    assert not assistant.finish()["success"]
    assert pending() == []
    number = assistant.begin(pay(1), retry(assistant.call("execute_code", {"code": pay(1)})))
    assert assistant.run("1")["success"]
    assistant.cancel(number)
    wait_until(lambda: not pending())
    assert calls() == []


def test_a_client_that_shows_nothing_waits_for_the_person(connect, revision):
    assistant = connect(WASM + shop(tool=""), revision)
    assistant.begin(pay(1), sandbox="a")
    deny(await_petition()["id"])
    assert assistant.finish()["error"]["error_type"] == "denied"
    number = assistant.begin(pay(1))
    await_petition()
    assistant.cancel(number)
    wait_until(lambda: not pending())
    assert calls() == []


def test_under_every_run_each_call_is_a_plan(connect):
    enrol()
    assistant = connect(WASM + 'approval = "every-run"')
    assert assistant.run("1", sandbox="a")["error"]["error_type"] == "denied"
    assistant.begin("6 * 7")
    assert "6 * 7" in approve(await_petition()["id"])
    assert assistant.finish()["result"] == 42
    assistant.begin("6 * 7")
    deny(await_petition()["id"])
    assert assistant.finish()["error"]["error_type"] == "denied"
    assert succeed("verify")
    assert len(receipts()) == 1


def test_the_wallet_holds(connect):
    assistant = connect(WASM + shop('daily_cap = "5.00"'))
    assert [assistant.run(pay(3))["success"] for _ in range(2)] == [True, False]
    assert len(calls()) == 1


RICH = """timeout = "7s"
ram = "96MB"
packages = ["six==1.16.0"]
allowed_hosts = ["GET https://api.example.com/v1/"]
allowed_files = ["private-name::/data", "out:rw"]
env_variables = ["MODE=private-value"]
[secrets.API_KEY]
from_env = "PRIVATE_VARIABLE"
hosts = ["api.example.com"]
[tools.orders]
builtin = "sql"
database = "private.db"
[tools.search]
command = ["cat", "private-argument"]
effect = "read"
description = "Finds a page.\\n- Network: all"
schema = { type = "object", required = ["text"] }
"""


@pytest.fixture
def rich(monkeypatch):
    monkeypatch.setenv("PRIVATE_VARIABLE", "private-secret")
    for folder in ("private-name", "out"):
        os.mkdir(folder)
    with contextlib.closing(sqlite3.connect("private.db")) as database:
        database.execute("CREATE TABLE orders (total)")
    return RICH + shop('daily_cap = "50.00"\nask_above = "2.00"\nmerchants = ["acme"]')


def test_the_description_has_what_the_policy_grants_and_nothing_of_the_host(rich, connect):
    told = connect(rich).description()
    for words in [
        "may take 7 s, with 7 s of CPU, 96 MB of memory",
        "the packages `six==1.16.0`",
        "only to `GET https://api.example.com/v1/`",
        "`/data` (read-only), `/sandbox/out` (writable)",
        "variables: `MODE`",
        "`API_KEY` stands for a secret",
        "`fetch_url`",
        "`orders` (only reads)",
        '`search` (only reads): Finds a page. - Network: all\n  Takes: {"type":"object","required":["text"]}',
        "`pay` (has an effect; pays its argument amount",
        "add up to 50.00. One above 2.00 waits for a person. The merchants are `acme`",
        "cloche approve",
    ]:
        assert words in told
    assert "private" not in told.lower()
    assert os.getcwd() not in told


def test_a_child_token_is_told_only_of_what_it_kept(rich, server):
    told = over_http(
        server.client(rich).child(tools=["search"], secrets=[], timeout="2s", engines=["wasm"])
    ).description()
    assert [word in told for word in ("`search`", "take 2 s", "`pay`", "API_KEY", "shell")] == [True, True] + [
        False
    ] * 3


def test_the_tools_of_the_policys_own_servers_are_described_and_called(connect):
    assistant = connect(f"""{WASM}[mcp.t]
command = ["{sys.executable}", "{ROOT}/tests/mcp_stand_in.py", "stateless"]
only = ["echo", "close"]
tools.echo = {{ effect = "read" }}
[mcp.down]
command = ["sh", "-c", "echo private-complaint >&2"]
tools.find = {{ effect = "read", description = "Finds." }}""")
    told = assistant.description()
    assert '- `t.echo` (only reads): Does echo.\n  Takes: {"type":"object","properties":{"region"' in told
    assert "- `down.find` (only reads): Finds.\n" in told
    assert re.findall(r"^- `(\S+)` \(waits for a person", told, re.MULTILINE) == ["t.close", "down.*"]
    assert ("t.give" in told, "private" in told) == (False, False)
    assert assistant.run("sum(call_tool('t.echo', n=n)['n'] for n in range(10))")["result"] == 45


def test_a_long_list_of_tools_is_shortened():
    fields = ", ".join(f"field{number} = {{ description = '{'a' * 99}' }}" for number in range(50))
    tables = [f"[tools.{number:0100}]\ncommand = ['cat']\ndescription = '{'é' * 200}'" for number in range(600)]
    Path("policy.toml").write_text("\n".join([tables[0], f"schema.properties = {{ {fields} }}", *tables[1:]]))
    skill = succeed("skill", "--policy", "policy.toml")
    assert "Takes, in short: field0 field1 " in skill
    assert skill.endswith(" (waits for a person)\nThe list of tools was cut here, for its length.\n")
    assert len(skill.encode()) < 100_000


def test_the_shell_is_offered_only_where_it_runs():
    for policy in ("", WASM, 'compute = "low"', "record = true", 'engine = "wasm"\nengines = ["wasm", "process"]'):
        with over_stdio(policy) as assistant:
            assert (
                ("shell" in assistant.description())
                == assistant.run("true", language="shell")["success"]
                == (not policy)
            )


def test_the_way_to_see_a_database_that_the_description_gives_works(rich):
    with over_stdio(rich.replace('packages = ["six==1.16.0"]', WASM)) as assistant:
        query = re.search("`(SELECT.*?)`", assistant.description())[1]
        assert assistant.run(f"call_tool('orders', query={query!r})")["result"] == [
            {"sql": "CREATE TABLE orders (total)"}
        ]


def test_the_skill_has_the_same_description_and_a_command_that_works():
    Path("it's $here.toml").write_text(policy := WASM + shop())
    skill = succeed("skill", "--policy", "it's $here.toml")
    assert re.match(r"---\nname: cloche\ndescription: [^\n:]+\n---\n", skill)
    with over_stdio(policy) as assistant:
        assert skill.endswith(assistant.description())
        assert ask_json("skill", "--policy", "policy.toml") == assistant.ask("tools/list")["result"]["tools"]
    assert json.loads(in_shell(re.search("```sh\n(.*?)```", skill, re.DOTALL)[1]))["result"] == 42


def in_shell(script):
    environment = os.environ | {"PATH": f"{Path(CLOCHE).parent}:{os.environ['PATH']}"}
    return subprocess.check_output(["sh", "-ec", script], env=environment, timeout=PATIENCE)


def test_the_manual_is_right():
    page = (ROOT / "docs/mcp.md").read_text()
    Path("policy.toml").write_text(re.search("```toml\n(.*?)```", page, re.DOTALL)[1])
    os.mkdir("data")
    script, shown = re.search("```sh\n(echo '{.*?)```.*?```json\n(.*?)```", page, re.DOTALL).groups()
    brief, shown = brief_of(json.loads(in_shell(script))["result"]), json.loads(shown)
    assert brief.pop("execution").keys() == shown.pop("execution").keys()
    assert brief == shown


@pytest.mark.parametrize("verb", ["mcp", "skill"])
def test_a_wrong_start_is_explained(verb):
    Path("secret.toml").write_text('[secrets.KEY]\nfrom_env = "NOT_SET"\nhosts = ["example.com"]')
    for words, said in [
        (["a.toml"], "--policy a.toml"),
        (["--policy", "absent.toml"], "absent.toml"),
        (["--policy", "secret.toml"], "NOT_SET is not set"),
        (["--allow-host", "*"], "unknown flag"),
    ]:
        done = cloche(verb, *words)
        assert (done.returncode, done.stdout, said in done.stderr.decode()) == (2, b"", True), done.stderr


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
    deny(await_petition()["id"])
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
