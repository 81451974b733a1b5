"""A real model under llama.cpp, through the server. It is tiny, so only structure is asserted."""

import json
from pathlib import Path

import httpx
import pytest

from tests.support.processes import ROOT, Process, free_port, require_program
from tests.support.strict import checked_client

HERE = Path(__file__).parent


class Llama(Process):
    def ready(self):
        return super().ready() and httpx.get(f"http://127.0.0.1:{self.port}/health").is_success


@pytest.fixture(scope="module")
def llama():
    port = free_port()
    command = [require_program("llama-server"), "-m", ROOT / ".tools/smol.gguf", "-c", "1536"]
    command += ["--host", "127.0.0.1", "--port", str(port), "-np", "2", "-t", "1"]
    with Llama([*command, "--jinja", "--chat-template-file", HERE / "tools.jinja"], port):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture
def effects(tmp_path):
    return tmp_path / "effects"


@pytest.fixture
def server(serve, redis_url, llama, effects):
    env = {"OPENAI_BASE_URL": llama, "EFFECTS": str(effects)}
    return serve(HERE / "app.py", store=redis_url, env=env)


@pytest.fixture
def create(server):
    with checked_client(f"{server.url}/v1") as client:
        yield client.responses.create


def weather_question():
    """A model this small calls a tool only after it has seen two examples."""
    items = []
    for city in ("Paris", "Rome"):
        arguments = json.dumps({"city": city})
        items += [
            {"role": "user", "content": f"What is the weather in {city}?"},
            {
                "type": "function_call",
                "call_id": city,
                "name": "get_weather",
                "arguments": arguments,
            },
            {"type": "function_call_output", "call_id": city, "output": "Rainy."},
            {"role": "assistant", "content": f"It is rainy in {city}."},
        ]
    return [*items, {"role": "user", "content": "What is the weather in Oslo?"}]


@pytest.mark.parametrize("agent", ["chat", "responses"])
def test_text_streams(create, agent):
    events = list(create(model=agent, input="What is the capital of France?", stream=True))
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    response = events[-1].response
    assert len(deltas) > 1 and "".join(deltas) == response.output_text
    assert response.usage.output_tokens >= len(deltas)


def test_a_token_limit_leaves_the_response_incomplete(create):
    response = create(model="chat", input="Tell me a long story.", max_output_tokens=16)
    assert (response.status, response.usage.output_tokens) == ("incomplete", 16)


def test_output_is_structured(create):
    mood = json.loads(create(model="mood", input="I won a prize!").output_text)
    assert mood["mood"] in ("happy", "sad") and isinstance(mood["certain"], bool)


def test_a_chat_that_outgrows_the_window_goes_on(create, server):
    words = "The train to the coast leaves in the morning and comes back at night. " * 2
    history = [{"role": role, "content": words} for role in ["user", "assistant"] * 12]
    response = create(model="chat", input=[*history, {"role": "user", "content": "Hello?"}])
    trace = httpx.get(f"{server.url}/v1/responses/{response.id}/trace").json()["data"]
    assert response.output_text and "tool:compact" in [event.get("name") for event in trace]


def test_a_tool_is_called(create, effects):
    assert create(model="weather", input=weather_question()).output_text
    assert len(effects.read_text().splitlines()) == 1


def test_an_approval_survives_a_restart(create, server, effects):
    paused = create(model="guarded", input=weather_question())
    call = paused.output[-1]
    asked = json.loads(call.arguments)
    assert (asked["kind"], effects.exists()) == ("tool_approval", False)
    server.restart()
    answer = {"type": "function_call_output", "call_id": call.call_id, "output": "yes"}
    assert create(model="guarded", input=[answer], previous_response_id=paused.id).output_text
    assert effects.read_text().splitlines() == [asked["request"]["arguments"]["city"]]
