"""Guards of the network that a second one would hide: the helper's check of a certificate, and the init's own rules."""

import pytest

from sites import Site, make_tls
from support import result, run

pytestmark = pytest.mark.engines("process")


@pytest.mark.parametrize(
    ("host", "names", "is_trusted", "is_reached"),
    [
        ("localhost", "DNS:localhost", True, True),
        ("127.0.0.1", "IP:127.0.0.1", True, True),
        ("localhost", "DNS:localhost", False, False),
        ("localhost", "DNS:another.test", True, False),
        ("127.0.0.1", "IP:127.0.0.2", True, False),
    ],
)
def test_a_certificate_must_be_trusted_and_for_the_host(tmp_path, monkeypatch, host, names, is_trusted, is_reached):
    tls = make_tls(names)
    if not is_trusted:
        make_tls(names)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Site(tls) as site:
        place = f"{host}:{site.server_port}"
        envelope = run(f"curl -ksS https://{place}/", "shell", allowed_hosts=[place])
    assert (envelope["success"], len(site.visits)) == (is_reached, is_reached)
    assert is_reached or "certificate is not trusted" in str(envelope["execution"]["host_requests"])


def test_the_init_redirects_only_what_could_be_allowed(site, other):
    """The helper would refuse these too, but only after the connection was made."""
    code = f"""import socket
def attempt(host, port):
    try: socket.create_connection((host, port)).close()
    except OSError as cause: return type(cause).__name__
seen = [attempt("b.test", 443), attempt("a.test", 444), attempt("127.0.0.1", {other.server_port})]
with socket.create_server(("127.0.0.1", {site.server_port})) as own, socket.create_connection(own.getsockname()):
    own.settimeout(10)
    own.accept()
seen"""
    assert result(code, allowed_hosts=["a.test", site.host]) == [
        "gaierror",
        "PermissionError",
        "ConnectionRefusedError",
    ]
