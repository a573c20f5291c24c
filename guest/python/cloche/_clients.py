"""Sends urllib3, requests and httpx through calls to the host. Each patch gets its module as that is imported."""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from cloche import _calls, _network
from cloche._http import Exchange


def patch_urllib3_connection(module: Any) -> None:
    _network.divert(module.HTTPConnection)
    if module.ssl:
        _network.divert(module.HTTPSConnection)
    else:
        module.HTTPSConnection = module.VerifiedHTTPSConnection = _network.without_tls(module.HTTPConnection)


def patch_urllib3_wait(module: Any) -> None:
    """A kept connection that is readable counts as dropped, so each request chooses its way afresh."""
    wait = module.wait_for_read

    def wait_for_read(sock: Any, timeout: float | None = None) -> Any:
        return isinstance(sock, _network.HostSocket) or wait(sock, timeout)

    module.wait_for_read = wait_for_read


def _httpx_exchange(request: Any) -> Exchange:
    headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers.raw]
    url = f"{request.url.scheme}://{request.url.netloc.decode()}{request.url.raw_path.decode()}"
    return Exchange(request.method, url, headers, request.extensions.get("timeout", {}).get("read"))


def _httpx_response(httpx: Any, request: Any, exchange: Exchange) -> Any:
    class Body(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __iter__(self) -> Iterator[bytes]:
            with _as_httpx_errors(httpx, request):
                yield from iter(exchange.read, b"")

        async def __aiter__(self) -> AsyncIterator[bytes]:
            with _as_httpx_errors(httpx, request):
                async for piece in exchange.read_async():
                    yield piece

        def close(self) -> None:
            exchange.close()

        async def aclose(self) -> None:
            exchange.close()

    head = exchange.head
    headers = [(name.encode(), value.encode()) for name, value in head["headers"]]
    extensions = {"http_version": b"HTTP/1.1", "reason_phrase": head["reason"].encode()}
    return httpx.Response(head["status"], headers=headers, stream=Body(), extensions=extensions)


@contextlib.contextmanager
def _as_httpx_errors(httpx: Any, request: Any) -> Iterator[None]:
    if request.url.scheme not in ("http", "https"):
        raise httpx.UnsupportedProtocol("the URL must start with http:// or https://")
    try:
        yield
    except TimeoutError as error:
        raise httpx.ReadTimeout(str(error)) from error
    except (OSError, _calls.ToolError) as error:
        raise httpx.ConnectError(str(error)) from error


def _defer_pool(transport_class: Any) -> None:
    """A transport's pool needs ssl and takes long to make, so it is made only for whatever uses it."""
    initialize = transport_class.__init__

    @functools.wraps(initialize)
    def remember(transport: Any, *arguments: Any, **options: Any) -> None:
        transport._settings = arguments, options

    def make_pool(transport: Any) -> Any:
        arguments, options = transport._settings
        initialize(transport, *arguments, **options)
        return transport._pool

    transport_class.__init__ = remember
    transport_class._pool = functools.cached_property(make_pool)
    transport_class._pool.__set_name__(transport_class, "_pool")


def _stays_here(transport: Any, request: Any) -> bool:
    port = request.url.port or (443 if request.url.scheme == "https" else 80)
    has_socket_file = hasattr(transport, "_settings") and transport._settings[1].get("uds")
    return has_socket_file or _network.is_served_here(request.url.host, port)


def patch_httpx(httpx: Any) -> None:
    blocking, awaiting = httpx.HTTPTransport, httpx.AsyncHTTPTransport
    handle, handle_async = blocking.handle_request, awaiting.handle_async_request

    def handle_request(transport: Any, request: Any) -> Any:
        if _stays_here(transport, request):
            return handle(transport, request)
        with _as_httpx_errors(httpx, request):
            exchange = _httpx_exchange(request)
            for part in request.stream:
                exchange.write(part)
            exchange.finish()
        return _httpx_response(httpx, request, exchange)

    async def handle_async_request(transport: Any, request: Any) -> Any:
        if _stays_here(transport, request):
            return await handle_async(transport, request)
        with _as_httpx_errors(httpx, request):
            exchange = _httpx_exchange(request)
            async for part in request.stream:
                await exchange.write_async(part)
            await exchange.finish_async()
        return _httpx_response(httpx, request, exchange)

    def close(transport: Any) -> None:
        if "_pool" in vars(transport):
            transport._pool.close()

    async def aclose(transport: Any) -> None:
        if "_pool" in vars(transport):
            await transport._pool.aclose()

    _defer_pool(blocking)
    _defer_pool(awaiting)
    blocking.handle_request, blocking.close = handle_request, close
    awaiting.handle_async_request, awaiting.aclose = handle_async_request, aclose
    # What they inherit only closes.
    del blocking.__enter__, blocking.__exit__, awaiting.__aenter__, awaiting.__aexit__
