"""Runs inside a sandbox, to answer E2B's calls on its files. Paths are absolute, as the client knows them."""

import errno
import os
import stat
import time
from collections.abc import Iterator

Entry = dict[str, object]


def real(path: str) -> str:
    """Without namespaces, the working folder is not at /sandbox."""
    return path if os.getcwd() == "/sandbox" else os.path.abspath(os.path.relpath(path, "/sandbox"))


def describe(path: str) -> Entry:
    try:
        status = os.lstat(real(path))
    except NotADirectoryError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
    entry: Entry = {
        "name": os.path.basename(path),
        "path": path,
        "type": "FILE_TYPE_DIRECTORY" if os.path.isdir(real(path)) else "FILE_TYPE_FILE",
        "size": str(status.st_size),
        "mode": stat.S_IMODE(status.st_mode),
        "permissions": stat.filemode(status.st_mode),
        "owner": "user",
        "group": "user",
        "modifiedTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(status.st_mtime)),
    }
    if stat.S_ISLNK(status.st_mode):
        entry |= {"isSymlink": True, "symlinkTarget": os.readlink(real(path))}
    return entry


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(real(path)).st_mode)


def children(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in sorted(os.listdir(real(folder)))]


def walk(folder: str, depth: int) -> Iterator[Entry]:
    for path in children(folder):
        yield describe(path)
        if depth > 1 and is_folder(path):
            yield from walk(path, depth - 1)


def list_folder(path: str, depth: int) -> Entry:
    return {"entries": list(walk(path, depth))}


def make_folder(path: str) -> Entry:
    if os.path.lexists(real(path)) and not os.path.isdir(real(path)):
        raise NotADirectoryError(errno.ENOTDIR, "It exists, and is not a folder", path)
    os.makedirs(real(path))
    return {"entry": describe(path)}


def move(source: str, destination: str) -> Entry:
    describe(source)
    os.makedirs(os.path.dirname(real(destination)), exist_ok=True)
    try:
        os.rename(real(source), real(destination))
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        import shutil

        shutil.move(real(source), real(destination))
    return {"entry": describe(destination)}


def remove(path: str) -> Entry:
    if not os.path.lexists(real(path)):
        return {}
    if is_folder(path):
        for child in children(path):
            remove(child)
        os.rmdir(real(path))
    else:
        os.unlink(real(path))
    return {}


def serve(method: str, path: str, other: str | int = "") -> Entry:
    if method == "ListDir":
        return list_folder(path, int(other))
    if method == "Move":
        return move(path, str(other))
    if method == "Stat":
        return {"entry": describe(path)}
    return make_folder(path) if method == "MakeDir" else remove(path)
