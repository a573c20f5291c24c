"""Each program sends the placeholder, the site takes only the key, and the program gets the placeholder back."""

import os
from pathlib import Path

import pytest
import registries
from internet import NAME, SOCKET_NAME, UNLISTED

from support import result, run

ECHO = "POST of 5 bytes with {}\n"
BEARER = '"Authorization: Bearer $KEY"'


def at(internet, path):
    return [url + path for url in internet.urls]


@pytest.mark.parametrize(
    ("command", "path", "each"),
    [
        pytest.param(f"curl -sSL -d 12345 -H {BEARER}", "/moved", 1, id="curl"),
        pytest.param('curl -sS -d 12345 -u "agent:$KEY"', "/echo", 1, id="curl with Basic"),
        pytest.param(f"env -i curl -sS -d 12345 -H {BEARER}", "/echo", 1, id="curl without variables"),
        pytest.param(f"wget -qO- --post-data 12345 --header {BEARER}", "/moved", 1, id="wget"),
        pytest.param("python3 libraries.py", "/moved", 6, id="requests, httpx and aiohttp"),
        pytest.param("node post.mjs", "/echo", 2, id="Node"),
        pytest.param('env -i KEY="$KEY" node post.mjs', "/echo", 2, id="Node without variables"),
        pytest.param("java -XX:TieredStopAtLevel=1 Post.java", "/echo", 2, id="Java"),
    ],
)
def test_a_program_reaches_its_hosts_with_a_key_that_it_never_sees(internet, shell, command, path, each):
    placeholder, _, rest = shell(f"echo $KEY; {command} {' '.join(at(internet, path))}").partition("\n")
    assert rest == ECHO.format(placeholder) * each * len(internet.urls)


@pytest.mark.parametrize(
    ("command", "status"),
    [("curl -sS", 6), ("wget -O-", 4), ("node post.mjs", 1), ("git ls-remote", 128)],
)
def test_another_host_is_refused_and_named(internet, shell, command, status):
    assert f"--allow-host {UNLISTED}" in shell(f"{command} https://{UNLISTED}/", status=status)
    assert internet.visits == []


def test_the_real_host_is_verified_whatever_the_program_says(internet, shell, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate" in shell(f"curl -sk https://{NAME}/open/heard", status=56)
    assert internet.visits == []


def test_the_models_clients_get_each_event_as_it_is_sent(shell):
    assert shell("python3 stream.py") == "one two three" * 4


def test_websockets(shell):
    assert shell("python3 talk.py") == "welcome, Bearer the placeholder\nin fragments\n1000\n"


@pytest.mark.parametrize(
    ("command", "each"), [(f"curl -sS --http2 -d 12345 -H {BEARER}", 1), ("java -XX:TieredStopAtLevel=1 Post.java", 2)]
)
def test_an_offer_to_upgrade_to_http_2_is_passed_over(internet, shell, command, each):
    Path("policy.toml").write_text(internet.policy().replace("upstream_proxy", "# upstream_proxy"))
    placeholder, _, rest = shell(f"echo $KEY; {command}" + f" {internet.plain_url}/echo" * 2).partition("\n")
    assert rest == ECHO.format(placeholder) * each * 2


def test_many_requests_at_once(shell):
    client = f"""Promise.all(Array.from({{ length: 200 }}, () => fetch('https://{NAME}/open/heard')))
        .then((responses) => console.log(responses.filter((response) => response.ok).length))"""
    assert shell(f'node -e "{client}"') == "200\n"


def test_a_client_that_prefers_http_2_falls_back(shell):
    assert shell(f"curl -sS --http2 -w '%{{http_version}}' https://{NAME}/open/heard") == "1.1"


def test_a_client_that_insists_on_http_2_is_told_why_not(shell):
    client = f"require('http2').connect('https://{NAME}').request().end()"
    shown = shell(f'node -e "{client}"', status=1)
    assert "insists on HTTP/2" in shown
    assert f"--allow-host tcp://{NAME}:443" in shown


def test_through_a_tcp_entry_a_program_verifies_the_real_host_itself(internet, shell):
    Path("policy.toml").write_text(internet.policy(f"tcp://{UNLISTED}:443"))
    assert "issuer: CN=authority" in shell(f"curl -fsv https://{UNLISTED}/open/heard")


DENO = """import { input } from "cloche";
import https from "node:https";
import { text } from "node:stream/consumers";
const options = { method: "POST", headers: { Authorization: `Bearer ${process.env.KEY}` } };
const said = [];
for (const url of input) {
  said.push(await (await fetch(url, { ...options, body: "12345" })).text());
  said.push(await text(await new Promise((done, fail) => https.request(url, options, done).on("error", fail).end("12345"))));
}
const peer = new WebSocket("wss://SOCKET_NAME");
const greeting = await new Promise((done, fail) => Object.assign(peer, { onmessage: done, onerror: (e) => fail(e.error) }));
peer.close();
export default [process.env.KEY, said, greeting.data];
""".replace("SOCKET_NAME", SOCKET_NAME)


def test_deno(internet):
    fields = {"engine": "process", "policy": internet.policy(), "input": at(internet, "/echo")}
    placeholder, said, greeting = result(DENO, "js", **fields)
    assert (said, greeting) == ([ECHO.format(placeholder)] * 6, "welcome, stranger")


LIBRARIES = """import os, httpx, requests
headers = {"Authorization": f"Bearer {os.environ['KEY']}"}
said = [requests.post(URL + "/moved", b"12345", headers=headers).text]
said.append(httpx.post(URL + "/echo", content=b"12345", headers=headers).text)
async with httpx.AsyncClient() as client:
    said.append((await client.post(URL + "/echo", content=b"12345", headers=headers)).text)
    async with client.stream("POST", URL + "/v1/chat/completions", headers=headers) as response:
        heard = [(await client.get(URL + "/open/heard")).status_code async for line in response.aiter_lines() if "delta" in line]
with requests.post(URL + "/v1/chat/completions", headers=headers, stream=True) as response:
    heard += [requests.get(URL + "/open/heard").status_code for line in response.iter_lines() if b"delta" in line]
[os.environ["KEY"], said, heard]
""".replace("URL", repr(f"https://{NAME}"))


@pytest.mark.engines
def test_requests_and_httpx_as_packages(internet, tmp_path, monkeypatch):
    for path, (_, contents) in registries.pypi("requests", "httpx").items():
        if path.endswith(".whl"):
            Path(Path(path).name).write_bytes(contents)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name, value in {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path, "CLOCHE_CACHE": tmp_path / "cache"}.items():
        monkeypatch.setenv(name, str(value))
    envelope = run(LIBRARIES, policy=internet.policy(), packages=["requests", "httpx"], timeout="100s")
    assert envelope["success"], envelope["error"]
    placeholder, said, heard = envelope["result"]
    assert (said, heard) == ([ECHO.format(placeholder)] * 3, [200] * 6)
