"""Runs the caller's functions during a call: listeners to its output, tools, and on_approval."""

from __future__ import annotations

import contextvars
import threading
import weakref

from cloche import _library, _threads, _values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Sequence
    from concurrent.futures import Future
    from typing import Any

    from cloche._approval import Approver
    from cloche._binding import Handle
    from cloche._call import Call
    from cloche._fields import Listener
    from cloche._tools import Tool

waiting: contextvars.ContextVar[tuple[Call, ...]] = contextvars.ContextVar("cloche.waiting", default=())
"""The calls whose callbacks this code is running in."""


def _context_for(call: Call) -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(waiting.set, (*waiting.get(), call))
    return context


async def _tell_on_loop(listener: Listener, text: str) -> None:
    if hasattr(answer := listener(text), "__await__"):
        await answer


def tell(call: Call, listener: Listener, text: str) -> None:
    """Return once the listener has the text, so that a guest cannot print faster than it is read."""
    if call.loop is None:
        answer = _context_for(call).run(listener, text)
        if hasattr(answer, "__await__") and hasattr(answer, "close"):
            answer.close()
            raise TypeError("an async on_stdout or on_stderr needs arun() or an AsyncSandbox")
        return
    import asyncio

    if call.is_cancelled:
        return
    told = _context_for(call).run(asyncio.run_coroutine_threadsafe, _tell_on_loop(listener, text), call.loop)
    done = threading.Event()
    told.add_done_callback(lambda _: done.set())
    while not done.wait(0.05):
        if call.loop.is_closed() or _library.exiting_thread not in (None, call.thread):
            raise SystemExit
        if call.is_cancelled:
            told.cancel()
    if not told.cancelled():
        told.result()


def answer_library(handle: Handle, has_failed: bool, text: bytes) -> None:
    _library.binding.answer(handle, has_failed, text)


class ToolServer:
    """Answers the tool calls of one call. The library's thread hands each on, so that they overlap and can time out."""

    def __init__(
        self, call: Call, tools: Sequence[Tool | Approver], answer: Callable[[Any, bool, bytes], None] = answer_library
    ) -> None:
        self.loop, self.tools, self.answer = call.loop, tools, answer
        self.context = _context_for(call)
        self.pending: set[Future[None]] = set()
        self.is_finished = False

    def _fail(self, handle: object, error: BaseException) -> None:
        try:
            message = f"{type(error).__name__}: {error}".removesuffix(": ")
        except Exception:
            message = type(error).__name__
        self.answer(handle, True, _values.to_utf8(message.replace("\0", "\ufffd")))

    def _return(self, handle: object, value: object) -> None:
        self.answer(handle, False, _values.to_utf8(_values.write(value)))

    def serve(self, index: int, handle: object, arguments: bytes) -> None:
        tool, context = self.tools[index], self.context.copy()
        if tool.is_async or tool.is_inline(is_awaited=self.loop is not None):
            context.run(self._invoke, tool, handle, arguments, Exception)
            return
        try:
            _threads.start(lambda: context.run(self._invoke, tool, handle, arguments, BaseException))
        except RuntimeError as error:  # no more threads can be made
            self._fail(handle, error)

    def serve_weakly(self) -> Callable[[int, Handle, bytes], None]:
        """For the library to keep. The collector cannot see in there, and a tool may own its sandbox."""
        reference = weakref.ref(self)

        def serve(index: int, handle: Handle, arguments: bytes) -> None:
            if server := reference():
                server.serve(index, handle, arguments)

        return serve

    def _invoke(self, tool: Tool | Approver, handle: object, arguments: bytes, caught: type[BaseException]) -> None:
        try:
            value: Any = tool.invoke(_values.untag(_values.parse(arguments.decode())))
            if hasattr(type(value), "__await__"):
                self._schedule(handle, value)
            else:
                self._return(handle, value)
        except caught as error:
            self._fail(handle, error)

    def _schedule(self, handle: object, awaitable: Awaitable[Any]) -> None:
        import asyncio

        from cloche import _spare_loop

        async def answer() -> None:
            try:
                self._return(handle, await awaitable)
            except BaseException as error:
                self._fail(handle, error)
                if isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
                    raise

        loop = self.loop if self.loop and not self.loop.is_closed() else _spare_loop.get()
        future = asyncio.run_coroutine_threadsafe(answer(), loop)
        self.pending.add(future)
        future.add_done_callback(self.pending.discard)
        if self.is_finished:
            future.cancel()

    def finish(self) -> None:
        """Cancel the async tools whose answers nothing waits for any more."""
        self.is_finished = True
        for future in self.pending.copy():
            future.cancel()
