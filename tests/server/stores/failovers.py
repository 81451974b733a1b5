"""Failovers under load, one after another. The tests run a few; this runs as many as you like:

python -m tests.server.stores.failovers sentinel|cluster COUNT [WAIT_REPLICAS]
"""

import asyncio
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

from rejoinder.server.stores import Key, StoreUnavailable, open_store
from tests.support.processes import wait_until
from tests.support.redis import RedisCluster, RedisSentinel

from .counting import step

WRITERS = 16


def by_sentinel(group: RedisSentinel, how: str) -> None:
    def may_fail_over() -> bool:
        views = [each.client.sentinel_master(group.service) for each in group.sentinels]
        seen = group.sentinels[-1].client.sentinel_slaves(group.service)
        linked = [(r["flags"], r.get("master-link-status")) for r in seen] == [("slave", "ok")]
        return linked and {(v["flags"], v["port"]) for v in views} == {
            ("master", group.master.port)
        }

    wait_until(may_fail_over, "the Sentinels to agree")
    old = group.failover(how)
    if how == "kill":
        old.start()
    old.thaw()
    wait_until(lambda: old.follows(group.master), "the old master to be a replica")


def in_cluster(cluster: RedisCluster, how: str) -> None:
    old, heir = cluster.masters[0], cluster.replicas[0]
    if how == "ask":
        heir.command("CLUSTER", "FAILOVER", "TAKEOVER")  # without a word to its master
    else:
        getattr(old, how)()
    wait_until(lambda: heir.client.role()[0] == b"master", "the replica's promotion")
    if how == "kill":
        old.start()
    old.thaw()
    wait_until(lambda: old.follows(heir), "the old master to be a replica")
    cluster.masters[0], cluster.replicas[0] = heir, old

    def settled() -> bool:
        views = [node.command("CLUSTER", "NODES") for node in cluster.nodes]
        return all(view.count(b"slave") == 3 and b"fail" not in view for view in views)

    wait_until(settled, "all nodes to know")
    if how == "ask":  # For two node timeouts, Redis 7.0 lets a node reuse the votes that it won.
        time.sleep(3)


async def fail_over(folder: Path, kind: str, count: int, **options) -> tuple[int, int]:
    """How many writes were acknowledged, and how often one turned out to be lost."""
    if kind == "sentinel":
        group, depose = RedisSentinel(folder), by_sentinel
    else:
        group, depose = RedisCluster(folder, replicas=True), in_cluster
    acknowledged = lost = 0

    async def writer(key: Key) -> None:
        """Each write expects the last one, and so does a read in between."""
        nonlocal acknowledged, lost
        n, last_round = 0, False
        while not last_round:
            with suppress(StoreUnavailable):
                ending = faults.done()
                [seen] = await store.read(key, ["count"])
                if int(seen or 0) < n or not await store.write(key, step(n + 1)):
                    lost, n = lost + 1, int(seen or 0)
                else:
                    acknowledged, n = acknowledged + 1, n + 1
                last_round = ending
            await asyncio.sleep(0.02)

    def depose_all() -> None:
        for how in islice(cycle(["ask", "kill", "freeze"]), count):
            depose(group, how)

    with group:
        store = open_store(group.url, **options)
        await store.open()
        try:
            faults = asyncio.create_task(asyncio.to_thread(depose_all))
            await asyncio.gather(faults, *(writer(Key("acme", str(n))) for n in range(WRITERS)))
        finally:
            await store.close()
    return acknowledged, lost


if __name__ == "__main__":
    kind, count, *fixed = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        run = fail_over(Path(folder), kind, int(count), wait_replicas=next(map(int, fixed), None))
        acknowledged, lost = asyncio.run(run)
    print(f"{count} failovers: {acknowledged:,} writes acknowledged, {lost} found lost")
    sys.exit(lost > 0)
