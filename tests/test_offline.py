"""The guard of the frameworks' suites. It is given Python's audit events alone: no socket is made."""

import subprocess
import sys

from support import PATIENCE, ROOT

CODE = """
import contextlib, sys, offline
for host in ("127.0.0.1", "::1", "localhost", "a.invalid", "192.0.2.1"):
    for event, *arguments in (("socket.getaddrinfo", host, 443), ("socket.connect", None, (host, 443))):
        with contextlib.suppress(PermissionError):
            sys.audit(event, *arguments)
            print(host, end=" ")
print("|", *offline.attempts)
"""


def test_only_loopback_is_let_through_and_the_rest_is_recorded():
    said = subprocess.check_output([sys.executable, "-c", CODE], cwd=ROOT / "tests", text=True, timeout=PATIENCE)
    allowed, refused = (part.split() for part in said.split("|"))
    assert allowed == ["127.0.0.1", "127.0.0.1", "::1", "::1", "localhost", "localhost"]
    assert refused == ["a.invalid", "a.invalid", "192.0.2.1", "192.0.2.1"]
