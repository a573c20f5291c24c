"""What runs on a node of a Ray cluster.

A chunk of requests is a task that holds one CPU, so Ray places it, counts it and runs it again if its node is lost. The
task only hands it to the node's one actor, whose threads share a warm runtime. Nothing here may have an effect.
"""

from __future__ import annotations

import functools
import math
import re
import sys
import time
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cloche import __version__, _library, _values
from cloche._envelope import Envelope, failure

STAND_IN = b"{}"
"""Keeps the place of a request that has been refused."""

_MOST_ANSWERED_BYTES = 4 << 20
_RETRIES = 8
_WRITABLE = ("rw", "read-write", "review")
_GRANT_HINT = "name a supervisor whose token grants it: --supervisor URL, or supervisor=cloche.Client(...)"
# Only lines that may have one of these fields are parsed. Both callers write the keys themselves, with no escapes.
_NOTABLE = re.compile(rb'"(?:file|allowed_hosts|allowed_files|trust_file|env_variables|default_python)"')


class Reply(NamedTuple):
    answers: bytes
    """A line for each of the chunk's first requests: one at least."""
    denied: list[int]
    """Which of them a supervisor could do more for."""
    seconds: float


class NodeClosingError(Exception):
    """The runtime is ending, so what it says is not the answer."""


def _is_writable(mount: Any) -> bool:
    mode = mount.get("mode") if isinstance(mount, dict) else str(mount).rpartition(":")[2]
    return str(mode).lower() in _WRITABLE


def _grant_in(fields: dict[str, Any]) -> str | None:
    """A field of the wrong type is left for the library to refuse."""
    if fields.get("allowed_hosts"):
        return "host"
    if fields.get("trust_file"):
        return "trust_file"
    if type(mounts := fields.get("allowed_files")) is list and any(map(_is_writable, mounts)):
        return "writable folder"
    if type(names := fields.get("env_variables")) is list and any("=" not in str(name) for name in names):
        return "variable without its value"
    return None


def _refuse(fields: dict[str, Any]) -> Envelope | None:
    if fields.get("file") is not None:
        message = "a request on Ray cannot name a file, which its node would not have"
        envelope = failure("invalid_request", message, "give its text as code, and modules as files")
    elif grant := _grant_in(fields):
        envelope = failure("denied", f"a Ray node grants no {grant}", _GRANT_HINT)
    else:
        return None
    envelope["id"] = None if isinstance(fields.get("id"), (dict, list)) else fields.get("id")
    return envelope


def _was_denied_a_call(answer: bytes) -> bool:
    denials = _values.parse(answer.decode())["execution"]["denials"]
    return any(denial["kind"] in ("tool", "http", "tcp") for denial in denials)


class Runtime:
    def __init__(self) -> None:
        _library.load()
        self.opening = _values.to_utf8(f'{{"default_python":{_values.write(sys.executable)},')

    def run(self, chunk: bytes, seconds: float) -> Reply:
        """Stops early once it has taken `seconds` or has much to say, so that the rest can be shared out again."""
        start = time.monotonic()
        lines, refusals = chunk.split(b"\n"), {}
        for index, line in enumerate(lines):
            fields = _values.parse(line.decode()) if _NOTABLE.search(line) else None
            if fields and (refusal := _refuse(fields)):
                lines[index], refusals[index] = STAND_IN, refusal
            elif line != STAND_IN and not (fields and "default_python" in fields):
                lines[index] = self.opening + line[1:]
        text = _library.binding.run_lines(b"\n".join(lines), seconds, _MOST_ANSWERED_BYTES)
        if text is None:
            raise NodeClosingError
        answers, denied = text.split(b"\n"), []
        for index, answer in enumerate(answers):
            if refusal := refusals.get(index):
                answers[index] = _values.to_utf8(refusal.to_json())
                if refusal["error"]["error_type"] == "denied":
                    denied.append(index)
            elif b'"denials":[],' not in answer[-64:] and _was_denied_a_call(answer):
                denied.append(index)
        return Reply(b"\n".join(answers) if refusals else text, denied, time.monotonic() - start)


@functools.cache
def _runtime() -> Any:
    """This node's actor for this job. It lasts as long as the worker that came first, which keeps its handle here."""
    context = ray.get_runtime_context()
    node = context.get_node_id()
    name = f"cloche-{context.get_job_id()}-{node}"
    try:
        return ray.get_actor(name)
    except ValueError:
        pass
    cpus = next(one["Resources"].get("CPU", 1) for one in ray.nodes() if one["NodeID"] == node)
    actor: Any = ray.remote(Runtime)
    return actor.options(
        name=name,
        get_if_exists=True,
        num_cpus=0,
        # The chunk of a task that was cancelled runs on for a moment beside the next.
        max_concurrency=2 * math.ceil(cpus),
        scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
    ).remote()


def _run_chunk(version: str, chunk: bytes, seconds: float) -> Reply:
    if version != __version__:
        raise RuntimeError(f"a node has cloche {__version__}, and the caller {version}")
    try:
        # ray.get() would give the task's CPU to another while it waits.
        reply: Reply = _runtime().run.remote(chunk, seconds).future().result()
    except RayActorError:
        _runtime.cache_clear()
        raise
    return reply


run_chunk: Any = ray.remote(num_cpus=1, max_retries=_RETRIES, retry_exceptions=[RayActorError, NodeClosingError])(
    _run_chunk
)
