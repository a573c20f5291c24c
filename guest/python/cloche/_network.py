"""Sends http.client, and so urllib, through the host. A raw socket fails at once, with the reason."""

import http.client
import io
import socket
import urllib.parse
import urllib.request
from typing import Any, NoReturn

from cloche import _calls

_CREDENTIALS = {"authorization", "cookie", "x-api-key", "api-key", "x-auth-token"}


def _join_chunks(stream: io.BytesIO) -> bytes:
    body = bytearray()
    while size := int(stream.readline().strip() or b"0", 16):
        body += stream.read(size + 2)[:size]
    return bytes(body)


class _HostSocket:
    """Takes one request as http.client writes it, and gives the response as a server would have."""

    def __init__(self, origin: str, timeout: object) -> None:
        self.origin = origin
        self.timeout = timeout
        self.sent = bytearray()

    def sendall(self, data: bytes) -> None:
        self.sent += memoryview(data)

    def settimeout(self, timeout: object) -> None:
        self.timeout = timeout

    def close(self) -> None:
        pass

    def makefile(self, mode: str) -> io.BytesIO:
        request, self.sent = io.BytesIO(self.sent), bytearray()
        method, path, _ = request.readline().decode("latin-1").split(" ")
        headers = [line.decode("latin-1").strip().partition(":")[::2] for line in iter(request.readline, b"\r\n")]
        is_chunked = any(name.lower() == "transfer-encoding" for name, _ in headers)
        timeout = round(self.timeout * 1000) if isinstance(self.timeout, int | float) else None
        url = self.origin + (path if path.startswith("/") else f"/{path}")
        members = _calls.head("http", method=method, url=url, headers=headers, timeout_ms=timeout)
        head, body = _calls.call(members, _join_chunks(request) if is_chunked else request.read())
        lines = [f"HTTP/1.1 {head['status']} {head['reason']}", *map(": ".join, head["headers"]), "", ""]
        return io.BytesIO("\r\n".join(lines).encode() + body)


def _connect(connection: Any) -> None:
    host = f"[{connection.host}]" if ":" in connection.host else connection.host
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    origin = f"{scheme}://{host if host.isascii() else host.encode('idna').decode()}:{connection.port}"
    connection.sock = _HostSocket(origin, connection.timeout)


class HTTPSConnection(http.client.HTTPConnection):
    """The host does the TLS, and always checks certificates."""

    default_port = http.client.HTTPS_PORT

    def __init__(self, *arguments: Any, context: object = None, **options: Any) -> None:
        super().__init__(*arguments, **options)


class HTTPSHandler(urllib.request.AbstractHTTPHandler):
    https_request = urllib.request.AbstractHTTPHandler.do_request_

    def __init__(self, debuglevel: int = 0, context: object = None, check_hostname: object = None) -> None:
        super().__init__(debuglevel)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(HTTPSConnection, request)


_redirect_anywhere = urllib.request.HTTPRedirectHandler.redirect_request


def _redirect(handler: Any, request: urllib.request.Request, *response: Any) -> urllib.request.Request | None:
    """urllib's own would take credentials along to another origin."""
    following = _redirect_anywhere(handler, request, *response)
    if following and urllib.parse.urlsplit(following.full_url)[:2] != urllib.parse.urlsplit(request.full_url)[:2]:
        for name, value in following.header_items():
            if name.lower() in _CREDENTIALS or "cloche-secret-" in str(value):
                following.remove_header(name)
    return following


def _refuse_socket(*_arguments: object, **_options: object) -> NoReturn:
    raise _calls.denied("the sandbox cannot open a socket", "use urllib.request, to a host given with --allow-host")


def install() -> None:
    replacements = [
        (http.client.HTTPConnection, "connect", _connect),
        (http.client, "HTTPSConnection", HTTPSConnection),
        (urllib.request, "HTTPSHandler", HTTPSHandler),
        (urllib.request.HTTPRedirectHandler, "redirect_request", _redirect),
        (socket.socket, "__init__", _refuse_socket),
        *((socket, name, _refuse_socket) for name in ("getaddrinfo", "gethostbyname", "create_connection")),
    ]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
