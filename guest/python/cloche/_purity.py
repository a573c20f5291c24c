"""The rules for pure code: no code from strings, no files, and only listed imports.

They keep honest code declarative. They are no boundary: that is the sandbox, which has no grants.
"""

from __future__ import annotations

import builtins
import sys

from cloche import _calls, _lazy, _sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from types import FrameType, ModuleType

COMPUTING = frozenset(
    """
    __future__ abc array asyncio base64 binascii bisect calendar cmath collections colorsys contextlib copy csv
    dataclasses datetime decimal difflib enum fractions functools graphlib hashlib heapq hmac html io ipaddress
    itertools json keyword math numbers operator pprint random re reprlib statistics string struct textwrap time
    types typing unicodedata urllib.parse uuid warnings weakref zlib zoneinfo
    """.split()  # noqa: SIM905
)

# These write code or read files for their own work. The rest would do so only if they were handed eval() or open().
_BOUND = COMPUTING - {"collections", "dataclasses", "types", "typing", "uuid", "zoneinfo"}

_FROM_STRINGS = {"compile", "exec", "code.__new__", "marshal.loads"}
_SYSTEM = ("os.", "socket.", "subprocess.", "ctypes.")

_allowed: set[str] = set()
_import = builtins.__import__


def _is_allowed(name: str) -> bool:
    while name and name not in _allowed:
        name = name.rpartition(".")[0]
    return bool(name)


def _is_own(name: str) -> bool:
    top = name.partition(".")[0]
    try:
        spec = _lazy.util.find_spec(top)
    except ValueError:
        return top == "__main__"
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(str(place).startswith(f"{_sources.root}/") for place in places)


def _guarded_import(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    code = sys._getframe(1).f_code
    # A list comes from C, as when strptime() loads its parser, unless the code has called this by its name.
    is_indirect = type(fromlist) is list and "__import__" not in code.co_names
    if level or is_indirect or not _sources.is_users(code.co_filename) or name == "cloche" or _is_allowed(name):
        return _import(name, globals, locals, fromlist, level)
    if (fromlist and all(_is_allowed(f"{name}.{item}") for item in fromlist)) or _is_own(name):
        return _import(name, globals, locals, fromlist, level)
    listed = "".join(f"{entry}, " for entry in sorted(_allowed - COMPUTING))
    raise _calls.denied(
        f"pure code cannot import {name}",
        f"it may import its own files, cloche, {listed}and computing modules such as math, json and dataclasses; "
        f"the caller can add --allow-import {name.partition('.')[0]}",
    )


def _is_bound(frame: FrameType) -> bool:
    return _sources.is_users(frame.f_code.co_filename) or frame.f_globals.get("__name__") in _BOUND


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    if event in _FROM_STRINGS:
        tried, instead = "make code from strings, as eval, exec and compile do", "write it as a function"
    elif event == "open" and not _is_allowed("os"):
        tried, instead = f"open the file {arguments[0]}", "it gets data as input, and gives it as its result"
    elif event.startswith(_SYSTEM) and not _is_allowed(event):
        tried, instead = f"use {event}", "it may compute, print and give a result"
    else:
        return
    caller = sys._getframe().f_back
    if caller and _is_bound(caller):
        raise _calls.denied(f"pure code cannot {tried}", instead)


def impose(allowed_imports: Sequence[str]) -> None:
    _allowed.update(COMPUTING, allowed_imports)
    builtins.__import__ = _guarded_import
    sys.addaudithook(_audit)
