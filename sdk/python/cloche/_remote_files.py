"""Files on a supervisor. An upload, a download or a watch is one request, which lasts through several calls."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from cloche._call import Call
from cloche._connections import hang_up, has_input
from cloche._envelope import Envelope, blank, failure
from cloche._exchange import MISREAD, Answer, Exchange, LostError, Route, events, on_the_wire, parse, read_refusal

if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

    from cloche._binding import FileOperation
    from cloche._remote import Remote

_PIECE = 1 << 20
_MOST_EVENTS = 4096


def translate(envelope: Envelope) -> Envelope:
    """A refusal as the library would give it."""
    if error := envelope.error:
        if error.exception:
            error["error_type"] = "task_error"
        elif error.error_type == "not_found":
            error["error_type"] = "sandbox_gone"
    return envelope


class _Transfer:
    """A connection with a request under way. Hanging up drops that."""

    def __init__(self, owner: Remote, connection: HTTPConnection) -> None:
        self.owner, self.connection, self.line = owner, connection, connection.sock
        self.response: HTTPResponse | None = None
        self._process = os.getpid()
        self._is_over = False

    def finish(self) -> None:
        """The whole answer has been read."""
        self._is_over = True
        self.owner.connections.keep(self.connection)

    def close(self) -> None:
        if self._is_over:
            return
        self._is_over = True
        if os.getpid() == self._process:  # the parent of a fork may still want it
            hang_up(self.line)
        if self.response:
            self.response.close()
        self.connection.close()

    __del__ = close


class _Changes:
    """A thread reads the events, so that a wait can end while the connection goes on."""

    def __init__(self, transfer: _Transfer) -> None:
        self.line = transfer.line
        self.changed = threading.Condition()
        self.events: deque[Any] = deque()
        self.end: Envelope | None = None
        threading.Thread(target=self._read, args=(transfer,), name="cloche", daemon=True).start()

    def _read(self, transfer: _Transfer) -> None:
        url = transfer.owner.connections.url
        end = failure("unavailable", f"lost the connection to the supervisor at {url}", "watch again")
        with contextlib.suppress(LostError, *MISREAD), contextlib.closing(transfer):
            for name, data in events(transfer.response) if transfer.response else ():
                if name == b"end":
                    end = translate(read_refusal(data)) if parse(data).get("error") else blank()
                    break
                if name == b"changes" and not self._add(parse(data)):
                    break
        self.stop(end)

    def _add(self, batch: list[Any]) -> bool:
        with self.changed:
            self.changed.wait_for(lambda: len(self.events) < _MOST_EVENTS or self.end is not None)
            self.events.extend(batch)
            self.changed.notify_all()
            return self.end is None

    def stop(self, end: Envelope) -> None:
        with self.changed:
            self.end = self.end or end
            self.changed.notify_all()


class _Watch:
    """The thread does not hold this, so dropping it ends the watch."""

    def __init__(self, transfer: _Transfer) -> None:
        self.changes, self._process = _Changes(transfer), os.getpid()

    def close(self) -> None:
        if os.getpid() == self._process:
            hang_up(self.changes.line)
            self.changes.stop(blank())

    __del__ = close


class _Waiting(Call):
    def __init__(self, watch: _Watch, milliseconds: int) -> None:
        super().__init__()
        self.watch, self.seconds = watch, milliseconds / 1000

    def cancel(self) -> None:
        with self.watch.changes.changed:
            super().cancel()
            self.watch.changes.changed.notify_all()

    def make(self) -> Answer:
        changes = self.watch.changes
        with changes.changed:
            changes.changed.wait_for(lambda: changes.events or changes.end or self.is_cancelled, self.seconds)
            if changes.end and not changes.events:
                return changes.end, None
            batch = list(changes.events)
            changes.events.clear()
            changes.changed.notify_all()
        return Envelope(blank(), result=batch), None


class _Asking(Exchange):
    def make(self) -> Answer:
        envelope, product = super().make()
        return translate(envelope), product


class _Beginning(_Asking):
    """Makes the request, and leaves its body to later calls."""

    def __init__(self, owner: Remote, method: str, path: str, *, is_watch: bool = False) -> None:
        super().__init__(owner.connections, owner.authorization, Route(method, path, self._product))
        self.owner, self.is_watch = owner, is_watch
        self.transfer: _Transfer | None = None

    def _product(self, _: bytes) -> Answer:
        transfer, self.transfer = self.transfer, None
        self.route = self.route._replace(read=_read_nothing)  # no cycle keeps the transfer
        return blank(), _Watch(transfer) if transfer and self.is_watch else transfer

    def _hold(self, connection: HTTPConnection, route: Route) -> tuple[int, bytes]:
        transfer = _Transfer(self.owner, connection)
        with self._on_line(connection), on_the_wire():
            connection.putrequest(route.method, f"{self.connections.prefix}/v1/{route.path}")
            connection.putheader("Authorization", self.authorization())
            if route.method == "PUT":
                connection.putheader("Content-Type", "application/octet-stream")
                connection.putheader("Transfer-Encoding", "chunked")
            connection.endheaders()
            response = transfer.response = None if route.method == "PUT" else connection.getresponse()
            if response and response.status != 200:
                with contextlib.closing(transfer):
                    return response.status, response.read()
        self.transfer = transfer
        return 200, b""


class _Step(Exchange):
    """Reads or writes a piece, or commits."""

    def __init__(self, transfer: _Transfer, operation: FileOperation, data: bytes) -> None:
        super().__init__(transfer.owner.connections, transfer.owner.authorization, Route("PUT", "", _read_nothing))
        self.transfer, self.operation, self.data = transfer, operation, data

    def make(self) -> Answer:
        transfer = self.transfer
        if transfer.response and transfer.response.isclosed():
            return blank(), b""
        try:
            with self._on_line(transfer.connection, transfer.line):
                if transfer.response:
                    return blank(), self._read_piece(transfer.response)
                if self._write_piece() and self.operation == "write":
                    return blank(), None
                with on_the_wire(), transfer.connection.getresponse() as response:
                    body = response.read()
        except LostError as error:
            return self._lost(error), None
        if self.operation == "commit" and response.status == 204:
            transfer.finish()
        return translate(self._conclude(self.route, response.status, body)[0]), None

    def _read_piece(self, response: HTTPResponse) -> bytes:
        with on_the_wire():
            piece = response.read(_PIECE)
        if not piece and response.length:
            raise LostError("the file was cut short")
        if response.isclosed() and not response.length:
            self.transfer.finish()
        return piece

    def _write_piece(self) -> bool:
        """False if the supervisor has stopped reading. It may have said why."""
        line = self.transfer.line
        with contextlib.suppress(LostError), on_the_wire():
            # With TLS, input may be no answer at all.
            if type(line).__module__ != "ssl" and has_input(line):
                return False
            line.sendall(b"%x\r\n%b\r\n" % (len(self.data), self.data))
            return True
        return False


def _read_nothing(_: bytes) -> Answer:
    return blank(), None


def _read_entry(body: bytes) -> Answer:
    return Envelope(blank(), result=parse(body)), None


def _read_made(body: bytes) -> Answer:
    return Envelope(blank(), result=parse(body)["made"]), None


def call(owner: Remote, operation: FileOperation, on: Any, path: bytes, data: bytes, number: int) -> Call:
    def route(kind: str, query: str = "") -> str:
        return f"sandboxes/{on}/{kind}/{quote(path, safe='')}{query}"

    def ask(route: Route) -> Call:
        return _Asking(owner.connections, owner.authorization, route)

    flag = "true" if number else "false"
    match operation:
        case "stat":
            return ask(Route("GET", route("files", f"?stat=true&follow_link={flag}"), _read_entry))
        case "make_folder":
            return ask(Route("PUT", route("folders"), _read_made))
        case "move":
            return ask(Route("POST", route("files", f"?move_to={quote(data, safe='')}"), _read_nothing))
        case "remove":
            return ask(Route("DELETE", route("files"), _read_nothing))
        case "open_file":
            return _Beginning(owner, "GET", route("files"))
        case "create_file":
            return _Beginning(owner, "PUT", route("files"))
        case "watch":
            return _Beginning(owner, "GET", route("watch", f"?recursive={flag}"), is_watch=True)
        case "events":
            return _Waiting(on, number)
        case _:
            return _Step(on, operation, data)
