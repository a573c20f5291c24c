"""Calls into the library, in this process."""

from __future__ import annotations

import os
import sys

from cloche import _envelope, _library, _request
from cloche._call import Call, Transport
from cloche._envelope import RunError, failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from cloche._approval import Approver
    from cloche._binding import FileOperation, Handle, Operation
    from cloche._envelope import Envelope
    from cloche._fields import Approve, Path, Tools
    from cloche._tools import Tool


class Embedded(Transport):
    """The library, with a policy file and the caller's functions."""

    policy: Handle | None = None

    def __init__(self, path: Path | None, tools: Tools | None, on_approval: Approve | None) -> None:
        self.tools: list[Tool | Approver] = []
        if tools is not None:
            from cloche import _tools

            self.tools += _tools.collect(tools)
        if on_approval is not None:
            from cloche._approval import Approver

            self.tools.append(Approver(on_approval))
        if path is None and not self.tools:
            return
        settings = tuple((tool.name, tool.settings()) for tool in self.tools)
        _library.load()
        if self.tools:
            from cloche import _callbacks

            # For what a sandbox with `background` calls between its runs.
            self.between_calls = _callbacks.ToolServer(Call(), self.tools)
        try:
            serve = self.between_calls.serve_weakly() if self.tools else None
            self.policy = _library.binding.policy(None if path is None else os.fsencode(path), settings, serve)
        except ValueError as error:
            message, _, hint = str(error).partition("\nhint: ")
            raise RunError(failure("invalid_request", message, hint or None)) from None

    def call(self, operation: Operation, text: bytes = b"", sandbox: Any = None, operand: Any = None) -> Call:
        _library.load()
        return _LibraryCall(self, operation, text, sandbox, operand)

    def file_call(
        self, operation: FileOperation, on: Any, path: bytes = b"", data: bytes = b"", number: int = 0
    ) -> Call:
        return _FileCall(operation, on, path, data, number)

    def release(self, file_or_watch: Any) -> None:
        _library.binding.release(file_or_watch)

    def sandbox_id(self, sandbox: Any) -> str:
        return _library.binding.sandbox_id(sandbox)

    def write(self, fields: Mapping[str, Any], *, is_fresh: bool) -> bytes:
        # A frozen program's executable is not an interpreter.
        if is_fresh and sys.executable and not hasattr(sys, "frozen"):
            fields = {"default_python": sys.executable, **fields}
        return _request.write(fields)


class _LibraryCall(Call):
    control: Handle | None = None

    def __init__(
        self,
        owner: Embedded,
        operation: Operation,
        text: bytes,
        sandbox: Handle | None,
        operand: bytes | Handle | tuple[int, int, int, bytes] | None,
    ) -> None:
        super().__init__()
        self.owner, self.operation, self.text, self.sandbox, self.operand = owner, operation, text, sandbox, operand

    def arm(self) -> None:
        super().arm()
        self.control = _library.binding.control()

    def cancel(self) -> None:
        super().cancel()
        if self.control:
            _library.binding.cancel(self.control)

    def _on_output(self, stream: int, data: bytes) -> None:
        self.hear(stream, data.decode(errors="replace"))

    def make(self) -> tuple[Envelope, Any]:
        self._leave_if_exiting()
        on_output = None if self.listeners == (None, None) else self._on_output
        policy = self.owner.policy
        server = on_tool = None
        if self.owner.tools:
            from cloche import _callbacks

            server = _callbacks.ToolServer(self, self.owner.tools)
            on_tool = server.serve
            self.owner.between_calls.loop = self.loop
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


class _FileCall(Call):
    control: Handle | None = None

    def __init__(self, operation: FileOperation, on: Handle, path: bytes, data: bytes, number: int) -> None:
        super().__init__()
        self.arguments = operation, on, path, data, number

    def arm(self) -> None:
        super().arm()
        self.control = _library.binding.control()

    def cancel(self) -> None:
        super().cancel()
        if self.control:
            _library.binding.cancel(self.control)

    def make(self) -> tuple[Envelope, Any]:
        answer = _library.binding.file_call(*self.arguments, self.control)
        self.is_over = True
        if _library.exiting_thread not in (None, self.thread):
            raise SystemExit
        if answer is None:
            message = "the sandbox belongs to the process that this one was forked from, or has ended"
            return failure("sandbox_gone", message, "open a sandbox in this process"), None
        return _envelope.read(answer[0]), answer[1]
