"""A live sandbox for asyncio."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from cloche import _awaiting, _live, _process, _review
from cloche._async_files import AsyncFiles
from cloche._embedded import Embedded
from cloche._envelope import RunError, failure

if TYPE_CHECKING:
    from collections.abc import Generator, Iterable, Sequence

    from typing_extensions import Self, Unpack

    from cloche._binding import Operation
    from cloche._call import Call, Transport
    from cloche._envelope import Envelope
    from cloche._fields import Approve, Content, Duration, Fields, Limits, Listener, Path, Tools, Variables


class AsyncSandbox(AsyncFiles):
    """As Sandbox. It opens with `async with`, with `await`, or at its first call, and runs go in the order made.

    But on the process and vm engines, a command or a file operation does not wait for an earlier run.
    """

    __module__ = "cloche"

    def __init__(
        self,
        *,
        tools: Tools | None = None,
        policy: Path | None = None,
        on_approval: Approve | None = None,
        idle_timeout: Duration | None = None,
        **fields: Unpack[Fields],
    ) -> None:
        transport = Embedded(policy, tools, on_approval)
        self._begin(transport, _live.opening(transport, idle_timeout, fields))

    def _begin(self, transport: Transport, opening: Call) -> Self:
        self._transport = transport
        self._opening: Call | None = opening
        self._commands: set[asyncio.Event] = set()
        self._live: _live.Live | None = None
        self._turns: tuple[asyncio.AbstractEventLoop, asyncio.Lock, asyncio.Lock] | None = None
        return self

    @property
    def id(self) -> str:
        if not self._live:
            raise RuntimeError("the sandbox is not open yet: await it, or use async with")
        return self._live.id

    @property
    def resumed(self) -> str | None:
        """What came back when it was attached: "memory", or only "files"."""
        return self._live.resumed if self._live else None

    def _turn(self, *, of_files: bool = False) -> asyncio.Lock:
        """The library would queue the calls too, but with a thread for each, and in no order."""
        loop = asyncio.get_running_loop()
        if not self._turns or self._turns[0] is not loop:
            self._turns = loop, asyncio.Lock(), asyncio.Lock()
        return self._turns[2] if of_files else self._turns[1]

    async def _open(self) -> _live.Live:
        if self._opening:
            async with self._turn():
                if self._opening:
                    live = _live.opened(await _awaiting.make(self._opening), self._transport)
                    await self._give(live, self._opening.large_files)
                    self._live, self._opening = live, None
        if not self._live:
            raise RunError(failure("sandbox_gone", "the sandbox has been closed", "open another sandbox"))
        return self._live

    async def _make_file_call(self, live: _live.Live, call: Call) -> tuple[Envelope, Any]:
        """It goes on beside a run, where the engine allows that."""
        async with self._turn(of_files=live.engine != "wasm"):
            return await _awaiting.make(call)

    async def _await_file_calls(self) -> None:
        async with self._turn(of_files=True):
            pass

    async def _make(self, call: Call) -> tuple[Envelope, Any]:
        await self._await_file_calls()
        async with self._turn():
            return await _awaiting.make(call)

    async def _make_beside(self, call: Call) -> tuple[Envelope, Any]:
        """A command waits only for the file operations that were made before it."""
        ended = asyncio.Event()
        self._commands.add(ended)
        try:
            await self._await_file_calls()
            return await _awaiting.make(call)
        finally:
            self._commands.remove(ended)
            ended.set()

    async def _run(
        self, operation: Operation, fields: dict[str, object], on_stdout: Listener | None, on_stderr: Listener | None
    ) -> Envelope:
        try:
            live = await self._open()
            call = live.running(operation, fields, on_stdout, on_stderr)
        except RunError as error:
            return error.envelope
        return (await (self._make_beside if operation == "exec" else self._make)(call))[0]

    async def run(
        self,
        code: Content | None = None,
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **fields: Unpack[Fields],
    ) -> Envelope:
        """Run code. Cancelling the task interrupts it, and keeps the sandbox where that is safe."""
        return await self._run("live_run", {"code": code, **fields}, on_stdout, on_stderr)

    async def exec(
        self,
        command: str | Sequence[Path],
        *,
        stdin: Content | None = None,
        cwd: Path | None = None,
        env: Variables | None = None,
        pty: bool | None = None,
        columns: int | None = None,
        rows: int | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **limits: Unpack[Limits],
    ) -> Envelope:
        """Run a program with its arguments, or a line of bash. The status is `execution.exit_code`."""
        fields = {"command": command, "stdin": stdin, "cwd": cwd, "env_variables": env, **limits}
        fields.update(pty=pty, columns=columns, rows=rows)
        return await self._run("exec", fields, on_stdout, on_stderr)

    async def spawn(
        self,
        command: str | Sequence[Path],
        *,
        stdin: Content | None = None,
        cwd: Path | None = None,
        env: Variables | None = None,
        pty: bool | None = None,
        columns: int | None = None,
        rows: int | None = None,
        **limits: Unpack[Limits],
    ) -> _process.AsyncProcess:
        """Start a command that runs on between calls. It has no `timeout` or `cpu` unless they are given here."""
        fields = {"command": command, "stdin": stdin, "cwd": cwd, "env_variables": env, **limits}
        fields.update(pty=pty, columns=columns, rows=rows)
        live = await self._open()
        answer = await self._make_beside(live.running("spawn", fields, None, None))
        return _process.AsyncProcess(live, answer[0].check().result)

    async def processes(self, *, ended: bool = False) -> list[_process.AsyncProcess]:
        """The spawned processes that are running, oldest first; with `ended`, also the last that have ended."""
        live = await self._open()
        answer = await _awaiting.make(live.call("processes"))
        return [_process.AsyncProcess(live, each) for each in _process.listed(answer, ended=ended)]

    async def process(self, process_id: int | str, /) -> _process.AsyncProcess:
        """A spawned process, by its `id`. Its reads start at the oldest output that is kept."""
        live = await self._open()
        answer = await _awaiting.make(_process.finding(live, process_id))
        return _process.AsyncProcess(live, answer[0].check().result)

    async def expose(self, port: int, timeout: Duration | None = None) -> str:
        """Wait for something to listen on the port (30 s), and give "http://127.0.0.1:PORT", which leads to it."""
        live = await self._open()
        return live.url_of((await _awaiting.make(live.on_port("expose", port, timeout)))[0])

    async def unexpose(self, port: int) -> None:
        """End the port's URL, and its connections."""
        live = await self._open()
        _live.check_closed((await _awaiting.make(live.on_port("unexpose", port)))[0])

    async def snapshot(self) -> _live.Snapshot:
        """Save the memory and the scratch files."""
        live = await self._open()
        return _live.snapshot_of(await self._make(live.call("snapshot")))

    async def restore(self, snapshot: _live.Snapshot) -> list[str]:
        """Go back to a snapshot of this sandbox or of a copy, even after the state was lost.

        It gives, and warns of, the `rw` mounts, which cannot be restored.
        """
        live = await self._open()
        return _review.not_restored((await self._make(live.restoring(snapshot)))[0])

    async def restart(self) -> None:
        """Start a new interpreter, as after the state was lost. Files and spawned processes stay. Not on wasm."""
        live = await self._open()
        (await self._make(live.call("restart")))[0].check()

    async def fork(self) -> Self:
        """A live copy with its own memory and scratch files, and the same tools and grants."""
        live = await self._open()
        copy = object.__new__(type(self))
        vars(copy).update(
            vars(self), _commands=set(), _live=live.copy(await self._make(live.call("fork"))), _turns=None
        )
        return copy

    async def changes(self) -> list[_review.Change]:
        """What differs from the host's folders, in the review mounts."""
        live = await self._open()
        return _review.changes_in((await self._make(live.call("changes")))[0])

    async def diff(self, paths: Path | Iterable[Path] | None = None) -> str:
        """Those changes, or the ones at `paths`, as a patch that `git apply` takes."""
        live = await self._open()
        return str((await self._make(_review.reviewing(live, "diff", paths)))[0].check().result)

    async def apply(self, paths: Path | Iterable[Path] | None = None) -> list[_review.Change]:
        """Write them to the host, and give those that were written. One with a caution must be named in `paths`."""
        live = await self._open()
        return _review.changes_in((await self._make(_review.reviewing(live, "apply", paths)))[0])

    async def discard(self, paths: Path | Iterable[Path] | None = None) -> list[_review.Change]:
        """Make them as the host has them, and give those that were discarded."""
        live = await self._open()
        return _review.changes_in((await self._make(_review.reviewing(live, "discard", paths)))[0])

    async def pause(self) -> Envelope:
        """Stop a persistent sandbox and keep it, for attach() to go on with."""
        live = await self._open()
        return live.closed((await self._make(live.call("pause")))[0].check())

    async def delete(self) -> Envelope:
        """End it for good, persistent or not. Changes to review are still kept."""
        live = await self._open()
        return live.closed((await self._make(live.call("delete")))[0], "deleted")

    async def close(self) -> Envelope | None:
        """Wait for the calls made so far, and end the sandbox, or pause a persistent one. Its copies go on."""
        if self._opening:
            async with self._turn():
                self._opening = None
        for ended in list(self._commands):
            await ended.wait()
        return self._live.closed((await self._make(self._live.closing()))[0]) if self._live else None

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __repr__(self) -> str:
        return f"<cloche.AsyncSandbox {self._live.id if self._live else 'not open yet'}>"
