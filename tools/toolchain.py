"""Finds the programs that the build needs. Run as a module, it names each that is missing or too old.

It must start on any Python 3 that a system has, in order to say that that one is too old.
"""

from __future__ import annotations

import functools
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

# The version that the tests run with. A later one may know new warnings, so they are errors only with this one.
LLVM = 19
LLVM_PROGRAMS = ["ld.lld", "wasm-ld", "llvm-ar", "llvm-objcopy", "llvm-objdump", "llvm-profdata", "llvm-strip"]
LEAST_VERSIONS = {"cmake": (3, 25), "ninja": (1, 10), "node": (18,), "npm": (8,)}
FROM_CONDA = "conda create -n cloche -c conda-forge clang compiler-rt lld llvm-tools cmake ninja make nodejs python"
INSTALLERS = {
    "dnf": "sudo dnf install clang compiler-rt lld llvm cmake ninja-build make nodejs npm python3",
    "pacman": "sudo pacman -S clang compiler-rt lld llvm cmake ninja make nodejs npm python",
}


def version_of(program: str) -> tuple[int, ...]:
    if not shutil.which(program):
        return ()
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    return tuple(map(int, [*re.findall(r"\d+(?:\.\d+)+", said), "0"][0].split(".")))


def is_debian_12() -> bool:
    release = Path("/etc/debian_version")
    return release.exists() and release.read_text().startswith("12.")


@functools.cache
def clang() -> str:
    """Empty if there is none."""
    names = [f"clang-{LLVM}", "clang", *(f"clang-{version}" for version in range(LLVM + 1, LLVM + 20))]
    return next((name for name in names if version_of(name) >= (LLVM,)), "")


@functools.cache
def llvm(name: str) -> str:
    """The path of one of LLVM's programs: that beside clang, or else that on PATH. Empty if there is none."""
    found = subprocess.check_output([clang(), f"-print-prog-name={name}"], text=True).strip() if clang() else name
    return shutil.which(found) or ""


def emulator(machine: str) -> str:
    """What runs the other processor's programs."""
    return shutil.which(f"qemu-{machine}") or shutil.which(f"qemu-{machine}-static") or ""


def target_machine() -> str:
    """The processor that the Makefile builds for."""
    return os.environ.get("CLOCHE_ARCH") or platform.machine()


def missing() -> list[str]:
    lacks = [] if sys.version_info[:2] >= (3, 11) else ["Python 3.11 or later"]
    lacks += [] if clang() else [f"clang {LLVM} or later"]
    lacks += [name for name in LLVM_PROGRAMS if not llvm(name)]
    for name, least in LEAST_VERSIONS.items():
        lacks += [] if version_of(name) >= least else [f"{name} {'.'.join(map(str, least))} or later"]
    return lacks


def main() -> None:
    if lacks := missing():
        own = "".join(f"{command}; or " for name, command in INSTALLERS.items() if shutil.which(name))
        sys.exit(f"The build lacks: {', '.join(lacks)}\nhint: {own}{FROM_CONDA}, and build with that activated")


if __name__ == "__main__":
    main()
