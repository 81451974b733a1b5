"""The HTTP client that the `openai` SDK is given, unless the user brings one.

httpx picks the proxy and the certificates, and aiohttp carries the bytes: httpx's own transport
costs several times as much for each delta, and its pool slows down with every open stream.
"""

from __future__ import annotations

import asyncio
import io
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
import httpx2
from yarl import URL

Resend = Callable[[bytes], Awaitable[httpx2.Response]]

READ_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, httpx2.RequestError, OSError)

_KEEP_ALIVE_SECONDS = 4
"""Under the five after which uvicorn, and so vLLM, closes an idle connection."""
_LARGE_BODY = 2**20
"""aiohttp writes bytes in one go, and wants a stream for more than this."""
_NO_TIMEOUT = aiohttp.ClientTimeout()
_BODY, _RESEND = "rejoinder.body", "rejoinder.resend"
"""Extensions of a response."""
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


def resender_of(response: httpx2.Response) -> Resend | None:
    """A function that posts another body to the same URL, with the same headers."""
    return response.extensions.get(_RESEND)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext, proxy: URL | None = None) -> None:
        self._tls, self._proxy = tls, proxy

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = URL(str(request.url), encoded=True).with_user(None)
        headers = [pair for pair in request.headers.multi_items() if pair[0] != "content-length"]
        timeout = request.extensions.get("timeout", {}).get("read")
        send = partial(self._send, request.method, url, headers, timeout)
        response = await send(await request.aread())
        response.extensions[_RESEND] = send
        return response

    async def _send(
        self,
        method: str,
        url: URL,
        headers: list[tuple[str, str]],
        timeout: float | None,
        body: bytes,
    ) -> httpx2.Response:
        session = await _session()
        try:
            async with asyncio.timeout(timeout):
                response = await session.request(
                    method,
                    url,
                    headers=headers,
                    data=body if len(body) < _LARGE_BODY else io.BytesIO(body),
                    allow_redirects=False,
                    proxy=self._proxy,
                    ssl=self._tls,
                )
        except TimeoutError as error:
            raise httpx2.ReadTimeout("It timed out before any response.") from error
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
