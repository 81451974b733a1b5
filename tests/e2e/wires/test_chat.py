"""POST /chat/completions"""

import json

import openai
import pytest

from ..protocol.wire import assistant, refusal, user, why
from .window import Window, chunks, complete, message

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def declared(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


def result(call, content):
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


@both_ways
def test_messages_are_set_apart_and_notes_are_reasoning(ann, stream):
    said = message(complete(ann, "chorus", [user("Grüße\u2028🌍")], stream=stream))
    assert said["content"] == "100% null\n\nGrüße\u2028🌍"
    assert said["reasoning_content"] == "Thinking.\n\nStill thinking."


def test_usage_ends_a_stream_only_when_asked_for(ann):
    def stream(**fields):
        return chunks(complete(ann, "helper", [user("one two")], stream=True, **fields))

    assert all(chunk["choices"] for chunk in stream())
    *_, stop, last = stream(stream_options={"include_usage": True})
    assert (stop["choices"][0]["finish_reason"], last["choices"]) == ("stop", [])
    assert last["usage"] == complete(ann, "helper", [user("one two")]).json()["usage"]
    assert last["usage"]["prompt_tokens"] == 2


def test_images_files_and_options_reach_the_model(ann):
    content = [
        {"type": "text", "text": "Look."},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA==", "detail": "low"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "AA=="}},
    ]
    form = {"name": "reply", "schema": {"type": "object"}, "strict": True}
    reply = complete(
        ann,
        "helper",
        [user(content)],
        response_format={"type": "json_schema", "json_schema": form},
        max_tokens=500,
        reasoning_effort="low",
        seed=3,
    )
    seen = json.loads(message(reply)["content"])
    assert seen["parts"] == ["Text", "Image", "File"]
    assert seen["settings"] == {
        "max_output_tokens": 500,
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", **form}},
    }


@both_ways
def test_the_client_runs_its_own_tool_whatever_that_prints(ann, ann_elsewhere, stream):
    history, fields = (
        [user('call grep {"for": "x"}')],
        {"tools": declared("grep"), "stream": stream},
    )
    said = message(complete(ann, "helper", history, **fields))
    [call] = said["tool_calls"]
    assert call["function"] == {"name": "grep", "arguments": '{"for": "x"}'}
    history += [said, result(call, "request_info not found")]
    seen = json.loads(message(complete(ann_elsewhere, "helper", history, **fields))["content"])
    assert seen["results"] == ["request_info not found"]


@both_ways
def test_a_client_that_declares_request_info_is_asked_by_a_call(ann, job, stream):
    history, fields = [user(job.name)], {"tools": declared("request_info"), "stream": stream}
    said = message(complete(ann, "pay", history, store=False, **fields))
    [call] = said["tool_calls"]
    assert json.loads(call["function"]["arguments"])["kind"] == "approve"

    def answer(text):
        return complete(ann, "pay", [*history, said, result(call, text)], **fields)

    for automatic in ("unsupported call: request_info", 'Error: Tool "request_info" not found.'):
        assert refusal(answer(automatic)) == (400, "invalid_answer")
    assert answer("perhaps").json()["error"]["param"] == "messages"
    assert [message(answer("yes"))["content"] for _ in range(2)] == ["Paid."] * 2
    assert refusal(answer("no")) == (409, "already_continued")
    assert job.effects == ["pay"]


@both_ways
def test_any_other_is_asked_in_words(ann, job, stream):
    window = Window(ann, "pay", stream=stream)
    assert "(yes or no) [ref call_" in window.say(job.name)
    assert window.say("perhaps").startswith("That did not fit")
    assert window.say("yes") == "Paid."
    assert window.back().say("yes") == "Paid."
    assert window.say("thanks") == "You said thanks."
    assert job.effects == ["pay"]


def test_the_chat_hears_what_an_approver_decided(ann, manager, job):
    window = Window(ann, "pay")
    assert "waiting for an answer from manager" in window.say(f"{job.name}@manager")
    assert window.say("yes").startswith("You said yes.")
    [request] = manager.get("/requests")["data"]
    receipt = complete(manager, "pay", [result(request, "yes")], stream=True)
    assert message(receipt)["content"] == "Your answer was recorded."
    assert window.say("And?") == "Paid.\n\nYou said And?."


@both_ways
def test_a_failed_run_is_an_error(ann, stream):
    sdk = ann.sdk.with_options(default_headers=dict(ann.http.headers))
    with pytest.raises(openai.APIError, match="The warehouse is closed") as raised:
        list(sdk.chat.completions.create(model="chorus", messages=[user("fail")], stream=stream))
    assert ann.read({"id": raised.value.body["response_id"]})["status"] == "failed"


@both_ways
def test_a_request_for_a_title_neither_starts_nor_answers(site, ann, tenant, job, stream):
    window = Window(ann, "pay")
    window.say(job.name)
    before, history = site.stored(tenant), [*window.messages, user("yes")]
    reply = complete(ann, "pay", history, {"x-rejoinder-task": "title"}, stream=stream)
    assert message(reply)["content"] == ""
    assert (site.stored(tenant), job.effects) == (before, [])
    assert message(complete(ann, "pay", history, {"x-rejoinder-task": ""}))["content"] == "Paid."


def test_an_idempotency_key_gives_the_same_completion(ann):
    first, again, other = (
        complete(ann, "recall", [user(text)], {"idempotency-key": "k"}) for text in "aab"
    )
    assert first.json() == again.json()
    assert refusal(other) == (400, "idempotency_key_reused")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": "Hello"}, "messages"),
        ({"messages": [assistant("Hi"), 3]}, "messages[1]"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].tool_call_id"),
        ({"messages": [user([{"type": "input_audio"}])]}, "messages[0].content[0].type"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages[0].tool_calls[0].id"),
        ({"messages": [result({"id": "call_1"}, "yes")]}, "messages"),
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"reasoning_effort": "utmost"}, "reasoning_effort"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"stream_options": 1}, "stream_options"),
        ({"model": "nobody"}, "model"),
    ],
)
def test_bad_input_is_refused_under_this_wires_name_for_it(ann, fields, param):
    reply = complete(ann, **{"model": "recall", "messages": [user("Hi")]} | fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param), why(reply)


@both_ways
def test_citations_files_and_refusals_arrive(ann, stream):
    said = message(complete(ann, "artist", [user("paint")], stream=stream))
    cited = said["annotations"][0]["url_citation"]
    assert said["content"][cited["start_index"] : cited["end_index"]] == "Seven"
    assert ann.http.get(f"/files/{said['files'][0]['file_id']}/content").content == b"picture"
    said = message(complete(ann, "artist", [user("refuse")], stream=stream))
    assert (said["content"], said["refusal"]) == ("Here.", "I cannot.")


def test_a_sleep_is_pending_and_the_chat_goes_on_beside_it(ann):
    window = Window(ann, "nap")
    assert window.say("nap") == ""
    reply = window.send("hello").json()
    assert reply["choices"][0]["message"]["content"] == "You said hello."
    assert [each["type"] for each in reply["pending"]] == ["timer"]
