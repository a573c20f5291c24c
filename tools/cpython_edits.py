"""Edits a copy of CPython's source, so that the 32-bit WASI build answers as a 64-bit build on Linux does.

The edits are in guest/python/edits/*.toml. Each has:

- `file`, and to narrow it, either `functions` or `between`, which is the text at its start and at its end;
- `replace`: texts, each with what takes its place wherever it occurs;
- `widen`: the C types that become 64 bits, with their limits and conversions: "long", "size" or both.

The build stops if something that an edit names is not there.
"""

import errno
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.cache import ROOT

EDITS = ROOT / "guest/python/edits"
HOOKS = EDITS / "cloche_hooks.h"
WIDER = {
    "long": {
        "long": "long long",
        "LONG_MAX": "LLONG_MAX",
        "LONG_MIN": "LLONG_MIN",
        "ULONG_MAX": "ULLONG_MAX",
        "SIZEOF_LONG": "SIZEOF_LONG_LONG",
        "PyLong_AsLong": "cloche_as_long",
        "PyLong_AsLongAndOverflow": "PyLong_AsLongLongAndOverflow",
        "PyLong_AsUnsignedLong": "cloche_as_unsigned_long",
        "PyLong_AsUnsignedLongMask": "PyLong_AsUnsignedLongLongMask",
        "PyLong_FromLong": "PyLong_FromLongLong",
        "PyLong_FromUnsignedLong": "PyLong_FromUnsignedLongLong",
    },
    "size": {
        "Py_ssize_t": "long long",
        "size_t": "unsigned long long",
        "PY_SSIZE_T_MAX": "LLONG_MAX",
        "PY_SSIZE_T_MIN": "LLONG_MIN",
        "SIZEOF_SIZE_T": "SIZEOF_LONG_LONG",
        "PyLong_AsSsize_t": "cloche_as_size",
        "PyLong_AsSize_t": "cloche_as_unsigned_long",
        "PyLong_FromSsize_t": "PyLong_FromLongLong",
        "PyLong_FromSize_t": "PyLong_FromUnsignedLongLong",
        "PyNumber_AsSsize_t": "cloche_index_as_size",
        "PySequence_Size": "cloche_sequence_length",
        "_Py_convert_optional_to_ssize_t": "cloche_optional_size",
    },
}
# Strings, comments and the longer types are matched whole, so that they are passed over.
TOKEN = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|/\*.*?\*/|//[^\n]*|long (?:long|double)\b|\w+""", re.S)
PYTHON_H = re.compile(r'^# *include [<"]Python\.h[>"].*\n', re.M)
ERROR_NUMBERS = 134


def regions(text: str, edit: dict[str, Any]) -> Iterator[tuple[int, int]]:
    if "between" in edit:
        start = text.index(edit["between"][0])
        yield start, text.index(edit["between"][1], start)
    elif "functions" in edit:
        for name in edit["functions"]:
            # The line before the name has the return type. A declaration ends before it has a body.
            found = re.search(rf"^.*\n{name} ?\([^;{{]*\{{(?s:.*?)\n\}}", text, re.M)
            if not found:
                raise ValueError(f"no function {name}")
            yield found.span()
    else:
        yield 0, len(text)


def changed(text: str, edit: dict[str, Any]) -> str:
    for old, new in edit.get("replace", {}).items():
        if old not in text:
            raise ValueError(f"no {old!r}")
        text = text.replace(old, new)
    for kind in edit.get("widen", ()):
        wide = TOKEN.sub(lambda token, kind=kind: WIDER[kind].get(token[0], token[0]), text)  # type: ignore[misc]
        if wide == text:
            raise ValueError(f"no {kind} to widen")
        text = wide
    return text


def with_hooks(text: str) -> str:
    if "cloche_" not in text:
        return text
    place = found.end() if (found := PYTHON_H.search(text)) else 0
    return f'{text[:place]}#include "{HOOKS.name}"\n{text[place:]}'


def error_headers() -> dict[str, str]:
    """Linux's error numbers and their texts, from the C library of the machine that builds."""
    numbers = {name: number for name, number in sorted(vars(errno).items()) if name.startswith("E")}
    macros = "".join(f"#undef {name}\n#define {name} {number}\n" for name, number in numbers.items())
    pairs = "".join(f"#ifdef {name}\n{{{name}, {number}}},\n#endif\n" for name, number in numbers.items())
    return {
        "Include/linux_errno.h": f"#undef ENOTCAPABLE\n{macros}",
        "Include/linux_errno_pairs.h": pairs,
        "Include/linux_errno_texts.h": "".join(f'"{os.strerror(number)}",\n' for number in range(ERROR_NUMBERS)),
    }


def inputs() -> str:
    """All that the edited source depends on, besides the pinned source."""
    return "".join(path.read_text() for path in [Path(__file__), HOOKS, *sorted(EDITS.glob("*.toml"))])


def edited(source: Path) -> dict[str, str]:
    """The text of each file that is changed or added, by its path in the source."""
    files: dict[str, str] = {}
    for path in sorted(EDITS.glob("*.toml")):
        for edit in tomllib.loads(path.read_text())["edit"]:
            name = edit["file"]
            text = files.get(name) or (source / name).read_text()
            try:
                for start, end in sorted(regions(text, edit), reverse=True):
                    text = text[:start] + changed(text[start:end], edit) + text[end:]
            except ValueError as error:
                sys.exit(f"an edit in {path} no longer fits CPython's {name}: {error}\n{edit}")
            files[name] = text
    added = error_headers() | {f"Include/{HOOKS.name}": HOOKS.read_text()}
    return {name: with_hooks(text) for name, text in files.items()} | added
