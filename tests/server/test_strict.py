"""The validator passes what is right, and catches each fault that is planted."""

import asyncio
import copy
import json
import threading

import openai
import pytest
from starlette.responses import JSONResponse, StreamingResponse

from rejoinder.server.http.paging import render_page
from tests.server.samples import rendered
from tests.server.sockets import listening
from tests.support import strict
from tests.support.strict import check_events, checked_client, checked_http, parse_sse

FAILURE = {"code": "server_error", "type": "server_error", "message": "Failed.", "param": None}


def message(index, *deltas, cut_off=False):
    item = {"type": "message", "id": f"msg_{index}", "role": "assistant", "content": []}
    part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
    at, text = {"item_id": item["id"], "content_index": 0}, "".join(deltas)
    steps = [
        ("output_item.added", {"item": item | {"status": "in_progress"}}),
        ("content_part.added", at | {"part": part}),
        *(("output_text.delta", at | {"delta": delta, "logprobs": []}) for delta in deltas),
    ]
    if cut_off:
        steps.append(("output_item.done", {"item": item | {"status": "incomplete"}}))
    else:
        whole = item | {"status": "completed", "content": [part | {"text": text}]}
        steps += [
            ("output_text.done", at | {"text": text, "logprobs": []}),
            ("content_part.done", at | {"part": part | {"text": text}}),
            ("output_item.done", {"item": whole}),
        ]
    return [{"type": f"response.{kind}", "output_index": index} | rest for kind, rest in steps]


def call(index):
    item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "request_info"}
    at = {"item_id": "fc_1"}
    steps = [
        ("output_item.added", {"item": item | {"status": "in_progress", "arguments": ""}}),
        ("function_call_arguments.delta", at | {"delta": "{}"}),
        ("function_call_arguments.done", at | {"arguments": "{}", "name": "request_info"}),
        ("output_item.done", {"item": item | {"status": "completed", "arguments": "{}"}}),
    ]
    return [{"type": f"response.{kind}", "output_index": index} | rest for kind, rest in steps]


def numbered(events):
    return [json.loads(json.dumps(e | {"sequence_number": n})) for n, e in enumerate(events)]


def stream(*body, status="completed"):
    output = [event["item"] for event in body if event["type"] == "response.output_item.done"]
    running = {"response": rendered(status="in_progress", completed_at=None)}
    events = [{"type": "response.created"} | running, {"type": "response.in_progress"} | running]
    if status == "completed":
        ending = [{"type": "response.completed", "response": rendered(output=output)}]
    else:
        failed = {"response": rendered(output=output, status=status) | {"error": FAILURE}}
        ending = [
            FAILURE | {"type": "error", "error": FAILURE},
            failed | {"type": "response.failed"},
        ]
    return numbered([*events, *body, *ending])


def framed(events):
    frames = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return "".join(frames) + "data: [DONE]\n\n"


GOOD = stream(*message(0, "Hel", "lo"), *call(1))


@pytest.mark.parametrize("status", ["completed", "failed", "cancelled"])
def test_a_right_stream_passes_whole_and_in_any_stretch(status):
    events = stream(*message(0, "He", cut_off=True), *message(1), *call(2), status=status)
    check_events(parse_sse(": beat\n\n" + framed(events)))
    for cut in range(0, len(events), 2):
        check_events(events[:cut], partial=True)
        check_events(events[cut:], partial=True)


@pytest.mark.parametrize("index", range(len(GOOD)))
def test_any_event_lost_repeated_or_moved_is_caught_even_when_renumbered(index):
    before, event, after = GOOD[:index], GOOD[index], GOOD[index + 1 :]
    faulty = [before + after, [*before, event, event, *after]]
    if after:
        faulty.append([*before, after[0], event, *after[1:]])
    for events in faulty:
        with pytest.raises(AssertionError):
            check_events(numbered(events))


def planted(index, path, value):
    events = copy.deepcopy(GOOD)
    *parents, last = path
    target = events[index]
    for key in parents:
        target = target[key]
    if value is ...:
        del target[last]
    else:
        target[last] = value
    return events


@pytest.mark.parametrize(
    ("index", "path", "value", "rule"),
    [
        (4, ["sequence_number"], 5, "sequence number 4"),
        (4, ["delta"], "Jel", "deltas add up"),
        (4, ["item_id"], "msg_9", "one open item"),
        (4, ["type"], "rejoinder.step", "no vendor event"),
        (4, ["logprobs"], ..., "openai's types"),
        (2, ["item", "phase"], None, "phase"),
        (-1, ["response", "top_p"], None, "top_p"),
        (-1, ["response", "store"], ..., "missing"),
        (-1, ["response", "created_at"], 1.5, "created_at|integers"),
        (-1, ["response", "status"], "in_progress", "has its status"),
        (-1, ["response", "output", 0, "content", 0, "text"], "Bye", "what was streamed"),
        (-1, ["response", "output", 1, "status"], "in_progress", "no open item"),
    ],
)
def test_a_planted_fault_is_caught(index, path, value, rule):
    with pytest.raises(AssertionError, match=rule):
        check_events(planted(index, path, value))


def test_a_cut_off_item_must_be_closed_and_a_failure_announced():
    with pytest.raises(AssertionError, match="every item is closed"):
        check_events(stream(*message(0, "He", cut_off=True)[:-1], status="failed"))
    with pytest.raises(AssertionError, match="come together"):
        check_events(numbered([e for e in stream(status="failed") if e["type"] != "error"]))


# The document is no part of the project, so its absence is not a skip, which CI would fail.
if strict.SPEC:

    def test_what_only_the_open_responses_document_forbids_is_caught():
        with pytest.raises(AssertionError, match="Open Responses refuses"):
            strict.check_response(rendered() | {"tools": [{"type": "function", "name": "a"}]})


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("data: [DONE]\n\n", ""),
        ("[DONE]\n\n", "[DONE]\n\ndata: [DONE]\n\n"),
        ("event: response.created", "event: message"),
        ("event: response.created", "id: 0\nevent: response.created"),
        ("Hel", "H\u2028l"),
    ],
)
def test_bad_framing_is_caught(right, wrong):
    with pytest.raises(AssertionError):
        parse_sse(framed(GOOD).replace(right, wrong))


def test_the_checked_clients_pass_what_is_right():
    error = {"error": FAILURE | {"code": "not_found"}}
    with listening(JSONResponse(error, 404)) as url, pytest.raises(openai.NotFoundError):
        checked_client(url).responses.retrieve("resp_1")
    with listening(JSONResponse(render_page([], False))) as url:
        assert list(checked_client(url).responses.input_items.list("resp_1")) == []


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("/responses/resp_1", JSONResponse(rendered() | {"temperature": None})),
        ("/responses/resp_1", JSONResponse({"detail": "Not Found"}, 404)),
        ("/responses/resp_1", JSONResponse({"error": FAILURE | {"code": "not_found"}}, 400)),
        ("/responses/resp_1/input_items", JSONResponse(render_page([{"id": "a"}], False))),
        ("/models", JSONResponse({"object": "list", "data": [{"object": "model"}]})),
    ],
)
def test_the_checked_clients_fail_the_test_on_a_bad_reply(path, reply):
    with listening(reply) as url:
        with pytest.raises(pytest.fail.Exception, match="broke the protocol"):
            checked_http(url).get(path)
        with pytest.raises(pytest.fail.Exception, match="broke the protocol"):
            checked_client(url).get(path, cast_to=object)


def test_a_stream_is_checked_as_it_arrives():
    first_seen = threading.Event()

    async def frames():
        text = framed(planted(5, ["sequence_number"], 9))
        cut = text.index("\n\n") + 20
        yield text[:cut]
        assert await asyncio.to_thread(first_seen.wait, 30)
        yield text[cut:]

    with listening(StreamingResponse(frames(), media_type="text/event-stream")) as url:
        events = checked_client(url).responses.create(input="Hi", stream=True)
        assert next(events).type == "response.created"
        first_seen.set()
        with pytest.raises(pytest.fail.Exception, match="sequence number 5"):
            list(events)
