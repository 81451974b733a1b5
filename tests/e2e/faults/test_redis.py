"""What befalls Redis while turns run."""

import asyncio
import time

import pytest

from tests.support.processes import Server, wait_until
from tests.support.proxy import LossyProxy
from tests.support.redis import RedisCluster, RedisSentinel, RedisServer

from .scene import (
    APP,
    LEASE,
    Job,
    Stream,
    approval,
    begin,
    create,
    ended,
    replicas,
    retrieve,
    send,
    texts,
)

PAYMENT = ("ask Pay?", "effect pay", "drip mail", "say Paid.")


def assert_unavailable(reply):
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "unavailable")


def pay_through(fault, servers, job):
    """A payment with a fault in the middle of its stream. Each replica has a part in it."""
    one, other = servers
    paused = create(one, job.body(*PAYMENT))
    stream = Stream(other, approval(paused))
    stream.until("delta")
    job.reached("mail")
    fault(stream.id)
    for server in servers:
        server.wait_ready()
    job.release("mail")
    response = stream.resume(one).finish()
    assert [text for text in texts(response) if text] == ["one two", "Paid."]
    assert create(one, approval(paused)) == retrieve(other, stream.id) == response
    assert len(job.effects("pay")) == len({effect.key for effect in job.effects("mail")}) == 1


def test_a_write_refused_at_a_pause_is_a_failure_and_never_a_question(pair, redis, job):
    redis.command("CONFIG", "SET", "maxmemory", 1)
    for stream in (False, True):
        assert_unavailable(send(pair[0], "POST", "/responses", job.body("ask Go?", stream=stream)))
    assert redis.client.keys() == []


@pytest.mark.slow
def test_a_pause_that_is_refused_mid_turn_is_shown_only_once_it_is_stored(
    pair, redis, job, threads
):
    body = job.body("hold first", "ask Go?", "say Gone.")
    stream, plain = Stream(pair[0], body), threads.submit(send, pair[0], "POST", "/responses", body)
    job.reached("first", 2)
    redis.command("CONFIG", "SET", "maxmemory", 1)
    job.release("first")
    stream.until_interrupted()
    assert not any("item" in event for event in stream.events)
    assert_unavailable(plain.result())

    redis.command("CONFIG", "SET", "maxmemory", 0)
    named = plain.result().json()["error"]["response_id"]
    for paused in (stream.resume(pair[1]).finish(), ended(pair[1], named)):
        assert texts(create(pair[1], approval(paused))) == ["Gone."]
    assert job.names() == ["first", "first"]


def test_a_full_redis_is_a_503_that_damages_nothing(pair, redis, job):
    paused = create(pair[0], job.body("ask Pay?", "effect pay", "say Paid."))
    redis.command("CONFIG", "SET", "maxmemory", 1)
    for server in pair:
        assert_unavailable(send(server, "POST", "/responses", approval(paused)))
        assert retrieve(server, paused["id"]) == paused
    assert job.names() == []
    redis.command("CONFIG", "SET", "maxmemory", 0)
    assert texts(create(pair[1], approval(paused))) == ["Paid."]
    assert job.names() == ["pay"]


def test_script_flush_is_survived(pair, redis, job):
    pay_through(lambda id: redis.command("SCRIPT", "FLUSH"), pair, job)
    assert job.names() == ["pay", "mail"]


@pytest.mark.slow
def test_while_redis_is_down_requests_get_503_and_afterwards_turns_go_on(pair, redis, job, threads):
    def outage(id):
        redis.kill()
        requests = [
            ("POST", "/responses", job.body("effect never")),
            ("GET", f"/responses/{id}"),
            ("POST", f"/responses/{id}/cancel"),
            ("GET", "/readyz"),
        ]
        for reply in threads.map(lambda request: send(pair[0], *request), requests):
            assert_unavailable(reply)
        assert send(pair[0], "GET", "/healthz").status_code == 200
        time.sleep(LEASE)
        redis.start()
        time.sleep(LEASE)

    pay_through(outage, pair, job)
    assert job.names() == ["pay", "mail"]  # its lease lapsed, but nobody took it from its owner


@pytest.mark.slow
async def test_a_reply_lost_after_any_write_applies_nothing_twice(tmp_path, serve):
    with RedisServer(tmp_path / "redis") as redis:
        async with LossyProxy(redis.port) as proxy:
            server = await asyncio.to_thread(serve, APP, store=f"redis://127.0.0.1:{proxy.port}")
            await asyncio.to_thread(create, server, Job(tmp_path / "warm").body("say Hello."))
            proxy.lose_replies_to(b"EVALSHA")
            job = Job(tmp_path / "job")
            await asyncio.to_thread(pay_through, lambda id: None, [server, server], job)
            assert job.names() == ["pay", "mail"]

            unstored = job.body("effect unstored", "say Done.", store=False)
            assert texts(await asyncio.to_thread(create, server, unstored)) == ["Done."]
            assert len(redis.client.keys("rejoinder:{*}")) == 2
            assert proxy.lost >= 8


@pytest.mark.slow
async def test_a_turn_whose_admission_seemed_to_fail_is_not_begun_twice(tmp_path, job):
    """The reply is held up until another replica has taken the turn, and is then lost."""
    with RedisServer(tmp_path / "redis") as redis:
        async with LossyProxy(redis.port) as proxy:

            def scene():
                env = {"REJOINDER_LEASE_SECONDS": "0.3"}
                with (
                    replicas(f"redis://127.0.0.1:{proxy.port}", env) as [cut_off],
                    replicas(redis.url, {}),
                ):
                    create(cut_off, job.body("say Hello."))
                    proxy.lose_reply_to(b"EVALSHA", until=job.effects)
                    reply = send(cut_off, "POST", "/responses", job.body("effect pay", "say Paid."))
                    # On a slow machine it has given up by then, which begins no second turn either.
                    assert reply.status_code == 503 or texts(reply.json()) == ["Paid."]
                    job.reached("pay")

            await asyncio.to_thread(scene)
        assert (proxy.lost, job.names()) == (1, ["pay"])
        assert len(redis.client.keys("rejoinder:{*}")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("keyed", [False, True], ids=["bare", "with a key"])
async def test_a_request_that_got_503_though_it_was_stored_runs_once_when_repeated(
    tmp_path, job, keyed
):
    def scene():
        with replicas(f"redis://127.0.0.1:{proxy.port}", {"REJOINDER_LEASE_SECONDS": "6"}) as [one]:
            create(one, job.body("say Hello."))
            proxy.lose_reply_to(b"in_progress", until=lambda: False)
            body, headers = job.body("effect pay"), {"idempotency-key": "k"} if keyed else {}
            assert_unavailable(send(one, "POST", "/responses", body, headers=headers))
            assert create(one, body, headers=headers)["status"] == "completed"
            wait_until(lambda: not redis.client.exists("rejoinder:index:due/script"), "all to end")

    with RedisServer(tmp_path / "redis") as redis:
        async with LossyProxy(redis.port) as proxy:
            await asyncio.to_thread(scene)
        assert job.names() == ["pay"]
        assert len(redis.client.keys("rejoinder:{*}")) == 3


@pytest.mark.slow
def test_a_sentinel_failover_is_survived(tmp_path, job):
    with RedisSentinel(tmp_path) as redis, replicas(redis.url, {}, {}) as servers:

        def fail_over(id):
            old = redis.failover("kill")
            time.sleep(3 * LEASE)
            old.start()
            wait_until(lambda: old.follows(redis.master), "the old master to be a replica")

        pay_through(fail_over, servers, job)


@pytest.mark.slow
def test_on_a_cluster_turns_survive_a_slot_move_a_restart_and_a_dead_replica(tmp_path):
    with RedisCluster(tmp_path) as redis, replicas(redis.url, {}, {}) as servers:

        def slot_of(id):
            found = (node.client.keys(f"rejoinder:{{*{id[5:29]}}}") for node in redis.masters)
            return redis.slot(next(filter(None, found))[0])

        def move(id):
            slot = slot_of(id)
            source, target = redis.begin_move(slot)
            redis.move_keys(slot, source, target)
            assert retrieve(servers[0], id)["status"] == "in_progress"
            redis.finish_move(slot, source, target)

        pay_through(move, servers, Job(tmp_path / "moved"))
        pay_through(
            lambda id: redis.owner(slot_of(id)).restart(), servers, Job(tmp_path / "restart")
        )

        job = Job(tmp_path / "spread")
        ids = [begin(servers[0], job, "effect first", "hold work", "say Done.") for _ in range(30)]
        job.reached("work", 30)
        assert all(node.client.keys("rejoinder:{*}") for node in redis.masters)
        servers[0].kill()
        job.release("work")
        assert [texts(ended(servers[1], id)) for id in ids] == [["Done."]] * 30
        assert len(job.effects("first")) == 30


@pytest.mark.slow
def test_valkey_serves_over_tls_with_a_password(tmp_path, job):
    valkey = RedisServer(tmp_path, program="valkey-server", password="hunter2", tls=True)
    with valkey, replicas(valkey.url, {}, {}) as servers:
        pay_through(lambda id: valkey.restart(), servers, job)
        assert "hunter2" not in servers[0].output()


@pytest.mark.slow
def test_a_redis_that_loses_data_serves_only_a_trial_or_by_leave(tmp_path, serve):
    keys = {"REJOINDER_API_KEYS": "acme:" + "k" * 32}
    with RedisServer(tmp_path, "maxmemory-policy allkeys-lru", "appendonly no") as redis:
        for env, args in [(keys, ()), ({}, ("--allow-unauthenticated", "--workers", "2"))]:
            refused = Server(APP, store=redis.url, env=env, args=args).start(wait=False)
            with refused:
                assert refused.wait() != 0
                [line] = refused.output().splitlines()
            assert all(fix in line for fix in ("noeviction", "appendonly yes", "ALLOW_DATA_LOSS"))
        for env in ({}, keys | {"REJOINDER_ALLOW_DATA_LOSS": "true"}):
            log = serve(APP, store=redis.url, env=env).output()
            assert "maxmemory-policy allkeys-lru" in log and "no append-only persistence" in log
