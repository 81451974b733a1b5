"""What real servers stream: other shapes, other names, and failures that begin with a 200."""

import gzip
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from rejoinder import Agent, Message
from rejoinder.engine import Citation, Image, ToolCall, Usage
from rejoinder.orchestrations import ModelError, OpenAIChat, OpenAIResponses
from rejoinder.orchestrations.models import draft, events, remote
from tests.support.model_server import ModelServer, Say, chunk

from .helpers import HELLO, ask, both, run


class Count(BaseModel):
    n: int


async def chat(*events, **options):
    reply, written, _ = await ask(OpenAIChat, [Say(events=events)], **options)
    assert reply.message.text.startswith("".join(written))
    return reply.message


def piece(arguments=None, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


A, B = '{"x": 1}', '{"y": {"z": 2}}'
ONE, TWO = [("a", A)], [("a", A), ("b", B)]
CALL_SHAPES = {
    "an object for arguments": ([piece({"x": 1}, "a", index=0, id="1")], ONE),
    "a first {}": ([piece("{}", "a", index=0, id="1"), piece(A, index=0)], ONE),
    "a last {}": ([piece(A, "a", index=0, id="1"), piece("{}", index=0)], ONE),
    "repeated whole at the end": (
        [piece(A[:3], "a", id="1"), piece(A[3:]), piece(A, "a", id="1")],
        ONE,
    ),
    "the name in every piece": ([piece(p, "a", index=0, id="1") for p in (A[:3], A[3:])], ONE),
    "the name in pieces": (
        [piece(None, "lo", index=0, id="1"), piece(A, "ok", index=0)],
        [("look", A)],
    ),
    "the name last": ([piece(A, index=0), piece(None, "a", index=0, id="1")], ONE),
    "a new id in every piece": (
        [piece(A[:3], "a", index=0, id="1"), piece(A[3:], index=0, id="2")],
        ONE,
    ),
    "an index only at first": ([piece(A[:3], "a", index=0, id="1"), piece(A[3:])], ONE),
    "a nested object in its own piece": (
        [piece(B[:6], "b", index=0, id="1"), piece(B[6:], index=0)],
        [("b", B)],
    ),
    "the old function_call": ([chunk(function_call={"name": "a", "arguments": A})], ONE),
    "no index and no id": ([piece(A, "a"), piece(B, "b")], TWO),
    "the same call twice, with no id": ([piece(A, "a", index=0)] * 2, ONE * 2),
    "one id for all": ([piece(A, "a", index=0, id="1"), piece(B, "b", index=1, id="1")], TWO),
    "interleaved by index": (
        [
            piece("", "a", index=1, id="1"),
            piece("", "b", index=2, id="2"),
            piece(A, index=1),
            piece(B, index=2),
        ],
        TWO,
    ),
    "interleaved by id": (
        [piece("", "a", id="1"), piece("", "b", id="2"), piece(A, id="1"), piece(B, id="2")],
        TWO,
    ),
}


@pytest.mark.parametrize("shape", CALL_SHAPES)
async def test_tool_calls_are_read_in_every_shape(shape):
    pieces, wanted = CALL_SHAPES[shape]
    message = await chat(*pieces, chunk("stop"))
    assert [(call.name, call.arguments) for call in message.content] == wanted


async def test_content_may_be_a_list_of_parts():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
    parts = [{"type": "text", "text": "Four"}, picture]
    message = await chat(chunk(content=[thought]), chunk(content=parts), chunk("stop", content="."))
    assert message == Message("assistant", ["Four.", Image("data:image/png;base64,AA")])


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>Let me <b>count</b>.</think>\n\nSeven.", "Seven."),
        ("\n<thinking></thinking><think>Again</think> Seven.", "Seven."),
        ("[THINK]Hm[/THINK]Seven.", "Seven."),
        ("Write <think>this</think>.", "Write <think>this</think>."),
        ("  <th>Cell</th>", "  <th>Cell</th>"),
        ("<", "<"),
        ("Hi \U0001f600!", "Hi \U0001f600!"),
    ],
)
@given(cuts=st.sets(st.integers(1, 50)))
def test_reasoning_between_tags_is_not_the_answer_however_it_is_split(text, answer, cuts):
    written = []
    made = draft.Draft(written.append)
    halves = text.replace("\U0001f600", "\ud83d\ude00") if 4 in cuts else text
    for start, end in itertools.pairwise([0, *sorted(cuts), 100]):
        if halves[start:end]:
            made.add(halves[start:end])
    made.stop = draft.Stop.FINISHED
    assert made.reply("").message.text == answer
    assert answer.startswith("".join(written))


async def test_output_is_read_after_reasoning_between_tags():
    with ModelServer(['<think>Let me count.</think>\n\n{"n": 7}']) as server:
        agent = Agent("a", OpenAIChat("m", base_url=server.url), output=Count)
        assert (await run(agent, "Tea?")).outputs == [Count(n=7)]


@pytest.mark.parametrize(
    ("reason", "truncated"),
    [
        ("eos", False),
        ("STOP", False),
        ("model_length", True),
        ("MAX_TOKENS", True),
        ("safety", True),
    ],
)
async def test_other_names_for_the_end_are_understood(reason, truncated):
    assert (await chat(chunk(reason, content="So"), chunk("stop"))).truncated == truncated


LIMITED = {"code": "rate_limit_exceeded", "message": "Too many tokens; try again in a second."}
PASSING = [
    (OpenAIChat, [chunk("error")], "finish_reason 'error'"),
    (OpenAIChat, [chunk("abort")], "abort"),
    (OpenAIChat, [chunk("insufficient_system_resource")], "insufficient"),
    (OpenAIChat, [chunk("MALFORMED_FUNCTION_CALL")], "malformed"),
    (OpenAIChat, [chunk("stop", content="")], "empty"),
    (OpenAIChat, [chunk("tool_calls", content="\n")], "empty"),
    (OpenAIChat, [chunk("stop", content="<think>Only this")], "empty"),
    (OpenAIChat, [{"error": {"code": 502, "message": "Upstream."}} | chunk("error")], "Upstream"),
    (OpenAIChat, [{"error": "Overloaded."}], "Overloaded"),
    (OpenAIChat, [{"object": "error", "message": "Engine dead.", "code": 500}], "Engine dead"),
    (OpenAIChat, [b'error: {"code": 500, "message": "No slot."}\n\n'], "No slot"),
    (OpenAIChat, [b"event: error\ndata: Gateway fell over\n\n"], "Gateway fell over"),
    (OpenAIChat, [b'data: {"choices": [\n\n'], "not JSON"),
    (OpenAIChat, [[1, 2]], "unreadable"),
    (OpenAIChat, [chunk("stop", content=7)], "unreadable"),
    (OpenAIResponses, [{"type": "error", "error": LIMITED}], "Too many tokens"),
    (OpenAIResponses, [{"type": "error", **LIMITED}], "Too many tokens"),
    (OpenAIResponses, [{"type": "response.failed", "response": {}}], "failed"),
    (OpenAIResponses, [{"type": "response.completed", "response": {"status": "failed"}}], "failed"),
    (OpenAIResponses, [{"type": "response.completed", "response": {"output": []}}], "empty"),
    (OpenAIResponses, [{"type": "response.output_item.done"}], "unreadable"),
]


@pytest.mark.parametrize(("kind", "events", "cause"), PASSING)
async def test_a_stream_that_fails_before_any_text_is_tried_again_and_named(kind, events, cause):
    reply, written, _ = await ask(kind, [Say(events=events), "Whole."])
    assert (reply.message.text, written) == ("Whole.", ["Whole."])
    with pytest.raises(ModelError, match=cause):
        await ask(kind, [Say(events=events)], max_retries=0)


async def test_half_a_sentence_that_ends_in_an_error_is_no_answer():
    with pytest.raises(ModelError, match="finish_reason 'error'"):
        await ask(
            OpenAIChat, [Say(events=[chunk(content="Your refund is"), chunk("error")]), "No."]
        )


@both
@pytest.mark.parametrize("code", ["insufficient_quota", "invalid_prompt", 400])
async def test_a_lasting_error_in_a_stream_is_not_tried_again(kind, code):
    with pytest.raises(ModelError, match=str(code)):
        await ask(kind, [Say(events=[{"error": {"code": code}}]), "Never asked for."])


async def test_a_window_that_fills_up_mid_reply_is_a_length_stop():
    full = {"error": {"code": 500, "message": "Context size has been exceeded."}}
    assert await chat(chunk(content="So far"), full) == Message(
        "assistant", "So far", truncated=True
    )


@pytest.mark.parametrize("idle", [b": PROCESSING\n\n", chunk(content="")])
async def test_a_stream_that_is_only_kept_alive_times_out(idle):
    endless = Say(events=itertools.repeat(idle), delay=0.01)
    with pytest.raises(ModelError, match="timed out"):
        await ask(OpenAIChat, [endless], timeout=0.2, max_retries=0)


@pytest.mark.parametrize(
    ("module", "limit", "value", "event", "cause"),
    [
        (draft, "MAX_CHARACTERS", 500, chunk(content="again "), "longer than 500 characters"),
        (draft, "MAX_CHARACTERS", 500, chunk(reasoning="again "), "longer than 500 characters"),
        (draft, "MAX_CALLS", 50, piece(A, "a"), "more than 50 tool calls"),
        (events, "MAX_EVENT_BYTES", 500, b"data: again", "larger than 500 bytes"),
        (remote, "MAX_SECONDS", 0.1, chunk(content="again "), "took longer than 0.1 s"),
    ],
)
async def test_a_reply_that_never_ends_is_stopped(monkeypatch, module, limit, value, event, cause):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(ModelError, match=cause):
        await ask(OpenAIChat, [Say(events=itertools.repeat(event), delay=0.001)])


FRAMED = (
    b'\xef\xbb\xbf: hello\r\n\r\nid: 1\r\nevent: message\r\ndata:{"n": 1}\r\n\r\n'
    b'data: {"n":\ndata:  2}\n\ndata: {"n": "\xc3\xa9"}\ndata: {"n": 4}\n\ndata:\n\ndata: [DONE]'
)


@given(cuts=st.sets(st.integers(1, len(FRAMED) - 1)))
def test_events_are_the_same_wherever_the_network_cuts_them(cuts):
    reader, places = events.Events(), [0, *sorted(cuts), len(FRAMED)]
    found = [e for start, end in itertools.pairwise(places) for e in reader.read(FRAMED[start:end])]
    assert found + reader.end() == [{"n": 1}, {"n": 2}, {"n": "é"}, {"n": 4}, events.DONE]


WHOLE = {
    OpenAIChat: {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]},
    OpenAIResponses: {
        "object": "response",
        "error": None,
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi."}]}],
    },
}


@both
async def test_a_server_that_does_not_stream_is_understood_even_in_gzip(kind):
    body = gzip.compress(json.dumps(WHOLE[kind], indent=2).encode())
    reply, _, _ = await ask(
        kind, [Say(events=[body], stop="end", headers={"content-encoding": "gzip"})]
    )
    assert reply.message.text == "Hi."


async def test_a_page_in_place_of_a_stream_is_quoted():
    with pytest.raises(ModelError, match="Sign in"):
        await ask(OpenAIChat, [Say(events=[b"<html>Sign in</html>"], stop="end")], max_retries=0)


async def test_odd_usage_does_not_spoil_a_reply():
    usage = {"prompt_tokens": "many", "completion_tokens": 7.0, "prompt_tokens_details": None}
    reply, _, _ = await ask(
        OpenAIChat, [Say(events=[chunk("stop", content="Hi") | {"usage": usage}])]
    )
    assert reply.usage == Usage(0, 7)


async def test_a_refusal_that_is_no_text_is_an_unreadable_event_and_is_tried_again():
    reply, _, _ = await ask(OpenAIChat, [Say(events=[chunk("stop", refusal=["No."])]), "Hi"])
    assert reply.message.text == "Hi"


def phases(first, second, *, streamed=True):
    made, items = [], []
    for phase, text in [("commentary", first), ("final_answer", second)]:
        items.append({"type": "message", "phase": phase, "content": [{"text": text}]})
        made += [
            {"type": "response.output_item.added", "item": items[-1] | {"content": []}},
            {"type": "response.output_text.delta", "delta": text},
            {"type": "response.output_item.done", "item": items[-1]},
        ]
    ending = {"type": "response.completed", "response": {"output": items}}
    return Say(events=[*made, ending] if streamed else [ending])


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("final", "output", "wanted"),
    [
        ("Seven.", None, "Checking.\n\nSeven."),
        ('{"n": 7}', Count, Count(n=7)),
        ("[7]", list[int], [7]),
    ],
)
async def test_commentary_is_kept_apart_from_the_final_answer(streamed, final, output, wanted):
    with ModelServer([phases("Checking.", final, streamed=streamed)]) as server:
        agent = Agent("a", OpenAIResponses("m", base_url=server.url), output=output)
        assert (await run(agent, "Tea?")).outputs == [wanted]


async def test_messages_with_no_event_between_them_are_kept_apart():
    delta = {"type": "response.output_text.delta"}
    deltas = [
        delta | {"output_index": n, "delta": text} for n, text in zip((0, 0, 1), "abc", strict=True)
    ]
    reply, _, _ = await ask(
        OpenAIResponses, [Say(events=[*deltas, {"type": "response.completed"}])]
    )
    assert reply.message.text == "ab\n\nc"


async def test_arguments_that_come_only_as_deltas_are_read():
    item = {"type": "function_call", "id": "fc", "call_id": "1", "name": "a", "arguments": ""}
    delta = {"type": "response.function_call_arguments.delta", "item_id": "fc", "delta": A}
    done = [{"type": "response.output_item.done", "item": item}, {"type": "response.completed"}]
    reply, _, _ = await ask(OpenAIResponses, [Say(events=[delta, *done])], HELLO)
    assert reply.message.content == (ToolCall("1", "a", A),)


CITED = {"url": "https://example.com", "title": "Tea", "start_index": 0, "end_index": 5}


async def test_citations_in_chat_completions_are_kept():
    annotations = [{"type": "url_citation", "url_citation": CITED}, {"type": "unknown"}]
    message = await chat(chunk(content="Seven cups."), chunk("stop", annotations=annotations))
    assert message.content[0].citations == (Citation(0, 5, "Tea", "https://example.com"),)


@pytest.mark.parametrize("streamed", [True, False])
async def test_a_citation_counts_from_the_start_of_the_whole_reply(streamed):
    say = phases("Checking.", "Seven cups.", streamed=streamed)
    file = {"type": "file_citation", "file_id": "file-1", "filename": "a.pdf", "index": 99}
    final = say.events[-1]["response"]["output"][-1]["content"][0]
    final["annotations"] = [{"type": "url_citation", **CITED}, file]
    message = (await ask(OpenAIResponses, [say]))[0].message
    page, document = message.content[0].citations
    assert message.text[page.start : page.end] == "Seven"
    assert document == Citation(22, 22, "a.pdf", file_id="file-1")
