"""Where conversations are kept: Redis, or SQLite for one process."""

from .base import Append, Expect, IndexEntry, Key, LogEntry, Risk, Store, StoreUnavailable, Write
from .sqlite import SQLiteStore
from .urls import redact, split_scheme, sqlite_path

__all__ = [
    "Append",
    "Expect",
    "IndexEntry",
    "Key",
    "LogEntry",
    "Risk",
    "Store",
    "StoreUnavailable",
    "Write",
    "open_store",
    "redact",
]


def open_store(
    url: str, *, wait_replicas: int | None = None, wait_aof: bool = False, readonly: bool = False
) -> Store:
    """The store that `url` names, not yet connected. Raises ValueError if it names none.

    A write returns only once `wait_replicas` replicas have it, by default all that are attached,
    and with `wait_aof` once it is on disk, which SQLite always waits for. A `readonly` store can be
    opened beside a running server.
    """
    scheme, rest = split_scheme(url)
    if wait_replicas is not None and wait_replicas < 0:
        raise ValueError(f"The number of replicas to wait for is {wait_replicas}; use 0 or more.")
    if scheme == "sqlite":
        if wait_replicas:
            raise ValueError("SQLite has no replicas to wait for; drop that setting, or use Redis.")
        return SQLiteStore(sqlite_path(rest), readonly=readonly)
    from .redis import RedisStore, parse_redis_url  # The package is slow to load.

    location = parse_redis_url(scheme, rest)
    return RedisStore(location, wait_replicas=wait_replicas, wait_aof=wait_aof, readonly=readonly)
