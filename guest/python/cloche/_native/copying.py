"""Forks a live sandbox's first process into another first process: a copy of the sandbox."""

from __future__ import annotations

import _thread
import errno
import os
import sys

from cloche import _runner, _sources
from cloche._native import guest, link, record, template
from cloche._native.inheritance import Inheritance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_PATIENCE = 0.1

_fork = template.function("fork")


def _refuse(reason: str, hint: str | None) -> NoReturn:
    raise _runner.Refusal("task_error", f"the sandbox cannot be copied: {reason}", hint)


def _lasting_loop() -> Any:
    loop = getattr(sys.modules.get("cloche._lasting_loop"), "loop", None)
    return loop if loop and not loop.is_closed() else None


def _dismiss_workers(loop: Any) -> None:
    """asyncio.to_thread() leaves threads that the code knows nothing of. The loop starts others as it needs them."""
    if executor := getattr(loop, "_default_executor", None):
        loop._default_executor = None
        executor.shutdown(wait=False)
        for thread in executor._threads:
            thread.join(_PATIENCE)


def _count_threads() -> int:
    count: int = _thread._count() - (guest.relay.count_threads() if guest.relay else 0)
    return count


def _list_processes() -> list[str]:
    """The children, and what they have left behind. The other copies have sessions of their own."""
    us, names = b"%d" % os.getpid(), []
    for number in os.listdir("/proc"):
        if number.isdigit() and number.encode() != us:
            try:
                with open(f"/proc/{number}/stat", "rb", 0) as file:
                    name, _, rest = file.read(512).partition(b"(")[2].rpartition(b")")
                state, parent, _, session, _ = rest.split(None, 4)
            except (OSError, ValueError):
                continue
            if us in (parent, session) and state not in b"ZX":
                names.append(name.decode(errors="replace"))
    return names


def _check_alone() -> None:
    if _sources.root != "/sandbox":
        _refuse("without namespaces it cannot make a process", "`cloche doctor` says how to get them")
    _dismiss_workers(_lasting_loop())
    if _count_threads() > 0:
        record.wait(_PATIENCE / 10)  # one that has just been joined may not be quite gone
    if (count := _count_threads()) > 0:
        hint = "join them, and shut down any executor or pool, in a call before the fork"
        _refuse(f"it has {count} other {'thread' if count == 1 else 'threads'}", hint)
    if names := _list_processes():
        hint = "wait for them or end them, and close any pool, in a call before the fork"
        _refuse(f"it has child processes running ({', '.join(sorted(set(names)))})", hint)


def _settle_in(inheritance: Inheritance, report: int) -> None:
    """In the copy. Its parent waits for a byte on `report`: 0 if all is well, or an errno."""
    try:
        if guest.relay:
            guest.relay.close_door()
            guest.relay, link.has_forked = None, False
        inheritance.separate(_lasting_loop())
        os.write(guest.INIT, b"R")
        os.write(report, b"\0")
    except BaseException as error:
        os.write(report, bytes([getattr(error, "errno", None) or errno.ENOMEM]))
        os._exit(1)


def fork() -> Inheritance | None:
    """In the copy, return what it must claim before its first job."""
    _check_alone()
    inheritance = Inheritance()
    ours, theirs = os.pipe()
    try:
        guest.is_copying = True
        outcome = _fork()
        guest.is_copying = False
        try:
            if outcome == 0:
                _settle_in(inheritance, theirs)
                return inheritance
        finally:
            os.close(theirs)
        failure = -outcome if outcome < 0 else (os.read(ours, 1) or [errno.EAGAIN])[0]
    finally:
        os.close(ours)
    if failure:
        limit = {errno.EAGAIN: "--max-processes", errno.ENOSPC: "--disk", errno.ENOMEM: "--ram"}.get(failure)
        _refuse(os.strerror(failure), limit and f"close some copies or snapshots, or raise the limit with {limit}")
    return None
