"""A supervisor's address, and the connections that are kept open to it."""

from __future__ import annotations

import contextlib
import http.client
import os
import re
import select
import socket
import time
from collections import deque
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from ssl import SSLContext

    from cloche._fields import Path

_CONNECT_SECONDS = 10
# Less than servers and proxies allow, so that a request does not cross their closing of the connection.
_IDLE_SECONDS = 4
_MAX_IDLE = 16
# A run may be silent for hours, so only the kernel can tell that the other host has gone.
_PROBES = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


def has_input(line: socket.socket) -> bool:
    if not hasattr(select, "poll"):
        return bool(select.select([line], [], [], 0)[0])
    poller = select.poll()
    poller.register(line, select.POLLIN)
    return bool(poller.poll(0))


def hang_up(line: socket.socket) -> None:
    """Unlike close(), this wakes a thread that is reading, and holds though a forked child has the descriptor."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(line, socket.SHUT_RDWR)  # an SSLSocket's own would pull TLS from under that thread


class Connections:
    """It follows no redirect and takes no proxy, so the token goes to this address alone."""

    def __init__(self, url: Path) -> None:
        self._idle: deque[tuple[http.client.HTTPConnection, float, int]] = deque()
        self._tls: SSLContext | None = None
        self._path: str | None = None
        self._host, self._port, self.prefix = "localhost", 80, ""
        if isinstance(url, os.PathLike) or (isinstance(url, str) and re.match(r"\.{0,2}/", url)):
            self.url = self._path = os.path.abspath(url)
        elif not self._read_url(url):
            # It is not shown, since it may hold a password or be the token.
            raise ValueError(
                "the URL must be http:// or https:// with no user, query or fragment, "
                'or the path of a socket that starts with "/" or "./"'
            )

    def _read_url(self, url: object) -> bool:
        if not isinstance(url, str) or not re.fullmatch(r"(?i)https?://[^/@]+(/.*)?", url):
            return False
        try:
            parts = urlsplit(url)
            port = parts.port
            (parts.hostname or "").encode("idna")
        except ValueError:
            return False
        if not parts.hostname or re.search(r"[^!-~]|[?#]", url):
            return False
        if parts.scheme == "https":
            import ssl

            self._tls = ssl.create_default_context()
        self._host, self._port = parts.hostname, (443 if self._tls else 80) if port is None else port
        self.url, self.prefix = url.rstrip("/"), parts.path.rstrip("/")
        return True

    def reuse(self) -> http.client.HTTPConnection | None:
        while True:
            try:
                connection, since, process = self._idle.pop()
            except IndexError:
                return None
            if process == os.getpid() and time.monotonic() - since < _IDLE_SECONDS and not has_input(connection.sock):
                return connection
            connection.close()

    def connect(self) -> http.client.HTTPConnection:
        connection = (
            http.client.HTTPSConnection(self._host, self._port, timeout=_CONNECT_SECONDS, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._host, self._port, timeout=_CONNECT_SECONDS)
        )
        try:
            if self._path is None:
                connection.connect()
                connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for name in _PROBES.keys() & vars(socket).keys():
                    connection.sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _PROBES[name])
            elif hasattr(socket, "AF_UNIX"):
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.connect(self._path)
            else:
                raise OSError("this platform has no Unix sockets")
            connection.sock.settimeout(None)
        except BaseException:
            connection.close()
            raise
        return connection

    def keep(self, connection: http.client.HTTPConnection) -> None:
        if connection.sock and len(self._idle) < _MAX_IDLE:
            self._idle.append((connection, time.monotonic(), os.getpid()))
        else:
            connection.close()

    def close(self) -> None:
        try:
            while True:
                self._idle.pop()[0].close()
        except IndexError:
            pass

    __del__ = close
