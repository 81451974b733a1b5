"""A store in memory. It passes the same contract suite as Redis and SQLite."""

import asyncio
import math
import time
from collections import defaultdict

from rejoinder.server.stores import Expect, IndexEntry, Store, StoreUnavailable


class Data:
    """What a store's server holds. Each method is one atomic operation."""

    def __init__(self):
        self.records, self.logs, self.indexes = {}, {}, {}
        self.expiries = {}
        """By a record's key, or by a log's `(key, name)`."""
        self.readers = defaultdict(list)
        """Futures that wait for a log to grow."""
        self.writes = 0

    def _live(self, table, name, empty):
        if self.expiries.get(name, math.inf) <= time.time():
            self._remove(table, name)
        return table.get(name, empty)

    def _remove(self, table, name):
        table.pop(name, None)
        self.expiries.pop(name, None)

    def sweep(self):
        for table in (self.records, self.logs):
            for name in list(table):
                self._live(table, name, None)

    def read(self, key, fields):
        return list(map(self._live(self.records, key, {}).get, fields))

    def fields(self, key, prefix):
        return [name for name in self._live(self.records, key, {}) if name.startswith(prefix)]

    def keys(self, tenant):
        self.sweep()
        return [key for key in self.records if tenant in (None, key.tenant)]

    def write(self, key, write):
        record = self._live(self.records, key, {})
        if write.proof is not None and record.get(write.proof) == write.put[write.proof]:
            return True
        if not all(_holds(record.get(name), guard) for name, guard in write.expect.items()):
            return False
        if write.append is not None:
            self._append((key, write.append.log), write.append)
        for name in write.delete:
            record.pop(name, None)
        record.update(write.put)
        self.records[key] = record
        if not record:
            self._remove(self.records, key)
        elif write.keep_until is not None:
            self.expiries[key] = max(write.keep_until, self.expiries.get(key, -math.inf))
        self.writes += 1
        return True

    def _append(self, name, append):
        entries = self._live(self.logs, name, [])
        if append.entry.position <= (entries[-1].position if entries else 0):
            raise ValueError(f"Position {append.entry.position} is not past the end of the log.")
        entry = append.entry._replace(data=bytes(append.entry.data))
        self.logs[name], self.expiries[name] = [*entries, entry], append.expires_at
        for reader in self.readers.pop(name, ()):
            _wake(reader)

    def erase(self, key, logs, record):
        for log in logs:
            self._remove(self.logs, (key, log))
        if record:
            self._remove(self.records, key)

    def read_log(self, key, log, after, limit):
        entries = self._live(self.logs, (key, log), [])
        return [entry for entry in entries if entry.position > after][:limit]

    def add_entries(self, entries):
        for index, member, score in entries:
            self.indexes.setdefault(index, {})[member] = score

    def remove_entries(self, index, members):
        scores = self.indexes.get(index, {})
        for member in members:
            scores.pop(member, None)
        if not scores:
            self.indexes.pop(index, None)

    def score(self, index, member):
        return self.indexes.get(index, {}).get(member)

    def read_index(self, index, low, high):
        scores = self.indexes.get(index, {})
        found = [(score, member) for member, score in scores.items() if low <= score <= high]
        return [IndexEntry(index, member, score) for score, member in sorted(found)]


def _holds(value, guard):
    if guard is Expect.ABSENT:
        return value is None
    return value is not None if guard is Expect.PRESENT else value == guard


def _wake(future):
    if not future.done():
        future.set_result(None)


class MemoryStore(Store):
    """One process's connection to `Data`. A subclass puts a network in between."""

    def __init__(self, data, *, shared=True, readonly=False):
        self.data, self.shared, self._readonly = data, shared, readonly
        self._open = False

    async def carry(self, operation, *args):
        """Take an operation to the data, and bring back its result."""
        return operation(*args)

    def _ask(self, operation, *args):
        if not self._open:
            raise StoreUnavailable("The store is not open.")
        return self.carry(operation, *args)

    def _change(self, operation, *args):
        if self._readonly:
            raise StoreUnavailable("The store was opened read-only.")
        return self._ask(operation, *args)

    async def open(self):
        self._open = True
        return []

    async def close(self):
        self._open = False
        for readers in self.data.readers.values():
            for reader in readers:
                _wake(reader)

    async def ping(self):
        await self.count("", 0, 0)

    def now(self):
        return time.time()

    async def read(self, key, fields):
        return await self._ask(self.data.read, key, list(fields))

    async def fields(self, key, prefix):
        return await self._ask(self.data.fields, key, prefix)

    async def write(self, key, write):
        await self.add_entries(write.index_entries)
        return await self._change(self.data.write, key, write)

    async def erase(self, key, logs=(), *, record=True):
        await self._change(self.data.erase, key, list(logs), record)

    async def keys(self, tenant=None):
        for key in await self._ask(self.data.keys, tenant):
            yield key

    async def read_log(self, key, log, after, *, limit=64, wait=0):
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        while True:
            # Listed before reading, so that an append during the read is not missed.
            self.data.readers[key, log].append(grown := loop.create_future())
            entries = await self._ask(self.data.read_log, key, log, after, limit)
            if entries or loop.time() >= deadline:
                return entries
            timer = loop.call_at(deadline, _wake, grown)
            try:
                await grown
            finally:
                timer.cancel()

    async def add_entries(self, entries):
        if entries:
            await self._change(self.data.add_entries, list(entries))

    async def remove_entries(self, index, members):
        await self._change(self.data.remove_entries, index, list(members))

    async def read_index(self, index, low, high, *, limit, offset=0, descending=False):
        entries = await self._ask(self.data.read_index, index, low, high)
        return (entries[::-1] if descending else entries)[offset : offset + limit]

    async def score(self, index, member):
        return await self._ask(self.data.score, index, member)

    async def count(self, index, low, high):
        return len(await self._ask(self.data.read_index, index, low, high))

    async def sweep(self):
        """As with Redis, there is nothing to do."""
