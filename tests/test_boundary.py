"""What a token's holder cannot gain by narrowing, by copying a sandbox, or by the shape of a request."""

import contextlib
import json
import os
import time
from pathlib import Path

import pytest

from authority import ask_json, calls, pay, shop, succeed
from serving import answer_on
from support import cloche, descendants, error, is_gone, run, status_of, wait_until

MEGABYTE = 2**20
SECRET = "sk-0123456789abcdef"


@pytest.fixture
def keeper(start_server, site):
    policy = f"""
    allowed_hosts = ["{site.host}"]
    env_variables = ["KEY"]
    secrets.KEY = {{ from_env = "KEY", hosts = ["{site.host}"] }}
    tools.debug = {{ command = ["sh", "-c", 'printf "\\"%s\\"" "$KEY"'], effect = "read", env_variables = ["KEY"] }}
    """
    return start_server(env=os.environ | {"KEY": SECRET}).client(policy)


def test_a_child_that_drops_a_secret_sees_no_more_of_it(keeper, site):
    site.pages["/log"] = "text/plain", SECRET.encode()
    code = f"""import os, urllib.request as web
[os.environ.get("KEY"), call_tool("debug")[::-1], web.urlopen("{site.url}/log").read().decode()[::-1]]"""
    placeholder = keeper.run(code)["result"][0]
    child = keeper.child(secrets=[])
    for client in child, child.child(), child.child(secrets=[]):
        assert client.run(code)["result"] == [None, placeholder[::-1], placeholder[::-1]]
        assert client.run(code, env_variables=["KEY"])["result"][0] is None
    child.post("/v1/plans", {"code": "1"}).expect(201)
    assert SECRET not in succeed("approve", "--list", "--json")
    assert ask_json("approve", "--list")[0]["subject"]["grants"]["secrets"] == []


def test_a_dropped_secret_cannot_be_used_or_taken_back(keeper, site):
    placeholder = keeper.run("import os; os.environ['KEY']")["result"]
    code = f"import urllib.request as w; w.urlopen(w.Request('{site.url}', None, {{'Authorization': '{placeholder}'}}))"
    child = keeper.child(secrets=[], env_variables=[])
    assert (child.run(code)["error"]["error_type"], site.visits) == ("denied", [])
    assert child.post("/v1/runs", {"code": "1", "env_variables": ["KEY"]}).refusal == (403, "denied")
    for secrets in ["KEY"], {"KEY": {}}, {"KEY": {"withheld": False}}:
        assert child.post("/v1/tokens", {"secrets": secrets}).refusal == (403, "denied")
    assert "KEY" not in succeed("token", "explain", child.token_id)
    assert keeper.child(secrets=["KEY"]).run(code)["success"]
    assert site.visits[0]["headers"]["authorization"] == SECRET


@pytest.mark.parametrize("host", ["localhost..", "127.0.0.1..:8080", "*.example.com.."])
def test_a_plan_cannot_turn_a_public_name_into_a_private_one(server, host):
    client = server.client('allowed_hosts = ["*"]')
    assert client.post("/v1/plans", {"code": "1", "allowed_hosts": [host]}).refusal == (400, "invalid_request")


def when_copied(statement):
    """Python that runs the statement whenever its sandbox is copied, on either engine."""
    return f"""import os, sys, time, urllib.request as web
def hook(*_):
    try: {statement}
    except Exception: pass
if "cloche._wasi" in sys.modules:
    sys.modules["cloche._wasi"]._reseed = hook
else:
    from cloche._native import copying, link
    copying._check_alone = lambda: (link.line.resume(), hook(), link.line.suspend())"""


@pytest.mark.engines
def test_no_tool_or_host_is_reached_while_a_sandbox_is_copied(server, site, engine):
    client = server.client(f'allowed_hosts = ["{site.host}"]\n{shop()}')
    for statement in pay(1), f"web.urlopen('{site.url}')":
        box = client.open(engine=engine)
        assert client.run(when_copied(statement), box)["success"]
        twin = "/v1/sandboxes/" + client.post(f"{box}/fork").expect(201)["sandbox_id"]
        assert (calls(), site.visits) == ([], [])
    assert client.run(pay(1), twin)["success"]


@pytest.mark.engines
def test_revoking_stops_code_that_holds_up_a_copy(server, engine):
    os.mkdir("out")
    client = server.client('allowed_files = ["out:rw"]')
    box = client.open(engine=engine)
    stall = "open('/sandbox/out/began', 'w').close(); time.sleep(1000)"
    assert client.run(when_copied(stall), box)["success"]
    with client.send("POST", f"{box}/fork") as connection:
        wait_until(Path("out/began").exists)
        began = time.monotonic()
        succeed("token", "revoke", client.token)
        assert answer_on(connection).refusal in [(401, "unauthorized"), (410, "sandbox_gone")]
    assert time.monotonic() - began < 30
    wait_until(lambda: all(map(is_gone, server.workers())))


def test_naming_a_variable_many_times_does_not_multiply_it(server):
    child = server.client().child(env_variables=["A=" + "x" * 60_000])
    assert child.run("import os; len(os.environ['A'])", env_variables=["A", "A"])["result"] == 60_000
    for names in ["A"] * 100, ["B="] * 1001:
        assert child.post("/v1/runs", {"code": "1", "env_variables": names}).refusal == (400, "invalid_request")
        assert "env_variables" in child.post("/v1/tokens", {"env_variables": names}).expect(400)["error"]["message"]
    code = "from cloche import task\ntask('t', env_variables=['A'] * 100)(lambda: 1)().error.message"
    assert "limit of 1 MB" in child.run(code)["result"]


def test_variables_are_bounded_with_the_callers_values(monkeypatch):
    monkeypatch.setenv("A", "x" * 60_000)
    assert "limit of 1 MB" in error("1", env_variables=["A"] * 100)["message"]
    assert run("1", env_variables=[f"{n:03}=" + "x" * 1044 for n in range(1000)])["success"]


def resident(server):
    """The private memory of the server and all its processes."""
    total = 0
    for pid in server.process.pid, *descendants(server.process.pid):
        with contextlib.suppress(OSError, KeyError):
            total += int(status_of(pid)["RssAnon"].split()[0]) * 1024
    return total


@pytest.mark.resources
@pytest.mark.engines
@pytest.mark.parametrize("field", ["id", "stdin"])
def test_a_sandbox_is_charged_for_the_settings_that_it_keeps(server, engine, field):
    client = server.client(f'engine = "{engine}"')
    client.delete(client.open())
    before = resident(server)
    boxes = [client.open(**{field: "x" * 40 * MEGABYTE}) for _ in range(3)]
    for box, code in zip(boxes, ["1", "import os; os._exit(0)"], strict=False):
        client.run(code, box)
    client.put(f"{boxes[0]}/files/a", b"a").expect(204)
    wait_until(lambda: resident(server) - before < client.metric("memory_bytes") + 60 * MEGABYTE)
    for box in boxes:
        client.delete(box)
    assert client.metric("memory_bytes") == 0


@pytest.mark.resources
@pytest.mark.engines
def test_a_paused_sandbox_keeps_nothing_of_a_large_call(server, engine):
    client = server.client(f'engine = "{engine}"')
    box, large = client.open(), "x" * 40 * MEGABYTE
    most = resident(server) + 20 * MEGABYTE
    for step in (
        lambda: client.put(f"{box}/files/a", large.encode()).expect(204),
        lambda: client.get(f"{box}/files/a"),
        lambda: client.run("import os; os.renames('a', 'output/b'); open('output/b', 'a').write('x')", box),
        lambda: client.run("os.remove('output/b')", box, stdin=large),
        lambda: client.run("os.remove('a')", box, files={"a": large}),
    ):
        step()
        wait_until(lambda: resident(server) - client.metric("memory_bytes") < most)


@pytest.mark.parametrize("twin", ["payload", "Payload", "signatures", "\u017fignatures", "payloadType"])
def test_a_receipt_that_two_readers_could_take_differently_does_not_verify(twin):
    run("1", policy=shop())
    receipt = succeed("verify", "--export").strip()
    assert cloche("verify", "-", stdin=receipt).returncode == 0
    assert cloche("verify", "-", stdin=f'{receipt[:-1]},{json.dumps(twin)}:"e30="}}').returncode == 1


@pytest.mark.parametrize("twin", ["KOPEKS", "kopek\u017f", "\u212aopeks", "kopeks\0"])
def test_a_payment_names_its_amount_once_in_any_case(twin):
    policy = shop("max_per_tx = 5").replace('amount = "amount"', 'amount = "kopeks"')
    arguments = {"kopeks": 1, twin: 1000, "merchant": "acme"}
    assert (error(f"call_tool('pay', {arguments!r})", policy=policy)["error_type"], calls()) == ("denied", [])


def test_a_wallet_without_a_cap_can_always_be_added_up():
    run(f"for _ in range(10): {pay(10**10)}", policy=shop(""))
    assert ask_json("wallet")[0]["spent"] == f"{len(calls()) * 10**10}.00"


def test_a_failed_mount_does_not_tell_a_token_where_its_folder_is(server, tmp_path):
    os.makedirs("hideout/data/inner")
    Path("hideout/data/file").touch()
    os.symlink("inner", "hideout/data/link")
    client = server.client('allowed_files = ["hideout/data::data:rw"]')
    task = "from cloche import task\n@task(allowed_files=['data/none'])\ndef main(): 1"
    for code, mounts, said in [
        ("1", ["data/none"], "cannot mount /sandbox/data/none"),
        ("1", ["data/file"], "Not a directory"),
        ("1", ["data/link"], "/sandbox/data/link is reached by a link"),
        ("1", ["data:rw", "data/inner"], "holds the read-only one of /sandbox/data/inner"),
        (task, ["data"], "cannot mount /sandbox/data/none"),
    ]:
        answer = client.post("/v1/runs", {"code": code, "engine": "process", "allowed_files": mounts}).body.decode()
        assert said in answer
        assert [path for path in (str(tmp_path), "hideout") if path in answer] == []
    assert "hideout/data/none" in error("1", allowed_files=["hideout/data/none::data"])["message"]


def test_an_engine_that_refuses_a_mount_does_not_tell_a_token_either(server):
    failure = server.client('allowed_files = ["/sys/kernel::k"]').post("/v1/runs", {"code": "1", "engine": "process"})
    assert "the mount of /sandbox/k would show" in failure.json["error"]["message"]
