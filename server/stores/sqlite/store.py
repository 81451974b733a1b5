"""The store's operations as SQL. Reads run on the event loop: in WAL mode they wait for nobody."""

from __future__ import annotations

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from ..base import Append, Expect, IndexEntry, Key, LogEntry, Risk, Store, StoreUnavailable, Write
from ..rope import Rope
from ..text import decode, encode
from ..waiters import Waiters
from .file import open_file
from .writer import Change, Scrub, Writer

T = TypeVar("T")

_LIVE = "(expires IS NULL OR expires > ?)"
_RECORD = f"(SELECT id FROM records WHERE tenant = ? AND name = ? AND {_LIVE})"
_PAGE = 500


class SQLiteStore(Store):
    shared = False

    def __init__(self, path: Path, *, readonly: bool) -> None:
        self._path = path
        self._readonly = readonly
        self._reader: sqlite3.Connection | None = None
        self._writer: Writer | None = None
        self._file = ExitStack()
        self._waiters: Waiters[tuple[Key, str]] = Waiters()

    async def open(self) -> list[Risk]:
        self._reader, writer, self._file = await asyncio.to_thread(
            open_file, self._path, readonly=self._readonly
        )
        self._writer = Writer(writer) if writer else None
        return []

    async def close(self) -> None:
        writer, self._reader, self._writer = self._writer, None, None
        self._waiters.notify_all()
        if writer:
            await writer.close()
        await asyncio.to_thread(self._file.close)

    async def ping(self) -> None:
        self._select("SELECT 1 FROM records LIMIT 1")

    def now(self) -> float:
        return time.time()

    async def read(self, key: Key, fields: Sequence[str]) -> list[bytes | None]:
        names, record = list(map(encode, fields)), (*_owner(key), self.now())
        found: dict[bytes, bytes] = {}
        with self._snapshot() as reader:
            for start in range(0, len(names), _PAGE):
                page = names[start : start + _PAGE]
                found.update(
                    reader.execute(
                        f"SELECT field, value FROM fields WHERE record = {_RECORD} "
                        f"AND field IN ({','.join('?' * len(page))})",
                        (*record, *page),
                    )
                )
        return [found.get(name) for name in names]

    async def fields(self, key: Key, prefix: str) -> list[str]:
        start = encode(prefix)
        rows = self._select(
            f"SELECT field FROM fields WHERE record = {_RECORD} AND field >= ? AND field < ?",
            *_owner(key),
            self.now(),
            start,
            start + b"\xff",  # UTF-8 never holds this byte.
        )
        return [decode(name) for (name,) in rows]

    async def write(self, key: Key, write: Write) -> bool:
        try:
            return await self._change(lambda db: _write(db, key, write, self.now()))
        finally:
            if write.append:
                self._waiters.notify((key, write.append.log))

    async def erase(self, key: Key, logs: Sequence[str] = (), *, record: bool = True) -> None:
        def erase(db: sqlite3.Connection) -> None:
            db.executemany(
                "DELETE FROM logs WHERE tenant = ? AND name = ? AND log = ?",
                [(*_owner(key), encode(log)) for log in logs],
            )
            if record:
                db.execute("DELETE FROM records WHERE tenant = ? AND name = ?", _owner(key))

        await self._change(erase, scrub=Scrub.WAL)

    async def keys(self, tenant: str | None = None) -> AsyncIterator[Key]:
        last = 0
        while rows := self._select(
            f"SELECT id, tenant, name FROM records WHERE id > ? AND {_LIVE} "
            "AND tenant = coalesce(?, tenant) ORDER BY id LIMIT ?",
            last,
            self.now(),
            None if tenant is None else encode(tenant),
            _PAGE,
        ):
            last = rows[-1][0]
            for _, owner, name in rows:
                yield Key(decode(owner), decode(name))

    async def read_log(
        self, key: Key, log: str, after: int, *, limit: int = 64, wait: float = 0
    ) -> list[LogEntry]:
        async def read() -> list[LogEntry]:
            rows = self._select(
                "SELECT position, data FROM entries WHERE log = "
                "(SELECT id FROM logs WHERE tenant = ? AND name = ? AND log = ? AND expires > ?) "
                "AND position > ? ORDER BY position LIMIT ?",
                *_owner(key),
                encode(log),
                self.now(),
                min(max(after, 0), 2**63 - 1),
                limit,
            )
            return [LogEntry(*row) for row in rows]

        return await self._waiters.follow((key, log), read, wait)

    async def add_entries(self, entries: Sequence[IndexEntry]) -> None:
        if entries:
            await self._change(lambda db: _add_entries(db, entries))

    async def remove_entries(self, index: str, members: Sequence[str]) -> None:
        if rows := [(encode(index), encode(member)) for member in members]:
            statement = "DELETE FROM hints WHERE name = ? AND member = ?"
            await self._change(lambda db: db.executemany(statement, rows).rowcount)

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
        order = "score DESC, member DESC" if descending else "score, member"
        rows = self._select(
            "SELECT member, score FROM hints WHERE name = ? AND score BETWEEN ? AND ? "
            f"ORDER BY {order} LIMIT ? OFFSET ?",
            *(encode(index), low, high, limit, offset),
        )
        return [IndexEntry(index, decode(member), score) for member, score in rows]

    async def score(self, index: str, member: str) -> float | None:
        query = "SELECT score FROM hints WHERE name = ? AND member = ?"
        rows = self._select(query, encode(index), encode(member))
        return float(rows[0][0]) if rows else None

    async def count(self, index: str, low: float, high: float) -> int:
        query = "SELECT count(*) FROM hints WHERE name = ? AND score BETWEEN ? AND ?"
        return int(self._select(query, encode(index), low, high)[0][0])

    async def sweep(self) -> None:
        def remove_some(db: sqlite3.Connection) -> int:
            return sum(
                db.execute(
                    f"DELETE FROM {table} WHERE id IN "
                    f"(SELECT id FROM {table} WHERE expires <= ? LIMIT 100)",
                    (self.now(),),
                ).rowcount
                for table in ("records", "logs")
            )

        # A little at a time, so that turns commit in between.
        while await self._change(remove_some):
            pass
        await self._change(lambda db: None, scrub=Scrub.WAL)

    async def purge(self) -> None:
        await self.sweep()
        await self._change(lambda db: None, scrub=Scrub.FILE)

    @contextmanager
    def _snapshot(self) -> Iterator[sqlite3.Connection]:
        if self._reader is None:
            raise StoreUnavailable("The store is not open.")
        try:
            with self._reader:
                self._reader.execute("BEGIN")
                yield self._reader
        except sqlite3.Error as error:
            raise StoreUnavailable(f"Cannot read the store {self._path}: {error}.") from None

    def _select(self, query: str, *parameters: object) -> list[Any]:
        with self._snapshot() as reader:
            return reader.execute(query, parameters).fetchall()

    async def _change(self, change: Change[T], *, scrub: Scrub = Scrub.NOTHING) -> T:
        if self._writer is None:
            state = "was opened read-only" if self._readonly else "is not open"
            raise StoreUnavailable(f"The store {state}.")
        return await self._writer.submit(change, scrub=scrub)


def _owner(key: Key) -> tuple[bytes, bytes]:
    return encode(key.tenant), encode(key.name)


def _add_entries(db: sqlite3.Connection, entries: Sequence[IndexEntry]) -> None:
    db.executemany(
        "INSERT OR REPLACE INTO hints VALUES (?, ?, ?)",
        [(encode(index), encode(member), score) for index, member, score in entries],
    )


def _write(db: sqlite3.Connection, key: Key, write: Write, now: float) -> bool:
    if write.index_entries:
        _add_entries(db, write.index_entries)
    owner = _owner(key)
    record, expires = db.execute(
        "SELECT id, expires FROM records WHERE tenant = ? AND name = ?", owner
    ).fetchone() or (None, None)
    if expires is not None and expires <= now:
        db.execute("DELETE FROM records WHERE id = ?", (record,))
        record = expires = None

    def holds(field: str, guard: bytes | Expect) -> bool:
        query, place = (
            "SELECT 1 FROM fields WHERE record = ? AND field = ?",
            (record, encode(field)),
        )
        if isinstance(guard, Expect):
            return bool(db.execute(query, place).fetchone()) == (guard is Expect.PRESENT)
        return bool(db.execute(f"{query} AND value = ?", (*place, guard)).fetchone())

    if write.proof is not None and holds(write.proof, write.put[write.proof]):
        return True
    if not all(holds(field, guard) for field, guard in write.expect.items()):
        return False

    if write.append:
        _append(db, owner, write.append, now)
    if record is None:
        if not write.put:
            return True
        record = db.execute(
            "INSERT INTO records VALUES (NULL, ?, ?, ?)", (*owner, write.keep_until)
        ).lastrowid
    elif write.keep_until is not None and (expires is None or write.keep_until > expires):
        db.execute("UPDATE records SET expires = ? WHERE id = ?", (write.keep_until, record))
    if write.delete:
        db.executemany(
            "DELETE FROM fields WHERE record = ? AND field = ?",
            [(record, encode(field)) for field in write.delete],
        )
    if write.put:
        db.executemany(
            "INSERT INTO fields VALUES (?, ?, ?) "
            "ON CONFLICT (record, field) DO UPDATE SET value = excluded.value",
            [(record, encode(field), value) for field, value in write.put.items()],
        )
    elif write.delete:
        db.execute(
            "DELETE FROM records WHERE id = ? "
            "AND NOT EXISTS (SELECT 1 FROM fields WHERE record = records.id)",
            (record,),
        )
    return True


def _append(db: sqlite3.Connection, owner: tuple[bytes, bytes], append: Append, now: float) -> None:
    name, (position, data) = (*owner, encode(append.log)), append.entry
    log, expires, end = db.execute(
        "SELECT id, expires, (SELECT max(position) FROM entries WHERE entries.log = logs.id) "
        "FROM logs WHERE tenant = ? AND name = ? AND log = ?",
        name,
    ).fetchone() or (None, now, 0)
    if log is not None and expires <= now:
        db.execute("DELETE FROM logs WHERE id = ?", (log,))
        log, end = None, 0
    if position <= end:
        raise ValueError(f"Position {position} is not past the end of log {append.log!r}.")
    if log is None:
        row = (*name, append.expires_at)
        log = db.execute("INSERT INTO logs VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
    elif expires != append.expires_at:
        db.execute("UPDATE logs SET expires = ? WHERE id = ?", (append.expires_at, log))
    if not isinstance(data, Rope):
        db.execute("INSERT INTO entries VALUES (?, ?, ?)", (log, position, data))
        return
    added = db.execute("INSERT INTO entries VALUES (?, ?, zeroblob(?))", (log, position, len(data)))
    with db.blobopen("entries", "data", added.lastrowid or 0) as blob:
        for piece in data.pieces:
            blob.write(piece)
