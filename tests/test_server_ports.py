"""Exposed ports on a supervisor: the tunnel that a token opens, and the origin that a key opens."""

import contextlib
import dataclasses
import json
import socket
import subprocess
from urllib.parse import urlsplit

import pytest
from porting import SERVERS, digests, echoes, has_ended, rest_of

from authority import statement_of, succeed
from serving import Client, answer_on
from support import PATIENCE, cloche

POLICY = 'ports = ["8000-8009", 8010]\nbackground = true\n'
UPGRADE = {"Connection": "Upgrade", "Upgrade": "tcp"}
WEBSOCKET = {"Connection": "keep-alive, Upgrade", "Upgrade": "websocket"}

# It keeps all that each connection brings. A path in `canned` gets those bytes, and then an echo.
WEB = r"""
import http.server
heard, canned = [], {}
def web(line):
    data = b""
    while b"\r\n\r\n" not in data:
        data += line.recv(1 << 16) or 1 / 0
    heard.append(data.decode())
    line.sendall(canned.get(data.split()[1].decode(), "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nguest").encode())
    while data := line.recv(1 << 16):
        heard.append(data.decode())
        line.sendall(data)
class Mirror(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        self.send_response(200)
        self.end_headers()
        while size := int(self.rfile.readline(), 16):
            self.wfile.write(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
serve(8000, web); serve(8001, echo); serve(8002, digest); serve(8003, lambda line: Mirror(line, ("", 0), None)); None
"""


@dataclasses.dataclass
class Page:
    """An exposed port, and a visitor who has no token."""

    visitor: Client
    url: str
    key: str
    link: str

    def send(self, path="/", headers=None, method="GET", body=None):
        return self.visitor.send(method, path, body, {"Host": urlsplit(self.url).netloc} | (headers or {}))

    def get(self, path="/", headers=None):
        with self.send(path, headers) as line:
            return answer_on(line)

    @property
    def keyed(self):
        return {"Cloche-Key": self.key}


def open_box(client):
    box = client.open(engine="process", background=True)
    assert client.run(SERVERS + WEB, box)["success"]
    return box


def expose(client, box, port=8000):
    said = client.post(f"{box}/ports", {"port": port}).expect(200)
    return Page(Client(client.server), said["url"], said["key"], said["link"])


def head_on(line):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += line.recv(1) or pytest.fail(f"it ended after {head}")
    return head.decode()


def tunnel(client, box, port):
    line = client.send("GET", f"{box}/ports/{port}", headers=UPGRADE)
    assert head_on(line).startswith("HTTP/1.1 101 ")
    return line


def heard(client, box):
    return client.run("heard", box)["result"]


@pytest.fixture
def client(server):
    return server.client(POLICY)


@pytest.fixture
def box(client):
    return open_box(client)


def test_a_token_exposes_only_the_ports_that_its_policy_lists(server, client, box):
    def status(holder, at, port):
        return holder.post(f"{at}/ports", {"port": port, "timeout": "0s"}).status

    assert [status(client, box, port) for port in (8000, 8010, 8011, 0)] == [200, 504, 403, 400]
    unlisted = server.client()
    assert status(unlisted, box, 8000) == 404
    assert status(unlisted, unlisted.open(engine="process"), 8000) == 403
    assert unlisted.post("/v1/sandboxes", {"ports": [8000]}).refusal == (403, "denied")
    assert status(client, client.open(engine="process", ports=[8001]), 8000) == 403
    for wider in ([8011], ["7999-8000"], [8000, "8009-8011"]):
        assert client.post("/v1/sandboxes", {"ports": wider}).refusal == (403, "denied")
        assert client.post("/v1/tokens", {"policy": {"ports": wider}}).refusal == (403, "denied")
    child = client.child(policy={"ports": ["8005-8010"]})
    grandchild = child.child()
    assert child.post("/v1/tokens", {"policy": {"ports": [8000]}}).refusal == (403, "denied")
    at = grandchild.open(engine="process")
    assert [status(grandchild, at, port) for port in (8000, 8005)] == [403, 504]
    assert "8005-8010" in succeed("token", "explain", grandchild.token_id)
    assert client.post("/v1/plans", {"code": "1"}).status == 201


def test_a_tunnel_is_for_a_token_that_sees_the_sandbox_and_an_exposure_has_a_receipt(server, client, box):
    assert client.get(f"{box}/ports/8002", headers=UPGRADE).refusal == (404, "not_found")
    answer = client.post(f"{box}/ports", {"port": 8002})
    receipt = client.get(f"/v1/runs/{answer.headers['Cloche-Run-Id']}/receipt").expect(200)
    operation = statement_of(receipt)["predicate"]["operation"]
    assert operation == {"kind": "expose", "sandbox": box.rpartition("/")[2], "port": 8002}
    assert answer.json["key"] not in json.dumps(client.get(f"/v1/runs/{answer.headers['Cloche-Run-Id']}").json)
    assert client.get(f"{box}/ports/8002").status == 426
    for stranger, status in [(Client(server), 401), (Client(server, answer.json["key"]), 401), (client.child(), 404)]:
        assert stranger.get(f"{box}/ports/8002", headers=UPGRADE).status == status
    with tunnel(client, box, 8002) as line:
        assert digests(line, bytes(range(256)) * 4096)
    expose(client, box, 8001)
    with server.connect() as line:
        line.sendall(client.encode("GET", f"{box}/ports/8001", headers=UPGRADE) + b"early")
        head_on(line)
        assert line.recv(5) == b"early"


def test_a_page_needs_its_own_ports_key(client, box):
    page, other_port, other_box = expose(client, box), expose(client, box, 8001), expose(client, open_box(client))
    assert expose(client, box) == page
    assert len({urlsplit(each.url).hostname for each in (page, other_port, other_box)} - {"localhost"}) == 3
    unknown = dataclasses.replace(page, url=page.url.replace(box[-32:], "0" * 32)).get("/", page.keyed)
    for wrong in ("", page.key[:-1], page.key + "0", other_port.key, other_box.key, client.token):
        for answer in (
            page.get("/", {"Cloche-Key": wrong}),
            page.get("/", {"Cookie": f"cloche_key={wrong}"}),
            page.get("/", {"Authorization": f"Bearer {wrong}"} | WEBSOCKET),
            page.get(f"/?cloche_key={wrong}"),
        ):
            assert (answer.status, answer.body, answer.headers["Set-Cookie"]) == (401, unknown.body, None)
    rebound = dataclasses.replace(page, url=page.url.replace(".localhost", ".example.test"))
    assert rebound.get("/", page.keyed).refusal == (403, "denied")
    assert heard(client, box) == []
    assert page.get("/", page.keyed).body == b"guest"
    client.delete(f"{box}/ports/8000").expect(204)
    assert page.get("/", page.keyed).status == 401
    assert expose(client, box).key != page.key


def test_a_page_shares_no_origin_with_the_api_the_console_or_another_page(client, box):
    page, other = expose(client, box), expose(client, box, 8001)
    bearer = {"Authorization": f"Bearer {client.token}"}
    for path in ("/v1/sandboxes", "/v1/health", "/console/", "/console/api/session", "/sandboxes", "/metrics"):
        assert page.get(path, bearer).status == 401
        assert page.get(path, bearer | page.keyed).body == b"guest"
    for path in ("/v1/sandboxes", "/console/api/session"):
        assert client.get(path, headers={"Origin": page.url}).refusal == (403, "denied")

    answer = page.get(f"/a?b=1&cloche_key={page.key}&c")
    assert (answer.status, answer.headers["Location"]) == (307, f"{page.url}/a?b=1&c")
    assert answer.headers["Set-Cookie"] == f"cloche_key={page.key}; Path=/; HttpOnly; SameSite=Strict"
    answer = page.get(f"//a?cloche_key={page.key}", {"Sec-Fetch-Site": "cross-site"})
    assert (answer.status, answer.headers["Location"]) == (307, f"{page.url}//a")
    once = answer.headers.get_all("Set-Cookie")[1].partition(";")[0]
    answer = page.get("//a", {"Sec-Fetch-Site": "cross-site", "Cookie": once})
    assert (answer.status, answer.headers["Refresh"], answer.body) == (200, f"0; url={page.url}//a", b"")
    assert answer.headers["Set-Cookie"] == "cloche_key_once=; Path=/; HttpOnly; Max-Age=0"
    cookie = {"Cookie": f"cloche_key=planted; cloche_key={page.key}"}
    for own in ({}, {"Origin": page.url}, {"Sec-Fetch-Site": "same-origin"}, {"Sec-Fetch-Site": "none"}):
        assert page.get("/", cookie | own).body == b"guest"
    for foreign in ({"Origin": other.url} | WEBSOCKET, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert page.get("/", cookie | foreign).refusal == (403, "denied")
    assert page.get("/worker.js", cookie | {"Service-Worker": "script"}).refusal == (403, "denied")


def test_no_credential_reaches_the_guest_even_behind_another_request(client, box):
    page = expose(client, box)
    session = "console_" + "a" * 64
    headers = {
        "Cookie": f"mine=1; cloche_key={page.key}; other={session}; last=2",
        "Authorization": f"Bearer {client.token}",
        "Referer": page.link,
        "X-Own": "kept",
        "Connection": "keep-alive, Upgrade",
        "Upgrade": "h2c",
    }
    assert page.get("/", headers | page.keyed).body == b"guest"
    assert page.get("/", page.keyed | {"Authorization": "Bearer the-apps-own"}).body == b"guest"
    assert page.get(f"/?token={client.token}", page.keyed).status == 400
    host = {"Host": urlsplit(page.url).netloc}
    second = client.encode("GET", "/second", headers=host | page.keyed)
    for method, body, more in [("GET", None, {}), ("GET", None, WEBSOCKET), ("POST", b"body", {})]:
        with client.server.connect() as line:
            line.sendall(page.visitor.encode(method, "/", body, host | page.keyed | more) + second)
            answer = answer_on(line)
            assert (answer.body, answer.headers.get_all("Connection")) == (b"guest", ["close"])
            line.sendall(second)
            line.shutdown(socket.SHUT_WR)
            assert has_ended(line)
    said = "".join(heard(client, box))
    assert "Cookie: mine=1; last=2\r\nX-Own: kept\r\nConnection: close\r\n\r\n" in said
    assert "the-apps-own" in said
    assert [text for text in (page.key, client.token, session, "/second", "h2c") if text in said] == []


def test_a_guests_answer_is_held_to_its_own_request_and_origin(client, box):
    page = expose(client, box)
    wide = "Set-Cookie: cloche_key=x; Domain=localhost\r\nClear-Site-Data: *\r\nX-Accel-Redirect: /console/\r\n"
    canned = {
        "/wide": f"HTTP/1.1 204 OK\r\n{wide}Connection: keep-alive\r\nSet-Cookie: mine=1\r\n\r\n",
        "/early": "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 404 Gone\r\n\r\ndata: 1\n\n",
        "/socket": "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\nfirst",
        "/junk": "SSH-2.0\r\n\r\n",
        "/endless": "HTTP/1.1 200 OK\r\nA: " + "a" * 40_000,
    }
    client.run(f"canned.update({canned!r})", box)
    expected = {"Set-Cookie": "mine=1", "Cache-Control": "private", "Connection": "close"}
    assert page.get("/wide", page.keyed).headers.items() == list(expected.items())
    with page.send("/early", page.keyed) as line:
        assert [head_on(line)[:12], head_on(line)[:12]] == ["HTTP/1.1 103", "HTTP/1.1 404"]
        assert line.recv(9, socket.MSG_WAITALL) == b"data: 1\n\n"
    for path in ("/socket", "/junk", "/endless"):
        assert page.get(path, page.keyed).refusal == (502, "unavailable")
    with page.send("/socket", page.keyed | WEBSOCKET) as line:
        assert "\r\nUpgrade: websocket\r\n" in head_on(line)
        assert line.recv(5) == b"first"
        assert echoes(line)
    mirror = expose(client, box, 8003)
    with mirror.send("/", mirror.keyed | {"Transfer-Encoding": "chunked"}, "POST") as line:
        assert head_on(line).startswith("HTTP/1.1 200 ")
        for piece in (b"streamed", b"both ways"):
            line.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
            assert line.recv(len(piece)) == piece
        line.sendall(b"0\r\nTrailer: dropped\r\n\r\n")
        assert rest_of(line) == b""


@pytest.mark.parametrize("ending", ["revoke", "close", "unexpose"])
def test_tunnels_end_with_their_token_sandbox_or_port(client, ending):
    child = client.child()
    box = open_box(child)
    page = expose(child, box)
    child.run("canned['/'] = 'HTTP/1.1 101 OK\\r\\n\\r\\n'", box)
    with page.send("/", page.keyed | WEBSOCKET) as websocket, tunnel(client, box, 8000) as raw:
        head_on(websocket)
        assert echoes(websocket)
        path = {"revoke": f"/v1/tokens/{child.token_id}", "close": box, "unexpose": f"{box}/ports/8000"}[ending]
        assert client.delete(path).status in (200, 204)
        assert page.get("/", page.keyed).status == 401
        assert has_ended(websocket)
        assert has_ended(raw)


def test_tunnels_are_bounded_and_take_no_run_slot(start_server):
    server = start_server("--jobs", "1", "--max-connections", "16", "--share", "50")
    client, other = server.client(POLICY), server.client(POLICY)
    box = open_box(client)
    page = expose(client, box, 8001)
    with contextlib.ExitStack() as stack:
        lines = [stack.enter_context(tunnel(client, box, 8001)) for _ in range(4)]
        assert client.get(f"{box}/ports/8001", headers=UPGRADE).refusal == (429, "busy")
        assert page.get("/", page.keyed).refusal == (429, "busy")
        assert client.run("1", box)["success"]
        assert all(map(echoes, lines))
        other_box = open_box(other)
        expose(other, other_box, 8001)
        assert echoes(stack.enter_context(tunnel(other, other_box, 8001)))


def test_curl_follows_the_link(client, box):
    link = expose(client, box).link
    assert urlsplit(link).port == urlsplit(client.server.address).port
    command = ["curl", "--silent", "--noproxy", "*", "--location", "--cookie", "", link]
    assert subprocess.check_output(command, timeout=PATIENCE) == b"guest"


def test_a_remote_client_gets_a_url_only_from_ports_url(start_server, client, box):
    assert client.post(f"{box}/ports", {"port": 8000}, headers={"Host": "192.0.2.1"}).expect(200)["url"] is None
    for bad in ("example.test", "https://example.test", "https://*.example.test/", "https://*."):
        assert b"--ports-url must be" in cloche("serve", "--ports-url", bad).stderr
    client = start_server("--ports-url", "https://*.example.test", listen="./socket").client(POLICY)
    box = open_box(client)
    page = expose(client, box)
    assert page.url == f"https://8000-{box[-32:]}.example.test"
    cookie = page.get(f"/?cloche_key={page.key}").headers["Set-Cookie"]
    assert cookie == f"__Host-cloche_key={page.key}; Path=/; HttpOnly; SameSite=Strict; Secure"
    assert page.get("/v1/health", {"Cookie": cookie.partition(";")[0]}).body == b"guest"
