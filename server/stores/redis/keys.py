"""The names of keys. Escaping keeps text from closing a hash tag or acting as a pattern."""

from __future__ import annotations

import re
from functools import lru_cache
from urllib.parse import quote, unquote

from redis.crc import key_slot

from ..base import Key

_UNSAFE = re.compile(r"[^\w.:/@-]+", re.ASCII)


def _percent(match: re.Match[str]) -> str:
    return quote(match[0], errors="surrogatepass")


def _tenant(tenant: str) -> str:
    return _UNSAFE.sub(_percent, tenant).replace(":", "%3A")


@lru_cache(maxsize=2**14)  # A stream writes to one record many times.
def record_key(key: Key) -> str:
    return f"rejoinder:{{{_tenant(key.tenant)}:{_UNSAFE.sub(_percent, key.name)}}}"


def log_key(record: str, log: str) -> str:
    return f"{record}:log:{_UNSAFE.sub(_percent, log)}"


@lru_cache(maxsize=1024)
def index_key(index: str) -> str:
    return f"rejoinder:index:{_UNSAFE.sub(_percent, index)}"


def record_pattern(tenant: str | None) -> str:
    return f"rejoinder:{{{'*' if tenant is None else _tenant(tenant)}:*}}"


def parse_record_key(record: str) -> Key:
    tenant, _, name = record.removeprefix("rejoinder:{").removesuffix("}").partition(":")
    return Key(unquote(tenant, errors="surrogatepass"), unquote(name, errors="surrogatepass"))


def probe_key(beside: str) -> str:
    """A key that holds no data, in the same Cluster slot as one that was made here."""
    tag = beside.partition("{")[2].partition("}")[0]
    return f"rejoinder:probe:{{{tag or beside}}}"


def slot(key: str) -> int:
    return key_slot(key.encode())
