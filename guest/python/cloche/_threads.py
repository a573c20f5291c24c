"""A discrete-event simulation of threads, for the wasm engine's thread pools.

Work runs to its end as soon as it starts, on the one real thread, but on a clock of its own: a sleep moves that clock
and takes no time. What the work prints, and the fact that it has ended, are held back until the main thread's clock
gets there. So timeouts, the order of results and the order of output are those of real threads. What cannot be held
back is shared data, which _races.py watches.
"""

import functools
import heapq
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

import _cloche_hooks

from cloche import _gap_watch, _gaps, _races, _wasi_link

Event = tuple[float, int, Callable[[], object]]

_A_DAY = 86400.0
# Work that takes less than the interpreter's switch interval ends before another thread gets a turn.
_INSTANT = 0.005
_MOST_WAITS = 2000

_numbers = itertools.count()
_sleep = time.sleep


class Timeline:
    """The main thread, or one piece of work."""

    def __init__(self, start: float = 0.0, ahead: float = 0.0, ident: int = 0) -> None:
        self.time = start
        self.ahead = ahead
        """What it has slept without waiting. The clocks that it reads are ahead by this."""
        self.has_called_host = False
        self.waited = 0.0
        self.ident = ident
        self.waits = 0
        self.events: list[Event] = []
        """The ends of the work that it has started."""

    def schedule(self, moment: float, action: Callable[[], object]) -> None:
        heapq.heappush(self.events, (moment, next(_numbers), action))


main = current = Timeline()
# The real time that the main thread's clock last counted. It does not count what work takes.
_counted = 0.0

_output: list[Event] = []
_held_streams: list[Any] = []
_is_mid_line = False


def now() -> float:
    global _counted
    if current is main:
        real = time.monotonic()
        main.time, _counted = main.time + real - _counted if main.events else real, real
    return current.time


def _show_current() -> None:
    _cloche_hooks.set_thread(current.ident, current.ahead)


def _fail(what: str) -> NoReturn:
    message = f"{_gap_watch.NO_THREADS}, so work in a pool cannot {what}"
    _gaps.report(message)
    current.time = main.time  # nobody need wait for it
    raise RuntimeError(message)


def _pass_output(until: float) -> None:
    while _output and _output[0][0] <= until:
        heapq.heappop(_output)[2]()


def _write(raw: Any, data: Any) -> int:
    global _is_mid_line
    data = bytes(data)
    if now() > main.time:
        event: Event = current.time, next(_numbers), functools.partial(type(raw).write, raw, data)
        heapq.heappush(_output, event)
        return len(data)
    if not _is_mid_line:
        _pass_output(main.time)
    _is_mid_line = not data.endswith(b"\n")
    count: int = type(raw).write(raw, data)
    return count


def _begin_to_run_ahead() -> None:
    _gaps.report(_gap_watch.NO_THREADS, optional=True)
    if not _held_streams:
        for stream in (sys.__stdout__, sys.__stderr__):
            if (raw := getattr(stream, "buffer", None)) is not None:
                raw.write = functools.partial(_write, raw)
                _held_streams.append(raw)
        _races.start(now, lambda: current is main, skip_to)


def _rest_if_idle() -> None:
    if _held_streams and current is main and not main.events:
        _pass_output(math.inf)
        _races.stop()
        while _held_streams:
            del _held_streams.pop().write


def skip_to(moment: float) -> None:
    """In work: move its clock."""
    if moment > current.time:
        _begin_to_run_ahead()
        _races.end_step()
        current.ahead += moment - current.time
        current.time = moment
        _show_current()


def _sleep_until(moment: float) -> None:
    while (left := moment - time.monotonic()) > 0:
        _sleep(min(left, _A_DAY))


def _advance(moment: float) -> None:
    global _counted
    if current is not main:
        _races.note_held_locks(current.time, moment)
        skip_to(moment)
        return
    _races.end_step()
    while _output and _output[0][0] <= moment:
        _sleep_until(_output[0][0])
        _pass_output(_output[0][0])
    _sleep_until(moment)
    main.time, _counted = max(main.time, moment), time.monotonic()


def wait(is_ready: Callable[[], object], timeout: float | None) -> bool:
    """Let time pass until the condition holds, or for `timeout`."""
    end = now() + (math.inf if timeout is None else max(timeout, 0))
    events = current.events
    current.waits += bool(timeout is not None and not events)
    if current is not main and current.waits > _MOST_WAITS:
        _fail("sleep until another thread acts")
    try:
        while not is_ready():
            if _wasi_link.thread_work:
                _wasi_link.thread_work.popleft()()
            elif events and events[0][0] <= end:
                _advance(events[0][0])
                heapq.heappop(events)[2]()
            elif end == math.inf and current is not main:
                _fail("wait for another thread")
            else:
                _advance(end)
                return False
        return True
    finally:
        _rest_if_idle()


def poll() -> None:
    """Let happen what is due."""
    if current.events:
        wait(bool, 0)


def time_to_next_event() -> float:
    return max(min(heap[0][0] for heap in (current.events, _output) if heap) - now(), 0) if current.events else math.inf


def _sleep_simulated(seconds: Any) -> None:
    if (current is main and not main.events and not _wasi_link.thread_work) or not _is_duration(seconds):
        _sleep(seconds)
        return
    # The main thread's clock may be behind the real one, and a sleep is never short.
    end = time.monotonic() + seconds
    wait(bool, seconds)
    if current is main:
        _sleep_until(end)


def _is_duration(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e9


def _catch_up() -> None:
    """Before a call to the host, which may be what the work was sleeping for."""
    current.has_called_host = True
    if owed := current.ahead:
        current.ahead = 0.0
        _show_current()
        _sleep(owed)
        current.waited += owed


def run(parent: Timeline, ident: int, work: Callable[[], object]) -> float:
    """Do the work now, as a thread that `parent` starts. Return when it ends, on the parent's clock."""
    global current, _counted
    now()
    _races.end_step()
    outer, timeline = current, Timeline(parent.time, parent.ahead, ident)
    began, cpu = time.monotonic() - outer.ahead, time.process_time()
    try:
        current = timeline
        _show_current()
        work()
    finally:
        _races.end_step()
        current = outer
        _show_current()
        _counted = time.monotonic() if outer is main else _counted
        for event in timeline.events:
            heapq.heappush(parent.events, event)
    # Processor time, where that is all, since it does not grow with the machine's load.
    elapsed = time.monotonic() - outer.ahead - began - timeline.waited
    busy = elapsed if timeline.has_called_host else time.process_time() - cpu
    return timeline.time + (busy if busy > _INSTANT else 0)


class _Waiter:
    """Stands for the lock that a Condition waits on, and so for all that is built on one: futures, events, queues."""

    is_held = False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self.is_held and not wait(lambda: not self.is_held, 0 if not blocking else None if timeout < 0 else timeout):
            return False
        self.is_held = True
        return True

    def release(self) -> None:
        self.is_held = False


def _watch_timeouts(condition: Any) -> None:
    """Work that waits with a timeout is taken to get no notice in that time. It is a gap if one then comes."""
    wait_for_notice, notify = condition.wait, condition.notify

    def wait_and_note(self: Any, timeout: float | None = None) -> bool:
        is_notified = bool(wait_for_notice(self, timeout))
        if not is_notified and current is not main:
            self._timed_out_at = max(current.time, self._timed_out_at)
        return is_notified

    def check_and_notify(self: Any, n: int = 1) -> None:
        if self._timed_out_at and self._timed_out_at > now():
            _gaps.report(f"{_gap_watch.NO_THREADS}, so work in a pool cannot wait for another thread")
        notify(self, n)

    condition.wait, condition.notify, condition._timed_out_at = wait_and_note, check_and_notify, 0.0


def _time_permits(semaphore: Any) -> None:
    """A permit that work gave back in its own future is not to be had before then."""
    acquire, release = semaphore.acquire, semaphore.release

    def acquire_in_time(self: Any, blocking: bool = True, timeout: float | None = None) -> bool:
        returns = vars(self).get("_returns")
        while returns and returns[0] <= now():
            heapq.heappop(returns)
        if returns and len(returns) >= self._value > 0:
            patience = 0 if not blocking else math.inf if timeout is None else timeout
            delay = returns[0] - now()
            wait(bool, min(delay, patience))
            if delay > patience:
                return False
            heapq.heappop(returns)
        return bool(acquire(self, blocking, timeout))

    def release_in_time(self: Any, n: int = 1) -> None:
        release(self, n)
        for _ in range(n if current.time > main.time else 0):
            heapq.heappush(vars(self).setdefault("_returns", []), current.time)

    semaphore.acquire = semaphore.__enter__ = acquire_in_time
    semaphore.release = release_in_time


def end_call() -> None:
    """As a live sandbox's call ends. Work that is under way goes on in the next."""
    _races.end_step()
    poll()


def join() -> None:
    """As the program ends."""
    wait(lambda: not main.events and not _wasi_link.thread_work, None)


def forget() -> None:
    """In a task's sandbox, which has none of the top level's threads."""
    global current
    current = main
    main.events.clear()
    _output.clear()
    _show_current()
    _rest_if_idle()


def install() -> None:
    global _sleep
    main.ident = threading.get_ident()
    _sleep = _cloche_hooks.simulate_threads(_sleep_simulated)
    _show_current()
    threading._allocate_lock = _Waiter  # type: ignore[attr-defined]
    _watch_timeouts(threading.Condition)
    # The subclass first, or it would inherit the change and have it twice.
    _time_permits(threading.BoundedSemaphore)
    _time_permits(threading.Semaphore)
    _wasi_link.before_call = _catch_up
