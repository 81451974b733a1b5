"""A turn has one writer at a time, and is stopped from anywhere."""

import time

import pytest

from tests.support.processes import wait_until

from .scene import LEASE, Job, Stream, approval, begin, create, ended, metric, retrieve, send, texts


def test_fifty_identical_approvals_at_once_on_two_replicas_pay_once(pair, job, threads):
    paused = create(pair[0], job.body("ask Pay?", "effect pay", "say Paid."))

    def approve(number):
        server, body = pair[number % 2], approval(paused)
        return Stream(server, body).finish() if number % 5 == 0 else create(server, body)

    responses = list(threads.map(approve, range(50)))
    assert job.names() == ["pay"]
    assert all(response == responses[0] for response in responses)
    assert texts(responses[0]) == ["Paid."]


def test_one_idempotency_key_at_once_on_two_replicas_makes_one_turn(pair, job, threads):
    body, key = job.body("effect pay", "say Paid."), {"idempotency-key": "once"}
    responses = threads.map(lambda number: create(pair[number % 2], body, headers=key), range(20))
    assert len({response["id"] for response in responses}) == 1
    assert job.names() == ["pay"]


@pytest.mark.slow
@pytest.mark.parametrize("thaw", ["after the end", "while the other runs"])
def test_a_replica_frozen_past_its_lease_commits_nothing_when_it_thaws(pair, job, thaw):
    frozen, other = pair
    stream = Stream(frozen, job.body("effect first", "drip middle", "hold last", "say Done."))
    stream.until("delta")
    job.reached("middle")
    noticed = frozen.output().count("commits nothing more")
    frozen.freeze()
    job.release("middle")
    job.reached("last")
    if thaw == "after the end":
        job.release("last")
        ended(other, stream.id)
    frozen.thaw()
    wait_until(lambda: frozen.output().count("commits nothing more") > noticed, "it to notice")
    job.release("last")

    response = stream.finish()  # its own client gets what the other replica made
    assert texts(response) == [None, "one two", "Done."]
    assert retrieve(frozen, stream.id) == retrieve(other, stream.id) == response
    ran = [(effect.name, effect.pid == frozen.pid) for effect in job.effects()]
    assert ran == [("first", True), ("middle", True), ("middle", False), ("last", False)]
    assert len({effect.key for effect in job.effects("middle")}) == 1


@pytest.mark.slow
def test_a_sync_step_that_takes_longer_than_the_lease_keeps_the_lease(pair, job):
    id = begin(pair[0], job, "hold_thread slow", "say Done.")
    job.reached("slow")
    time.sleep(2.5 * LEASE)
    job.release("slow")
    assert texts(ended(pair[1], id)) == ["Done."]
    assert job.names() == ["slow"]


@pytest.mark.parametrize("through", [0, 1], ids=["its own replica", "another"])
def test_a_cancel_stops_the_run_and_keeps_what_was_said(pair, job, through):
    stream = Stream(pair[0], job.body("say Hello.", "drip middle", "effect never"))
    job.reached("middle")
    cancelled = send(pair[through], "POST", f"/responses/{stream.id}/cancel").json()
    assert (cancelled["status"], texts(cancelled)) == ("cancelled", ["Hello.", "one "])
    job.release("middle")
    assert stream.finish() == cancelled
    assert send(pair[1], "POST", f"/responses/{stream.id}/cancel").json() == cancelled
    assert job.names() == ["middle"]


def test_a_turn_cancelled_on_one_replica_resumes_on_another_from_its_last_step(pair, job):
    id = begin(pair[0], job, "effect first", "hold second", "say Done.")
    job.reached("second")
    send(pair[1], "POST", f"/responses/{id}/cancel")
    job.release("second")
    assert texts(create(pair[1], {"previous_response_id": id, "input": []})) == ["Done."]
    assert job.names() == ["first", "second", "second"]
    assert len({effect.key for effect in job.effects("second")}) == 1


def test_a_cancel_that_races_the_end_says_what_is_stored(pair, tmp_path, threads):
    def race(number):
        job = Job(tmp_path / str(number))
        stream = Stream(pair[0], job.body("hold only", "say Done."))
        job.reached("only")
        job.release("only")
        time.sleep(number / 1000)
        reply = send(pair[number % 2], "POST", f"/responses/{stream.id}/cancel").json()
        assert reply == stream.finish() == retrieve(pair[1], stream.id)
        assert reply["status"] == "cancelled" or texts(reply) == ["Done."]

    list(threads.map(race, range(16)))


@pytest.mark.slow
def test_a_turn_whose_replica_is_dead_can_be_cancelled(pair, job):
    stream = Stream(pair[0], job.body("drip middle", "effect never"))
    stream.until("delta")
    job.reached("middle")
    pair[0].kill()
    assert send(pair[1], "POST", f"/responses/{stream.id}/cancel").json()["status"] == "cancelled"
    assert stream.resume(pair[1]).finish()["status"] == "cancelled"
    assert "never" not in job.names()


@pytest.mark.slow
def test_a_turn_that_kills_its_process_fails_after_three_attempts_and_alone(pair, job, tmp_path):
    neighbour = Job(tmp_path / "neighbour")
    innocent = begin(pair[0], neighbour, "hold slow", "say Done.")
    deadly = begin(pair[0], job, "effect first", "die deadly")

    def revive_until_it_has_failed():
        for server in pair:
            if not server.running:
                server.start(wait=False)
        if len(job.effects("deadly")) == 3 or len(neighbour.effects()) == 3:
            neighbour.release("slow")
        return any("given up" in server.output() for server in pair)

    wait_until(revive_until_it_has_failed, "the turn to be given up", 120)
    survivor = pair[0].wait_ready()
    response = ended(survivor, deadly)
    assert response["status"] == "failed"
    assert "died 3 times" in response["error"]["message"]
    assert job.names() == ["first", "deadly", "deadly", "deadly"]
    assert texts(ended(survivor, innocent)) == ["Done."]


def test_a_deadline_that_two_replicas_see_continues_its_run_once(pair, job):
    before = sum(metric(server, "turns_total", outcome="completed") for server in pair)
    paused = create(pair[0], job.body("ask_briefly 0.3", "effect after"))
    following = wait_until(lambda: retrieve(pair[1], paused["id"]).get("next_response_id"), "it")
    assert texts(ended(pair[1], following)) == ["Too late."]
    assert job.names() == ["after"]
    assert sum(metric(server, "turns_total", outcome="completed") for server in pair) == before + 1
