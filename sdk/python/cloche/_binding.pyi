"""The extension that is built from ../binding."""

from collections.abc import Callable
from typing import Any, Literal, NewType, TypeAlias

Handle = NewType("Handle", object)
"""Something of the library's, which is freed when it is dropped."""

Operation: TypeAlias = Literal[
    "run",
    "attach",
    "open",
    "live_run",
    "exec",
    "write_file",
    "read_file",
    "list_files",
    "fork",
    "snapshot",
    "restore",
    "restart",
    "changes",
    "diff",
    "apply",
    "discard",
    "pause",
    "resume",
    "delete",
    "close",
    "expose",
    "unexpose",
    "spawn",
    "processes",
    "process",
    "process_write",
    "process_read",
    "process_resize",
    "process_close_stdin",
    "process_kill",
    "process_wait",
]

FileOperation: TypeAlias = Literal[
    "stat", "make_folder", "move", "remove", "open_file", "create_file", "watch", "read", "write", "commit", "events"
]

def load(path: bytes, /) -> None:
    """Load libcloche, or raise OSError. Nothing else may be called before."""

def policy(path: bytes | None, tools: tuple[tuple[str, bytes], ...], between_calls: object, /) -> Handle:
    """Each tool is a name and its settings, which are empty for on_approval. ValueError tells why one is refused."""

def answer(call: Handle, has_failed: bool, text: bytes, /) -> None:
    """Answer a tool's call with JSON or a message. A call that is dropped unanswered fails."""

def control() -> Handle: ...
def cancel(control: Handle, /) -> None: ...
def call(
    operation: Operation,
    sandbox: Handle | None,
    text: bytes,
    operand: bytes | Handle | tuple[int, int, int, bytes] | None,
    policy: Handle | None,
    control: Handle | None,
    on_output: Callable[[int, bytes], object] | None,
    on_tool: Callable[[int, Handle, bytes], object] | None,
    /,
) -> tuple[str, Any] | None:
    """Give the envelope, and the sandbox, snapshot or bytes that came with it.

    None means that the runtime is closing, or that a handle is of one that is closed or is the parent process's.
    """

def file_call(
    operation: FileOperation, on: Handle, path: bytes, data: bytes, number: int, control: Handle | None, /
) -> tuple[str, Any] | None:
    """As call(), on a sandbox, a file or a watch. `number` is a flag, or milliseconds to wait."""

def release(file_or_watch: Handle, /) -> None:
    """Free it now, unless it is in a call."""

def run_lines(requests: bytes, seconds: float, size: int, /) -> bytes | None:
    """Run a request a line with no policy, until that time or size of answers is passed, and give an envelope a line.

    It is not for the main thread, since Ctrl-C does not cancel it. None means that the runtime is closing.
    """

def sandbox_id(sandbox: Handle, /) -> str: ...
def close_runtime() -> None:
    """Cancel every call, end every sandbox and write the run log. A later call starts a new runtime."""
