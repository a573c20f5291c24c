"""What Sandbox and AsyncSandbox share: the calls that they make, and what the answers mean."""

from __future__ import annotations

import errno
import os
import sys

from cloche._envelope import RunError, failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, NoReturn

    from cloche._binding import FileOperation, Operation
    from cloche._call import Call, Transport
    from cloche._envelope import Envelope
    from cloche._fields import Duration, Listener, Path


class Snapshot:
    """A sandbox's memory and scratch files at one moment, for restore(). It is freed when it is dropped."""

    __module__ = "cloche"
    _handle: object

    def __init__(self) -> None:
        raise TypeError("a Snapshot comes from a sandbox's snapshot()")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a snapshot lives in this process, and cannot be pickled or copied")


class Live:
    """An open sandbox."""

    def __init__(self, answer: tuple[Envelope, Any], transport: Transport, original: Live | None = None) -> None:
        self.handle, self.transport = answer[1], transport
        # The copies of a sandbox on the process engine take turns with it.
        shares = answer[0].check().execution.engine == "process"
        self.engine = answer[0].execution.engine
        if self.handle is None:
            raise RunError(failure("sandbox_gone", "the sandbox ended as it opened", "run cloche doctor"))
        self.turn: object = original.turn if original and shares else object()
        self.id = transport.sandbox_id(self.handle)
        self.is_persistent = not original and answer[0].result is not None
        self.resumed: str | None = None

    def note(self, event: str) -> None:
        """Tell attach() what has become of a persistent sandbox of this process's."""
        if self.is_persistent and not isinstance(self.handle, str):
            from cloche import _attaching

            getattr(_attaching, f"note_{event}")(self)

    def closing(self) -> Call:
        return self.call("pause" if self.is_persistent else "close")

    def closed(self, envelope: Envelope, event: str = "paused") -> Envelope:
        check_closed(envelope)
        self.note(event)
        return envelope

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sandbox lives in this process, and cannot be pickled: fork() makes a copy")

    def _check_caller(self) -> None:
        # Until that module is loaded, no callback has run.
        waiting = getattr(sys.modules.get("cloche._callbacks"), "waiting", None)
        if waiting and any(outer.turn is self.turn and not outer.is_over for outer in waiting.get()):
            raise RuntimeError(
                "a tool or callback cannot use the sandbox that is waiting for it, or its copy on process"
            )

    def call(self, operation: Operation, text: bytes = b"", operand: object = None) -> Call:
        if operation not in ("exec", "spawn") and not operation.startswith("process"):
            self._check_caller()
        call = self.transport.call(operation, text, self.handle, operand)
        call.turn = self.turn
        return call

    def running(
        self, operation: Operation, fields: Mapping[str, Any], on_stdout: Listener | None, on_stderr: Listener | None
    ) -> Call:
        call = self.call(operation, self.transport.write(fields, is_fresh=False))
        call.listeners = (on_stdout, on_stderr)
        return call

    def copy(self, answer: tuple[Envelope, object]) -> Live:
        return Live(answer, self.transport, self)

    def on_path(self, operation: Operation, path: Path, content: bytes | None = None) -> Call:
        return self.call(operation, _encode(path), content)

    def on_file(self, operation: FileOperation, path: Path, to: Path = "", number: int = 0) -> Call:
        self._check_caller()
        return self.transport.file_call(operation, self.handle, _encode(path), _encode(to), number)

    def on_handle(self, operation: FileOperation, file: object, data: bytes = b"") -> Call:
        self._check_caller()
        return self.transport.file_call(operation, file, data=data)

    def on_port(self, operation: Operation, port: int, timeout: Duration | None = None) -> Call:
        return self.call(operation, self.transport.write({"port": port, "timeout": timeout}, is_fresh=False))

    def url_of(self, envelope: Envelope) -> str:
        exposed = envelope.check().result
        if exposed["frozen"]:
            import warnings

            message = (
                f"the sandbox is frozen between calls, so port {exposed['port']} answers only during one: "
                "start its server with spawn(), or open the sandbox with background=True"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return self.transport.local_url(self.handle, exposed)

    def restoring(self, snapshot: Snapshot) -> Call:
        if not isinstance(snapshot, Snapshot):
            raise TypeError(f"restore() takes what snapshot() returned, not {type(snapshot).__name__}")
        return self.call("restore", operand=snapshot._handle)


def _encode(path: Path) -> bytes:
    name = os.fsencode(path)
    if b"\0" in name:
        raise ValueError("embedded null byte")
    return name


def opening(transport: Transport, idle_timeout: Duration | None, fields: Mapping[str, Any]) -> Call:
    """Large files go in empty, so that their names are judged with the rest, and are streamed in afterwards."""
    files = fields.get("files")
    large = {}
    if files and hasattr(files, "items"):
        kinds = (str, bytes, bytearray, memoryview)
        large = {name: each for name, each in files.items() if isinstance(each, kinds) and len(each) > 1 << 20}
        fields = {**fields, "files": {**files, **dict.fromkeys(large, "")}}
    call = transport.call("open", transport.write({**fields, "idle_timeout": idle_timeout}, is_fresh=True))
    call.large_files = large
    return call


def snapshot_of(answer: tuple[Envelope, object]) -> Snapshot:
    answer[0].check()
    snapshot = Snapshot.__new__(Snapshot)
    snapshot._handle = answer[1]
    return snapshot


def check_file(answer: tuple[Envelope, Any], path: Path, to: Path | None = None) -> Envelope:
    """Raise as Python's own file functions would."""
    error = answer[0].error
    if error and error.error_type == "task_error" and (number := getattr(errno, error.exception or "", None)):
        raised = OSError(number, os.strerror(number), os.fspath(path), None, to and os.fspath(to))
        if error.hint:
            raised.__notes__ = [f"hint: {error.hint}"]  # type: ignore[attr-defined, unused-ignore]
        raise raised
    return answer[0].check()


def opened(answer: tuple[Envelope, Any], transport: Transport) -> Live:
    """An attach gives back the one that it has found in this process."""
    live = answer[1] if isinstance(answer[1], Live) else Live(answer, transport)
    live.resumed = answer[0].check().result["resumed"] if live.is_persistent else None
    live.note("open")
    return live


def check_closed(envelope: Envelope) -> None:
    if envelope.error and envelope.error.error_type != "sandbox_gone":
        raise RunError(envelope)
