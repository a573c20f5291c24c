"""A live sandbox's files, for asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
from typing import TYPE_CHECKING, Any

from cloche import _awaiting, _files, _live
from cloche._call import Call
from cloche._envelope import FileEntry

if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Coroutine, Generator, Mapping

    from typing_extensions import Self

    from cloche._envelope import Envelope, FileEvent
    from cloche._fields import AsyncSource, Content, Path


async def _pieces_of(content: Any) -> AsyncGenerator[object, None]:
    """An ordinary file may block, so a thread reads it."""
    if hasattr(content, "read"):
        is_async = inspect.iscoroutinefunction(content.read)
        while True:
            piece = await (content.read(_files.PIECE) if is_async else asyncio.to_thread(content.read, _files.PIECE))
            if (piece := await piece if inspect.isawaitable(piece) else piece) in (b"", ""):
                return
            yield piece
    elif hasattr(content, "__aiter__"):
        async for piece in content:
            yield piece
    else:
        for piece in _files.pieces_of(content):
            yield piece


class _Reading(Call):
    """Keeps the events on the thread that gets them, so that a task that is cancelled just then loses none."""

    def __init__(self, watch: AsyncWatch, call: Call, deadline: float | None) -> None:
        super().__init__()
        self._watch, self._call, self._deadline = watch, call, deadline

    def make(self) -> tuple[Envelope, Any]:
        answer = self._call.make()
        self._watch._take(answer, self._deadline)
        return answer

    def cancel(self) -> None:
        self._call.cancel()


class AsyncWatch(_files.Watching):
    """As Watch. It begins with `async with`, or with `await`."""

    __module__ = "cloche"

    async def read(self, timeout: float | None = None) -> FileEvent | None:
        """The next change. TimeoutError if none comes; None once it is closed, or what was watched has gone."""
        deadline = _files.deadline_of(timeout)
        while call := self._waiting(deadline):
            await _awaiting.make(_Reading(self, call, deadline))
        return self._events.popleft() if self._events else None

    async def close(self) -> None:
        """Another task may be reading."""
        self._end()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> FileEvent:
        if event := await self.read():
            return event
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._end()


class _Beginning:
    """A watch that is awaited, or entered with `async with`."""

    def __init__(self, begin: Coroutine[Any, Any, AsyncWatch]) -> None:
        self._begin = begin

    def __await__(self) -> Generator[Any, None, AsyncWatch]:
        return self._begin.__await__()

    async def __aenter__(self) -> AsyncWatch:
        self._watch = await self._begin
        return self._watch

    async def __aexit__(self, *exception: object) -> None:
        await self._watch.close()


class AsyncFiles:
    """AsyncSandbox's methods for files, which are as Sandbox's."""

    async def _open(self) -> _live.Live:
        raise NotImplementedError

    async def _make_file_call(self, live: _live.Live, call: Call) -> tuple[Envelope, Any]:
        raise NotImplementedError

    async def _ask(self, call: Call, path: Path, to: Path | None = None) -> tuple[Envelope, Any]:
        answer = await self._make_file_call(await self._open(), call)
        _live.check_file(answer, path, to)
        return answer

    @staticmethod
    async def _give(live: _live.Live, files: Mapping[str, Content]) -> None:
        try:
            for name, content in files.items():
                call = live.on_path("write_file", name, _files.bytes_of(content))
                _live.check_file(await _awaiting.make(call), name)
        except BaseException as error:
            await _awaiting.make(live.call("close"))
            if isinstance(error, OSError):
                raise _files.refuse_opening(error) from None
            raise

    async def read_file(self, path: Path) -> bytes:
        """The whole file. read_chunks() and download() need no room for it in memory."""
        live = await self._open()
        data: bytes = (await self._ask(live.on_path("read_file", path), path))[1]
        return data

    async def read_chunks(self, path: Path) -> AsyncGenerator[bytes, None]:
        """The file in pieces of up to 1 MB. It is opened when the first is asked for."""
        live = await self._open()
        file = (await self._ask(live.on_file("open_file", path), path))[1]
        try:
            while data := (await self._ask(live.on_handle("read", file), path))[1]:
                yield data
        finally:
            live.transport.release(file)

    async def write_file(self, path: Path, content: AsyncSource) -> None:
        """Write bytes, text as UTF-8, an open file or an iterable of chunks, async or not, and make the folders.

        If that fails or is cancelled, the old file is as it was.
        """
        live = await self._open()
        if isinstance(content, (str, bytearray, memoryview)):
            content = _files.bytes_of(content)  # one call keeps its place among the others
        if (whole := _files.whole_of(content)) is not None:
            await self._ask(live.on_path("write_file", path, whole), path)
            return
        file, gatherer = (await self._ask(live.on_file("create_file", path), path))[1], _files.Gatherer()
        try:
            async with contextlib.aclosing(_pieces_of(content)) as chunks:
                async for chunk in chunks:
                    if data := gatherer.add(chunk):
                        await self._ask(live.on_handle("write", file, data), path)
            if data := gatherer.rest():
                await self._ask(live.on_handle("write", file, data), path)
            await self._ask(live.on_handle("commit", file), path)
        finally:
            live.transport.release(file)

    async def upload(self, local: Path, path: Path | None = None) -> None:
        """Copy a file of this machine in, by default to its own name in /sandbox."""
        with await asyncio.to_thread(open, local, "rb") as file:
            await self.write_file(os.path.basename(local) if path is None else path, file)

    async def download(self, path: Path, local: Path) -> None:
        """Copy a file out to this machine. If that fails, `local` is as it was."""
        with _files.Download(local) as download:
            async with contextlib.aclosing(self.read_chunks(path)) as chunks:
                async for chunk in chunks:
                    await asyncio.to_thread(download.file.write, chunk)

    async def list_files(self, path: Path = ".") -> list[FileEntry]:
        """An entry, as from stat(), for each thing in a folder."""
        live = await self._open()
        return list(map(FileEntry, (await self._ask(live.on_path("list_files", path), path))[0].result))

    async def stat(self, path: Path, *, follow_link: bool = False) -> FileEntry:
        """The `name`, `type`, `size`, `mode` and `modified` time, and a link's `target`."""
        live = await self._open()
        return FileEntry((await self._ask(live.on_file("stat", path, number=follow_link), path))[0].result)

    async def make_folder(self, path: Path) -> bool:
        """Make a folder and those on the way. False if it was there already."""
        live = await self._open()
        return bool((await self._ask(live.on_file("make_folder", path), path))[0].result)

    async def move(self, path: Path, to: Path) -> None:
        """Give a file or a folder the name `to` or, if that ends in a slash, move it into that folder."""
        live = await self._open()
        await self._ask(live.on_file("move", path, to), path, to)

    async def remove(self, path: Path) -> None:
        """Remove a file, or a folder with all that it holds. No link is followed."""
        live = await self._open()
        await self._ask(live.on_file("remove", path), path)

    def watch(self, path: Path = ".", *, recursive: bool = False) -> _Beginning:
        """Report changes to a file or a folder: await it, or use `async with`. Not on the wasm engine."""

        async def begin() -> AsyncWatch:
            live = await self._open()
            return AsyncWatch(live, (await self._ask(live.on_file("watch", path, number=recursive), path))[1], path)

        return _Beginning(begin())
