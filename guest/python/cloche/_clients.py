"""Sends urllib3, requests and httpx through the host. Each patch gets its module as that is imported."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from cloche import _calls, _network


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


def patch_urllib3_redirects(module: Any) -> None:
    open_anywhere = module.PoolManager.urlopen

    @functools.wraps(open_anywhere)
    def urlopen(manager: Any, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        # It follows a redirect by calling itself.
        history = getattr(options.get("retries"), "history", None)
        if history and options.get("headers") and not _network.is_same_origin(history[-1].url, url):
            headers = options["headers"] = options["headers"].copy()
            for name in _network.credentials_in(headers.items()):
                headers.pop(name, None)
        return open_anywhere(manager, method, url, *arguments, **options)

    module.PoolManager.urlopen = urlopen


def _leaves_origin(earlier: Any, request: Any) -> bool:
    """Strip a redirected request if it, or one before it, has gone to another origin."""
    if not hasattr(earlier, "_has_left_origin") and _network.is_same_origin(earlier.url, request.url):
        return False
    request._has_left_origin = True
    for name in _network.credentials_in(request.headers.items()):
        request.headers.pop(name, None)
    return True


def _cookies_with_domains(jar: Any) -> Any:
    """A cookie that was given as a plain name and value has no domain, and would be sent to any."""
    kept = sys.modules["http.cookiejar"].CookieJar()
    for cookie in jar:
        if cookie.domain:
            kept.set_cookie(cookie)
    return kept


def patch_requests(sessions: Any) -> None:
    rebuild = sessions.SessionRedirectMixin.rebuild_auth

    @functools.wraps(rebuild)
    def rebuild_auth(session: Any, prepared_request: Any, response: Any) -> None:
        if _leaves_origin(response.request, prepared_request):
            prepared_request.prepare_cookies(_cookies_with_domains(prepared_request._cookies))
        rebuild(session, prepared_request, response)

    sessions.SessionRedirectMixin.rebuild_auth = rebuild_auth


def _patch_httpx_redirects(httpx: Any) -> None:
    build = httpx._client.BaseClient._build_redirect_request

    def build_redirect_request(client: Any, request: Any, response: Any) -> Any:
        following = build(client, request, response)
        if _leaves_origin(request, following):
            httpx.Cookies(_cookies_with_domains(client.cookies.jar)).set_cookie_header(following)
        return following

    httpx._client.BaseClient._build_redirect_request = build_redirect_request


def _httpx_head(request: Any) -> bytes:
    headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers.raw]
    url = f"{request.url.scheme}://{request.url.netloc.decode()}{request.url.raw_path.decode()}"
    return _network.request_head(request.method, url, headers, request.extensions.get("timeout", {}).get("read"))


def _httpx_response(httpx: Any, head: dict[str, Any], body: bytes) -> Any:
    headers = [(name.encode(), value.encode()) for name, value in head["headers"]]
    extensions = {"http_version": b"HTTP/1.1", "reason_phrase": head["reason"].encode()}
    return httpx.Response(head["status"], headers=headers, stream=httpx.ByteStream(body), extensions=extensions)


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
        body = b"".join(request.stream)
        with _as_httpx_errors(httpx, request):
            return _httpx_response(httpx, *_calls.call(_httpx_head(request), body))

    async def handle_async_request(transport: Any, request: Any) -> Any:
        if _stays_here(transport, request):
            return await handle_async(transport, request)
        body = b"".join([part async for part in request.stream])
        with _as_httpx_errors(httpx, request):
            return _httpx_response(httpx, *await _calls.call_async(_httpx_head(request), body))

    def close(transport: Any) -> None:
        if "_pool" in vars(transport):
            transport._pool.close()

    async def aclose(transport: Any) -> None:
        if "_pool" in vars(transport):
            await transport._pool.aclose()

    _patch_httpx_redirects(httpx)
    _defer_pool(blocking)
    _defer_pool(awaiting)
    blocking.handle_request, blocking.close = handle_request, close
    awaiting.handle_async_request, awaiting.aclose = handle_async_request, aclose
    # What they inherit only closes.
    del blocking.__enter__, blocking.__exit__, awaiting.__aenter__, awaiting.__aexit__
