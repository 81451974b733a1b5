"""What a store must do. Admission, leases and retention are written once, on top of this.

A store keeps three things, and understands none of their bytes:

- **records**: maps from field to bytes, each changed by guarded atomic writes, and expiring
  whole. A conversation is one record.
- **logs**: append-only lists that belong to a record, are written with it, and expire by
  themselves.
- **indexes**: members ordered by a score. They lie outside any record's atomic write, so an
  entry is only a reason to look at its record.

Times are seconds since the epoch, by `Store.now`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from .rope import Data


class StoreUnavailable(Exception):
    """The store is down, full or read-only. A write that raised this may yet have been applied."""


class Key(NamedTuple):
    """Names a record. Both parts may be any text."""

    tenant: str
    name: str


class Expect(Enum):
    ABSENT = "absent"
    PRESENT = "present"


class IndexEntry(NamedTuple):
    index: str  # type: ignore[assignment]  # hides tuple.index
    member: str
    score: float


class LogEntry(NamedTuple):
    position: int
    """Chosen by the writer: above zero, and rising within a log, or `write` raises ValueError."""
    data: Data
    """It is read back as bytes."""


class Append(NamedTuple):
    log: str
    entry: LogEntry
    expires_at: float
    """The whole log goes at this time, unless a later append moves it."""


@dataclass(slots=True)
class Write:
    """A change to one record, applied whole or not at all."""

    expect: Mapping[str, bytes | Expect] = field(default_factory=dict)
    put: Mapping[str, bytes] = field(default_factory=dict)
    delete: Sequence[str] = ()
    """A field that is also in `put` is put."""
    append: Append | None = None
    proof: str | None = None
    """A field of `put` whose value no other write gives it. If the field has that value already,
    this write was applied before and its reply was lost: it succeeds, and changes nothing.
    Without a proof, a lost reply is `StoreUnavailable`."""
    keep_until: float | None = None
    """The record expires no sooner than this. An expiry only ever moves later."""
    index_entries: Sequence[IndexEntry] = ()
    """Set before the record changes, whether or not the guards then hold."""


class Risk(NamedTuple):
    """A setting of the store that can lose data."""

    text: str
    grave: bool
    """Whether it does so with no failure at all, or at a plain restart."""


class Store(ABC):
    """Every method may raise `StoreUnavailable`, and does so within a bounded time."""

    shared: bool
    """Whether other processes may use this store at the same time."""

    @abstractmethod
    async def open(self) -> list[Risk]:
        """Connect, and return the settings of the store that can lose data."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    def now(self) -> float:
        """The store's clock, on which all replicas agree. It costs no round trip."""

    @abstractmethod
    async def read(self, key: Key, fields: Sequence[str]) -> list[bytes | None]:
        """These fields of a record, as of one moment."""

    @abstractmethod
    async def fields(self, key: Key, prefix: str) -> list[str]:
        """The names of a record's fields that start with `prefix`, in no order."""

    @abstractmethod
    async def write(self, key: Key, write: Write) -> bool:
        """Apply the write, durably, or return False if a guard does not hold.

        A record whose last field is deleted no longer exists.
        """

    @abstractmethod
    async def erase(self, key: Key, logs: Sequence[str] = (), *, record: bool = True) -> None:
        """Remove these logs of a record and, unless told otherwise, the record."""

    @abstractmethod
    def keys(self, tenant: str | None = None) -> AsyncIterator[Key]:
        """Every record, or every record of one tenant. For commands, not for requests."""

    @abstractmethod
    async def read_log(
        self, key: Key, log: str, after: int, *, limit: int = 64, wait: float = 0
    ) -> list[LogEntry]:
        """The next entries past position `after`, waiting up to `wait` seconds for the first.

        Waiting holds no connection.
        """

    @abstractmethod
    async def add_entries(self, entries: Sequence[IndexEntry]) -> None:
        """Add members to indexes, or move them to a new score."""

    @abstractmethod
    async def remove_entries(self, index: str, members: Sequence[str]) -> None:
        """Remove members. An index with none no longer exists."""

    @abstractmethod
    async def read_index(
        self,
        index: str,
        low: float,
        high: float,
        *,
        limit: int,
        offset: int = 0,
        descending: bool = False,
    ) -> list[IndexEntry]:
        """Members with `low <= score <= high`, by score and then by member, from either end."""

    @abstractmethod
    async def score(self, index: str, member: str) -> float | None: ...

    @abstractmethod
    async def count(self, index: str, low: float, high: float) -> int: ...

    @abstractmethod
    async def sweep(self) -> None:
        """Free the space of what has expired, if the store does not do that by itself.

        What has expired is invisible whether or not it has been swept.
        """

    async def purge(self) -> None:
        """Sweep, and remove every copy of deleted data from the files that this process writes.

        It may take as long as copying the whole store, so it is for commands, not for requests.
        """
        await self.sweep()
