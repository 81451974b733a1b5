"""An Idempotency-Key is bound to one request and one response, whichever way a race goes."""

from functools import partial

import pytest

from tests.support.strict import parse_sse

from ..protocol.wire import answers, output, refusal, text
from ..security.site import fresh
from .chat import Chat, approve, every_place, waiting

REUSED = (400, "idempotency_key_reused")


def made(reply):
    assert reply.status_code == 200, reply.text
    streamed = reply.headers["content-type"].startswith("text/event-stream")
    return parse_sse(reply.text)[-1]["response"] if streamed else reply.json()


@pytest.mark.parametrize(
    "way",
    [
        *("conversation", "conversation, stream", "conversation, background"),
        *("previous_response_id", "resent text"),
    ],
)
def test_twins_run_once(venue, tenant, ann, ann_elsewhere, way):
    for race in venue.races(tenant, overtaken_within=4 if "conversation" in way else 0):
        chat, job = Chat(ann, way), venue.job()
        chat.say("Hello")
        twin = chat.request(f"work {job.name}", key=fresh())
        one, other = race(partial(ann.create, **twin), partial(ann_elsewhere.create, **twin))
        assert one["id"] == other["id"]
        assert (text(ann.ended(one)), job.effects) == ("Worked.", ["attempt"])
        if chat.place == "conversation":
            assert len(chat.items()) == 4


def test_twins_that_answer_a_request_run_once(venue, tenant, ann, ann_elsewhere):
    for race in venue.races(tenant):
        chat, job = Chat(ann), venue.job()
        twin = chat.request(answers(chat.say(f"charge {job.name}"), "yes"), key=fresh())
        one, other = race(partial(ann.create, **twin), partial(ann_elsewhere.create, **twin))
        assert (one["id"], text(other), job.effects) == (other["id"], "Charged.", ["attempt"])


@pytest.mark.parametrize("place", ["new runs", "two conversations", "two branches", "two answers"])
def test_of_two_requests_under_one_key_one_runs(venue, tenant, ann, ann_elsewhere, place):
    def request(job, parent):
        if place == "two answers":
            return {
                "model": None,
                "input": answers(ann.create("shop", f"charge {job.name}"), "yes"),
            }
        if place == "two conversations":
            return Chat(ann).request(f"work {job.name}")
        return {"model": "shop", "input": f"work {job.name}", "after": parent}

    for race in venue.races(tenant):
        jobs, key = [venue.job(), venue.job()], fresh()
        parent = ann.create("shop", "Hello") if place == "two branches" else None
        acts = [
            partial(api.post, **request(job, parent), key=key)
            for api, job in zip((ann, ann_elsewhere), jobs, strict=True)
        ]
        replies = race(*acts)
        assert sorted(reply.status_code for reply in replies) == [200, 400]
        for act, reply, job in zip(acts, replies, jobs, strict=True):
            if reply.status_code == 200:
                assert (made(act())["id"], job.effects) == (made(reply)["id"], ["attempt"])
            else:
                assert (refusal(reply), refusal(act()), job.effects) == (REUSED, REUSED, [])


@pytest.mark.parametrize("how", [{}, {"stream": True}, {"background": True}], ids=str)
def test_a_request_that_joins_a_running_turn_keeps_its_response(ann, job, how):
    yes = answers(ann.create("shop", f"charge {job.name}"), "yes")
    with job.broken():
        with job.held():
            running = ann.create(None, yes, background=True)
            joined = ann.create(None, yes, background=True, key="once")
        assert joined["id"] == running["id"]
        assert ann.ended(running)["status"] == "failed"
    assert (ann.create(None, yes, key="once", **how)["id"], job.effects) == (
        running["id"],
        ["attempt"],
    )


@every_place
def test_a_request_that_joins_an_ended_turn_uses_up_its_key(ann, job, way):
    chat = Chat(ann, way)
    paused = chat.say(f"charge {job.name}")
    yes = "yes" if way == "resent text" else answers(paused, "yes")
    first = chat.attempt(yes)
    again = {"model": None, "input": yes} if way == "conversation" else chat.request(yes)
    assert ann.create(**again, key="once")["id"] == first["id"]
    assert refusal(ann.post("shop", "Something else", key="once")) == REUSED


def test_an_approval_that_joins_its_own_first_try_uses_up_its_key(ann, manager, job):
    for each in (job + "a", job + "b"):
        ann.create("shop", f"claim {each.name} manager")
    one, other = waiting(manager)
    assert approve(manager, one)["id"] == approve(manager, one, key="once")["id"]
    assert refusal(manager.post(None, [output(other, "yes")], key="once")) == REUSED
    assert waiting(manager) == [other]


def test_a_refused_request_leaves_its_key_free(ann, job):
    chat = Chat(ann)
    with job.held():
        running = ann.create(**chat.request(f"work {job.name}"), background=True)
        assert refusal(ann.post(**chat.request("Hello", key="once")))[1] == "conversation_locked"
    ann.ended(running)
    assert text(chat.say("Something else", key="once")) == "Noted."
