"""Fetches and builds the dependencies, and writes where they are for CMake.

Usage: python3 -m tools.prepare OUTPUT.cmake
"""

import platform
import sys
from pathlib import Path

from tools import cpython, cpython_native
from tools.cache import CACHE
from tools.fetch import PINS, fetch


def deno() -> Path | None:
    try:
        return next(fetch(f"deno-{platform.machine()}").glob("*.data/scripts/deno"))
    except SystemExit as failure:
        reason = next((line for line in str(failure).splitlines() if line), "")
        print(f"-- going on without Deno, so the process engine will not run JavaScript: {reason}")
        return None


def main() -> None:
    library = f"wasmtime-{platform.machine()}"
    if sys.platform != "linux" or library not in PINS:
        sys.exit(f"Cloche needs Linux on x86_64 or aarch64, not {sys.platform} on {platform.machine()}")
    places = {
        "WASMTIME_LIBRARY": next(fetch(library).rglob("_libwasmtime.so")),
        "WASMTIME_HEADERS": fetch("wasmtime-headers") / "include",
        "YYJSON": fetch("yyjson") / "src",
        "LLHTTP": fetch(f"llhttp-{platform.machine()}") / "usr",
        "QUICKJS": fetch("quickjs") / "quickjs",
        "WASM_COMPILER": ";".join(cpython.wasm_compiler()),
        "CPYTHON": cpython.build(),
        "NATIVE_CPYTHON": cpython_native.build(),
        "MACHINE_CODE_CACHE": CACHE / "machine-code",
        "DENO": deno() or "",
    }
    text = "".join(f'set({name} "{place}")\n' for name, place in places.items())
    output = Path(sys.argv[1])
    # Left alone if it is the same, so that CMake does not run again.
    if not output.exists() or output.read_text() != text:
        output.write_text(text)


if __name__ == "__main__":
    main()
