"""One call into the library, described once for those who wait and those who await."""

from __future__ import annotations

import _thread
import os
import sys

from cloche import _envelope, _library
from cloche._envelope import RunError, failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from typing import Any

    from cloche._binding import Handle, Operation
    from cloche._envelope import Envelope
    from cloche._fields import Listener, Path, Tools
    from cloche._tools import Tool


class Policy:
    """A policy file and tools, as the library has them."""

    def __init__(self, path: Path | None, tools: Tools | None) -> None:
        self.tools: list[Tool] = []
        if tools is not None:
            from cloche import _tools

            self.tools = _tools.collect(tools)
        settings = tuple((tool.name, tool.settings()) for tool in self.tools)
        _library.load()
        try:
            self.handle = _library.binding.policy(None if path is None else os.fsencode(path), settings)
        except ValueError as error:
            message, _, hint = str(error).partition("\nhint: ")
            raise RunError(failure("invalid_request", message, hint or None)) from None


class Call:
    sandbox: Handle | None = None
    turn: object = None
    """The same for calls that wait for each other."""
    operand: bytes | Handle | None = None
    control: Handle | None = None
    loop: AbstractEventLoop | None = None
    """The event loop that awaits it."""
    is_cancelled = is_over = False

    def __init__(
        self,
        operation: Operation,
        text: bytes = b"",
        policy: Policy | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
    ) -> None:
        _library.load()
        self.operation, self.text, self.policy = operation, text, policy
        self.thread = _thread.get_ident()
        self.listeners = (on_stdout, on_stderr)

    def _on_output(self, stream: int, data: bytes) -> None:
        if listener := self.listeners[stream - 1]:
            from cloche import _callbacks

            _callbacks.tell(self, listener, data.decode(errors="replace"))

    def make(self) -> tuple[Envelope, Any]:
        """Give the envelope, and the sandbox, snapshot or bytes that came with it."""
        self._leave_if_exiting()
        on_output = None if self.listeners == (None, None) else self._on_output
        policy = server = on_tool = None
        if self.policy:
            policy = self.policy.handle
            if self.policy.tools:
                from cloche import _callbacks

                server = _callbacks.ToolServer(self, self.policy.tools)
                on_tool = server.serve
        try:
            answer = _library.binding.call(
                self.operation, self.sandbox, self.text, self.operand, policy, self.control, on_output, on_tool
            )
        finally:
            self.is_over = True
            if server:
                server.finish()
        if _library.exiting_thread is not None:
            self._leave_if_exiting()
            # An exit handler that runs after ours has started a runtime again.
            if self.operation in ("run", "close"):
                _library.close()
        if answer is None:
            message = "the sandbox or snapshot belongs to the process that this one was forked from, or has ended"
            return failure("sandbox_gone", message, "open a sandbox in this process"), None
        return _envelope.read(answer[0]), answer[1]

    def _leave_if_exiting(self) -> None:
        """End a daemon thread quietly, before it starts a run that nothing would wait for."""
        if _library.exiting_thread not in (None, self.thread):
            raise SystemExit


def with_python(fields: Any) -> Any:
    """A frozen program's executable is not an interpreter."""
    if sys.executable and not hasattr(sys, "frozen"):
        fields.setdefault("default_python", sys.executable)
    return fields
