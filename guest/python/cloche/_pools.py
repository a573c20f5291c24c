"""ThreadPoolExecutor for the wasm engine, on the simulated threads of _threads.py."""

import _threading_local
import asyncio
import concurrent.futures
import contextvars
import functools
import itertools
import queue
import threading
import types
from collections import deque
from collections.abc import Callable
from concurrent.futures import _base, thread
from typing import Any

from cloche import _races, _threads, _wasi_link

# Linux's depends on the number of processors, and is never more.
_USUAL_WORKERS = 32

_idents = itertools.count(0x7F0000000000, 0x1000)


class Future(concurrent.futures.Future[Any]):
    """Asking about it lets time pass. Its outcome is known before it is done."""

    _ends_at: float | None = None
    _outcome: tuple[Any, BaseException | None] = (None, None)

    def done(self) -> bool:
        _threads.poll()
        return super().done()

    def running(self) -> bool:
        _threads.poll()
        return super().running()

    def result(self, timeout: float | None = None) -> Any:
        if _threads.current is _threads.main or self._ends_at is None or super().done():
            return super().result(timeout)
        # Other work waits for it. To end it now would show the main thread too soon.
        delay = self._ends_at - _threads.now()
        _threads.wait(bool, delay if timeout is None else min(delay, timeout))
        if super().done():
            return super().result()
        if timeout is not None and delay > timeout:
            raise TimeoutError
        value, error = self._outcome
        if error is not None:
            raise error
        return value


Future.__module__ = concurrent.futures.Future.__module__


class _Worker(threading.Thread):
    """What current_thread() gives in a pool's work."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=False)
        self._ident = next(_idents)
        self.variables = contextvars.Context()
        self.is_new = True

    def is_alive(self) -> bool:
        return True

    def call(self, function: Callable[[], object]) -> None:
        loop = asyncio._get_running_loop()
        active = threading._active  # type: ignore[attr-defined]
        try:
            asyncio._set_running_loop(None)
            active[self._ident] = self
            self.variables.run(function)
        finally:
            del active[self._ident]
            asyncio._set_running_loop(loop)


def _start_deferred() -> None:
    if _wasi_link.thread_work:
        _wasi_link.thread_work.popleft()()


class ThreadPoolExecutor(concurrent.futures.Executor):
    __module__ = thread.__name__
    _counter = itertools.count().__next__

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._max_workers = max_workers or _USUAL_WORKERS
        self._thread_name_prefix = thread_name_prefix or f"ThreadPoolExecutor-{self._counter()}"
        self._initialize = initializer and functools.partial(initializer, *initargs)
        self._threads: list[_Worker] = []
        self._idle: deque[_Worker] = deque()
        self._queue: deque[tuple[Future, Callable[[], object]]] = deque()
        self._shutdown = False
        self._broken = ""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        if self._broken:
            raise thread.BrokenThreadPool(self._broken)
        if self._shutdown:
            raise RuntimeError("cannot schedule new futures after shutdown")
        _races.hand_over(*args, *kwargs.values())
        _threads.poll()
        future = Future()
        self._queue.append((future, functools.partial(fn, *args, **kwargs)))
        self._start_queued()
        return future

    def _take_worker(self) -> _Worker | None:
        if not self._idle and len(self._threads) < self._max_workers:
            self._threads.append(_Worker(f"{self._thread_name_prefix}_{len(self._threads)}"))
            return self._threads[-1]
        return self._idle.popleft() if self._idle else None

    def _start_queued(self) -> None:
        while self._queue and (worker := self._take_worker()):
            future, call = self._queue.popleft()
            if not future.set_running_or_notify_cancel():
                self._idle.append(worker)
                continue
            loop = asyncio._get_running_loop()
            start = functools.partial(self._start, _threads.current, worker, future, call, loop is not None)
            if loop:
                # In its turn, or sooner while other work waits on the host, so that such calls overlap.
                _wasi_link.thread_work.append(start)
                loop.call_soon(_start_deferred)
            else:
                start()

    def _start(
        self, parent: _threads.Timeline, worker: _Worker, future: Future, call: Callable[[], object], is_deferred: bool
    ) -> None:
        def work() -> None:
            try:
                self._prepare(worker)
                future._outcome = call(), None
            except BaseException as error:
                future._outcome = None, error

        def end() -> None:
            value, error = future._outcome
            future._outcome = None, None
            self._idle.append(worker)
            if error is None:
                future.set_result(value)
            else:
                future.set_exception(error)

        def end_later() -> None:
            end()
            self._start_queued()

        ends_at = _threads.run(parent, worker.ident or 0, functools.partial(worker.call, work))
        if ends_at > parent.time:
            future._ends_at = ends_at
            parent.schedule(ends_at, end_later)
        elif is_deferred:
            end_later()
        else:
            end()
        # An interrupt is for the main thread.
        if isinstance(error := future._outcome[1] or future._exception, KeyboardInterrupt):
            raise error

    def _prepare(self, worker: _Worker) -> None:
        if worker.is_new and self._initialize and not self._broken:
            worker.is_new = False
            try:
                self._initialize()
            except Exception:
                _base.LOGGER.critical("Exception in initializer:", exc_info=True)
                self._broken = "A thread initializer failed, the thread pool is not usable anymore"
        if self._broken:
            raise thread.BrokenThreadPool(self._broken)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._shutdown = True
        while cancel_futures and self._queue:
            self._queue.popleft()[0].cancel()
        if wait:
            _threads.wait(lambda: not self._queue and len(self._idle) == len(self._threads), None)


def install() -> None:
    concurrent.futures.ThreadPoolExecutor = thread.ThreadPoolExecutor = ThreadPoolExecutor  # type: ignore[assignment,misc]
    # as_completed() and map() work out their own timeouts.
    _base.time = types.SimpleNamespace(monotonic=_threads.now)  # type: ignore[attr-defined]
    # The built-in ones go by the real thread.
    vars(queue)["SimpleQueue"] = type("SimpleQueue", (vars(queue)["_PySimpleQueue"],), {"__module__": "queue"})
    vars(threading)["local"] = _threading_local.local
    _threads.install()
