"""The programs, the library and the guests, as every package holds them, and what they ask of a system."""

import re
import subprocess
import tempfile
from pathlib import Path

from tools.ship.project import BUILD, MACHINE, ROOT
from tools.ship.tree import Tree, beneath, program, read_file, read_folder
from tools.toolchain import llvm

# The C library and the compiler's runtime, which every system with glibc has.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s)\.so\.\d|ld-linux-.*")
# These have the system's TLS and compression, and so their fixes. Without them only that part is missing.
OPTIONAL_PARTS = re.compile(r"libexec/cloche/(cloche-egress|cpython/.*/lib-dynload/.*)$")
OPTIONAL_LIBRARIES = {"libssl.so.3", "libcrypto.so.3", "libz.so.1", "libbz2.so.1.0", "liblzma.so.5"}
# Deno and esbuild come stripped. A .cwasm is an ELF file too, but Wasmtime reads its tables.
LEFT_WHOLE = re.compile(r"deno|esbuild|.*\.cwasm")


def is_elf(contents: bytes) -> bool:
    return contents.startswith(b"\x7fELF")


def stripped(tree: Tree) -> Tree:
    return tree | {
        name: program(subprocess.check_output([llvm("llvm-strip"), "-"], input=file.contents))
        for name, file in tree.items()
        if is_elf(file.contents) and not LEFT_WHOLE.fullmatch(Path(name).name)
    }


def bundle() -> Tree:
    """bin, lib and libexec, with no links, which neither a wheel nor an npm package can hold."""
    tree = beneath("libexec/cloche", read_folder(BUILD / "libexec/cloche"))
    return stripped(tree | {name: read_file(BUILD / name) for name in ("bin/cloche", "lib/libcloche.so.0")})


def notices() -> Tree:
    paths = [ROOT / "LICENSE", ROOT / "NOTICE.md", BUILD / "ship/THIRD-PARTY-LICENSES.txt"]
    return {path.name: read_file(path) for path in paths}


def linkage(tree: Tree) -> str:
    """What objdump says of the libraries and the versions that the tree's programs need."""
    shown = ""
    for file in tree.values():
        if is_elf(file.contents):
            with tempfile.NamedTemporaryFile() as copy:
                copy.write(file.contents)
                copy.flush()
                shown += subprocess.check_output([llvm("llvm-objdump"), "--private-headers", copy.name], text=True)
    return shown


def foreign_libraries(tree: Tree) -> list[str]:
    """Those that the tree needs, and that neither it nor every system has."""
    needed = set()
    for name, file in tree.items():
        needed |= set(re.findall(r"NEEDED +(\S+)", linkage({name: file}))) - (
            OPTIONAL_LIBRARIES if OPTIONAL_PARTS.search(name) else set()
        )
    needed -= {Path(name).name for name in tree}
    return sorted(name for name in needed if not SYSTEM_LIBRARY.fullmatch(name))


def platform_tag(tree: Tree) -> str:
    if foreign_libraries(tree):
        return f"linux_{MACHINE}"
    newest = max(map(int, re.findall(r"\bGLIBC_2\.(\d+)", linkage(tree))))
    return f"manylinux_2_{newest}_{MACHINE}"
