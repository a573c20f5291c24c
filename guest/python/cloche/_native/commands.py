"""Runs a program for the caller. It is started and awaited in C, out of the way of whatever the code has changed."""

from __future__ import annotations

import _ctypes
import errno
import os

from cloche import _runner, _sources, _values
from cloche._native import template

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


class _Unlocked(_ctypes.CFuncPtr):
    """Other threads run meanwhile: the program may be the client of one."""

    _flags_ = _ctypes.FUNCFLAG_CDECL


_run = _Unlocked(template.find("run"))

_HINTS = {
    errno.EAGAIN: "raise the limit on processes and threads with --max-processes",
    errno.E2BIG: "pass large data on standard input, or in a file",
    errno.EPERM: "without namespaces the sandbox runs no other programs: `cloche doctor` says how to get them",
}


def _series(texts: Iterable[str]) -> tuple[bytes, int]:
    fields = b"".join([len(data).to_bytes(4, "little") + data for data in map(_values.to_utf8, texts)])
    return fields, len(fields)


def run(details: dict[str, Any], variables: dict[str, str], streams: list[int]) -> int:
    """Return its exit status, or 128 and its signal."""
    arguments = details["command"]
    folder = os.path.join(_sources.root, details.get("cwd", ""))
    if not os.path.isdir(folder) or not os.access(folder, os.X_OK):
        hint = "cwd names a folder in the sandbox, and a relative one starts at /sandbox"
        raise _runner.Refusal("task_error", f"the command cannot run in {folder}: there is no such folder", hint)
    variables = variables | dict(variable.partition("=")[::2] for variable in details.get("env", ()))
    status: int = _run(*_series(arguments), *_series(map("=".join, variables.items())), os.fsencode(folder), *streams)
    if status < 0:
        raise _runner.Refusal("task_error", f"cannot start {arguments[0]}: {os.strerror(-status)}", _HINTS.get(-status))
    return status
