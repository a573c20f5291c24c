"""An asyncio event loop for WASI, which has no sockets, signals or threads."""

import asyncio
import selectors
import time
from collections.abc import Callable, Mapping
from typing import Any

_A_DAY = 86400.0


class _Sleeper(selectors.BaseSelector):
    """With nothing to select on, waiting is sleeping."""

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        raise NotImplementedError("the wasm engine's event loop cannot watch a descriptor")

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        raise KeyError(fileobj)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0:
            time.sleep(_A_DAY if timeout is None else timeout)
        return []

    def get_map(self) -> Mapping[Any, selectors.SelectorKey]:
        return {}


class EventLoop(asyncio.selector_events.BaseSelectorEventLoop):
    def __init__(self) -> None:
        super().__init__(_Sleeper())

    # The pipe is for other threads and for signals to wake the loop.
    def _make_self_pipe(self) -> None:
        pass

    def _close_self_pipe(self) -> None:
        pass

    def _write_to_self(self) -> None:
        pass

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":  # type: ignore[override]
        """Run the function in its turn on this thread, so that asyncio.to_thread() works, without overlap."""
        future = self.create_future()

        def run() -> None:
            if not future.cancelled():
                try:
                    future.set_result(func(*args))
                except Exception as error:
                    future.set_exception(error)

        self.call_soon(run)
        return future


class Policy(asyncio.events.BaseDefaultEventLoopPolicy):
    _loop_factory = EventLoop

    def get_child_watcher(self) -> Any:
        raise NotImplementedError("the wasm engine has no processes")

    def set_child_watcher(self, watcher: Any) -> None:
        raise NotImplementedError("the wasm engine has no processes")
