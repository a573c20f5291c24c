"""What the host told the top level, so that a task's sandbox can run the top level again without asking."""

from __future__ import annotations

import _thread
import marshal

from cloche import _calls, _channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche._native.link import Deliver, Reply

MAX_SIZE = 32 * 1024 * 1024
_MAX_FRAME = 16 * 1024 * 1024
_ENTRY_SIZE = 400

PATIENCE = 5.0
"""Threads and coroutines may come in another order. One that gets ahead waits this long for the rest to stop."""

HINT = "a task starts by running the top level again, which must do the same each time: move what varies into a task"


class Record:
    """Each entry is a call's members, its body and, once that has come, its reply."""

    def __init__(self, seed: bytes) -> None:
        self.seed = seed
        self.entries: list[list[Any]] = []
        self.size = 0
        self.task_calls = 0

    def _fits(self, size: int) -> bool:
        self.size += size
        if self.size > MAX_SIZE:
            self.entries.clear()
        return self.size <= MAX_SIZE

    def add(self, members: bytes, body: bytes, deliver: Deliver) -> Deliver:
        if not self._fits(len(members) + len(body) + _ENTRY_SIZE):
            return deliver
        entry: list[Any] = [members, body, None]
        self.entries.append(entry)

        def keep(reply: Reply) -> None:
            if self._fits(len(reply[1]) + (len(repr(reply[0])) if reply[0] else 0)):
                entry[2] = reply
            deliver(reply)

        return keep

    def frames(self, is_final: bool) -> bytes:
        """The record so far. It says to stop at this task call, or at the end."""
        self.task_calls += 1
        data = marshal.dumps((self.seed, 0 if is_final else self.task_calls, self.entries))
        pieces = [data[at : at + _MAX_FRAME] for at in range(0, len(data), _MAX_FRAME)]
        return b"".join([_channel.frame(_channel.RECORD, piece) for piece in pieces])


def wait(seconds: float = -1) -> None:
    """For ever, unless told. It is not time.sleep(), which a rerun skips."""
    lock = _thread.allocate_lock()
    lock.acquire()
    lock.acquire(timeout=seconds)


def _keys(members: bytes, body: bytes) -> tuple[object, ...]:
    """What a call is matched by, the best first: all of it, its head, its kind."""
    return (members, body), members, members.partition(b",")[0]


class Replay:
    def __init__(self, data: bytes) -> None:
        self.seed: bytes
        self.stop: int
        self.seed, self.stop, entries = marshal.loads(data)
        self.unused: dict[object, list[list[Reply | None]]] = {}
        for members, body, reply in reversed(entries):
            slot = [reply]
            for key in _keys(members, body):
                self.unused.setdefault(key, []).append(slot)

    def _take(self, members: bytes, body: bytes) -> Reply | None:
        """None if the top level was still waiting for it. A LookupError if it made no such call."""
        for key in _keys(members, body):
            slots = self.unused.get(key, [])
            while slots:
                if slot := slots.pop():
                    return slot.pop()
        raise LookupError

    def _refusal(self) -> Reply:
        message = "the top level made a call to the host that it did not make the first time"
        return {"error": "rerun", "message": message, "hint": HINT}, b""

    def start(self, members: bytes, body: bytes, deliver: Deliver) -> None:
        try:
            if reply := self._take(members, body):
                deliver(reply)
        except LookupError:
            if loop := _calls.running_loop():
                loop.call_later(PATIENCE, deliver, self._refusal())
            else:
                deliver(self._refusal())

    def exchange(self, members: bytes, body: bytes) -> Reply:
        try:
            reply = self._take(members, body)
        except LookupError:
            reply = self._refusal()
            wait(PATIENCE if _thread._count() else 0)
        if reply is None:
            wait(-1 if _thread._count() else 0)
        return reply or self._refusal()
