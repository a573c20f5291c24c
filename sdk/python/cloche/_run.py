"""A run in a fresh sandbox."""

from __future__ import annotations

from cloche import _request
from cloche._call import Call, Policy, with_python
from cloche._envelope import RunError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing_extensions import Unpack

    from cloche._envelope import Envelope
    from cloche._fields import Content, Fields, Listener, Path, Tools


def _prepare(
    code: Content | None,
    fields: Fields,
    path: Path | None,
    tools: Tools | None,
    on_stdout: Listener | None,
    on_stderr: Listener | None,
) -> Call:
    policy = None if path is None and tools is None else Policy(path, tools)
    return Call("run", _request.write(with_python({"code": code, **fields})), policy, on_stdout, on_stderr)


def _refusal(error: RunError, fields: Fields) -> Envelope:
    error.envelope["id"] = fields.get("id")
    return error.envelope


def run(
    code: Content | None = None,
    *,
    tools: Tools | None = None,
    policy: Path | None = None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
    **fields: Unpack[Fields],
) -> Envelope:
    """Run code, or `file=`, in a fresh sandbox. A failure is returned, not raised: `check()` on the envelope raises.

    The other keywords are the request's fields, such as `language`, `input`, `timeout` (in seconds) and `ram`.
    `on_stdout` and `on_stderr` get text as it is printed.
    """
    try:
        call = _prepare(code, fields, policy, tools, on_stdout, on_stderr)
    except RunError as error:
        return _refusal(error, fields)
    return call.make()[0]


async def arun(
    code: Content | None = None,
    *,
    tools: Tools | None = None,
    policy: Path | None = None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
    **fields: Unpack[Fields],
) -> Envelope:
    """As run(). Async tools and the two callbacks run on this event loop, and cancelling the task cancels the run."""
    from cloche import _awaiting

    try:
        call = _prepare(code, fields, policy, tools, on_stdout, on_stderr)
    except RunError as error:
        return _refusal(error, fields)
    return (await _awaiting.make(call))[0]
