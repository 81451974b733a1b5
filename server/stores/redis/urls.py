"""Redis URLs: those of the `redis` package, and the same with several hosts.

No error quotes one: in a malformed URL, any part may be a piece of the password.
"""

from __future__ import annotations

import re
import ssl
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, cast
from urllib.parse import unquote

from redis.asyncio.connection import parse_url

Mode = Literal["standalone", "sentinel", "cluster"]

_HOST = re.compile(
    r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)?))(?::([0-9]{0,5}))?", re.ASCII
)
_ESCAPE = "In a password, write / ? # @ & as %2F %3F %23 %40 %26."

_OPTIONS = ("db", "username", "password", "client_name")
_SOCKET_OPTIONS = ("socket_connect_timeout", "socket_keepalive", "socket_read_size")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_OPTIONS = (
    *("ssl_ca_certs", "ssl_ca_data", "ssl_ca_path", "ssl_certfile", "ssl_keyfile", "ssl_password"),
    *("ssl_cert_reqs", "ssl_check_hostname", "ssl_min_version", "ssl_ciphers"),
    *("ssl_include_verify_flags", "ssl_exclude_verify_flags"),
)
# A URL that other programs share may hold these. The store's guarantees rest on its own choices.
_OVERRULED_OPTIONS = (
    *("socket_timeout", "retry_on_timeout", "retry_on_error", "health_check_interval"),
    *("max_connections", "timeout", "protocol", "legacy_responses"),
    *("decode_responses", "encoding", "encoding_errors", "lib_name", "lib_version"),
)
# The package reads + as a space. In a file's path or a Sentinel's password it is a plus.
_KEEPS_PLUS = ("sentinel_", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class Address(NamedTuple):
    host: str
    port: int
    """0 if `host` is the path of a Unix socket."""

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Login:
    username: str = ""
    password: str = field(default="", repr=False)


@dataclass(frozen=True)
class RedisURL:
    mode: Mode
    addresses: list[Address]
    login: Login
    db: int
    tls: ssl.SSLContext | None
    service: str
    sentinel_login: Login
    client_name: str
    socket_options: dict[str, Any]


def parse_redis_url(scheme: str, rest: str) -> RedisURL:
    """`rest` is what follows `://`."""
    protocol, _, kind = scheme.partition("+")
    mode, secure = cast(Mode, kind or "standalone"), protocol == "rediss"
    location, _, query = rest.partition("?")
    authority, _, path = location.partition("/")
    userinfo, _, hosts = authority.rpartition("@")
    if "#" in rest or ("@" in path and protocol != "unix") or "@" in query.partition("=")[0]:
        raise ValueError(f"The store URL has a misplaced # or @. {_ESCAPE}")

    service = ""
    if protocol == "unix":
        if not path:
            raise ValueError("The store URL names no socket; write unix:///PATH.")
        addresses, path = [Address(f"/{unquote(path)}", 0)], ""
    else:
        addresses = [_address(host, mode) for host in hosts.split(",")]
    if mode == "standalone" and len(addresses) > 1:
        raise ValueError(
            "The store URL names several hosts; use redis+sentinel:// or redis+cluster://."
        )
    if mode == "sentinel":
        service, _, path = path.partition("/")
        if not service:
            raise ValueError(
                "The store URL names no Sentinel service; write redis+sentinel://HOST:PORT/SERVICE."
            )
    if not re.fullmatch(r"[0-9]{0,9}/?", path):
        raise ValueError("The store URL's database must be a number, as in redis://HOST:6379/0.")

    options = _options(query, mode, secure=secure)
    db = options.get("db", int(path.rstrip("/") or 0))
    if db and mode == "cluster":
        raise ValueError("The store URL names a database, but a Cluster has only database 0.")
    return RedisURL(
        mode,
        addresses,
        _login(userinfo, options),
        db,
        _tls(options) if secure else None,
        unquote(service),
        Login(options.get("sentinel_username", ""), options.get("sentinel_password", "")),
        options.get("client_name", "rejoinder"),
        {name: options[name] for name in _SOCKET_OPTIONS if name in options},
    )


def _address(text: str, mode: Mode) -> Address:
    match = _HOST.fullmatch(text)
    if match and (text or mode == "standalone"):
        port = int(match[3] or (26379 if mode == "sentinel" else 6379))
        if 0 < port < 65536:
            return Address(match[1] or match[2] or "localhost", port)
    raise ValueError("The store URL needs HOST or HOST:PORT, with a port from 1 to 65535.")


def _login(userinfo: str, options: dict[str, Any]) -> Login:
    username, colon, password = userinfo.partition(":")
    if not colon and "password" not in options:  # as redis-cli reads it
        username, password = "", username
    return Login(
        unquote(username) or options.get("username", ""),
        unquote(password) or options.get("password", ""),
    )


def _options(query: str, mode: Mode, *, secure: bool) -> dict[str, Any]:
    pairs = []
    for pair in filter(None, query.split("&")):
        name = pair.partition("=")[0]
        if name in _TLS_OPTIONS and not secure:
            raise ValueError(f"The store URL has {name} but no TLS; start it with rediss.")
        if name in _SENTINEL_OPTIONS and mode != "sentinel":
            raise ValueError(f"The store URL has {name}, which is for redis+sentinel:// only.")
        known = (*_OPTIONS, *_SOCKET_OPTIONS, *_TLS_OPTIONS, *_SENTINEL_OPTIONS)
        if name in known:
            pairs.append(pair.replace("+", "%2B") if name.startswith(_KEEPS_PLUS) else pair)
        elif name not in _OVERRULED_OPTIONS:
            raise ValueError(
                f"The store URL has an unknown option; the options are {', '.join(known)}."
            )
    try:
        return dict(parse_url(f"redis://?{'&'.join(pairs)}"))
    except ValueError as error:  # It names the option, and not its value.
        raise ValueError(f"The store URL cannot be used. {error}") from None


def _tls(options: dict[str, Any]) -> ssl.SSLContext:
    """The package's own context would trust the system's authorities besides the URL's."""
    verify = options.get("ssl_cert_reqs", "required").lower()
    if verify not in ("required", "optional", "none"):
        raise ValueError("The store URL's ssl_cert_reqs must be required or none.")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise ValueError("The store URL has ssl_keyfile, so it needs ssl_certfile too.")
    given = {name.removeprefix("ssl_"): value for name, value in options.items()}.get
    loading = "ssl_ca_certs"
    try:
        context = ssl.create_default_context(
            cafile=given("ca_certs"), capath=given("ca_path"), cadata=given("ca_data")
        )
        if certificate := given("certfile"):
            loading = "ssl_certfile and ssl_keyfile"
            context.load_cert_chain(certificate, given("keyfile"), options.get("ssl_password", ""))
        loading = "ssl_ciphers or ssl_min_version"
        if ciphers := given("ciphers"):
            context.set_ciphers(ciphers)
        context.minimum_version = given("min_version", context.minimum_version)
    except (OSError, ValueError) as error:
        raise ValueError(f"The store URL's {loading} cannot be loaded: {error}.") from None
    for flag in given("include_verify_flags", ()):
        context.verify_flags |= flag
    for flag in given("exclude_verify_flags", ()):
        context.verify_flags &= ~flag
    context.check_hostname = verify != "none" and given("check_hostname", True)
    context.verify_mode = ssl.CERT_NONE if verify == "none" else ssl.CERT_REQUIRED
    return context
