"""One HTTP request as calls to the host. A large body goes in pieces, and a response is read as it arrives."""

import gc
from collections.abc import AsyncIterator, Iterator
from typing import Any

from cloche import _calls

_PIECE_SIZE = 4 * 1024 * 1024

Call = tuple[bytes, bytes]

_is_collecting = False


def _note_collection(phase: str, _info: object) -> None:
    global _is_collecting
    _is_collecting = phase == "start"


class Exchange:
    def __init__(self, method: str, url: str, headers: list[tuple[str, str]], timeout: object) -> None:
        self.request: dict[str, object] = {"method": method, "url": url, "headers": headers}
        self.length = next((value.strip() for name, value in headers if name.lower() == "content-length"), None)
        self.timeout = timeout
        self.unsent = bytearray()
        self.stream: int | None = None
        self.head: dict[str, Any] = {}
        self.first = b""

    def _members(self, **details: object) -> bytes:
        milliseconds = round(self.timeout * 1000) if isinstance(self.timeout, int | float) else None
        return _calls.head("http", **details, timeout_ms=milliseconds)

    def _sending(self, *, more: bool) -> Call:
        body, self.unsent = bytes(self.unsent), bytearray()
        if self.stream is None:
            return self._members(**self.request, more=more, length=self.length), body
        return self._members(step="write", stream=self.stream, more=more), body

    def _pieces(self, data: bytes) -> Iterator[Call]:
        view = memoryview(data).cast("B")
        for start in range(0, len(view), _PIECE_SIZE):
            self.unsent += view[start : start + _PIECE_SIZE]
            if len(self.unsent) >= _PIECE_SIZE:
                yield self._sending(more=True)

    def _take(self, head: dict[str, Any], body: bytes) -> bytes:
        self.stream = head.get("stream")
        if self.stream and _note_collection not in gc.callbacks:
            gc.callbacks.append(_note_collection)
        if "status" in head:
            self.head, self.first = head, body
        return body

    def write(self, data: bytes) -> None:
        for call in self._pieces(data):
            self._take(*_calls.call(*call))

    def finish(self) -> None:
        """Wait for the response's head."""
        self._take(*_calls.call(*self._sending(more=False)))

    def read(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        piece, self.first = self.first, b""
        while not piece and self.stream:
            piece = self._take(*_calls.call(self._members(step="read", stream=self.stream)))
        return piece

    def close(self) -> None:
        """The collector may have interrupted another call, so what it finds is left for the host to close."""
        stream, self.stream = self.stream, None
        if stream and not _is_collecting:
            try:
                _calls.call(self._members(step="close", stream=stream))
            except (OSError, _calls.ToolError):
                return

    async def write_async(self, data: bytes) -> None:
        for call in self._pieces(data):
            self._take(*await _calls.call_async(*call))

    async def finish_async(self) -> None:
        self._take(*await _calls.call_async(*self._sending(more=False)))

    async def read_async(self) -> AsyncIterator[bytes]:
        piece, self.first = self.first, b""
        yield piece
        while self.stream:
            yield self._take(*await _calls.call_async(self._members(step="read", stream=self.stream)))
