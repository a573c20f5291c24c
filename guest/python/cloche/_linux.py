"""Makes the wasm guest answer as the process engine's Linux does, where WASI lacks a call or wasi-libc fakes it."""

import errno
import functools
import os
import posix
import shutil
import socket
import stat
import sys
import sysconfig
import threading
import time
from types import ModuleType
from typing import Any

import _cloche_hooks

from cloche import _gap_watch, _gaps, _hooks, _sources

_USER = 1000
_HOST = "cloche"
_SCRATCH_DEVICE = 1
_NO_MODES = "the wasm engine cannot change the mode of a mounted file, or close a folder to its owner"

_chdir, _which = os.chdir, shutil.which


def uname() -> os.uname_result:
    return os.uname_result(("Linux", _HOST, "6.1.0", "#1 SMP", "x86_64"))


def times() -> os.times_result:
    return os.times_result((round(time.process_time(), 2), 0.0, 0.0, 0.0, round(time.monotonic(), 2)))


def chmod(path: Any, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> None:
    status = os.stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)
    if stat.S_ISLNK(status.st_mode):
        raise NotImplementedError("chmod: a symbolic link has no mode")
    if stat.S_IMODE(status.st_mode) == stat.S_IMODE(mode):
        return
    place = path if isinstance(path, int) else os.fsencode(path)
    if status.st_dev != _SCRATCH_DEVICE and _cloche_hooks.set_mount_mode(dir_fd, place, mode):
        return
    if status.st_dev != _SCRATCH_DEVICE or (stat.S_ISDIR(status.st_mode) and ~mode & stat.S_IRWXU):
        # Copying and unpacking set modes in passing.
        if sys._getframe(1).f_globals.get("__name__") not in ("shutil", "tarfile", "tempfile"):
            raise _gap_watch.unsupported(_NO_MODES)
        _gaps.report(_NO_MODES, optional=True)
    _cloche_hooks.set_mode(status.st_dev, status.st_ino, mode)


def fchmod(fd: int, mode: int) -> None:
    chmod(fd, mode)


def chdir(path: Any) -> None:
    """wasi-libc keeps the path as it is given, and getcwd() would show its dots and links."""
    if isinstance(path, int):
        raise _gap_watch.unsupported("the wasm engine cannot enter a folder by its descriptor")
    _chdir(path)
    _chdir(os.path.realpath(os.getcwd()))


def get_terminal_size(fd: int = 1, /) -> os.terminal_size:
    os.fstat(fd)
    raise OSError(errno.ENOTTY, os.strerror(errno.ENOTTY))


@functools.wraps(shutil.which)
def which(*arguments: Any, **options: Any) -> Any:
    if not (found := _which(*arguments, **options)) and not _sources.is_installed(sys._getframe(1).f_code.co_filename):
        _gaps.report(_gap_watch.NO_PROCESSES, optional=True)
    return found


def inet_ntoa(packed: bytes, /) -> str:
    if len(packed) != 4:
        raise OSError("packed IP wrong length")
    return socket.inet_ntop(socket.AF_INET, packed)


def _add(modules: tuple[ModuleType, ...], **functions: object) -> None:
    for module in modules:
        names = vars(module)
        names.update(functions)
        if "__all__" in names:
            names["__all__"] += [name for name in functions if name not in names["__all__"]]


def _patch_platform(platform: Any) -> None:
    def architecture(executable: str = "", bits: str = "", linkage: str = "") -> tuple[str, str]:
        return "64bit", "ELF"

    platform.architecture = architecture
    platform._uname_cache = None
    platform._Processor.from_subprocess = str
    # It looks in the executable, and there is none.
    platform.libc_ver = lambda *_, **__: ("", "")


def _name_platform() -> None:
    """The modules loaded by now have seen WASI, and left out what it lacks. sysconfig's data is named for it."""
    name = sysconfig._get_sysconfigdata_name()  # type: ignore[attr-defined]
    sysconfig._get_sysconfigdata_name = lambda: name  # type: ignore[attr-defined]
    sys.platform = "linux"
    _hooks.when_imported("platform", _patch_platform)


def _offer_archive_formats() -> None:
    """So that asking for one comes to the import of its module, which is the gap."""
    names: dict[str, Any] = vars(shutil)
    names.update(_BZ2_SUPPORTED=True, _LZMA_SUPPORTED=True)
    for name, method, endings in (("bztar", "bzip2", [".tar.bz2", ".tbz2"]), ("xztar", "xz", [".tar.xz", ".txz"])):
        shutil.register_archive_format(name, names["_make_tarball"], [("compress", method)], f"{method}'ed tar-file")
        shutil.register_unpack_format(name, endings, names["_unpack_tarfile"], [], f"{method}'ed tar-file")


def install() -> None:
    _offer_archive_formats()
    identities = dict.fromkeys(("getuid", "geteuid", "getgid", "getegid"), _USER.__int__)
    _add((os, posix), uname=uname, times=times, get_terminal_size=get_terminal_size, **identities)
    _add((os, posix), chdir=chdir, chmod=chmod, fchmod=fchmod, umask=_cloche_hooks.umask)
    os.supports_fd.add(chmod)
    os.supports_dir_fd.add(chmod)
    _add((socket,), gethostname=_HOST.__str__, inet_ntoa=inet_ntoa)
    _add((shutil,), which=which)
    _add((threading,), get_native_id=os.getpid)
    _name_platform()
