"""One request to a supervisor, and its answer or refusal."""

from __future__ import annotations

import contextlib
import http.client
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cloche import _values
from cloche._call import Call
from cloche._connections import Connections, hang_up
from cloche._envelope import Envelope, failure

if TYPE_CHECKING:
    import socket

Answer = tuple[Envelope, Any]

_STREAMS = {b"stdout": 1, b"stderr": 2}
# For a refusal that is a proxy's, and so has none of our JSON.
_ERROR_TYPES = {401: "unauthorized", 403: "denied", 413: "invalid_request", 429: "busy"}
MISREAD = (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError)


class Route(NamedTuple):
    method: str
    path: str
    read: Callable[[bytes], Answer]
    """For the body of a success."""
    body: bytes | None = None
    content_type: str = "application/json"


def parse(body: bytes) -> Any:
    return _values.parse(body.decode().lstrip())


class LostError(Exception):
    """The connection failed. An OSError could be a listener's own."""


@contextlib.contextmanager
def on_the_wire() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # One that a signal's handler has raised, such as a TimeoutError, is the caller's.
        if error.errno is None and not isinstance(error, ConnectionError):
            raise
        raise LostError(error.strerror or "it was closed") from None
    except http.client.HTTPException as error:
        is_cut = isinstance(error, http.client.IncompleteRead)
        raise LostError("the answer was cut short" if is_cut else "the answer is not HTTP") from None


class Exchange(Call):
    on_tool: Callable[[bytes], None] | None = None
    """Takes each `tool` event."""

    def __init__(self, connections: Connections, authorization: Callable[[], str], route: Route) -> None:
        super().__init__()
        self.connections, self.authorization, self.route = connections, authorization, route
        self._lock = threading.Lock()
        self._line: socket.socket | None = None

    def cancel(self) -> None:
        with self._lock:
            super().cancel()
            if self._line:
                hang_up(self._line)

    def make(self) -> Answer:
        try:
            return self.send(self.route)
        finally:
            self.is_over = True

    def send(self, route: Route, *, may_reuse: bool = True) -> Answer:
        url = self.connections.url
        reused = self.connections.reuse() if may_reuse else None
        try:
            connection = reused or self.connections.connect()
        except OSError as error:
            is_untrusted = hasattr(error, "verify_message")
            reason = getattr(error, "verify_message", None) or error.strerror or error
            hint = "check the address, and that `cloche serve` is running there"
            hint = "check the host's name, or name its certificate authority in SSL_CERT_FILE" if is_untrusted else hint
            return failure("unavailable", f"cannot reach the supervisor at {url}: {reason}", hint), None
        try:
            status, body = self._hold(connection, route)
        except LostError as error:
            # Only what changes nothing is sent twice.
            if reused and route.method == "GET" and not self.is_cancelled:
                return self.send(route, may_reuse=False)
            return self._lost(error), None
        return self._conclude(route, status, body)

    def _lost(self, error: LostError) -> Envelope:
        if self.is_cancelled:
            return failure("cancelled", "the call was cancelled")
        hint = "the request may have been carried out, so it was not sent again"
        return failure("unavailable", f"lost the connection to the supervisor at {self.connections.url}: {error}", hint)

    def _conclude(self, route: Route, status: int, body: bytes) -> Answer:
        url = self.connections.url
        with contextlib.suppress(*MISREAD):
            return route.read(body) if 200 <= status < 300 else (read_refusal(body), None)
        hint = "check the address, and any proxy in front of the supervisor"
        if 300 <= status < 400:
            hint = "redirects are not followed: give the supervisor's own address"
        message = f"{url} answered with HTTP {status}, and not as a supervisor does"
        return failure(_ERROR_TYPES.get(status, "unavailable"), message, hint), None

    @contextlib.contextmanager
    def _on_line(self, connection: http.client.HTTPConnection, line: socket.socket | None = None) -> Iterator[None]:
        """Whatever ends this early, Ctrl-C or a listener's exception too, hangs up, which cancels the run."""
        line = line or connection.sock
        try:
            with self._lock:
                if self.is_cancelled:
                    raise LostError
                self._line = line
            yield
        except BaseException:
            hang_up(line)
            connection.close()
            raise
        finally:
            with self._lock:
                self._line = None

    def _hold(self, connection: http.client.HTTPConnection, route: Route) -> tuple[int, bytes]:
        with self._on_line(connection):
            is_whole = self._request(connection, route)
            with on_the_wire():
                response = connection.getresponse()
            with response:
                body = self._read(response)
        if is_whole and not self.is_cancelled:
            self.connections.keep(connection)
        else:
            connection.close()
        return response.status, body

    def _request(self, connection: http.client.HTTPConnection, route: Route) -> bool:
        """False if the other end stopped reading. It may have said why, as for a body that is too large."""
        headers = {"Authorization": self.authorization()}
        if route.body is not None:
            headers["Content-Type"] = route.content_type
        if route is self.route and (self.listeners != (None, None) or self.on_tool):
            headers["Accept"] = "text/event-stream"
        with contextlib.suppress(LostError), on_the_wire():
            connection.request(route.method, f"{self.connections.prefix}/v1/{route.path}", route.body, headers)
            return True
        return False

    def _read(self, response: http.client.HTTPResponse) -> bytes:
        """The body or, of a stream, the result."""
        if response.headers.get_content_type() != "text/event-stream":
            with on_the_wire():
                return response.read()
        result = None
        for name, data in events(response):
            if name == b"result":
                result = data
            elif name == b"tool" and self.on_tool:
                self.on_tool(data)
            elif name in _STREAMS:
                try:
                    text = parse(data)["text"]
                except MISREAD:
                    raise LostError("the stream is not a supervisor's") from None
                self.hear(_STREAMS[name], text)
        if result is None:
            raise LostError("the stream ended without a result")
        return result


def events(response: http.client.HTTPResponse) -> Iterator[tuple[bytes, bytes]]:
    name, data = b"", []
    while True:
        with on_the_wire():
            line = response.readline()
        if not line:
            return
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if field == b"event":
            name = value.strip()
        elif field == b"data":
            data.append(value.lstrip())
        elif line.isspace():
            yield name, b"\n".join(data)
            name, data = b"", []


def read_refusal(body: bytes) -> Envelope:
    error = parse(body)["error"]
    return failure(error["error_type"], error["message"], error.get("hint"), error.get("exception"))
