"""Which checkpoint a request continues, and how often one may be continued."""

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
    refusal,
    text,
    told,
    user,
)


def references(response):
    return [{"type": "item_reference", "id": item["id"]} for item in response["output"]]


def without_ids(response):
    return [{k: v for k, v in item.items() if k != "id"} for item in response["output"]]


def test_a_previous_response_is_continued_with_no_model(api):
    first = api.create("recall", "one")

    second = api.go_on(first, "two")

    assert told(second) == {"turn": 2, "input": "two", "heard": ["one", "two"]}
    assert (second["model"], second["previous_response_id"]) == ("recall", first["id"])


@pytest.mark.parametrize("resend", [lambda response: response["output"], references])
@pytest.mark.parametrize("named_too", [False, True])
def test_a_resent_history_is_found_by_its_last_id_and_heard_once(api, resend, named_too):
    history, response = [], None
    for words in ("one", "two", "three"):
        history.append(user(words))
        response = api.create("recall", history, after=response if named_too else None)
        history += resend(response)

    assert told(response) == {"turn": 3, "input": "three", "heard": ["one", "two", "three"]}


def test_turns_after_the_last_id_are_followed_by_their_input(api):
    paused = api.create("chat", "Hi")
    history = [user("Hi"), *without_ids(paused), *answers(paused, "Monday")]
    for words in ("a", "b"):
        history += [assistant(text(api.create("chat", history))), user(words)]
    api.create("chat", history)

    assert (
        text(api.create("chat", [*history, assistant("Monday/a/b"), user("c")])) == "Monday/a/b/c"
    )
    edited = [*history[:-1], user("B")]
    assert text(api.create("chat", edited)) == "Monday/a/B"
    assert text(api.create("chat", [*edited, assistant("Monday/a/B"), user("c")])) == "Monday/a/B/c"


def test_a_regenerated_turn_is_told_from_its_twin_by_the_reply_that_was_kept(api, model):
    model.script = ["Hello.", "Heads.", "Tails.", "So.", "So."]
    history = [user("Hi"), *api.create("helper", "Hi")["output"], user("Toss")]
    tosses = [api.create("helper", history) for _ in range(2)]

    for toss in tosses:
        after = api.create("helper", [*history, assistant(text(toss)), user("And?")])
        assert after["previous_response_id"] == toss["id"]


def test_text_alone_is_never_matched_and_becomes_the_transcript_of_a_new_run(api):
    first = api.create("recall", "one")
    foreign = {"type": "function_call", "call_id": "call_1", "name": "f", "arguments": "{}"}
    history = [user("one"), foreign, output("call_1", "x"), assistant(text(first))]

    new = api.create("recall", [*history, user("two"), user("three")])

    assert new["previous_response_id"] is None
    assert (told(new)["turn"], told(new)["input"].split()) == (1, ["two", "three"])
    assert told(new)["heard"][0] == "one" and text(first) in told(new)["heard"]


def test_a_call_id_alone_names_the_last_response_in_which_it_is_pending(api, job):
    paused = api.create("pair", job.name)
    a, b = calls(paused)

    half = api.create(None, [output(b, "2")])
    done = api.create(None, [output(a, "1")])

    assert (told(done), done["previous_response_id"]) == ([1, 2], half["id"])
    assert api.create(None, [output(b, "2")]) == half


def test_a_client_that_resends_only_call_ids_goes_from_pause_to_pause(api, job):
    history = [user(job.name)]
    for count in "12":
        paused = api.create("twice", history)
        history += [*without_ids(paused), *answers(paused, count)]

    done = api.create("twice", history)

    assert told(done) == [1, 2]
    assert api.create("twice", history) == done


def test_outputs_may_follow_each_of_the_resent_calls(api, job):
    paused = api.create("pair", job.name)
    pairs = zip(paused["output"], answers(paused, "1", "2"), strict=True)

    history = [user(job.name), *(item for pair in pairs for item in pair)]

    assert told(api.create("pair", history)) == [1, 2]


def test_a_lone_answer_that_loses_a_race_waits_and_continues_the_successor(api, job):
    a, b = calls(api.create("pair", job.name))
    with ThreadPoolExecutor() as pool, (job + "-a").held():
        first = api.create(None, [output(a, "1")], background=True)
        second = pool.submit(api.create, None, [output(b, "2")])
        assert not wait([second], timeout=0.2).done

    assert (told(second.result()), second.result()["previous_response_id"]) == ([1, 2], first["id"])


@pytest.mark.parametrize("call_id", ["call_1", "call_" + "0" * 48])
def test_an_output_for_a_call_that_is_neither_ours_nor_resent_is_refused(api, call_id):
    for sent in ([output(call_id, "x")], [user("Hi"), output(call_id, "x")]):
        assert refusal(api.post("echo", sent)) == (400, "unknown_call_id")


def test_a_running_response_cannot_be_continued_yet(api, job):
    with job.held():
        running = api.create("slow", job.name, background=True)
        reply = api.post(None, "more", after=running)

    assert refusal(reply) == (409, "response_in_progress")
    assert "x-should-retry" not in reply.headers


def test_branches_share_nothing_that_changes(api):
    first = api.create("recall", "one")

    branches = at_once(6, lambda n: api.go_on(first, f"branch {n}"))

    for n, branch in enumerate(branches):
        heard = ["one", f"branch {n}", "end"]
        assert told(api.go_on(branch, "end")) == {"turn": 3, "input": "end", "heard": heard}
    assert api.go_on(first, "branch 0")["id"] != branches[0]["id"]


def test_a_repeatable_request_is_answered_anew_in_each_branch(api):
    paused = api.create("chat", "Hi")

    assert text(api.go_on(paused, answers(paused, "Monday"))) == "Monday"
    assert text(api.go_on(paused, "Tuesday")) == "Tuesday"
    assert text(api.create(None, answers(paused, "Friday"))) == "Friday"


def test_the_same_answer_however_spelt_or_sent_returns_the_one_successor(api, job):
    paused = api.create("pair", job.name)
    done = api.go_on(paused, answers(paused, "1", "2"))
    again = answers(paused, 1, " 2 ")[::-1]

    assert api.go_on(paused, again, metadata={"try": "2"}) == done
    assert api.go_on(paused, again, stream=True) == done
    assert api.go_on(paused, again, background=True) == done
    assert api.create(None, again) == done
    assert api.create("pair", [user(job.name), *paused["output"], *again]) == done
    assert (job + "-a").effects == ["1"]


def test_the_same_answers_at_once_run_once_and_all_wait_for_it(api, job):
    paused = api.create("pay", job.name)

    replies = at_once(12, lambda n: api.go_on(paused, answers(paused, "yes"), stream=n % 2 == 0))

    assert {(reply["id"], text(reply)) for reply in replies} == {(replies[0]["id"], "Paid.")}
    assert job.effects == ["reserve", "pay"]


def test_a_different_request_is_told_which_response_took_the_place(api, job):
    paused = api.create("pay", job.name)
    done = api.go_on(paused, answers(paused, "yes"))

    for reply in (
        api.post(None, answers(paused, "no"), after=paused),
        api.post(None, answers(paused, "no")),
        api.post(None, answers(paused, "perhaps")),
        api.post(None, "Hello?", after=paused),
        api.post(None, [*answers(paused, "yes"), user("Thanks")], after=paused),
        api.as_("shop").post(None, answers(paused, "yes"), after=paused),
    ):
        assert refusal(reply) == (409, "already_continued")
        assert reply.json()["error"]["response_id"] == done["id"]


def test_a_hold_lasts_until_the_served_workflow_returns(api, job):
    paused = api.create("pay", job.name)
    aside = api.go_on(paused, "aside")
    assert api.go_on(paused, "aside") == aside
    done = api.go_on(aside, answers(aside, "yes"))

    assert [text(api.go_on(done, words)) for words in "ab"] == ["You said a.", "You said b."]


def test_a_branch_from_before_the_ask_asks_anew(api):
    first = api.create("echo", "Hi")

    one, two = (api.create("typed", "bool", after=first) for _ in range(2))

    assert calls(one) != calls(two)
    assert text(api.go_on(one, answers(one, "yes"))) == "True"
    assert text(api.go_on(two, answers(two, "no"))) == "False"


@pytest.mark.parametrize("how", ["deleted", "unstored"])
def test_a_successor_that_is_gone_does_not_free_its_place(api, job, how):
    paused = api.create("pay", job.name)
    done = api.go_on(paused, answers(paused, "yes"), store=how == "deleted")
    if how == "deleted":
        api.sdk.responses.delete(done["id"])

    for verdict in ("yes", "no"):
        for after in (paused, None):
            reply = api.post(None, answers(paused, verdict), after=after)
            assert refusal(reply) == (409, "already_continued")
    assert job.effects == ["reserve", "pay"]


def break_payment(api, job, how):
    """A pause, and the response to its approval, which broke after the first of two steps."""
    paused = api.create("pay", job.name)
    if how == "failed":
        with job.broken():
            return paused, api.go_on(paused, answers(paused, "yes"))
    with job.held():
        running = api.go_on(paused, answers(paused, "yes"), background=True)
        wait_until(lambda: job.effects, "the first step")
        return paused, api.http.post(at(running, "/cancel")).json()


@pytest.mark.parametrize("how", ["failed", "cancelled"])
def test_the_same_answer_and_empty_input_are_one_act_that_resumes_a_broken_turn(api, job, how):
    paused, broken = break_payment(api, job, how)
    assert broken["status"] == how

    def resume(n):
        return api.go_on(broken, []) if n % 2 else api.go_on(paused, answers(paused, "yes"))

    resumed = [*at_once(6, resume), api.go_on(broken, None), api.create(None, answers(paused, "y"))]

    assert {(each["id"], text(each)) for each in resumed} == {(resumed[0]["id"], "Paid.")}
    assert job.effects == ["reserve", "pay"]
    assert api.read(broken) == broken


def test_the_same_answer_resumes_a_turn_that_has_failed_again(api, job):
    paused, first = break_payment(api, job, "failed")
    with job.broken():
        second = api.go_on(paused, answers(paused, "yes"))

    assert (second["status"], second["id"] != first["id"]) == ("failed", True)
    assert text(api.go_on(paused, answers(paused, "yes"))) == "Paid."
    assert job.effects == ["reserve", "pay"]


@pytest.mark.parametrize("how", ["failed", "cancelled"])
def test_a_message_ends_a_broken_turn_and_its_answers_stay_spent(api, job, how):
    paused, broken = break_payment(api, job, how)

    assert text(api.go_on(broken, "never mind")) == "You said never mind."

    assert api.go_on(paused, answers(paused, "yes")) == broken
    assert refusal(api.post(None, answers(paused, "no"))) == (409, "already_continued")
    assert refusal(api.post(None, [], after=broken)) == (409, "already_continued")
    assert job.effects == ["reserve"]


def test_a_broken_turn_keeps_its_finished_tool_results_in_the_transcript(api, model):
    refused = model_server.Say("No.", status=400)
    model.script = [model_server.calls("look_up", item="tea"), refused, "Here."]
    failed = api.create("helper", "Tea?")
    assert failed["status"] == "failed"

    assert text(api.go_on(failed, "Well?")) == "Here."
    assert model.calls[-1].messages[-3::2] == [("tool", "the secret stock"), ("user", "Well?")]


def test_a_failed_turn_with_no_hold_is_resumed_once(api, job):
    with job.broken():
        failed = api.create("slow", job.name)

    resumed = at_once(4, lambda _: api.go_on(failed, ""))

    assert {(each["id"], text(each)) for each in resumed} == {(resumed[0]["id"], "One two. Done.")}
    assert job.effects == ["before", "after"]


@pytest.mark.parametrize("by_id", [True, False])
def test_answering_a_request_of_a_cancelled_turn_resumes_it(api, job, by_id):
    a, b = calls(api.create("pair", job.name))
    with (job + "-a").held():
        running = api.create(None, [output(a, "1")], background=True)
        assert api.sdk.responses.cancel(running["id"]).status == "cancelled"

    assert told(api.create(None, [output(b, "2")], after=running if by_id else None)) == [1, 2]


def test_empty_input_is_refused_where_there_is_nothing_to_resume(api, job):
    for after in (None, api.create("echo", "Hi"), api.create("pay", job.name)):
        for nothing in (None, "", []):
            reply = api.post(after["model"] if after else "echo", nothing, after=after)
            assert refusal(reply) == (400, "invalid_request")


def test_an_idempotency_key_makes_a_create_safe_to_retry(api, job):
    replies = at_once(8, lambda n: api.create("slow", job.name, key=job.name, stream=n % 2 == 0))

    assert all(reply == replies[0] for reply in replies)
    assert job.effects == ["before", "after"]
    assert refusal(api.post("slow", "other", key=job.name)) == (400, "idempotency_key_reused")
    for stranger in ("bob", "else"):
        assert text(api.as_(stranger).create("echo", "Mine", key=job.name)) == "Mine"


def test_an_idempotency_key_covers_a_turn_in_a_conversation(api, job):
    fields = {"conversation": api.sdk.conversations.create().id, "key": job.name}
    with job.held():
        running = api.create("slow", job.name, background=True, **fields)
        assert api.create("slow", job.name, background=True, **fields)["id"] == running["id"]

    assert api.create("slow", job.name, **fields) == api.ended(running)


@pytest.mark.parametrize("store", [True, False])
def test_a_refused_request_does_not_use_up_its_idempotency_key(api, job, store):
    for _ in range(2):
        reply = api.post("order", "no JSON", key=job.name, store=store)
        assert refusal(reply) == (400, "invalid_request")

    assert text(api.create("echo", "Hi", key=job.name, store=store)) == "Hi"


def test_an_unstored_response_is_not_run_again_for_the_same_idempotency_key(api, job):
    replies = at_once(4, lambda _: api.post("slow", job.name, key=job.name, store=False))

    assert sorted(reply.status_code for reply in replies) == [200, 400, 400, 400]
    assert job.effects == ["before", "after"]
