"""The headers and libraries that Cloche is built against: Debian 12's, so that it runs on glibc 2.34 and later."""

import hashlib
import platform
import re
import tempfile
from pathlib import Path

from src.engine.vm.builder import debian, root
from tools import toolchain
from tools.cache import cached
from tools.fetch import reporting_failure


def unpack(lock: Path, folder: Path) -> None:
    moment, pins = debian.read_lock(lock)
    root.start(folder)
    with tempfile.TemporaryDirectory() as scratch, reporting_failure():
        for pin in pins:
            root.add_package(folder, debian.fetch(pin, moment, Path(scratch), Path(scratch)), re.compile("var/"))


def sysroot(machine: str) -> Path:
    """Debian 12 has them itself, and keeps them patched. Anywhere else they are pinned packages."""
    if machine == platform.machine() and toolchain.is_debian_12():
        return Path("/")
    lock = Path(__file__).with_name(f"{machine}.lock")
    name = f"sysroot-{machine}-{hashlib.sha256(lock.read_bytes()).hexdigest()[:12]}"
    return cached(name, f"fetching Debian 12's libraries for {machine}", lambda folder: unpack(lock, folder))


def compiler_flags(machine: str) -> list[str]:
    folder, triple = sysroot(machine), f"{machine}-linux-gnu"
    pinned = [f"--target={triple}", f"--sysroot={folder}", f"--gcc-install-dir={folder}/usr/lib/gcc/{triple}/12"]
    return [] if folder == Path("/") else ["--no-default-config", *pinned]
