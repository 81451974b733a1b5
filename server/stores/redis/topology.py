"""Which node is the master of a key. Sentinel and Cluster decide that; this only asks them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.cluster import ClusterNode, NodesManager

from ..base import StoreUnavailable
from .connections import (
    CONNECT_SECONDS,
    Unreachable,
    connection_options,
    new_connection,
    not_reached,
    read_info,
    reason,
)
from .keys import slot
from .urls import Address, RedisURL

T = TypeVar("T")

_STRAGGLER_SECONDS = 0.25
_FAULTS = (exceptions.RedisError, exceptions.RedisClusterException, OSError, StoreUnavailable)


class Topology:
    """One address. Behind it, a proxy or a DNS record may change masters."""

    authority = "a new connection to its address"
    """Who confirms that a node is still the master, for error messages."""
    fails_over = False
    """Whether replicas are promoted automatically."""
    redirects = False
    """Whether a node that is not a key's master says which one is."""
    refresh_seconds: float | None = None

    def __init__(self, url: RedisURL) -> None:
        self._url = url

    def locate(self, key: str) -> Address:
        return self._url.addresses[0]

    def masters(self) -> list[Address]:
        return [self.locate("")]

    async def moved(self, redirection: exceptions.MovedError) -> None:
        """Take note of a slot's new master."""

    async def refresh(self, suspect: Address | None = None) -> None:
        """Ask again who the masters are. A `suspect` has just failed to answer."""

    async def confirms(self, node: Address, info: bytes, seconds: float) -> bool:
        """Whether the node that gave this INFO was found to be master in the last `seconds`."""
        connection = new_connection(self._url, node)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await connection.send_command("INFO", "replication")
                now = read_info(await connection.read_response())
        except _FAULTS:
            return False
        finally:
            await connection.disconnect(nowait=True)
        if now.get("master_replid") != read_info(info).get("master_replid"):
            raise exceptions.ConnectionError("its address leads to another master now")
        return True

    async def close(self) -> None: ...

    async def _canvass(
        self, nodes: Iterable[Address], ask: Callable[[Address], Awaitable[T]], patience: float
    ) -> dict[Address, T]:
        """Ask all nodes at once. Once one has answered, the others get `patience` seconds."""
        answers: dict[Address, T] = {}
        failures: list[StoreUnavailable] = []

        async def collect(node: Address) -> None:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    answers[node] = await ask(node)
            except _FAULTS as error:
                failures.append(not_reached(self._url, node, error))
            else:
                if stragglers.when() is None:
                    stragglers.reschedule(asyncio.get_running_loop().time() + patience)

        with suppress(TimeoutError):
            async with asyncio.timeout(None) as stragglers:
                await asyncio.gather(*map(collect, nodes))
        if not answers:
            # Report a wrong setting, such as a password, before a node that is merely down.
            raise min(failures, key=lambda failure: isinstance(failure, Unreachable))
        return answers


class Sentinel(Topology):
    """It asks every Sentinel. The package's `discover_master` believes the first that answers,
    which may be the last to hear of a failover."""

    authority = "the Sentinels"
    fails_over = True
    # A deposed master answers until it is told, so do not wait for an error.
    refresh_seconds = 0.25

    def __init__(self, url: RedisURL) -> None:
        super().__init__(url)
        self._master: Address | None = None
        options = connection_options(url, "sentinel")
        self._sentinels: dict[Address, Any] = {
            node: Redis.from_pool(ConnectionPool(host=node.host, port=node.port, **options))
            for node in url.addresses
        }

    def locate(self, key: str) -> Address:
        if self._master is None:
            raise Unreachable(f"No Sentinel has named the master of {self._url.service!r} yet.")
        return self._master

    async def refresh(self, suspect: Address | None = None) -> None:
        views = await self._canvass(self._sentinels, self._view, _STRAGGLER_SECONDS)
        _, self._master = max(views.values(), key=lambda view: view[0]["config-epoch"])

    async def confirms(self, node: Address, info: bytes, seconds: float) -> bool:
        def heard(state: dict[str, Any]) -> bool:
            return bool(state["last-ok-ping-reply"] < 1000 * seconds)

        async def verdict(sentinel: Address) -> bool | None:
            """None from a Sentinel that is cut off, from the master or from most of the others."""
            state, master = await self._view(sentinel)
            if master != node or "failover_in_progress" in state["flags"] or state["is_odown"]:
                return False
            peers = await self._sentinels[sentinel].sentinel_sentinels(self._url.service)
            in_majority = 2 * (1 + sum(map(heard, peers))) > 1 + len(peers)
            return (in_majority and heard(state)) or None

        with suppress(StoreUnavailable):
            verdicts = (await self._canvass(self._sentinels, verdict, _STRAGGLER_SECONDS)).values()
            # The ones that have lost the master could depose it, unless they are outnumbered.
            return False not in verdicts and 2 * sum(map(bool, verdicts)) > len(verdicts)
        return False

    async def close(self) -> None:
        for sentinel in self._sentinels.values():
            with suppress(*_FAULTS):
                await sentinel.aclose()

    async def _view(self, sentinel: Address) -> tuple[dict[str, Any], Address]:
        service = self._url.service
        # In this order, the address is at least as new as the epoch in the state.
        questions = self._sentinels[sentinel].pipeline(transaction=False)
        questions.sentinel_master(service).sentinel_get_master_addr_by_name(service)
        state, named = await questions.execute(raise_on_error=False)
        if isinstance(state, Exception):
            raise StoreUnavailable(
                f"Sentinel at {sentinel} cannot name the master of {service!r} "
                f"({reason(state)}); check the service in the store URL."
            )
        if not isinstance(named, tuple):
            raise Unreachable(f"Sentinel at {sentinel} names no master of {service!r}.")
        host, port = named
        return state, Address(host.decode() if isinstance(host, bytes) else host, port)


class Cluster(Topology):
    authority = "most of the Cluster's masters (by CLUSTER NODES)"
    fails_over = redirects = True
    refresh_seconds = 5.0

    def __init__(self, url: RedisURL) -> None:
        super().__init__(url)
        # The package asks one node after another, so with no timeout a frozen one would stop it.
        options = connection_options(url, "cluster")
        options["socket_timeout"] = CONNECT_SECONDS
        self._nodes = NodesManager(
            [ClusterNode(*address, **options) for address in url.addresses],
            require_full_coverage=False,
            connection_kwargs=options,
            dynamic_startup_nodes=False,  # Keep the URL's hosts: every IP address may change.
        )

    def locate(self, key: str) -> Address:
        try:
            owner = self._nodes.get_node_from_slot(slot(key))
        except exceptions.SlotNotCoveredError:
            raise Unreachable(f"No node of the Redis Cluster serves slot {slot(key)}.") from None
        return Address(owner.host, int(owner.port))

    def masters(self) -> list[Address]:
        return sorted(self._masters())

    async def moved(self, redirection: exceptions.MovedError) -> None:
        # A node that does not know its own name redirects with none.
        if redirection.host and redirection.slot_id in self._nodes.slots_cache:
            await self._nodes.move_slot(redirection)

    async def refresh(self, suspect: Address | None = None) -> None:
        seeds = ", ".join(map(str, self._url.addresses))
        known = [(node.host, int(node.port)) for node in self._nodes.nodes_cache.values()]
        try:
            await self._nodes.initialize(known, suspect and f"{suspect.host}:{suspect.port}")
        except IndexError:  # The package looks for a first master.
            raise Unreachable(f"The Redis Cluster at {seeds} has no slots assigned yet.") from None
        except _FAULTS as error:
            raise not_reached(self._url, seeds, error) from None

    async def confirms(self, node: Address, info: bytes, seconds: float) -> bool:
        """Each master that has heard from it since is a vote. One that doubts it is a veto."""
        masters = self._masters()

        async def view(master: Address) -> tuple[float, list[list[str]]]:
            now, _ = await masters[master].execute_command("TIME")
            rows = await masters[master].execute_command("CLUSTER", "NODES")
            return int(now), [row.split() for row in rows.decode().splitlines()]

        try:
            views = await self._canvass(masters, view, CONNECT_SECONDS / 2)
            name = next(row[0] for row in views[node][1] if "myself" in row[2])
        except (StoreUnavailable, KeyError):
            return False
        votes = 0
        for now, rows in views.values():
            for id, _, flags, _, _, heard_at, _, _, *slots in rows:
                if id == name and "master" in flags and "fail" not in flags and slots:
                    votes += "myself" in flags or now + 1 - int(heard_at) / 1000 <= seconds
                elif id == name:
                    return False
        return 2 * votes > len(masters)

    async def close(self) -> None:
        for group in ("nodes_cache", "startup_nodes"):
            with suppress(*_FAULTS):
                await self._nodes.aclose(group)

    def _masters(self) -> dict[Address, ClusterNode]:
        nodes = self._nodes.get_nodes_by_server_type("primary")
        return {Address(node.host, int(node.port)): node for node in nodes}


def topology_of(url: RedisURL) -> Topology:
    return {"standalone": Topology, "sentinel": Sentinel, "cluster": Cluster}[url.mode](url)
