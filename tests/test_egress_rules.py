"""The rules of the egress helper, against a guest that writes its own HTTP and hosts that are careless."""

import base64
import contextlib
import json
import os
import signal
import socketserver
from pathlib import Path

import pytest

import authority
from sites import Pages
from support import PATIENCE, ask, descendants, is_gone, run, started, status_of, wait_until

RAW = """import socket
def connect(host):
    return socket.create_connection(host.split(":"))
def say(host, text):
    "All that comes back, until the connection closes."
    with connect(host) as line:
        line.sendall(text.encode("latin-1"))
        return line.makefile("rb").read().decode("latin-1")
"""
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\n"


def request(line, headers="Connection: close\r\n", body=""):
    return f"{line} HTTP/1.1\r\n{headers}" + f"Content-Length: {len(body)}\r\n" * bool(body) + f"\r\n{body}"


def say(site, *texts, **fields):
    envelope = run(RAW + f"[say({site.host!r}, text) for text in {texts!r}]", engine="process", **fields)
    assert envelope["success"], envelope["error"]
    return envelope


def statuses(envelope):
    return [int(answer.split()[1]) for answer in envelope["result"]]


def helper_of(process):
    (pid,) = [pid for pid in descendants(process.pid) if name_of(pid) == "cloche-egress"]
    return pid


def name_of(pid):
    with contextlib.suppress(OSError):
        return status_of(pid)["Name"]


class Careless(Pages):
    """It reads no body, as many servers do not for a GET. /socket becomes a WebSocket, and closes that."""

    def answer(self):
        self.server.visits.append(f"{self.command} {self.path}")
        if self.path == "/socket":
            self.close_connection = True
            self.wfile.write(f"HTTP/1.1 101 Switching\r\n{UPGRADE}\r\n".encode())
        else:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    do_GET = do_HEAD = do_DELETE = answer


class Gated(Pages):
    """/gate is answered once the test opens it."""

    def answer(self):
        if self.path == "/gate":
            self.server.visits.append({"path": "waiting"})
            self.server.closing.wait(PATIENCE)
        super().answer()

    do_GET = do_POST = answer


def paths(site):
    return [visit["path"] for visit in site.visits]


def test_no_spelling_of_a_path_climbs_out_of_its_entry(site):
    climbs = ["/v1/../x", "/v1/%2E./x", "/v1/a%2F..%2F..%2Fx", "/v1/..;/x", "/v1/.\t./x", "/v1/.\f./x", "/v1x", "//v1/"]
    climbs += ["/v1/%c0%ae%c0%ae/x", "/v1/%u002e%u002e/x"]
    texts = [request(f"GET {path}") for path in [*climbs, f"{site.url}/x", "/v1/@a%2Fb"]]
    assert statuses(say(site, *texts, allowed_hosts=[f"{site.host}/v1/"])) == [403] * (len(climbs) + 1) + [200]
    assert paths(site) == ["/v1/@a%2Fb"]


def test_a_body_that_a_host_does_not_read_is_no_second_request(site):
    site.RequestHandlerClass, site.daemon_threads = Careless, False
    texts = [request(f"{method} /a", body=request("DELETE /all")) for method in ("GET", "HEAD")]
    say(site, *texts, allowed_hosts=[f"GET {site.host}", f"HEAD {site.host}"])
    site.server_close()
    assert site.visits == ["GET /a", "HEAD /a"]


def test_a_websocket_is_no_get(site):
    site.RequestHandlerClass = Careless
    handshake = request("GET /socket", UPGRADE)
    refused = say(site, handshake, allowed_hosts=[f"GET {site.host}"])
    assert (statuses(refused), site.visits) == ([403], [])
    assert f"WEBSOCKET {site.url}/socket was refused" in refused["result"][0]
    for entry in (f"{site.host}/socket", f"WEBSOCKET {site.host}"):
        assert statuses(say(site, handshake, allowed_hosts=[entry])) == [101]


def test_a_run_that_has_opened_a_websocket_is_not_tried_again(site):
    site.RequestHandlerClass = Careless
    code = RAW + f"say({site.host!r}, {request('GET /socket', UPGRADE)!r}); 1 / 0"
    envelope = run(code, engine="process", allowed_hosts=[site.host], max_retries=2)
    assert (envelope["error"]["error_type"], site.visits) == ("task_error", ["GET /socket"])


class Complaining(socketserver.StreamRequestHandler):
    """A proxy that reaches nothing, and whose error page quotes the request."""

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.visits.append(head.decode())
        quoted = head.replace(b"\r\n", b" ")
        self.wfile.write(b"HTTP/1.1 502 No\r\nX-Request: %s\r\nConnection: close\r\n\r\n%s" % (quoted, head))


@pytest.mark.engines
def test_a_proxys_error_page_does_not_show_its_password(site, other):
    other.RequestHandlerClass = Complaining
    sent = base64.b64encode(b"operator:correct horse").decode()
    policy = f'upstream_proxy = "http://operator:correct%20horse@{other.host}"\nallowed_hosts = ["{site.host}"]'
    code = f"""import urllib.request as web
try: web.urlopen("{site.url}")
except web.HTTPError as page: seen = [page.headers["X-Request"], page.read().decode()]
seen"""
    seen = run(code, policy=policy)["result"]
    assert f"Proxy-Authorization: Basic {sent}" in other.visits[0]
    assert [("Proxy-Authorization" in text, sent in text) for text in seen] == [(True, False)] * 2


def peak_kilobytes(pid):
    return int(status_of(pid)["VmHWM"].split()[0])


def test_requests_that_are_sent_ahead_do_not_pile_up_in_the_helper(server, site):
    site.pages["/"] = ("text/plain", b"")
    holder = server.client(f'allowed_hosts = ["{site.host}"]\nrequests_per_second = 100000')
    box = holder.open(engine="process")
    code = f"""{RAW}import contextlib, threading
def flood(line):
    with contextlib.suppress(OSError):
        # An upload first, since the kernel then gives the connection large buffers.
        line.sendall(b"PUT / HTTP/1.1\\r\\nContent-Length: 3000000\\r\\n\\r\\n" + bytes(3_000_000))
        for _ in range(64): line.sendall({request("HEAD /", "")!r}.encode() * 50_000)
def send_ahead(answers):
    line = connect({site.host!r})
    threading.Thread(target=flood, args=[line], daemon=True).start()
    for text in line.makefile("rb"):
        if not (answers := answers - text.startswith(b"HTTP/1.1 200")): return line.shutdown(2)
send_ahead(2)"""
    assert holder.run(code, box)["success"]
    before = peak_kilobytes(helper_of(server.process))
    assert holder.run("send_ahead(200)", box)["success"]
    assert peak_kilobytes(helper_of(server.process)) - before < 10_000


def test_what_was_sent_between_calls_has_a_receipt_though_its_token_is_revoked(server, site):
    site.RequestHandlerClass = Gated
    root = server.client(f'allowed_hosts = ["{site.host}"]')
    child = root.child()
    box = child.open(engine="process")
    text = request("GET /gate", "") + request("POST /later", "", "x")
    assert child.run(RAW + f"line = connect({site.host!r}); line.sendall({text!r}.encode())", box)["success"]
    site.closing.set()
    wait_until(lambda: "/later" in paths(site))
    root.delete(f"/v1/tokens/{child.token_id}").expect(200)
    wait_until(lambda: not server.workers())
    wait_until(lambda: f"{site.url}/later" in json.dumps(authority.receipts()))


def test_a_record_that_dies_with_the_helper_is_said_to_be_lost(server, site):
    holder = server.client(f'allowed_hosts = ["{site.host}"]\nbackground = true')
    box = holder.open(engine="process")
    text = request("POST /pay", body="x")
    # The second request outlasts its operation, so its receipt shows that the records have been looked at.
    late = f"import os, time\nwhile not os.path.exists('paid'): time.sleep(0.01)\nsay({site.host!r}, {request('GET /late')!r})"
    assert holder.run(RAW + f"import threading; threading.Thread(target=exec, args=[{late!r}, globals()]).start()", box)
    code = RAW + f"say({site.host!r}, {text!r}); open('paid', 'w'); import time; time.sleep(600)"
    made = holder.post(f"{box}/processes", {"command": ["python3", "-c", code]})
    made.expect(201)
    wait_until(lambda: f"{site.url}/late" in json.dumps(authority.receipts()))
    helper = helper_of(server.process)
    os.kill(helper, signal.SIGKILL)
    wait_until(lambda: is_gone(helper))
    holder.delete(box)
    kept = [each["host_requests"] for each in authority.receipts()]
    assert '"method": "?"' in json.dumps(kept), kept


def test_the_helpers_memory_is_closed_to_its_own_user(ordinary_user, site):
    with started("batch", "-") as process:
        code = f"import urllib.request as web; web.urlopen('{site.url}').status"
        assert ask(process, {"code": code, "allowed_hosts": [site.host]})["result"] == 200
        assert Path(f"/proc/{helper_of(process)}/mem").stat().st_uid == 0
        assert Path(f"/proc/{process.pid}/mem").stat().st_uid != 0


def test_a_sandbox_cannot_ask_for_hosts_without_end(start_server, monkeypatch):
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")
    server = start_server()
    code = """const said = [];
for (let i = 0; i < 2001; i++) await fetch(`http://host${i}.test/`).catch((e) => said.push(e.message));
said.slice(1999).map((text) => text.includes("may ask for 2000 hosts"))"""
    holder = server.client('unlisted_hosts = "ask"\napproval_timeout = "1s"')
    assert holder.run(code, language="js", engine="wasm")["result"] == [False, True]
