"""A set of files by their names, and the archives that hold one. The same files always give the same bytes."""

import contextlib
import gzip
import io
import os
import stat
import tarfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# A zip file has no earlier date than 1980.
MOMENT = max(int(os.environ.get("SOURCE_DATE_EPOCH") or 0), 315619200)
COMPRESSION = int(os.environ.get("CLOCHE_COMPRESSION") or 6)


class File(NamedTuple):
    """The contents of a link are its target."""

    contents: bytes
    mode: int = stat.S_IFREG | 0o644


Tree = dict[str, File]


def program(contents: bytes) -> File:
    return File(contents, stat.S_IFREG | 0o755)


def link(target: str) -> File:
    return File(target.encode(), stat.S_IFLNK | 0o777)


def read_file(path: Path) -> File:
    return program(path.read_bytes()) if path.stat().st_mode & stat.S_IXUSR else File(path.read_bytes())


def read_folder(folder: Path) -> Tree:
    """Without bytecode, which is for one Python and may be stale, or the drafts of an interrupted build."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".pyc", ".new")]
    # A run that is under way may have a draft there, under any name.
    paths = [path for path in paths if path.parent.name != "__pycache__"]
    if not paths:
        raise SystemExit(f"{folder} is missing or empty\nhint: run make")
    return {path.relative_to(folder).as_posix(): read_file(path) for path in paths}


def beneath(folder: str, tree: Tree) -> Tree:
    return {f"{folder}/{name}": file for name, file in tree.items()}


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is whole. A program that has the old file mapped keeps it."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_zip(path: Path, tree: Tree) -> None:
    """In the tree's own order."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, file in tree.items():
            entry = zipfile.ZipInfo(name, time.gmtime(MOMENT)[:6])
            entry.create_system = 3  # Unix, without which the mode is ignored.
            entry.external_attr = file.mode << 16
            archive.writestr(entry, file.contents, zipfile.ZIP_DEFLATED, COMPRESSION)


def write_tar(path: Path, tree: Tree) -> None:
    with (
        replacing(path) as draft,
        draft.open("wb") as raw,
        gzip.GzipFile("", "wb", COMPRESSION, raw, MOMENT) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        for name, file in sorted(tree.items()):
            entry = tarfile.TarInfo(name)
            entry.mode, entry.mtime = stat.S_IMODE(file.mode), MOMENT
            if stat.S_ISLNK(file.mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, file.contents.decode()
            else:
                entry.size = len(file.contents)
            archive.addfile(entry, io.BytesIO(file.contents))
