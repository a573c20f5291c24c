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

stream: _channel.Stream | None = None
"""A live sandbox's, where an interrupt may come at any point."""

thread_work: deque[Callable[[], None]] = deque()
"""What would run on other threads, if there were any. It runs while a call waits, so that such calls overlap."""

before_call: Callable[[], object] = bool


def send(frames: bytes) -> None:
    if stream:
        stream.write(frames)
        return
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


def abandon_calls() -> None:
    """As a live sandbox's call ends."""
    while _waiting:
        _waiting.popitem()[1]((_channel.ABANDONED, b""))
    if stream:
        stream.forget_received()


def _deliver(text: bytes, body: bytes) -> None:
    head = _values.decode(text)
    if deliver := _waiting.pop(head["id"], None):
        deliver((head, body))


def take_reply() -> None:
    """Wait for the host, and hand each reply to its call."""
    if not stream:
        _deliver(*_channel.receive_pair())
        return
    stream.fill()
    while frame := _channel.take(stream.received):
        _deliver(*_channel.fields(frame[1]))


def _start(members: bytes, body: bytes, deliver: Callable[[Reply], object], is_only_work: bool = False) -> None:
    number = next(_ids)
    _waiting[number] = deliver
    head = b'{"id":%d,%b%b}' % (number, b'"wait":true,' if is_only_work else b"", members)
    send(_channel.pair(_channel.CALL, head, body))


def exchange(members: bytes, body: bytes) -> Reply:
    global _nested
    before_call()
    is_only_work = not thread_work and not _waiting
    if is_only_work and not stream:
        send(_channel.pair(_channel.CALL, b'{"id":0,"wait":true,' + members + b"}", body))
        text, body = _channel.receive_pair()
        return {} if text == b'{"id":0}' else _values.decode(text), body
    replies: list[Reply] = []
    _start(members, body, replies.append, is_only_work)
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

    before_call()
    _start(members, body, deliver)
    return await future
