"""Reads TOML for the host, which runs this in a sandbox of its own."""

import re
from typing import Any

import tomllib


def _clean(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse(text: str) -> dict[str, Any]:
    text = _clean(text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        reason, _, place = str(error).rpartition(" (at ")
        number = int(found[1]) if (found := re.match(r"line (\d+)", place)) else text.rstrip().count("\n") + 1
        line = text.split("\n")[number - 1]
        advice = ""
        if re.search("[\u2018\u2019\u201c\u201d\u00a0]", line):
            advice = "; it has a curly quote or a no-break space, where TOML needs a plain one"
        elif line.startswith("```"):
            advice = "; remove the Markdown fence around it"
        elif reason == "Invalid value":
            advice = '; text needs quotes, as in timeout = "30s"'
        raise ValueError(f"line {number}: this is not TOML: {reason}{advice}") from None


def _depth(data: Any, keys: tuple[str, ...]) -> int:
    """How many of the keys can be followed."""
    return 1 + _depth(data[keys[0]], keys[1:]) if keys and isinstance(data, dict) and keys[0] in data else 0


def line_of(text: str, *keys: str) -> int:
    """The line that sets the value at `keys` or, if there is none, that starts the table which lacks it."""
    lines = _clean(text).split("\n")
    wanted = _depth(parse(text), keys)
    # tomllib keeps no positions, so this searches for the shortest start of the file that has the value.
    low, high = 0, len(lines)
    while low + 1 < high:
        middle = (low + high) // 2
        for end in range(middle, len(lines) + 1):
            try:
                has_it = _depth(tomllib.loads("\n".join(lines[:end])), keys) == wanted
            except tomllib.TOMLDecodeError:
                continue
            low, high = (low, middle) if has_it else (middle, high)
            break
    return high
