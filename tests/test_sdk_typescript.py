"""The TypeScript SDK. Most of its tests are in sdk/typescript/test, for Node's own runner."""

import json
import ssl
import subprocess
from pathlib import Path

import pytest

from sites import Site
from support import PATIENCE, ROOT

pytestmark = pytest.mark.sdk

POLICY = """
background = true
client_tools = true
ports = ["8000-8099"]
disk = "400MB"
"""


def node(*words):
    done = subprocess.run(["node", *words], capture_output=True, text=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "sdk/typescript/test").glob("*.test.mjs")))
def test_in_node(name, request, monkeypatch):
    if name.removesuffix(".test.mjs") in ("client", "files", "lifecycle", "ports", "processes"):
        server = request.getfixturevalue("server")
        monkeypatch.setenv("CLOCHE_URL", server.address)
        monkeypatch.setenv("CLOCHE_TOKEN", server.client(POLICY).token)
    if name == "workspace.test.mjs":
        Path("project").mkdir()
        server = request.getfixturevalue("server")
        monkeypatch.setenv("CLOCHE_URL", server.address)
        monkeypatch.setenv(
            "CLOCHE_TOKEN", server.client('persist = true\nallowed_files = ["project::/project:review"]').token
        )
    report = node("--test-reporter=tap", ROOT / "sdk/typescript/test" / name)
    assert "\nok 1 " in report
    assert "\n# fail 0\n# cancelled 0\n" in report


def test_https_works_beside_nodes_own_openssl(monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout site.key -out site.pem"
    subprocess.run([*command.split(), "-addext", "subjectAltName=DNS:localhost"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("site.pem", "site.key")
    with Site(tls) as site:
        host = f"localhost:{site.server_port}"
        request = {"code": f"(await fetch('https://{host}/a')).status", "language": "js", "allowedHosts": [host]}
        package = json.dumps(str(ROOT / "build/sdk/typescript"))
        script = f"require({package}).run({json.dumps(request)}).then((r) => console.log(r.error?.message ?? r.result))"
        assert "certificate" in node("-e", script)
        monkeypatch.setenv("SSL_CERT_FILE", "site.pem")
        assert node("-e", script) == "200\n"
