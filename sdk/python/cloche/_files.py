"""A live sandbox's files."""

from __future__ import annotations

import os
import time
from collections import deque

from cloche import _live, _values
from cloche._envelope import FileEntry, FileEvent, RunError, failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator, Mapping
    from typing import Any

    from typing_extensions import Self

    from cloche._call import Call
    from cloche._envelope import Envelope
    from cloche._fields import Content, Path, Source

PIECE = 1 << 20
_LONGEST_WAIT_MS = 2**31 - 1


def bytes_of(piece: object) -> bytes:
    if isinstance(piece, str):
        return _values.to_utf8(piece)
    try:
        # It is copied, since another thread could change it meanwhile.
        return piece if isinstance(piece, bytes) else memoryview(piece).tobytes()  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"a file's content is bytes or text, not {type(piece).__name__}") from None


def whole_of(content: object) -> bytes | None:
    """The bytes, unless they are better sent in pieces."""
    if isinstance(content, os.PathLike):
        raise TypeError("the content is a path: use upload() to copy a file of this machine")
    if isinstance(content, (bytes, str)):
        return bytes_of(content) if isinstance(content, bytes) or len(content) <= PIECE else None
    try:
        with memoryview(content) as view:  # type: ignore[arg-type]
            return view.tobytes() if view.nbytes <= PIECE or not view.c_contiguous else None
    except TypeError:
        if hasattr(content, "keys") or not any(hasattr(content, name) for name in ("read", "__iter__", "__aiter__")):
            kinds = "bytes, text, an open file or an iterable of chunks"
            raise TypeError(f"a file's content is {kinds}, not {type(content).__name__}") from None
        return None


def pieces_of(content: Any) -> Iterator[object]:
    if isinstance(content, str):
        start = 0
        while start < len(content):
            # A pair of surrogates stays together.
            end = start + PIECE + ("\ud800" <= content[start + PIECE - 1 : start + PIECE] <= "\udbff")
            yield content[start:end]
            start = end
        return
    try:
        view = memoryview(content).cast("B")
    except TypeError:
        if not hasattr(content, "read"):
            yield from content
            return
        while (piece := content.read(PIECE)) not in (b"", ""):
            yield piece
        return
    with view:
        yield from (view[start : start + PIECE].tobytes() for start in range(0, len(view), PIECE))


class Gatherer:
    """Joins small chunks, since each write is a round trip."""

    def __init__(self) -> None:
        self._held = bytearray()

    def add(self, chunk: object) -> bytes:
        """What is to be written now, which may be nothing."""
        data = bytes_of(chunk)
        if not self._held and len(data) >= PIECE // 4:
            return data
        self._held += data
        return self.rest() if len(self._held) >= PIECE // 4 else b""

    def rest(self) -> bytes:
        data = bytes(self._held)
        self._held.clear()
        return data


class Download:
    """A local file that takes its name only once it is whole."""

    def __init__(self, path: Path) -> None:
        self._path = os.path.realpath(path)
        if os.path.isdir(self._path):
            raise IsADirectoryError(21, os.strerror(21), os.fspath(path))
        # A device or a pipe must not be replaced.
        is_special = os.path.exists(path) and not os.path.isfile(path)
        name = os.path.join(os.path.dirname(self._path), f".cloche-{os.urandom(8).hex()}")
        self._partial = None if is_special else name
        try:
            self.file = open(self._partial or path, "wb" if is_special else "xb")  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        if self._partial and os.path.exists(self._path):
            os.chmod(self._partial, os.stat(self._path).st_mode & 0o666)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            self.file.close()
            if self._partial and not kind:
                os.replace(self._partial, self._path)
                self._partial = None
        finally:
            if self._partial:
                os.unlink(self._partial)


def refuse_opening(error: OSError) -> RunError:
    message = f"cannot copy {error.filename} in: {error.strerror}"
    return RunError(failure("invalid_request", message, "files must fit in the sandbox's disk: raise disk"))


class Watching:
    """What Watch and AsyncWatch share."""

    def __init__(self, live: _live.Live, handle: object, path: Path) -> None:
        self._live, self._handle, self._path = live, handle, path
        self._events: deque[FileEvent] = deque()
        self._call: Call | None = None

    def _waiting(self, deadline: float | None) -> Call | None:
        """The call to make, unless there is an event already, or there will be no more."""
        handle = self._handle
        if self._events or handle is None:
            return None
        left = _LONGEST_WAIT_MS if deadline is None else max(0, (deadline - time.monotonic()) * 1000 + 0.999)
        call = self._live.transport.file_call("events", handle, number=int(min(left, _LONGEST_WAIT_MS)))
        call.arm()
        self._call = call
        return None if self._handle is None else call

    def _take(self, answer: tuple[Envelope, Any], deadline: float | None) -> None:
        self._call = None
        if self._handle is None:
            return
        events = _live.check_file(answer, self._path).result
        if events is None:
            self._end()
        elif events:
            self._events.extend(map(FileEvent, events))
        elif deadline is not None and time.monotonic() >= deadline:
            raise TimeoutError("nothing has changed")

    def _end(self) -> None:
        handle, self._handle = self._handle, None
        self._events.clear()
        if call := self._call:
            call.cancel()
        if handle is not None:
            self._live.transport.release(handle)


def deadline_of(timeout: Any) -> float | None:
    if timeout is None:
        return None
    seconds: float = timeout.total_seconds() if hasattr(timeout, "total_seconds") else timeout
    return time.monotonic() + seconds


class Watch(Watching):
    """Changes to a file or a folder, each with a `kind` and a `path`. It ends with close(), or its `with` block."""

    __module__ = "cloche"

    def read(self, timeout: float | None = None) -> FileEvent | None:
        """The next change. TimeoutError if none comes; None once it is closed, or what was watched has gone."""
        deadline = deadline_of(timeout)
        while call := self._waiting(deadline):
            self._take(call.make(), deadline)
        return self._events.popleft() if self._events else None

    def close(self) -> None:
        """Another thread may be reading."""
        self._end()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> FileEvent:
        if event := self.read():
            return event
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Files:
    """Sandbox's methods for files. A relative path starts at /sandbox, and a failure is an OSError."""

    _live: _live.Live

    def _give(self, files: Mapping[str, Content]) -> None:
        try:
            for name, content in files.items():
                self.write_file(name, content)
        except BaseException as error:
            self._live.call("close").make()
            if isinstance(error, OSError):
                raise refuse_opening(error) from None
            raise

    def read_file(self, path: Path) -> bytes:
        """The whole file. read_chunks() and download() need no room for it in memory."""
        answer = self._live.on_path("read_file", path).make()
        _live.check_file(answer, path)
        data: bytes = answer[1]
        return data

    def read_chunks(self, path: Path) -> Generator[bytes, None, None]:
        """The file in pieces of up to 1 MB. It is opened when the first is asked for."""
        answer = self._live.on_file("open_file", path).make()
        _live.check_file(answer, path)
        file = answer[1]
        try:
            while True:
                answer = self._live.on_handle("read", file).make()
                _live.check_file(answer, path)
                if not answer[1]:
                    return
                yield answer[1]
        finally:
            self._live.transport.release(file)

    def write_file(self, path: Path, content: Source) -> None:
        """Write bytes, text as UTF-8, an open file or an iterable of chunks, and make the folders on the way.

        If that fails or is interrupted, the old file is as it was.
        """
        if (whole := whole_of(content)) is not None:
            _live.check_file(self._live.on_path("write_file", path, whole).make(), path)
            return
        if hasattr(content, "__aiter__") and not hasattr(content, "__iter__"):
            raise TypeError("an async source needs an AsyncSandbox")
        answer = self._live.on_file("create_file", path).make()
        _live.check_file(answer, path)
        file, gatherer = answer[1], Gatherer()
        try:
            for chunk in pieces_of(content):
                if data := gatherer.add(chunk):
                    _live.check_file(self._live.on_handle("write", file, data).make(), path)
            if data := gatherer.rest():
                _live.check_file(self._live.on_handle("write", file, data).make(), path)
            _live.check_file(self._live.on_handle("commit", file).make(), path)
        finally:
            self._live.transport.release(file)

    def upload(self, local: Path, path: Path | None = None) -> None:
        """Copy a file of this machine in, by default to its own name in /sandbox."""
        with open(local, "rb") as file:
            self.write_file(os.path.basename(local) if path is None else path, file)

    def download(self, path: Path, local: Path) -> None:
        """Copy a file out to this machine. If that fails, `local` is as it was."""
        chunks = self.read_chunks(path)
        try:
            with Download(local) as download:
                download.file.writelines(chunks)
        finally:
            chunks.close()

    def list_files(self, path: Path = ".") -> list[FileEntry]:
        """An entry, as from stat(), for each thing in a folder."""
        return list(map(FileEntry, _live.check_file(self._live.on_path("list_files", path).make(), path).result))

    def stat(self, path: Path, *, follow_link: bool = False) -> FileEntry:
        """The `name`, `type`, `size`, `mode` and `modified` time, and a link's `target`."""
        return FileEntry(_live.check_file(self._live.on_file("stat", path, number=follow_link).make(), path).result)

    def make_folder(self, path: Path) -> bool:
        """Make a folder and those on the way. False if it was there already."""
        return bool(_live.check_file(self._live.on_file("make_folder", path).make(), path).result)

    def move(self, path: Path, to: Path) -> None:
        """Give a file or a folder the name `to` or, if that ends in a slash, move it into that folder."""
        _live.check_file(self._live.on_file("move", path, to).make(), path, to)

    def remove(self, path: Path) -> None:
        """Remove a file, or a folder with all that it holds. No link is followed."""
        _live.check_file(self._live.on_file("remove", path).make(), path)

    def watch(self, path: Path = ".", *, recursive: bool = False) -> Watch:
        """Report changes to a file or a folder from now on. Not on the wasm engine."""
        answer = self._live.on_file("watch", path, number=recursive).make()
        _live.check_file(answer, path)
        return Watch(self._live, answer[1], path)
