"""The web console: files that need no key, and that call the public API like any other client."""

from __future__ import annotations

import hashlib
from functools import cache
from importlib.resources import files

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' blob:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    # In another site's frame, a click meant for that site could land on "Approve".
    "frame-ancestors 'none'",
    # The browser itself then lets nothing but the sanitiser parse a string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types dompurify",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


def routes(*, needs_key: bool) -> list[BaseRoute]:
    """With `needs_key`, the page asks for a key before it makes a request that would fail."""

    async def page(request: Request) -> Response:
        # The page's URLs are relative, so its own must end with a slash. The gateway has tidied
        # `path`. A relative Location holds behind a proxy that rewrites the prefix.
        if name := (request.scope.get("raw_path") or b"").partition(b"?")[0].rpartition(b"/")[2]:
            return Response(status_code=307, headers={"location": f"./{name.decode('latin-1')}/"})
        html = _files()["index.html"].replace(b"{needs_key}", b"true" if needs_key else b"false")
        return _reply(request, html, "text/html")

    return [Route("/", page), Route("/console/{name}", _asset)]


async def _asset(request: Request) -> Response:
    name = request.path_params["name"]
    body, media_type = _files().get(name), _TYPES.get(name.rpartition(".")[2])
    if body is None or media_type is None:
        raise HTTPException(404)
    return _reply(request, body, media_type)


@cache
def _files() -> dict[str, bytes]:
    """Read once, so that no request's path ever reaches the file system."""
    folders = (files(__name__) / name for name in ("static", "vendor"))
    return {file.name: file.read_bytes() for folder in folders for file in folder.iterdir()}


def _reply(request: Request, body: bytes, media_type: str) -> Response:
    tag = f'"{hashlib.sha256(body).hexdigest()[:20]}"'
    headers = _HEADERS | {"etag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type=media_type)
