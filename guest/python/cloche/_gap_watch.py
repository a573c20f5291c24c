"""Finds gaps by the errors that they cause, on the wasm engine.

An error counts once it reaches a frame of the user's. One that a library catches was only its probe for a feature.
"""

import errno
import hashlib
import opcode
import os
import sys
from types import CodeType, ModuleType
from typing import Any

import _cloche_hooks

from cloche import _errors, _gaps, _sources
from cloche._calls import Denied

_LINUX_NAMES = "/usr/share/cloche/linux-names"
_RAISE, _IMPORT = opcode.opmap["RAISE_VARARGS"], opcode.opmap["IMPORT_NAME"]

NO_THREADS = "the wasm engine has no threads"
NO_PROCESSES = "the wasm engine runs no other programs"

# The native CPython has no OpenSSL either, so these are not among its names.
_FROM_OPENSSL = {"hashlib.pbkdf2_hmac", "hashlib.scrypt"}
_OPENSSL_HASHES = {"md5sha1", "ripemd160", "sm3", "sha512224", "sha512256"}
_NOT_ON_LINUX = {"msvcrt", "nt", "winreg", "winsound", "_winapi", "_wmi", "_overlapped", "_scproxy"}
# How the standard library says that this build of it lacks something.
_ADMISSIONS = ("on this platform", "on this system", "This Python build lacks", "IPv6 is disabled", "(missing)")

_missed: set[str] = set()


def mark(error: BaseException, message: str, library: bool = False) -> BaseException:
    """Say that the error, if the user's code gets it, is that gap. Its type must be among those watched."""
    vars(error)["_gap"] = message, library
    return error


def unsupported(message: str) -> BaseException:
    return mark(OSError(errno.ENOTSUP, message), message)


def _for_name(owner: object, name: object) -> tuple[str, bool] | None:
    if isinstance(owner, ModuleType):
        if owner.__name__ not in sys.stdlib_module_names or _sources.is_users(str(vars(owner).get("__file__"))):
            return None
        whole = f"{owner.__name__}.{name}"
    else:
        whole = f"{type(owner).__module__}.{type(owner).__name__}.{name}"
    with open(_LINUX_NAMES, "rb") as names:
        if whole in _FROM_OPENSSL or f"\n{whole}\n".encode(errors="replace") in names.read():
            return f"the wasm engine has no {whole}", whole in _FROM_OPENSSL
    return None


def _origin(error: BaseException) -> tuple[CodeType, int]:
    """Where it was raised: the code, and the opcode there."""
    step: Any = error.__traceback__
    while step.tb_next:
        step = step.tb_next
    code = step.tb_frame.f_code
    return code, code.co_code[step.tb_lasti]


def _is_users_own(error: BaseException) -> bool:
    code, instruction = _origin(error)
    return instruction == _RAISE and not _sources.is_installed(code.co_filename)


def _for_failure(error: BaseException) -> tuple[str, bool] | None:
    if _is_users_own(error):
        return None
    text = error.args[-1] if error.args and type(error.args[-1]) is str else ""
    if isinstance(error, OSError) and error.errno in (errno.ENOSYS, errno.ENOTSUP):
        place = os.path.basename(_origin(error)[0].co_filename)
        call = f"the wasm engine does not support a system call that {place} makes"
        return NO_PROCESSES if "processes" in text else call, False
    if text in ("can't start new thread", "unable to start watchdog thread"):
        return NO_THREADS, False
    if isinstance(error, RuntimeError | OSError) and (
        phrase := next((end for end in _ADMISSIONS if end in text), None)
    ):
        return f"the wasm engine falls short: {text}", phrase == "(missing)"
    return None


def _missing_module(error: BaseException | None) -> str | None:
    top = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    return top if top and top not in sys.modules and top not in _NOT_ON_LINUX else None


def _for_module(name: str) -> str:
    return f"the wasm engine's Python has no module {name}"


def _was_needed_by_a_call(error: BaseException) -> bool:
    """Whether a function of the standard library failed to import, and not the user's code, which may do without."""
    step = error.__traceback__
    while step:
        code = step.tb_frame.f_code
        if code.co_code[step.tb_lasti] == _IMPORT:
            return code.co_name != "<module>" and _sources.is_installed(code.co_filename)
        step = step.tb_next
    return False


def _find(error: BaseException) -> tuple[str, bool] | None:
    if isinstance(error, FileNotFoundError):
        if type(error.filename) is str and error.filename.startswith(("/proc/", "/dev/")):
            _gaps.report("the wasm engine has no /proc, and few devices", optional=True)
        return None
    for cause in (item for item in (error, error.__context__) if item is not None):
        marked: tuple[str, bool] | None = vars(cause).get("_gap")
        if marked:
            return marked
        if (name := _missing_module(cause)) in sys.stdlib_module_names and _was_needed_by_a_call(cause):
            return _for_module(name), True
    if isinstance(error, AttributeError):
        return _for_name(error.obj, error.name)
    if isinstance(error, ImportError):
        module = sys.modules.get(error.name or "")
        return _for_name(module, error.name_from) if module and error.name_from else None
    return _for_failure(error)


def _on_error(code: CodeType, error: BaseException) -> None:
    if _sources.is_installed(code.co_filename):
        if (name := _missing_module(error)) in sys.stdlib_module_names and _was_needed_by_a_call(error):
            _missed.add(name)
    elif gap := _find(error):
        message, library = gap
        _gaps.report(message, library=library)
        if _is_users_own(error):  # raised as it handled the gap
            return
        mark(error, message, library)
        if isinstance(error, OSError) and error.strerror:
            error.strerror = message
        elif type(error) in (AttributeError, RuntimeError, NotImplementedError):
            error.args = (message,)


def _on_probe(module: ModuleType, name: str) -> None:
    caller = sys._getframe().f_back
    is_missed = caller and not _sources.is_installed(caller.f_code.co_filename) and name not in vars(module)
    if is_missed and (gap := _for_name(module, name)):
        _gaps.report(gap[0], optional=True, library=gap[1])


def _on_uncaught(errors: list[BaseException]) -> None:
    for name in filter(None, map(_missing_module, errors)):
        _gaps.report(_for_module(name), library=True)
    # A library may have given up for want of it, as tarfile does on an archive in xz.
    while _missed:
        _gaps.report(_for_module(_missed.pop()), optional=True, library=True)


def _watch_hashes() -> None:
    find_built_in = vars(hashlib)["__get_builtin_constructor"]

    def find(name: str) -> object:
        try:
            return find_built_in(name)
        except ValueError as error:
            plain = name.lower().replace("-", "").replace("_", "").replace("/", "")
            if plain in _OPENSSL_HASHES or plain in {known.replace("_", "") for known in hashlib.algorithms_guaranteed}:
                raise mark(_NoSuchHash(error), f"the wasm engine has no hash named {name}", True) from None
            raise

    vars(hashlib)["__get_builtin_constructor"] = find


class _NoSuchHash(ValueError):
    pass


def install() -> None:
    pathlib = sys.modules["pathlib"]
    kinds = (ImportError, ModuleNotFoundError, OSError, RuntimeError, NotImplementedError, pathlib.UnsupportedOperation)
    _cloche_hooks.watch((*kinds, FileNotFoundError, Denied, _NoSuchHash), _on_error, _on_probe)
    _errors.on_uncaught = _on_uncaught
    _watch_hashes()
