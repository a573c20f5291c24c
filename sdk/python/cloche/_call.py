"""One call, described once for those who wait and those who await, and for the library and a supervisor."""

from __future__ import annotations

import _thread

from cloche import _request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Mapping
    from typing import Any

    from cloche._binding import FileOperation, Operation
    from cloche._envelope import Envelope
    from cloche._fields import Listener


class Call:
    turn: object = None
    """The same for calls that wait for each other."""
    listeners: tuple[Listener | None, Listener | None] = (None, None)
    loop: AbstractEventLoop | None = None
    """The event loop that awaits it."""
    large_files: Mapping[str, Any] = {}
    """What is still to be written to the sandbox that it opens."""
    is_cancelled = is_over = False

    def __init__(self) -> None:
        self.thread = _thread.get_ident()

    def make(self) -> tuple[Envelope, Any]:
        """Give the envelope, and the sandbox, snapshot or bytes that came with it."""
        raise NotImplementedError

    def arm(self) -> None:
        """Make ready for cancel(), before another thread makes the call."""
        self.is_cancelled = False

    def cancel(self) -> None:
        self.is_cancelled = True

    def hear(self, stream: int, text: str) -> None:
        if listener := self.listeners[stream - 1]:
            from cloche import _callbacks

            _callbacks.tell(self, listener, text)


class Transport:
    """Where calls go. Its sandboxes and snapshots are handles that only it can read."""

    def call(self, operation: Operation, text: bytes = b"", sandbox: Any = None, operand: Any = None) -> Call:
        """`text` is a request or a path, and `operand` a file's bytes or a snapshot."""
        raise NotImplementedError

    def file_call(
        self, operation: FileOperation, on: Any, path: bytes = b"", data: bytes = b"", number: int = 0
    ) -> Call:
        """On a sandbox, or a file or a watch of one. `data` is a file's bytes, or a second path."""
        raise NotImplementedError

    def release(self, file_or_watch: Any) -> None:
        """It does not wait. An upload that has not been committed is dropped."""
        raise NotImplementedError

    def sandbox_id(self, sandbox: Any) -> str:
        raise NotImplementedError

    def local_url(self, sandbox: Any, exposed: Mapping[str, Any]) -> str:
        """Where this machine reaches a port, given the result of exposing it."""
        return str(exposed["url"])

    def write(self, fields: Mapping[str, Any], *, is_fresh: bool) -> bytes:
        """The request. One that `is_fresh` makes a sandbox."""
        return _request.write(fields)
