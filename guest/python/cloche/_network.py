"""Sends urllib through the host, and has a raw socket fail at once with the reason."""

import socket
import urllib.request
from typing import Any, NoReturn

from cloche import _calls


def _open(_handler: object, request: urllib.request.Request) -> Any:
    return _calls.call("http", method=request.get_method(), url=request.full_url)


def _refuse_socket(*_arguments: object, **_options: object) -> NoReturn:
    raise _calls.denied("the sandbox has no network, so it cannot open a socket", "pass data as input or files")


def install() -> None:
    # Without the ssl module, urllib has no handler for HTTPS to replace.
    for method in ("http_open", "https_open"):
        setattr(urllib.request.HTTPHandler, method, _open)
    urllib.request.HTTPHandler.https_request = urllib.request.HTTPHandler.http_request  # type: ignore[attr-defined]
    for function in ("getaddrinfo", "gethostbyname", "create_connection"):
        setattr(socket, function, _refuse_socket)
    socket.socket.__init__ = _refuse_socket  # type: ignore[method-assign]
