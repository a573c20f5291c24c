"""What Sandbox and AsyncSandbox share: the calls that they make, and what the answers mean."""

from __future__ import annotations

import errno
import os
import sys

from cloche import _library, _request, _values
from cloche._call import Call, Policy, with_python
from cloche._envelope import FileEntry, RunError, failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, NoReturn

    from cloche._binding import Handle, Operation
    from cloche._envelope import Envelope
    from cloche._fields import Content, Listener, Path, Tools


class Snapshot:
    """A sandbox's memory and scratch files at one moment, for restore(). It is freed when it is dropped."""

    __module__ = "cloche"
    _handle: Handle

    def __init__(self) -> None:
        raise TypeError("a Snapshot comes from a sandbox's snapshot()")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a snapshot lives in this process, and cannot be pickled or copied")


class Live:
    """An open sandbox."""

    def __init__(self, answer: tuple[Envelope, Any], policy: Policy | None, original: Live | None = None) -> None:
        self.handle, self.policy = answer[1], policy
        # The copies of a sandbox on the process engine take turns with it.
        shares = answer[0].check().execution.engine == "process"
        if self.handle is None:
            raise RunError(failure("sandbox_gone", "the sandbox ended as it opened", "run cloche doctor"))
        self.turn: object = original.turn if original and shares else object()
        self.id = _library.binding.sandbox_id(self.handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sandbox lives in this process, and cannot be pickled: fork() makes a copy")

    def call(
        self,
        operation: Operation,
        text: bytes = b"",
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
    ) -> Call:
        # Until that module is loaded, no callback has run.
        waiting = getattr(sys.modules.get("cloche._callbacks"), "waiting", None)
        if waiting and any(outer.turn is self.turn and not outer.is_over for outer in waiting.get()):
            raise RuntimeError(
                "a tool or callback cannot use the sandbox that is waiting for it, or its copy on process"
            )
        call = Call(operation, text, self.policy, on_stdout, on_stderr)
        call.sandbox, call.turn = self.handle, self.turn
        return call

    def copy(self, answer: tuple[Envelope, Handle]) -> Live:
        return Live(answer, self.policy, self)

    def on_path(self, operation: Operation, path: Path) -> Call:
        name = os.fsencode(path)
        if b"\0" in name:
            raise ValueError("embedded null byte")
        return self.call(operation, name)

    def writing(self, path: Path, content: Content) -> Call:
        call = self.on_path("write_file", path)
        if isinstance(content, str):
            call.operand = _values.to_utf8(content)
        else:
            # Anything but bytes is copied, since another thread could change it meanwhile.
            call.operand = content if isinstance(content, bytes) else memoryview(content).tobytes()
        return call

    def restoring(self, snapshot: Snapshot) -> Call:
        if not isinstance(snapshot, Snapshot):
            raise TypeError(f"restore() takes what snapshot() returned, not {type(snapshot).__name__}")
        call = self.call("restore")
        call.operand = snapshot._handle
        return call


def opening(fields: Mapping[str, Any], path: Path | None, tools: Tools | None) -> Call:
    policy = None if path is None and tools is None else Policy(path, tools)
    return Call("open", _request.write(with_python({**fields})), policy)


def snapshot_of(answer: tuple[Envelope, Handle]) -> Snapshot:
    answer[0].check()
    snapshot = Snapshot.__new__(Snapshot)
    snapshot._handle = answer[1]
    return snapshot


def check_file(answer: tuple[Envelope, Any], path: Path) -> Any:
    """Raise as Python's own file functions would, or give the bytes or the listing."""
    envelope, data = answer
    error = envelope.error
    if error and error.error_type == "task_error" and (number := getattr(errno, error.exception or "", None)):
        raise OSError(number, os.strerror(number), os.fspath(path))
    result = envelope.check().result
    return list(map(FileEntry, result)) if isinstance(result, list) else data


def check_closed(envelope: Envelope) -> None:
    if envelope.error and envelope.error.error_type != "sandbox_gone":
        raise RunError(envelope)
