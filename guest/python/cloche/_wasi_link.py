"""The link to the host on the wasm engine, where there is one thread. Replies may come in any order."""

import asyncio
import itertools
import os
from collections import deque
from collections.abc import Callable
from typing import Any

from cloche import _channel, _values

Reply = tuple[dict[str, Any], bytes]

is_child = False

_MOST_NESTED = 32
_ids = itertools.count(1)
_waiting: dict[int, Callable[[Reply], object]] = {}
_nested = 0

thread_work: deque[Callable[[], None]] = deque()
"""What would run on other threads, if there were any. It runs while a call waits, so that such calls overlap."""


def send(frames: bytes) -> None:
    while frames:
        frames = frames[os.write(_channel.DESCRIPTOR, frames) :]


def has_calls_pending() -> bool:
    return bool(_waiting)


def forget_calls() -> None:
    """In a task's sandbox: what the top level was waiting for is not coming here."""
    global _nested
    _waiting.clear()
    thread_work.clear()
    _nested = 0


def take_reply() -> None:
    """Wait for the next reply, and hand it to its call."""
    text, body = _channel.receive_pair()
    head = _values.decode(text)
    _waiting.pop(head["id"])((head, body))


def _start(members: bytes, body: bytes, deliver: Callable[[Reply], object]) -> None:
    number = next(_ids)
    _waiting[number] = deliver
    send(_channel.pair(_channel.CALL, b'{"id":%d,%b}' % (number, members), body))


def exchange(members: bytes, body: bytes) -> Reply:
    global _nested
    if not thread_work and not _waiting:
        send(_channel.pair(_channel.CALL, b'{"id":0,"wait":true,' + members + b"}", body))
        text, body = _channel.receive_pair()
        return {} if text == b'{"id":0}' else _values.decode(text), body
    replies: list[Reply] = []
    _start(members, body, replies.append)
    while not replies:
        if thread_work and _nested < _MOST_NESTED:
            _nested += 1
            try:
                thread_work.popleft()()
            finally:
                _nested -= 1
        else:
            take_reply()
    return replies[0]


async def exchange_async(members: bytes, body: bytes, loop: asyncio.AbstractEventLoop) -> Reply:
    future: asyncio.Future[Reply] = loop.create_future()

    def deliver(reply: Reply) -> None:
        if not future.cancelled() and not loop.is_closed():
            future.set_result(reply)

    _start(members, body, deliver)
    return await future
