"""A plain message answers a once-only request only if its sender was shown that request."""

import json

import pytest

from ..protocol.wire import answers, text, user
from .chat import Chat, continued, every_cause, every_place, every_way, settle, timeout_for


def asks_for_the_account(response):
    return "Which account?" in json.dumps(response["output"])


@every_way
@every_cause
def test_a_message_begins_a_turn_whose_reply_shows_the_question(ann, manager, job, way, cause):
    chat = Chat(ann, way)
    chat.say(f"payout {job.name} manager {timeout_for(cause)}")
    settle(cause, chat, manager)

    reply = chat.say("News?")
    assert job.effects == []
    assert "Noted." in text(reply) and asks_for_the_account(reply)
    assert (text(chat.say("DE89")), job.effects) == ("Paid out.", ["DE89"])


@every_place
def test_a_yes_that_missed_its_deadline_does_not_answer_the_next_question(ann, job, way):
    chat = Chat(ann, way)
    continued(ann, chat.say(f"payout {job.name} me 0.3"))
    reply = chat.say("yes")
    assert job.effects == []
    assert asks_for_the_account(reply)


@every_place
def test_a_retry_of_the_message_does_not_answer_what_its_lost_reply_showed(ann, manager, job, way):
    chat = Chat(ann, way)
    chat.say(f"payout {job.name} manager")
    settle("approver", chat, manager)
    key = "retry" if way == "conversation" else None  # Nothing else marks a retry there.
    once, again = (chat.attempt("News?", key=key) for _ in range(2))
    assert (again["id"], job.effects) == (once["id"], [])


@pytest.mark.parametrize("way", ["previous_response_id", "resent items", "resent text"])
def test_a_window_that_is_behind_does_not_answer_what_another_was_shown(ann, manager, job, way):
    chat = Chat(ann, way)
    chat.say(f"payout {job.name} manager")
    settle("approver", chat, manager)
    chat.attempt("News?")
    assert ann.post(**chat.request("Hello?")).status_code in (200, 409)
    assert job.effects == []


@pytest.mark.parametrize("way", ["conversation", "previous_response_id", "resent items"])
def test_a_message_sent_with_an_answer_does_not_answer_what_that_leads_to(ann, job, way):
    chat = Chat(ann, way)
    paused = chat.say(f"payout {job.name} me")
    reply = chat.say([*answers(paused, "yes"), user("Thanks")])
    assert job.effects == []
    assert asks_for_the_account(reply)


def test_an_item_added_before_the_question_does_not_answer_it(ann, manager, job):
    chat = Chat(ann)
    chat.say(f"payout {job.name} manager")
    ann.http.post(f"/conversations/{chat.conversation}/items", json={"items": [user("News?")]})
    settle("approver", chat, manager)
    reply = chat.say([])
    assert job.effects == []
    assert asks_for_the_account(reply)


@pytest.mark.parametrize("way", ["conversation", "previous_response_id"])
def test_a_message_answers_a_question_that_catching_up_has_shown(ann, manager, job, way):
    chat = Chat(ann, way)
    chat.say(f"payout {job.name} manager")
    settle("approver", chat, manager)
    assert asks_for_the_account(chat.say([]))
    assert (text(chat.say("DE89")), job.effects) == ("Paid out.", ["DE89"])


def test_a_message_answers_a_question_in_the_response_that_it_names(ann, manager, job):
    chat = Chat(ann, "previous_response_id")
    chat.say(f"payout {job.name} manager")
    retrieved = settle("approver", chat, manager)
    assert asks_for_the_account(retrieved)
    assert (text(ann.go_on(retrieved, "DE89")), job.effects) == ("Paid out.", ["DE89"])


@every_place
def test_a_question_that_was_shown_is_answered_past_what_others_did_since(ann, manager, job, way):
    chat, claim = Chat(ann, way), job + "claim"
    chat.say(f"claim {claim.name} manager")
    chat.say(f"payout {job.name} me")
    chat.say("yes" if way == "resent text" else answers(chat.last, "yes"))
    settle("approver", chat, manager)
    chat.say("DE89")
    assert (claim.effects, job.effects) == (["approved"], ["DE89"])
