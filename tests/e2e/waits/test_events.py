"""POST /events."""

import pytest

from tests.support.processes import wait_until

from ..meeting.chat import withdraw
from ..protocol.wire import at_once, output, refusal, text, why
from ..security.site import Site, fresh, inbox
from .acts import continued, kinds, post, posted
from .conftest import APP


def test_an_event_reaches_every_run_of_its_tenant_and_is_then_not_kept(site, ann, bank, job):
    runs = [ann.create(model, job.name) for model in ("paid", "paid", "clerk")]
    assert [kinds(run) for run in runs] == [[("event", "paid")]] * 3
    stranger = site.caller(fresh(), "ann")
    other = stranger.create("paid", job.name)
    posted(bank, job.name, {"amount": 5})
    assert [text(continued(ann, run)) for run in runs] == ["Got 5."] * 3
    assert kinds(ann.create("paid", job.name)) == [("event", "paid")]
    assert (job.effects, "next_response_id" in stranger.read(other)) == (["5"] * 3, False)


def test_only_a_key_with_no_user_or_the_role_may_post(site, tenant, ann, job):
    assert refusal(post(ann, job.name)) == (403, "not_allowed")
    assert post(site.caller(tenant, "bot", "events"), job.name).status_code == 200


def test_a_kept_event_goes_to_exactly_one_of_the_runs_that_come_at_once(site, tenant, bank, job):
    posted(bank, job.name, {"amount": 7})
    callers = [site.caller(tenant, "ann", replica=n) for n in range(6)]
    runs = at_once(6, lambda n: callers[n].create("paid", job.name))
    assert sorted(map(text, runs)) == [""] * 5 + ["Got 7."]
    assert job.effects == ["7"]


def test_data_that_one_run_cannot_take_reaches_none(ann, bank, job):
    loose, strict = ann.create("anything", job.name), ann.create("paid", job.name)
    reply = post(bank, job.name, {"amount": "much"})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "data.amount")
    posted(bank, job.name, {"amount": 2**70})
    assert text(continued(ann, loose)) == repr({"amount": 2**70})
    assert text(continued(ann, strict)) == f"Got {2**70}."


def test_a_kept_event_that_does_not_fit_is_skipped_and_stays(site, ann, bank, job):
    skipped = posted(bank, job.name, "nonsense")
    posted(bank, job.name, {"amount": 3})
    assert text(ann.create("paid", job.name)) == "Got 3."
    assert skipped["id"] in site.output()
    assert text(ann.create("anything", job.name)) == "'nonsense'"


def test_posts_are_separate_unless_they_share_a_key(site, tenant, ann, bank, job):
    ann.create("collect", job.name)
    posters = [site.caller(tenant, replica=n) for n in range(4)]
    ids = at_once(4, lambda n: posted(posters[n], job.name, 1, once="first")["id"])
    assert len(set(ids)) == 1
    for number in (2, 2):
        posted(bank, job.name, number)
    wait_until(lambda: len(job.effects) >= 3, "three events", seconds=20)
    assert posted(bank, job.name, 1, once="first")["id"] == ids[0]
    assert refusal(post(bank, job.name, 9, once="first")) == (400, "idempotency_key_reused")
    posted(bank, job.name, 3)
    wait_until(lambda: "3" in job.effects, "the last event", seconds=20)
    assert job.effects == ["1", "2", "2", "3"]


def test_a_loop_gets_events_in_the_order_of_their_posting(tmp_path):
    with Site("redis", tmp_path, APP) as site:
        bank, job = site.start().caller("acme"), site.job()
        for number in range(80):
            if number == 30:  # the rest come while it works through those that were kept
                bank.create("collect", job.name, background=True)
            posted(bank, job.name, number)
        wait_until(lambda: len(job.effects) >= 80, "every event", seconds=60)
    assert job.effects == [str(number) for number in range(80)]


def test_an_event_that_a_loser_was_offered_is_passed_on_while_its_turn_runs(ann, bank, job):
    with job.held():
        paused = ann.create("both", job.name)
        posted(bank, job.name, name="shipped")
        # Unless a sweep comes between the two, they are ready together, and `paid` wins.
        posted(bank, job.name)
        wait_until(lambda: {"paid", "shipped"} <= set(job.effects), "both events", seconds=20)
    assert continued(ann, paused)["pending"] == []


def test_an_event_reaches_a_running_turn_and_is_checked_against_it(ann, bank, job):
    with job.held():
        running = ann.create("busy", f"{job.name} 9999", background=True)
        trace = f"/responses/{running['id']}/trace"
        wait_until(lambda: "event" in [e.get("for") for e in bank.get(trace)["data"]], "its wait")
        posted(bank, job.name)
        wait_until(lambda: "won-2" in job.effects, "the event to win", seconds=20)
    assert ann.ended(running)["pending"] == []
    assert kinds(ann.create("anything", job.name)) == [("event", "paid")]


def test_the_loser_of_a_race_is_withdrawn_and_takes_no_event(site, tenant, ann, bank, job):
    boss = site.caller(tenant, "max", "boss")
    paused = ann.create("either", job.name)
    posted(bank, job.name)
    assert (text(continued(ann, paused)), inbox(boss)) == ("Branch 0.", [])
    [lost] = [wait["id"] for wait in paused["pending"] if wait["to"]]
    late = boss.post(None, [output(lost, "yes")])
    assert refusal(late) == (409, "already_continued")
    assert late.json()["error"]["reason"] == "withdrawn"

    paused = ann.create("either", job.name)
    boss.create(None, [output(inbox(boss)[0]["id"], "yes")])
    posted(bank, job.name, "second")
    assert text(continued(ann, paused)) == "Branch 1."
    assert text(ann.create("anything", job.name)) == "'second'"


def test_a_withdrawn_wait_takes_nothing(ann, bank, job):
    paused = ann.create("collect", job.name)
    withdraw(ann, paused["pending"][0]["id"])
    posted(bank, job.name, 4)
    assert text(continued(ann, paused)) == "Stopped."
    assert text(ann.create("anything", job.name)) == "4"


def test_a_failure_after_an_event_keeps_the_event_and_can_be_withdrawn(ann, bank, job):
    paused = ann.create("paid", job.name)
    with job.broken():
        posted(bank, job.name, {"amount": 1})
        failed = continued(ann, paused)
    assert failed["status"] == "failed"
    assert kinds(ann.go_on(paused, job.name)) == [("event", "paid")]
    withdraw(ann, paused["pending"][0]["id"])
    assert ann.http.post(f"/responses/{failed['id']}/resume").status_code >= 400


def test_kept_events_are_limited_but_awaited_ones_are_not(ann, bank, job):
    for number in range(3):
        posted(bank, f"{job.name}-{number}")
    reply = post(bank, job.name)
    assert refusal(reply) == (429, "rate_limit_exceeded")
    assert "tenant_kept_events" in why(reply)
    ann.create("anything", job.name)
    posted(bank, job.name)
    assert text(ann.create("anything", f"{job.name}-0")) == "None"
    posted(bank, "room again")


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        ({}, 400, "name"),
        ({"name": 5}, 400, "name"),
        ({"name": "n" * 513}, 400, "name"),
        ({"name": "paid", "key": ["a"]}, 400, "key"),
        ({"name": "paid", "key": True}, 400, "key"),
        ({"name": "paid", "payload": 1}, 400, "payload"),
        ({"name": "paid", "data": "x" * 2**20}, 413, "data"),
    ],
)
def test_a_bad_event_is_refused_by_name(bank, body, status, param):
    reply = bank.http.post("/events", json=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (status, param)
