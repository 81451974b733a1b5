"""One Redis node: its settings, and what can go wrong with it."""

import asyncio
import tempfile

import pytest
import redis

from rejoinder.server.stores import (
    Append,
    Expect,
    IndexEntry,
    Key,
    LogEntry,
    StoreUnavailable,
    Write,
    open_store,
)
from tests.support.processes import Process, free_port, wait_until
from tests.support.proxy import LossyProxy
from tests.support.redis import RedisServer

from .counting import KEY, count_through, step


@pytest.fixture
def start(tmp_path):
    servers = []

    def start(*config, **options):
        servers.append(RedisServer(tmp_path / str(len(servers)), *config, **options))
        return servers[-1].start()

    yield start
    for server in servers:
        server.kill()


async def refusal(url, **options):
    with pytest.raises(StoreUnavailable) as raised:
        await open_store(url, **options).open()
    assert "\n" not in str(raised.value)
    return str(raised.value)


async def test_keys_are_laid_out_as_documented(redis_url, session_redis, connect):
    store = await connect(redis_url)
    append = Append("events", LogEntry(1, b""), 4e9)
    await store.write(Key("a:{*}", "c1"), Write(put={"f": b""}, append=append))
    await store.add_entries([IndexEntry("due", "m", 1)])
    client = session_redis.client
    assert {key: client.type(key) for key in client.scan_iter()} == {
        b"rejoinder:{a%3A%7B%2A%7D:c1}": b"hash",
        b"rejoinder:{a%3A%7B%2A%7D:c1}:log:events": b"stream",
        b"rejoinder:index:due": b"zset",
    }
    await store.erase(Key("a:{*}", "c1"), ["events"])
    await store.remove_entries("due", ["m"])
    assert client.dbsize() == 0


async def test_any_number_of_callers_and_waiters_share_one_connection(start, connect):
    server = start()
    store = await connect(server.url)
    await store.write(KEY, step(1))
    server.client.config_resetstat()
    keys = [Key("acme", str(n)) for n in range(2000)]
    waiters = asyncio.gather(*(store.read_log(key, "log", 0, wait=600) for key in keys))
    await asyncio.gather(*(store.write(key, step(1)) for key in keys))
    assert all(await waiters)
    assert [client["name"] for client in server.client.client_list()].count("rejoinder") == 1
    assert server.client.info("stats")["total_reads_processed"] < len(keys) / 4


async def test_a_write_whose_reply_is_lost_is_applied_once(redis_url, session_redis, connect):
    async with LossyProxy(session_redis.port) as proxy:
        store = await connect(f"redis://127.0.0.1:{proxy.port}")
        await store.write(KEY, step(1))
        proxy.lose_reply_to(b"EVALSHA")
        assert await store.write(KEY, step(2))
        proxy.lose_reply_to(b"XRANGE")
        assert [entry.position for entry in await store.read_log(KEY, "log", 0)] == [1, 2]
        assert proxy.lost == 2


async def test_with_no_proof_a_lost_reply_is_an_error_not_a_failed_guard(
    redis_url, session_redis, connect
):
    async with LossyProxy(session_redis.port) as proxy:
        store = await connect(f"redis://127.0.0.1:{proxy.port}")
        await store.write(KEY, step(1))
        proxy.lose_reply_to(b"EVALSHA")
        with pytest.raises(StoreUnavailable):
            await store.write(KEY, Write({"a": Expect.ABSENT}, {"a": b"1"}))
        assert await store.read(KEY, ["a"]) == [b"1"]


async def test_a_script_flush_is_survived(redis_url, session_redis, connect):
    store = await connect(redis_url)
    for n in range(1, 4):
        session_redis.client.script_flush()
        keys = [Key("acme", str(each)) for each in range(20)]
        assert all(await asyncio.gather(*(store.write(key, step(n)) for key in keys)))


async def test_a_restart_in_the_middle_of_writes_loses_and_repeats_none(start, connect):
    server = start("appendfsync always")
    await count_through(await connect(server.url), during=server.restart)


async def test_a_call_waits_while_redis_loads(start, connect):
    server = start("appendonly no", "key-load-delay 500", "rdbcompression no")
    store = await connect(server.url)
    await asyncio.gather(*(store.write(Key("acme", str(n)), step(1)) for n in range(500)))
    server.client.save()
    server.kill()
    server.command_line += ["--loading-process-events-interval-bytes", "1024"]
    server.start(wait=False)
    wait_until(lambda: Process.ready(server), "Redis to listen")
    assert await store.read(Key("acme", "499"), ["count"]) == [b"1"]
    assert server.client.info("errorstats")["errorstat_LOADING"]["count"] > 0


@pytest.mark.parametrize(("fault", "cure"), [("kill", "start"), ("freeze", "thaw")])
async def test_every_call_fails_while_redis_is_away_and_works_after(start, connect, fault, cure):
    server = start()
    store = await connect(server.url)
    waiting = asyncio.create_task(store.read_log(KEY, "log", 0, wait=600))
    await store.ping()
    getattr(server, fault)()
    calls = [
        store.ping(),
        store.write(KEY, step(1)),
        store.add_entries([IndexEntry("i", "m", 1)]),
        waiting,
    ]
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(outcome, StoreUnavailable) and server.address in str(outcome)
    getattr(server, cure)()
    assert await store.write(KEY, step(1))
    assert len(await store.read_log(KEY, "log", 0)) == 1


@pytest.mark.parametrize(
    "program", ["redis-server", pytest.param("valkey-server", marks=pytest.mark.slow)]
)
async def test_a_full_redis_refuses_a_write_whole_and_still_lets_go(start, connect, program):
    server = start(program=program)
    store = await connect(server.url)
    await store.write(
        KEY, Write(put={"a": b"1", "b": b"2"}, index_entries=[IndexEntry("i", "m", 1)])
    )
    server.client.config_set("maxmemory", 1)
    for write in [
        Write(put={"c": b"3"}, delete=["a"], keep_until=1),
        Write(delete=["a"], append=step(1).append),
        Write(put={"c": b"3"}, delete=["a"], index_entries=[IndexEntry("i", "n", 1)]),
    ]:
        with pytest.raises(StoreUnavailable, match="is full"):
            await store.write(KEY, write)
    assert await store.read(KEY, ["a", "b", "c"]) == [b"1", b"2", None]
    assert await store.read_log(KEY, "log", 0) == []

    server.client.script_flush()
    assert await store.write(KEY, Write({"a": b"1"}, delete=["a"]))
    assert await store.fields(KEY, "") == ["b"]
    await store.erase(KEY, ["log"])
    await store.remove_entries("i", ["m"])
    assert server.client.dbsize() == 0


async def test_a_write_waits_for_its_replica_and_fails_without_it(start, connect):
    master = start()
    replica = start(f"replicaof 127.0.0.1 {master.port}")
    wait_until(lambda: replica.follows(master), "the replica")
    store, other = [await connect(master.url, wait_replicas=1) for _ in range(2)]
    master.client.config_resetstat()
    await asyncio.gather(*(store.write(Key("acme", str(n)), step(1)) for n in range(200)))
    assert replica.client.dbsize() == 400
    assert master.client.info("commandstats")["cmdstat_wait"]["calls"] < 50

    replica.freeze()
    # The second attempt finds its proof, on a connection that has written nothing.
    for attempt in (store, other):
        with pytest.raises(StoreUnavailable, match="0 of 1 replicas"):
            await attempt.write(KEY, step(1))
    replica.thaw()
    assert await store.write(KEY, step(1))
    assert "read-only replica" in await refusal(replica.url)


@pytest.mark.slow
async def test_a_write_that_waited_for_the_append_only_file_is_in_it(start, connect):
    server = start("appendfsync everysec", program="valkey-server")
    store = await connect(server.url, wait_aof=True)
    await store.write(Key("acme", "other"), step(1))  # It loads the script.
    server.client.config_resetstat()
    assert await store.write(KEY, step(1))
    assert server.client.info("commandstats")["cmdstat_waitaof"]["calls"] == 1
    server.restart()
    assert await store.read(KEY, ["count"]) == [b"1"]
    with pytest.raises(StoreUnavailable, match="0 of 1 replicas"):
        await (await connect(server.url, wait_aof=True, wait_replicas=1)).write(KEY, step(2))


@pytest.mark.parametrize(
    "program", ["redis-server", pytest.param("valkey-server", marks=pytest.mark.slow)]
)
async def test_waiting_for_an_append_only_file_that_cannot_be_had_is_refused(start, program):
    server = start("appendonly no", program=program)
    assert "7.2 or later" in await refusal(server.url, wait_aof=True)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (["maxmemory-policy volatile-lru"], {"may evict": True}),
        (["appendonly no"], {"persistence": True}),
        (
            ["maxmemory-policy allkeys-lru", "appendonly no", 'rename-command CONFIG ""'],
            {"may evict": True, "persistence": True},
        ),
        (['rename-command INFO ""'], {"unchecked": False}),
    ],
)
async def test_settings_that_can_lose_data_are_reported(start, config, expected):
    store = open_store(start(*config).url)
    risks = await store.open()
    await store.close()
    for (words, grave), risk in zip(expected.items(), risks, strict=True):
        assert words in risk.text and risk.grave == grave


async def test_the_urls_of_the_redis_package_lead_where_they_lead_it(start, connect):
    with tempfile.TemporaryDirectory() as short:  # A socket's path is limited to 100 characters.
        server = start(f"unixsocket {short}/r.sock", "user app on >p@ss ~* +@all", password="pw")
        urls = [
            f"unix://:pw@{short}/r.sock?db=1",
            f"unix://{short}/r.sock?db=2&username=app&password=p@ss",
            f"redis://:pw@{server.address}?db=3",
            f"redis://:pw@{server.address}/9?db=4&client_name=shop&socket_keepalive=yes",
            f"redis://app@:{server.port}/5?password=p%40ss&protocol=3&decode_responses=True",
            f"redis://:pw@{server.address}/6?socket_timeout=5&retry_on_timeout=true",
            f"redis://:pw@{server.address}/7?max_connections=1&health_check_interval=1",
        ]
        for url in urls:
            store = await connect(url)
            assert await store.write(KEY, step(1))
            assert await store.read(KEY, ["count"]) == [b"1"]
            with redis.Redis.from_url(url) as theirs:
                assert theirs.exists("rejoinder:{acme:counter}")
    assert "shop" in [client["name"] for client in server.client.client_list()]


async def test_a_connection_that_was_closed_while_idle_puts_no_write_in_doubt(start, connect):
    server = start()
    store = await connect(server.url)
    server.client.client_kill_filter(_type="normal", skipme=True)
    await asyncio.sleep(0.05)
    assert await store.write(KEY, Write({"a": Expect.ABSENT}, {"a": b"1"}))


async def test_by_default_a_write_waits_for_the_replicas_that_are_attached(start, connect):
    master = start("appendonly no")
    replica = start(f"replicaof 127.0.0.1 {master.port}")
    wait_until(lambda: replica.follows(master), "the replica")
    store, hasty = open_store(master.url), await connect(master.url, wait_replicas=0)
    assert [risk.grave for risk in await store.open()] == [False]

    replica.freeze()
    assert await hasty.write(Key("acme", "other"), step(1))
    # What the replica lacks is not shown to a reader either.
    calls = store.write(KEY, step(1)), store.read(Key("acme", "other"), ["count"])
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert "0 of 1 replicas" in str(outcome)
    replica.kill()
    assert await store.write(KEY, step(1))
    assert master.client.keys("*probe*") == []
    await store.close()


async def test_a_user_with_the_documented_permissions_can_do_everything(start, connect):
    commands = (
        "+evalsha +script|load +select +time +info +wait +exists +scan +unlink +pexpireat "
        "+@hash +@stream +@sortedset"
    )
    server = start(f"user app on >p@ss/word ~rejoinder:* {commands}")
    store = open_store(f"redis://app:p%40ss%2Fword@{server.address}/3")
    assert await store.open() == []
    write = step(1)
    write.index_entries, write.keep_until = [IndexEntry("i", "m", 1)], 4e9
    assert await store.write(KEY, write)
    assert server.client.info("keyspace")["db3"]["keys"] == 3
    assert [key async for key in store.keys("acme")] == [KEY]
    await store.erase(KEY, ["log"])
    await store.close()


async def test_a_refusal_at_the_start_names_the_cause_and_never_the_password(start):
    address, sentinel = start(password="sesame").address, "redis+sentinel://{}/main"
    cases = {
        f"redis://{address}": "requires a password",
        f"redis://:hunter2@{address}": "refused the login",
        f"redis://:sesame@{address}/99": "refused database 99",
        f"redis+cluster://:sesame@{address}": "use a redis:// store URL",
        sentinel.format(address): "give sentinel_password",
        f"rediss://:hunter2@{address}": "TLS settings",
        f"redis://:hunter2@127.0.0.1:{free_port()}": "connection refused",
    }
    messages = await asyncio.gather(*map(refusal, cases))
    for message, cause in zip(messages, cases.values(), strict=True):
        assert cause in message and "hunter2" not in message and "sesame" not in message


@pytest.mark.slow
async def test_a_certificate_is_checked_unless_the_url_says_otherwise(start, connect):
    server = start("tls-auth-clients no", tls=True)
    assert "is not trusted" in await refusal(f"rediss://{server.address}")
    assert "require TLS" in await refusal(f"redis://{server.address}")
    store = await connect(f"rediss://{server.address}?ssl_cert_reqs=none")
    assert await store.write(KEY, step(1))
