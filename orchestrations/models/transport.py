"""The HTTP client that the `openai` SDK is given, unless the user brings one.

The SDK builds each request, signs it and repeats it, and httpx picks the proxy and the
certificates. aiohttp carries the bytes: httpx's own transport costs several times as much for
each delta, and its pool slows down with every open stream.
"""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
import httpx2
from yarl import URL

READ_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, httpx2.RequestError, OSError)

_KEEP_ALIVE_SECONDS = 4
"""Under the five after which uvicorn, and so vLLM, closes an idle connection."""
_NO_TIMEOUT = aiohttp.ClientTimeout()
_BODY = "rejoinder.body"
_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, object]] = {}


class HttpClient(httpx2.AsyncClient):
    """httpx calls these two to make its transports; the SDK's aiohttp client overrides them too."""

    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()
        super().__init__(follow_redirects=True, limits=httpx2.Limits(max_connections=None))

    def _init_transport(self, *args: Any, **options: Any) -> httpx2.AsyncBaseTransport:
        return _Transport(self._tls)

    def _init_proxy_transport(
        self, proxy: httpx2.Proxy, *args: Any, **options: Any
    ) -> httpx2.AsyncBaseTransport:
        if proxy.url.scheme != "http":  # aiohttp has no SOCKS.
            return super()._init_proxy_transport(proxy, *args, **options)
        address = URL(str(proxy.url))
        if proxy.auth:
            address = address.with_user(proxy.auth[0]).with_password(proxy.auth[1])
        return _Transport(self._tls, address)


def reader_of(response: httpx2.Response) -> Callable[[], Awaitable[bytes]]:
    """A function that gives the next bytes of a body, and none at its end."""
    body: aiohttp.StreamReader | None = response.extensions.get(_BODY)
    if body is None or "content-encoding" in response.headers:
        return partial(anext, response.aiter_bytes(), b"")
    return body.readany  # Past the four generators that httpx would pass each delta through.


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext, proxy: URL | None = None) -> None:
        self._tls, self._proxy = tls, proxy

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        session = await _session()
        timeout = request.extensions.get("timeout", {}).get("read")
        try:
            async with asyncio.timeout(timeout):
                response = await session.request(
                    request.method,
                    URL(str(request.url), encoded=True).with_user(None),
                    headers=request.headers.multi_items(),
                    data=await request.aread(),
                    allow_redirects=False,
                    proxy=self._proxy,
                    ssl=self._tls,
                )
        except TimeoutError as error:
            raise httpx2.ReadTimeout("No response came in time.") from error
        except READ_ERRORS as error:
            raise httpx2.ConnectError(_described(error)) from error
        return httpx2.Response(
            response.status,
            headers=response.raw_headers,
            stream=_Body(response, timeout),
            extensions={_BODY: response.content},
        )


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, timeout: float | None) -> None:
        self._response, self._timeout = response, timeout

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await asyncio.wait_for(self._response.content.readany(), self._timeout):
                yield chunk
        except READ_ERRORS as error:
            raise httpx2.ReadError(_described(error)) from error

    async def aclose(self) -> None:
        self._response.release()


def _described(error: Exception) -> str:
    """The text of a response's error holds its URL, which for a proxy holds the password."""
    if isinstance(error, aiohttp.ClientResponseError):
        return f"{error.status} {error.message}"
    return str(error) or type(error).__name__


async def _session() -> aiohttp.ClientSession:
    """This loop's one pool, with no cap on its connections."""
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        holder = _held_until_shutdown(loop)
        _sessions[loop] = await anext(holder), holder
    return _sessions[loop][0]


async def _held_until_shutdown(
    loop: asyncio.AbstractEventLoop,
) -> AsyncGenerator[aiohttp.ClientSession]:
    """A loop closes its generators as it shuts down, which is the only notice that it gives."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=_NO_TIMEOUT,
        auto_decompress=False,
    )
    try:
        yield session
    finally:
        del _sessions[loop]
        await session.close()
