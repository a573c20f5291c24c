"""Importing this keeps the process's Python code on loopback. Import it before a framework, with its fixture."""

import ipaddress
import sys

import pytest

attempts = []


def host_of(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        return arguments[0]
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        return arguments[1][0]
    return None


def is_local(host):
    name = host.decode() if isinstance(host, bytes) else host
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def refuse(event, arguments):
    if (host := host_of(event, arguments)) and not is_local(host):
        attempts.append(host)
        raise PermissionError(f"a test may not reach {host}")


sys.addaudithook(refuse)


@pytest.fixture(autouse=True)
def stays_offline(monkeypatch, tmp_path_factory):
    """Telemetry swallows its errors, so the refusal alone would go unnoticed."""
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / name))
    yield
    made, attempts[:] = attempts[:], []
    assert made == []
