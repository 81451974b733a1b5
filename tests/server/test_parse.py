import copy
import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rejoinder.engine import File, Image, Message, Text, ToolCall, ToolResult
from rejoinder.server.errors import ApiError
from rejoinder.server.http.body import parse_json
from rejoinder.server.http.paging import Page, parse_page, render_page
from rejoinder.server.turns.history.rounds import is_unknown_tool_error
from tests.server.samples import (
    ITEMS,
    REQUESTS,
    SCHEMA,
    TOOLS,
    check_any_body,
    parse,
    places,
    rendered,
)
from tests.support.strict import check_response


def refusal(request, **limits):
    with pytest.raises(ApiError) as caught:
        parse(request, **limits)
    return caught.value


def item(raw):
    (parsed,) = parse({"input": [raw]}).items
    return parsed


def answer(output):
    return item({"type": "function_call_output", "call_id": "call_1", "output": output})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_gives_the_same_text(encoding):
    body = '\r\n{ "input": "Grüße 世界 🙂" }\r\n'.encode(encoding)
    assert parse(body).items[0].message == Message("user", "Grüße 世界 🙂")


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (rb"cut \ud83d", "cut \ufffd"),
        (rb"\ude42\ud83d\ude42", "\ufffd🙂"),
        (rb"\\ud83d \ud83d", "\\ud83d \ufffd"),
        (b"raw \xed\xa0\xbd", "raw \ufffd"),
    ],
)
def test_half_a_surrogate_pair_becomes_a_replacement_character(written, read):
    assert parse_json(b'{"%s":["%s"]}' % (written, written), max_depth=8) == {read: [read]}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "no body"),
        (b"[]", "must be a JSON object"),
        (b"{'input': 'x'}", "line 1, column 2"),
        (b"input=hello", "near 'input=hello'"),
        ('{"input": "Grüße"}'.encode("cp1252"), "not valid UTF-8 at byte 13"),
        (b'{"temperature": NaN}', "not a finite number"),
        (b'{"temperature": 1e999}', "not a finite number"),
        (b'{"a": ' + b"9" * 5000 + b"}", "more digits"),
    ],
    ids=range(8),
)
def test_a_body_that_is_not_json_is_refused_with_the_cause(body, cause):
    error = refusal(body)
    assert (error.status, error.code) == (400, "invalid_json")
    assert cause in error.message


def test_nesting_is_limited_exactly_and_brackets_in_text_do_not_count():
    def nested(levels):
        return b'{"a":"\\\\","b":"\\"[[[[[[[[[[","c":%s}' % (b"[" * levels + b"]" * levels)

    assert parse_json(nested(7), max_depth=8)["b"] == '"[[[[[[[[[['
    for levels in (8, 100_000):
        error = refusal(nested(levels), max_depth=8)
        assert error.status == 413
        assert "REJOINDER_MAX_DEPTH" in error.message


@pytest.mark.parametrize("value", [b"[]", b"0", b'""'])
def test_a_flood_of_tiny_values_is_refused_but_commas_in_text_are_not(value):
    flood = b",".join([value] * 1_100_000)
    assert "JSON values" in refusal(b'{"a":[%s]}' % flood).message
    assert parse({"input": flood.decode()}).items[0].message.text == flood.decode()


def test_too_many_items_are_refused_by_the_name_of_the_limit():
    assert len(parse({"input": ITEMS[:3]}, max_items=3).items) == 3
    assert "REJOINDER_MAX_ITEMS" in refusal({"input": ITEMS[:4]}, max_items=3).message


def test_whatever_is_costly_to_read_is_bounded():
    many_parts = {"input": [{"role": "user", "content": ["a"] * 8}] * 2}
    assert "16 content parts" in refusal(many_parts, max_items=3).message
    assert "2,049 tools" in refusal({"tools": [{"name": f"t{n}"} for n in range(2049)]}).message
    assert "more digits" in refusal({"a": [10**4000] * 300}).message
    assert answer(list(range(1000))).output == list(range(1000))


def test_nulls_and_unknown_fields_are_as_if_left_out():
    nulls = {name: None for request in REQUESTS for name in request}
    assert parse(nulls | {"include": ["reasoning.encrypted_content"], "new": 1}) == parse({})
    assert (parse({}).items, parse({}).store, parse({"input": ""}).items) == ([], True, [])


def test_items_become_transcript_messages():
    items = parse({"input": ITEMS}).items
    attachments = [
        Image("data:image/png;base64,AA==", detail="original"),
        Image(file_id="file_1"),
        File("AA==", filename="a.pdf"),
    ]
    assert items[0].message == Message("system", "Be brief.")
    assert items[0].listed["role"] == "developer"
    assert items[1].message == Message("user", [Text("Grüße, 世界 🙂"), *attachments])
    assert (items[2].kind, items[2].id, items[2].message) == ("reasoning", "rs_1", None)
    assert items[3].message == Message("assistant", "Hello")
    assert items[5].message.content == (ToolCall("call_1", "weather", "{}", client=True),)
    assert items[6].message.content == (ToolResult("call_1", "Grüße, 世界 🙂"), *attachments)
    assert (items[8].kind, items[8].id) == ("reference", "msg_2")
    assert (items[9].kind, items[9].name, items[9].call_id) == ("call", "request_info", "call_3")
    assert (items[10].call_id, items[10].output) == ("call_3", {"approved": True, "reason": None})
    assert item({"id": "msg_2"}).kind == "reference"


def test_only_an_assistants_leading_think_text_is_reasoning():
    assert item({"role": "assistant", "content": "<think>\nHm.\n</think>"}).kind == "reasoning"
    for role, text in [
        ("user", "<think>Hm.</think>"),
        ("assistant", "Write <think>this</think>."),
        ("assistant", "<think> is a tag"),
        ("assistant", ""),
    ]:
        assert item({"role": role, "content": text}).message.text == text


@pytest.mark.parametrize(
    "value", ["42 ", True, None, [], 2**70, -(2**63) - 1, 0.1, [{"type": "refund"}], {"review": []}]
)
def test_a_bare_answer_is_kept_exactly(value):
    output = answer(value).output
    assert (output, type(output)) == (value, type(value))


def test_an_answer_in_parts_is_their_text():
    parts = [{"type": "input_text", "text": "Tues"}, {"type": "text", "text": "day"}]
    assert answer(parts).output == "Tuesday"


@pytest.mark.parametrize(
    ("request_", "code", "param"),
    [
        ({"tools": [{"type": "web_search"}]}, "unsupported_parameter", "tools[0].type"),
        ({"tool_choice": {"type": "file_search"}}, "unsupported_parameter", "tool_choice.type"),
        ({"prompt": {"id": "pmpt_1"}}, "unsupported_parameter", "prompt"),
        ({"top_logprobs": 3}, "unsupported_parameter", "top_logprobs"),
        ({"messages": ITEMS[:1]}, "unsupported_parameter", "messages"),
        ({"input": [{"type": "web_search_call"}]}, "unsupported_parameter", "input[0].type"),
        ({"tools": TOOLS * 2}, "invalid_request", "tools[1].name"),
        ({"tool_choice": {"type": "function", "name": "a"}}, "invalid_request", "tool_choice"),
        ({"background": True, "store": False}, "invalid_request", "store"),
        ({"stream": "false"}, "invalid_request", "stream"),
        ({"temperature": True}, "invalid_request", "temperature"),
        ({"max_output_tokens": 1.5}, "invalid_request", "max_output_tokens"),
        ({"metadata": {"a": 1}}, "invalid_request", "metadata.a"),
        ({"previous_response_id": ""}, "invalid_request", "previous_response_id"),
        ({"input": [{"role": "tool", "content": ""}]}, "invalid_request", "input[0].role"),
        (
            {"conversation": "conv_1", "previous_response_id": "resp_1"},
            "mutually_exclusive_parameters",
            "conversation",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(request_, code, param):
    error = refusal(request_)
    assert (error.status, error.code, error.param) == (400, code, param)
    assert error.headers() == {"x-should-retry": "false"}


def test_an_error_cuts_what_it_quotes():
    message = refusal({"truncation": "x\n" * 100_000}).message
    assert len(message) < 300
    assert "\n" not in message


def test_errors_that_a_retry_can_mend_say_when():
    assert ApiError("response_in_progress", "Wait.").headers() == {}
    assert ApiError("unavailable", "Down.").headers() == {"retry-after": "1"}
    assert ApiError("rate_limit_exceeded", "No.", retry_after=2.1).headers() == {"retry-after": "3"}
    body = orjson.loads(ApiError("already_continued", "\ud83d", response_id="resp_2").body())
    assert body["error"]["response_id"] == "resp_2"


def test_options_come_out_in_one_spelling():
    assert parse(REQUESTS[2]).options == REQUESTS[2]
    options = parse(REQUESTS[3]).options
    assert options["tools"] == [{"type": "function", "name": "weather", "description": "Look."}]
    assert options["tool_choice"]["tools"] == [{"type": "function", "name": "weather"}]
    huge = parse({"tools": [{"name": "a", "parameters": {"maximum": 10**20}}]}).options
    assert orjson.loads(orjson.dumps(huge))["tools"][0]["parameters"] == {"maximum": 1e20}


def test_a_response_echoes_its_options_and_sums_its_usage():
    options = parse(REQUESTS[2]).options
    response = rendered(options=options, usage=[5, 3, 2, 1, 1], in_conversation=True)
    check_response(response)
    assert response["text"]["format"]["schema"] == SCHEMA
    assert (response["temperature"], response["metadata"]) == (0, {"order": "A17"})
    assert (response["usage"]["total_tokens"], response["conversation"]) == (8, {"id": "conv_c"})
    assert len(rendered()) == 32


@pytest.mark.parametrize(
    "output",
    [
        "Error: request_info is not a valid tool, try one of [weather].",
        """{"error":"Unknown tool name: 'request_info'. No tools available."}""",
        "Unknown tool name: 'request_info'. Available tools: 'weather'",
        {"error": "Unknown tool name: 'request_info'."},
        'Error: Requested function "request_info" not found.',
        "AI_NoSuchToolError: Model tried to call unavailable tool 'request_info'.",
        "Model tried to call unavailable tool 'request_info'. No tools are available.",
    ],
)
def test_a_clients_automatic_error_is_recognised(output):
    assert is_unknown_tool_error(output)


@pytest.mark.parametrize(
    "output", ["Error: printer not found", "I keep seeing AI_NoSuchToolError", "Unknown", 3, None]
)
def test_what_a_person_types_is_no_automatic_error(output):
    assert not is_unknown_tool_error(output)


def test_paging():
    assert parse_page({}) == Page(None, 20, True)
    assert parse_page({"after": "a", "limit": "100", "order": "asc"}) == Page("a", 100, False)
    for query in ({"limit": "0"}, {"limit": "101"}, {"limit": "²"}, {"order": "up"}):
        with pytest.raises(ApiError, match=next(iter(query))):
            parse_page(query)
    page = render_page([{"id": "a"}, {"id": "b"}], True)
    assert (page["first_id"], page["last_id"], page["has_more"]) == ("a", "b", True)


@pytest.mark.parametrize("request_", REQUESTS)
def test_the_samples_are_accepted_and_valid_when_sent_back(request_):
    parse(request_)
    check_any_body(json.dumps(request_).encode())


WORDS = sorted({x for at, key in places(REQUESTS) for x in (key, at[key]) if isinstance(x, str)})
TEXT = st.sampled_from(WORDS) | st.text(st.characters(exclude_categories=()), max_size=8)
NUMBERS = st.integers() | st.sampled_from([2**64, -(2**70), 10**400]) | st.floats()
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@pytest.mark.parametrize(
    "wrong", [None, True, -1, 10**400, "", "\ud83d", [[]], {"type": []}], ids=range(8)
)
def test_no_wrong_value_in_any_place_breaks_the_parser(wrong):
    for request in copy.deepcopy([*REQUESTS[::2], REQUESTS[3], *({"input": [i]} for i in ITEMS)]):
        for container, key in list(places(request)):
            right, container[key] = container[key], wrong
            check_any_body(json.dumps(request).encode())
            container[key] = right


@SEEDED
@given(st.data())
def test_a_damaged_request_is_refused_or_valid(data):
    request = copy.deepcopy(data.draw(st.sampled_from(REQUESTS)))
    for _ in range(data.draw(st.integers(1, 3))):
        everywhere = list(places(request))
        container, key = everywhere[data.draw(st.integers(0, len(everywhere) - 1))]
        container[key] = data.draw(VALUES)
    check_any_body(json.dumps(request).encode())


@SEEDED
@given(st.sampled_from(REQUESTS), st.integers(0, 2000), st.integers(0, 4), st.binary(max_size=4))
def test_damaged_bytes_are_refused_or_valid(request_, at, cut, patch):
    body = json.dumps(request_).encode()
    at %= len(body)
    check_any_body(body[:at] + patch + body[at + cut :])
