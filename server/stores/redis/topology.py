"""Which node holds a key. Sentinel and Cluster decide that; this only asks them."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from ..base import StoreUnavailable
from ..urls import Address, RedisURL
from .connection import ErrorReply, Unreachable, pack, pairs
from .keys import SLOTS, slot

T = TypeVar("T")
Ask = Callable[[Address, bytes], Awaitable[Any]]

_STRAGGLER_SECONDS = 0.25


class Topology:
    """One node, which never moves."""

    refresh_seconds: float | None = None

    def __init__(self, url: RedisURL) -> None:
        self._url = url

    def locate(self, key: str) -> Address:
        return self._url.addresses[0]

    def masters(self) -> list[Address]:
        return [self.locate("")]

    def moved(self, key: str, address: Address) -> None:
        """Take note of a MOVED reply."""

    async def refresh(self, ask: Ask) -> Address | None:
        """Look again. Returns a deposed master that may still be taking writes."""
        return None


class Sentinel(Topology):
    # A deposed master takes writes, and loses them, until it is told; so do not wait for an error.
    refresh_seconds = 0.25
    _master: Address | None = None

    def locate(self, key: str) -> Address:
        if self._master is None:
            raise Unreachable(f"No Sentinel has named the master of {self._url.service!r} yet.")
        return self._master

    async def refresh(self, ask: Ask) -> Address | None:
        service = self._url.service

        async def opinion(sentinel: Address) -> tuple[int, Address]:
            # In this order, the address is at least as new as the epoch.
            state = await ask(sentinel, pack("SENTINEL", "MASTER", service))
            if isinstance(state, ErrorReply):
                raise StoreUnavailable(
                    f"Sentinel at {sentinel} cannot name the master of {service!r} "
                    f"({state.reason}); check the service in the store URL."
                )
            named = await ask(sentinel, pack("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service))
            if not isinstance(named, list):
                raise Unreachable(f"Sentinel at {sentinel} names no master of {service!r}.")
            return int(pairs(state)[b"config-epoch"]), Address(named[0].decode(), int(named[1]))

        _, master = max(await _canvass(self._url.addresses, opinion))
        previous, self._master = self._master, master
        return previous if previous != master else None


class Cluster(Topology):
    refresh_seconds = 5.0

    def __init__(self, url: RedisURL) -> None:
        super().__init__(url)
        self._owners: list[Address | None] = [None] * SLOTS

    def locate(self, key: str) -> Address:
        owner = self._owners[slot(key)]
        if owner is None:
            raise Unreachable(f"No node of the Redis Cluster serves slot {slot(key)}.")
        return owner

    def masters(self) -> list[Address]:
        return sorted(filter(None, set(self._owners)))

    def moved(self, key: str, address: Address) -> None:
        self._owners[slot(key)] = address

    async def refresh(self, ask: Ask) -> None:
        async def opinion(node: Address) -> frozenset[tuple[int, int, Address]]:
            ranges = await ask(node, pack("CLUSTER", "SLOTS"))
            if isinstance(ranges, ErrorReply):
                raise Unreachable(f"Redis at {node} refused CLUSTER SLOTS: {ranges.reason}.")
            if not ranges:
                raise Unreachable(f"The Redis Cluster at {node} has no slots assigned yet.")
            return frozenset(
                (first, last, Address(host.decode() if host else node.host, port))
                for first, last, (host, port, *_), *_ in ranges
            )

        # A master that is cut off from the rest still names itself, so take the commonest view.
        views = Counter(await _canvass({*self._url.addresses, *self.masters()}, opinion))
        self._owners = [None] * SLOTS
        for first, last, owner in views.most_common(1)[0][0]:
            self._owners[first : last + 1] = [owner] * (last + 1 - first)


async def _canvass(nodes: Iterable[Address], opinion: Callable[[Address], Awaitable[T]]) -> list[T]:
    """Ask all nodes at once. Once one has answered, a frozen one is not waited for long."""
    answers: list[T] = []
    failures: list[StoreUnavailable] = []

    async def collect(node: Address) -> None:
        try:
            answers.append(await opinion(node))
        except StoreUnavailable as failure:
            failures.append(failure)
        else:
            if patience.when() is None:
                patience.reschedule(asyncio.get_running_loop().time() + _STRAGGLER_SECONDS)

    try:
        async with asyncio.timeout(None) as patience:
            await asyncio.gather(*map(collect, nodes))
    except TimeoutError:
        pass
    if not answers:
        # A wrong setting says more than a node that is down.
        raise min(failures, key=lambda failure: isinstance(failure, Unreachable))
    return answers


def topology_of(url: RedisURL) -> Topology:
    return {"standalone": Topology, "sentinel": Sentinel, "cluster": Cluster}[url.mode](url)
