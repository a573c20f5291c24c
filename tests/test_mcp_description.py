"""What a model and a person are told: the description, `cloche skill` and the manual."""

import contextlib
import json
import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from assistants import WASM, brief_of, over_http, over_stdio
from authority import ask_json, shop, succeed
from support import PATIENCE, ROOT, Caller, cloche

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


def test_the_description_has_what_the_policy_grants_and_nothing_of_the_host(rich, assistant_for):
    told = assistant_for(rich).description()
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


def test_the_tools_of_the_policys_own_servers_are_described_and_called(assistant_for):
    assistant = assistant_for(f"""{WASM}[mcp.t]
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
    environment = os.environ | {"PATH": f"{Path(Caller.program).parent}:{os.environ['PATH']}"}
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
