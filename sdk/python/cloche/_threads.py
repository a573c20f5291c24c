"""Threads that are made as they are needed and used again.

An executor of a fixed size would deadlock once its threads all wait for tools that make runs of their own, and Python
waits at exit for an executor's threads, even one in a tool that never returns.
"""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 10

_Inbox = SimpleQueue[Callable[[], object]]
_idle: list[_Inbox] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _work(inbox: _Inbox) -> None:
    process = os.getpid()
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except Empty:
            try:
                _idle.remove(inbox)
            except ValueError:  # it has just been taken
                continue
            return
        if os.getpid() != process:
            return
        _idle.append(inbox)


def start(job: Callable[[], object]) -> None:
    """The job must not raise."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="cloche", daemon=True).start()
    inbox.put(job)
