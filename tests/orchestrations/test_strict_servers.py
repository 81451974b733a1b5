"""What is sent to servers that refuse more than OpenAI does, and the options for them."""

import itertools
import json
import re

import pytest
from pydantic import BaseModel

from rejoinder import Agent, Message, tool
from rejoinder.engine import Image, ToolCall, ToolResult
from rejoinder.orchestrations import ModelError, OpenAIChat, Prompt, ToolSpec, sequential
from tests.support.model_server import ModelServer, Say, calls, chunk

from .helpers import answer, ask, both, run


def stock(item: str) -> str:
    return "7"


def past_calls(call):
    items = call.body.get("messages") or call.body["input"]
    nested = [each["function"] for item in items for each in item.get("tool_calls", ())]
    return nested + [item for item in items if item.get("type") == "function_call"]


@both
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("stock", '{"item": "12" nails"}'),
        ("stock", '["tea"]'),
        ("stock", '{"item": NaN}'),
        ("stock<|channel|>commentary", "{}"),
        ("", "{}"),
        ("x" * 300, "{}"),
    ],
    ids=lambda value: value[:20],
)
async def test_a_malformed_call_is_never_sent_back_as_it_was(kind, name, arguments):
    with ModelServer([Say(tools=[(name, arguments)]), "Sorry.", "Hello."]) as server:
        agent = Agent("a", kind("m", base_url=server.url), tools=[stock])
        await run(agent, "Never mind.", after=await run(agent, "Any nails?"))
    for later in server.calls[1:]:
        (past,) = past_calls(later)
        assert past["arguments"] == "{}" and re.fullmatch(r"[\w-]{1,64}", past["name"])
    role, told = server.calls[1].last
    assert role == "tool" and (arguments if name == "stock" else "no tool named") in told


@both
async def test_there_is_one_system_message_and_the_rest_take_turns(kind):
    history = [
        Message("system", "Use French."),
        Message("assistant", "Welcome."),
        Message("assistant", "Ask away."),
        Message("user", "Pay"),
        Message("assistant", [ToolCall("1", "pay", "{}")]),
        Message("tool", [ToolResult("1", "Awaiting approval.")]),
        Message("system", "No, German."),
        Message("user", "Hello?"),
        Message("user", "Anyone?"),
    ]
    _, _, (call,) = await ask(kind, ["Ja."], Prompt("Be brief.", history))
    roles = " ".join(role for role, _ in call.messages)
    assert roles == "system user assistant user assistant tool assistant user"
    assert call.instructions == "Be brief.\n\nUse French.\n\nNo, German."
    assert call.last == ("user", "Hello?\n\nAnyone?")


async def test_a_colleagues_reply_joins_the_users_message():
    with ModelServer(["Draft.", "Final."]) as server:
        model = OpenAIChat("m", base_url=server.url)
        await run(sequential("s", [Agent("a", model), Agent("b", model)]), "Hi")
    assert server.calls[1].messages == [("user", "Hi\n\n[a] Draft.")]


@both
async def test_a_clients_tools_get_names_that_providers_take_and_come_back_as_declared(kind):
    names = ["shop.find", "shop_find", "x" * 100, "x" * 101]
    options = {
        "tools": [{"type": "function", "name": name} for name in names],
        "tool_choice": {"type": "function", "name": "shop.find"},
    }
    with ModelServer(lambda call: Say(tools=[(name, {}) for name in call.tools])) as server:
        paused = await run(Agent("a", kind("m", base_url=server.url)), "Go", options=options)
    (sent,) = server.calls
    assert len(set(sent.tools)) == 4 and all(re.fullmatch(r"\w{1,64}", n) for n in sent.tools)
    assert sent.tools[0] in str(sent.body["tool_choice"]) and sent.tools[1] == "shop_find"
    assert [pending.request.name for pending in paused.pending] == names


@both
@pytest.mark.parametrize("schema", [{}, {"type": "object"}, {"type": "object", "properties": None}])
async def test_a_schema_with_no_properties_gains_them(kind, schema):
    prompt = Prompt(messages=[Message("user", "Hi")], tools=[ToolSpec("look", "", schema)])
    _, _, (call,) = await ask(kind, ["Ok."], prompt)
    (sent,) = call.body["tools"]
    assert sent.get("function", sent)["parameters"] == {"type": "object", "properties": {}}


def thinking(*deltas):
    piece = {"index": 0, "id": "c1", "function": {"name": "stock", "arguments": '{"item": "tea"}'}}
    return Say(events=[*(chunk(**d) for d in deltas), chunk("tool_calls", tool_calls=[piece])])


async def two_turns(script, **options):
    with ModelServer(script) as server:
        agent = Agent("a", OpenAIChat("m", base_url=server.url, **options), tools=[stock])
        await run(agent, "Thanks.", after=await run(agent, "Tea?"))
    return [call.body["messages"] for call in server.calls]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_under_its_own_name_in_later_turns_too(field):
    _, same, later = await two_turns([thinking({field: "Look "}, {field: "up."}), "7.", "Welcome."])
    assert same[1][field] == later[1][field] == "Look up."


async def test_reasoning_details_go_back_whole():
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "sealed"}
    pieces = [text | {"text": "Look "}, text | {"text": "up."}, text | {"signature": "s"}, sealed]
    _, same, _ = await two_turns(
        [thinking(*({"reasoning_details": [p]} for p in pieces)), "7", "8"]
    )
    assert same[1]["reasoning_details"] == [text | {"text": "Look up.", "signature": "s"}, sealed]


@pytest.mark.parametrize("wanted", [True, False])
async def test_a_server_that_demands_or_refuses_past_reasoning_gets_its_way(wanted):
    def script(call):
        past = [m for m in call.body["messages"] if "tool_calls" in m]
        if any(bool(m.get("reasoning_content")) != wanted for m in past):
            return Say("A problem with reasoning_content.", status=400)
        return "Fine." if past else thinking({} if wanted else {"reasoning_content": "Hm."})

    assert len(await two_turns(script)) == 5


@both
async def test_an_attachment_that_a_provider_rejects_spoils_no_later_turn(kind):
    def script(call):
        return Say("Unsupported image.", status=400) if "base64" in str(call.body) else "Fine."

    with ModelServer(script) as server:
        agent = Agent("a", kind("m", base_url=server.url))
        failed = await agent.run([Message("user", ["See", Image("data:image/png;base64,AA")])])
        assert isinstance(failed.error, ModelError) and "Unsupported image" in str(failed.error)
        assert (await run(agent, "Never mind.", after=failed)).outputs == ["Fine."]
    assert "attachment is left out" in server.calls[-1].last[1]


async def test_a_tools_image_that_the_model_cannot_see_is_left_out():
    def script(call):
        if "base64" in str(call.body):
            return Say("This model takes no images.", status=400)
        return call.last[1] if call.last[0] == "tool" else calls("draw")

    draw = tool(name="draw")(lambda: ["Drawn.", Image("data:image/png;base64,AA")])
    with ModelServer(script) as server:
        result = await run(Agent("a", OpenAIChat("m", base_url=server.url), tools=[draw]), "Draw")
    assert result.outputs == ["Drawn.\n\n[An attachment is left out. The model did not accept it.]"]


@both
async def test_the_token_limit_may_go_by_another_name(kind):
    prompt = Prompt(messages=[Message("user", "Hi")], settings={"max_output_tokens": 20})
    _, _, (call,) = await ask(kind, ["Ok."], prompt, token_limit_name="max_tokens")
    assert {k: v for k, v in call.body.items() if k.startswith("max_")} == {"max_tokens": 20}


class Count(BaseModel):
    n: int


@both
async def test_a_format_may_be_kept_apart_from_tools(kind):
    with ModelServer([calls("stock", item="tea"), "There are seven.", '{"n": 7}']) as server:
        model = kind("m", base_url=server.url, format_with_tools=False)
        result = await run(Agent("a", model, tools=[stock], output=Count), "Tea?")
    assert result.outputs == [Count(n=7)]
    sent = [(call.tools, "json_schema" in json.dumps(call.body)) for call in server.calls]
    assert sent == [(["stock"], False), (["stock"], False), ([], True)]


async def test_call_ids_may_be_made_short_and_foreign_calls_signed():
    pay = tool(name="pay", approval=True)(lambda: "Paid.")
    with ModelServer([Say(tools=[("pay", {}), ("stock", {"item": "tea"})]), "Done."]) as server:
        first = OpenAIChat("other", base_url=server.url)
        then = OpenAIChat("m", base_url=server.url, short_call_ids=True, thought_signature="skip")
        before, after = (Agent("a", model, tools=[pay, stock]) for model in (first, then))
        await answer(after, await run(before, "Pay"), "yes")
    _, asked, *results = server.calls[1].body["messages"]
    ids = [call["id"] for call in asked["tool_calls"]]
    assert ids == [result["tool_call_id"] for result in results]
    assert all(a != b and re.fullmatch("[a-z0-9]{9}", a) for a, b in itertools.permutations(ids))
    assert asked["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "skip"}}
