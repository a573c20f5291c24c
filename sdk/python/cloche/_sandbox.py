"""A live sandbox."""

from __future__ import annotations

from cloche import _live, _process, _review
from cloche._embedded import Embedded
from cloche._envelope import RunError
from cloche._files import Files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from typing_extensions import Self, Unpack

    from cloche._binding import Operation
    from cloche._call import Call, Transport
    from cloche._envelope import Envelope
    from cloche._fields import Approve, Content, Duration, Fields, Limits, Listener, Path, Tools, Variables


class Sandbox(Files):
    """A sandbox whose variables, imports and files last between calls. Any thread may call it.

    The keywords are those of run(), and are the defaults of each call. It ends with close(), with its `with` block,
    when it is dropped, or after `idle_timeout` without a call. RunError tells why one could not be opened.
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
        self._live = _live.opened(opening.make(), transport)
        self._give(opening.large_files)
        return self

    @property
    def id(self) -> str:
        return self._live.id

    @property
    def resumed(self) -> str | None:
        """What came back when it was attached: "memory", or only "files"."""
        return self._live.resumed

    def _run(
        self, operation: Operation, fields: dict[str, object], on_stdout: Listener | None, on_stderr: Listener | None
    ) -> Envelope:
        try:
            call = self._live.running(operation, fields, on_stdout, on_stderr)
        except RunError as error:
            return error.envelope
        return call.make()[0]

    def run(
        self,
        code: Content | None = None,
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **fields: Unpack[Fields],
    ) -> Envelope:
        """Run code. After a failure, `execution.state` tells whether the sandbox was kept."""
        return self._run("live_run", {"code": code, **fields}, on_stdout, on_stderr)

    def exec(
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
        return self._run("exec", fields, on_stdout, on_stderr)

    def spawn(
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
    ) -> _process.Process:
        """Start a command that runs on between calls. It has no `timeout` or `cpu` unless they are given here."""
        fields = {"command": command, "stdin": stdin, "cwd": cwd, "env_variables": env, **limits}
        fields.update(pty=pty, columns=columns, rows=rows)
        live = self._live
        answer = live.running("spawn", fields, None, None).make()
        return _process.Process(live, answer[0].check().result)

    def processes(self, *, ended: bool = False) -> list[_process.Process]:
        """The spawned processes that are running, oldest first; with `ended`, also the last that have ended."""
        live = self._live
        answer = live.call("processes").make()
        return [_process.Process(live, each) for each in _process.listed(answer, ended=ended)]

    def process(self, process_id: int | str, /) -> _process.Process:
        """A spawned process, by its `id`. Its reads start at the oldest output that is kept."""
        live = self._live
        answer = _process.finding(live, process_id).make()
        return _process.Process(live, answer[0].check().result)

    def expose(self, port: int, timeout: Duration | None = None) -> str:
        """Wait for something to listen on the port (30 s), and give "http://127.0.0.1:PORT", which leads to it."""
        return self._live.url_of(self._live.on_port("expose", port, timeout).make()[0])

    def unexpose(self, port: int) -> None:
        """End the port's URL, and its connections."""
        _live.check_closed(self._live.on_port("unexpose", port).make()[0])

    def snapshot(self) -> _live.Snapshot:
        """Save the memory and the scratch files."""
        return _live.snapshot_of(self._live.call("snapshot").make())

    def restore(self, snapshot: _live.Snapshot) -> list[str]:
        """Go back to a snapshot of this sandbox or of a copy, even after the state was lost.

        It gives, and warns of, the `rw` mounts, which cannot be restored.
        """
        return _review.not_restored(self._live.restoring(snapshot).make()[0])

    def restart(self) -> None:
        """Start a new interpreter, as after the state was lost. Files and spawned processes stay. Not on wasm."""
        self._live.call("restart").make()[0].check()

    def fork(self) -> Self:
        """A live copy with its own memory and scratch files, and the same tools and grants."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _live=self._live.copy(self._live.call("fork").make()))
        return copy

    def changes(self) -> list[_review.Change]:
        """What differs from the host's folders, in the review mounts."""
        return _review.changes_in(self._live.call("changes").make()[0])

    def diff(self, paths: Path | Iterable[Path] | None = None) -> str:
        """Those changes, or the ones at `paths`, as a patch that `git apply` takes."""
        return str(_review.reviewing(self._live, "diff", paths).make()[0].check().result)

    def apply(self, paths: Path | Iterable[Path] | None = None) -> list[_review.Change]:
        """Write them to the host, and give those that were written. One with a caution must be named in `paths`."""
        return _review.changes_in(_review.reviewing(self._live, "apply", paths).make()[0])

    def discard(self, paths: Path | Iterable[Path] | None = None) -> list[_review.Change]:
        """Make them as the host has them, and give those that were discarded."""
        return _review.changes_in(_review.reviewing(self._live, "discard", paths).make()[0])

    def pause(self) -> Envelope:
        """Stop a persistent sandbox and keep it, for attach() to go on with."""
        return self._live.closed(self._live.call("pause").make()[0].check())

    def delete(self) -> Envelope:
        """End it for good, persistent or not. Changes to review are still kept."""
        return self._live.closed(self._live.call("delete").make()[0], "deleted")

    def close(self) -> Envelope:
        """Wait for a call in progress, and end the sandbox, or pause a persistent one. Its copies go on."""
        return self._live.closed(self._live.closing().make()[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<cloche.Sandbox {self.id}>"
