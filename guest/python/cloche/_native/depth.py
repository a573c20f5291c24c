"""Keeps the runner's own frames from counting against the code's recursion limit."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

_get_limit, _set_limit = sys.getrecursionlimit, sys.setrecursionlimit
_MOST = 2**31 - 1
_hidden = 0


def getrecursionlimit() -> int:
    return _get_limit() - _hidden


def setrecursionlimit(limit: int, /) -> None:
    _set_limit(min(limit + _hidden, _MOST) if isinstance(limit, int) and 0 < limit <= _MOST else limit)


def run_script(code: CodeType, namespace: dict[str, Any]) -> None:
    global _hidden
    # In Python 3.10, exec() itself counts too.
    depth = int(sys.version_info < (3, 11))
    frame: FrameType | None = sys._getframe()
    while frame:
        depth, frame = depth + 1, frame.f_back
    if depth != _hidden:
        limit, _hidden = getrecursionlimit(), depth
        setrecursionlimit(limit)
    exec(code, namespace)


def install() -> None:
    sys.getrecursionlimit, sys.setrecursionlimit = getrecursionlimit, setrecursionlimit
