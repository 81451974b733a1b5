"""Sentinel and Cluster, while masters change and slots move."""

import asyncio
from contextlib import suppress

import pytest

from rejoinder.server.stores import Key, StoreUnavailable, Write, open_store
from tests.support.processes import wait_until
from tests.support.redis import RedisCluster, RedisSentinel

from .counting import KEY, count_through, step
from .failovers import fail_over

pytestmark = pytest.mark.slow

RECORD = "rejoinder:{acme:counter}"


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
async def test_by_default_no_kind_of_failover_loses_an_acknowledged_write(tmp_path, kind):
    acknowledged, lost = await fail_over(tmp_path, kind, 3)
    assert acknowledged > 100 and lost == 0


async def until_it_works(call):
    async with asyncio.timeout(60):
        while True:
            with suppress(StoreUnavailable):
                return await call()


async def test_a_master_that_lost_its_replica_serves_only_once_the_sentinels_vouch_for_it(
    tmp_path, connect
):
    with RedisSentinel(tmp_path, down_after_ms=30_000) as redis:
        store, replica = await connect(redis.url), redis.replica
        hasty = await connect(redis.url, wait_replicas=0)
        assert await store.write(KEY, step(1))
        # From the master's side, this is just what a failover behind its back looks like.
        for sentinel in redis.sentinels[1:]:
            sentinel.freeze()
        replica.kill()
        calls = store.read(KEY, ["count"]), store.write(KEY, step(2))
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            assert "may have been deposed" in str(outcome)
        assert await hasty.read(KEY, ["count"])

        for sentinel in redis.sentinels:
            sentinel.thaw()
        assert await until_it_works(lambda: store.write(KEY, step(2)))


async def test_a_master_that_lost_its_replica_serves_only_once_the_cluster_vouches_for_it(
    tmp_path, connect
):
    with RedisCluster(tmp_path, "cluster-node-timeout 30000", replicas=True) as cluster:
        store, master = await connect(cluster.url), cluster.owner(cluster.slot(RECORD))
        assert master is not cluster.owner(cluster.slot("rejoinder:clock"))
        # Another process writes. This one has not yet asked that master for any key.
        assert await (await connect(cluster.url)).write(KEY, step(1))
        others = [node for node in cluster.masters if node is not master]
        for node in others:
            node.freeze()
        cluster.replicas[cluster.masters.index(master)].kill()
        with pytest.raises(StoreUnavailable, match="may have been deposed"):
            await store.read(KEY, ["count"])
        for node in others:
            node.thaw()
        assert await until_it_works(lambda: store.write(KEY, step(2)))


async def test_the_master_is_used_while_every_sentinel_is_down(tmp_path, connect):
    with RedisSentinel(tmp_path, "appendfsync always") as redis:
        store, master = await connect(redis.url), redis.master
        for sentinel in redis.sentinels:
            sentinel.kill()
        await count_through(store, during=master.restart)


async def test_a_deposed_master_is_left_while_it_still_takes_writes(tmp_path, connect):
    with RedisSentinel(tmp_path) as redis:
        store = await connect(redis.url)
        redis.sentinels[0].freeze()
        old = await asyncio.to_thread(redis.failover, "ask")
        redis.master.client.hset(RECORD, "where", "new master")
        while await store.read(KEY, ["where"]) != [b"new master"]:
            await asyncio.sleep(0.02)
        assert old.client.role()[0] == b"master"

        unknown = open_store(f"redis+sentinel://{redis.sentinels[1].address}/other")
        with pytest.raises(StoreUnavailable, match="check the service"):
            await unknown.open()


@pytest.fixture(scope="module")
def three_masters(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(three_masters):
    three_masters.flush()
    return three_masters


async def test_one_address_leads_to_all_masters_and_needs_no_redirection(cluster, connect):
    store = await connect(f"redis+cluster://{cluster.masters[0].address}")
    for node in cluster.masters:
        node.client.config_resetstat()
    await asyncio.gather(*(store.write(Key("acme", str(n)), step(1)) for n in range(100)))
    for node in cluster.masters:
        assert node.client.dbsize() > 0
        assert "errorstat_MOVED" not in node.client.info("errorstats")
    with pytest.raises(StoreUnavailable, match=r"use a redis\+cluster:// store URL"):
        await open_store(cluster.masters[0].url).open()


async def test_each_stage_of_a_slot_move_is_followed(cluster, connect):
    store, slot = await connect(cluster.url), cluster.slot(RECORD)
    await store.write(KEY, Write(put={"a": b"1"}))
    source, target = cluster.begin_move(slot)
    target.client.script_flush()

    def refused(code):
        return f"errorstat_{code}" in source.client.info("errorstats")

    # The record is still on the source, where its log cannot be made.
    source.client.config_resetstat()
    straddling = asyncio.create_task(store.write(KEY, step(1)))
    await asyncio.to_thread(wait_until, lambda: refused("TRYAGAIN") or refused("ASK"), "a refusal")
    cluster.move_keys(slot, source, target)
    assert await store.write(KEY, Write({"a": b"1"}, {"a": b"2"}))
    assert await store.read(KEY, ["a"]) == [b"2"]
    assert refused("ASK")
    cluster.finish_move(slot, source, target)
    assert await straddling
    assert await store.read(KEY, ["a", "count"]) == [b"2", b"1"]


async def test_slot_moves_in_the_middle_of_writes_fail_none(cluster, connect):
    def move_back_and_forth():
        for _ in range(10):
            cluster.move_slot(cluster.slot(RECORD))

    await count_through(await connect(cluster.url), during=move_back_and_forth, patient=False)
