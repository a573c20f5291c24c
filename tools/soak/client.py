"""A token's connection to a server on loopback."""

import http.client
import json
import subprocess
from pathlib import Path

from tools.soak import cases
from tools.soak.checks import CLOCHE
from tools.soak.processes import PATIENCE

SERVE = ["serve", "--json", "--listen", "0", "--grace", "1s", "--max-memory", "16GB"]


def create_token(who: str, policies: Path) -> str:
    (policy := policies / f"{who}.toml").write_text(cases.POLICY.format(who=who))
    return subprocess.check_output([CLOCHE, "token", "create", "--policy", policy], text=True).strip()


def address_of(server: "subprocess.Popen[bytes]") -> str:
    assert server.stdout
    return str(json.loads(server.stdout.readline())["address"]).removeprefix("http://")


class Client:
    def __init__(self, address: str, token: str) -> None:
        self.address, self.token = address, token
        self.connection = http.client.HTTPConnection(address, timeout=PATIENCE)

    def close(self) -> None:
        self.connection.close()

    def send(self, method: str, path: str, body: object = None, accept: str = "*/*") -> http.client.HTTPResponse:
        data = None if body is None else json.dumps(body).encode()
        self.connection.request(method, path, data, {"Authorization": f"Bearer {self.token}", "Accept": accept})
        return self.connection.getresponse()

    def ask(self, method: str, path: str, body: object = None) -> cases.Json:
        answer: cases.Json = json.loads(self.send(method, path, body).read())
        return answer
