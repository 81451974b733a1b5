"""A failed turn that an approver or a deadline set going is not given up by a chat message."""

import pytest

from ..protocol.wire import output, refusal, text
from .chat import Chat, approve, continued, every_place, every_way, waiting, withdraw


def fail_after_approval(chat, manager, job, **how):
    """The call that was approved, and the failed response."""
    chat.say(f"claim {job.name} manager")
    [call] = waiting(manager)
    with job.broken():
        approve(manager, call, **how)
        failed = continued(chat.api, chat.last)
    assert failed["status"] == "failed"
    return call, failed


def chat_on(chat):
    for words in ("News?", "Anyone?"):
        assert chat.say(words)["status"] == "completed"


def times_told(chat, outcome):
    return "".join(text(chat.say(words)) for words in ("And now?", "Thanks")).count(outcome)


@every_way
def test_the_approver_resumes_it_and_the_chat_is_told_once(ann, manager, job, way):
    chat = Chat(ann, way)
    call, _ = fail_after_approval(chat, manager, job)
    chat_on(chat)
    assert job.effects == []

    once, again = (approve(manager, call) for _ in range(2))
    assert (once["status"], again["id"], job.effects) == ("completed", once["id"], ["approved"])
    assert times_told(chat, "The claim is approved.") == 1


@pytest.mark.parametrize("how", ["stream", "background"])
def test_it_does_not_matter_how_the_approval_was_sent(ann, manager, job, how):
    chat = Chat(ann)
    call, _ = fail_after_approval(chat, manager, job, **{how: True})
    chat_on(chat)
    assert (approve(manager, call)["status"], job.effects) == ("completed", ["approved"])


@every_place
def test_it_outlasts_a_second_failure(ann, manager, job, way):
    chat = Chat(ann, way)
    call, _ = fail_after_approval(chat, manager, job)
    chat_on(chat)
    with job.broken():
        assert approve(manager, call)["status"] == "failed"
    chat.say("Still nothing?")
    assert (approve(manager, call)["status"], job.effects) == ("completed", ["approved"])
    assert times_told(chat, "The claim is approved.") == 1


@every_place
def test_a_turn_that_takes_messages_is_resumed(ann, manager, job, way):
    chat = Chat(ann, way, "refund")
    call, _ = fail_after_approval(chat, manager, job)
    chat_on(chat)
    assert (approve(manager, call)["status"], job.effects) == ("completed", ["approved"])


@every_place
@pytest.mark.parametrize("cause", ["approver", "deadline"])
def test_its_owner_resumes_it_with_empty_input(ann, manager, job, way, cause):
    chat, outcome = Chat(ann, way), {"approver": "approved", "deadline": "lapsed"}[cause]
    if cause == "approver":
        _, failed = fail_after_approval(chat, manager, job)
    else:
        with job.broken():
            failed = continued(ann, chat.say(f"claim {job.name} manager 0.3"))
        assert failed["status"] == "failed"
    chat_on(chat)
    assert job.effects == []

    assert (ann.go_on(failed, [])["status"], job.effects) == ("completed", [outcome])
    assert chat.say("Thanks")["status"] == "completed"
    assert job.effects == [outcome]


def test_two_such_turns_are_resumed_apart(ann, manager, job):
    chat, first, second = Chat(ann), job + "a", job + "b"
    calls = []
    for each in (first, second):
        chat.say(f"claim {each.name} manager")
        [call] = set(waiting(manager)) - set(calls)
        calls.append(call)
        with each.broken():
            assert approve(manager, call)["status"] == "failed"
    chat_on(chat)
    approve(manager, calls[1])
    assert (first.effects, second.effects) == ([], ["approved"])
    approve(manager, calls[0])
    assert (first.effects, second.effects) == (["approved"], ["approved"])


def test_its_answer_stays_spent(ann, manager, job):
    chat = Chat(ann)
    call, _ = fail_after_approval(chat, manager, job)
    chat_on(chat)
    assert manager.post(None, [output(call, "no")]).status_code == 409
    assert job.effects == []


@pytest.mark.parametrize("who", ["ann", "manager"])
def test_once_withdrawn_it_is_not_resumed(request, ann, manager, job, who):
    chat = Chat(ann)
    call, _ = fail_after_approval(chat, manager, job)
    chat_on(chat)
    withdraw(request.getfixturevalue(who), call)
    manager.post(None, [output(call, "yes")])
    assert chat.say("Thanks")["status"] == "completed"
    assert job.effects == []


def test_a_bare_answer_hears_what_the_resumed_turn_has_said(ann, manager, job):
    own = ann.create("shop", f"both {job.name}")["output"][-1]["call_id"]
    [call] = waiting(manager)
    with job.broken():
        assert approve(manager, call)["status"] == "failed"
    approve(manager, call)
    assert text(ann.create(None, [output(own, "yes")])) == "Claimed.Noted."


def test_a_retry_finds_its_failure_past_a_turn_that_ran_beside_it(ann, manager, job):
    chat = Chat(ann)
    chat.say(f"claim {job.name} manager")
    chat.say(f"payout {job.name}-other manager")
    with job.broken():
        calls = waiting(manager)
        both = [output(call, "yes") for call in calls]
        assert manager.create(None, both)["status"] == "failed"
    withdraw(ann, *waiting(ann))  # The other turn, which did not fail, has asked for an account.
    assert (manager.create(None, both)["status"], job.effects) == ("completed", ["approved"])


def test_a_request_gives_up_only_its_own_turn(ann, manager, job):
    chat = Chat(ann)
    chat.say(f"claim {job.name} manager")
    [fails] = waiting(manager)
    chat.say(f"claim {job.name}-other manager")
    [succeeds] = set(waiting(manager)) - {fails}
    both = [output(call, "yes") for call in (fails, succeeds)]
    with job.broken():
        assert manager.create(None, both)["status"] == "failed"
    assert manager.http.delete(f"/requests/{succeeds}").status_code == 404
    assert (manager.create(None, both)["status"], job.effects) == ("completed", ["approved"])


def test_retrying_an_answer_of_a_branch_does_not_move_the_conversation_there(ann, job):
    conversation = ann.http.post("/conversations", json={}).json()["id"]
    first = ann.create("shop", "Hello", conversation=conversation)
    answer = [output(ann.go_on(first, f"charge {job.name}")["output"][-1]["call_id"], "yes")]
    with job.broken():
        assert ann.create(None, answer)["status"] == "failed"
    assert refusal(ann.post(None, answer, conversation=conversation)) == (400, "unknown_call_id")
    assert text(ann.create(None, answer)) == "Charged."
