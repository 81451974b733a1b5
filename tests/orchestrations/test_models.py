"""Both OpenAI models, through the real SDK and real sockets."""

import asyncio
import subprocess
import sys
import time

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from rejoinder import Agent, tool
from rejoinder.engine import (
    Declined,
    File,
    Image,
    Message,
    PublicError,
    ToolCall,
    ToolResult,
    Usage,
)
from rejoinder.orchestrations import ModelError, OpenAIChat, OpenAIResponses, Prompt, ToolSpec
from tests.support.model_server import ModelServer, Say

from .helpers import HELLO, answer, ask, both, run


@both
async def test_text_streams_and_usage_is_read(kind):
    reply, written, (call,) = await ask(kind, ["Hi there, you."])
    assert written == ["Hi ", "there, ", "you."]
    assert reply.message == Message("assistant", "Hi there, you.")
    assert reply.usage == Usage(11, 7, 3, 2, 1)
    assert call.messages == [("system", "Be brief."), ("user", "Hello")]


@both
async def test_parallel_tool_calls_arrive_whole(kind):
    reply, _, _ = await ask(kind, [Say(tools=[("a", {"x": 1}), ("b", {"y": "é"})])])
    found = [(call.name, call.arguments) for call in reply.message.content]
    assert found == [("a", '{"x": 1}'), ("b", '{"y": "\\u00e9"}')]


@pytest.mark.parametrize("index", [{}, {"index": 0}])
async def test_calls_that_share_an_index_are_told_apart_by_id(index):
    pieces = [{**index, "id": n, "function": {"name": n, "arguments": "{}"}} for n in "ab"]
    choice = {"delta": {"tool_calls": pieces}, "finish_reason": "stop"}
    reply, _, _ = await ask(OpenAIChat, [Say(events=[{"choices": []}, {"choices": [choice]}])])
    assert reply.message.content == (ToolCall("a", "a", "{}"), ToolCall("b", "b", "{}"))


@both
async def test_a_429_is_tried_again_no_sooner_than_it_asks(kind):
    times = []

    def script(_):
        times.append(time.monotonic())
        return "Done." if times[1:] else Say(status=429, headers={"retry-after": "0.7"})

    reply, _, _ = await ask(kind, script)
    assert reply.message.text == "Done."
    assert times[1] - times[0] >= 0.7


@both
@pytest.mark.parametrize(
    ("status", "wait", "attempts"), [(429, "0.01", 3), (429, "3600", 1), (401, "0.01", 1)]
)
async def test_a_refused_request_fails_after_bounded_attempts(kind, status, wait, attempts):
    with ModelServer(lambda _: Say("No.", status=status, headers={"retry-after": wait})) as server:
        with pytest.raises(ModelError, match=str(status)):
            await kind("m", base_url=server.url).reply(HELLO, print)
        assert len(server.calls) == attempts


@both
async def test_a_server_that_never_answers_times_out(kind):
    with ModelServer(lambda _: server.closing.wait() and "") as server:
        model = kind("m", base_url=server.url, timeout=0.2, max_retries=0)
        with pytest.raises(ModelError, match="timed out"):
            await model.reply(HELLO, print)


@both
@pytest.mark.parametrize("fault", ["drop", "end", "stall", "error"])
async def test_a_stream_cut_after_text_fails_and_is_not_repeated(kind, fault):
    written = []
    with ModelServer([Say("Half a", stop=fault), "Never asked for."]) as server:
        with pytest.raises(ModelError, match=r"cut short|fell over"):
            await kind("m", base_url=server.url, timeout=1).reply(HELLO, written.append)
        assert (written, len(server.calls)) == (["Half ", "a"], 1)


@both
@pytest.mark.parametrize("fault", ["drop", "end"])
async def test_a_stream_cut_before_any_text_is_tried_again(kind, fault):
    reply, written, _ = await ask(kind, [Say(tools=[("a", "{")], stop=fault), "Whole."])
    assert (reply.message, written) == (Message("assistant", "Whole."), ["Whole."])


@both
async def test_a_refusal_is_a_reply(kind):
    reply, written, _ = await ask(kind, [Say(refusal="I cannot.")])
    assert reply.message.content == (Declined("I cannot."),)
    assert written == []


@both
async def test_a_filtered_reply_says_so(kind):
    reply, _, _ = await ask(kind, [Say(stop="content_filter")])
    assert isinstance(reply.message.content[0], Declined)


@both
async def test_a_length_stop_keeps_the_text_and_drops_the_calls(kind):
    reply, _, _ = await ask(kind, [Say("So far", [("pay", '{"amou')], stop="length")])
    assert reply.message == Message("assistant", "So far", truncated=True)


@both
async def test_what_a_provider_would_refuse_is_not_sent(kind):
    settings = {"tool_choice": "none", "parallel_tool_calls": True}
    prompt = Prompt(messages=[Message("user", "half \ud83d")], settings=settings)
    _, _, (call,) = await ask(kind, ["Ok."], prompt)
    assert call.last == ("user", "half \ufffd")
    assert settings.keys().isdisjoint(call.body)


FORMAT = {"type": "json_schema", "name": "x", "schema": {"type": "object"}}
FULL = Prompt(
    messages=[
        Message("user", ["See", Image("data:image/png;base64,AA"), File("AA", filename="a.pdf")]),
        Message("assistant", [ToolCall("c" * 64, "look", "{}")]),
        Message("tool", [ToolResult("c" * 64, "seen")]),
    ],
    tools=[ToolSpec("look", "Look.", {"type": "object"})],
    settings={
        "temperature": 0.5,
        "max_output_tokens": 20,
        "tool_choice": {"type": "function", "name": "look"},
        "text": {"format": FORMAT},
        "reasoning": {"effort": "low"},
    },
)


async def test_a_chat_request_is_spelled_as_the_sdk_spells_it():
    _, _, (call,) = await ask(OpenAIChat, ["Ok."], FULL)
    body = call.body
    assert set(body) <= set(CompletionCreateParamsStreaming.__annotations__)
    user, assistant, result = body["messages"]
    assert user["content"][1:] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
        {"type": "file", "file": {"file_data": "AA", "filename": "a.pdf"}},
    ]
    assert assistant["tool_calls"][0]["id"] == result["tool_call_id"]
    assert len(result["tool_call_id"]) == 40
    assert body["tool_choice"] == {"type": "function", "function": {"name": "look"}}
    assert body["response_format"]["json_schema"] == {"name": "x", "schema": {"type": "object"}}
    assert (body["max_completion_tokens"], body["reasoning_effort"]) == (20, "low")


async def test_a_responses_request_is_spelled_as_the_sdk_spells_it():
    _, _, (call,) = await ask(OpenAIResponses, ["Ok."], FULL)
    assert set(call.body) <= set(ResponseCreateParamsStreaming.__annotations__)
    user, *rest = call.body["input"]
    assert [part["type"] for part in user["content"]] == ["input_text", "input_image", "input_file"]
    assert [item["type"] for item in rest] == ["function_call", "function_call_output"]
    assert (call.body["text"], call.body["store"]) == ({"format": FORMAT}, False)


async def test_a_part_that_chat_cannot_carry_is_refused_by_name():
    prompt = Prompt(messages=[Message("user", [File(url="https://example.com/a.pdf")])])
    with pytest.raises(PublicError, match="file_data"):
        await ask(OpenAIChat, [], prompt)


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (OpenAIChat, "/openai/deployments/d/chat/completions"),
        (OpenAIResponses, "/openai/responses"),
    ],
)
async def test_azure_gets_its_own_path_version_and_key(kind, path):
    with ModelServer(["Hi."]) as server:
        endpoint = server.url.removesuffix("/v1")
        await kind("d", azure_endpoint=endpoint, api_version="v", api_key="k").reply(HELLO, print)
    assert server.calls[0].path == f"{path}?api-version=v"
    assert server.calls[0].headers["api-key"] == "k"


def test_one_model_serves_one_event_loop_after_another(monkeypatch):
    with ModelServer(["One.", "Two."]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        model = OpenAIChat("m", max_retries=0)
        said = [asyncio.run(model.reply(HELLO, print)).message.text for _ in range(2)]
    assert said == ["One.", "Two."]
    assert server.calls[0].headers["authorization"] == "Bearer scripted"


async def test_an_unknown_client_option_is_named():
    with pytest.raises(ModelError, match=r"not set up.*api_kye"):
        await ask(OpenAIChat, [], api_kye="k")


def test_defining_an_agent_loads_no_sdk():
    code = (
        "import sys; from rejoinder.orchestrations import *; Agent('a', OpenAIChat('m'));"
        "sys.exit('openai' in sys.modules or 'mcp' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
PAY = {"type": "function_call", "call_id": "c1", "name": "pay", "arguments": "{}"}


def finished(*items, streamed=True):
    done = [{"type": "response.output_item.done", "item": item} for item in items if streamed]
    return Say(events=[*done, {"type": "response.completed", "response": {"output": items}}])


async def pay_after_a_pause(kind, first, then="m"):
    """The bodies of the model call that follows an approval, and of the one in the next turn."""
    pay = tool(name="pay", approval=True)(lambda: "Paid.")
    with ModelServer([first, "Done.", "Welcome."]) as server:
        before, after = (Agent("a", kind(m, base_url=server.url), tools=[pay]) for m in ("m", then))
        await run(after, "Thanks", after=await answer(after, await run(before, "Pay"), "yes"))
    return server.calls[1].body, server.calls[2].body


async def test_reasoning_goes_back_with_its_call_until_the_user_speaks():
    only_an_id = {"type": "reasoning", "id": "rs_0", "summary": []}
    reply = finished(only_an_id, THOUGHT | {"status": "completed"}, PAY)
    resumed, next_turn = await pay_after_a_pause(OpenAIResponses, reply)
    assert resumed["input"][1:3] == [THOUGHT, PAY]
    assert "sealed" not in str(next_turn)


async def test_reasoning_is_not_sent_to_another_model():
    resumed, _ = await pay_after_a_pause(OpenAIResponses, finished(THOUGHT, PAY), then="other")
    assert resumed["input"][1] == PAY


async def test_reasoning_and_signatures_go_back_through_chat_completions():
    signed = {"google": {"thought_signature": "sealed"}}
    call = {"index": 0, "id": "c1", "function": {"name": "pay"}, "extra_content": signed}
    deltas = [{"reasoning_content": "Hm, "}, {"reasoning_content": "pay."}, {"tool_calls": [call]}]
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "tool_calls"}]
    reply = Say(events=[{"choices": [choice]} for choice in choices])
    resumed, next_turn = await pay_after_a_pause(OpenAIChat, reply)
    assert resumed["messages"][1]["reasoning_content"] == "Hm, pay."
    assert resumed["messages"][1]["tool_calls"][0]["extra_content"] == signed
    assert "sealed" not in str(next_turn)


@pytest.mark.parametrize("streamed", [True, False])
async def test_a_reply_that_comes_with_no_deltas_is_read_once(streamed):
    message = {"type": "message", "content": [{"type": "output_text", "text": "Hi."}]}
    reply, written, _ = await ask(OpenAIResponses, [finished(message, PAY, streamed=streamed)])
    assert reply.message == Message("assistant", ["Hi.", ToolCall("c1", "pay", "{}")])
    assert written == ["Hi."]


SHOWN = Prompt(
    messages=[
        Message("assistant", [ToolCall("1", "look", "{}"), ToolCall("2", "look", "{}")]),
        Message("tool", [ToolResult("1", "One"), Image("data:image/png;base64,AA")]),
        Message("tool", [ToolResult("2", "Two")]),
    ]
)


async def test_a_tools_image_follows_the_last_result_in_chat():
    _, _, (call,) = await ask(OpenAIChat, ["Ok."], SHOWN)
    assert [role for role, _ in call.messages] == ["assistant", "tool", "tool", "user"]
    assert call.body["messages"][-1]["content"][-1]["type"] == "image_url"


async def test_a_tools_image_is_in_its_output_in_responses():
    _, _, (call,) = await ask(OpenAIResponses, ["Ok."], SHOWN)
    _, _, first, second = call.body["input"]
    assert [part["type"] for part in first["output"]] == ["input_text", "input_image"]
    assert second["output"] == "Two"


async def test_a_part_that_chat_refused_does_not_fail_the_later_turns():
    with ModelServer(["Ok."]) as server:
        agent = Agent("a", OpenAIChat("m", base_url=server.url))
        refused = await agent.run([Message("user", [Image(file_id="file_1")])])
        assert isinstance(refused.error, PublicError)
        assert (await run(agent, "Never mind.", after=refused)).outputs == ["Ok."]
    assert "left out" in server.calls[0].messages[0][1]
