"""The caller's side of a batch on Ray: cuts requests into chunks, bounds what is under way, and puts answers in order.

Each request is in exactly one place: unsent, in one task, or in a part that is answered. A task has one value however
often Ray has run it, so no answer is lost or doubled.
"""

from __future__ import annotations

import contextlib
import heapq
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError, RayTaskError

from cloche import __version__, _threads, _values
from cloche._envelope import RunError, failure
from cloche._exchange import Route
from cloche._ray_node import run_chunk
from cloche._remote import read_envelope

if TYPE_CHECKING:
    from concurrent.futures import Future

    from typing_extensions import Self

    from cloche._call import Call
    from cloche._client import Client

Source = Callable[[int, int, bool], "list[bytes] | None"]
"""Gives up to a count of requests, of about a size in all, or None at the end. If it may wait, it gives some."""

_MEGABYTE = 1 << 20
_CHUNK_SECONDS = 0.5
_MOST_CHUNKS_A_SECOND = 500
_MOST_IN_A_CHUNK = 4096
_CHUNK_BYTES = _MEGABYTE
_LEAST_WINDOW_BYTES = 64 * _MEGABYTE
_SUPERVISOR_CALLS = 16
_POLL_SECONDS = 0.02
_CENSUS_SECONDS = 2


@dataclass
class _Part:
    answers: list[bytes]
    size: int
    missing: int
    """How many the supervisor has yet to replace."""


def _cluster_failure(error: RayError) -> RunError:
    cause = error.cause if isinstance(error, RayTaskError) else error
    reason = (str(cause).strip() or type(cause).__name__).splitlines()[-1]
    hint = f"every node needs Linux, and cloche {__version__} in the Python that runs Ray"
    return RunError(failure("unavailable", f"Ray could not run a chunk of requests: {reason}", hint))


class Stream:
    """Yields lists of envelopes, as JSON. All its state belongs to the thread that iterates."""

    def __init__(self, source: Source, supervisor: Client | None, jobs: int | None) -> None:
        self.source: Source | None = source
        self.supervisor, self.jobs = supervisor, jobs
        self.events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.read = self.yielded = 0
        # Each by the index of its first request.
        self.unsent: list[tuple[int, list[bytes]]] = []
        self.tasks: dict[int, Any] = {}
        self.parts: dict[int, _Part] = {}
        self.held_bytes = 0
        self.referrals: deque[tuple[_Part, int, bytes]] = deque()
        self.calls: set[Call] = set()
        self.cpus, self.next_census = 1, 0.0
        self.chunk_length, self.recent_count, self.recent_seconds = 1, 0.0, 0.0

    def __enter__(self) -> Self:
        if not ray.is_initialized():
            ray.init()
        return self

    def __exit__(self, *exception: object) -> None:
        for call in self.calls:
            call.cancel()
        for task in self.tasks.values() if ray.is_initialized() else ():
            ray.cancel(task, recursive=False)

    def __iter__(self) -> Iterator[list[bytes]]:
        while self.source or self.yielded < self.read:
            is_starved = self._send()
            part = self.parts.get(self.yielded)
            if part and not part.missing:
                del self.parts[self.yielded]
                self.held_bytes -= part.size
                self.yielded += len(part.answers)
                yield part.answers
            elif self.yielded < self.read:
                with contextlib.suppress(queue.Empty):
                    self.events.get(timeout=_POLL_SECONDS if is_starved else _CENSUS_SECONDS)()
            while not self.events.empty():
                self.events.get()()

    @property
    def _chunk_seconds(self) -> float:
        return max(_CHUNK_SECONDS, self.cpus / _MOST_CHUNKS_A_SECOND)

    def _send(self) -> bool:
        """True if there is room, but the source has nothing yet."""
        if time.monotonic() > self.next_census:
            cpus = max(1, int(ray.cluster_resources().get("CPU", 0)))
            self.cpus, self.next_census = min(cpus, self.jobs or cpus), time.monotonic() + _CENSUS_SECONDS
        # One waits behind each that runs, which is also the demand that an autoscaler sees.
        while len(self.tasks) < min(2 * self.cpus, self.jobs or 2 * self.cpus):
            has_room = self.held_bytes < _LEAST_WINDOW_BYTES + self.cpus * _MEGABYTE and not self.referrals
            if self.unsent and (has_room or self.unsent[0][0] == self.yielded):
                start, lines = heapq.heappop(self.unsent)
                self._put_back(start, lines, self.chunk_length)
                self._submit(start, lines[: self.chunk_length])
            elif not has_room or not self.source:
                break
            elif (taken := self.source(self.chunk_length, _CHUNK_BYTES, self.yielded == self.read)) is None:
                self.source = None
            elif not taken:
                return True
            else:
                self._submit(self.read, taken)
                self.read += len(taken)
        return False

    def _put_back(self, start: int, lines: list[bytes], used: int) -> None:
        if used < len(lines):
            heapq.heappush(self.unsent, (start + used, lines[used:]))

    def _submit(self, start: int, lines: list[bytes]) -> None:
        task = self.tasks[start] = run_chunk.remote(__version__, b"\n".join(lines), 2 * self._chunk_seconds)
        task.future().add_done_callback(lambda done: self.events.put(partial(self._receive, start, lines, done)))

    def _receive(self, start: int, lines: list[bytes], done: Future[Any]) -> None:
        del self.tasks[start]
        try:
            reply = done.result()
        except RayError as error:
            raise _cluster_failure(error) from error
        answers, denied = reply.answers.split(b"\n"), reply.denied if self.supervisor else []
        part = self.parts[start] = _Part(answers, len(reply.answers), len(denied))
        self.held_bytes += part.size
        self._put_back(start, lines, len(answers))
        self.referrals.extend((part, index, lines[index]) for index in denied)
        self._refer()

        self.recent_count = 0.8 * self.recent_count + len(answers)
        self.recent_seconds = 0.8 * self.recent_seconds + reply.seconds
        fitting = int(self._chunk_seconds * self.recent_count / max(self.recent_seconds, 1e-6))
        self.chunk_length = max(1, min(fitting, 2 * self.chunk_length, _MOST_IN_A_CHUNK))

    def _refer(self) -> None:
        """From here and never from a node, so that Ray can neither send a request twice nor see the token."""
        while self.supervisor and self.referrals and len(self.calls) < _SUPERVISOR_CALLS:
            part, index, line = self.referrals.popleft()
            route = Route("POST", "runs", lambda body: (read_envelope(body)[0], body.strip()), line)
            call = self.supervisor._remote.exchange(route)
            self.calls.add(call)
            _threads.start(partial(self._ask, call, part, index))

    def _ask(self, call: Call, part: _Part, index: int) -> None:
        """On a thread of its own."""
        envelope, answer = call.make()
        if answer is None or b"\n" in answer:
            envelope["id"] = _values.parse(part.answers[index].decode())["id"]
            answer = _values.to_utf8(envelope.to_json())
        self.events.put(partial(self._replace, call, part, index, answer))

    def _replace(self, call: Call, part: _Part, index: int, answer: bytes) -> None:
        self.calls.remove(call)
        part.answers[index] = answer
        part.missing -= 1
        part.size += len(answer)
        self.held_bytes += len(answer)
        self._refer()
