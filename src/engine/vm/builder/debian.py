"""Fetches the pinned packages of a lock file, and unpacks them with none of their scripts."""

import functools
import hashlib
import io
import os
import shutil
import subprocess
import tarfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .progress import Failure

APT_HELPER = "/usr/lib/apt/apt-helper"
PUBLIC_MIRROR = "https://deb.debian.org/{}"
# An archive drops a package's old versions, and this keeps them all.
HISTORY = "https://snapshot.debian.org/archive/{}/{}"


class Archive(NamedTuple):
    name: str
    label: str
    variable: str


MAIN = Archive("debian", "Debian", "DEBIAN_MIRROR")
SECURITY = Archive("debian-security", "Debian-Security", "DEBIAN_SECURITY_MIRROR")


class Pin(NamedTuple):
    sha256: str
    path: str

    @property
    def name(self) -> str:
        return os.path.basename(self.path).partition("_")[0]

    @property
    def archive(self) -> Archive:
        return SECURITY if self.path.startswith("pool/updates/") else MAIN


def read_lock(lock: Path) -> tuple[str, list[Pin]]:
    """The moment at which the archive had them, and the packages."""
    lines = lock.read_text().splitlines()
    moment, *rows = (line for line in lines if not line.startswith("#"))
    return moment, [Pin(*row.split()) for row in rows]


def named_mirror(archive: Archive) -> str:
    """A mirror usually has the security archive beside the main one."""
    main = os.environ.get(MAIN.variable, "").rstrip("/")
    return os.environ.get(archive.variable, "").rstrip("/") or (main and f"{main}-security")


@functools.cache
def own_mirror(archive: Archive) -> str:
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", f"Label: {archive.label}"]
    own = named_mirror(archive)
    if not own and shutil.which("apt-get"):
        own = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return (own.split() or [PUBLIC_MIRROR.format(archive.name)])[0].rstrip("/")


def download(address: str, file: Path) -> None:
    """By apt where there is one, since that knows the machine's proxy."""
    if os.path.exists(APT_HELPER):
        command = [APT_HELPER, "-o", "Acquire::Retries=3", "download-file", address, str(file)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise OSError(next((line for line in done.stderr.splitlines() if line.startswith("E:")), "apt failed"))
    else:
        with urllib.request.urlopen(address, timeout=60) as response:
            file.write_bytes(response.read())


def fetch(pin: Pin, moment: str, cache: Path, scratch: Path) -> bytes:
    kept, file = cache / pin.sha256, scratch / "download.deb"
    if kept.exists() and hashlib.sha256(data := kept.read_bytes()).hexdigest() == pin.sha256:
        return data
    faults = []
    history = [] if named_mirror(pin.archive) else [HISTORY.format(pin.archive.name, moment)]
    for mirror in own_mirror(pin.archive), *history:
        file.unlink(missing_ok=True)
        try:
            download(f"{mirror}/{pin.path}", file)
        except OSError as error:
            faults.append(str(error))
            continue
        if hashlib.sha256(data := file.read_bytes()).hexdigest() == pin.sha256:
            file.replace(kept)
            return data
        faults.append("its SHA-256 is not the one that is pinned")
    hint = f"check the network, or set {pin.archive.variable} to an archive that has {os.path.basename(pin.path)}"
    raise Failure(f"cannot fetch {pin.name}: {faults[0]}", hint)


def open_files(package: bytes) -> tarfile.TarFile:
    """A package is an ar archive, whose last member is a tar of its files."""
    at = len(b"!<arch>\n")
    while not package.startswith(b"data.tar", at):
        size = int(package[at + 48 : at + 58])
        at += 60 + size + size % 2
    return tarfile.open(fileobj=io.BytesIO(package[at + 60 :]), mode="r|*")


def entries(package: bytes) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    with open_files(package) as archive:
        for entry in archive:
            file = archive.extractfile(entry) if entry.isreg() else None
            yield entry, file.read() if file else b""
