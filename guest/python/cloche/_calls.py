"""Calls to the host. The host alone decides what is allowed."""

import itertools
import json
from collections.abc import Callable
from typing import Any

from cloche import _channel, _values

_ids = itertools.count(1)


class Denied(PermissionError):
    """The host refused something that was not granted."""

    __module__ = "cloche"
    hint: str | None = None


class ToolError(Exception):
    """A tool failed."""

    __module__ = "cloche"


def denied(message: str, hint: str | None) -> Denied:
    error = Denied(message)
    error.hint = hint
    return error


def call(kind: str, body: bytes = b"", **details: object) -> tuple[dict[str, Any], bytes]:
    head = {"id": next(_ids), "kind": kind, **details}
    _channel.send_fields(_channel.CALL, _values.encode(head), body)
    reply, body = _channel.receive()
    answer: dict[str, Any] = json.loads(reply)
    if answer.get("error") == "denied":
        raise denied(answer["message"], answer["hint"])
    if "error" in answer:
        raise ToolError(answer["message"])
    return answer, body


def call_tool(name: str, /, **arguments: object) -> Any:
    """Call a tool of the host's, and return its result."""
    return _values.decode(call("tool", _values.encode(arguments), name=str(name))[1])


def task(function: Callable[..., Any] | None = None, /, *, name: str | None = None, **_limits: object) -> Any:
    """Declare a function that runs in a sandbox of its own."""

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        call("task", name=name or function.__name__)
        return function

    return declare(function) if function else declare
