"""Which hosts a server answers to, and which web pages may call it."""

from __future__ import annotations

import re
from functools import lru_cache

from starlette.types import Scope

from ..errors import quote
from ..settings import Settings
from .auth import is_loopback

_IP_ADDRESS = re.compile(r"[\d.]+|.*:.*")


def _origin_refusal(headers: dict[bytes, bytes], allowed: set[str]) -> str | None:
    # Only the browser can set Sec-Fetch-Site, and it holds when a proxy has rewritten Host.
    if b"origin" not in headers or headers.get(b"sec-fetch-site") == b"same-origin":
        return None
    origin = headers[b"origin"].decode("latin-1").lower()
    if origin.partition("://")[2] == headers.get(b"host", b"").decode("latin-1").lower() != "":
        return None
    if origin in allowed or "*" in allowed:
        return None
    return (
        f"Pages from {quote(origin)} may not call this server. "
        "Add the origin to REJOINDER_CORS_ORIGINS."
    )


class NoForms:
    """With authentication, keeps another site's page from acting on its visitor's cookie.

    A browser asks the server's leave before it sends JSON or a DELETE there, but not before it
    opens a WebSocket, or posts a form or plain text. Each could hold an approval.
    """

    def __init__(self, settings: Settings) -> None:
        self._origins = set(settings.cors_origins)

    def refusal(self, scope: Scope, headers: dict[bytes, bytes]) -> str | None:
        if scope["type"] == "websocket":
            return _origin_refusal(headers, self._origins)
        if b"origin" not in headers or scope["method"] != "POST":
            return None
        media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        if media_type == b"application/json":
            return None
        return _origin_refusal(headers, self._origins)


class LocalOnly:
    """With no authentication, keeps out other machines and the pages in the operator's browser.

    A page can post to localhost directly, which its Origin gives away, or point its own name at
    127.0.0.1, which its Host does.
    """

    def __init__(self, settings: Settings) -> None:
        self._open = settings.allow_unauthenticated
        self._hosts = {_host_name(host) for host in settings.allowed_hosts}
        self._origins = set(settings.cors_origins)
        self._address_refusal = lru_cache(maxsize=64)(self._check_address)

    def refusal(self, scope: Scope, headers: dict[bytes, bytes]) -> str | None:
        server = scope.get("server")
        why = self._address_refusal(server[0] if server else "", headers.get(b"host", b""))
        return why or _origin_refusal(headers, self._origins)

    def _check_address(self, socket_address: str, host: bytes) -> str | None:
        local = is_loopback(socket_address)
        # An in-process test client gives a name here, and a Unix socket a path.
        if not (self._open or local) and _IP_ADDRESS.fullmatch(socket_address):
            return (
                "This server has no authentication, so it answers only on loopback. "
                "Set REJOINDER_API_KEYS, or REJOINDER_ALLOW_UNAUTHENTICATED=true."
            )
        if not self._hosts and (self._open or not local):
            return None
        name = _host_name(host.decode("latin-1"))
        if is_loopback(name) or name.endswith(".localhost") or not name:
            return None
        if any(_matches(name, allowed) for allowed in self._hosts):
            return None
        return (
            f"This server has no authentication, and does not answer to the host {quote(name)}. "
            "Add it to REJOINDER_ALLOWED_HOSTS, or set REJOINDER_API_KEYS."
        )


def _host_name(host: str) -> str:
    return re.sub(r":\d*$", "", host.lower()).rstrip(".")


def _matches(name: str, allowed: str) -> bool:
    return allowed in ("*", name) or (allowed.startswith("*.") and name.endswith(allowed[1:]))
