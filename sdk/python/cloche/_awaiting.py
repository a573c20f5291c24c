"""A call that a thread makes for an event loop."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Iterator
from typing import Any

from cloche import _threads
from cloche._call import Call
from cloche._envelope import Envelope

_SIGNAL_CHECK_SECONDS = 0.1


@contextlib.contextmanager
def _noticing_signals(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Wake the main thread's loop now and then, so that Python runs the handlers of signals that have come.

    asyncio.run() sets no wakeup descriptor. A Ctrl-C that comes just before the loop sleeps, or to another thread,
    would otherwise wait for the end of the call.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    timer: asyncio.TimerHandle

    def wake() -> None:
        nonlocal timer
        timer = loop.call_later(_SIGNAL_CHECK_SECONDS, wake)

    timer = loop.call_later(_SIGNAL_CHECK_SECONDS, wake)
    try:
        yield
    finally:
        timer.cancel()


async def make(call: Call) -> tuple[Envelope, Any]:
    loop = call.loop = asyncio.get_running_loop()
    call.arm()
    context = contextvars.copy_context()
    ended = asyncio.Event()
    outcome: list[tuple[Envelope, Any] | BaseException] = []

    def work() -> None:
        try:
            outcome.append(context.run(call.make))
        except BaseException as error:
            outcome.append(error)
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(ended.set)

    _threads.start(work)
    with _noticing_signals(loop):
        try:
            await ended.wait()
        except BaseException as error:
            call.cancel()
            # The task ends only once its run has. A second cancellation ends the wait.
            if isinstance(error, asyncio.CancelledError):
                await ended.wait()
            raise
    answer = outcome.pop()
    if isinstance(answer, BaseException):
        raise answer
    return answer
