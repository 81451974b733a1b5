"""What is deleted is hidden from all that comes later, breaks no replay, and leaves the store."""

import json
from functools import partial

import pytest

from tests.support.processes import wait_until

from ..protocol.wire import at, text, user
from ..security.site import fresh
from ..security.test_retention import nothing_is_left
from .chat import OUTCOMES, Chat, approve, every_cause, settle, waiting


def is_erased(venue, tenant, words="secret-"):
    wait_until(lambda: not venue.holds(tenant, words), f"{words} to leave the store", seconds=10)


@pytest.mark.parametrize("how", [{"stream": True}, {"background": True}, {"key": "once"}], ids=str)
@pytest.mark.parametrize("stopped", ["the turn", "the deletion"])
def test_a_turn_that_races_its_conversations_deletion_leaves_nothing(venue, tenant, how, stopped):
    callers = [venue.caller(tenant, "ann", replica=replica) for replica in (0, 1)]
    order = list if stopped == "the turn" else reversed
    speaker, deleter = order(callers)
    for race in venue.races(tenant):
        chat = Chat(speaker)
        body = {"model": "shop", "input": "secret-1", "conversation": chat.conversation, **how}
        headers = {"idempotency-key": fresh()} if body.pop("key", None) else {}
        speak = partial(speaker.http.post, "/responses", json=body, headers=headers)
        delete = partial(deleter.http.delete, f"/conversations/{chat.conversation}")
        _, deleted = order(race(*order([speak, delete])))
        assert deleted.status_code == 200
    nothing_is_left(venue, tenant)


@pytest.mark.parametrize("model", ["shop", "clerk"])
@pytest.mark.parametrize(
    "place", ["conversation", "its head", "an earlier response", "resent items", "a reference"]
)
def test_a_deleted_item_is_hidden_from_a_new_turn(ann, ann_elsewhere, model, place):
    chat = Chat(ann, model=model)
    earlier = chat.say("secret-1")
    assert text(chat.say("look")) == "Secrets seen: 1."
    chat.delete_items_with("secret-1")
    reference = {"type": "item_reference", "id": chat.last["output"][0]["id"]}
    request = {
        "conversation": chat.request("look"),
        "its head": {"model": model, "input": "look", "after": chat.last},
        "an earlier response": {"model": model, "input": "look", "after": earlier},
        "resent items": {"model": model, "input": [*chat.history, user("look")]},
        "a reference": {"model": model, "input": [reference, user("look")]},
    }[place]
    for api in (ann, ann_elsewhere):
        assert text(api.create(**request)) == "Secrets seen: 0."


def test_a_deleted_item_is_hidden_from_a_branch_that_was_made_before(ann):
    chat = Chat(ann, model="clerk")
    branch = ann.go_on(chat.say("secret-1"), "Aside")
    chat.delete_items_with("secret-1")
    assert text(ann.go_on(branch, "look")) == "Secrets seen: 0."


@pytest.mark.parametrize("cause", ["approver", "withdrawal"])
@pytest.mark.parametrize("said", ["before the turn", "in the turn"])
def test_a_deleted_item_is_hidden_from_a_paused_agents_next_model_call(
    venue, tenant, ann, manager, job, cause, said
):
    chat = Chat(ann, model="clerk")
    if said == "before the turn":
        chat.say("secret-1")
    chat.say(f"claim {job.name} {'secret-1' * (said == 'in the turn')}")
    chat.delete_items_with("secret-1")
    assert text(settle(cause, chat, manager)) == "Secrets seen: 1."  # The agent's own.
    is_erased(venue, tenant, "secret-1")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("shop", "secret-1"),
        ("refund", "secret-1"),
        ("clerk", "secret-1"),
        ("clerk", "secret-agent"),
    ],
)
@pytest.mark.parametrize("chats_first", [False, True])
def test_a_paused_turn_goes_on_without_a_deleted_item_which_is_then_erased(
    venue, tenant, ann, manager, job, model, words, chats_first
):
    chat = Chat(ann, model=model)
    chat.say(f"claim {job.name} manager\nsecret-1")
    chat.delete_items_with(words)
    if chats_first:
        assert chat.say("Hello?")["status"] == "completed"
    assert (approve(manager, *waiting(manager))["status"], job.effects) == (
        "completed",
        ["approved"],
    )
    is_erased(venue, tenant, words)
    assert chat.say("Thanks")["status"] == "completed"
    assert words not in json.dumps(chat.items())


@every_cause
def test_however_the_paused_turn_ends(venue, tenant, ann, manager, job, cause):
    chat = Chat(ann)
    chat.say(f"claim {job.name} manager {'2' * (cause == 'deadline')}\nsecret-1")
    chat.delete_items_with("secret-1")
    assert settle(cause, chat, manager)["status"] == "completed"
    assert job.effects == [OUTCOMES[cause]]
    is_erased(venue, tenant)


def test_a_failed_turn_resumes_without_a_deleted_item(venue, tenant, ann, manager, job):
    chat = Chat(ann, model="refund")
    chat.say(f"claim {job.name} secret-1")
    [call] = waiting(manager)
    with job.broken():
        assert approve(manager, call)["status"] == "failed"
    chat.delete_items_with("secret-1")
    assert (approve(manager, call)["status"], job.effects) == ("completed", ["approved"])
    is_erased(venue, tenant)


@pytest.mark.parametrize(
    "way", ["conversation", "conversation, stream", "conversation, background"]
)
@pytest.mark.parametrize(
    "said", ["secret-1", "reveal", "secret-1 " * 500], ids=["message", "reply", "long message"]
)
def test_a_deleted_items_text_is_erased(venue, tenant, ann, ann_elsewhere, way, said):
    chat = Chat(ann, way, "clerk")
    holder = chat.say(said, key="once")
    chat.say("Keep this")
    assert venue.holds(tenant, "secret-")
    chat.delete_items_with("secret-")

    assert not venue.holds(tenant, "secret-")
    for path in ("", "/input_items", "?stream=true"):
        reply = ann_elsewhere.http.get(at(holder, path))
        assert reply.status_code == 200 and "secret-" not in reply.text
    assert text(chat.say("look")) == "Secrets seen: 0."
    assert "Keep this" in json.dumps(chat.items()) and not venue.holds(tenant, "secret-")


@pytest.mark.parametrize("taken_up", [False, True])
def test_an_added_items_text_is_erased(venue, tenant, ann, taken_up):
    chat = Chat(ann, model="clerk")
    ann.http.post(f"/conversations/{chat.conversation}/items", json={"items": [user("secret-1")]})
    if taken_up:
        chat.say("Hello")
    assert venue.holds(tenant, "secret-")
    chat.delete_items_with("secret-")
    assert not venue.holds(tenant, "secret-")
    assert text(chat.say("look")) == "Secrets seen: 0."
