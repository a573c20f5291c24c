"""The Ray driver that `cloche batch --ray` starts.

On a socket, it reads a request a line and writes an envelope a line. To give up, it writes a line of "!" and then an
error type, a message and a hint, with tabs between.
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
import select
import signal
import socket

from cloche._client import Client
from cloche._envelope import RunError, failure

_DESCRIPTOR = 3
_READ_SIZE = 256 << 10
_CONNECT_SECONDS = 10
_ADDRESS_HINT = "give HOST:PORT of a running head node, ray://HOST:PORT, or auto"


class _Lines:
    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self.whole: list[bytes] = []
        self.begun = bytearray()
        self.held = 0
        self.has_ended = False

    def take(self, count: int, size: int, may_wait: bool) -> list[bytes] | None:
        while not self.has_ended and len(self.whole) < count and self.held < size:
            if not select.select([self.line], [], [], None if may_wait and not self.whole else 0)[0]:
                break
            data = self.line.recv(_READ_SIZE)
            self.has_ended = not data
            self.begun += data
            if b"\n" in data:
                self.held += len(self.begun)
                *lines, rest = bytes(self.begun).split(b"\n")
                self.whole += lines
                self.begun[:] = rest
        taken = self.whole[:count]
        del self.whole[:count]
        self.held = sum(map(len, self.whole))
        return None if self.has_ended and not taken else taken


def _connect(address: str) -> None:
    try:
        import ray
    except ImportError as error:
        hint = "install cloche with its `ray` extra in that Python"
        raise RunError(failure("unavailable", f"--ray needs Ray: {error}", hint)) from None
    try:
        # Ray would try for minutes.
        if found := re.fullmatch(r"(?:ray://)?\[?([^/]+?)\]?:(\d+)", address):
            socket.create_connection((found[1], int(found[2])), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        raise RunError(failure("unavailable", f"cannot reach Ray at {address}: {error}", _ADDRESS_HINT)) from None


def _serve(line: socket.socket, address: str, url: str, jobs: str) -> None:
    try:
        supervisor = Client(url) if url else None
    except ValueError as error:
        hint = "--supervisor takes the address of `cloche serve`, and its token from CLOCHE_TOKEN"
        raise RunError(failure("invalid_request", str(error), hint)) from None
    os.environ.pop("CLOCHE_TOKEN", None)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.chdir("/")  # Ray has its workers import from the driver's folder, which may hold the code under test
    _connect(address)
    from cloche._ray_stream import Stream

    with Stream(_Lines(line).take, supervisor, int(jobs) or None) as stream:
        for answers in stream:
            line.sendall(b"\n".join([*answers, b""]))


def main(address: str, url: str, jobs: str) -> None:
    os.set_inheritable(_DESCRIPTOR, False)
    with socket.socket(fileno=_DESCRIPTOR) as line, contextlib.suppress(ConnectionError):
        refusal = ""
        try:
            _serve(line, address, url, jobs)
        except RunError as error:
            words = [" ".join(error.envelope["error"][name].split()) for name in ("error_type", "message", "hint")]
            refusal = "!" + "\t".join(words) + "\n"
        finally:
            # The command sends it once it has heard the end, and it would break into Ray's own leaving.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        line.sendall(refusal.encode(errors="replace"))
