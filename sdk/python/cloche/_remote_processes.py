"""Calls to a supervisor about spawned processes, with their answers in the form that the library gives."""

from __future__ import annotations

import binascii
import time
from typing import TYPE_CHECKING, Any

from cloche import _envelope
from cloche._envelope import Envelope, blank, failure
from cloche._exchange import Answer, Exchange, Route, parse

if TYPE_CHECKING:
    from collections.abc import Callable

    from cloche._connections import Connections

# A proxy ends a request that stays quiet for long, and a supervisor bounds a body.
_LONGEST_POLL_MS = 20_000
_LARGEST_WRITE = 512 * 1024
_STREAMS = {None: 0, "stdout": 1, "stderr": 2}


def _read_nothing(body: bytes) -> Answer:
    return blank(), None


def _read_description(body: bytes) -> Answer:
    return Envelope(blank(), result=parse(body)), None


def _read_descriptions(body: bytes) -> Answer:
    return Envelope(blank(), result=parse(body)["processes"]), None


def _read_output(body: bytes) -> Answer:
    if not body:
        return failure("timeout", "the process has written nothing more"), None
    chunk = parse(body)
    result = {"stream": _STREAMS[chunk["stream"]], "offset": chunk["offset"], "dropped": chunk["dropped"]}
    return Envelope(blank(), result=result), binascii.a2b_base64(chunk["data"])


def _read_end(body: bytes) -> Answer:
    return _envelope.read(body.decode()) if body else failure("timeout", "the process is still running"), None


class ProcessCall(Exchange):
    """`operand` is as the binding takes it."""

    def __init__(
        self,
        connections: Connections,
        authorization: Callable[[], str],
        operation: str,
        text: bytes,
        sandbox: str,
        operand: Any,
    ) -> None:
        process, first, second, data = operand or (0, 0, 0, b"")
        self.data: bytes = data
        every = f"sandboxes/{sandbox}/processes"
        one = f"{every}/{process}"
        routes = {
            "spawn": Route("POST", every, _read_description, text),
            "processes": Route("GET", every, _read_descriptions),
            "process": Route("GET", one, _read_description),
            "process_write": Route("POST", f"{one}/stdin", _read_nothing, b"", "application/octet-stream"),
            "process_close_stdin": Route("DELETE", f"{one}/stdin", _read_nothing),
            "process_read": Route("GET", f"{one}/output?offset={first}&timeout=", _read_output),
            "process_resize": Route(
                "POST", f"{one}/resize", _read_nothing, b'{"columns":%d,"rows":%d}' % (first, second)
            ),
            "process_kill": Route("POST", f"{one}/kill", _read_nothing, b'{"signal":%d}' % first),
            "process_wait": Route("GET", f"{one}/wait?timeout=", _read_end),
        }
        super().__init__(connections, authorization, routes[operation])
        self.timeout_ms = {"process_read": second, "process_wait": first}.get(operation)

    def make(self) -> Answer:
        try:
            if self.timeout_ms is not None:
                answer = self._poll(self.timeout_ms)
            else:
                answer = self._write() if self.data else self.send(self.route)
        finally:
            self.is_over = True
        error = answer[0].error
        if error and error.error_type == "not_found" and "no process" not in error.message:
            error["error_type"] = "sandbox_gone"
        return answer

    def _write(self) -> Answer:
        for start in range(0, len(self.data), _LARGEST_WRITE):
            answer = self.send(self.route._replace(body=self.data[start : start + _LARGEST_WRITE]))
            if answer[0].error:
                break
        return answer

    def _poll(self, timeout_ms: int) -> Answer:
        deadline = time.monotonic() * 1000 + timeout_ms if timeout_ms >= 0 else float("inf")
        while True:
            left = max(deadline - time.monotonic() * 1000, 0)
            answer = self.send(self.route._replace(path=f"{self.route.path}{min(left, _LONGEST_POLL_MS):.0f}ms"))
            error = answer[0].error
            if left <= _LONGEST_POLL_MS or not error or error.error_type != "timeout" or answer[0].execution.ended:
                return answer
