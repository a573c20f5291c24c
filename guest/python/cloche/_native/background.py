"""With `background`: threads keep their line to the host between calls, and the event loop runs while no call does."""

from __future__ import annotations

import _thread
import os
import sys

from cloche import _channel, _interrupts, _lazy, _live, _tasks
from cloche._native import guest, link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from types import CodeType
    from typing import Any

_STARTS_TASKS = (b"create_task(", b"ensure_future(")
_RUNS_A_LOOP = (b".run(", b"run_until_complete(", b"run_forever(", b"Runner(")

may_run_loop = False
"""Not in a snapshot, nor in a copy that has had no call yet."""


class Call(_live.Call):
    """A task can be started from plain code, as in a notebook, and one that ends the code is not waited for."""

    has_lent_loop = False

    def compile(self) -> CodeType:
        code = super().compile()
        starts_tasks = any(map(self.source.__contains__, _STARTS_TASKS))
        runs_a_loop = code.co_flags & _tasks.CO_COROUTINE or any(map(self.source.__contains__, _RUNS_A_LOOP))
        if starts_tasks and not runs_a_loop:
            loop = _lazy._lasting_loop._open_loop()
            self.has_lent_loop = not loop.is_running()
            if self.has_lent_loop:
                sys.modules["asyncio"]._set_running_loop(loop)
        return code

    def take_loop_back(self) -> None:
        if self.has_lent_loop:
            self.has_lent_loop = False
            sys.modules["asyncio"]._set_running_loop(None)

    def conclude(self, namespace: dict[str, Any]) -> object:
        self.take_loop_back()
        result = super().conclude(namespace)
        is_task = isinstance(result, getattr(sys.modules.get("asyncio"), "Task", ()))
        return None if is_task else result

    def run(self) -> object:
        global may_run_loop
        may_run_loop = True
        try:
            return super().run()
        finally:
            self.take_loop_back()


def answer(ending: bytes) -> None:
    with link.line.writing:
        link.line.write(ending)
        os.write(guest.INIT, b"F")


def become_copy() -> None:
    """The replies to the calls that are open go to the original."""
    global may_run_loop
    may_run_loop = False
    link.line.abandon_calls()


def _find_loop() -> AbstractEventLoop | None:
    """A loop that the code has made for itself may be meant for another thread."""
    if not may_run_loop or "asyncio" not in sys.modules:
        return None
    loop: AbstractEventLoop | None = getattr(sys.modules.get("cloche._lasting_loop"), "loop", None)
    if not loop or loop.is_closed():
        policy = getattr(sys.modules["asyncio"].events, "_event_loop_policy", None)
        loop = None if _thread._count() else getattr(getattr(policy, "_local", None), "_loop", None)
    return loop if loop and not loop.is_closed() and not loop.is_running() else None


def _run_loop(loop: AbstractEventLoop) -> None:
    line = link.line
    is_waiting = True

    def stop() -> None:
        if is_waiting and line.jobs:
            loop.stop()

    line.on_job = lambda: loop.call_soon_threadsafe(stop)
    line.watch(loop)
    try:
        # A task that never yields would keep the next call waiting, and that call's interrupt is to end it.
        _interrupts.is_armed = True
        if not line.jobs:
            loop.run_forever()
    finally:
        _interrupts.is_armed = is_waiting = False
        line.on_job = None
        line.unwatch(loop)


def await_job() -> list[bytes]:
    line = link.line
    _interrupts.is_pending = False
    while not line.jobs:
        try:
            if loop := _find_loop():
                _run_loop(loop)
            else:
                line.wait_for(line.jobs)
        except BaseException as error:  # from a task, or from a signal's handler
            if link.is_child or (isinstance(error, OSError) and _has_lost_channel()):
                raise
            _lazy._errors.print_error(error)
    return line.jobs.pop()


def _has_lost_channel() -> bool:
    try:
        os.fstat(_channel.DESCRIPTOR)
    except OSError:
        return True
    return link.line.pieces == [b""]
