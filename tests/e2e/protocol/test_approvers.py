"""Requests that are addressed to a role, the inbox, withdrawal, deadlines and the trace."""

import json

import pytest

from tests.support.processes import wait_until

from .wire import answers, assistant, at, at_once, calls, output, ref, refusal, text, user


def inbox(api, **query):
    found, page = [], {"has_more": True, "last_id": ""}
    while page["has_more"]:
        page = api.get("/requests", **{"limit": 100, **query, "after": page["last_id"]})
        found += page["data"]
    return found


def waiting_for(api, job):
    return [r["call_id"] for r in inbox(api) if job.name in json.dumps([r["prompt"], r["request"]])]


@pytest.fixture
def waiting(api, job):
    """Ann's payment, which a manager must approve."""
    return api.create("pay", f"{job.name}@manager")


def test_anyone_else_is_only_told_that_it_is_waiting(api, job, waiting):
    assert calls(waiting) == [] and "manager" in text(waiting)
    yes = [output(ref(waiting), "yes")]

    for key in ("ann", "bob", "fay", "shop"):
        assert waiting_for(api.as_(key), job) == []
        assert refusal(api.as_(key).post(None, yes)) == (403, "not_allowed")
    assert refusal(api.post(None, yes, after=waiting)) == (403, "not_allowed")
    assert refusal(api.as_("eve").post(None, yes)) == (400, "unknown_call_id")
    assert waiting_for(api.as_("max"), job) == [ref(waiting)]


def test_nobody_approves_what_their_own_turn_asked(api, job):
    manager = api.as_("max")
    waiting = manager.create("pay", f"{job.name}@manager")

    assert calls(waiting) == waiting_for(manager, job) == []
    assert refusal(manager.post(None, [output(ref(waiting), "yes")])) == (403, "not_allowed")


@pytest.mark.parametrize("model", ["consult", "consult:chat"])
def test_a_plain_message_never_answers_for_a_role(api, model):
    manager = api.as_("max")
    waiting = api.as_("shop").create(model, "ask", after=manager.create("echo", "Hi"))

    later = manager.go_on(waiting, "hello")

    assert text(later).startswith("You said hello.") and ref(later) == ref(waiting)


@pytest.mark.parametrize("stream", [False, True])
def test_an_approver_gets_a_receipt_that_shows_nothing_of_the_conversation(api, job, stream):
    waiting = api.create(
        "pay", f"{job.name}@manager", instructions="Secret", metadata={"a": "Secret"}
    )
    manager, yes = api.as_("max"), [output(ref(waiting), "yes")]

    receipt = manager.create(None, yes, stream=stream)

    assert receipt["status"] == "completed"
    assert not any(word in json.dumps(receipt) for word in ("Paid", "Secret", waiting["id"]))
    assert manager.read(receipt) == manager.create(None, yes) == receipt
    assert "Paid" not in manager.replay(receipt).text
    assert refusal(manager.http.get(at(receipt, "/input_items"))) == (404, "not_found")
    assert refusal(manager.post(None, "Hi", after=receipt)) == (400, "previous_response_not_found")
    assert refusal(manager.post(None, [*yes, user("Hi")])) == (403, "not_allowed")
    assert waiting_for(manager, job) == []


def test_the_outcome_reaches_the_chat_however_it_goes_on(api, job, waiting):
    assert "next_response_id" not in api.read(waiting)
    api.as_("max").create(None, [output(ref(waiting), "yes")])

    outcome = api.read({"id": api.read(waiting)["next_response_id"]})

    assert text(outcome) == "Paid."
    assert text(api.go_on(waiting, "Well?")) == "Paid.You said Well?."
    assert text(api.go_on(waiting, [])) == "Paid."
    for reply in (waiting["output"], [assistant(text(waiting))]):
        history = [user(job.name), *reply, user("So?")]
        assert text(api.create("pay", history)) == "Paid.You said So?."
        history += [assistant("Paid.You said So?."), user("Bye")]
        assert text(api.create("pay", history)) == "You said Bye."


def test_the_chat_goes_on_while_an_approver_takes_their_time(api, waiting):
    later = api.go_on(waiting, "Any news?")
    assert text(later).startswith("You said Any news?.") and ref(later) == ref(waiting)

    api.as_("max").create(None, [output(ref(waiting), "no")])

    assert text(api.go_on(later, "Now?")) == "Declined.You said Now?."


def test_two_approvers_answer_at_once_each_with_only_their_own_call(api, job):
    waiting = api.create("sign", job.name)
    approvers = [api.as_("max"), api.as_("fay")]
    sent = [
        [output(*waiting_for(approver, job), verdict)]
        for approver, verdict in zip(approvers, ("yes", "no"), strict=True)
    ]

    at_once(8, lambda n: approvers[n % 2].create(None, sent[n % 2]))

    assert job.effects == ["sign"]
    assert text(api.go_on(waiting, "?")) == "[true, false]Signed long ago."


def test_a_stranger_learns_no_response_id_from_a_spent_or_running_call(api, job, waiting):
    yes = [output(ref(waiting), "yes")]
    with (job + "@manager").held():
        api.as_("max").create(None, yes, background=True)
        replies = [api.as_("bob").post(None, yes, after=after) for after in (None, waiting)]

    assert [refusal(reply) for reply in replies] == [(403, "not_allowed")] * 2
    assert not any("resp_" in reply.text for reply in replies)


def test_with_no_authentication_the_one_caller_answers_everything(other, job):
    paused = other.create("sign", job.name)
    assert sorted(waiting_for(other, job)) == sorted(calls(paused))
    a, b = answers(paused, "yes", "no")

    assert calls(other.create(None, [a])) == [b["call_id"]]
    assert text(other.create(None, [b])) == "[true, false]"
    assert text(other.go_on(other.create("consult", "ask"), "Sell.")) == "Sell."


def test_the_outcome_of_a_deadline_reaches_the_chat(api):
    paused = api.create("hurry", "ask")

    following = wait_until(lambda: api.read(paused).get("next_response_id"), "the deadline")

    assert text(api.ended({"id": following})) == "Too late."
    assert text(api.go_on(paused, "sorry")) == "Too late.You said sorry."
    assert refusal(api.post(None, answers(paused, "Now"))) == (409, "already_continued")


def test_the_inbox_lists_each_once_only_request_once_until_it_is_answered(api, job):
    paused = api.create("pair", job.name)
    a, b = calls(paused)
    later = api.go_on(paused, [output(a, "1")])
    repeatable = calls(api.create("chat", "Hi"))

    [entry] = [request for request in inbox(api) if request["call_id"] in (a, b, *repeatable)]

    assert (entry["call_id"], entry["agent"], entry["response_id"]) == (b, "pair", later["id"])
    assert waiting_for(api.as_("shop"), job) == [b]
    assert waiting_for(api.as_("bob"), job) == waiting_for(api.as_("else"), job) == []


def test_the_inbox_is_paged_and_filtered(api, job):
    bob = api.as_("bob")
    questions = calls(bob.create("typed", "int " * 5))
    approvals = calls(bob.create("pay", job.name))

    def listed(**query):
        return [r["id"] for r in inbox(bob, **query) if r["id"] in questions + approvals]

    assert sorted(listed(limit=2, order="asc")) == sorted(questions + approvals)
    assert listed(limit=1) == listed(order="asc")[::-1]
    assert listed(limit=1, agent="pay") == listed(kind="approve") == listed()[:1] == approvals
    assert listed(agent="pay", kind="question") == []
    assert refusal(bob.http.get("/requests?after=call_1")) == (400, "invalid_request")


@pytest.mark.parametrize("who", ["ann", "max"])
def test_a_withdrawn_request_lets_the_conversation_go_on(api, job, waiting, who):
    path = f"/requests/{ref(waiting)}"
    for stranger in ("bob", "eve"):
        assert refusal(api.as_(stranger).http.delete(path)) == (404, "not_found")

    assert api.as_(who).http.delete(path).json()["deleted"]

    assert refusal(api.as_(who).http.delete(path)) == (404, "not_found")
    assert waiting_for(api.as_("max"), job) == []
    assert text(api.go_on(waiting, "Hello")) == "The request was withdrawn.You said Hello."
    late = api.as_("max").post(None, [output(ref(waiting), "yes")])
    assert refusal(late) == (409, "already_continued")


def test_the_trace_shows_who_answered_what_and_when(api, waiting):
    receipt = api.as_("max").create(None, [output(ref(waiting), "Yes")])

    events = api.as_("opal").get(at(receipt, "/trace"))["data"]

    [answer] = [event for event in events if event["type"] == "answer"]
    assert (answer["user"], answer["roles"]) == ("max", ["manager"])
    assert (answer["call_id"], answer["answer"]) == (ref(waiting), "Yes")
    assert receipt["created_at"] <= answer["at"] <= receipt["completed_at"] + 1
    assert {event["name"] for event in events if event["type"] == "step"} == {"record", "effect"}


def test_the_trace_shows_a_message_that_was_taken_as_an_answer(api):
    done = api.go_on(api.create("typed", "text"), "Tuesday")

    events = api.as_("shop").get(at(done, "/trace"))["data"]

    assert [(e["user"], e["answer"]) for e in events if "answer" in e] == [("ann", "Tuesday")]


def test_the_trace_is_for_an_operator_or_a_key_with_no_user(api, job):
    with job.held():
        path = at(api.create("slow", job.name, background=True), "/trace")
        wait_until(lambda: api.as_("shop").get(path)["data"], "the trace of a running turn")

    assert refusal(api.http.get(path)) == (403, "not_allowed")
    for stranger in ("bob", "else"):
        assert refusal(api.as_(stranger).http.get(path)) == (404, "not_found")
