"""The SDK's methods, on a supervisor."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any, TypeVar

from cloche import _live, _request, _run, _sandbox, _values
from cloche._envelope import Record, RunError, blank
from cloche._exchange import Route, parse
from cloche._remote import Remote, read_envelope, read_sandbox, segment

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from typing_extensions import Self, Unpack

    from cloche import _async_sandbox
    from cloche._call import Call
    from cloche._envelope import Envelope
    from cloche._fields import Content, Duration, Fields, Listener, Path, Tools

_Result = TypeVar("_Result")


class SandboxEntry(Record):
    __slots__ = ()
    sandbox_id: str
    language: str
    engine: str
    state: str
    persistent: bool
    resumed: str | None
    idle_timeout_ms: int


class Plan(Record):
    __slots__ = ()
    plan_id: str
    digest: str
    expires_at: str
    state: str


class Token(Record):
    __slots__ = ()
    token: str
    token_id: str
    expires_at: str | None

    def __repr__(self) -> str:
        return f"<cloche token {self.token_id}>"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(repr(self))


class Client:
    """Runs code on a supervisor (`cloche serve`), within a token's policy. Any number of threads may share one.

    `url` is http://, https:// or the path of a socket. The defaults are CLOCHE_URL and CLOCHE_TOKEN.
    `tools` are functions of this process for the code to call, where the policy has `client_tools`.
    """

    __module__ = "cloche"

    def __init__(self, url: Path | None = None, token: str | None = None, *, tools: Tools | None = None) -> None:
        url = os.environ.get("CLOCHE_URL") if url is None else url
        token = os.environ.get("CLOCHE_TOKEN") if token is None else token
        if not url:
            raise ValueError("a Client needs the supervisor's URL: pass it, or set CLOCHE_URL")
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
            raise ValueError("a Client needs what `cloche token create` printed: pass token=, or set CLOCHE_TOKEN")
        self._remote = Remote(url, token.strip()).with_tools(tools)

    def _fetch(self, method: str, path: str, read: Callable[[bytes], _Result], body: bytes | None = None) -> _Result:
        outcome, product = self._remote.exchange(Route(method, path, lambda data: (blank(), read(data)), body)).make()
        outcome.check()
        result: _Result = product
        return result

    def _ask(self, method: str, path: str, read: Callable[[Any], _Result], body: bytes | None = None) -> _Result:
        return self._fetch(method, path, lambda data: read(parse(data)), body)

    def run(
        self,
        code: Content | None = None,
        *,
        tools: Tools | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **fields: Unpack[Fields],
    ) -> Envelope:
        """As cloche.run(). A refusal, and a supervisor that cannot be reached, are failed envelopes too."""
        try:
            call = _run.prepare(self._remote.with_tools(tools), code, fields, on_stdout, on_stderr)
        except RunError as error:
            return _run.refusal(error, fields)
        return call.make()[0]

    async def arun(
        self,
        code: Content | None = None,
        *,
        tools: Tools | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **fields: Unpack[Fields],
    ) -> Envelope:
        """As run(). Cancelling the task cancels the run."""
        from cloche import _awaiting

        try:
            call = _run.prepare(self._remote.with_tools(tools), code, fields, on_stdout, on_stderr)
        except RunError as error:
            return _run.refusal(error, fields)
        return (await _awaiting.make(call))[0]

    def _wait_for(self, remote: Remote, opening: Call) -> _sandbox.Sandbox:
        return object.__new__(_sandbox.Sandbox)._begin(remote, opening)

    def _await(self, remote: Remote, opening: Call) -> _async_sandbox.AsyncSandbox:
        from cloche import _async_sandbox

        return object.__new__(_async_sandbox.AsyncSandbox)._begin(remote, opening)

    def _attaching(self, sandbox_id: str) -> Call:
        return self._remote.exchange(Route("POST", f"sandboxes/{segment(sandbox_id)}/attach", read_sandbox))

    def Sandbox(
        self, *, tools: Tools | None = None, idle_timeout: Duration | None = None, **fields: Unpack[Fields]
    ) -> _sandbox.Sandbox:
        """As cloche.Sandbox, but it outlasts this process: it ends with close(), or after `idle_timeout`."""
        remote = self._remote.with_tools(tools)
        return self._wait_for(remote, _live.opening(remote, idle_timeout, fields))

    def AsyncSandbox(
        self, *, tools: Tools | None = None, idle_timeout: Duration | None = None, **fields: Unpack[Fields]
    ) -> _async_sandbox.AsyncSandbox:
        """As Sandbox(), to await."""
        remote = self._remote.with_tools(tools)
        return self._await(remote, _live.opening(remote, idle_timeout, fields))

    def attach(self, sandbox_id: str, *, tools: Tools | None = None) -> _sandbox.Sandbox:
        """The live sandbox with this id. A persistent one is resumed, if it is paused."""
        return self._wait_for(self._remote.with_tools(tools), self._attaching(sandbox_id))

    def aattach(self, sandbox_id: str, *, tools: Tools | None = None) -> _async_sandbox.AsyncSandbox:
        """As attach(), to await."""
        return self._await(self._remote.with_tools(tools), self._attaching(sandbox_id))

    def list_sandboxes(self) -> list[SandboxEntry]:
        return self._ask("GET", "sandboxes", lambda answer: list(map(SandboxEntry, answer["sandboxes"])))

    def plan(self, code: Content | None = None, **fields: Unpack[Fields]) -> Plan:
        """Freeze a request, for a person to approve."""
        request = self._remote.write({"code": code, **fields}, is_fresh=True)
        return self._ask("POST", "plans", lambda answer: Plan({"state": "pending", **answer}), request)

    def get_plan(self, plan_id: str) -> Plan:
        return self._ask("GET", f"plans/{segment(plan_id)}", Plan)

    def attempt(
        self, plan_id: str, *, on_stdout: Listener | None = None, on_stderr: Listener | None = None
    ) -> Envelope:
        """Run a plan, once. It is `denied` until approved, and asking again gives the same envelope."""
        try:
            call = self._remote.exchange(Route("POST", f"plans/{segment(plan_id)}/attempt", read_envelope))
        except RunError as error:
            return error.envelope
        call.listeners = (on_stdout, on_stderr)
        return call.make()[0]

    def get_run(self, run_id: str) -> Envelope:
        """The envelope of a past run, whatever its outcome. RunError tells why there is none."""
        return self._fetch("GET", f"runs/{segment(run_id)}", lambda body: read_envelope(body)[0])

    def get_receipt(self, run_id: str) -> dict[str, Any]:
        """A past run's signed receipt. As JSON, it is what `cloche verify` takes."""
        return self._ask("GET", f"runs/{segment(run_id)}/receipt", dict)

    def create_token(
        self, policy: Mapping[str, Any] | None = None, *, name: str | None = None, expires_in: Duration | None = None
    ) -> Token:
        """A child of this client's token. `policy` has a policy file's keys, and may only narrow."""
        members = {"policy": policy or {}, "name": name, "expires_in": expires_in}
        writers = {"policy": lambda keys: _request.write(keys).decode(), "expires_in": _request.write_duration}
        body = _values.write_object({key: value for key, value in members.items() if value is not None}, writers)
        return self._ask("POST", "tokens", Token, _values.to_utf8(body))

    def revoke_token(self, token_id: str) -> int:
        """Revoke this client's token or a descendant, with all beneath it, and give how many that was."""
        return self._ask("DELETE", f"tokens/{segment(token_id)}", lambda answer: int(answer["revoked"]))

    def close(self) -> None:
        """Close the idle connections, and the URLs that expose() gave. Sandboxes go on."""
        self._remote.stop_forwarding("sandboxes")
        self._remote.connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<cloche.Client {self._remote.connections.url}>"
