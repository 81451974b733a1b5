"""How the `redis` package is to connect, and what its errors mean for the store."""

from __future__ import annotations

import os
import ssl
from collections.abc import Sequence
from functools import partial
from typing import Any

import hiredis
from redis import exceptions
from redis.asyncio.connection import (
    AbstractConnection,
    Connection,
    SSLConnection,
    UnixDomainSocketConnection,
)

from ..base import StoreUnavailable
from ..rope import Data, Rope
from ..text import encode
from .urls import Address, Mode, RedisURL

CONNECT_SECONDS = 2.0
_SCHEMES = {
    "standalone": "redis://",
    "sentinel": "redis+sentinel://",
    "cluster": "redis+cluster://",
}

Argument = str | bytes | int | float

REFUSALS = (exceptions.ResponseError, exceptions.BusyLoadingError)
"""What Redis answers in place of running a command."""


class Unreachable(StoreUnavailable):
    """A fault that may pass. The command was not run."""


class ReplyLost(Unreachable):
    """The command may have been run, and nobody can say whether that will last."""


def pack(*arguments: Argument) -> bytes:
    """A command's bytes. The package calls this same packer, but at three times the cost."""
    try:
        packed: bytes = hiredis.pack_command(arguments)  # type: ignore[arg-type]
    except UnicodeEncodeError:
        return pack(*(encode(each) if isinstance(each, str) else each for each in arguments))
    return packed


def pack_large(*arguments: Argument | Rope) -> Rope:
    """The same for a command with large values, each of which `pack` would copy twice."""
    parts: list[Data] = [b"*%d\r\n" % len(arguments)]
    for argument in arguments:
        value = argument if isinstance(argument, bytes | Rope) else encode(str(argument))
        parts += (b"$%d\r\n" % len(value), value, b"\r\n")
    return Rope(parts)


def reason(error: Exception) -> str:
    """Redis's message, without the arguments or the script position that it may add."""
    text, code = str(error), getattr(error, "status_code", None)
    if code and not text.startswith(code):
        text = f"{code} {text}"
    return text.partition(", with args")[0].partition(" script: ")[0].rstrip(".")


def read_info(reply: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in reply.decode().splitlines() if ":" in line)


class _TLSConnection(SSLConnection):
    def __init__(self, *, tls: ssl.SSLContext, **options: Any) -> None:
        super().__init__(**options)
        self.ssl_context.context = tls


def connection_options(url: RedisURL, mode: Mode) -> dict[str, Any]:
    """The package's options for connecting to a node that should be running in this mode.

    A connection made with these repeats nothing, and has no socket timeout, which on Python 3.11
    can swallow a cancellation.
    """
    login = url.sentinel_login if mode == "sentinel" else url.login
    options = {
        "connection_class": Connection,
        "protocol": 2,
        "driver_info": None,
        "socket_timeout": None,
        "socket_connect_timeout": CONNECT_SECONDS,
        "redis_connect_func": partial(_greet, url, mode),
        "db": url.db if mode == "standalone" else 0,
        **url.socket_options,
    }
    if login.username or login.password:
        options |= {"username": login.username or "default", "password": login.password}
    if url.tls:
        options |= {"connection_class": _TLSConnection, "tls": url.tls}
    return options


def new_connection(url: RedisURL, node: Address, **more: Any) -> AbstractConnection:
    """A connection to a node that holds data. It is not connected yet."""
    options = connection_options(url, "cluster" if url.mode == "cluster" else "standalone") | more
    kind = options.pop("connection_class")
    if not node.port:
        options.pop("socket_keepalive", None)
        return UnixDomainSocketConnection(path=node.host, **options)
    connection: AbstractConnection = kind(host=node.host, port=node.port, **options)
    return connection


async def _greet(url: RedisURL, mode: Mode, connection: Any) -> None:
    """Log in, and make sure that the node is of the kind expected."""
    is_tcp = isinstance(connection, Connection)
    node = Address(connection.host, int(connection.port)) if is_tcp else url.addresses[0]
    where = f"{'Sentinel' if mode == 'sentinel' else 'Redis'} at {node}"
    try:
        await connection.on_connect()
        await connection.send_command("HELLO", 2, "SETNAME", url.client_name)
        reply: Sequence[Any] = await connection.read_response()
    except exceptions.AuthenticationError:
        setting = "sentinel_password" if mode == "sentinel" else "the password"
        fault = "refused the login; check" if connection.username else "requires a password; give"
        raise StoreUnavailable(f"{where} {fault} {setting} in the store URL.") from None
    except exceptions.ResponseError as error:
        why = reason(error)
        if "unknown command" in why or "wrong number" in why:
            raise StoreUnavailable(f"{where} is too old; use Redis or Valkey 7 or later.") from None
        if "DB index" in why or "select" in why.lower():
            raise StoreUnavailable(f"{where} refused database {url.db}: {why}.") from None
        raise Unreachable(f"{where} refused the connection: {why}.") from None

    hello = dict(zip(reply[::2], reply[1::2], strict=True))
    version, actual = hello[b"version"].decode(), hello[b"mode"].decode()
    if int(version.partition(".")[0]) < 7:
        raise StoreUnavailable(f"{where} is version {version}; use Redis or Valkey 7 or later.")
    if actual != mode:
        raise StoreUnavailable(
            f"The server at {node} runs in {actual} mode; use a {_SCHEMES[actual]} store URL."
        )
    # A replica would serve stale reads. In a Cluster it redirects instead.
    if mode == "standalone" and hello[b"role"] != b"master":
        raise Unreachable(f"{where} is a read-only replica; the store must be the master.")


def not_reached(url: RedisURL, node: object, error: BaseException) -> StoreUnavailable:
    """Why a node could not be connected to or asked, from what the package raised."""
    while error.__cause__ is not None and not isinstance(error, StoreUnavailable | OSError):
        error = error.__cause__
    if isinstance(error, StoreUnavailable):
        return error
    if isinstance(error, ssl.SSLCertVerificationError):
        return StoreUnavailable(
            f"The certificate of Redis at {node} is not trusted "
            f"({error.verify_message.rstrip('.')}); "
            "check the host and ssl_ca_certs in the store URL."
        )
    if isinstance(error, TimeoutError | exceptions.TimeoutError):
        cause = "no answer in time"
    elif isinstance(error, ConnectionError | FileNotFoundError) and error.errno:
        cause = os.strerror(error.errno).lower()
    else:
        cause = reason(error) if isinstance(error, Exception) and str(error) else "it hung up"
    advice = "its TLS settings match the store URL" if url.tls else "does not require TLS (rediss)"
    return Unreachable(
        f"Cannot reach Redis at {node} ({cause}); check that it is running and {advice}."
    )
