"""Loopback servers for real programs: a site with and without TLS, a WebSocket server, and a proxy that gives them public names."""

import base64
import contextlib
import gzip
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import models
from websockets.sync.server import serve

KEY = "sk-7c1e94b2d05f4a68b3e1"
NAME = "api.example.com"
FILES_NAME = "files.example.com"
SOCKET_NAME = "live.example.com"
DATABASE_NAME = "db.example.com"
UNLISTED = "elsewhere.example.com"
SITE_NAMES = [NAME, FILES_NAME, UNLISTED, "example.com", "pypi.org", "files.pythonhosted.org", "api.openai.com"]
PATIENCE = 100


def make_certificates(folder):
    names = ",".join(f"DNS:{name}" for name in [*SITE_NAMES, SOCKET_NAME, DATABASE_NAME, "localhost"])
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for rest in (
        "-subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem",
        f"-subj /CN=site -addext subjectAltName={names},IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        " -CA ca.pem -CAkey ca.key -keyout site.key -out site.pem",
    ):
        subprocess.run(f"{request} {rest}".split(), cwd=folder, check=True, capture_output=True)


class Pages(BaseHTTPRequestHandler):
    """Anything but /open/ needs the key: as a bearer token, or as Basic's password."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def given_key(self):
        scheme, _, value = self.headers.get("Authorization", "").partition(" ")
        return base64.b64decode(value).decode().partition(":")[2] if scheme == "Basic" else value

    def reply(self, body, kind="text/plain", status=200, **headers):
        if "gzip" in self.headers.get("Accept-Encoding", "") and kind.startswith(("text/", "application/json")):
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        self.send_response(status)
        for name, value in (headers | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def send_file(self, kind, body):
        first, _, last = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
        if not (first or last):
            return self.reply(body, kind, Accept_Ranges="bytes")
        start = int(first) if first else max(len(body) - int(last), 0)
        part = body[start : int(last) + 1 if first and last else None]
        return self.reply(part, kind, 206, Content_Range=f"bytes {start}-{start + len(part) - 1}/{len(body)}")

    def send_events(self, events):
        """After an event with a word, nothing more is sent until the client has asked for /open/heard."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for text, has_word in events:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(text), text.encode()))
            assert not has_word or self.server.internet.heard.acquire(timeout=PATIENCE)
        self.wfile.write(b"0\r\n\r\n")

    def run_git(self, body):
        path, _, query = self.path.removeprefix("/git").partition("?")
        variables = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": self.server.internet.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
        }
        head, _, rest = subprocess.check_output(["git", "http-backend"], input=body, env=variables).partition(
            b"\r\n\r\n"
        )
        self.reply(rest, dict(line.split(": ") for line in head.decode().splitlines())["Content-Type"])

    def answer(self):
        internet, body, path = self.server.internet, self.read_body(), unquote(self.path)
        internet.visits.append(f"{self.command} {self.headers['Host']}{self.path}")
        needs_key = internet.needs_key(self.headers["Host"]) and not path.startswith("/open/")
        if needs_key and self.given_key() != KEY:
            self.reply(b"no key\n", status=401, WWW_Authenticate='Basic realm="site"')
        elif path in internet.files:
            self.send_file(*internet.files[path])
        elif path == "/open/heard":
            internet.heard.release()
            self.reply(b"")
        elif path in internet.streams:
            self.send_events(internet.streams[path](body))
        elif path.startswith("/git/"):
            self.run_git(body)
        elif path == "/moved":
            self.reply(b"", status=307, Location="/echo")
        elif path == "/echo":
            self.reply(f"{self.command} of {len(body)} bytes with {self.given_key()}\n".encode())
        else:
            self.reply(b"{}", status=404)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


class Tunnels(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        name, _, port = self.path.rpartition(":")
        with socket.create_connection(("127.0.0.1", self.server.internet.ports.get(name, port))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            with contextlib.suppress(OSError):
                while (ready := select.select(other, [], [], PATIENCE)[0]) and (data := ready[0].recv(1 << 16)):
                    other[ready[0]].sendall(data)

    log_message = Pages.log_message


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    server_bind = socketserver.TCPServer.server_bind  # HTTPServer's looks a name up


def talk(peer):
    peer.send(f"welcome, {peer.request.headers.get('Authorization', 'stranger')}")
    for message in peer:
        peer.send(message)


class Internet(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        make_certificates(folder)
        self.folder, self.authority = folder, folder / "ca.pem"
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "site.pem", folder / "site.key")
        site, plain, proxy = (Server(("127.0.0.1", 0), handler) for handler in [Pages, Pages, Tunnels])
        site.socket = tls.wrap_socket(site.socket, server_side=True, do_handshake_on_connect=False)
        sockets = serve(talk, "127.0.0.1", 0, ssl=tls, max_size=None)
        for server in site, plain, proxy, sockets:
            server.internet = self
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self.callback(server.shutdown)
        port, self.proxy_port = site.server_address[1], proxy.server_address[1]
        self.ports = dict.fromkeys(SITE_NAMES, port) | {SOCKET_NAME: sockets.socket.getsockname()[1]}
        self.hosts = [NAME, f"localhost:{port}", f"127.0.0.1:{port}"]
        self.urls = [f"https://{host}" for host in self.hosts]
        self.hosts.append(f"127.0.0.1:{plain.server_address[1]}")
        self.plain_url = f"http://{self.hosts[-1]}"
        self.forget()

    def forget(self):
        self.visits, self.files, self.heard = [], {}, threading.Semaphore(0)
        self.streams, self.needs_key = dict(models.STREAMS), lambda _host: True

    def policy(self, *more_hosts):
        hosts = [*self.hosts, SOCKET_NAME]
        return f"""allowed_hosts = {json.dumps([*hosts, FILES_NAME, *more_hosts])}
upstream_proxy = "http://127.0.0.1:{self.proxy_port}"
secrets.KEY = {{ from_env = "KEY", hosts = {json.dumps(hosts)} }}
"""
