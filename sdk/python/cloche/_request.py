"""Keywords as a JSON request. Only their form changes here: the library alone judges them."""

from __future__ import annotations

import io
import os
from _json import encode_basestring

from cloche import _values
from cloche._envelope import RunError, failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any


# A multiple of 3, so that its base64 has no padding.
_PIECE = 3 << 18


def write_duration(value: Any) -> str:
    if type(value) is int and abs(value) < 2**63:
        return f'"{value}s"'
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    if isinstance(value, (str, bool)) or not hasattr(value, "__float__"):
        return _values.write(value)
    return f'"{f"{float(value):.9f}".rstrip("0").rstrip(".")}s"'


def _write_files(files: Any) -> str:
    if not hasattr(files, "items"):
        return _values.write(files)
    for name, content in files.items():
        if isinstance(content, os.PathLike):
            message = f"files has a path as the content of {os.fsdecode(name)}"
            raise RunError(failure("invalid_request", message, "give text or bytes, such as its read_bytes()"))
    return _values.write_object({os.fsdecode(name): content for name, content in files.items()})


def _write_content(value: Any) -> str:
    if isinstance(value, os.PathLike):
        message = f"{os.fsdecode(value)} is a path, where text or bytes are needed"
        raise RunError(failure("invalid_request", message, "give its read_bytes(), or to run it, file=PATH"))
    return _values.write(value)


def _write_mounts(mounts: Any) -> str:
    if isinstance(mounts, (list, tuple)):
        # A string would be searched for "::" and ":rw".
        mounts = [{"path": mount} if isinstance(mount, os.PathLike) else mount for mount in mounts]
    return _values.write(mounts)


def _write_variables(variables: Any) -> str:
    if hasattr(variables, "items"):
        variables = [name if value is None else f"{name}={value}" for name, value in variables.items()]
    return _values.write(variables)


def write_amounts(table: Any) -> str:
    """A policy's table, where money is text. A float is left for the library to refuse."""
    if hasattr(table, "items"):
        from decimal import Decimal

        table = {key: f"{value:f}" if isinstance(value, Decimal) else value for key, value in table.items()}
    return _values.write(table)


_WRITERS: dict[str, Callable[[Any], str]] = {
    "timeout": write_duration,
    "cpu": write_duration,
    "total_cpu": write_duration,
    "idle_timeout": write_duration,
    "approval_timeout": write_duration,
    "wallet": write_amounts,
    "code": _write_content,
    "stdin": _write_content,
    "files": _write_files,
    "allowed_files": _write_mounts,
    "env_variables": _write_variables,
}


def _has_large_file(files: Any) -> bool:
    kinds = (str, bytes, bytearray, memoryview)
    if not hasattr(files, "items") or not all(isinstance(each, kinds) for each in files.values()):
        return False
    return sum(map(len, files.values())) > _PIECE


def _join_files(members: list[str], files: Mapping[Any, Any]) -> bytes:
    """The request is built in place, since joining strings would hold several copies of it at once."""
    from binascii import b2a_base64

    out = io.BytesIO()
    out.write(_values.to_utf8("{" + "".join(f"{member}," for member in members) + '"files":{'))
    for number, (name, content) in enumerate({os.fsdecode(name): each for name, each in files.items()}.items()):
        out.write(_values.to_utf8(f"{',' if number else ''}{encode_basestring(name)}:"))
        if isinstance(content, str):
            out.write(_values.to_utf8(encode_basestring(content)))
            continue
        view = memoryview(content)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        out.write(b'{"$cloche":"bytes","value":"')
        out.writelines(b2a_base64(view[at : at + _PIECE], newline=False) for at in range(0, len(view), _PIECE))
        out.write(b'"}')
    out.write(b"}}")
    return out.getvalue()


def write(fields: Mapping[str, Any]) -> bytes:
    members = []
    files = fields["files"] if "files" in fields and _has_large_file(fields["files"]) else None
    try:
        for name, value in fields.items():
            if value is not None and not (files and name == "files"):
                text = encode_basestring(value) if type(value) is str else _WRITERS.get(name, _values.write)(value)
                members.append(f"{encode_basestring(name)}:{text}")
    except RecursionError:
        raise RunError(failure("invalid_request", "the request has nesting deeper than the limit of 256")) from None
    if files:
        return _join_files(members, files)
    return _values.to_utf8(f"{{{','.join(members)}}}")
