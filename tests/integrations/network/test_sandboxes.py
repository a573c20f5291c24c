"""Live sandboxes, and the vm engine, whose image has Python, Deno and bash."""

import hashlib

import pytest
import registries
from internet import NAME, UNLISTED
from machines import VM

import cloche
from support import error, result, run

ECHO = "POST of 5 bytes with {}\n"
URL = f"https://{NAME}"
PYTHON = f"""import hashlib, os, urllib.request as web
def post(path): return web.urlopen(web.Request("{URL}" + path, b"12345", {{"Authorization": "Bearer " + os.environ["KEY"]}}))
print(post("/echo").read().decode().replace(os.environ["KEY"], "the placeholder"), end="")
print([web.urlopen("{URL}/open/heard").status for line in post("/v1/chat/completions") if b"delta" in line])
print(hashlib.sha256(web.urlopen("{URL}/open/ballast").read()).hexdigest())
"""
JAVASCRIPT = f"""(await (await fetch("{URL}/echo", {{ method: "POST", body: "12345",
    headers: {{ Authorization: `Bearer ${{process.env.KEY}}` }} }})).text()).replace(process.env.KEY, "the placeholder")"""


@pytest.fixture
def printed(internet):
    """What PYTHON prints."""
    internet.files["/open/ballast"] = registries.BINARY, registries.BALLAST
    return f"{ECHO.format('the placeholder')}[200, 200, 200]\n{hashlib.sha256(registries.BALLAST).hexdigest()}\n"


@pytest.fixture(params=["process", "vm"])
def fields(request):
    if request.param == "process":
        return {"engine": "process", "timeout": "100s"}
    request.getfixturevalue("machine")
    return VM | {"timeout": "100s", "cpu": "100s"}


def test_a_run(internet, fields, printed):
    envelope = run(PYTHON, policy=internet.policy(), **fields)
    assert (envelope["error"], envelope["stdout"]) == (None, printed)
    assert len(envelope["execution"]["host_requests"]) == 6


def test_a_live_sandbox(internet, fields, printed):
    with cloche.Sandbox(policy="policy.toml", **fields) as box:
        assert box.exec(["python3", "-c", PYTHON]).stdout == printed
        assert box.run(PYTHON).stdout == printed
        refused = box.exec(["python3", "-c", PYTHON.replace(NAME, UNLISTED)])
    assert UNLISTED in str(refused.execution.denials)
    assert UNLISTED not in str(internet.visits)


def test_deno_in_a_run(internet, fields):
    code = f"""const https = await import("node:https");
const response = await new Promise((done, fail) => https.get("{URL}/open/heard", done).on("error", fail));
[response.resume().statusCode, {JAVASCRIPT}]"""
    assert result(code, "js", policy=internet.policy(), **fields) == [200, ECHO.format("the placeholder")]


def test_deno_without_hosts_is_told_how_to_get_one(fields):
    refusal = error(JAVASCRIPT, "js", **fields)
    assert (refusal["error_type"], refusal["hint"]) == ("denied", f"allow it with --allow-host {NAME}")


def test_deno_in_a_live_sandbox(fields):
    with cloche.Sandbox(policy="policy.toml", language="js", **fields) as box:
        assert [box.run(JAVASCRIPT).result for _ in range(2)] == [ECHO.format("the placeholder")] * 2


def test_python_clients_trust_an_authority_that_comes_after_them(internet):
    url = f"{internet.urls[1]}/open/heard"
    made = """import ssl, urllib.request as web, aiohttp, certifi, httpx
clients = [httpx.Client(), httpx.Client(verify=ssl.create_default_context(cafile=certifi.where()))]
opener = web.build_opener(web.HTTPSHandler(context=ssl.create_default_context()))"""
    used = f"""async with aiohttp.ClientSession() as session, session.get("{url}") as response:
    statuses = [response.status, opener.open("{url}").status]
statuses + [client.get("{url}").status_code for client in clients]"""
    with cloche.Sandbox(engine="process", timeout="100s") as box:
        box.run(made).check()
        assert box.run(used, allowed_hosts=internet.hosts).check().result == [200] * 4


def test_programs_in_a_live_sandbox(internet):
    internet.files = registries.python_index()
    with cloche.Sandbox(policy="policy.toml", engine="process", timeout="100s") as box:
        done = box.exec(f'uv pip install -q --target . --index-url "https://agent:$KEY@{NAME}/simple" greeter')
        assert (done.execution.exit_code, done.stderr) == (0, "")
        assert box.run("import greeter; greeter.HELLO").result == "hello from a wheel"
        done = box.exec(f'echo $KEY; curl -sS -d 12345 -u "agent:$KEY" {URL}/echo')
    placeholder, _, rest = done.stdout.partition("\n")
    assert rest == ECHO.format(placeholder)
