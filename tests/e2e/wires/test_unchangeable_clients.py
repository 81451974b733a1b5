"""The settings and the tool types that coding clients need."""

import json

import httpx
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from ..protocol.wire import Api, assistant, calls, refusal, text, told, user

TOOLS = [
    {"type": "web_search"},
    {"type": "custom", "name": "patch", "format": {"type": "grammar", "definition": "start: /.+/"}},
    {"type": "namespace", "name": "team", "tools": [{"type": "function", "name": "spawn"}]},
]


@pytest.fixture
def api(lenient):
    with Api(lenient.servers[0]) as api:
        yield api


def test_a_client_that_stores_nothing_and_declares_hosted_tools_can_pause(api, lenient):
    history, fields = [user((job := lenient.job()).name)], {"store": False, "tools": TOOLS}
    asked = api.create("pay", history, tool_choice={"type": "web_search"}, **fields)
    assert (asked["store"], asked["model"], calls(asked)) == (True, "pay", [])
    done = api.create("pay", [*history, assistant(text(asked)), user("yes")], **fields)
    assert (text(done), job.effects) == ("Paid.", ["pay"])


def test_one_that_declares_request_info_is_still_asked_by_a_call(api):
    assert calls(api.create("pay", "x", tools=[{"type": "function", "name": "request_info"}]))


def test_with_no_authentication_the_one_caller_counts_as_a_user(api, lenient):
    first = api.create("recall", name := lenient.job().name)
    assert text(api.create("recall", [user(name), assistant(text(first)), user("b")]))[0] == "2"


def test_without_the_setting_a_hosted_tool_is_refused(ann):
    assert refusal(ann.post("helper", "Hi", tools=TOOLS)) == (400, "unsupported_parameter")
    assert told(ann.create("helper", "Hi", tools=TOOLS[1:]))["tools"][1:] == [
        "patch",
        "team__spawn",
    ]


@pytest.mark.parametrize(
    ("asks", "shown", "output_type"),
    [
        (
            'call patch {"input": "+x"}',
            {"type": "custom_tool_call", "name": "patch", "input": "+x"},
            "custom_tool_call_output",
        ),
        (
            "call team__spawn {}",
            {"type": "function_call", "name": "spawn", "namespace": "team"},
            "function_call_output",
        ),
    ],
)
def test_a_call_is_shown_as_its_tool_was_declared(api, asks, shown, output_type):
    # Open Responses has no custom call, so here only OpenAI's types judge the events.
    body = {"model": "helper", "input": asks, "tools": TOOLS, "stream": True}
    lines = httpx.post(f"{api.server.url}/responses", json=body, trust_env=False).text.split("\n")
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event)
    output = events[-1]["response"]["output"]
    assert shown.items() <= output[-1].items()
    assert events[-2]["item"] == output[-1]

    result = {"type": output_type, "call_id": output[-1]["call_id"], "output": "Done."}
    done = api.create("helper", [user(asks), *output, result], tools=TOOLS)
    assert told(done)["results"] == ["Done."]
