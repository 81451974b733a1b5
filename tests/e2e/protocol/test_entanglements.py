"""Retries, failures, deletions and approvers in combination: no chat is left stuck or misheard."""

import pytest

from tests.support.processes import wait_until

from .wire import answers, assistant, at, calls, output, refusal, text, user


def waiting_for(approver, job):
    listed = approver.get("/requests", limit=100, agent="errand")["data"]
    return [request["call_id"] for request in listed if job.name in request["prompt"]]


def test_a_conversations_pause_is_not_spent_on_a_response_that_is_not_stored(
    api, job, conversation
):
    paused = api.create("errand", f"{job.name} me", conversation=conversation)
    assert refusal(api.post(None, answers(paused, "yes"), store=False)) == (400, "invalid_request")
    assert text(api.create(None, answers(paused, "yes"), conversation=conversation)) == "Done."


def test_a_conversation_goes_on_past_a_deleted_answer_that_did_not_name_it(api, job, conversation):
    paused = api.create("errand", f"{job.name} me", conversation=conversation)
    api.http.delete(at(api.create(None, answers(paused, "yes"))))
    assert text(api.create(None, "Hi", conversation=conversation)) == "Heard Hi once."
    assert job.effects == ["done"]


def test_deleting_a_conversations_last_response_leaves_an_older_approval(api, job, conversation):
    api.create("errand", f"{job.name} manager", conversation=conversation)
    api.http.delete(at(api.create(None, "Hi", conversation=conversation)))
    [call] = waiting_for(api.as_("max"), job)
    api.as_("max").create(None, [output(call, "yes")])
    assert job.effects == ["done"]


@pytest.mark.parametrize("how", ["withdrawn", "answered"])
def test_an_added_answer_that_was_overtaken_does_not_block_its_conversation(
    api, job, conversation, how
):
    paused = api.create("errand", f"{job.name} me", conversation=conversation)
    api.sdk.conversations.items.create(conversation, items=answers(paused, "yes"))
    if how == "withdrawn":
        assert api.http.delete(f"/requests/{calls(paused)[0]}").status_code == 200
    else:
        api.go_on(paused, answers(paused, "yes"))
    assert text(api.create(None, "Hi", conversation=conversation)).endswith("Heard Hi once.")
    assert job.effects == ["done"] * (how == "answered")


def test_a_failed_approval_resumes_after_another_turns_request_was_answered(api, job):
    first, second, manager, finance = job + "a", job + "b", api.as_("max"), api.as_("fay")
    api.go_on(api.create("errand", f"{first.name} manager"), f"{second.name} finance")
    approval = [output(*waiting_for(manager, first), "yes")]
    with first.broken():
        assert manager.create(None, approval)["status"] == "failed"
    finance.create(None, [output(*waiting_for(finance, second), "yes")])
    assert manager.create(None, approval)["status"] == "completed"
    manager.create(None, approval)
    assert (first.effects, second.effects) == (["done"], ["done"])


@pytest.mark.parametrize("how", ["the same request", "empty input"])
def test_a_failed_turn_resumes_after_another_turns_deadline_has_passed(api, job, how):
    first, second = job + "a", job + "b"
    paused = api.go_on(api.create("errand", f"{first.name} manager 3"), f"{second.name} me")
    with second.broken():
        failed = api.go_on(paused, answers(paused, "yes"))
    assert failed["status"] == "failed"
    wait_until(lambda: first.effects, "the deadline")
    again = (paused, answers(paused, "yes")) if how == "the same request" else (failed, [])
    wait_until(lambda: api.post(None, again[1], after=again[0]).status_code != 409, "its turn")
    assert (first.effects, second.effects) == (["late"], ["done"])


@pytest.mark.parametrize("cancelled_first", [True, False])
def test_an_approvers_retry_does_not_revive_a_cancelled_turn(api, job, cancelled_first):
    first, second, manager = job + "a", job + "b", api.as_("max")
    paused = api.go_on(api.create("errand", f"{first.name} manager"), f"{second.name} me")
    approval = [output(*waiting_for(manager, first), "yes")]

    def cancel():
        with second.held():
            running = api.go_on(paused, answers(paused, "yes"), background=True)
            assert api.http.post(at(running, "/cancel")).json()["status"] == "cancelled"

    def fail():
        with first.broken():
            assert manager.create(None, approval)["status"] == "failed"

    for act in (cancel, fail) if cancelled_first else (fail, cancel):
        act()
    once, again = (manager.create(None, approval) for _ in range(2))
    assert (once["status"], again["id"]) == ("completed", once["id"])
    assert (first.effects, second.effects) == (["done"], [])
    api.create(None, answers(paused, "yes"))
    assert (first.effects, second.effects) == (["done"], ["done"])


def test_a_retried_message_does_not_answer_the_question_that_it_raised(api, job):
    history = [user(f"{job.name}a manager")]
    history += [assistant(text(api.create("errand:chat", history))), user(f"{job.name} me")]
    once, again = (api.create("errand:chat", history) for _ in range(2))
    assert (again["id"], job.effects) == (once["id"], [])


def test_a_batch_with_a_spent_answer_is_refused_alike_in_either_order(api, job):
    paused = api.create("pair", job.name)
    api.create(None, answers(paused, "1"))
    both = answers(paused, "1", "2")
    assert {refusal(api.post(None, batch)) for batch in (both, both[::-1])} == {
        (409, "already_continued")
    }


@pytest.mark.parametrize("model", ["errand", "errand:chat"])
def test_a_resent_history_goes_on_past_a_failure_that_left_no_reply(api, job, model):
    def reply_to(history):
        response = api.create(model, history)
        return response["output"] if model == "errand" else [assistant(text(response))]

    history = [user(f"{job.name} me")]
    history += reply_to(history)
    history.append(output(history[-1]["call_id"], "yes") if model == "errand" else user("yes"))
    with job.broken():
        assert api.create(model, history)["status"] == "failed"
    for words in ("Hello", "Anyone", "Well"):
        history.append(user(words))
        history += reply_to(history)
    assert "Heard Well once." in str(history[-1])
    assert job.effects == []
