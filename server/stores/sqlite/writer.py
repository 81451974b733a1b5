"""Group commit: changes that arrive during one sync to disk share the next."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from ..base import StoreUnavailable

T = TypeVar("T")
Change = Callable[[sqlite3.Connection], T]

_PATIENCE_SECONDS = 10


class Writer:
    """Statements run on the event loop, where they touch only memory; COMMIT runs in a thread.

    A thread that ran the statements too would queue for the interpreter lock after each one.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Not the loop's own executor, which slow steps can fill.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="rejoinder-sqlite")
        self._queue: list[tuple[Change[Any], asyncio.Future[Any]]] = []
        self._scrub = False
        self._task: asyncio.Task[None] | None = None

    async def submit(self, change: Change[T], *, scrub: bool = False) -> T:
        """Apply a change, whole and durably. `scrub` also clears old pages from the WAL file."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append((change, outcome))
        self._scrub |= scrub
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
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
            scrub, self._scrub = self._scrub, False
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

    def _commit(self, scrub: bool) -> None:
        self._connection.commit()
        if scrub:
            # If a reader in another process holds this up, the next sweep does it.
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
