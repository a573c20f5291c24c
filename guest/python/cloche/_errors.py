"""Describes an uncaught exception for the envelope, without the runner's own frames."""

import errno
import os
import sys
import traceback

from cloche import _values
from cloche._calls import Denied, ToolError

_OURS = os.path.dirname(__file__) + "/"
_MOST_TEXT = 16000


def _shorten(text: str) -> str:
    half = _MOST_TEXT // 2
    return text if len(text) <= _MOST_TEXT else f"{text[:half]}\n[... cut ...]\n{text[-half:]}"


def _drop_our_frames(summary: traceback.TracebackException, name: str) -> None:
    pending = [summary]
    while pending:
        summary = pending.pop()
        # What comes before the user's first frame is ours too, though it may be asyncio's or the compiler's.
        frames = list(summary.stack)
        if frames and frames[0].filename.startswith(_OURS):
            first = next((i for i, frame in enumerate(frames) if _is_users(frame.filename, name)), len(frames))
            frames = frames[first:]
        summary.stack[:] = [frame for frame in frames if not frame.filename.startswith(_OURS)]
        linked = [summary.__cause__, summary.__context__, *(getattr(summary, "exceptions", None) or [])]
        pending += [other for other in linked if other]


def _is_users(filename: str, name: str) -> bool:
    return filename == name or filename.startswith("/sandbox/")


def _denial_behind(error: BaseException) -> Denied | None:
    """The refusal itself, or the one that a library wrapped, as urllib does in a URLError."""
    for candidate in (error, error.__cause__, getattr(error, "reason", None)):
        if isinstance(candidate, Denied):
            return candidate
    return None


def _hint(error: BaseException) -> str | None:
    if isinstance(error, ToolError):
        return error.hint
    if isinstance(error, FileNotFoundError) and str(error.filename).removeprefix("/sandbox/").startswith("output/"):
        return "make the folder first, with os.makedirs"
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return "raise the limit on scratch space with --disk"
    if isinstance(error, OSError) and error.errno == errno.EROFS:
        return "only /sandbox, /tmp and a folder given as --mount FOLDER:rw can be written"
    if isinstance(error, OSError) and error.errno == errno.ENOTSUP and "processes" in str(error):
        return "the wasm engine runs no other programs"
    if isinstance(error, FileNotFoundError):
        return "the sandbox sees no file of the host's: copy it in with --copy, or grant its folder with --mount"
    if isinstance(error, ModuleNotFoundError) and error.name:
        if error.name.partition(".")[0] in sys.stdlib_module_names:
            return f"the wasm engine's Python is built without {error.name}"
        return "only the standard library is installed; a module of your own goes beside the file, or in with --copy"
    if isinstance(error, EOFError):
        return "give the code its standard input with --stdin"
    if isinstance(error, RuntimeError) and error.args == ("can't start new thread",):
        return "the wasm engine has no threads; asyncio works"
    return None


def describe(error: BaseException, name: str, has_compiled: bool) -> dict[str, object]:
    summary = traceback.TracebackException.from_exception(error)
    _drop_our_frames(summary, name)
    line = next((frame.lineno for frame in reversed(summary.stack) if frame.filename == name), None)
    error_type, message, hint = "task_error", _values.describe(error, str), _hint(error)
    if isinstance(error, MemoryError) and not error.args:
        error_type = "memory_limit"
    elif not has_compiled:
        error_type = "syntax_error"
        if isinstance(error, SyntaxError):
            line, message = error.lineno, error.msg
    elif denial := _denial_behind(error):
        error_type, message, hint = "denied", str(denial), denial.hint
    return {
        "error_type": error_type,
        "exception": type(error).__name__,
        "message": _shorten(message),
        "line": line,
        "traceback": _shorten("".join(summary.format())),
        "hint": hint,
    }
