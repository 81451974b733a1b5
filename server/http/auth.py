"""Who is calling: by bearer key, by a gateway's word, or by the operator's own function."""

from __future__ import annotations

import hashlib
import hmac
import inspect
import ipaddress
import json
import re
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from rejoinder.engine import Caller

from ..errors import ApiError
from ..settings import Settings, SettingsError

Authenticate = Callable[[Request], Caller | Awaitable[Caller | None] | None]

_ANYONE = Caller()
_FORMS = "tenant:KEY, tenant/user:KEY or tenant/user/role+role:KEY"
_SECRET_HEADER = b"x-rejoinder-gateway-secret"


class Auth:
    """The configured methods, tried in turn: the gateway, the keys, then `authenticate`."""

    def __init__(self, settings: Settings, authenticate: Authenticate | None = None) -> None:
        self._keys = _load_keys(settings)
        secret = settings.gateway_secret
        self._secret = None if secret is None else _digest(secret.get_secret_value().encode())
        self._authenticate = authenticate
        self._is_async = inspect.iscoroutinefunction(authenticate)
        self._agents = settings.tenant_agents
        checks = bool(self._keys) or secret is not None or authenticate is not None
        self.by_foundry = settings.foundry and not checks
        """Foundry's gateway has authenticated the caller, and nothing here checks its word."""
        self.enabled = checks or self.by_foundry
        tenants = {caller.tenant for caller in self._keys.values()}
        has_one_tenant = len(tenants) == 1 and secret is None and authenticate is None
        self._metrics_tenant = settings.metrics_tenant or (min(tenants) if has_one_tenant else None)

    async def caller(self, request: Request) -> Caller:
        if not self.enabled:
            return _ANYONE
        if self.by_foundry:
            return _named_by_foundry(request)
        if self._secret is not None and (offered := _header(request, _SECRET_HEADER)):
            if not hmac.compare_digest(_digest(offered), self._secret):
                raise _refusal("X-Rejoinder-Gateway-Secret is not this server's gateway secret.")
            return _named_by_gateway(request)

        scheme, _, key = _header(request, b"authorization").partition(b" ")
        key = key.strip() if scheme.lower() == b"bearer" else b""
        # Only digests are compared, so the time taken says nothing of how much of a key is right.
        if key and (caller := self._keys.get(_digest(key))):
            return caller

        if self._authenticate is not None:
            if caller := await self._ask(self._authenticate, request):
                return caller
        elif not self._keys:
            raise _refusal("This server takes requests only through its gateway.")
        if key:
            raise _refusal("The API key is not valid.")
        raise _refusal("No valid credentials were sent. Send a key as 'Authorization: Bearer KEY'.")

    async def _ask(self, authenticate: Authenticate, request: Request) -> Caller | None:
        # A plain function may block, on a key server for instance, and that would lapse leases.
        if self._is_async:
            result = authenticate(request)
        else:
            result = await run_in_threadpool(authenticate, request)
        caller = await result if inspect.isawaitable(result) else result
        if caller is not None and not isinstance(caller, Caller):
            raise TypeError(f"authenticate must return a Caller or None, not {type(caller)}.")
        return caller

    def may_use(self, caller: Caller, agent_name: str) -> bool:
        allowed = self._agents.get(caller.tenant, self._agents.get("*"))
        return allowed is None or agent_name in allowed or "*" in allowed

    def sees_metrics(self, caller: Caller) -> bool:
        """The figures sum up all tenants, and name every agent."""
        if not self.enabled:
            return True
        if caller.user is not None and "operator" not in caller.roles:
            return False
        return caller.tenant == self._metrics_tenant


def check_listen_address(settings: Settings, auth_enabled: bool) -> None:
    """Refuse to offer a server without authentication to the network by accident."""
    if not (auth_enabled or settings.allow_unauthenticated or is_loopback(settings.host)):
        raise SettingsError(
            f"Anyone who can reach {settings.host} could read every conversation and approve every "
            "request. Set REJOINDER_API_KEYS, or pass --allow-unauthenticated."
        )


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _refusal(message: str) -> ApiError:
    return ApiError("invalid_api_key", message)


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _header(request: Request, name: bytes) -> bytes:
    values: list[bytes] = [value for key, value in request.scope["headers"] if key == name]
    if len(values) > 1:
        # A gateway that appends its header leaves the client's own in front of it.
        raise _refusal(f"The header {name.decode()} was sent more than once.")
    return values[0].strip() if values else b""


def _named_by_gateway(request: Request) -> Caller:
    try:
        tenant, user, roles = (
            _header(request, b"x-rejoinder-" + name).decode()
            for name in (b"tenant", b"user", b"roles")
        )
        return _identity(tenant, user, re.split(r"[,+]", roles))
    except ValueError as error:
        reason = "they are not UTF-8" if isinstance(error, UnicodeError) else error
        raise _refusal(f"The gateway's X-Rejoinder-* headers name no caller: {reason}.") from None


def _named_by_foundry(request: Request) -> Caller:
    """A request that names nobody is one more user, and never the whole tenant."""
    try:
        user = _header(request, b"x-agent-user-id").decode() or "(anonymous)"
        return _identity(_ANYONE.tenant, user, [])
    except ValueError:
        raise _refusal(
            "x-agent-user-id is not a printable name of at most 256 characters."
        ) from None


def _identity(tenant: str, user: str, roles: list[str]) -> Caller:
    roles = [role.strip() for role in roles if role.strip()]
    if not tenant:
        raise ValueError("the tenant is missing")
    if roles and not user:
        raise ValueError("roles need a user")
    if not all(name.isprintable() and len(name) <= 256 for name in (tenant, user, *roles)):
        raise ValueError("a name is longer than 256 characters or cannot be printed")
    return Caller(tenant, user or None, roles)


def _load_keys(settings: Settings) -> dict[bytes, Caller]:
    """Callers by the digest of their key. An error says where the entry is, never what it holds."""
    entries = [
        (f"Entry {number} of REJOINDER_API_KEYS", entry.get_secret_value(), _plain_key)
        for number, entry in enumerate(settings.api_keys, 1)
    ]
    if (path := settings.api_keys_file) is not None:
        lines = [(f"Line {number} of {path}", line, _hashed_key) for number, line in _lines(path)]
        if not lines:
            raise SettingsError(f"The keys file {path} has no entries. Add one: {_FORMS}.")
        entries += lines

    keys: dict[bytes, Caller] = {}
    for where, entry, read_key in entries:
        try:
            who, colon, key = entry.partition(":")
            names = [name.strip() for name in who.split("/")]
            if not colon or len(names) > 3 or not all(names) or re.search(r"[\"']", names[0]):
                raise ValueError(f"it is not of the form {_FORMS}, without quotes")
            tenant, user, roles = (*names, "", "")[:3]
            caller = _identity(tenant, user, roles.split("+"))
            if keys.setdefault(read_key(key.strip()), caller) != caller:
                raise ValueError("an earlier entry gives the same key to another caller")
        except ValueError as error:
            raise SettingsError(f"{where} cannot be used: {error}.") from None
    return keys


def _plain_key(key: str) -> bytes:
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError("a key is ASCII with no spaces, and entries are separated by commas")
    return _digest(key.encode())


def _hashed_key(key: str) -> bytes:
    # sha256sum prints " -" after the digest.
    if not (match := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})(?:\s+\*?-)?", key.lower())):
        raise ValueError("the file holds each key's SHA-256 in hex (printf %s KEY | sha256sum)")
    return bytes.fromhex(match[1])


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise SettingsError(f"The keys file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"The keys file {path} is not UTF-8. Save it as that.") from None
    for number, line in enumerate(text.splitlines(), 1):
        if entry := re.sub(r"(^|\s)#.*", "", line).strip():
            yield number, entry
