"""How a live sandbox's call is interrupted: SIGINT raises KeyboardInterrupt, but only while the user's code runs."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]

from cloche import _calls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

is_armed = False
has_come = False
is_pending = False
"""One has come that could not be raised yet."""


def _is_between_callbacks(frame: FrameType | None) -> bool:
    """Raising in an event loop's own work can lose the callback that a task is waiting for."""
    while frame and str(frame.f_globals.get("__name__")).startswith("asyncio."):
        if frame.f_code.co_name in ("_run_once", "run_forever"):
            return True
        frame = frame.f_back
    return False


def raise_pending() -> None:
    global is_pending
    if is_pending and is_armed:
        is_pending = False
        raise KeyboardInterrupt


def _handle(_number: int, frame: FrameType | None) -> None:
    global has_come, is_pending
    has_come = is_pending = True
    if is_armed and (loop := _calls.running_loop()) and _is_between_callbacks(frame):
        loop.call_soon_threadsafe(raise_pending)
    else:
        raise_pending()


def take_over() -> None:
    """A handler that the code sets lasts only for its call."""
    if _signal.getsignal(_signal.SIGINT) is not _handle:
        _signal.signal(_signal.SIGINT, _handle)
