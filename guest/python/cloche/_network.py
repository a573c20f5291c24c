"""Sends http.client, and so urllib, through calls to the host. Each patch gets its module as that is imported."""

import errno
import io
import socket
import sys
import urllib.error
from typing import Any

from cloche._http import Exchange

_IS_WASM = sys.platform == "wasi"
_PORTS = {"http": 80, "https": 443}


class NetworkError(urllib.error.URLError, ConnectionError):
    """What both urllib and http.client are expected to raise."""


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


class _Response(io.RawIOBase):
    """As a server would have sent it. One without a length is in chunks, which libraries hand on as they come."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        head = exchange.head
        lines = [f"HTTP/1.1 {head['status']} {head['reason']}", *map(": ".join, head["headers"])]
        has_body = exchange.first or exchange.stream
        self.is_chunked = has_body and all(name.lower() != "content-length" for name, _ in head["headers"])
        lines += ["Transfer-Encoding: chunked", "", ""] if self.is_chunked else ["", ""]
        self.unread = memoryview("\r\n".join(lines).encode())

    def readable(self) -> bool:
        return True

    def readinto(self, room: Any) -> int:
        if not self.unread:
            piece = self.exchange.read()
            self.unread = memoryview(b"%x\r\n%b\r\n" % (len(piece), piece) if self.is_chunked else piece)
        count = min(len(room), len(self.unread))
        room[:count], self.unread = self.unread[:count], self.unread[count:]
        return count

    def close(self) -> None:
        super().close()
        self.exchange.close()


class HostSocket:
    """Takes a request as http.client writes it, and gives the response."""

    def __init__(self, origin: str, timeout: object) -> None:
        self.origin = origin
        self.timeout = timeout
        self.exchange: Exchange | None = None
        self.is_chunked = False
        self.unparsed = bytearray()

    def _begin(self, head: bytes) -> Exchange:
        first, *lines = head.decode("latin-1").split("\r\n")
        method, path, _ = first.split(" ")
        headers = [line.partition(":")[::2] for line in lines]
        self.is_chunked = any(name.lower() == "transfer-encoding" for name, _ in headers)
        # A whole URL is meant for a proxy, and the host is the only one that there is.
        url = path if path.startswith(("http://", "https://")) else f"{self.origin}/{path.removeprefix('/')}"
        return Exchange(method, url, headers, self.timeout)

    def _write_chunks(self, exchange: Exchange) -> None:
        while (start := self.unparsed.find(b"\r\n") + 2) > 2:
            end = start + int(self.unparsed[: start - 2], 16)
            if len(self.unparsed) < end + 2:
                return
            exchange.write(bytes(self.unparsed[start:end]))
            del self.unparsed[: end + 2]

    def sendall(self, data: bytes) -> None:
        if not self.exchange:
            head, has_ended, data = (bytes(self.unparsed) + data).partition(b"\r\n\r\n")
            self.unparsed = bytearray(b"" if has_ended else head)
            if not has_ended:
                return
            self.exchange = self._begin(head)
        if self.is_chunked:
            self.unparsed += memoryview(data)
            self._write_chunks(self.exchange)
        else:
            self.exchange.write(data)

    def settimeout(self, timeout: object) -> None:
        self.timeout = timeout

    def close(self) -> None:
        pass

    def makefile(self, mode: str) -> io.BufferedReader:
        exchange, self.exchange, self.unparsed = self.exchange, None, bytearray()
        if not exchange:
            raise NetworkError("no request has been sent")
        exchange.timeout = self.timeout
        exchange.finish()
        return io.BufferedReader(_Response(exchange), 65536)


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
    class HTTPSHandler(web.AbstractHTTPHandler):  # type: ignore[misc]
        https_request = web.AbstractHTTPHandler.do_request_

        def __init__(self, debuglevel: int = 0, context: object = None, check_hostname: object = None) -> None:
            super().__init__(debuglevel)

        def https_open(self, request: Any) -> Any:
            return self.do_open(web.http.client.HTTPSConnection, request)

    if not web._have_ssl:
        web.HTTPSHandler = HTTPSHandler
