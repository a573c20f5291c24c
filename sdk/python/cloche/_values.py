"""JSON, with {"$cloche": TYPE, "value": ...} for what JSON lacks. Anything but plain values is left to _tags."""

from __future__ import annotations

import sys

# The json package would import re.
from _json import encode_basestring, make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from cloche._tag_reader import Reader

# int() and str() refuse a number with more digits than a limit that is the program's to set, and is never under 640.
_SAFE_DIGITS = 600
SAFE_BOUND = 10**_SAFE_DIGITS
# Python's own default for that limit, under which its quadratic int() does no harm.
_USUAL_LIMIT = 4300


def to_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def write(value: Any, within: tuple[int, ...] = ()) -> str:
    """`within` has the ids of the containers around the value."""
    kind = type(value)
    if kind is str:
        return encode_basestring(value)
    if (kind is int and abs(value) < SAFE_BOUND) or (kind is float and value - value == 0):
        return repr(value)
    if value is None or kind is bool:
        return "null" if value is None else "true" if value else "false"
    if (kind is list or kind is dict) and id(value) not in within:
        inside = (*within, id(value))
        if kind is list:
            return f"[{','.join([write(item, inside) for item in value])}]"
        if "$cloche" not in value and set(map(type, value)) <= {str}:
            return f"{{{','.join([f'{encode_basestring(key)}:{write(item, inside)}' for key, item in value.items()])}}}"
    from cloche import _tags

    return _tags.write(value, within)


def write_object(members: Mapping[str, Any], writers: Mapping[str, Callable[[Any], str]] = {}) -> str:
    """An object that is not a value, so no key makes it a tagged map. `writers` are for the members that they name."""
    pairs = [f"{encode_basestring(name)}:{writers.get(name, write)(item)}" for name, item in members.items()]
    return f"{{{','.join(pairs)}}}"


def write_plain(value: Any) -> str:
    """JSON that is to be taken as it stands, such as a schema, where "$cloche" is a key like any other."""
    if type(value) is list:
        return f"[{','.join(map(write_plain, value))}]"
    return write_object(value, dict.fromkeys(value, write_plain)) if type(value) is dict else write(value)


def _read_integer(digits: str) -> int:
    if len(digits) <= _SAFE_DIGITS:
        return int(digits)
    from cloche import _integers

    return _integers.read(digits)


class _Reading:
    """The settings that json's scanner takes from a JSONDecoder."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float

    def __init__(self, parse_int: Callable[[str], int]) -> None:
        self.parse_int = parse_int


_scan = make_scanner(_Reading(int))  # type: ignore[arg-type]
_scan_long = make_scanner(_Reading(_read_integer))  # type: ignore[arg-type]


def parse(text: str) -> Any:
    """Read JSON that the library wrote. Tagged values stay as they are."""
    if len(text) <= _USUAL_LIMIT or 0 < getattr(sys, "get_int_max_str_digits", int)() <= _USUAL_LIMIT:
        try:
            return _scan(text, 0)[0]
        except ValueError:
            pass
    return _scan_long(text, 0)[0]


class _Untagging:
    reader: Reader | None = None

    def untag(self, value: Any) -> Any:
        if type(value) is list:
            return list(map(self.untag, value))
        if type(value) is not dict:
            return value
        if "$cloche" not in value:
            return dict(zip(value, map(self.untag, value.values()), strict=True))
        if not self.reader:
            from cloche._tag_reader import Reader

            self.reader = Reader(self.untag)
        return self.reader.read(value)


def untag(value: Any) -> Any:
    return _Untagging().untag(value)
