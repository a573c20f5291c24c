"""An asyncio event loop for WASI, which has no sockets, signals or threads."""

import asyncio
import concurrent.futures
import select
import selectors
import time
from collections.abc import Callable, Mapping
from typing import Any

from cloche import _channel, _wasi_link

_A_DAY = 86400.0


class _Sleeper(selectors.BaseSelector):
    """All that there is to wait for is a reply from the host."""

    is_woken = False

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        raise NotImplementedError("the wasm engine's event loop cannot watch a descriptor")

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        raise KeyError(fileobj)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.is_woken:
            self.is_woken, timeout = False, 0
        if _wasi_link.has_calls_pending():
            if timeout is None or select.select([_channel.DESCRIPTOR], [], [], timeout)[0]:
                _wasi_link.take_reply()
        elif timeout != 0:
            time.sleep(_A_DAY if timeout is None else timeout)
        return []

    def get_map(self) -> Mapping[Any, selectors.SelectorKey]:
        return {}


def _run_thread_work() -> None:
    if _wasi_link.thread_work:
        _wasi_link.thread_work.popleft()()


class InlineExecutor(concurrent.futures.Executor):
    """Stands for ThreadPoolExecutor. Each function has run by the time that submit() returns."""

    def __init__(self, max_workers: int | None = None, thread_name_prefix: str = "") -> None:
        pass

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "concurrent.futures.Future[Any]":
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class EventLoop(asyncio.selector_events.BaseSelectorEventLoop):
    def __init__(self) -> None:
        self._sleeper = _Sleeper()
        super().__init__(self._sleeper)

    # The pipe is for other threads and for signals to wake the loop.
    def _make_self_pipe(self) -> None:
        pass

    def _close_self_pipe(self) -> None:
        pass

    def _write_to_self(self) -> None:
        self._sleeper.is_woken = True

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":  # type: ignore[override]
        """Run the function on this thread: in its turn, or sooner while another waits on the host."""
        future = self.create_future()

        def run() -> None:
            if not future.cancelled():
                try:
                    future.set_result(func(*args))
                except Exception as error:
                    future.set_exception(error)

        _wasi_link.thread_work.append(run)
        self.call_soon(_run_thread_work)
        return future


class Policy(asyncio.events.BaseDefaultEventLoopPolicy):
    _loop_factory = EventLoop

    def get_child_watcher(self) -> Any:
        raise NotImplementedError("the wasm engine has no processes")

    def set_child_watcher(self, watcher: Any) -> None:
        raise NotImplementedError("the wasm engine has no processes")
