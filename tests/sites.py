"""A loopback server for the tests of the network."""

import contextlib
import gzip
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


def make_tls(names="DNS:localhost"):
    """Writes ca.pem in the current folder, and returns a server's context whose certificate it has signed."""
    key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for rest in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        f"-subj /CN=site -addext subjectAltName={names} -CA ca.pem -CAkey ca.key -keyout site.key -out site.pem",
    ):
        subprocess.run(f"{key} {rest}".split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("site.pem", "site.key")
    return tls


class Pages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def answer(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        sent = self.read_body()
        seen = {"method": self.command, "path": self.path, "body": sent.decode("latin-1")}
        seen["headers"] = {name.lower(): value for name, value in self.headers.items()}
        self.server.visits.append(seen)
        status, headers, body = 200, {"Content-Type": "application/json"}, json.dumps(seen).encode()
        if url.path in self.server.pages:
            headers["Content-Type"], body = self.server.pages[url.path]
        elif url.path == "/redirect":
            status, headers["Location"] = int(query.get("status", 302)), query.get("to", self.path)
        elif url.path == "/bytes":
            headers["Content-Encoding"], body = "gzip", gzip.compress(bytes(int(query["count"])))
        elif url.path == "/plain":
            body = bytes(int(query["count"]))
        elif url.path == "/meet":
            self.server.meeting.wait(30)
        elif url.path == "/hang":
            self.server.closing.wait(60)
        elif url.path == "/drop":
            self.close_connection = True
            return
        elif url.path == "/none":
            status = 404
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in (
                headers | {"Content-Length": len(body), "X-Echo": self.headers.get("Authorization", "")}
            ).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """/meet answers only once three requests are there together. Any unknown path echoes the request."""

    request_queue_size = 64

    def __init__(self, tls=None, pages=Pages):
        super().__init__(("127.0.0.1", 0), pages)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.visits = []
        self.pages = {}
        self.meeting = threading.Barrier(3)
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
