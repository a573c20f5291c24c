"""The processes beneath this one. No other is ever looked at or signalled."""

import contextlib
import ctypes
import os
import select
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
PATIENCE = 120


def adopt_orphans() -> None:
    """What outlives its parent then becomes a child of this process, and cannot slip out of sight."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def read(pid: int, name: str) -> str:
    """Empty if the process has gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def listing(pid: int, name: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/{name}")
    except (FileNotFoundError, ProcessLookupError):
        return []


def status(pid: int, name: str) -> int:
    return int([*read(pid, "status").partition(f"\n{name}:")[2].split(), "0"][0])


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int

    @property
    def name(self) -> str:
        return read(self.pid, "comm").strip()

    def kill(self) -> bool:
        """Waits for its end. False if the id is no longer that of its parent's child."""
        with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as stack:
            pidfd = os.pidfd_open(self.pid)
            stack.callback(os.close, pidfd)
            if status(self.pid, "PPid") == self.parent and not select.select([pidfd], [], [], 0)[0]:
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
                select.select([pidfd], [], [], PATIENCE)
                return True
        return False


def children(pid: int) -> list[Process]:
    lists = (read(pid, f"task/{task}/children") for task in listing(pid, "task"))
    return [Process(int(child), pid) for text in lists for child in text.split()]


def descendants(pid: int) -> Iterator[Process]:
    for child in children(pid):
        yield child
        yield from descendants(child.pid)


def survivors(patience: float) -> list[str]:
    """Reaps every child. Names and kills those that do not end in time."""
    deadline, found = time.monotonic() + patience, []
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            if time.monotonic() > deadline:
                for child in children(os.getpid()):
                    found.append(f"a process was left: {child.name}")
                    child.kill()
            time.sleep(0.005)
    return found
