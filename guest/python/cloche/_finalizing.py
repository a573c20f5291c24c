"""What CPython does to a program's objects as it exits: `__del__`, generators' `finally`, and files left open.

The interpreter itself is never shut down, since that would write to every object of the template or the snapshot.
Those are frozen, so the collector sees only the program's own, and most programs have none that needs anything.
"""

from __future__ import annotations

import _thread
import gc
import io
import sys

from cloche import _sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import GeneratorType as _Generator
    from typing import Any
else:
    _Generator = type(_ for _ in ())

_BUFFERS = {io.BufferedWriter, io.BufferedReader, io.BufferedRandom}
_IN_MEMORY = {io.BytesIO, io.StringIO}

_finalized: list[object] = []
"""Never freed, since that would finalize them again."""

if sys.platform == "wasi":
    from _cloche_hooks import find_finalizable
else:

    def find_finalizable() -> list[Any]:
        objects = gc.get_objects()
        kinds = {id(kind) for kind in _types_of(objects) if _has_finalizer(kind)}
        return [item for item in objects if id(type(item)) in kinds] if kinds else []

    def _types_of(objects: list[object]) -> Any:
        try:
            return set(map(type, objects))
        except TypeError:  # a metaclass with __eq__ and no __hash__
            return map(type, objects)

    def _has_finalizer(kind: type) -> bool:
        return any("__del__" in vars(base) for base in kind.__mro__)


def flush(streams: list[Any]) -> None:
    for stream in streams:
        try:  # noqa: SIM105 (this is on every run's path, and suppress() costs more)
            stream.flush()
        except Exception:
            pass


def flush_files() -> None:
    flush([item for item in find_finalizable() if issubclass(type(item), io.IOBase)])


def _is_plain_file(item: Any) -> bool:
    """Whether it is as open() gave it, so that a flush is all that it needs."""
    try:
        item = item.buffer if type(item) is io.TextIOWrapper else item
        return type(item.raw if type(item) in _BUFFERS else item) is io.FileIO
    except ValueError:  # it is detached
        return True


def _has_work(item: Any) -> bool:
    if type(item) is _Generator:
        return item.gi_code.co_name != "<genexpr>" and not item.gi_running and item.gi_frame is not None
    return not (issubclass(type(item), io.IOBase) and type(item) in _IN_MEMORY) and not gc.is_finalized(item)


def _sort_out() -> tuple[list[Any], list[Any]]:
    """The plain files, and the other objects whose finalizers have something to do."""
    files: list[Any] = []
    others: list[Any] = []
    for item in find_finalizable():
        if issubclass(type(item), io.IOBase) and _is_plain_file(item):
            files.append(item)
        elif _has_work(item):
            others.append(item)
    return files, others


def _is_users(module: object) -> bool:
    return type(module) is type(sys) and _sources.is_users(str(vars(module).get("__file__")))


class _Proxy:
    """Calls another object's finalizer as it goes itself, so the interpreter reports any error in its usual way."""

    __slots__ = ("__del__",)

    def __init__(self, item: Any) -> None:
        setattr(self, "__del__", item.__del__)  # noqa: B010


def _finalize_modules(errors: list[BaseException], files: list[Any]) -> None:
    # The collector puts what only a newer object leads to after that. So objects go in the order of their modules'
    # globals, and the script's first.
    names = ["__main__", *(name for name, module in list(sys.modules.items()) if _is_users(module))]
    modules = [sys.modules.pop(name, None) for name in names][::-1]  # it reads a list backwards
    gc.collect()
    flush(files)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    errors.clear()
    # A module with no cycle is freed here.
    while modules:
        modules.pop()
    if _thread._count():
        gc.collect()  # which leaves alone what a daemon thread can reach
        return
    _finalized.extend(_sort_out()[1])
    for item in _finalized:
        _Proxy(item)


def finalize(errors: list[BaseException]) -> None:
    """`errors` has what ended the program, if anything did. Its frames are the first to go."""
    files, others = _sort_out()
    if others:
        others.clear()
        # Plain files are held, and stay open, so that nothing that writes to one as it goes can come too late.
        files += [sys.stdout, sys.stderr]
        _finalize_modules(errors, files)
        files += _sort_out()[0]
    flush(files)
