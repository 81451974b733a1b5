"""A record is a hash, a log is a stream under the same hash tag, and an index is a sorted set."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial
from hashlib import sha1
from importlib.resources import files
from typing import Any

from ..base import IndexEntry, Key, LogEntry, Risk, Store, StoreUnavailable, Write
from ..rope import LARGE
from ..text import decode, encode
from ..waiters import Waiters
from .connections import Argument, Unreachable, pack, pack_large, read_info
from .keys import index_key, log_key, parse_record_key, record_key, record_pattern
from .poller import Poller
from .replicas import Durability
from .router import Router
from .urls import Address, RedisURL

_SCRIPT = files(__package__).joinpath("write.lua").read_bytes()
_SCRIPT_SHA = sha1(_SCRIPT, usedforsecurity=False).hexdigest()
# Never written. In a Cluster, every process takes the time from the node that would hold it.
_CLOCK_KEY = "rejoinder:clock"
_CLOCK_SECONDS = 5.0
_END_OF_TIME = 1e12
_INFO_SECTIONS = ("memory", "persistence", "replication")


class RedisStore(Store):
    shared = True

    def __init__(
        self, url: RedisURL, *, wait_replicas: int | None, wait_aof: bool, readonly: bool
    ) -> None:
        # Even a read waits for replicas by writing a probe, which a read-only store may not do.
        durability = Durability(0 if readonly else wait_replicas, wait_aof)
        self._router = Router(url, _SCRIPT, durability)
        self._cluster = url.mode == "cluster"
        self._wait_aof = wait_aof
        self._readonly = readonly
        self._on_proof = "rewrite" if wait_aof or wait_replicas != 0 else "return"
        self._waiters: Waiters[str] = Waiters()
        self._poller = Poller(self._router, cluster=self._cluster)
        self._clock_offset = time.time() - time.monotonic()

    async def open(self) -> list[Risk]:
        try:
            await self._router.open()
            await self.ping()
            await self._set_clock()
            masters = self._router.topology.masters()
            risks = [risk for node in masters for risk in await self._examine(node)]
        except BaseException:
            await self.close()
            raise
        self._router.repeat(self._set_clock, _CLOCK_SECONDS)
        return risks

    async def close(self) -> None:
        await self._router.close()
        await self._poller.close()
        self._waiters.notify_all()

    async def ping(self) -> None:
        # Unlike PING, this fails while a Cluster is down.
        await self._router.call(_CLOCK_KEY, pack("EXISTS", _CLOCK_KEY))

    def now(self) -> float:
        return time.monotonic() + self._clock_offset

    async def read(self, key: Key, fields: Sequence[str]) -> list[bytes | None]:
        if not fields:
            return []
        record = record_key(key)
        values: list[bytes | None] = await self._router.call(record, pack("HMGET", record, *fields))
        return values

    async def fields(self, key: Key, prefix: str) -> list[str]:
        record, start = record_key(key), encode(prefix)
        names = await self._router.call(record, pack("HKEYS", record))
        return [decode(name) for name in names if name.startswith(start)]

    async def write(self, key: Key, write: Write) -> bool:
        self._require_writable()
        record = record_key(key)
        put, append, entries = write.put, write.append, write.index_entries
        if entries and self._cluster:
            await self.add_entries(entries)
            entries = ()

        # The head of write.lua gives the order of the keys and arguments.
        keys = [record, log_key(record, append.log)] if append else [record]
        values: list[Any] = [
            len(entries),
            "" if write.proof is None else self._on_proof,
            len(write.expect),
            1 if append else 0,
            len(put),
            "" if write.keep_until is None else _milliseconds(write.keep_until),
        ]
        for index, member, score in entries:
            keys.append(index_key(index))
            values += (score, member)
        if write.proof is not None:
            values += (write.proof, put[write.proof])
        for field, guard in write.expect.items():
            values += (field, b"=" + guard if isinstance(guard, bytes) else guard.value)
        if append:
            position, data = append.entry
            values += (f"{position}-0", data, _milliseconds(append.expires_at))
        for pair in put.items():
            values += pair
        if write.delete:
            values += [field for field in write.delete if field not in put]

        size = sum(map(len, put.values())) + (len(data) if append else 0)
        command = (pack if size <= LARGE else pack_large)(
            "EVALSHA", _SCRIPT_SHA, len(keys), *keys, *values
        )
        outcome: int = await self._router.call(
            record, command, writes=True, once=write.proof is None
        )
        if append and outcome:
            if outcome < 0:
                raise ValueError(f"Position {position} is not past the end of log {append.log!r}.")
            self._waiters.notify(keys[1])
        return outcome > 0

    async def erase(self, key: Key, logs: Sequence[str] = (), *, record: bool = True) -> None:
        name = record_key(key)
        keys = [log_key(name, log) for log in logs] + [name] * record
        if keys:
            await self._change("UNLINK", *keys)

    async def keys(self, tenant: str | None = None) -> AsyncIterator[Key]:
        seen: set[bytes] = set()  # SCAN may return a key twice.
        for node in self._router.topology.masters():
            cursor = None
            while cursor != b"0":
                scan = pack("SCAN", cursor or 0, "MATCH", record_pattern(tenant), "COUNT", 1000)
                cursor, records = await self._router.call(node, scan)
                for record in records:
                    if record not in seen:
                        seen.add(record)
                        yield parse_record_key(record.decode())

    async def read_log(
        self, key: Key, log: str, after: int, *, limit: int = 64, wait: float = 0
    ) -> list[LogEntry]:
        stream, after = log_key(record_key(key), log), min(max(after, 0), 2**63 - 1)

        async def read() -> list[LogEntry]:
            command = pack("XRANGE", stream, after + 1, "+", "COUNT", limit)
            entries = await self._router.call(stream, command) or ()
            return [LogEntry(int(entry_id[:-2]), data) for entry_id, (_, data) in entries]

        watch = partial(self._poller.watch, stream, after)
        return await self._waiters.follow(stream, read, wait, watch)

    async def add_entries(self, entries: Sequence[IndexEntry]) -> None:
        scored: dict[str, list[Argument]] = {}
        for index, member, score in entries:
            scored.setdefault(index_key(index), []).extend((score, member))
        await asyncio.gather(*(self._change("ZADD", key, *rest) for key, rest in scored.items()))

    async def remove_entries(self, index: str, members: Sequence[str]) -> None:
        if members:
            await self._change("ZREM", index_key(index), *members)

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
        key = index_key(index)
        span: list[Argument] = (
            [high, low, "BYSCORE", "REV"] if descending else [low, high, "BYSCORE"]
        )
        reply = await self._router.call(
            key, pack("ZRANGE", key, *span, "LIMIT", offset, limit, "WITHSCORES")
        )
        scored = zip(reply[::2], reply[1::2], strict=True)
        return [IndexEntry(index, decode(member), float(score)) for member, score in scored]

    async def score(self, index: str, member: str) -> float | None:
        key = index_key(index)
        score = await self._router.call(key, pack("ZSCORE", key, member))
        return None if score is None else float(score)

    async def count(self, index: str, low: float, high: float) -> int:
        key = index_key(index)
        return int(await self._router.call(key, pack("ZCOUNT", key, low, high)))

    async def sweep(self) -> None:
        """Redis frees what has expired by itself."""

    async def _change(self, command: str, key: str, *arguments: Argument) -> None:
        self._require_writable()
        await self._router.call(key, pack(command, key, *arguments), writes=True)

    def _require_writable(self) -> None:
        if self._readonly:
            raise StoreUnavailable("The store was opened read-only.")

    async def _set_clock(self) -> None:
        asked = time.monotonic()
        seconds, microseconds = await self._router.call(_CLOCK_KEY, pack("TIME"))
        answered = time.monotonic()
        # Redis read its clock between those two moments. Moving the offset no further than that
        # demands keeps a slow reply from disturbing it.
        theirs = int(seconds) + int(microseconds) / 1e6
        self._clock_offset = min(max(self._clock_offset, theirs - answered), theirs - asked)

    async def _examine(self, node: Address) -> list[Risk]:
        """A master's risky settings. They come from INFO, as hosts often disable CONFIG."""
        if self._wait_aof:
            try:
                await self._router.call(node, pack("WAITAOF", 1, 0, 1))
            except Unreachable:
                raise
            except StoreUnavailable as refusal:
                raise StoreUnavailable(
                    "Waiting for the append-only file needs Redis 7.2 or later, or Valkey, "
                    f"with appendonly yes. {refusal}"
                ) from None
        try:
            info = await self._router.call(node, pack("INFO", *_INFO_SECTIONS))
        except Unreachable:
            raise
        except StoreUnavailable:
            unknown = "its eviction and persistence are unchecked, and its replicas uncounted"
            return [Risk(f"Redis at {node} refuses INFO, so {unknown}.", grave=False)]
        settings, risks = read_info(info), []
        if (policy := settings.get("maxmemory_policy", "noeviction")) != "noeviction":
            text = (
                f"Redis at {node} has maxmemory-policy {policy}, so it may evict conversations "
                "when it is full; set it to noeviction."
            )
            risks.append(Risk(text, grave=True))
        if settings.get("aof_enabled") == "0":
            text = (
                f"Redis at {node} has no append-only persistence, so a restart loses every turn "
                "since its last snapshot, if it takes any; set appendonly yes."
            )
            risks.append(Risk(text, grave=settings.get("connected_slaves") == "0"))
        return risks


def _milliseconds(seconds: float) -> int:
    return int(min(max(seconds, 0), _END_OF_TIME) * 1000) + 1
