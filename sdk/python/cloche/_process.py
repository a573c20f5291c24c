"""A process that a live sandbox has spawned."""

from __future__ import annotations

import errno
import math
import operator

from cloche import _values
from cloche._envelope import Record, RunError, failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterator
    from datetime import timedelta
    from typing import Any

    from cloche._binding import Operation
    from cloche._call import Call
    from cloche._envelope import Envelope
    from cloche._fields import Content
    from cloche._live import Live

_SIGKILL = 9
_LARGEST = 2**31 - 1
_STREAMS = (None, "stdout", "stderr")


class Chunk(Record):
    """Some output of one stream. At the end there is no `data`, and no `stream`."""

    __slots__ = ()
    stream: str | None
    data: bytes
    dropped: int
    """How many bytes before these were no longer kept."""


def _milliseconds(timeout: float | timedelta | None) -> int:
    if timeout is None:
        return -1
    seconds = timeout.total_seconds() if hasattr(timeout, "total_seconds") else timeout
    if not isinstance(seconds, (int, float)):
        raise TypeError(f"timeout is a number of seconds, a timedelta or None, not {type(timeout).__name__}")
    return -1 if seconds * 1000 > _LARGEST else math.ceil(max(seconds, 0) * 1000)


def _number(value: int) -> int:
    """One that is out of range stays so, for the library to refuse."""
    return min(max(operator.index(value), 0), _LARGEST)


def finding(live: Live, process_id: int | str) -> Call:
    text = str(process_id)
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise RunError(failure("not_found", f"the sandbox has no process {text[:40]}", "list its processes"))
    return live.call("process", operand=(int(text), 0, 0, b""))


def listed(answer: tuple[Envelope, object], *, ended: bool) -> list[dict[str, Any]]:
    return [description for description in answer[0].check().result if ended or description["running"]]


class _Process:
    """What Process and AsyncProcess share: the calls that they make, and what the answers mean."""

    id: int
    """Its number in its sandbox, for process()."""
    pid: int
    """As the sandbox's own programs see it."""
    command: str | list[str]
    pty: bool
    offset: int
    """Where the next read starts, in bytes from the start of its output."""
    dropped: int
    """How much output this object's reads have missed, because it was no longer kept."""

    def __init__(self, live: Live, description: dict[str, Any]) -> None:
        self._live = live
        self.id, self.pid, self.command, self.pty = (description[key] for key in ("id", "pid", "command", "pty"))
        self.offset = self.dropped = 0

    def _call(self, operation: Operation, first: int = 0, second: int = 0, data: bytes = b"") -> Call:
        return self._live.call(operation, operand=(self.id, first, second, data))

    def _writing(self, content: Content) -> Call:
        data = _values.to_utf8(content) if isinstance(content, str) else memoryview(content).tobytes()
        return self._call("process_write", data=data)

    def _check_written(self, envelope: Envelope) -> None:
        if envelope.error and envelope.error.error_type == "conflict":
            raise BrokenPipeError(errno.EPIPE, envelope.error.message)
        envelope.check()

    def _take_chunk(self, offset: int, answer: tuple[Envelope, Any]) -> Chunk | None:
        """None if another thread or task has read the same meanwhile."""
        envelope, data = answer
        if envelope.error and envelope.error.error_type == "timeout":
            raise TimeoutError(envelope.error.message)
        result = envelope.check().result
        if self.offset != offset:
            return None
        self.offset = result["offset"]
        self.dropped += result["dropped"]
        return Chunk(stream=_STREAMS[result["stream"]], data=data, dropped=result["dropped"])

    def _check_ended(self, envelope: Envelope) -> Envelope:
        if envelope.error and envelope.error.error_type == "timeout" and not envelope.execution.ended:
            raise TimeoutError(envelope.error.message)
        return envelope

    def _check_killed(self, envelope: Envelope) -> None:
        if envelope.error and envelope.error.error_type not in ("sandbox_gone", "not_found"):
            raise RunError(envelope)

    def __repr__(self) -> str:
        return f"<cloche.{type(self).__name__} {self.id}: {self.command!r:.80}>"


class Process(_Process):
    """A program that runs on between a sandbox's calls. It comes from spawn(), and dropping it does not end it."""

    __module__ = "cloche"

    def write(self, content: Content) -> None:
        """Send bytes, or text as UTF-8, to its input. It waits while the process is behind with that."""
        self._check_written(self._writing(content).make()[0])

    def read(self, timeout: float | timedelta | None = None) -> bytes:
        """Its next output, from either stream; b"" at the end. TimeoutError if none comes in time."""
        return self.read_chunk(timeout).data

    def read_chunk(self, timeout: float | timedelta | None = None) -> Chunk:
        """The same, with the `stream` that the `data` is from, and how much was `dropped` before it."""
        while True:
            offset = self.offset
            if chunk := self._take_chunk(offset, self._call("process_read", offset, _milliseconds(timeout)).make()):
                return chunk

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def resize(self, columns: int, rows: int) -> None:
        self._call("process_resize", _number(columns), _number(rows)).make()[0].check()

    def close_stdin(self) -> None:
        self._call("process_close_stdin").make()[0].check()

    def kill(self, signal: int = _SIGKILL) -> None:
        """Send a signal to its process group. It does nothing to a process that has ended."""
        self._check_killed(self._call("process_kill", _number(signal)).make()[0])

    def wait(self, timeout: float | timedelta | None = None) -> Envelope:
        """Its envelope, as exec() gives. TimeoutError if it is still running."""
        return self._check_ended(self._call("process_wait", _milliseconds(timeout)).make()[0])


async def _make(call: Call) -> tuple[Envelope, Any]:
    from cloche import _awaiting

    return await _awaiting.make(call)


class AsyncProcess(_Process):
    """As Process. A read or a wait that is cancelled loses nothing."""

    __module__ = "cloche"

    async def write(self, content: Content) -> None:
        """Send bytes, or text as UTF-8, to its input. It waits while the process is behind with that."""
        self._check_written((await _make(self._writing(content)))[0])

    async def read(self, timeout: float | timedelta | None = None) -> bytes:
        """Its next output, from either stream; b"" at the end. TimeoutError if none comes in time."""
        return (await self.read_chunk(timeout)).data

    async def read_chunk(self, timeout: float | timedelta | None = None) -> Chunk:
        """The same, with the `stream` that the `data` is from, and how much was `dropped` before it."""
        while True:
            offset = self.offset
            answer = await _make(self._call("process_read", offset, _milliseconds(timeout)))
            if chunk := self._take_chunk(offset, answer):
                return chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def resize(self, columns: int, rows: int) -> None:
        (await _make(self._call("process_resize", _number(columns), _number(rows))))[0].check()

    async def close_stdin(self) -> None:
        (await _make(self._call("process_close_stdin")))[0].check()

    async def kill(self, signal: int = _SIGKILL) -> None:
        """Send a signal to its process group. It does nothing to a process that has ended."""
        self._check_killed((await _make(self._call("process_kill", _number(signal))))[0])

    async def wait(self, timeout: float | timedelta | None = None) -> Envelope:
        """Its envelope, as exec() gives. TimeoutError if it is still running."""
        return self._check_ended((await _make(self._call("process_wait", _milliseconds(timeout))))[0])
