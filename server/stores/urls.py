"""Store URLs. No error quotes one: in a malformed URL, any part may be a piece of the password."""

from __future__ import annotations

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

Mode = Literal["standalone", "sentinel", "cluster"]

_MODES: dict[str, Mode] = {"": "standalone", "+sentinel": "sentinel", "+cluster": "cluster"}
_SCHEME = re.compile(r"redis(s?)(|\+sentinel|\+cluster)")
_HOST = re.compile(
    r"(?:\[([0-9A-Fa-f:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::([0-9]{1,5}))?", re.ASCII
)
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_cert_reqs",
    "ssl_check_hostname",
)
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_ESCAPE = "In a password, write / ? # @ & as %2F %3F %23 %40 %26."


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Login:
    username: str = ""
    password: str = field(default="", repr=False)


@dataclass(frozen=True)
class RedisURL:
    mode: Mode
    addresses: tuple[Address, ...]
    login: Login
    db: int
    tls: ssl.SSLContext | None
    service: str
    sentinel_login: Login


def redact(url: str) -> str:
    """`url` with its passwords replaced by `***`, for logs and messages."""
    if url.startswith("sqlite:"):
        return url
    url = re.sub(r"(?i)([?&]\w*password=)[^&]*", r"\1***", url)
    return re.sub(r"(?s)^([\w+]+:/+)?([^:@]*:)?.*@", r"\1\2***@", url)


def parse_url(url: str) -> Path | RedisURL:
    scheme, separator, rest = url.strip().partition("://")
    if separator and scheme.lower() == "sqlite":
        return _sqlite_path(rest)
    if separator and (match := _SCHEME.fullmatch(scheme.lower())):
        return _redis_url(rest, _MODES[match[2]], secure=bool(match[1]))
    raise ValueError(
        "The store URL must start with sqlite:///, redis://, redis+sentinel:// or "
        "redis+cluster:// (rediss for TLS)."
    )


def _sqlite_path(rest: str) -> Path:
    if not rest.startswith("/") or rest.endswith("/") or "?" in rest or rest == "/:memory:":
        raise ValueError(
            "The store URL must name a file, with no options: "
            "sqlite:///relative.db or sqlite:////absolute.db."
        )
    return Path(rest[1:]).absolute()


def _redis_url(rest: str, mode: Mode, *, secure: bool) -> RedisURL:
    location, _, query = rest.partition("?")
    authority, _, path = location.partition("/")
    if "#" in rest or "@" in path or "@" in query:
        raise ValueError(f"The store URL has a misplaced # or @. {_ESCAPE}")
    userinfo, _, hosts = authority.rpartition("@")
    username, colon, password = userinfo.partition(":")
    if not colon:
        username, password = "", username

    addresses = tuple(_address(host, mode) for host in hosts.split(","))
    if mode == "standalone" and len(addresses) > 1:
        raise ValueError(
            "The store URL names several hosts; use redis+sentinel:// or redis+cluster://."
        )

    service = ""
    if mode == "sentinel":
        service, _, path = path.partition("/")
        if not service:
            raise ValueError(
                "The store URL names no Sentinel service; write redis+sentinel://HOST:PORT/SERVICE."
            )
    if not re.fullmatch(r"[0-9]{0,9}", path):
        raise ValueError("The store URL's database must be a number, as in redis://HOST:6379/0.")
    db = int(path or 0)
    if db and mode == "cluster":
        raise ValueError("The store URL names a database, but a Cluster has only database 0.")

    options = _options(query, mode, secure=secure)
    return RedisURL(
        mode,
        addresses,
        Login(unquote(username), unquote(password)),
        db,
        _tls(options) if secure else None,
        unquote(service),
        Login(options.get("sentinel_username", ""), options.get("sentinel_password", "")),
    )


def _address(text: str, mode: Mode) -> Address:
    if match := _HOST.fullmatch(text):
        port = int(match[3] or (26379 if mode == "sentinel" else 6379))
        if 0 < port < 65536:
            return Address(match[1] or match[2], port)
    raise ValueError("The store URL needs HOST or HOST:PORT, with a port from 1 to 65535.")


def _options(query: str, mode: Mode, *, secure: bool) -> dict[str, str]:
    options = {}
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name in _TLS_OPTIONS and not secure:
            raise ValueError(f"The store URL has {name} but no TLS; start it with rediss.")
        if name in _SENTINEL_OPTIONS and mode != "sentinel":
            raise ValueError(f"The store URL has {name}, which is for redis+sentinel:// only.")
        if name not in _TLS_OPTIONS + _SENTINEL_OPTIONS:
            known = ", ".join(_TLS_OPTIONS + _SENTINEL_OPTIONS)
            raise ValueError(f"The store URL has an unknown option; the options are {known}.")
        options[name] = unquote(value)
    return options


def _tls(options: dict[str, str]) -> ssl.SSLContext:
    def switch(name: str, on: str, off: str) -> bool:
        value = options.get(name, on).lower()
        if value not in (on, off):
            raise ValueError(f"The store URL's {name} must be {on} or {off}.")
        return value == on

    verify = switch("ssl_cert_reqs", "required", "none")
    check_hostname = switch("ssl_check_hostname", "true", "false")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise ValueError("The store URL has ssl_keyfile, so it needs ssl_certfile too.")
    loading = "ssl_ca_certs"
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
        if "ssl_certfile" in options:
            loading = "ssl_certfile and ssl_keyfile"
            context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"), "")
    except OSError as error:
        raise ValueError(f"The store URL's {loading} cannot be loaded: {error}.") from None
    context.check_hostname = verify and check_hostname
    context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
    return context
