"""The answer to a run."""

from __future__ import annotations

from cloche import _values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Record(dict[str, "Any"]):
    """A dict whose keys are attributes too."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            try:
                return self[name]
            except KeyError:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}: it has {', '.join(self)}") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Failure(Record):
    __slots__ = ()
    error_type: str
    message: str
    exception: str | None
    line: int | None
    traceback: str | None
    hint: str | None


class Truncated(Record):
    __slots__ = ()
    stdout: int
    stderr: int


class Output(Record):
    __slots__ = ()
    mime: str
    data: str
    """Text for a text type, and otherwise base64."""


class FileEntry(Record):
    __slots__ = ()
    name: str
    type: str
    size: int
    mode: int
    modified: float
    """Seconds since 1970."""
    target: str | None


class FileEvent(Record):
    __slots__ = ()
    kind: str
    path: str


class OmittedFile(Record):
    __slots__ = ()
    name: str
    size: int


class Verdict(Record):
    __slots__ = ()
    id: str | float | bool
    passed: bool
    reason: str | None
    detail: str | None
    duration_ms: float
    cpu_ms: float


class Move(Record):
    """Why a run went to the process engine. It came `["from"]` wasm."""

    __slots__ = ()
    reason: str


class Execution(Record):
    __slots__ = ()
    run_id: str | None
    task_name: str
    language: str | None
    engine: str | None
    moved: Move | None
    isolation: list[str]
    duration_ms: float
    cpu_ms: float
    ram_used: int
    fuel_consumed: int | None
    limits: dict[str, str]
    ended: str | None
    state: str | None
    retries: int
    exit_code: int | None
    host_requests: list[dict[str, Any]]
    denials: list[dict[str, Any]]
    teardown: str | None
    changes: str | None


class Envelope(Record):
    """What came of a run, with its fields as attributes and as keys."""

    __slots__ = ()
    __module__ = "cloche"
    id: Any
    success: bool
    result: Any
    error: Failure | None
    stdout: str
    stderr: str
    truncated: Truncated | None
    outputs: list[Output]
    files: dict[str, str | bytes]
    files_omitted: list[OmittedFile]
    """Those that did not fit, or clashed with a name from `output/`."""
    tests: list[Verdict]
    """Only if the request had tests."""
    execution: Execution

    def check(self) -> Envelope:
        """Raise RunError if the run failed, and otherwise return this envelope."""
        if not self["success"]:
            raise RunError(self)
        return self

    def to_json(self) -> str:
        """The envelope as `cloche run --json` prints it, with tagged values."""
        return _values.write_object(self, {"files": _values.write_object})

    def __repr__(self) -> str:
        from cloche import _display

        return _display.summary(self)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        from cloche import _display

        return _display.page(self)


class RunError(Exception):
    """A failure, with the `envelope` that tells of it."""

    __module__ = "cloche"

    def __init__(self, envelope: Envelope) -> None:
        super().__init__(envelope)
        self.envelope = envelope

    def __str__(self) -> str:
        from cloche import _display

        return _display.explain(self.envelope)


def read(text: str) -> Envelope:
    envelope = Envelope(_values.parse(text))
    if '"$cloche"' in text:
        envelope["result"] = _values.untag(envelope["result"])
        envelope["files"] = {name: _values.untag(content) for name, content in envelope["files"].items()}
    if envelope["error"]:
        envelope["error"] = Failure(envelope["error"])
    if envelope["truncated"]:
        envelope["truncated"] = Truncated(envelope["truncated"])
    if envelope["outputs"]:
        envelope["outputs"] = list(map(Output, envelope["outputs"]))
    # An envelope that an earlier version stored has none.
    envelope["files_omitted"] = list(map(OmittedFile, envelope.get("files_omitted", ())))
    if "tests" in envelope:
        envelope["tests"] = list(map(Verdict, envelope["tests"]))
    execution = envelope["execution"] = Execution(envelope["execution"])
    execution["limits"] = Record(execution["limits"])
    if execution.get("moved"):
        execution["moved"] = Move(execution["moved"])
    if execution["host_requests"] or execution["denials"]:
        for name in ("host_requests", "denials"):
            execution[name] = list(map(Record, execution[name]))
    return envelope


def blank() -> Envelope:
    """The envelope of a call that succeeded and ran no code."""
    execution = Execution(run_id=None, task_name="main", language=None, engine=None, moved=None, isolation=[])
    execution.update(duration_ms=0.0, cpu_ms=0.0, ram_used=0, fuel_consumed=None, limits=Record(), ended=None)
    execution.update(state=None, retries=0, exit_code=None, host_requests=[], denials=[], teardown=None, changes=None)
    envelope = Envelope(id=None, success=True, result=None, error=None, stdout="", stderr="", truncated=None)
    envelope.update(outputs=[], files={}, files_omitted=[], execution=execution)
    return envelope


def failure(error_type: str, message: str, hint: str | None = None, exception: str | None = None) -> Envelope:
    """The envelope of a request that the library gave none for."""
    error = Failure(error_type=error_type, message=message, exception=exception, line=None, traceback=None, hint=hint)
    return Envelope(blank(), success=False, error=error)
