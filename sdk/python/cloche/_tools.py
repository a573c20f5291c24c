"""Plain functions as tools."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from cloche import _values


class Tool:
    is_inline = False

    def __init__(self, name: str, function: Any) -> None:
        self.name, self.function = name, function
        self.is_async = inspect.iscoroutinefunction(function)

    def settings(self) -> bytes:
        return b'{"effect":"write"}'

    def invoke(self, arguments: dict[str, Any]) -> Any:
        return self.function(**arguments)


def collect(tools: Any) -> list[Tool]:
    pairs = tools.items() if isinstance(tools, Mapping) else [(function.__name__, function) for function in tools]
    return [Tool(*pair) for pair in pairs]
