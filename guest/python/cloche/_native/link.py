"""The link to the host on the process engine, shared by threads, event loops and forked processes.

No thread is kept for reading, since it would count against `max_processes`. Whoever waits for a reply reads, if
nobody else is reading, and hands each reply to its call. A forked process has a line of its own, to the relay.
"""

from __future__ import annotations

import _thread

from cloche import _channel, _lazy, _values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable
    from typing import Any

    from cloche._native.record import Record, Replay

    Reply = tuple[dict[str, Any], bytes]
    Deliver = Callable[[Reply], object]

is_child = False
has_forked = False
record: Record | None = None
replay: Replay | None = None
"""While this is set, it answers every call, and no frame is sent."""

CATCH_UP = b'"kind":"catch-up"'
"""A call that the relay answers itself."""

main_thread: int | None = None
"""Set in a live sandbox, where no other thread may stay in a read, since that would take the next job."""

_ids = iter(range(1, 1 << 53))
_LOOK_UP_MS = 20


def _no_host() -> int:
    raise ConnectionError("only the sandbox's first process, and those forked from it, can reach the host")


class Line(_channel.Stream):
    def __init__(self, connect: Callable[[], int] = _no_host) -> None:
        super().__init__(-1)
        self.connect = connect
        self.writing = _thread.allocate_lock()
        # Re-entrant, since an interrupt can leave the main thread holding it.
        self.reading = _thread.RLock()
        self.waiting: dict[int, Deliver] = {}
        self.sleepers: list[_thread.LockType] = []
        self.watchers: dict[AbstractEventLoop, int] = {}
        # With `background`, a live sandbox's next job comes among the replies.
        self.jobs: list[list[bytes]] = []
        self.on_job: Callable[[], object] | None = None

    def write(self, frames: bytes) -> None:
        if self.descriptor < 0:
            self.descriptor = self.connect()
        _channel.Stream.write(self, frames)

    def read(self) -> None:
        self.fill()
        while frame := _channel.take(self.received):
            if frame[0] == _channel.RUN:
                self.jobs.append(_channel.fields(frame[1]))
                if on_job := self.on_job:
                    on_job()
                continue
            text, body = _channel.fields(frame[1])
            head = _values.decode(text)
            if deliver := self.waiting.pop(head.pop("id"), None):
                deliver((head, body))

    def is_ready(self, milliseconds: int) -> bool:
        poll = _lazy.select.poll()
        poll.register(self.descriptor, _lazy.select.POLLIN)
        return bool(poll.poll(milliseconds))

    def stop_reading(self) -> None:
        self.reading.release()
        while self.sleepers:
            try:
                self.sleepers.pop().release()
            except IndexError:
                return

    def wait_for(self, replies: list[Any]) -> None:
        while not replies:
            if self.reading.acquire(False):
                try:
                    may_block = main_thread is None or main_thread == _thread.get_ident()
                    if not replies and (may_block or self.is_ready(_LOOK_UP_MS)):
                        self.read()
                finally:
                    self.stop_reading()
            else:
                alarm = _thread.allocate_lock()
                alarm.acquire()
                self.sleepers.append(alarm)
                if self.reading.acquire(False):
                    self.stop_reading()
                elif not replies:
                    alarm.acquire()

    def read_if_ready(self) -> None:
        """For an event loop or the relay, which must not block. Another thread may have got there first."""
        if self.reading.acquire(False):
            try:
                if replay is None and self.is_ready(0):
                    self.read()
            finally:
                self.stop_reading()

    def watch(self, loop: AbstractEventLoop) -> None:
        self.watchers[loop] = self.watchers.get(loop, 0) + 1
        if self.watchers[loop] == 1:
            loop.add_reader(self.descriptor, self.read_if_ready)

    def unwatch(self, loop: AbstractEventLoop) -> None:
        self.watchers[loop] -= 1
        if not self.watchers[loop]:
            del self.watchers[loop]
            if not loop.is_closed():
                loop.remove_reader(self.descriptor)

    def abandon_calls(self) -> None:
        for number in list(self.waiting):
            if deliver := self.waiting.pop(number, None):
                deliver((dict(_channel.ABANDONED), b""))

    def suspend(self) -> bool:
        """Keep the other threads off the line, and fail the open calls. True if their replies may be on the way."""
        self.writing.acquire()
        had_calls = bool(self.waiting)
        if had_calls:
            self.abandon_calls()
        self.reading.acquire()
        if had_calls:
            self.forget_received()
        return had_calls

    def resume(self) -> None:
        while self.reading._is_owned():  # type: ignore[attr-defined]
            self.stop_reading()
        self.writing.release()


line = Line()


def send(frames: bytes) -> None:
    if replay is None:
        with line.writing:
            line.write(frames)
        if is_child:
            # Or the run might be answered before the relay had passed them on.
            exchange(CATCH_UP, b"")


def send_last(frame: bytes) -> None:
    """Nothing may follow an answer, so any thread that is left will wait for ever to write."""
    line.writing.acquire()
    line.write(frame)


def start(members: bytes, body: bytes, deliver: Deliver, is_only_work: bool = False) -> None:
    """Make a call. `deliver` gets the reply, on whichever thread reads it."""
    if replay is not None:
        replay.start(members, body, deliver)
        return
    number = next(_ids)
    deliver = record.add(members, body, deliver) if record else deliver
    head = b'{"id":%d,%b%b}' % (number, b'"wait":true,' if is_only_work else b"", members)
    with line.writing:
        line.waiting[number] = deliver
        line.write(_channel.pair(_channel.CALL, head, body))


def exchange(members: bytes, body: bytes) -> Reply:
    if replay is not None:
        return replay.exchange(members, body)
    replies: list[Reply] = []
    # The host serves nothing else during a call that says that it is waited for.
    start(members, body, replies.append, not (line.waiting or has_forked or _thread._count()))
    line.wait_for(replies)
    return replies[0]


async def exchange_async(members: bytes, body: bytes, loop: AbstractEventLoop) -> Reply:
    future = loop.create_future()

    def settle(reply: Reply) -> None:
        if not future.done():
            future.set_result(reply)

    def deliver(reply: Reply) -> None:
        try:
            loop.call_soon_threadsafe(settle, reply)
        except RuntimeError:  # the loop is closed
            return

    start(members, body, deliver)
    ours = line
    ours.watch(loop)
    try:
        reply: Reply = await future
        return reply
    finally:
        ours.unwatch(loop)
