"""Sends http.client, and so urllib, through the host. Each patch gets its module as that is imported."""

import errno
import io
import socket
import sys
import urllib.error
import urllib.parse
from collections.abc import Iterable
from typing import Any

from cloche import _calls

_CREDENTIALS = {"authorization", "cookie", "x-api-key", "api-key", "x-auth-token"}
_IS_WASM = sys.platform == "wasi"
_PORTS = {"http": 80, "https": 443}


class NetworkError(urllib.error.URLError, ConnectionError):
    """What both urllib and http.client are expected to raise."""


def request_head(method: str, url: str, headers: object, timeout: object) -> bytes:
    milliseconds = round(timeout * 1000) if isinstance(timeout, int | float) else None
    return _calls.head("http", method=method, url=url, headers=headers, timeout_ms=milliseconds)


def _origin(url: object) -> object:
    parts = urllib.parse.urlsplit(str(url))
    return parts.scheme, parts.netloc.rpartition("@")[2].lower().removesuffix(f":{_PORTS.get(parts.scheme)}")


def is_same_origin(url: object, other: object) -> bool:
    return _origin(url) == _origin(other)


def credentials_in(headers: Iterable[tuple[Any, Any]]) -> list[Any]:
    """The names of the headers that must not follow a redirect to another origin."""
    return [
        name
        for name, value in headers
        if (name.decode("latin-1") if isinstance(name, bytes) else name).lower() in _CREDENTIALS
        or "cloche-secret-" in str(value)
    ]


def _is_taken(address: str, port: int) -> bool:
    """Found by binding, since a connection would use up a server that takes only one."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def is_loopback(host: str) -> bool:
    is_numbered = host.startswith("127.") and host.replace(".", "").isdigit()
    return is_numbered or host in ("localhost", "::1", "::", "0.0.0.0")


def is_served_here(host: str, port: int) -> bool:
    """Whether this is a loopback port on which something in the sandbox listens."""
    if _IS_WASM or not 0 < port < 65536:
        return False
    host = host.lower().strip("[]")
    if host == "localhost":
        return _is_taken("127.0.0.1", port) or _is_taken("::1", port)
    return is_loopback(host) and _is_taken(host, port)


def _join_chunks(stream: io.BytesIO) -> bytes:
    body = bytearray()
    while size := int(stream.readline().strip() or b"0", 16):
        body += stream.read(size + 2)[:size]
    return bytes(body)


class HostSocket:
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
        # A whole URL is meant for a proxy, and the host is the only one that there is.
        url = path if path.startswith(("http://", "https://")) else f"{self.origin}/{path.removeprefix('/')}"
        members = request_head(method, url, headers, self.timeout)
        head, body = _calls.call(members, _join_chunks(request) if is_chunked else request.read())
        lines = [f"HTTP/1.1 {head['status']} {head['reason']}", *map(": ".join, head["headers"]), "", ""]
        return io.BytesIO("\r\n".join(lines).encode() + body)


def divert(connection_class: Any) -> None:
    """Have a class of http.client's, or one derived from it, connect to the host."""
    connect_directly = connection_class.connect

    def connect(connection: Any) -> None:
        if is_served_here(connection.host, connection.port):
            connect_directly(connection)
            return
        scheme = "https" if connection.default_port == _PORTS["https"] else "http"
        host, port = connection.host, connection.port
        if connection._tunnel_host:
            host, port = connection._tunnel_host, connection._tunnel_port
        host = f"[{host.strip('[]')}]" if ":" in host else host if host.isascii() else host.encode("idna").decode()
        connection.sock = HostSocket(f"{scheme}://{host}:{port}", connection.timeout)
        # The host does the TLS, and always checks certificates. urllib3 warns unless it is told so.
        connection.is_verified = True

    connection_class.connect = connect


def without_tls(base: Any) -> type:
    """A class for HTTPS where there is no ssl module. It takes the settings for TLS, and has no use for them."""

    class HTTPSConnection(base):  # type: ignore[misc]
        default_port = _PORTS["https"]

        def __init__(self, host: str, port: int | None = None, **options: Any) -> None:
            super().__init__(host, port, **{name: options[name] for name in options.keys() & {"timeout", "blocksize"}})

    return HTTPSConnection


def patch_http_client(client: Any) -> None:
    # The host may refuse as a response is being made, and that is then closed before it has a file.
    client.HTTPResponse.fp = None
    divert(client.HTTPConnection)
    if hasattr(client, "ssl"):
        divert(client.HTTPSConnection)
    else:
        client.HTTPSConnection = without_tls(client.HTTPConnection)


def patch_urllib(web: Any) -> None:
    redirect_anywhere = web.HTTPRedirectHandler.redirect_request

    def redirect_request(handler: Any, request: Any, *response: Any) -> Any:
        following = redirect_anywhere(handler, request, *response)
        if following and not is_same_origin(following.full_url, request.full_url):
            for name in credentials_in(following.header_items()):
                following.remove_header(name)
        return following

    class HTTPSHandler(web.AbstractHTTPHandler):  # type: ignore[misc]
        https_request = web.AbstractHTTPHandler.do_request_

        def __init__(self, debuglevel: int = 0, context: object = None, check_hostname: object = None) -> None:
            super().__init__(debuglevel)

        def https_open(self, request: Any) -> Any:
            return self.do_open(web.http.client.HTTPSConnection, request)

    web.HTTPRedirectHandler.redirect_request = redirect_request
    if not web._have_ssl:
        web.HTTPSHandler = HTTPSHandler
