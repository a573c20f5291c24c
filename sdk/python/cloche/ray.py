"""Many requests, on a Ray cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from cloche import _envelope, _request, _run
from cloche._client import Client
from cloche._envelope import Envelope, RunError, failure

try:
    from cloche._ray_node import STAND_IN
    from cloche._ray_stream import Stream
except ModuleNotFoundError as error:
    if error.name != "ray":
        raise
    raise ModuleNotFoundError("cloche.ray needs Ray: install cloche with its `ray` extra", name="ray") from None

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from cloche._fields import Fields

__all__ = ["map"]

_LOCAL_ONLY = {"policy", "tools", "on_approval"}


class _Requests:
    """One that cannot be written is refused here, and a stand-in keeps its place."""

    def __init__(self, requests: Iterable[Mapping[str, Any]], defaults: Fields) -> None:
        self.rest, self.defaults = iter(requests), defaults
        self.refusals: deque[Envelope | None] = deque()
        self.error: Exception | None = None

    def take(self, count: int, size: int, _may_wait: bool) -> list[bytes] | None:
        lines: list[bytes] = []
        try:
            while len(lines) < count and size > 0 and not self.error:
                lines.append(self._write(next(self.rest)))
                size -= len(lines[-1])
        except Exception as error:
            self.error = error  # raised after the answers to what came before
        return lines or None

    def _write(self, request: Mapping[str, Any]) -> bytes:
        fields: Any = dict(self.defaults)
        try:
            if not hasattr(request, "items"):
                message = f"a request must be a dict, not {type(request).__name__}"
                raise RunError(failure("invalid_request", message, 'write it as {"code": "1 + 1"}'))
            fields.update({str(name): value for name, value in request.items() if value is not None})
            line = _request.write(fields)
        except RunError as error:
            self.refusals.append(_run.refusal(error, fields))
            return STAND_IN
        self.refusals.append(None)
        return line


def _envelopes(requests: _Requests, supervisor: Client | None, jobs: int | None) -> Generator[Envelope, None, None]:
    with Stream(requests.take, supervisor, jobs) as stream:
        for answers in stream:
            for answer in answers:
                yield requests.refusals.popleft() or _envelope.read(answer.decode())
    if requests.error and not isinstance(requests.error, StopIteration):
        raise requests.error


def map(
    requests: Iterable[Mapping[str, Any]],
    *,
    supervisor: Client | None = None,
    jobs: int | None = None,
    **defaults: Unpack[Fields],
) -> Generator[Envelope, None, None]:
    """Run each request on the cluster, and yield one envelope for each, in order.

    A request is a dict of run()'s fields, and the other keywords are defaults for them. Requests are read only a
    bounded way ahead of the envelopes that are taken. Those that need a tool, a host or another grant go to
    `supervisor`, once, and are denied without one. `jobs` is the most that run at once. RunError means that the
    cluster has failed.
    """
    if isinstance(requests, (str, bytes, Mapping)):
        raise TypeError(f"map() takes an iterable of requests, not one {type(requests).__name__}")
    if names := _LOCAL_ONLY & defaults.keys():
        raise TypeError(f"map() takes no {min(names)}: pass supervisor=cloche.Client(...), whose token has the policy")
    if not isinstance(supervisor, Client | None):
        raise TypeError("supervisor must be a cloche.Client")
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise ValueError(f"jobs must be a whole number from 1, not {jobs!r}")
    return _envelopes(_Requests(requests, defaults), supervisor, jobs)
