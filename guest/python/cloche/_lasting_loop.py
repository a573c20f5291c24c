"""The event loop on which a live sandbox's calls await. It lasts, so that what is bound to it goes on working."""

import asyncio
from collections.abc import Coroutine
from types import TracebackType
from typing import Any

from cloche._tasks import CO_COROUTINE

loop: asyncio.AbstractEventLoop | None = None


def _open_loop() -> asyncio.AbstractEventLoop:
    """An earlier call may have made the loop, with get_event_loop(). Asking for it that way can warn."""
    global loop
    if loop is None or loop.is_closed():
        policy = getattr(asyncio.events, "_event_loop_policy", None)
        theirs = getattr(getattr(policy, "_local", None), "_loop", None)
        loop = theirs if theirs and not theirs.is_closed() else asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


class _Outcome:
    def __init__(self) -> None:
        self.value: object = None
        self.error: BaseException | None = None

    async def keep(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            self.value = await work
        except BaseException as error:
            self.error = error


def _has_passed_a_task(step: TracebackType | None) -> bool:
    while step and not step.tb_frame.f_code.co_flags & CO_COROUTINE:
        step = step.tb_next
    return step is not None


def drive(work: Coroutine[Any, Any, object]) -> object:
    ours, outcome = _open_loop(), _Outcome()
    task = ours.create_task(outcome.keep(work))
    task.add_done_callback(lambda _: ours.stop())
    ending: BaseException | None = None
    while not task.done():
        try:
            ours.run_forever()
        except (KeyboardInterrupt, SystemExit) as error:
            # It came between callbacks or in another task. The call's own must not go on in the next call.
            ending = ending or error
            task.cancel()
    work.close()
    if ending and outcome.error and not _has_passed_a_task(ending.__traceback__):
        raise ending.with_traceback(outcome.error.__traceback__)
    if ending:
        raise ending
    if outcome.error is not None:
        raise outcome.error
    return outcome.value
