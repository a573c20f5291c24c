"""Copies quickjs.c with calls to the two hooks of guest/javascript/native/internals.c.

Usage: python3 -m tools.hook_quickjs SOURCE OUTPUT

A script has a completion value and a module has none. The hooks give a module one, for the run's result.
"""

import sys
from pathlib import Path

FUNCTION = "static __exception int js_parse_program("
HOOKS = {
    "\n    while (s->token.val != TOK_EOF) {": "\n    if (completion_begin(s))\n        return -1;",
    "\n    if (has_using_be) {": "\n    completion_end(s);",
}


def hooked(source: str) -> str:
    position = source.index(FUNCTION)
    for anchor, call in HOOKS.items():
        position = source.index(anchor, position, source.index("\n}\n", position))
        source = source[:position] + call + source[position:]
    return source


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(hooked(Path(sys.argv[1]).read_text()))
