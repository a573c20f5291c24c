"""A live sandbox's standard streams. Each call has its own input, and none is spoilt by what an earlier one closed."""

from __future__ import annotations

import io
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Source(io.FileIO):
    """It notes any use, so that the buffers above it are made anew only after one."""

    is_used = True

    def readinto(self, buffer: Any, /) -> int | None:
        self.is_used = True
        return super().readinto(buffer)

    def readall(self) -> bytes:
        self.is_used = True
        return super().readall()

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self.is_used = True
        return super().seek(offset, whence)

    def close(self) -> None:
        self.is_used = True
        super().close()


# The objects stay the same, since code may keep one under a name of its own.
_source: Any = _Source.__new__(_Source)
_buffer: Any = io.BufferedReader.__new__(io.BufferedReader)
_text: Any = io.TextIOWrapper.__new__(io.TextIOWrapper)
_errors = {name: getattr(sys, name).errors for name in ("stdin", "stdout", "stderr")}


def renew_input(descriptor: int) -> None:
    if _source.is_used or _source.fileno() != descriptor:
        try:
            _source.__init__(descriptor, closefd=False)
        except OSError:  # the code has closed the descriptor, and the engine cannot give it back
            return
        _source.name, _source.is_used = "<stdin>", False
        _buffer.__init__(_source)
        _text.__init__(_buffer, "utf-8", _errors["stdin"], "\n")
        _text.mode = "r"
    sys.stdin = sys.__stdin__ = _text  # type: ignore[misc]


def _reopen(name: str, descriptor: int) -> None:
    try:
        raw = io.FileIO(descriptor, "w", closefd=False)
    except OSError:
        return
    stream = io.TextIOWrapper(raw, "utf-8", _errors[name], "\n", write_through=True)
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)


def flush_output() -> None:
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        try:
            getattr(sys, name).flush()
        except ValueError:  # it is closed or detached
            _reopen(name, descriptor)
        except Exception:
            continue
