"""/conversations and their items, mostly through OpenAI's SDK."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support import model_server
from tests.support.processes import wait_until

from .wire import (
    answers,
    assistant,
    at,
    at_once,
    calls,
    output,
    ref,
    refusal,
    text,
    texts,
    told,
    user,
)


def listed(api, conversation, **query):
    pages = api.sdk.conversations.items.list(conversation, **{"order": "asc", **query})
    return [item.to_dict() for item in pages]


def test_a_conversation_is_created_read_updated_and_deleted(api):
    made = api.sdk.conversations.create(metadata={"topic": "café"})
    response = api.create("echo", "Hi", conversation=made.id)

    assert response["conversation"] == {"id": made.id}
    assert api.sdk.conversations.retrieve(made.id) == made
    assert api.sdk.conversations.update(made.id, metadata={"a": "b"}).metadata == {"a": "b"}
    assert api.sdk.conversations.update(made.id, metadata=None).metadata == {}
    assert api.sdk.conversations.delete(made.id).deleted
    for path in (f"/conversations/{made.id}", f"/conversations/{made.id}/items", at(response)):
        assert refusal(api.http.get(path)) == (404, "not_found")
    assert refusal(api.post("echo", "Hi", conversation=made.id)) == (404, "not_found")


def test_each_turn_continues_the_head_and_needs_no_model(api, conversation):
    api.create("recall", "one", conversation=conversation)
    second = api.create(None, "two", conversation={"id": conversation}, stream=True)

    assert told(second) == {"turn": 2, "input": "two", "heard": ["one", "two"]}


def test_added_items_begin_the_next_turn_and_keep_their_ids(api):
    conversation = api.sdk.conversations.create(items=[user("a"), assistant("b")]).id
    [added] = api.sdk.conversations.items.create(conversation, items=[user("c")]).data
    before = listed(api, conversation)

    first = api.create("recall", None, conversation=conversation)
    api.sdk.conversations.items.create(conversation, items=[assistant("d")])
    second = api.create("recall", "e", conversation=conversation)

    assert told(first) == {"turn": 1, "input": "c", "heard": ["a", "b", "c"]}
    assert told(second) == {"turn": 2, "input": "e", "heard": ["a", "b", "c", "d", "e"]}
    after = listed(api, conversation)
    assert after[:4] == before + first["output"]
    assert api.sdk.conversations.items.retrieve(added.id, conversation_id=conversation) == added


@pytest.mark.parametrize("limit", [1, 3, 100])
def test_items_are_paged_in_both_orders_and_leave_out_branches(api, conversation, limit):
    for word in "abc":
        response = api.create("echo", word, conversation=conversation)
        if word != "b":
            aside = api.go_on(response, "aside")
    api.sdk.conversations.items.create(conversation, items=[user("d")])

    assert texts(listed(api, conversation, limit=limit)) == list("aabbccd")
    assert texts(listed(api, conversation, limit=limit, order="desc")) == list("dccbbaa")
    path, stranger = f"/conversations/{conversation}/items", aside["output"][0]["id"]
    assert texts(api.get(path)["data"])[0] == "d"
    assert refusal(api.http.get(path, params={"after": stranger})) == (400, "invalid_request")
    assert refusal(api.http.get(f"{path}/{stranger}")) == (404, "not_found")


def test_a_deleted_item_is_neither_listed_nor_heard_again(api, conversation):
    items = api.sdk.conversations.items
    api.create("echo", [user("same"), user("secret"), user("same")], conversation=conversation)
    items.create(conversation, items=[user("unsent")])
    _, secret, again, _, unsent = listed(api, conversation)

    for item in (secret, again, unsent):
        assert items.delete(item["id"], conversation_id=conversation).id == conversation
        path = f"/conversations/{conversation}/items/{item['id']}"
        assert refusal(api.http.get(path)) == refusal(api.http.delete(path)) == (404, "not_found")

    assert len(listed(api, conversation)) == 2
    assert len(listed(api, conversation, after=secret["id"])) == 1
    assert told(api.create("recall", "now", conversation=conversation))["heard"] == ["same", "now"]


def test_a_handoff_goes_on_after_its_last_reply_is_deleted(api, conversation, model):
    model.script = ["A wrong reply.", "A right one."]
    first = api.create("desk", "Hello", conversation=conversation)
    api.sdk.conversations.items.delete(first["output"][0]["id"], conversation_id=conversation)

    assert text(api.create("desk", "Again", conversation=conversation)) == "A right one."
    assert [words for _, words in model.calls[1].messages[1:]] == ["Hello\n\nAgain"]


def test_a_busy_conversation_refuses_a_second_turn(api, conversation, job):
    with job.held():
        running = api.create("slow", job.name, conversation=conversation, background=True)
        second = api.post("echo", "Hi", conversation=conversation)
        assert refusal(second) == (400, "conversation_locked")
        assert texts(listed(api, conversation)) == [job.name]
    api.ended(running)

    assert text(api.create("echo", "Hi", conversation=conversation)) == "Hi"


def test_turns_and_additions_at_once_lose_nothing(api, conversation):
    def act(number):
        if number % 2:
            body = {"items": [user(f"added {number}")]}
            return api.http.post(f"/conversations/{conversation}/items", json=body)
        return api.post("odd", f"sent {number}", conversation=conversation)

    replies = at_once(12, act)

    taken = [n for n, reply in enumerate(replies) if reply.status_code == 200]
    assert {refusal(r) for r in replies if r.status_code != 200} <= {(400, "conversation_locked")}
    assert sorted(int(words.split()[1]) for words in texts(listed(api, conversation))) == taken


def test_a_pause_is_answered_in_the_conversation_and_each_call_is_listed_once(
    api, conversation, job
):
    paused = api.create("pair", job.name, conversation=conversation)
    a, b = calls(paused)
    half = api.create(None, [output(a, "1")], conversation=conversation)
    assert api.create(None, [output(a, " 1")], conversation=conversation) == half
    api.sdk.conversations.items.create(conversation, items=[output(b, "2")])

    assert told(api.create(None, [], conversation=conversation)) == [1, 2]
    assert [item.get("call_id") for item in listed(api, conversation)] == [None, a, b, a, b, None]


def test_the_same_answer_resumes_a_failed_turn_inside_its_conversation(api, conversation, job):
    yes = answers(api.create("pay", job.name, conversation=conversation), "yes")
    with job.broken():
        assert api.create(None, yes, conversation=conversation)["status"] == "failed"

    resumed = api.create(None, yes, conversation=conversation)

    assert (text(resumed), resumed["conversation"]) == ("Paid.", {"id": conversation})
    assert job.effects == ["reserve", "pay"]


def test_what_an_approver_set_off_is_listed_once_and_their_answer_is_not(api, conversation, job):
    waiting = api.create("pay", f"{job.name}@manager", conversation=conversation)
    [request] = api.as_("max").get("/requests", limit=1)["data"]
    api.as_("max").create(None, [output(request["call_id"], "yes")])
    assert texts(listed(api, conversation))[-1] == "Paid."

    assert text(api.create(None, "Well?", conversation=conversation)) == "Paid.You said Well?."
    items = listed(api, conversation, limit=2)
    assert texts(items)[1:] == [text(waiting), "Paid.", "Well?", "You said Well?."]
    assert len(items) == 5


def test_a_history_that_is_only_kept_here_still_finds_its_run(api, conversation):
    first = api.create("recall", "one")
    api.sdk.conversations.items.create(conversation, items=[user("one"), *first["output"]])

    assert told(api.create("recall", [*listed(api, conversation), user("two")]))["turn"] == 2


def test_a_reference_is_stored_as_the_item_that_it_names(api, conversation):
    said = api.create("echo", "Elsewhere")["output"][0]["id"]
    api.sdk.conversations.items.create(conversation, items=[{"type": "item_reference", "id": said}])

    assert texts(listed(api, conversation)) == ["Elsewhere"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({}, "invalid_request"),
        ({"items": [{"role": "nobody", "content": "x"}]}, "invalid_request"),
        ({"items": [{"type": "item_reference", "id": "msg_1"}]}, "invalid_request"),
        ({"items": [user("x"), output("call_1", "y")]}, "unknown_call_id"),
    ],
)
def test_items_that_no_turn_could_take_are_refused_whole(api, conversation, body, code):
    reply = api.http.post(f"/conversations/{conversation}/items", json=body)

    assert refusal(reply) == (400, code)
    assert listed(api, conversation) == []


@pytest.mark.parametrize("stranger", ["bob", "else"])
def test_the_conversation_of_another_user_or_tenant_does_not_exist(api, conversation, stranger):
    item = api.create("echo", "Hi", conversation=conversation)["output"][0]["id"]
    path, other = f"/conversations/{conversation}", api.as_(stranger)
    body = {"metadata": {}, "items": [user("x")]}

    for reply in (
        *(other.http.get(path + more) for more in ("", "/items", f"/items/{item}")),
        *(other.http.post(path + more, json=body) for more in ("", "/items")),
        *(other.http.delete(path + more) for more in ("", f"/items/{item}")),
        other.post("echo", "Hi", conversation=conversation),
    ):
        assert refusal(reply) == (404, "not_found")
    assert len(listed(api.as_("shop"), conversation)) == 2


def test_deleting_a_conversation_stops_its_turn(api, conversation, job):
    with job.held():
        running = api.create("slow", job.name, conversation=conversation, background=True)
        wait_until(lambda: job.effects, "the first step")
        api.sdk.conversations.delete(conversation)

    assert refusal(api.http.get(at(running))) == (404, "not_found")
    assert job.effects == ["before"]


def test_a_conversation_that_branched_at_every_turn_is_listed_whole(api, conversation):
    words = [str(n) for n in range(20)]
    for word in words:
        api.go_on(api.create("odd", word, conversation=conversation), "aside")

    assert texts(listed(api, conversation, limit=3)) == words
    assert texts(listed(api, conversation, limit=3, order="desc")) == words[::-1]


def test_a_deleted_item_is_not_heard_in_an_approvers_turn(api, conversation, model):
    model.script = ["Noted.", model_server.calls("refund"), "Refunded."]
    api.create("cashier", "My secret", conversation=conversation)
    waiting = api.create("cashier", "Refund me", conversation=conversation)
    secret = listed(api, conversation)[0]
    api.sdk.conversations.items.delete(secret["id"], conversation_id=conversation)

    api.as_("max").create(None, [output(ref(waiting), "yes")])

    assert [("user", "My secret") in call.messages for call in model.calls] == [True, True, False]


def test_a_conversation_goes_on_past_a_deleted_head(api, conversation):
    api.sdk.responses.delete(api.create("recall", "one", conversation=conversation)["id"])

    assert told(api.create("recall", "two", conversation=conversation))["turn"] == 2


def test_answering_a_withdrawn_repeatable_request_does_not_fork_a_conversation(api, conversation):
    [call_id] = calls(api.create("chat", "Hi", conversation=conversation))
    assert api.http.delete(f"/requests/{call_id}").status_code == 200
    listed = api.get(f"/conversations/{conversation}/items")

    late = api.post("chat", [output(call_id, "Monday")], conversation=conversation)

    assert refusal(late) == (400, "unknown_call_id")
    assert api.get(f"/conversations/{conversation}/items") == listed


def test_a_message_does_not_answer_what_the_turn_that_it_waited_for_asks(api, conversation, job):
    first = api.create("ponder", "ask", conversation=conversation)
    with ThreadPoolExecutor() as pool:
        with job.held():
            api.go_on(first, f"?{job.name}", background=True)
            late = pool.submit(api.post, "ponder", "Hello", conversation=conversation)
            wait([late], timeout=1)
        reply = late.result()

    assert reply.status_code == 200, reply.text
    assert text(reply.json()).startswith("You said Hello.")
