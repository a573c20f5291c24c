"""Lists the public names of the standard library, as the Python that runs this has them.

Usage: python3 tools/linux_names.py OUTPUT

The build runs it on the native CPython. A name in the list that the wasm guest lacks is a gap, and any other is a slip
of the code's. Each is on a line of its own: `os.fork`, `os.stat_result.st_blocks`.
"""

import importlib
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

# Importing these does something.
SKIPPED = {"antigravity", "this"}


def public_names(prefix: str, owner: object) -> Iterator[str]:
    for name, value in vars(owner).items():
        if not name.startswith("_") and not isinstance(value, ModuleType):
            yield f"{prefix}.{name}"
            if isinstance(value, type) and hasattr(value, "n_fields"):
                yield from public_names(f"{value.__module__}.{value.__name__}", value)


def main(output: Path) -> None:
    warnings.simplefilter("ignore")
    names: set[str] = set()
    for name in sorted(sys.stdlib_module_names - SKIPPED):
        try:
            names.update(public_names(name, importlib.import_module(name)))
        except ImportError:
            continue
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("\n".join(["", *sorted(names), ""]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
