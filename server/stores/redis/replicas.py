"""Holding back a master's replies until a failover cannot undo them.

A batch of commands ends with a small write of its own, the *probe*, and a WAIT for the master's
replicas. If they all acknowledge it, two things are known:

- Whichever of them is promoted has all that the batch wrote, and all that it read.
- None of them had been promoted when the batch ran, so it was not served by a deposed master.

The number of replicas rises as soon as the master reports one more. It is asked along with other
commands, and the router sends an idle master one each second. But a replica that has gone looks to
its master just like one that has taken its place. So the number falls only when whoever decides on
failovers has heard from the master since, and still takes it for the master.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from redis import exceptions

from ..base import StoreUnavailable
from ..rope import Data
from .connections import ReplyLost, pack, reason
from .keys import probe_key
from .pipeline import Exchange
from .topology import Topology
from .urls import Address

# Longer than the second between syncs of `appendfsync everysec`, and shorter than the silence
# after which a connection is given up.
_WAIT_MILLISECONDS = 2000
_SILENT_REPLICA_SECONDS = 5
"""A replica reports every second. Its master keeps it attached through a minute of silence."""
_COUNT_SECONDS = 0.25
_INFO = pack("INFO", "replication")
_REPLICA_LAG = re.compile(rb"state=online,offset=-?\d+,lag=(\d+)")


@dataclass(frozen=True)
class Durability:
    """What a write waits for."""

    replicas: int | None
    """None stands for all that are attached to its master."""
    disk: bool


def attached(info: bytes) -> int:
    """How many replicas follow a master, by its INFO. One that still loads its copy does not."""
    return sum(int(lag) < _SILENT_REPLICA_SECONDS for lag in _REPLICA_LAG.findall(info))


class Replicas:
    """The replicas of one master."""

    def __init__(self, node: Address, topology: Topology, durability: Durability) -> None:
        self._node, self._topology, self._durability = node, topology, durability
        self._count = 0
        self._counted_at = 0.0
        self._missed_since: float | None = None

    async def run(
        self, exchange: Exchange, commands: list[Data], key: str | None, *, strict: bool
    ) -> list[Any]:
        """Run a batch. Raises `StoreUnavailable` if its replies cannot be relied on.

        `key` is any of its keys. A batch with none, such as a SCAN, waits for nothing. Only a
        `strict` one, of writes, waits for the disk or for more replicas than are attached.
        """
        wanted, disk = self._wanted(strict), strict and self._durability.disk
        began, waits = monotonic(), key is not None and (wanted > 0 or disk)
        if not (waits or self._is_time_to_count(began)):
            return await exchange(commands)

        barrier = _barrier(key, wanted, disk=disk) if waits and key else []
        replies = await exchange([*commands, *barrier, _INFO])
        info, outcome = replies.pop(), replies[len(commands) :]
        present = self._recount(info)
        if key is not None and self._wanted(strict) > wanted:  # One more has attached.
            await self.run(exchange, [], key, strict=strict)
        elif waits:
            await self._check(outcome, present, info, began, strict=strict)
        return replies[: len(commands)]

    def _is_time_to_count(self, now: float) -> bool:
        if self._durability.replicas == 0:
            return False
        # Where failovers are automatic, a replica may be promoted a moment after it has attached.
        return self._topology.fails_over or now - self._counted_at > _COUNT_SECONDS

    def _wanted(self, strict: bool) -> int:
        fixed = self._durability.replicas
        if fixed is None:
            return self._count
        return fixed if strict else min(fixed, self._count)

    def _recount(self, info: bytes | Exception) -> int:
        self._counted_at = monotonic()
        if isinstance(info, Exception):  # This user may not run INFO.
            return self._count
        if b"role:master" not in info and not self._topology.redirects:
            raise exceptions.ConnectionError("it became a read-only replica")
        present = attached(info)
        self._count = max(self._count, present)
        return present

    async def _check(
        self, outcome: Sequence[Any], present: int, info: Any, began: float, *, strict: bool
    ) -> None:
        """Raise unless the barrier's `outcome` shows that a failover would keep the batch."""
        node, (*probe, waited) = self._node, outcome
        if isinstance(waited, Exception):
            if "UNBLOCKED" in str(waited):
                raise ReplyLost(f"Redis at {node} is no longer the master.")
            raise StoreUnavailable(
                f"Redis at {node} did not confirm a write: {reason(waited)}. Allow WAIT, or "
                "set REJOINDER_WAIT_REPLICAS=0 and risk the last commits in a failover."
            )
        on_disk, acknowledged = waited if isinstance(waited, list) else (True, waited)
        if not on_disk:
            raise StoreUnavailable(f"Redis at {node} did not sync a write to disk in time.")

        if acknowledged >= self._wanted(strict):
            self._missed_since = None
            # A full Redis refuses the probe, and then the acknowledgements may all be old.
            if probe and isinstance(probe[0], exceptions.OutOfMemoryError):
                await self._confirm_master(info, _WAIT_MILLISECONDS / 1000)
            return
        self._missed_since = self._missed_since or began
        if present < self._count:
            await self._confirm_master(info, monotonic() - self._missed_since)
            self._count, self._missed_since = present, None
        if acknowledged < (wanted := self._wanted(strict)):
            raise StoreUnavailable(
                f"A write to Redis at {node} reached {acknowledged} of {wanted} replicas in time."
            )

    async def _confirm_master(self, info: bytes, seconds: float) -> None:
        if not await self._topology.confirms(self._node, info, seconds):
            raise ReplyLost(
                f"Redis at {self._node} may have been deposed: neither its replicas nor "
                f"{self._topology.authority} confirm that it is still the master."
            )


def _barrier(key: str, replicas: int, *, disk: bool) -> list[bytes]:
    probe = probe_key(key)
    wait = pack(*(("WAITAOF", 1) if disk else ("WAIT",)), replicas, _WAIT_MILLISECONDS)
    return [pack("HSET", probe, "", ""), pack("UNLINK", probe), wait] if replicas else [wait]
