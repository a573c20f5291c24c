"""Calls to the host. The host alone decides what is allowed."""

from __future__ import annotations

import sys

from cloche import _lazy, _values

if sys.platform == "wasi":
    from cloche import _wasi_link as link
else:
    from cloche._native import link as link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable
    from typing import Any

    Reply = tuple[dict[str, Any], bytes]

running_loop: Callable[[], AbstractEventLoop | None] = type(None)
"""asyncio's own function, once that is imported. Until then there can be no loop."""

_tool_heads: dict[str, bytes] = {}


class Denied(PermissionError):
    """The host refused something that was not granted."""

    __module__ = "cloche"
    hint: str | None = None


class ToolError(Exception):
    """A tool failed. `stderr` is what a command wrote there."""

    __module__ = "cloche"
    hint: str | None = None
    stderr = ""


def denied(message: str, hint: str | None) -> Denied:
    error = Denied(message)
    error.hint = hint
    return error


def _failure(head: dict[str, Any]) -> Exception:
    if head["error"] == "denied":
        return denied(head["message"], head["hint"])
    if head["error"] in ("timeout", "network"):
        return (TimeoutError if head["error"] == "timeout" else _lazy._network.NetworkError)(head["message"])
    error = ToolError(head["message"])
    error.hint, error.stderr = head["hint"], head.get("stderr", "")
    return error


def note_asyncio(events: Any) -> None:
    global running_loop
    running_loop = events._get_running_loop


def is_awaited() -> bool:
    """Whether the call of the function that calls this is awaited."""
    if running_loop() is None:
        return False
    caller = sys._getframe(2)
    return _lazy._awaiting.is_awaited_at(caller.f_code, caller.f_lasti)


def head(kind: str, **details: object) -> bytes:
    return _values.encode({"kind": kind, **details})[1:-1]


def call(members: bytes, body: bytes = b"") -> Reply:
    reply = link.exchange(members, body)
    if "error" in reply[0]:
        raise _failure(reply[0])
    return reply


async def call_async(members: bytes, body: bytes = b"") -> Reply:
    """Under any event loop but asyncio's, this blocks."""
    loop = running_loop()
    reply = await link.exchange_async(members, body, loop) if loop else link.exchange(members, body)
    if "error" in reply[0]:
        raise _failure(reply[0])
    return reply


def _tool_head(name: str) -> bytes:
    members = _tool_heads[name] = b'"kind":"tool","name":' + _values.encode(str(name))
    return members


async def acall_tool(name: str, parameters: dict[str, object] | None = None, /, **arguments: object) -> Any:
    """As call_tool(), but other coroutines run meanwhile."""
    members = _tool_heads.get(name) or _tool_head(name)
    return _values.decode((await call_async(members, _values.encode((parameters or {}) | arguments)))[1])


def call_tool(name: str, parameters: dict[str, object] | None = None, /, **arguments: object) -> Any:
    """Call a tool of the host's, and return its result. A call that is awaited or gathered is acall_tool()."""
    if is_awaited():
        return acall_tool(name, parameters, **arguments)
    members = _tool_heads.get(name) or _tool_head(name)
    reply, body = link.exchange(members, _values.encode(parameters | arguments if parameters else arguments))
    if "error" in reply:
        raise _failure(reply)
    return _values.decode(body)
