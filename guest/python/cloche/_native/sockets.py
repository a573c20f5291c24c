"""A native guest reaches its hosts by its own sockets. All that is added here is the name of the error for a refusal,
and trust in the sandbox's certificate authority for code that names one of its own."""

from __future__ import annotations

import os

from cloche import _calls, _hooks, _patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def _name_refused_requests(client: Any) -> None:
    begin = client.HTTPResponse.begin

    def begin_unless_refused(response: Any) -> None:
        begin(response)
        if response.status == 403 and (hint := response.headers.get("Cloche-Denied")):
            raise _calls.denied(response.reason, hint)

    client.HTTPResponse.begin = begin_unless_refused


def _name_refused_connections(web: Any) -> None:
    do_open = web.AbstractHTTPHandler.do_open

    class Denied(_calls.Denied, web.URLError):  # type: ignore[misc]
        __module__ = "cloche"
        __str__ = OSError.__str__

    def open_unless_refused(handler: Any, connection: Any, request: Any, **options: Any) -> Any:
        try:
            return do_open(handler, connection, request, **options)
        except web.URLError as error:
            # A name that is allowed always resolves, and a connection that is allowed is always accepted.
            if not isinstance(error.reason, web.socket.gaierror | PermissionError | ConnectionRefusedError):
                raise
            reason = error.reason
        why = "nothing in the sandbox listens there, and " if isinstance(reason, ConnectionRefusedError) else ""
        refusal = Denied(f"the connection to {request.host} was refused: {why}it is not among the allowed hosts")
        refusal.hint, refusal.reason = f"allow it with --allow-host {request.host}", reason
        raise refusal

    web.AbstractHTTPHandler.do_open = open_unless_refused


def _add_authority(ssl: Any) -> None:
    load = ssl.SSLContext.load_verify_locations

    def load_verify_locations(context: Any, *arguments: Any, **options: Any) -> None:
        load(context, *arguments, **options)
        if os.path.exists(_AUTHORITIES):
            load(context, _AUTHORITIES)
        else:
            # A folder is searched at each handshake, and a later call may bring hosts.
            load(context, capath=os.path.dirname(_AUTHORITIES))

    ssl.SSLContext.load_verify_locations = load_verify_locations


def install() -> None:
    _hooks.when_imported("http.client", _name_refused_requests)
    _hooks.when_imported("urllib.request", _name_refused_connections)
    _hooks.when_imported("ssl", _add_authority)


def record_if_needed(source: bytes) -> None:
    """A task starts by running the top level again, which must not repeat its requests. Only calls can be replayed."""
    if b"task" in source and (b"cloche" in source or b"capsule" in source):
        _patches.send_http_as_calls()
