"""Whatever waits is listed and keeps its deadline, and whatever is listed can be withdrawn."""

import pytest

from tests.support.processes import wait_until

from ..protocol.wire import answers, at, text
from .chat import Chat, approve, every_place, waiting, withdraw
from .venue import APP


def withdraw_all(api):
    for call in waiting(api):
        withdraw(api, call)
    assert waiting(api) == []


@pytest.mark.parametrize("way", ["conversation", "previous_response_id"])
@pytest.mark.parametrize("who", ["me", "manager"])
@pytest.mark.parametrize("deleted", [[0], [1], [0, 1]], ids=["asking", "later", "both"])
def test_after_a_response_is_deleted(ann, manager, job, way, who, deleted):
    chat = Chat(ann, way)
    made = [chat.say(f"claim {job.name} {who}"), chat.say("Hello")]
    for index in deleted:
        assert ann.http.delete(at(made[index])).status_code == 200
    withdraw_all(ann if who == "me" else manager)
    assert waiting(ann) == []
    if way == "conversation":
        assert chat.say("Hello again")["status"] == "completed"


@every_place
@pytest.mark.parametrize("who", ["ann", "manager"])
def test_after_a_later_turn_outgrew_the_checkpoints_limit(request, ann, manager, job, way, who):
    chat = Chat(ann, way)
    chat.say(f"claim {job.name} manager")
    assert chat.attempt("outgrow")["status"] == "failed"
    [call] = waiting(manager)
    withdraw(request.getfixturevalue(who), call)
    assert waiting(manager) == []


@pytest.mark.parametrize("end", ["failed", "cancelled"])
def test_after_a_later_turn_broke(ann, manager, job, end):
    chat, work = Chat(ann), job + "work"
    chat.say(f"claim {job.name} manager")
    assert break_off(ann, chat.request(f"work {work.name}"), work, end)["status"] == end
    withdraw(manager, *waiting(manager))
    assert (waiting(manager), job.effects) == ([], ["withdrawn"])


def test_after_its_agent_is_no_longer_served(own_venue, tenant):
    ann = own_venue.start().caller(tenant, "ann")
    for way in ("conversation", "previous_response_id"):
        for who in ("me", "manager"):
            Chat(ann, way).say(f"claim {own_venue.job().name} {who}")
    own_venue.servers[0].kill()
    own_venue.app = f"{APP}:refund"
    own_venue.start()
    withdraw_all(own_venue.caller(tenant, "max", "manager", replica=1))
    withdraw_all(own_venue.caller(tenant, "ann", replica=1))


def break_off(api, request, job, end):
    """A response that ended as `end` in the job's step."""
    if end == "failed":
        with job.broken():
            return api.create(**request)
    with job.held():
        running = api.create(**request, background=True)
        wait_until(lambda: job.effects, "the step to begin")
        return api.http.post(at(running, "/cancel")).json()


def break_and_resume_orders(venue, ann, seconds):
    """Each order waits for a manager beside a charge that breaks and is resumed at once."""
    shipments = []
    for end in ("failed", "cancelled"):
        for way in ("conversation", "previous_response_id"):
            for resume in ("the same answer", "empty input"):
                chat, job = Chat(ann, way), venue.job()
                yes = answers(chat.say(f"order {job.name} {seconds}"), "yes")
                broken = break_off(ann, chat.request(yes), job, end)
                assert broken["status"] == end
                if resume == "the same answer":
                    resumed = ann.create(None, yes)
                else:
                    chat.keep(yes, broken)
                    resumed = chat.say([])
                assert resumed["status"] == "completed"
                shipments.append((chat.keep([], resumed), job + "-ship"))
    return shipments


def test_a_resumed_turns_other_request_stays_listed(venue, ann, manager):
    shipments = break_and_resume_orders(venue, ann, 3600)
    venue.let_the_sweepers_pass()
    calls = waiting(manager)
    assert len(calls) == len(shipments)
    for call in calls:
        approve(manager, call)
    for resumed, job in shipments:
        assert (text(ann.go_on(resumed, [])), job.effects) == ("Ordered.", ["approved"])


def test_a_resumed_turns_other_request_keeps_its_deadline(venue, ann):
    jobs = [job for _, job in break_and_resume_orders(venue, ann, 4)]
    wait_until(lambda: all(job.effects for job in jobs), "every deadline to fire", seconds=20)
    assert [job.effects for job in jobs] == [["lapsed"]] * len(jobs)
