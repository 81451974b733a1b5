"""pydantic-ai models, through the real provider packages and real sockets."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai import messages as ai
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider

from rejoinder import Agent, Message
from rejoinder.engine import (
    Citation,
    DeltaEvent,
    File,
    Image,
    MessageEvent,
    ToolCall,
    ToolResult,
    Usage,
    UsageEvent,
)
from rejoinder.orchestrations import ModelError
from tests.support.model_server import ModelServer, Say
from tests.support.strict import checked_client

from .helpers import run
from .provider_servers import Claude, Gemini

each_wire = pytest.mark.parametrize("kind", [Claude, Gemini])


def root(server):
    return server.url.removesuffix("/v1")


def model_at(kind, server):
    if kind is Claude:
        provider = AnthropicProvider(api_key="k", base_url=root(server))
        return AnthropicModel("claude-sonnet-5-5", provider=provider)
    provider = GoogleProvider(api_key="k", base_url=root(server))
    return GoogleModel("gemini-3-pro-preview", provider=provider)


@pytest.mark.slow
def test_agents_on_both_call_tools_wait_survive_a_kill_and_hand_off(serve, tmp_path):
    claude, gemini, effects = Claude(), Gemini(), tmp_path / "effects"
    with ModelServer(claude) as first, ModelServer(gemini) as second:
        env = {"ANTHROPIC_BASE_URL": root(first), "GOOGLE_GEMINI_BASE_URL": root(second)}
        env |= {"ANTHROPIC_API_KEY": "k", "GOOGLE_API_KEY": "k", "EFFECTS": str(effects)}
        server = serve(Path(__file__).with_name("providers_app.py"), env=env)
        with checked_client(f"{server.url}/v1") as client:
            chat = {"model": "team", "conversation": client.conversations.create().id}
            for asked, speaker in [("look pay", "Claude"), ("handoff_to_gemini pay", "Gemini")]:
                request = client.responses.create(input=f"{asked} look", **chat).output[-1]
                assert json.loads(request.arguments)["kind"] == "tool_approval"
                server.restart()
                yes = {"type": "function_call_output", "call_id": request.call_id, "output": "yes"}
                assert client.responses.create(input=[yes], **chat).output_text.startswith(speaker)
            back = client.responses.create(input="handoff_to_claude", **chat)
    assert back.output_text == "Claude: Transferred to claude."
    assert claude.refusals == gemini.refusals == []
    assert len(effects.read_text().splitlines()) == 2


@each_wire
async def test_text_streams_without_the_reasoning_and_usage_is_read(kind):
    with ModelServer(kind()) as server:
        settings = {"max_output_tokens": 20}
        agent = Agent("a", model_at(kind, server), instructions="Be brief.", settings=settings)
        events = [event async for event in agent.stream("Hi")]
    assert [e.text for e in events if isinstance(e, DeltaEvent)] == [f"{kind.__name__}: ", "Hello."]
    assert [e.usage for e in events if isinstance(e, UsageEvent)] == [Usage(11, 7, 3)]
    body = json.dumps(server.calls[0].body)
    assert "Be brief." in body and 'okens": 20' in body


@each_wire
async def test_another_models_history_is_made_acceptable(kind):
    calls = [ToolCall("functions.look:0", "look", '{"a": '), ToolCall("2", "look", "{}")]
    history = [
        Message("assistant", calls),
        Message("tool", [ToolResult("functions.look:0", "Bad.", True), ToolResult("2", "")]),
        Message("system", "Use French."),
        Message("user", " "),
        Message("assistant", "\n"),
        Message("user", ["See \ud83d", Image("data:image/png;base64,cG5n"), File("cGRm")]),
    ]
    with ModelServer(wire := kind()) as server:
        await run(Agent("a", model_at(kind, server)), history)
    body = json.dumps(server.calls[-1].body)
    assert wire.refusals == [] and all(word in body for word in ("Use French.", "cG5n", "cGRm"))


@each_wire
async def test_a_stream_that_stops_short_is_no_answer(kind):
    with ModelServer(wire := kind()) as server:
        wire.cut = 1
        failed = await Agent("a", model_at(kind, server)).run("Hi")
    assert isinstance(failed.error, ModelError) and len(server.calls) == 1


@each_wire
@pytest.mark.parametrize(("status", "attempts"), [(503, 3), (401, 1)])
async def test_a_failure_is_named_after_bounded_attempts(kind, status, attempts):
    with ModelServer(lambda _: Say("Not now.", status=status)) as server:
        failed = await Agent("a", model_at(kind, server)).run("Hi")
    assert isinstance(failed.error, ModelError) and "Not now." in str(failed.error)
    assert len(server.calls) == attempts


@each_wire
async def test_a_prompt_that_is_too_long_is_summarised(kind):
    wire, refusal = kind(), Say("prompt is too long: 1200 tokens > 1000 maximum", status=400)
    history = [Message(role, "word " * 40) for role in ["user", "assistant"] * 12 + ["user"]]
    with ModelServer(lambda call: refusal if len(str(call.body)) > 5000 else wire(call)) as server:
        await run(Agent("a", model_at(kind, server)), history)
    assert "Summary of the earlier" in str(server.calls[-1].body) and wire.refusals == []


class Count(BaseModel):
    n: int


async def test_a_model_that_cannot_stream_gives_structured_output():
    model = FunctionModel(lambda messages, info: ModelResponse([TextPart('{"n": 7}')]))
    assert (await run(Agent("a", model, output=Count), "Tea?")).outputs == [Count(n=7)]


async def test_an_unknown_provider_is_named():
    failed = await Agent("a", "antropic:claude").run("Hi")
    assert isinstance(failed.error, ModelError) and "antropic" in str(failed.error)


def test_without_the_library_one_line_says_what_to_install():
    code = "import sys, rejoinder; sys.modules['pydantic_ai'] = None; rejoinder.Agent('a', 'x:y')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'rejoinder[pydantic-ai]'" in done.stderr.splitlines()[-1]


async def test_a_providers_citations_and_files_are_kept():
    source = ai.WebCitationSource("https://example.com", title="Tea")
    cited = TextPart("seven cups", citations=[ai.Citation([source])])
    table = ai.FilePart(ai.BinaryContent(b"a,b", media_type="text/csv"))
    model = FunctionModel(lambda *_: ModelResponse([TextPart("We have "), cited, table]))
    (said,) = [e async for e in Agent("a", model).stream("Tea?") if isinstance(e, MessageEvent)]
    assert said.citations == (Citation(8, 18, "Tea", "https://example.com"),)
    assert said.message.content[1] == File("data:text/csv;base64,YSxi", filename="file.csv")
