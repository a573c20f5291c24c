"""The caller's functions as tools of a run on a supervisor. Each call is an event, answered in a request of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cloche import _callbacks, _threads, _values
from cloche._envelope import blank
from cloche._exchange import MISREAD, Exchange, LostError, Route, parse

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cloche._tools import Tool

_MOST_RESULT = 16 << 20


def declare(request: bytes, tools: Sequence[Tool]) -> bytes:
    members = b",".join(_values.to_utf8(_values.write(tool.name)) + b":" + tool.settings() for tool in tools)
    return b'{"tools":{' + members + (b"}" if request == b"{}" else b"},") + request[1:]


class RemoteTools:
    def __init__(self, call: Exchange, tools: Sequence[Tool]) -> None:
        self.call, self.names = call, [tool.name for tool in tools]
        self.server = _callbacks.ToolServer(call, tools, self._answer)

    def take(self, event: bytes) -> None:
        try:
            asked = parse(event)
            index, call_id = self.names.index(asked["name"]), bytes.fromhex(asked["call_id"]).hex()
            arguments = _values.to_utf8(_values.write_plain(asked["arguments"]))
        except MISREAD:
            raise LostError("the stream is not a supervisor's") from None
        self.server.serve(index, call_id, arguments)

    def _answer(self, call_id: str, has_failed: bool, text: bytes) -> None:
        if len(text) > _MOST_RESULT and not has_failed:
            has_failed, text = True, b"its result is larger than the limit of 16 MB"
        if has_failed:
            body = _values.to_utf8(_values.write({"error": text[:4096].decode(errors="replace")}))
        else:
            body = b'{"result":' + text + b"}"
        # On a thread, since this may be an event loop's.
        _threads.start(lambda: self._send(call_id, body))

    def _send(self, call_id: str, body: bytes) -> None:
        """A call is answered only once, so a second try is safe. A kept connection may have been closed."""
        route = Route("POST", f"tool-calls/{call_id}", lambda _: (blank(), None), body)
        for may_reuse in (True, False):
            error = (
                Exchange(self.call.connections, self.call.authorization, route)
                .send(route, may_reuse=may_reuse)[0]
                .error
            )
            if not error or error.error_type not in ("unavailable", "busy"):
                return
