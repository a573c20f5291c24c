"""A listener on this machine's loopback for a port of a supervisor's sandbox. Each connection gets a tunnel."""

from __future__ import annotations

import contextlib
import http.client
import os
import selectors
import socket
import ssl
import struct
import sys
import threading
from typing import TYPE_CHECKING

from cloche import _threads
from cloche._connections import hang_up

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from cloche._connections import Connections

_MAX_CONNECTIONS = 256
_MAX_HEAD = 32 * 1024
_PIECE = 256 * 1024
_ACCEPT_PAUSE_SECONDS = 0.1
# The port is no longer exposed, or the token or the sandbox has ended.
_FINAL_STATUSES = (b"401", b"404", b"410")
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

# From linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_TCP_LISTEN = 10


def _ask_kernel(theirs: tuple[str, int], ours: tuple[str, int]) -> Iterator[int]:
    ends = struct.pack("!HH16s16s", theirs[1], ours[1], socket.inet_aton(theirs[0]), socket.inet_aton(ours[0]))
    body = struct.pack("=BBxxI36sIq", socket.AF_INET, socket.IPPROTO_TCP, 0xFFFFFFFF, ends, 0, -1)
    with contextlib.suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as line:
        line.connect((0, 0))
        line.send(struct.pack("=IHH8x", 16 + len(body), _SOCK_DIAG_BY_FAMILY, 1) + body)
        kind, state, user, inode = struct.unpack_from("=4xH11xB62xII", line.recv(1024).ljust(88, b"\0"))
        if kind == _SOCK_DIAG_BY_FAMILY and inode and state != _TCP_LISTEN:
            yield user


def _read_table(theirs: tuple[str, int], ours: tuple[str, int]) -> Iterator[int]:
    wanted = [f"{struct.unpack('=I', socket.inet_aton(host))[0]:08X}:{port:04X}" for host, port in (theirs, ours)]
    with contextlib.suppress(OSError), open("/proc/thread-self/net/tcp") as table:
        yield from (int(row[7]) for row in map(str.split, table) if row[1:3] == wanted and row[9] != "0")


def _is_callers(client: socket.socket) -> bool:
    """Only Linux tells who made the other end, and only while that is still open."""
    if sys.platform != "linux":
        return True
    ends = client.getpeername(), client.getsockname()
    user = next((user for find in (_ask_kernel, _read_table) for user in find(*ends)), None)
    return user in (0, os.geteuid())


def _carry(client: socket.socket, tunnel: socket.socket) -> None:
    """On one thread, since TLS cannot be read and written at once."""
    other = {client: tunnel, tunnel: client}
    unsent = dict.fromkeys(other, memoryview(b""))
    reading = set(other)
    for line in other:
        line.setblocking(False)
    while reading or any(unsent.values()):
        has_moved = False
        for source, sink in other.items():
            with contextlib.suppress(*_WOULD_BLOCK):
                if source in reading and not unsent[sink]:
                    unsent[sink], has_moved = memoryview(source.recv(_PIECE)), True
                    if not unsent[sink]:
                        reading.remove(source)
                        socket.socket.shutdown(sink, socket.SHUT_WR)  # an SSLSocket's own would drop TLS
                if unsent[sink]:
                    unsent[sink], has_moved = unsent[sink][sink.send(unsent[sink]) :], True
        if not has_moved:
            with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
                for line, peer in other.items():
                    reads = line in reading and not unsent[peer]
                    if events := selectors.EVENT_READ * reads | selectors.EVENT_WRITE * bool(unsent[line]):
                        selector.register(line, events)
                selector.select()


def _reset(client: socket.socket) -> None:
    """Its close then tells the other end that what it has read is not all."""
    with contextlib.suppress(OSError):
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("HH" if os.name == "nt" else "ii", 1, 0))


class Forwarder:
    def __init__(self, connections: Connections, authorization: Callable[[], str], path: str) -> None:
        self._connections, self._authorization, self._path = connections, authorization, path
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._lines: set[socket.socket] = set()
        self._count = 0
        self._is_closed = False
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        _threads.start(self._accept)

    @property
    def is_open(self) -> bool:
        """A forked child has none of the threads, and must leave its parent's sockets alone."""
        return self._process == os.getpid() and not self._is_closed

    def close(self) -> None:
        if not self.is_open:
            return
        with self._changed:
            self._is_closed = True
            for line in (self._listener, *self._lines):
                hang_up(line)
            self._changed.notify()
        if sys.platform != "linux":  # where only this ends an accept()
            self._listener.close()

    def _accept(self) -> None:
        with self._listener:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._is_closed or self._count < _MAX_CONNECTIONS)
                    if self._is_closed:
                        return
                try:
                    self._welcome(self._listener.accept()[0])
                except (OSError, RuntimeError):  # there are no more descriptors or threads, or it has been closed
                    with self._changed:
                        self._changed.wait_for(lambda: self._is_closed, _ACCEPT_PAUSE_SECONDS)

    def _welcome(self, client: socket.socket) -> None:
        with contextlib.ExitStack() as undo:
            undo.enter_context(client)
            with contextlib.suppress(OSError), self._changed:
                if _is_callers(client):
                    _threads.start(lambda: self._serve(client))
                    self._count += 1
                    undo.pop_all()
                    return
            _reset(client)

    @contextlib.contextmanager
    def _holding(self, line: socket.socket) -> Iterator[None]:
        """Meanwhile close() ends it."""
        with self._changed:
            self._lines.add(line)
            if self._is_closed:
                hang_up(line)
        try:
            yield
        finally:
            with self._changed:
                self._lines.remove(line)

    def _serve(self, client: socket.socket) -> None:
        with client, self._holding(client):
            try:
                with contextlib.closing(self._connections.connect()) as connection, self._holding(connection.sock):
                    self._upgrade(connection)
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    _carry(client, connection.sock)
            except (OSError, http.client.HTTPException):
                _reset(client)
        with self._changed:
            self._count -= 1
            self._changed.notify()

    def _upgrade(self, connection: http.client.HTTPConnection) -> None:
        headers = {"Authorization": self._authorization(), "Connection": "Upgrade", "Upgrade": "tcp"}
        connection.request("GET", f"{self._connections.prefix}/v1/{self._path}", headers=headers)
        # Unbuffered, since what follows is the guest's.
        head = bytearray()
        while not head.endswith(b"\r\n\r\n"):
            head += (byte := connection.sock.recv(1))
            if not byte or len(head) > _MAX_HEAD:
                raise ConnectionError
        if head[9:12] in _FINAL_STATUSES:
            self.close()
        if head[9:12] != b"101":
            raise ConnectionRefusedError
