"""Calls to the host. The host alone decides what is allowed. Replies may come in any order."""

import asyncio
import functools
import itertools
import urllib.error
from collections import deque
from collections.abc import Callable
from typing import Any

from cloche import _awaiting, _channel, _values

Reply = tuple[dict[str, Any], bytes]

_MOST_NESTED = 32
_ids = itertools.count(1)
_waiting: dict[int, Callable[[Reply], object]] = {}
_nested = 0

thread_work: deque[Callable[[], None]] = deque()
"""What would run on other threads, if there were any. It runs while a call waits, so that such calls overlap."""


class Denied(PermissionError):
    """The host refused something that was not granted."""

    __module__ = "cloche"
    hint: str | None = None


class ToolError(Exception):
    """A tool failed. `stderr` is what a command wrote there."""

    __module__ = "cloche"
    hint: str | None = None
    stderr = ""


class NetworkError(urllib.error.URLError, ConnectionError):
    """What both urllib and http.client are expected to raise."""


def denied(message: str, hint: str | None) -> Denied:
    error = Denied(message)
    error.hint = hint
    return error


def _checked(reply: Reply) -> Reply:
    head = reply[0]
    if "error" not in head:
        return reply
    if head["error"] == "denied":
        raise denied(head["message"], head["hint"])
    if head["error"] in ("timeout", "network"):
        raise (TimeoutError if head["error"] == "timeout" else NetworkError)(head["message"])
    error = ToolError(head["message"])
    error.hint, error.stderr = head["hint"], head.get("stderr", "")
    raise error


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


def _send(members: bytes, body: bytes, deliver: Callable[[Reply], object]) -> None:
    number = next(_ids)
    _waiting[number] = deliver
    _channel.send_pair(_channel.CALL, b'{"id":%d,%b}' % (number, members), body)


def head(kind: str, **details: object) -> bytes:
    return _values.encode({"kind": kind, **details})[1:-1]


def call(members: bytes, body: bytes = b"") -> Reply:
    global _nested
    if not thread_work and not _waiting:
        _channel.send_pair(_channel.CALL, b'{"id":0,"wait":true,' + members + b"}", body)
        text, body = _channel.receive_pair()
        return ({}, body) if text == b'{"id":0}' else _checked((_values.decode(text), body))
    replies: list[Reply] = []
    _send(members, body, replies.append)
    while not replies:
        if thread_work and _nested < _MOST_NESTED:
            _nested += 1
            try:
                thread_work.popleft()()
            finally:
                _nested -= 1
        else:
            take_reply()
    return _checked(replies[0])


async def call_async(members: bytes, body: bytes = b"") -> Reply:
    future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    def deliver(reply: Reply) -> None:
        if not future.cancelled() and not future.get_loop().is_closed():
            future.set_result(reply)

    _send(members, body, deliver)
    return _checked(await future)


@functools.cache
def _tool_head(name: str) -> bytes:
    return b'"kind":"tool","name":' + _values.encode(str(name))


async def acall_tool(name: str, parameters: dict[str, object] | None = None, /, **arguments: object) -> Any:
    """As call_tool(), but other coroutines run meanwhile."""
    return _values.decode((await call_async(_tool_head(name), _values.encode((parameters or {}) | arguments)))[1])


def call_tool(name: str, parameters: dict[str, object] | None = None, /, **arguments: object) -> Any:
    """Call a tool of the host's, and return its result. A call that is awaited or gathered is acall_tool()."""
    if _awaiting.is_awaited():
        return acall_tool(name, parameters, **arguments)
    return _values.decode(
        call(_tool_head(name), _values.encode(parameters | arguments if parameters else arguments))[1]
    )
