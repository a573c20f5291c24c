"""A server for a test, and a small client of it. conftest.py offers `server` and `start_server` as fixtures."""

import contextlib
import dataclasses
import http.client
import json
import socket
import subprocess
import tempfile

from authority import create_token
from support import PATIENCE, descendants, started, status_of, wait_until

FOREVER = "import time; print(flush=True); time.sleep(1000)"


@dataclasses.dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def refusal(self):
        """The status and the error's type."""
        assert self.headers["Content-Type"] == "application/json"
        assert {"error_type", "message", "hint"} <= self.json["error"].keys()
        return self.status, self.json["error"]["error_type"]

    def expect(self, status):
        assert self.status == status, self.body
        return self.json if self.body else None


def answer_on(connection):
    """The next answer on a socket."""
    with contextlib.closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return Answer(response.status, response.headers, response.read())


def events_of(response):
    """Each server-sent event's name and data."""
    for line in response:
        if line.startswith(b"event: "):
            yield line[7:].decode().strip(), json.loads(response.readline().removeprefix(b"data: "))


@dataclasses.dataclass
class Client:
    """One token's requests, each on a connection of its own. A body is bytes, or a value for JSON."""

    server: "Server"
    token: str | None = None
    token_id: str | None = None

    def encode(self, method, path, body=None, headers=None):
        data = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
        usual = {"Host": "localhost", "Authorization": self.token and f"Bearer {self.token}"}
        fields = usual | {"Content-Length": None if body is None else len(data)} | (headers or {})
        lines = [f"{method} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items() if v is not None), "", ""]
        return "\r\n".join(lines).encode() + data

    def send(self, method, path, body=None, headers=None):
        """The socket, for answer_on(). Closing it hangs up."""
        connection = self.server.connect()
        connection.sendall(self.encode(method, path, body, headers))
        return connection

    def request(self, method, path, body=None, headers=None):
        with self.send(method, path, body, headers) as connection:
            return answer_on(connection)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def put(self, path, body, **options):
        return self.request("PUT", path, body, **options)

    def delete(self, path):
        return self.request("DELETE", path)

    def run(self, code, at="/v1", **fields):
        """The envelope of a run, which is in a live sandbox if `at` is its path."""
        return self.post(f"{at}/runs", {"code": code, **fields}).expect(200)

    def open(self, **settings):
        """A new live sandbox's path."""
        return "/v1/sandboxes/" + self.post("/v1/sandboxes", settings).expect(201)["sandbox_id"]

    def child(self, **keys):
        made = self.post("/v1/tokens", keys).expect(201)
        return Client(self.server, made["token"], made["token_id"])

    @contextlib.contextmanager
    def stream(self, path, body=None):
        """The events of an answer. Leaving hangs up."""
        connection = self.send("POST", path, body, {"Accept": "text/event-stream"})
        with connection, contextlib.closing(http.client.HTTPResponse(connection)) as response:
            response.begin()
            assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream"), response.read()
            yield events_of(response)

    def metric(self, name):
        samples = dict(line.rsplit(" ", 1) for line in self.get("/metrics").body.decode().splitlines())
        return float(samples.get(f"cloche_{name}", 0))

    def await_metric(self, name, value):
        wait_until(lambda: self.metric(name) == value)


@dataclasses.dataclass
class Server:
    process: subprocess.Popen
    address: str
    """A URL, or a socket's path."""

    def client(self, policy=""):
        """The holder of a new root token, whose policy is that TOML."""
        return Client(self, create_token(policy))

    def gateways(self):
        """The processes that read its HTTP."""
        found = []
        for pid in descendants(self.process.pid):
            with contextlib.suppress(OSError):
                found += [pid] * (status_of(pid)["Name"] == "cloche-gateway")
        return found

    def workers(self):
        """All its other processes."""
        return set(descendants(self.process.pid)) - set(self.gateways())

    def connect(self):
        if self.address.startswith("http://"):
            host, _, port = self.address.removeprefix("http://").rpartition(":")
            return socket.create_connection((host, int(port)), PATIENCE)
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE)
        connection.connect(self.address)
        return connection


@contextlib.contextmanager
def serving(*flags, listen="0", **options):
    """A running server. Unless the test has ended it, it must stop cleanly on the way out."""
    with (
        tempfile.TemporaryFile() as said,
        started("serve", "--json", "--listen", listen, "--grace", "0s", *flags, stderr=said, **options) as process,
    ):

        def complaint():
            said.seek(0)
            return said.read().decode()

        line = process.stdout.readline()
        assert line, complaint()
        yield Server(process, json.loads(line)["address"])
        if process.returncode is None:
            process.terminate()
            assert process.wait(PATIENCE) == 0, complaint()
