"""A turn whose process dies goes on from its last commit."""

import time

import httpx
import pytest

from rejoinder.engine.host import seal, unseal
from tests.support.processes import wait_until

from .scene import (
    APP,
    LEASE,
    Job,
    Stream,
    approval,
    begin,
    create,
    ended,
    metric,
    replicas,
    retrieve,
    send,
    texts,
)


def record_of(redis):
    [record] = redis.client.keys("rejoinder:{*}")
    return record


def test_on_sqlite_a_restart_finishes_the_turn_without_waiting_for_its_lease(serve, job):
    server = serve(APP, args=["--lease-seconds", "600"])
    stream = Stream(server, job.body("effect first", "say Hello.", "drip middle", "effect last"))
    job.reached("middle")
    while stream.until("delta")["delta"] != "one ":
        pass
    server.restart()
    job.release("middle")
    assert texts(stream.resume(server).finish()) == ["Hello.", None, "one two"]
    assert job.names() == ["first", "middle", "middle", "last"]


@pytest.mark.slow
def test_after_kill_9_no_finished_step_or_model_call_runs_again(pair, job, tmp_path, threads):
    """Plain, streamed and background turns alike, all on the replica that dies."""
    dying, other = pair
    plain, forked, answered = (Job(tmp_path / name) for name in ("plain", "forked", "answered"))
    stream = Stream(dying, {"model": "clerk", "input": str(job.folder)})
    forks = [["effect quick", "say Quick."], ["hold slow"]]
    background = begin(dying, forked, "effect first", forks, "say Done.")
    paused = create(dying, answered.body("ask Pay?", "effect pay", "hold mail", "say Paid."))
    lost = [
        threads.submit(create, dying, plain.body("effect first", "hold second", "effect third")),
        threads.submit(create, dying, approval(paused)),
    ]
    held = {job: "tool", forked: "slow", plain: "second", answered: "mail"}
    for each, name in held.items():
        each.reached(name)
    wait_until(lambda: texts(retrieve(other, background)) == ["Quick."], "the quick branch")
    takeovers = metric(other, "takeovers_total")

    dying.kill()
    for each, name in held.items():
        each.release(name)
    assert all(isinstance(request.exception(), httpx.TransportError) for request in lost)

    response = stream.resume(other).finish()
    assert texts(response) == ["Looking. ", "It was found."]
    assert response["usage"]["output_tokens"] == 4
    assert job.names() == ["first model call", "tool", "tool", "second model call"]
    assert texts(ended(other, background)) == ["Quick.", "Done."]
    assert sorted(forked.names()) == ["first", "quick", "slow", "slow"]
    assert texts(create(other, approval(paused))) == ["Paid."]
    assert answered.names() == ["pay", "mail", "mail"]
    plain.reached("third")
    assert plain.names() == ["first", "second", "second", "third"]
    for each, name in held.items():
        assert len({effect.key for effect in each.effects(name)}) == 1
    assert metric(other, "takeovers_total") == takeovers + 4
    trace = send(other, "GET", f"/responses/{background}/trace").json()["data"]
    assert [row["attempt"] for row in trace if row["type"] == "attempt"] == [2]


@pytest.mark.slow
def test_a_stream_survives_two_crashes_with_every_item_closed_and_said_once(pair, job):
    first, second = pair
    speakers = [["drip left"], ["effect delay", "say Waiting.", "effect said"], ["drip right"]]
    stream = Stream(first, job.body("say Hello.", speakers, "say Bye."))

    def cut_short(times):
        job.reached("left", times)
        job.reached("right", times)
        while stream.until("delta")["delta"] != "one ":
            pass

    job.reached("said")  # finished and committed, but not yet shown
    cut_short(1)
    first.restart()
    stream.resume(second)
    cut_short(2)
    [owner] = [server for server in pair if server.pid == job.effects()[-1].pid]
    owner.kill()
    job.release("left")
    job.release("right")
    survivor = second if owner is first else first
    response = stream.resume(survivor).finish()
    assert texts(response) == ["Hello.", None, "Waiting.", None, "one two", "one two", "Bye."]
    replay = send(survivor, "GET", f"/responses/{stream.id}?stream=true")
    assert replay.text.count("data: {") == len(stream.events)


@pytest.mark.slow
def test_a_running_turn_whose_commit_is_damaged_fails_and_is_not_continued(pair, redis, job):
    id = begin(pair[0], job, "effect first", "hold second")
    job.reached("second")
    pair[0].kill()
    record = record_of(redis)
    commit = max(name for name in redis.client.hkeys(record) if name.startswith(b"d:"))
    redis.client.hset(record, commit, redis.client.hget(record, commit)[:-5])
    assert ended(pair[1], id)["status"] == "failed"
    for input in ([], "Hello?"):
        reply = send(pair[1], "POST", "/responses", {"previous_response_id": id, "input": input})
        assert reply.json()["error"]["code"] == "checkpoint_unreadable"
    assert job.names() == ["first", "second"]


def test_a_damaged_checkpoint_is_unreadable_and_never_an_older_state(pair, redis, job):
    first = create(pair[0], job.body("ask One?", "effect one", "ask Two?", "effect two"))
    second = create(pair[0], approval(first))
    record = record_of(redis)
    for name in (f"r:{second['id'][-24:]}", max(redis.client.hkeys(record))):
        whole = redis.client.hget(record, name)
        redis.client.hset(record, name, whole[:-2] + b"!" + whole[-1:])
        reply = send(pair[1], "POST", "/responses", approval(second))
        assert (reply.status_code, reply.json()["error"]["code"]) == (500, "checkpoint_unreadable")
        redis.client.hset(record, name, whole)
    assert job.names() == ["one"]
    assert create(pair[1], approval(second))["status"] == "completed"


def test_a_damaged_event_log_is_an_error_and_not_a_wrong_stream(pair, redis, job):
    stream = Stream(pair[0], job.body("say Hello."))
    stream.finish()
    [log] = redis.client.keys("*:log:*")
    [(position, entry), *_] = redis.client.xrange(log)
    redis.client.delete(log)
    redis.client.xadd(log, {"data": entry[b"data"].replace(b"script", b"forged")}, position)
    replay = httpx.get(f"{pair[1].url}/responses/{stream.id}?stream=true", trust_env=False).text
    assert "checkpoint_unreadable" in replay
    assert "forged" not in replay


def test_index_entries_of_a_later_release_are_left_alone_and_stale_ones_removed(pair, redis):
    due, expiry = "rejoinder:index:due/script", "rejoinder:index:expiry"
    newer, stale = '["acme","timer_1","more"]', f'["acme","resp_{"0" * 48}"]'
    redis.client.zadd(due, {newer: 1, stale: 2})
    redis.client.zadd(expiry, {'["webhook",7]': 1})
    wait_until(lambda: redis.client.zscore(due, stale) is None, "the stale entry to go")
    wait_until(lambda: redis.client.zscore(expiry, '["webhook",7]') > 1, "it to be put off")
    assert redis.client.zscore(due, newer) == 1
    assert not any("sweep failed" in server.output() for server in pair)


@pytest.mark.slow
def test_a_replica_leaves_alone_an_agent_or_version_that_it_does_not_serve(redis_url, job, serve):
    refunds = APP.parents[1] / "apps" / "refunds.py"
    stranger = serve(refunds, store=redis_url)
    with replicas(redis_url, {}, {"VERSION": "2"}) as (owner, newer):
        unwanted = begin(owner, Job(job.folder / "unwanted"), "hold on")
        id = begin(owner, job, "effect first", "hold second", "say Done.")
        job.reached("second")
        owner.kill()
        job.release("second")
        time.sleep(2 * LEASE)
        assert retrieve(newer, id)["status"] == "in_progress"
        assert job.names() == ["first", "second"]
        cancelled = send(stranger, "POST", f"/responses/{unwanted}/cancel").json()
        assert cancelled["status"] == "cancelled"

        owner.start()
        assert texts(ended(newer, id)) == ["Done."]
        assert job.effects()[-1].pid == owner.pid


@pytest.mark.slow
def test_a_replica_that_lacks_a_sub_workflows_version_gives_the_turn_back(redis_url, job):
    with replicas(redis_url, {}, {"CHILD_VERSION": "2"}) as (owner, newer):
        stream = Stream(owner, job.body([["effect first", "hold second"]], "say Done."))
        job.reached("second")
        owner.kill()
        job.release("second")
        wait_until(lambda: "Took over" in newer.output(), "the other to look at it")
        owner.start()
        assert texts(stream.resume(newer).finish()) == ["Done."]
        assert job.names() == ["first", "second", "second"]
        assert job.effects()[-1].pid == owner.pid


@pytest.mark.slow
def test_a_failure_from_before_a_crash_is_still_reported_and_its_step_not_repeated(pair, job):
    one = create(pair[0], job.body("ask One?", "fail payment"))
    both = create(
        pair[0], job.body("ask Two?", "hold other", "hold last", previous_response_id=one["id"])
    )
    answers = [approval({**both, "output": [call]})["input"][0] for call in both["output"]]
    id = create(pair[0], approval(both, background=True) | {"input": answers})["id"]

    def has_failed():
        trace = send(pair[1], "GET", f"/responses/{id}/trace").json()["data"]
        return any(row.get("phase") == "failed" for row in trace)

    wait_until(has_failed, "the first turn to fail")
    job.release("other")
    job.reached("last")
    pair[0].kill()
    job.release("last")
    assert ended(pair[1], id)["error"]["message"] == "payment failed."
    assert len(job.effects("payment")) == 1


@pytest.mark.slow
def test_a_turn_is_taken_over_though_a_later_release_added_to_its_commits(pair, redis, job):
    id = begin(pair[0], job, "hold work", "say Done.")
    job.reached("work")
    pair[0].kill()
    record, name = record_of(redis), f"d:{id[-24:]}:0"
    commit = unseal(redis.client.hget(record, name)) | {"usage": [1, 2, 0, 0, 0, 9], "new": 1}
    commit["trace"] += [["webhook", 1], ["step", 2, "script", "1/9", "started", "newer", "more"]]
    redis.client.hset(record, name, seal(commit))
    job.release("work")
    assert ended(pair[1], id)["usage"]["total_tokens"] == 3
    trace = send(pair[1], "GET", f"/responses/{id}/trace").json()["data"]
    assert "newer" in [row.get("name") for row in trace]
