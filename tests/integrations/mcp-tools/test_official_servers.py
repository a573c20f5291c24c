import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from manual import blocks_under
from support import cloche, result

HERE = Path(__file__).parent
POLICY, SCRIPT = blocks_under("policy.md", "MCP servers as tools", r"\w+")
PATIENT = 'timeout = "90s"\n'


@pytest.fixture(params=["stdio", "http"])
def policy(request):
    """The page's, with the official Python server in it."""
    command = [sys.executable, str(HERE / "tracker.py")]

    def reaching(way):
        return PATIENT + POLICY.replace('command = ["tracker-mcp"]', PATIENT + way)

    if request.param == "stdio":
        yield reaching(f"command = {command}")
        return
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen([*command, str(listener.fileno())], pass_fds=[listener.fileno()]) as server,
    ):
        yield reaching(f'url = "http://127.0.0.1:{listener.getsockname()[1]}/mcp"')
        server.kill()


def test_the_pages_script(policy):
    assert result(SCRIPT, policy=policy) == 40


def test_the_newest_revision_is_agreed_and_errors_are_told(policy):
    code = """
def tried(**arguments):
    try: return call_tool("tracker.comment", **arguments)
    except Exception as problem: return str(problem)
[call_tool("tracker.revision"), tried(id=1, text="a"), tried(id=-1, text="a"), tried(id="x")]"""
    revision, count, refused, invalid = result(code, policy=policy + 'tools.revision.effect = "read"')
    assert (revision, count) == ({"result": "2026-07-28"}, {"result": 1})
    assert "there is no such issue" in refused
    assert "validation error" in invalid


def test_a_servers_own_word_that_a_tool_only_reads_is_not_taken(policy):
    Path("policy.toml").write_text('approval_timeout = "100ms"\n' + policy)
    done = cloche("run", "-c", "call_tool('tracker.wipe')", "--policy", "policy.toml", "--json")
    failure = json.loads(done.stdout)["error"]
    assert (failure["error_type"], "needs approval" in failure["message"]) == ("denied", True)


def test_the_typescript_reference_server():
    program = HERE / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    policy = f"""{PATIENT}[mcp.all]\ncommand = ["node", "{program}", "stdio"]\neffect = "read"\n{PATIENT}
only = ["echo", "get-tiny-image", "get-structured-content", "trigger-long-running-operation"]"""
    code = """Promise.all([
        callTool("all.echo", { message: "hé" }),
        callTool("all.get-tiny-image"),
        callTool("all.get-structured-content", { location: "Chicago" }),
        callTool("all.trigger-long-running-operation", { duration: 0.1, steps: 2 }),
    ])"""
    echo, blocks, weather, operation = result(code, "js", policy=policy)
    assert echo == "Echo: hé"
    assert "image/png" in [block.get("mimeType") for block in blocks]
    assert "temperature" in weather
    assert "completed" in operation
