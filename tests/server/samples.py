"""Requests that use every field, and what must hold for any body at all."""

import json
from functools import cache

import orjson

from rejoinder.engine import Caller
from rejoinder.engine.host import dump_message, load_message
from rejoinder.server.errors import ApiError
from rejoinder.server.ledger.format.ids import Id
from rejoinder.server.ledger.format.items import from_listed
from rejoinder.server.ledger.format.records import Response
from rejoinder.server.settings import load_settings
from rejoinder.server.turns.history.rounds import is_unknown_tool_error
from rejoinder.server.wires.responses.parse import parse_create
from rejoinder.server.wires.responses.render import render_response
from tests.support.strict import check_error, check_item, check_response

SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 40}}}
PARTS = [
    {"type": "input_text", "text": "Grüße, 世界 🙂"},
    {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "original"},
    {"type": "input_image", "file_id": "file_1"},
    {"type": "input_file", "file_data": "AA==", "filename": "a.pdf"},
]
ITEMS = [
    {"role": "developer", "content": "Be brief."},
    {"type": "message", "role": "user", "content": PARTS},
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"role": "assistant", "content": "<think>\nHm.\n</think>Hello", "phase": "final_answer"},
    {"role": "assistant", "id": "msg_1", "content": [{"type": "refusal", "refusal": "No."}]},
    {"type": "function_call", "call_id": "call_1", "name": "weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "call_1", "output": PARTS},
    {"type": "function_call_output", "call_id": "call_2", "output": {"count": 2**70}},
    {"type": "item_reference", "id": "msg_2"},
    {"type": "mcp_approval_request", "id": "call_3", "name": "pay", "arguments": "{}"},
    {"type": "mcp_approval_response", "approval_request_id": "call_3", "approve": True},
]
TOOLS = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": True}]
REQUESTS = [
    {"model": "refund", "input": "A17", "previous_response_id": "resp_1", "stream": True},
    {"input": ITEMS, "conversation": {"id": "conv_1"}, "background": True, "store": True},
    {
        "instructions": "Be kind.",
        "tools": TOOLS,
        "tool_choice": {"type": "function", "name": "weather"},
        "text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}},
        "reasoning": {"effort": "minimal", "summary": "auto"},
        "metadata": {"order": "A17"},
        "temperature": 0,
        "top_p": 0.5,
        "presence_penalty": -1,
        "frequency_penalty": 1.5,
        "max_output_tokens": 100,
    },
    {
        "tools": [{"type": "function", "function": {"name": "weather", "description": "Look."}}],
        "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": TOOLS},
        "text": {"format": {"type": "json_object"}, "verbosity": "low"},
        "parallel_tool_calls": False,
        "max_tool_calls": 3,
        "top_logprobs": 0,
        "truncation": "auto",
        "service_tier": "flex",
        "safety_identifier": "s",
        "prompt_cache_key": "k",
        "user": "u",
    },
]


_settings = cache(load_settings)


def parse(request, *, max_depth=128, max_items=100):
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    return parse_create(body, Caller(), _settings(max_depth=max_depth, max_items=max_items))


def rendered(*, output=(), status="completed", completed_at=2, **fields):
    """A response object. Its `output` is given in the form in which it is sent."""
    response = Response(
        "shop", Id("c", "r"), "refund", 1, 1, status, [], completed_at=completed_at, **fields
    )
    return render_response(response) | {"id": "resp_1", "output": list(output)}


def check_any_body(body, *, strictly=True):
    """A body is refused as the client's fault, or all that comes of it can be stored and sent."""
    try:
        create = parse(body)
    except ApiError as error:
        assert 400 <= error.status < 500
        assert len(error.message) < 600
        check_error(orjson.loads(error.body()))
        return
    orjson.dumps([create.model, create.target])
    assert parse(orjson.dumps(create.options)).options == create.options
    response = orjson.loads(orjson.dumps(rendered(options=create.options)))
    if strictly:
        check_response(response)
    for item in create.items:
        orjson.dumps([item.id, item.call_id, item.name, item.listed])
        is_unknown_tool_error(item.output)
        if item.message is not None:
            stored = orjson.dumps(dump_message(item.message))
            assert load_message(orjson.loads(stored)) == item.message
        if item.kind != "reference":
            assert from_listed(item.listed).listed == item.listed
        if strictly and item.kind != "reference":
            check_item({"id": "item_1", **item.listed})


def places(value):
    """Every (container, key) within a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])
