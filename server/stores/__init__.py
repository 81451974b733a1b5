"""Where conversations are kept: Redis, or SQLite for one process."""

from .base import Append, Expect, Hint, Key, LogEntry, Store, StoreUnavailable, Write
from .redis import RedisStore
from .sqlite import SQLiteStore
from .urls import RedisURL, parse_url, redact

__all__ = [
    "Append",
    "Expect",
    "Hint",
    "Key",
    "LogEntry",
    "Store",
    "StoreUnavailable",
    "Write",
    "open_store",
    "redact",
]


def open_store(
    url: str, *, wait_replicas: int = 0, wait_aof: bool = False, readonly: bool = False
) -> Store:
    """The store that `url` names, not yet connected. Raises ValueError if it names none.

    A write returns only once `wait_replicas` replicas have it and, with `wait_aof`, once it is on
    disk, which SQLite always waits for. A `readonly` store can be opened beside a running server.
    """
    location = parse_url(url)
    if wait_replicas < 0:
        raise ValueError(f"The number of replicas to wait for is {wait_replicas}; use 0 or more.")
    if isinstance(location, RedisURL):
        return RedisStore(
            location, wait_replicas=wait_replicas, wait_aof=wait_aof, readonly=readonly
        )
    if wait_replicas:
        raise ValueError("SQLite has no replicas to wait for; drop that setting, or use Redis.")
    return SQLiteStore(location, readonly=readonly)
