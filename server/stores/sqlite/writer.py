"""Group commit: changes that arrive during one sync to disk share the next."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import IntEnum, auto
from typing import Any, TypeVar

from ..base import StoreUnavailable

T = TypeVar("T")
Change = Callable[[sqlite3.Connection], T]

_PATIENCE_SECONDS = 10

# By default VACUUM would hold the whole new file in memory.
_VACUUM = """
PRAGMA temp_store = FILE;
PRAGMA cache_spill = ON;
VACUUM;
PRAGMA cache_spill = OFF;
PRAGMA temp_store = MEMORY;
"""


class Scrub(IntEnum):
    """How far a commit goes to remove old copies of deleted data from the disk."""

    NOTHING = auto()
    WAL = auto()
    """Empty the WAL file, which has earlier versions of pages."""
    FILE = auto()
    """Rewrite the database too. `secure_delete` zeroes a deleted row, but not the copies that
    SQLite left in a page's unused space when it moved that row earlier."""


class Writer:
    """Statements run on the event loop, where they touch only memory; COMMIT runs in a thread.

    A thread that ran the statements too would queue for the interpreter lock after each one.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Not the loop's own executor, which slow steps can fill.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="rejoinder-sqlite")
        self._queue: list[tuple[Change[Any], asyncio.Future[Any]]] = []
        self._scrub = Scrub.NOTHING
        self._task: asyncio.Task[None] | None = None

    async def submit(self, change: Change[T], *, scrub: Scrub = Scrub.NOTHING) -> T:
        """Apply a change, whole and durably."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append((change, outcome))
        self._scrub = max(self._scrub, scrub)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        try:
            async with asyncio.timeout(None if scrub is Scrub.FILE else _PATIENCE_SECONDS):
                return await outcome
        except TimeoutError:
            raise StoreUnavailable(
                f"The store's disk did not take a write in {_PATIENCE_SECONDS} seconds."
            ) from None

    async def close(self) -> None:
        if self._task:
            await asyncio.wait([self._task])
        self._thread.shutdown()

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._queue:
            batch, self._queue = self._queue, []
            scrub, self._scrub = self._scrub, Scrub.NOTHING
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                results = [self._apply(change) for change, _ in batch]
                await loop.run_in_executor(self._thread, self._commit, scrub)
            except sqlite3.Error as error:
                with suppress(sqlite3.Error):
                    self._connection.rollback()
                results = [StoreUnavailable(f"SQLite refused a write: {error}.") for _ in batch]
            for (_, outcome), result in zip(batch, results, strict=True):
                if outcome.done():
                    continue
                if isinstance(result, Exception):
                    outcome.set_exception(result)
                else:
                    outcome.set_result(result)

    def _apply(self, change: Change[Any]) -> Any:
        """The change's result, or its own error, which does not touch the rest of the batch."""
        self._connection.execute("SAVEPOINT change")
        try:
            result = change(self._connection)
        except sqlite3.Error:
            raise
        except Exception as error:
            self._connection.execute("ROLLBACK TO change")
            result = error
        self._connection.execute("RELEASE change")
        return result

    def _commit(self, scrub: Scrub) -> None:
        self._connection.commit()
        if scrub is Scrub.FILE:
            self._connection.executescript(_VACUUM)
        if scrub is not Scrub.NOTHING:
            [(busy, _, _)] = self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            # A reader in another process can hold this up. In a server, the next sweep does it.
            if busy and scrub is Scrub.FILE:
                raise sqlite3.OperationalError("another process is reading the old data; end it")
