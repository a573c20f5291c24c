"""The two kinds of toolchain: Debian's, from pinned packages, and the user's own."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from .borrowed import Failure, debian, say

TARGET = "wasm32-wasip1"
LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}
# What is kept of the packages, by its path beneath usr.
KEPT = re.compile(
    rf"bin/rustc|lib/llvm-\d+/bin/lld|lib/\w+-linux-gnu/[\w+.-]+\.so[\d.]*|lib/rustlib/{TARGET}/lib/"
    r"(self-contained/[\w.-]+|lib(?!test-|proc_macro-|getopts-)[\w-]+\.rlib)"
)


class Toolchain(NamedTuple):
    """Its programs are started through `loader`, so that they need no library of the host's that is not named."""

    sysroot: Path
    linker: Path
    loader: Path
    library_folders: list[Path]
    readable: list[Path]


def output_of(*words: str | Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(words, env=env, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.splitlines()
        reason = next((line for line in lines if "error" in line), lines[0] if lines else "it said nothing")
        raise Failure(f"the Rust toolchain has failed: {reason}", "Cloche needs rustc 1.85 or later")
    return done.stdout


def unpack(package: bytes, root: Path) -> None:
    for entry, contents in debian.entries(package):
        name = entry.name.partition("./usr/")[2]
        if not KEPT.fullmatch(name):
            continue
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if entry.isreg():
            file.write_bytes(contents)
            file.chmod(entry.mode & 0o755)
        elif entry.issym() and "/" not in entry.linkname:
            file.symlink_to(entry.linkname)


def fetch_debian(lock: Path, root: Path, scratch: Path) -> None:
    moment, pins = debian.read_lock(lock)
    # Kept until all have come, so that a second try goes on from where the first failed.
    downloads = root.parent / ".downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    for number, pin in enumerate(pins, 1):
        say(f"[{number}/{len(pins)}] {pin.name}")
        unpack(debian.fetch(pin, moment, downloads, scratch), scratch / "root")
    os.sync()
    (scratch / "root").rename(root)
    shutil.rmtree(downloads)


def pinned(store: Path, scratch: Path) -> Toolchain:
    machine = platform.machine()
    lock = Path(__file__).with_name(f"{machine}.lock")
    root = (store / "debian").resolve() / hashlib.sha256(lock.read_bytes()).hexdigest()[:32]
    if not root.exists():
        fetch_debian(lock, root, scratch)
    libraries = root / f"lib/{machine}-linux-gnu"
    linker = next(root.glob("lib/llvm-*/bin/lld"))
    return Toolchain(root, linker, libraries / Path(LOADERS[machine]).name, [libraries], [root])


def own(rustc: str) -> Toolchain:
    """The compiler may read its sysroot's lib and bin, and of the system only the libraries that it is linked with."""
    sysroot = Path(output_of(rustc, "--print", "sysroot").strip()).resolve()
    if not (sysroot / f"lib/rustlib/{TARGET}/lib/self-contained/libc.a").exists():
        raise Failure(f"the toolchain in {sysroot} lacks the target {TARGET}", f"run: rustup target add {TARGET}")
    linker = next(sysroot.glob("lib/rustlib/*/bin/rust-lld"), None)
    if not linker:
        raise Failure(f"the toolchain in {sysroot} has no rust-lld", "use one of rustup's, or leave out --rustc")
    loader = Path(LOADERS[platform.machine()]).resolve()
    programs = [sysroot / "bin/rustc", linker.resolve()]
    listed = "".join(output_of(loader, "--library-path", sysroot / "lib", "--list", one, env={}) for one in programs)
    libraries = sorted({Path(path) for path in re.findall(r"=> (/.*) \(0x", listed)})
    folders = [sysroot / "lib", *sorted({library.parent for library in libraries})]
    return Toolchain(sysroot, linker, loader, folders, [sysroot / "lib/rustlib", loader, *programs, *libraries])
