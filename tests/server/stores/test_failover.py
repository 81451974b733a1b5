"""Sentinel and Cluster, while masters change and slots move."""

import asyncio

import pytest

from rejoinder.server.stores import Key, StoreUnavailable, Write, open_store
from tests.support.processes import wait_until
from tests.support.redis import RedisCluster, RedisSentinel

from .counting import KEY, count_through, step

pytestmark = pytest.mark.slow

RECORD = "rejoinder:{acme:counter}"


@pytest.mark.parametrize("how", ["kill", "freeze", "ask"])
async def test_a_sentinel_failover_loses_no_write_that_waited_for_the_replica(
    tmp_path, connect, how
):
    with RedisSentinel(tmp_path) as redis:
        store = await connect(redis.url, wait_replicas=1)

        def fail_over():
            old = redis.failover(how)
            if how == "kill":
                old.start()
            old.thaw()
            wait_until(lambda: old.follows(redis.master), "the old master to be a replica")

        await count_through(store, during=fail_over)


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


@pytest.mark.parametrize(("fault", "cure"), [("kill", "start"), ("freeze", "thaw")])
async def test_a_cluster_failover_loses_no_write_that_waited_for_the_replica(
    tmp_path, connect, fault, cure
):
    with RedisCluster(tmp_path, replicas=True) as cluster:
        old = cluster.owner(cluster.slot(RECORD))
        heir = cluster.replicas[cluster.masters.index(old)]

        def fail_over():
            getattr(old, fault)()
            wait_until(lambda: heir.client.role()[0] == b"master", "the replica's promotion")
            getattr(old, cure)()
            wait_until(lambda: old.follows(heir), "the old master to be a replica")

        await count_through(await connect(cluster.url, wait_replicas=1), during=fail_over)
