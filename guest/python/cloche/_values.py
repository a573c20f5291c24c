"""Values to and from JSON, with {"$cloche": TYPE, "value": ...} for what JSON lacks."""

import base64
import dataclasses
import datetime
import decimal
import json
import math
import sys
from collections.abc import Callable, Iterable
from json.encoder import c_make_encoder, encode_basestring  # type: ignore[attr-defined]
from typing import Any

try:
    from _cloche_script import is_flat  # type: ignore[import-not-found]
except ImportError:

    def is_flat(value: object) -> bool:
        return False


MAX_SIZE = 16 * 1024 * 1024
MAX_NESTING = 256


class TooLarge(ValueError):
    """A value is over a limit on size or nesting."""


class _Tagged(dict[str, Any]):
    """A tagged value that has no native type here. It goes back as it came."""


def to_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def describe(value: object, show: Callable[[object], str] = repr) -> str:
    try:
        return show(value)
    except Exception:
        return object.__repr__(value)


def _digits(number: int) -> str:
    # Decimal has no limit on digits, and int's own is the user's to set.
    return int.__repr__(number) if number.bit_length() < 2000 else str(decimal.Decimal(number))


def _tagged(tag: str, text: str) -> str:
    return f'{{"$cloche":"{tag}","value":{text}}}'


def _in_order(items: Iterable[Any]) -> list[Any]:
    try:
        return sorted(items)
    except Exception:
        return list(items)


class _Encoder:
    def __init__(self) -> None:
        self.size = 0
        self.open: set[int] = set()

    def leaf(self, value: object) -> str | None:
        if isinstance(value, str):
            return encode_basestring(value)
        if value is None or isinstance(value, bool):
            return "null" if value is None else "true" if value else "false"
        if isinstance(value, int):
            return _digits(value)
        if isinstance(value, float):
            return float.__repr__(value) if math.isfinite(value) else _tagged("float", f'"{float.__repr__(value)}"')
        if isinstance(value, (list, tuple, dict, set, frozenset)):
            return (
                _tagged("repr", encode_basestring(_CYCLES.get(type(value), "..."))) if id(value) in self.open else None
            )
        if isinstance(value, (bytes, bytearray, memoryview)):
            return _tagged("bytes", f'"{base64.b64encode(bytes(value)).decode()}"')
        if isinstance(value, datetime.date):
            return _tagged("datetime" if isinstance(value, datetime.datetime) else "date", f'"{value.isoformat()}"')
        if isinstance(value, decimal.Decimal):
            return _tagged("decimal", f'"{decimal.Decimal.__str__(value)}"')
        if dataclasses.is_dataclass(value) and not isinstance(value, type) and id(value) not in self.open:
            return None
        return _tagged("repr", encode_basestring(describe(value)))

    def text(self, value: Any) -> str:
        text = self.leaf(value)
        # Counted as it goes, since a small value that shares its parts can stand for a huge one.
        self.size += len(text) if text else 2
        if self.size > MAX_SIZE:
            raise TooLarge("is larger than the limit of 16 MB")
        if text:
            return text
        if len(self.open) >= MAX_NESTING:
            raise TooLarge(f"has nesting deeper than the limit of {MAX_NESTING}")
        self.open.add(id(value))
        text = self.container(value)
        self.open.remove(id(value))
        return text

    def container(self, value: Any) -> str:
        if isinstance(value, (list, tuple)):
            return f"[{','.join([self.text(item) for item in value])}]"
        if isinstance(value, (set, frozenset)):
            return _tagged("set", f"[{','.join([self.text(item) for item in _in_order(value)])}]")
        if not isinstance(value, dict):
            value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        if ("$cloche" in value and not isinstance(value, _Tagged)) or not all(isinstance(key, str) for key in value):
            pairs = [f"[{self.text(key)},{self.text(item)}]" for key, item in value.items()]
            return _tagged("map", f"[{','.join(pairs)}]")
        return f"{{{','.join([f'{self.text(key)}:{self.text(item)}' for key, item in value.items()])}}}"


_CYCLES: dict[type, str] = {list: "[...]", tuple: "(...)", dict: "{...}"}


_write = c_make_encoder(None, None, encode_basestring, None, ":", ",", False, False, False)
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


def _encode_plain(value: Any) -> bytes | None:
    """The quick way, for what most results and most tools' arguments are: a scalar, or one level of them."""
    if not is_flat(value):
        return None
    try:
        text = "".join(_write(value, 0)).encode()
    except ValueError:
        return None
    return text if len(text) <= MAX_SIZE else None


def encode(value: object) -> bytes:
    if (text := _encode_plain(value)) is not None:
        return text
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 4 * MAX_NESTING)
    try:
        return to_utf8(_Encoder().text(value))
    finally:
        sys.setrecursionlimit(limit)


def _hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return frozenset(value) if isinstance(value, set) else value


_READERS: dict[str, Callable[[Any], object]] = {
    "bytes": lambda text: base64.b64decode(text + "=="),
    "float": float,
    "set": lambda items: set(map(_hashable, items)),
    "map": lambda pairs: {_hashable(key): item for key, item in pairs},
    "datetime": lambda text: datetime.datetime.fromisoformat(text.replace("Z", "+00:00")),
    "date": datetime.date.fromisoformat,
    "decimal": decimal.Decimal,
}


def _untag(members: dict[str, Any]) -> object:
    tag = members.get("$cloche")
    if tag not in _READERS:
        return _Tagged(members) if tag else members
    try:
        return _READERS[tag](members["value"])
    except (ValueError, TypeError, ArithmeticError):
        raise ValueError(f"{members['value']!r:.80} cannot be read as a {tag}") from None


def decode(data: bytes) -> Any:
    text = data.decode()
    hook = _untag if "$cloche" in text else None
    try:
        return json.loads(text, object_hook=hook) if hook else _scan(text, 0)[0]
    except ValueError:
        return json.loads(text, object_hook=hook, parse_int=lambda digits: int(decimal.Decimal(digits)))
