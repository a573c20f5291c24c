"""WASI has no sockets. One that leads outside is denied, as on every engine. One for its own use is a gap."""

import socket
from typing import Any, NoReturn

from cloche import _calls, _gap_watch, _network

_NO_SOCKETS = "the wasm engine has no sockets"
_HINT = "give the host with --allow-host, and use urllib.request or --engine process"


def _refuse(host: object) -> NoReturn:
    error = _calls.denied("the sandbox cannot open a socket", _HINT)
    is_own = host in (None, "", socket.gethostname()) or _network.is_loopback(str(host))
    raise _gap_watch.mark(error, _NO_SOCKETS) if is_own else error


def _serve(*_arguments: object, **_options: object) -> NoReturn:
    _refuse(None)


def _look_up(host: object = None, *_arguments: object, **_options: object) -> NoReturn:
    _refuse(host)


def _reach(*arguments: Any, **_options: object) -> NoReturn:
    """The address is the last argument of a socket's method, and the first of create_connection()."""
    address = arguments[-1] if isinstance(arguments[0], socket.socket) else arguments[0]
    _refuse(address[0] if isinstance(address, tuple) else None)


def _prepare(*_arguments: object, **_options: object) -> None:
    """Until it is given an address, it is not known which kind a socket is."""


def _create(self: Any, *_arguments: object, **_options: object) -> None:
    self._io_refs, self._closed = 0, False


def install() -> None:
    methods = {
        _create: "__init__",
        _prepare: "settimeout setblocking setsockopt",
        _reach: "connect connect_ex sendto",
        _serve: "bind listen accept getsockname getsockopt",
    }
    for method, names in methods.items():
        for name in names.split():
            setattr(socket.socket, name, method)
    vars(socket).update(getaddrinfo=_look_up, gethostbyname=_look_up, create_connection=_reach, socketpair=_serve)
