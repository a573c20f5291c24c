"""An asyncio event loop for WASI, which has no sockets, signals or threads."""

import asyncio
import math
import select
import selectors
from collections.abc import Mapping
from typing import Any

from cloche import _channel, _gap_watch, _threads, _wasi_link


def _lacking(message: str) -> BaseException:
    return _gap_watch.mark(NotImplementedError(message), message)


class _Sleeper(selectors.BaseSelector):
    """All that there is to wait for is a reply from the host, or a simulated thread."""

    is_woken = False

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        raise _lacking("the wasm engine's event loop cannot watch a descriptor")

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        raise KeyError(fileobj)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if _wasi_link.has_calls_pending():
            patience = (
                0 if self.is_woken else min(_threads.time_to_next_event(), math.inf if timeout is None else timeout)
            )
            if patience == math.inf or select.select([_channel.DESCRIPTOR], [], [], patience)[0]:
                _wasi_link.take_reply()
            _threads.poll()
        elif timeout == 0:
            _threads.poll()
        else:
            _threads.wait(lambda: self.is_woken, timeout)
        self.is_woken = False
        return []

    def get_map(self) -> Mapping[Any, selectors.SelectorKey]:
        return {}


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

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        if _threads.current.time <= _threads.main.time or asyncio._get_running_loop() is self:
            return super().call_soon_threadsafe(callback, *args, context=context)
        # It comes from work that has run ahead.
        handle = asyncio.Handle(callback, args, self, context)

        def deliver() -> None:
            self._ready.append(handle)  # type: ignore[attr-defined]
            self._write_to_self()

        _threads.main.schedule(_threads.current.time, deliver)
        return handle

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        self._executor_shutdown_called = True
        if executor := self._default_executor:  # type: ignore[attr-defined]
            executor.shutdown()

    def add_signal_handler(self, sig: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        raise _lacking("the wasm engine's event loop has no signals")

    async def _make_subprocess_transport(self, *args: Any, **kwargs: Any) -> None:
        raise _lacking(_gap_watch.NO_PROCESSES)


class Policy(asyncio.events.BaseDefaultEventLoopPolicy):
    _loop_factory = EventLoop

    def get_child_watcher(self) -> Any:
        raise _lacking(_gap_watch.NO_PROCESSES)

    def set_child_watcher(self, watcher: Any) -> None:
        raise _lacking(_gap_watch.NO_PROCESSES)
