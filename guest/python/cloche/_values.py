"""Values to and from JSON, with {"$cloche": TYPE, "value": ...} for what JSON lacks."""

from __future__ import annotations

import _thread
import sys
from _json import encode_basestring, make_encoder, make_scanner

from cloche import _lazy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable
    from typing import Any

if sys.platform == "wasi":
    from _cloche_script import is_flat
else:

    def is_flat(value: object) -> bool:
        return value is None or type(value) in (int, str, bool)


MAX_SIZE = 16 * 1024 * 1024
MAX_NESTING = 256

_ARRAY_KINDS = {
    *("numpy.ndarray", "numpy.generic", "pandas.DataFrame", "pandas.Series", "pandas.Index"),
    *("pandas.ExtensionArray", "pandas.NaTType", "pandas.NAType"),
}
_KINDS = {"datetime.datetime", "datetime.date", "decimal.Decimal", *_ARRAY_KINDS}
_CYCLES: dict[type, str] = {list: "[...]", tuple: "(...)", dict: "{...}"}


class TooLarge(ValueError):
    """A value is over a limit on size or nesting."""


class _Tagged(dict[str, "Any"]):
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
    return int.__repr__(number) if number.bit_length() < 2000 else _lazy._integers.write(number)


def tagged(tag: str, text: str) -> str:
    return f'{{"$cloche":"{tag}","value":{text}}}'


def kind_of(value: object, kinds: Container[str]) -> str | None:
    """As isinstance(), for classes named as PACKAGE.CLASS, so that no package is imported to ask."""
    for base in type(value).__mro__:
        if (kind := f"{str(base.__module__).partition('.')[0]}.{base.__name__}") in kinds:
            return kind
    return None


def _in_order(items: Iterable[Any]) -> list[Any]:
    try:
        return sorted(items)
    except Exception:
        return list(items)


class Encoder:
    def __init__(self) -> None:
        self.size = 0
        self.open: set[int] = set()
        self.kinds: dict[type, str | None] = {}

    def leaf(self, value: Any) -> str | None:
        if isinstance(value, str):
            return encode_basestring(value)
        if value is None or isinstance(value, bool):
            return "null" if value is None else "true" if value else "false"
        if isinstance(value, int):
            return _digits(value)
        if isinstance(value, float):
            text = float.__repr__(value)
            return tagged("float", f'"{text}"') if "n" in text else text
        if isinstance(value, (list, tuple, dict, set, frozenset)):
            return (
                tagged("repr", encode_basestring(_CYCLES.get(type(value), "..."))) if id(value) in self.open else None
            )
        if isinstance(value, (bytes, bytearray, memoryview)):
            return tagged("bytes", f'"{_lazy.binascii.b2a_base64(bytes(value), newline=False).decode()}"')
        if type(value) not in self.kinds:
            self.kinds[type(value)] = kind_of(value, _KINDS)
        kind = self.kinds[type(value)]
        if kind in ("datetime.datetime", "datetime.date"):
            return tagged(kind.removeprefix("datetime."), f'"{value.isoformat()}"')
        if kind == "decimal.Decimal":
            return tagged("decimal", f'"{_lazy.decimal.Decimal(value)}"')
        if (kind or hasattr(type(value), "__dataclass_fields__")) and id(value) not in self.open:
            return None
        return tagged("repr", encode_basestring(describe(value)))

    def count(self, size: int) -> None:
        self.size += size
        if self.size > MAX_SIZE:
            raise TooLarge("is larger than the limit of 16 MB")

    def text(self, value: Any) -> str:
        text = self.leaf(value)
        # Counted as it goes, since a small value that shares its parts can stand for a huge one.
        self.size += len(text) if text else 2
        if self.size > MAX_SIZE:
            self.count(0)
        if text:
            return text
        if len(self.open) >= MAX_NESTING:
            raise TooLarge(f"has nesting deeper than the limit of {MAX_NESTING}")
        self.open.add(id(value))
        text = self.container(value)
        self.open.remove(id(value))
        return text

    def array(self, items: Iterable[Any]) -> str:
        return f"[{','.join([self.text(item) for item in items])}]"

    def container(self, value: Any) -> str:
        if isinstance(value, (list, tuple)):
            return f"[{','.join([self.text(item) for item in value])}]"
        if isinstance(value, (set, frozenset)):
            return tagged("set", self.array(_in_order(value)))
        if not isinstance(value, dict):
            if kind := self.kinds[type(value)]:
                return _lazy._arrays.WRITERS[kind](self, value)
            value = {field.name: getattr(value, field.name, None) for field in _lazy.dataclasses.fields(value)}
        if ("$cloche" in value and not isinstance(value, _Tagged)) or not all(isinstance(key, str) for key in value):
            pairs = [f"[{self.text(key)},{self.text(item)}]" for key, item in value.items()]
            return tagged("map", f"[{','.join(pairs)}]")
        return f"{{{','.join([f'{self.text(key)}:{self.text(item)}' for key, item in value.items()])}}}"


write_plain = make_encoder(None, repr, encode_basestring, None, ":", ",", False, False, False)
"""json's own encoder, which gives pieces of text. The json package is not used, since it imports re."""

_deepening = _thread.RLock()


def encode(value: object) -> bytes:
    # The quick way, for what most results and most tools' arguments are.
    if is_flat(value):
        try:
            if len(text := "".join(write_plain(value, 0)).encode()) <= MAX_SIZE:
                return text
        except ValueError:
            pass
    try:
        return to_utf8(Encoder().text(value))
    except RecursionError:
        pass
    with _deepening:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + 8 * MAX_NESTING)
        try:
            return to_utf8(Encoder().text(value))
        finally:
            sys.setrecursionlimit(limit)


def hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(hashable, value))
    return frozenset(value) if isinstance(value, set) else value


def _read_moment(text: str) -> object:
    # Python 3.10 reads neither a Z nor a fraction of any length.
    whole, point, rest = text.replace("Z", "+00:00").partition(".")
    zone = rest.lstrip("0123456789")
    fraction = rest.removesuffix(zone).ljust(6, "0")[:6] if point else ""
    return _lazy.datetime.datetime.fromisoformat(whole + point + fraction + zone)


def _read_table(table: Any) -> object:
    if hasattr(sys.modules.get("pandas"), "DataFrame"):
        return _lazy._arrays.read_table(sys.modules["pandas"], table)
    return _Tagged({"$cloche": "table", "value": table})


_READERS: dict[str, Callable[[Any], object]] = {
    "bytes": lambda text: _lazy.binascii.a2b_base64(text + "=="),
    "float": float,
    "set": lambda items: set(map(hashable, items)),
    "map": lambda pairs: {hashable(key): item for key, item in pairs},
    "datetime": _read_moment,
    "date": lambda text: _lazy.datetime.date.fromisoformat(text),
    "decimal": lambda digits: _lazy.decimal.Decimal(digits),
    "table": _read_table,
}


def _untag(members: dict[str, Any]) -> object:
    tag = members.get("$cloche")
    if tag not in _READERS:
        return _Tagged(members) if tag else members
    try:
        return _READERS[tag](members["value"])
    except (ValueError, TypeError, KeyError, ArithmeticError):
        raise ValueError(f"{members['value']!r:.80} cannot be read as a {tag}") from None


class _Reading:
    """The settings that json's scanner takes from a JSONDecoder."""

    strict = True
    parse_float = parse_constant = float

    def __init__(self, object_hook: object, parse_int: object) -> None:
        self.object_hook, self.parse_int = object_hook, parse_int

    def __getattr__(self, name: str) -> None:
        """Every other hook is unset. A new Python may ask for more of them."""


def _scanner(object_hook: object, parse_int: object) -> Callable[[str, int], tuple[Any, int]]:
    return make_scanner(_Reading(object_hook, parse_int))  # type: ignore[arg-type]


_scan = _scanner(None, int)
_scan_tagged = _scanner(_untag, int)
_scan_long = _scanner(_untag, lambda digits: _lazy._integers.read(digits))


def decode(data: bytes) -> Any:
    """Read JSON from the host, which has checked it and written it without spaces."""
    text = data.decode()
    try:
        return (_scan_tagged if "$cloche" in text else _scan)(text, 0)[0]
    except ValueError:
        return _scan_long(text, 0)[0]
