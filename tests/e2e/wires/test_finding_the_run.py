"""A client that resends only text: `recall` begins its reply with the number of its turn."""

import base64
import os
import re
from dataclasses import replace

import pytest

from ..protocol.wire import assistant, at_once, text, user
from .window import Window, complete, message


@pytest.fixture
def shared_key(site, tenant):
    return site.caller(tenant)


def without_refs(window):
    hidden = [m | {"content": re.sub(r"\[ref \w+\]", "", m["content"])} for m in window.messages]
    return replace(window, messages=hidden)


def test_the_history_finds_the_run_on_any_replica(ann, ann_elsewhere):
    window = Window(ann, "recall")
    assert window.say("a") == "1: a"
    window.api, window.stream = ann_elsewhere, True
    assert [window.say("b"), window.say("c")] == ["2: a|b", "3: a|b|c"]


def test_editing_and_regenerating_branch(ann):
    window = Window(ann, "recall")
    for word in "abc":
        window.say(word)
    edited, again = window.back(2), window.back()
    assert [edited.say("B"), edited.say("C")] == ["2: a|B", "3: a|B|C"]
    assert [again.say("c"), again.say("d")] == ["3: a|b|c", "4: a|b|c|d"]
    assert window.say("e") == "4: a|b|c|e"


def test_the_same_holds_for_responses_under_chat(ann):
    history = [user("a"), assistant(text(ann.create("recall:chat", [user("a")]))), user("b")]
    assert text(ann.create("recall:chat", history)) == "2: a|b"
    assert text(ann.create("recall", history)) == "1: a|b"


def test_a_reply_that_is_resent_by_reference_has_shown_its_request(ann, job):
    asked = ann.create("pay:chat", job.name)
    reply = [{"type": "item_reference", "id": item["id"]} for item in asked["output"]]
    assert text(ann.create("pay:chat", [user(job.name), *reply, user("yes")])) == "Paid."


def test_a_history_that_differs_anywhere_begins_a_new_run(ann):
    def turn(system, url, reply, model="recall"):
        image = {"type": "image_url", "image_url": {"url": url}}
        history = [{"role": "system", "content": system}, user(["a", image])]
        history += [assistant(reply), user("b")] if reply else []
        return message(complete(ann, model, history))["content"]

    assert turn("Be kind.", "http://a.test/1", None) == "1: a"
    assert turn("Be curt.", "http://a.test/1", "1: a") == "1: a|b"
    assert turn("Be kind.", "http://a.test/2", "1: a") == "1: a|b"
    assert turn("Be kind.", "http://a.test/1", "1: A") == "1: a|b"
    assert turn("Be kind.", "http://a.test/1", "<think>Hm.</think> 1:  a\n") == "2: a|b"


def test_a_history_that_fits_two_conversations_begins_a_new_run(ann):
    one, other = Window(ann, "recall"), Window(ann, "recall")
    assert one.say("a") == other.say("a")
    assert [one.say("b"), one.say("c")] == ["1: a|b", "2: a|b|c"]


def test_there_is_no_match_across_users_or_under_a_key_with_no_user(ann, bob, shared_key):
    for first, second in ((ann, bob), (ann, shared_key), (shared_key, shared_key)):
        window = Window(first, "recall")
        window.say(word := os.urandom(4).hex())
        assert replace(window, api=second).say("b") == f"1: {word}|b"


def test_another_users_ref_answers_nothing(ann, bob, job):
    window = Window(ann, "pay")
    window.say(job.name)
    assert replace(window, api=bob).say("yes").startswith("Pay?")
    assert job.effects == []
    assert window.say("yes") == "Paid."


def test_a_match_by_digest_answers_no_once_only_request(ann, job):
    window = Window(ann, "pay")
    window.say(job.name)
    window = without_refs(window)
    assert window.say("yes").startswith("You said yes.\n\nPay?")
    assert job.effects == []
    assert window.say("yes") == "Paid."


def test_but_it_does_answer_a_handoff(ann):
    window = Window(ann, "delivery")
    window.say("Book a delivery.")
    assert without_refs(window).say("Tuesday").startswith("Delivery confirmed.")


def test_a_name_allows_a_match_under_any_key(shared_key):
    one, other = Window(shared_key, "recall", "one"), Window(shared_key, "recall", "other")
    assert one.say("a") == other.say("a")
    assert [one.say("b"), other.say("c"), one.say("d")] == ["2: a|b", "2: a|c", "3: a|b|d"]
    assert one.back(2).say("B") == "2: a|B"


def test_a_name_is_scoped_to_tenant_user_and_agent(site, ann, bob, shared_key):
    Window(ann, "pair", "mine").say("a")
    for api in (ann, bob, shared_key, site.caller("elsewhere", "ann")):
        assert Window(api, "recall", "mine").say("b") == "1: b"


def test_with_only_a_name_a_message_goes_to_the_head_and_answers_nothing(ann, job):
    Window(ann, "recall", "n").say("a")
    cut_short = Window(ann, "recall", "n", messages=[user("?"), assistant("!")])
    assert cut_short.say("b") == "2: a|b"
    Window(ann, "pay", "n").say(job.name)
    assert Window(ann, "pay", "n").say("yes").startswith("You said yes.")
    assert job.effects == []


def test_messages_sent_at_once_under_a_new_name_all_join_one_run(ann, ann_elsewhere):
    said = at_once(6, lambda n: Window((ann, ann_elsewhere)[n % 2], "recall", "n").say(str(n)))
    assert sorted(int(each[0]) for each in said) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("name", [None, "n"])
def test_deleting_the_responses_leaves_nothing_and_the_chat_begins_anew(site, tenant, ann, name):
    headers = {"x-rejoinder-chat": name or ""}
    first = complete(ann, "recall", [user("a")], headers).json()
    assert ann.http.delete(f"/responses/{first['id']}").status_code == 200
    assert [row for row in site.stored(tenant) if row.startswith(b"rejoinder:{")] == []
    assert Window(ann, "recall", name, messages=[user("a"), assistant("1: a")]).say("b") == "1: a|b"


def test_what_is_resent_is_stored_once(site, tenant, ann):
    url = "data:image/png;base64," + base64.b64encode(os.urandom(150_000)).decode()
    window = Window(ann, "recall")
    window.say([{"type": "image_url", "image_url": {"url": url}}])
    for number in range(10):
        window.say(str(number))
    assert sum(map(len, site.stored(tenant))) < 3 * len(url)
