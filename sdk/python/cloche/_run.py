"""A run in a fresh sandbox."""

from __future__ import annotations

from cloche._embedded import Embedded
from cloche._envelope import RunError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing_extensions import Unpack

    from cloche._call import Call, Transport
    from cloche._envelope import Envelope
    from cloche._fields import Approve, Content, Fields, Listener, Path, Tools


def prepare(
    transport: Transport, code: Content | None, fields: Fields, on_stdout: Listener | None, on_stderr: Listener | None
) -> Call:
    call = transport.call("run", transport.write({"code": code, **fields}, is_fresh=True))
    call.listeners = (on_stdout, on_stderr)
    return call


def refusal(error: RunError, fields: Fields) -> Envelope:
    error.envelope["id"] = fields.get("id")
    return error.envelope


def run(
    code: Content | None = None,
    *,
    tools: Tools | None = None,
    policy: Path | None = None,
    on_approval: Approve | None = None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
    **fields: Unpack[Fields],
) -> Envelope:
    """Run code, or `file=`, in a fresh sandbox. A failure is returned, not raised: `check()` on the envelope raises.

    The other keywords are the request's fields, such as `language`, `input`, `timeout` (in seconds) and `ram`.
    `on_stdout` and `on_stderr` get text as it is printed. `on_approval` decides what would wait for a person.
    """
    try:
        call = prepare(Embedded(policy, tools, on_approval), code, fields, on_stdout, on_stderr)
    except RunError as error:
        return refusal(error, fields)
    return call.make()[0]


async def arun(
    code: Content | None = None,
    *,
    tools: Tools | None = None,
    policy: Path | None = None,
    on_approval: Approve | None = None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
    **fields: Unpack[Fields],
) -> Envelope:
    """As run(). Async tools and the callbacks run on this event loop, and cancelling the task cancels the run."""
    from cloche import _awaiting

    try:
        call = prepare(Embedded(policy, tools, on_approval), code, fields, on_stdout, on_stderr)
    except RunError as error:
        return refusal(error, fields)
    return (await _awaiting.make(call))[0]
