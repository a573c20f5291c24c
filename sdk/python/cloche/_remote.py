"""Calls to a supervisor: the route of each operation, and its answer in the form that the library gives."""

from __future__ import annotations

import copy
import os
import re
import threading
from collections import deque
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from cloche import _envelope, _remote_files, _remote_processes, _remote_tools, _threads, _values
from cloche._call import Call, Transport
from cloche._connections import Connections
from cloche._envelope import Envelope, RunError, blank, failure
from cloche._exchange import Answer, Exchange, Route, parse

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cloche._binding import FileOperation, Operation
    from cloche._fields import Path, Tools
    from cloche._forwarding import Forwarder
    from cloche._tools import Tool

_EMBEDDED_ONLY = {
    "tools": "give them to the Client, to its run() or to its Sandbox(): a plan has only the policy's tools",
    "policy": "the token carries the policy: see `cloche token create --policy`",
    "on_approval": "a person approves with `cloche approve`, beside the supervisor",
}


def segment(name: object) -> str:
    """An id as part of a path. One that is refused is not shown, since it may be a token."""
    if isinstance(name, str) and re.fullmatch(r"[0-9a-fA-F-]{1,64}", name):
        return name
    raise RunError(failure("invalid_request", "the id is not one that a supervisor gives", "an id is hexadecimal"))


def read_envelope(body: bytes) -> Answer:
    return _envelope.read(body.decode()), None


def read_sandbox(body: bytes) -> Answer:
    sandbox, envelope = parse(body), blank()
    envelope.execution["engine"] = sandbox["engine"]
    envelope["result"] = {"resumed": sandbox["resumed"]} if sandbox.get("persistent") else None
    return envelope, quote(sandbox["sandbox_id"], safe="")


def _read_bytes(body: bytes) -> Answer:
    return blank(), body


def _read_listing(body: bytes) -> Answer:
    return Envelope(blank(), result=parse(body)["entries"]), None


def _read_result(body: bytes) -> Answer:
    return Envelope(blank(), result=parse(body)), None


class _Snapshot:
    def __init__(self, dropped: deque[tuple[int, str]], name: str) -> None:
        self.dropped, self.name, self.path = dropped, name, f"snapshots/{quote(name, safe='')}"
        self.process = os.getpid()

    def __del__(self) -> None:
        # The collector may run anywhere, so the next call frees it.
        self.dropped.append((self.process, self.path))


class Remote(Transport):
    def __init__(self, url: Path, token: str) -> None:
        self.connections = Connections(url)
        # In a closure, so that it is in nothing that a debugger or an error report prints.
        self.authorization = lambda: f"Bearer {token}"
        self.dropped: deque[tuple[int, str]] = deque()
        self._forwarders: dict[str, Forwarder] = {}
        self._forwarders_lock = threading.Lock()
        self.tools: list[Tool] = []

    def with_tools(self, tools: Tools | None) -> Remote:
        """The same supervisor and connections, with those tools in place of its own."""
        if tools is None:
            return self
        from cloche import _tools

        other = copy.copy(self)
        other.tools = _tools.collect(tools)
        return other

    def exchange(self, route: Route) -> Call:
        return Exchange(self.connections, self.authorization, route)

    def call(self, operation: Operation, text: bytes = b"", sandbox: Any = None, operand: Any = None) -> Call:
        if operation == "spawn" or operation.startswith("process"):
            return _remote_processes.ProcessCall(
                self.connections, self.authorization, operation, text, sandbox, operand
            )
        if self.tools and operation in ("run", "open", "live_run"):
            text = _remote_tools.declare(text, self.tools)
        return _Operation(self, operation, self._route(operation, text, f"sandboxes/{sandbox}", operand), operand)

    def file_call(
        self, operation: FileOperation, on: Any, path: bytes = b"", data: bytes = b"", number: int = 0
    ) -> Call:
        return _remote_files.call(self, operation, on, path, data, number)

    def release(self, file_or_watch: Any) -> None:
        file_or_watch.close()

    def sandbox_id(self, sandbox: Any) -> str:
        return str(sandbox)

    def local_url(self, sandbox: Any, exposed: Mapping[str, Any]) -> str:
        from cloche._forwarding import Forwarder

        path = f"sandboxes/{sandbox}/ports/{exposed['port']}"
        with self._forwarders_lock:
            if path not in self._forwarders or not self._forwarders[path].is_open:
                self._forwarders[path] = Forwarder(self.connections, self.authorization, path)
            return self._forwarders[path].url

    def stop_forwarding(self, path: str) -> None:
        """Close the listeners of the ports at or beneath that route."""
        with self._forwarders_lock:
            for each in [each for each in self._forwarders if f"{each}/".startswith(f"{path}/")]:
                self._forwarders.pop(each).close()

    def write(self, fields: Mapping[str, Any], *, is_fresh: bool) -> bytes:
        for name, hint in _EMBEDDED_ONLY.items():
            if fields.get(name) is not None:
                raise RunError(
                    failure(
                        "invalid_request",
                        f"a call to a supervisor takes no {name} here"
                        if name == "tools"
                        else f"a Client takes no {name}",
                        hint,
                    )
                )
        return super().write(fields, is_fresh=is_fresh)

    def _route(self, operation: Operation, text: bytes, sandbox: str, operand: Any) -> Route:
        def read_snapshot(body: bytes) -> Answer:
            return blank(), _Snapshot(self.dropped, parse(body)["snapshot_id"])

        def file() -> str:
            return f"{sandbox}/files/{quote(text, safe='')}"

        match operation:
            case "run":
                return Route("POST", "runs", read_envelope, text)
            case "open":
                return Route("POST", "sandboxes", read_sandbox, text)
            case "live_run":
                return Route("POST", f"{sandbox}/runs", read_envelope, text)
            case "exec":
                return Route("POST", f"{sandbox}/exec", read_envelope, text)
            case "write_file":
                return Route("PUT", file(), _read_bytes, operand, "application/octet-stream")
            case "read_file":
                return Route("GET", file(), _read_bytes)
            case "list_files":
                return Route("GET", f"{file()}?list=true", _read_listing)
            case "expose":
                return Route("POST", f"{sandbox}/ports", _read_result, text)
            case "unexpose":
                return Route("DELETE", f"{sandbox}/ports/{quote(str(parse(text).get('port')), safe='')}", _read_bytes)
            case "fork":
                return Route("POST", f"{sandbox}/fork", read_sandbox)
            case "snapshot":
                return Route("POST", f"{sandbox}/snapshot", read_snapshot)
            case "restore":
                if not isinstance(operand, _Snapshot):
                    raise TypeError("the snapshot is of a sandbox in this process, and not of one on a supervisor")
                body = _values.to_utf8(_values.write({"snapshot_id": operand.name}))
                return Route("POST", f"{sandbox}/restore", read_envelope, body)
            case "restart" | "pause" | "diff" | "apply" | "discard":
                return Route("POST", f"{sandbox}/{operation}", read_envelope, text or None)
            case "changes":
                return Route("GET", f"{sandbox}/changes", read_envelope)
            case "close" | "delete":
                return Route("DELETE", sandbox, read_envelope)
        raise ValueError(f"no operation is named {operation}")


class _Operation(Exchange):
    def __init__(self, owner: Remote, operation: Operation, route: Route, operand: object) -> None:
        super().__init__(owner.connections, owner.authorization, route)
        self.owner, self.dropped, self.operation = owner, owner.dropped, operation
        self.operand = operand  # a snapshot is not dropped before it is restored
        self._made: list[str] = []
        self._tools = owner.tools if operation in ("run", "live_run") else []

    def cancel(self) -> None:
        super().cancel()
        if closing := self._take_made():
            _threads.start(closing.make)

    def _take_made(self) -> Exchange | None:
        """The call that closes the new sandbox, whose id nobody gets if a cancellation crosses the answer."""
        try:
            route = Route("DELETE", f"sandboxes/{self._made.pop()}", _read_bytes)
        except IndexError:
            return None
        return Exchange(self.connections, self.authorization, route)

    def make(self) -> Answer:
        self._free_dropped()
        tools = _remote_tools.RemoteTools(self, self._tools) if self._tools else None
        self.on_tool = tools.take if tools else None
        try:
            envelope, product = super().make()
        finally:
            self.on_tool = None
            if tools:
                tools.server.finish()
        if self.operation in ("close", "delete", "unexpose"):
            self.owner.stop_forwarding(self.route.path)
        elif self.operation in ("restore", "pause") and not envelope.error:
            self.owner.stop_forwarding(self.route.path.rpartition("/")[0])
        if self.operation in ("open", "fork") and not envelope.error:
            self._made.append(product)
            if self.is_cancelled:
                if closing := self._take_made():
                    closing.make()
                return failure("cancelled", "the call was cancelled"), None
        if envelope.error and envelope.execution.run_id is None:
            self._translate(envelope, envelope.error)
        return envelope, product

    def _free_dropped(self) -> None:
        """One that cannot be freed goes with its sandboxes."""
        while True:
            try:
                process, path = self.dropped.pop()
            except IndexError:
                return
            if process != os.getpid():  # the parent of a fork may still want it
                continue
            error = self.send(Route("DELETE", path, _read_bytes))[0].error
            if error and error.error_type in ("unavailable", "cancelled"):
                return

    def _translate(self, envelope: Envelope, error: _envelope.Failure) -> None:
        if self.operation in ("run", "live_run") and self.route.body:
            envelope["id"] = _values.untag(parse(self.route.body).get("id"))
        if error.exception and self.operation in ("write_file", "read_file", "list_files"):
            error["error_type"] = "task_error"
        elif error.message.startswith("there is no change"):
            return
        elif error.error_type == "not_found" and self.operation not in ("run", "open", "restore"):
            error["error_type"] = "sandbox_gone"
