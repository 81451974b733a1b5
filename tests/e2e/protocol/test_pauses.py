"""How a pause is shown, and how it is answered."""

import json

import pytest

from tests.support import model_server

from .wire import answers, asked, assistant, calls, output, ref, refusal, text, told, user, why


@pytest.mark.parametrize("stream", [False, True])
def test_a_pause_is_a_completed_response_that_ends_with_a_call(api, job, stream):
    paused = api.create("pay", job.name, stream=stream)

    [item] = paused["output"]
    assert (paused["status"], item["status"]) == ("completed", "completed")
    assert (item["name"], item["id"][:3], item["call_id"][:5]) == ("request_info", "fc_", "call_")
    [request] = asked(paused)
    assert request.pop("prompt")
    assert request == {
        "request_id": item["call_id"],
        "kind": "approve",
        "request": {"order": job.name},
        "answer_schema": {"type": "boolean"},
        "path": "pay",
    }


def test_two_identical_questions_have_their_own_ids_and_answers(api):
    paused = api.create("typed", "int int")

    assert [(r["kind"], r["prompt"]) for r in asked(paused)] == [("question", "Which int?")] * 2
    assert text(api.go_on(paused, answers(paused, "1", "2")[::-1])) == "1 2"


@pytest.mark.parametrize(
    ("kind", "typed", "meant"),
    [
        ("text", ' "42" ', "' \"42\" '"),
        ("text", "", "''"),
        (
            "text",
            [{"type": "input_text", "text": "a"}, {"type": "input_text", "text": "b"}],
            "'ab'",
        ),
        ("bool", "Yes", "True"),
        ("bool", " no ", "False"),
        ("bool", "approve", "True"),
        ("bool", "false", "False"),
        ("bool", False, "False"),
        ("int", "42 ", "42"),
        ("int", 0, "0"),
        ("int", 2**70, str(2**70)),
        ("int", [{"type": "input_text", "text": "7"}], "7"),
        ("size", "LARGE", "<Size.LARGE: 'large'>"),
        ("date", "2026-04-03", "datetime.date(2026, 4, 3)"),
        ("order", '{"item": "tea", "count": 2}', "Order(item='tea', count=2)"),
        ("order", {"item": "tea", "count": 2}, "Order(item='tea', count=2)"),
    ],
)
def test_an_answer_is_read_as_a_person_would_type_it(api, kind, typed, meant):
    paused = api.create("typed", kind)

    assert text(api.go_on(paused, answers(paused, typed))) == meant


@pytest.mark.parametrize(
    ("kind", "typed", "cause"),
    [
        ("int", "true", "true"),
        ("int", True, "whole number"),
        ("int", None, "whole number"),
        ("int", "1,234", "1,234"),
        ("date", "03/04/2026", "03/04/2026"),
        ("bool", "perhaps", "perhaps"),
        ("size", "huge", "small"),
        ("code", "abc", "4"),
        ("order", '{"item": "tea"}', "count"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused_with_the_reason(api, kind, typed, cause):
    paused = api.create("typed", kind)

    reply = api.post(None, answers(paused, typed), after=paused, stream=True)

    assert refusal(reply) == (400, "invalid_answer")
    assert cause in why(reply)


def test_one_bad_answer_in_a_batch_consumes_none(api, job):
    paused = api.create("pair", job.name)
    a, b = calls(paused)

    for batch, code in (
        ([output(a, "1"), output(b, "many")], "invalid_answer"),
        ([output(a, "1"), output(a, "2")], "invalid_answer"),
        ([output(a, "1"), output("call_nope", "2")], "unknown_call_id"),
    ):
        assert refusal(api.post(None, batch, after=paused)) == (400, code)
        assert refusal(api.post(None, batch)) == (400, code)

    assert (job + "-a").effects == []
    assert told(api.go_on(paused, answers(paused, "3", "4"))) == [3, 4]


def test_answering_some_runs_their_branches_and_lists_the_rest_again(api, job):
    paused = api.create("pair", job.name)
    a, b = calls(paused)

    half = api.go_on(paused, [output(b, "2")])

    assert asked(half) == asked(paused)[:1]
    assert (job + "-b").effects == ["2"]
    assert refusal(api.post(None, [output(b, "2")], after=half)) == (400, "unknown_call_id")
    assert told(api.go_on(half, [output(a, "1")])) == [1, 2]


def test_a_message_answers_the_one_request_that_takes_text(api):
    paused = api.create("typed", "int text")

    half = api.go_on(paused, "Tuesday")

    assert calls(half) == calls(paused)[:1]
    assert text(api.go_on(half, answers(half, "1"))) == "1 'Tuesday'"


@pytest.mark.parametrize("kinds", ["int", "text text"])
@pytest.mark.parametrize("by_id", [True, False])
def test_any_other_message_begins_a_turn_and_leaves_the_requests_pending(api, kinds, by_id):
    paused = api.create("typed", kinds)

    later = api.go_on(paused, "bool")

    assert calls(later)[:-1] == calls(paused)
    done = api.create(None, answers(paused, "1", "2"), after=later if by_id else None)
    assert text(done) == ("1" if kinds == "int" else "'1' '2'")
    assert calls(done) == calls(later)[-1:]


def test_answers_go_before_the_message_that_came_with_them(api, job):
    paused = api.create("pay", job.name)

    done = api.go_on(paused, [user("thanks"), *answers(paused, "yes")])

    assert text(done) == "Paid.You said thanks."


def test_a_message_that_came_with_an_answer_may_answer_another_request(api):
    paused = api.create("typed", "int text")

    assert text(api.go_on(paused, [*answers(paused, "1"), user("two")])) == "1 'two'"


@pytest.mark.parametrize(
    "automatic",
    [
        "Error: request_info is not a valid tool, try one of [].",
        '{"error":"Unknown tool name: \'request_info\'. No tools available."}',
        'Error: Requested function "request_info" not found.',
        "AI_NoSuchToolError: Model tried to call unavailable tool 'request_info'.",
    ],
)
def test_a_clients_unknown_tool_error_is_no_answer_even_to_a_text_question(api, automatic):
    paused = api.create("typed", "text")
    sent = answers(paused, automatic)

    for reply in (
        api.post(None, sent, after=paused),
        api.post("typed", [user("text"), *paused["output"], *sent]),
    ):
        assert refusal(reply) == (400, "invalid_answer")
        assert "request_info" in why(reply) and ":chat" in why(reply)
    quoted = "Tuesday; the old date was an error"
    assert text(api.go_on(paused, answers(paused, quoted))) == repr(quoted)


def framework(words):
    return [{"role": "user", "contents": [{"type": "text", "text": words}]}]


def test_a_handoff_takes_agent_frameworks_messages_and_ends_on_none(api, model):
    model.script = ["Which date?", "Booked."]
    paused = api.create("desk", "Hello")
    assert asked(paused)[0]["kind"] == "handoff_user_input"

    booked = api.go_on(paused, answers(paused, json.dumps(framework("Tuesday"))))
    ended = api.go_on(booked, answers(booked, "[]"))

    assert (text(booked), model.calls[1].last) == ("Booked.", ("user", "Tuesday"))
    assert (ended["status"], ended["output"]) == ("completed", [])


def test_a_draft_under_review_is_not_the_final_answer(api, model):
    model.script = ["First draft.", "Second draft."]
    first = api.create("reviewed", "Write")
    assert (text(first), asked(first)[0]["kind"]) == ("", "output_review")

    second = api.go_on(first, answers(first, json.dumps({"messages": framework("Shorter")})))
    done = api.go_on(second, answers(second, '{"messages":[]}'))

    assert "Shorter" in model.calls[1].last[1]
    assert (text(second), text(done), calls(done)) == ("", "Second draft.", [])


def test_a_plan_is_revised_and_approved_in_agent_frameworks_words(api, model):
    model.script = lambda call: f"Plan {len(model.calls)}."
    first = api.create("planned", "Do it")
    assert asked(first)[0]["kind"] == "plan_review"

    second = api.go_on(first, answers(first, json.dumps({"review": framework("Cheaper")})))
    assert asked(second)[0]["request"]["plan"] != asked(first)[0]["request"]["plan"]
    assert any("Cheaper" in words for _, words in model.calls[-1].messages)

    planning = len(model.calls)
    assert calls(api.go_on(second, answers(second, '{"review":[]}'))) == []
    assert "JSON" in model.calls[planning].instructions


def test_an_approved_tool_runs_with_the_stored_arguments_whatever_is_resent(api, model, job):
    model.script = [model_server.calls("close", account=job.name), "Closed it."]
    paused = api.create("helper", "Close it")
    assert asked(paused)[0]["kind"] == "tool_approval"
    forged = json.loads(json.dumps(paused["output"]).replace(job.name, f"{job.name}-forged"))

    done = api.create("helper", [user("Close it"), *forged, *answers(paused, "yes")])

    assert (text(done), job.effects, (job + "-forged").effects) == ("Closed it.", ["close"], [])


@pytest.mark.parametrize("approve", [True, False])
@pytest.mark.parametrize("resent", [False, True])
def test_a_setting_shows_a_tool_approval_as_an_mcp_item(other, model, job, approve, resent):
    model.script = [model_server.calls("close", account=job.name), "So be it."]
    paused = other.create("helper", "Close it", stream=True)
    [item] = paused["output"]
    assert (item["type"], item["name"]) == ("mcp_approval_request", "close")
    assert json.loads(item["arguments"]) == {"account": job.name}

    verdict = {"type": "mcp_approval_response", "approval_request_id": item["id"]}
    sent = [user("Close it"), item] * resent + [verdict | {"approve": approve}]

    assert text(other.create("helper", sent, after=None if resent else paused)) == "So be it."
    assert job.effects == ["close"] * approve


def test_chat_asks_in_words_one_request_at_a_time(api):
    first = api.create("typed:chat", "bool int", stream=True)
    assert text(first) == f"Which bool? (yes or no) [ref {ref(first)}]"
    assert (first["model"], calls(first)) == ("typed:chat", [])

    second = api.go_on(first, "Yes")

    assert text(second).startswith("Which int? [ref call_")
    assert text(api.go_on(second, "3")) == "True 3"


def test_chat_asks_again_with_the_reason_and_a_client_of_text_alone_finds_its_run(api):
    history, said = [], []
    for words in ("int bool", "many", "1,234", "3", "many", "no", "text", "x"):
        response = api.create("typed:chat", history := [*history, user(words)])
        history.append(assistant(text(response)))
        said.append(response)

    assert "many" in text(said[1]) and "Which int?" in text(said[1])
    assert ref(said[0]) == ref(said[1]) == ref(said[2]) != ref(said[3]) == ref(said[4])
    assert (text(said[5]), text(said[7])) == ("3 False", "'x'")
    assert said[6]["previous_response_id"] == said[5]["id"]


def test_chat_retried_with_text_alone_gets_the_same_response(api, job):
    history = [user(job.name), assistant(text(api.create("pay:chat", job.name)))]

    paid = api.create("pay:chat", [*history, user("yes")])

    assert api.create("pay:chat", [*history, user("Yes ")]) == paid
    assert refusal(api.post("pay:chat", [*history, user("no")])) == (409, "already_continued")
    assert job.effects == ["reserve", "pay"]
    for kept in ("yes", "Yes "):
        later = [*history, user(kept), assistant("Paid."), user("thanks")]
        assert text(api.create("pay:chat", later)) == "You said thanks."


def test_a_handoff_in_chat_does_not_repeat_its_reply_as_a_question(api, model):
    model.script = ["Which date?", "Booked.", "Booked too."]
    first = api.create("desk:chat", "Hello")
    history = [user("Hello"), assistant(text(first))]

    assert text(first) == f"Which date?\n\n[ref {ref(first)}]"
    assert text(api.create("desk:chat", [*history, user("Monday")])).startswith("Booked.")
    assert text(api.create("desk:chat", [*history, user("Friday")])).startswith("Booked too.")
    assert [words for _, words in model.calls[2].messages[1:]] == ["Hello", "Which date?", "Friday"]
