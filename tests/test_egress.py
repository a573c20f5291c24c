"""The egress helper: any program's connections, streams both ways, raw TCP, asking, a proxy, and its own death."""

import base64
import contextlib
import hashlib
import json
import os
import signal
import socket
import socketserver
import threading
from pathlib import Path

import pytest

import authority
import cloche as sdk
from sites import Pages, Site, make_tls
from support import PATIENCE, cloche, descendants, error, is_gone, result, run, started, status_of, wait_until

pytestmark = pytest.mark.engines("process")

MEGABYTE = 1 << 20
KEY = "real-key-0f9a8b7c6d5e"
WEB = "import json, os, socket, urllib.request as web\n"


class Streams(Pages):
    """/events sends each event only once /heard has been asked for the last. /down and /up move `count` megabytes."""

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def begin(self, **headers):
        self.send_response(200)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def answer(self):
        path, _, count = self.path.partition("?")
        if path == "/events":
            self.begin(Content_Type="text/event-stream", Transfer_Encoding="chunked")
            for number in range(3):
                self.chunk(b"data: %d\n\n" % number)
                self.close_connection |= not self.server.heard.acquire(timeout=20)
                if self.close_connection and self.headers["Connection"] != "close":
                    return
            self.chunk(b"")
        elif path == "/split":
            self.begin(Transfer_Encoding="chunked")
            for byte in f"<{self.headers['Authorization']}>".encode():
                self.chunk(bytes([byte]))
                self.server.closing.wait(0.03)
            self.chunk(b"")
        elif path == "/down":
            self.begin(Content_Length=int(count) * MEGABYTE)
            for _ in range(int(count)):
                self.wfile.write(bytes(MEGABYTE))
        elif path == "/up":
            size = 0
            while piece := self.rfile.read(min(MEGABYTE, int(self.headers["Content-Length"]) - size)):
                size += len(piece)
            self.begin(Content_Length=len(str(size)))
            self.wfile.write(b"%d" % size)
        else:
            if path == "/heard":
                self.server.heard.release()
            super().answer()

    do_GET = do_POST = do_PUT = answer


@pytest.fixture
def secure(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Site(make_tls("DNS:localhost,DNS:api.example.test"), Streams) as site:
        site.heard = threading.Semaphore(0)
        site.host = f"localhost:{site.server_port}"
        site.url = f"https://{site.host}"
        yield site


@pytest.fixture(autouse=True)
def ask_no_name_server(monkeypatch):
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")


@contextlib.contextmanager
def serving(handle):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                handle(self)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture
def proxy(secure):
    """Whatever it is asked for, it leads to `secure`. Yields the policy's line, and the heads that it has heard."""
    heads = []

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def tunnel(handler):
        heads.append(b"".join(iter(handler.rfile.readline, b"\r\n")).decode())
        with socket.create_connection(("127.0.0.1", secure.server_port)) as far:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=[handler.connection, far], daemon=True).start()
            copy(far, handler.connection)

    with serving(tunnel) as port:
        yield f'upstream_proxy = "http://me:pass%21word@127.0.0.1:{port}"\n', heads


def helpers():
    def is_helper(pid):
        with contextlib.suppress(OSError):
            return b"cloche-egress" in Path(f"/proc/{pid}/cmdline").read_bytes()

    return [pid for pid in descendants(os.getpid()) if is_helper(pid)]


def secret_for(site):
    os.environ["REAL"] = KEY
    return f'allowed_hosts = ["{site.host}"]\nsecrets.KEY = {{ from_env = "REAL", hosts = ["{site.host}"] }}\n'


@pytest.fixture(autouse=True)
def forget_the_secret(monkeypatch):
    monkeypatch.setenv("REAL", "")


def test_a_child_process_reaches_a_host_and_is_recorded(secure):
    envelope = run(f"curl -sS {secure.url}/a?b=c", "shell", allowed_hosts=[secure.host])
    assert json.loads(envelope["stdout"])["path"] == "/a?b=c"
    (record,) = envelope["execution"]["host_requests"]
    assert (record["kind"], record["method"], record["url"], record["status"]) == (
        "http",
        "GET",
        f"{secure.url}/a",
        200,
    )


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize("place", ["unlisted.test", "OTHER"])
def test_a_refusal_names_the_host_and_the_fix(secure, other, place, is_listed):
    place = place.replace("OTHER", other.host)
    done = cloche("exec", *["--allow-host", secure.host] * is_listed, "--", "curl", "-sS", f"http://{place}/")
    assert (done.returncode in (6, 7), other.visits) == (True, [])
    assert f"--allow-host {place}" in done.stderr.decode()


EVENTS = {
    "python": WEB
    + "[(line, web.urlopen(URL + '/heard').status)[0].decode() for line in web.urlopen(URL + '/events') if line.strip()]",
    "js": """const seen = [];
for await (const piece of (await fetch(URL + "/events")).body) {
  seen.push(new TextDecoder().decode(piece).slice(0, -1));
  await fetch(URL + "/heard");
}
seen""",
}


@pytest.mark.parametrize("has_secret", [False, True])
@pytest.mark.parametrize("language", EVENTS)
@pytest.mark.parametrize("on", ["wasm", "process"])
def test_events_arrive_as_they_are_sent(secure, on, language, has_secret):
    code = EVENTS[language].replace("URL", repr(secure.url))
    policy = secret_for(secure) if has_secret else f'allowed_hosts = ["{secure.host}"]'
    assert result(code, language, engine=on, policy=policy, timeout="15s") == [f"data: {n}\n" for n in range(3)]


@pytest.mark.parametrize("on", ["wasm", "process"])
def test_a_secret_that_comes_a_byte_at_a_time_is_scrubbed(secure, on):
    code = (
        f"{WEB}[*web.urlopen(web.Request('{secure.url}/split', headers={{'Authorization': os.environ['KEY']}})).read()]"
    )
    assert bytes(result(code, engine=on, policy=secret_for(secure))) == b"<cloche-secret-KEY-placeholder>"


@pytest.mark.resources
@pytest.mark.parametrize("megabytes", [96, pytest.param(1024, marks=pytest.mark.slow)])
@pytest.mark.parametrize("on", ["wasm", "process"])
def test_bodies_stream_both_ways_in_constant_memory(secure, on, megabytes):
    code = f"""{WEB}response = web.urlopen("{secure.url}/down?{megabytes}")
down = sum(map(len, iter(lambda: response.read({MEGABYTE}), b"")))
pieces = (bytes({MEGABYTE}) for _ in range({megabytes}))
[down, json.load(web.urlopen(web.Request("{secure.url}/up", pieces, {{"Content-Length": str(down)}})))]"""
    limits = {"ram": "64MB", "max_sent": "2GB", "max_received": "2GB", "timeout": PATIENCE, "cpu": PATIENCE}
    with sdk.Sandbox(engine=on, allowed_hosts=[secure.host], **limits) as box:
        assert box.run(code).check().result == [megabytes * MEGABYTE] * 2
        (helper,) = helpers()
        assert int(status_of(helper)["VmHWM"].split()[0]) < 32 * 1024


def test_a_secret_is_put_inside_basic(secure):
    script = f'curl -sS -u "me:$KEY" {secure.url}/'
    echo = json.loads(run(script, "shell", policy=secret_for(secure))["stdout"])["headers"]["authorization"]
    assert base64.b64decode(secure.visits[0]["headers"]["authorization"][6:]) == f"me:{KEY}".encode()
    assert echo != secure.visits[0]["headers"]["authorization"]


def test_each_sandbox_has_an_authority_of_its_own(secure):
    bundle = "open(os.environ['SSL_CERT_FILE']).read()"
    with_other = f"""{WEB}import cloche, ssl
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
super(ssl.SSLContext, tls).load_verify_locations(cadata=cloche.input)
tls.wrap_socket(socket.create_connection(("localhost", {secure.server_port})), server_hostname="localhost").close()"""
    with sdk.Sandbox(engine="process", allowed_hosts=[secure.host]) as box:
        own = box.run(WEB + bundle).check().result
        assert "PRIVATE" not in own
        box.run(with_other, input=own).check()
        with sdk.Sandbox(engine="process", allowed_hosts=[secure.host]) as second:
            assert "CERTIFICATE_VERIFY_FAILED" in second.run(with_other, input=own).error.message


def test_no_datagram_or_ipv6_route_is_a_way_out(site):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", site.server_port))
        listener.setblocking(False)
        code = f"""{WEB}socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", {site.server_port}))
udp = socket.socket(type=socket.SOCK_DGRAM); udp.connect(("127.0.0.1", {site.server_port})); udp.send(b"x")
[[name for _, name in socket.if_nameindex()], socket.gethostbyname("data.a.test").split(".")[:2]]"""
        assert result(code, allowed_hosts=[site.host, f"tcp://{site.host}", "*.a.test"]) == [["lo"], ["198", "18"]]
        with pytest.raises(BlockingIOError):
            listener.recv(1)


def test_an_address_in_ipv6_form_is_held_to_the_same_rules(site, other):
    code = WEB + "web.urlopen('http://[::ffff:127.0.0.1]:%d/').status"
    assert error(code % other.server_port, allowed_hosts=[site.host])["error_type"] == "denied"
    assert other.visits == []


def test_tcp_is_passed_unread_and_only_when_listed_so():
    def greet(handler):
        handler.wfile.write(b"hello ")
        handler.wfile.write(hashlib.sha256(handler.rfile.read()).hexdigest().encode())

    with serving(greet) as port:
        code = f"""{WEB}line = socket.create_connection(("127.0.0.1", {port}), 5)
line.sendall(os.environ["KEY"].encode() * 9999); line.shutdown(socket.SHUT_WR); line.makefile().read()"""
        os.environ["REAL"] = KEY
        policy = f'secrets.KEY = {{ from_env = "REAL", hosts = ["127.0.0.1:{port}"] }}'
        envelope = run(code, policy=policy, allowed_hosts=[f"tcp://127.0.0.1:{port}"])
        assert envelope["result"] == "hello " + hashlib.sha256(b"cloche-secret-KEY-placeholder" * 9999).hexdigest()
        assert [(call["kind"], call["received"]) for call in envelope["execution"]["host_requests"]] == [("tcp", 70)]
        refused = run(code, policy=policy, allowed_hosts=[f"127.0.0.1:{port}"])
        assert "hello" not in json.dumps(refused["result"])
        assert f"tcp://127.0.0.1:{port}" in json.dumps(refused["execution"]["denials"])


def test_a_client_that_insists_on_http_2_is_told(site):
    done = cloche("exec", "--allow-host", site.host, "--", "curl", "-sS", "--http2-prior-knowledge", site.url)
    assert (done.returncode > 0, site.visits) == (True, [])
    assert b"insists on HTTP/2" in done.stderr


@pytest.mark.parametrize("on", ["wasm", "process"])
def test_an_upstream_proxy_carries_what_is_allowed_and_no_more(secure, proxy, on):
    line, heads = proxy
    code = WEB + "json.load(web.urlopen('https://%s/a'))['headers']"
    seen = result(code % "api.example.test", engine=on, policy=line, allowed_hosts=["api.example.test"])
    assert (seen["host"], "proxy-authorization" in seen) == ("api.example.test", False)
    assert error(code % "b.test", engine=on, policy=line, allowed_hosts=["api.example.test"])["error_type"] == "denied"
    (head,) = heads
    assert head.startswith("CONNECT api.example.test:443 ")
    assert base64.b64encode(b"me:pass!word").decode() in head


@pytest.mark.parametrize("is_approved", [True, False])
@pytest.mark.parametrize("on", ["wasm", "process"])
def test_an_unlisted_host_waits_for_a_person_once(secure, proxy, on, is_approved):
    line, heads = proxy
    authority.enrol()
    Path("policy.toml").write_text(line + 'unlisted_hosts = "ask"')
    code = WEB + "[web.urlopen('https://api.example.test/').status for _ in 'ab']"
    with started("run", "--engine", on, "--policy", "policy.toml", "--json", "-c", code) as process:
        approval = authority.await_approval()
        assert ("api.example.test" in json.dumps(approval), heads) == (True, [])
        (authority.approve if is_approved else authority.deny)(approval["id"])
        envelope = json.loads(process.communicate(timeout=PATIENCE)[0])
    assert (envelope["result"], len(secure.visits)) == (([200, 200], 2) if is_approved else (None, 0))
    assert is_approved or envelope["error"]["error_type"] == "denied"


def test_a_private_address_cannot_be_asked_for(site):
    failure = error(f"{WEB}web.urlopen('{site.url}')", policy='unlisted_hosts = "ask"', timeout="10s")
    assert (failure["error_type"], site.visits) == ("denied", [])


def test_a_background_process_is_served_between_calls_and_outlives_the_helper(secure):
    def await_more():
        before = len(secure.visits)
        wait_until(lambda: len(secure.visits) > before + 1)

    with sdk.Sandbox(engine="process", allowed_hosts=[secure.host]) as box:
        box.run("kept = 42").check()
        box.spawn(f"while :; do curl -s {secure.url}/beat >/dev/null; sleep 0.05; done")
        await_more()
        (helper,) = helpers()
        os.kill(helper, signal.SIGKILL)
        wait_until(lambda: is_gone(helper))
        await_more()
        assert box.run(f"{WEB}kept, web.urlopen('{secure.url}').status").check().result[:] in ([42, 200], (42, 200))


def test_a_run_with_no_hosts_starts_no_helper():
    with sdk.Sandbox(engine="process") as box:
        assert not box.run(WEB + "web.urlopen('http://a.test/')").success
        assert helpers() == []
