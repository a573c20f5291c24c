"""A call that a thread makes for an event loop."""

import asyncio
import contextlib
import contextvars
from typing import Any

from cloche import _threads
from cloche._call import Call
from cloche._envelope import Envelope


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
