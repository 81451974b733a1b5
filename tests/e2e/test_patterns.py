"""The patterns over HTTP, with the server killed at every pause and the model behind HTTP too."""

import json

import pytest

from tests.support.model_server import INPUT_TOKENS, ModelServer, Say, calls
from tests.support.strict import checked_client

NESTED = """
from pathlib import Path
from rejoinder import Agent, OpenAIChat, tool
from rejoinder.orchestrations import OpenAIResponses, concurrent, handoff, sequential

def record(line):
    with Path(__file__).with_name("effects").open("a") as effects:
        print(line, file=effects)

@tool
def look_up(order: str) -> int:
    record(f"look_up {order}")
    return 40

@tool(approval=True)
def pay(amount: int) -> str:
    record(f"pay {amount}")
    return "Paid."

def agent(name, *tools, model=OpenAIChat("m")):
    return Agent(name, model, instructions=name, tools=tools)

clerk = agent("clerk", look_up, pay, model=OpenAIResponses("m"))
desk = handoff("desk", [agent("door"), clerk], until=lambda transcript: True)
agents = [sequential("line", [concurrent("both", [desk, agent("auditor")]), agent("writer")])]
"""


class Chat:
    """One conversation, whose server is killed before each answer."""

    def __init__(self, server, agent, stream=False):
        self.server, self.agent, self.stream = server, agent, stream
        self.response = None

    def send(self, input, **more):
        if self.response:
            more["previous_response_id"] = self.response.id
        with checked_client(f"{self.server.url}/v1") as client:
            made = client.responses.create(
                model=self.agent, input=input, stream=self.stream, **more
            )
            self.response = list(made)[-1].response if self.stream else made
        return self.response.output_text

    @property
    def asked(self):
        items = [item for item in self.response.output if item.type == "function_call"]
        return [json.loads(item.arguments) for item in items]

    def answer(self, kind, output):
        (request,) = self.asked
        assert request["kind"] == kind
        self.server.restart()
        item = {"type": "function_call_output", "call_id": request["request_id"], "output": output}
        return self.send([item])


def from_user(text):
    return [{"role": "user", "contents": [{"type": "text", "text": text}]}]


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_handoff_resumes_after_a_kill(serve, store_url, stream):
    question = "Which delivery date should I record?"
    with ModelServer([calls("handoff_to_calendar"), question, "Delivery confirmed."]) as model:
        server = serve("rejoinder.examples.delivery", store=store_url, env=model.env)
        chat = Chat(server, "delivery", stream)
        assert chat.send("Book a delivery.") == question
        assert chat.response.usage.input_tokens == 2 * INPUT_TOKENS
        assert chat.answer("handoff_user_input", "Tuesday") == "Delivery confirmed."
    assert ["You keep the calendar" in c.instructions for c in model.calls] == [False, True, True]
    assert model.calls[-1].messages[-2:] == [("assistant", question), ("user", "Tuesday")]


@pytest.mark.parametrize(
    ("example", "before", "after", "said"),
    [
        ("slogan", [], ["Edited."], "Edited."),
        ("panel", ["A view.", "A view."], [], "Second draft."),
        ("debate", ["For.", "Against."], [], "Second draft."),
    ],
)
def test_an_output_review_resumes_after_a_kill(serve, redis_url, example, before, after, said):
    script = [*before, "First draft.", "Second draft.", *after]
    with ModelServer(script) as model:
        chat = Chat(serve(f"rejoinder.examples.{example}", store=redis_url, env=model.env), example)
        assert "draft" not in chat.send("Soap")
        assert chat.answer("output_review", json.dumps({"messages": from_user("Again")})) == ""
        assert model.calls[-1].last == ("user", "Again")
        assert chat.asked[0]["request"]["draft"] == "Second draft."
        assert chat.answer("output_review", '{"messages": []}') == said
    assert (len(model.calls), chat.asked) == (len(script), [])


def progress(done=False, looping=False):
    return json.dumps(
        {
            "is_request_satisfied": done,
            "is_in_loop": looping,
            "is_progress_being_made": True,
            "next_speaker": "analyst",
            "instruction_or_question": "Compare.",
        }
    )


def test_a_plan_review_resumes_after_a_kill_at_the_start_and_after_a_replan(serve, redis_url):
    stalling = [progress(looping=True), "Same."] * 3 + [progress(looping=True)]
    script = ["Facts", "Plan 1", "Plan 2", *stalling, "Facts", "Plan 3", progress(True), "Answer."]
    with ModelServer(script) as model:
        server = serve("rejoinder.examples.research", store=redis_url, env=model.env)
        chat = Chat(server, "research", stream=True)
        assert chat.send("Soap") == ""
        chat.answer("plan_review", json.dumps({"review": from_user("Cheaper")}))
        assert chat.asked[0]["request"]["plan"] == "Plan 2"
        chat.answer("plan_review", '{"review": []}')
        assert chat.asked[0]["request"] == {"facts": "Facts", "plan": "Plan 3", "stalled": True}
        assert chat.answer("plan_review", "Yes") == "Answer."
    assert len(model.calls) == len(script)


def test_an_approval_under_three_patterns_resumes_after_a_kill(serve, redis_url, tmp_path):
    lines = {
        "door": [calls("handoff_to_clerk")],
        "clerk": [calls("look_up", order="A17"), calls("pay", amount=40), "Refunded."],
        "auditor": ["Noted."],
        "writer": ["All done."],
    }
    (app := tmp_path / "nested.py").write_text(NESTED)
    with ModelServer(lambda call: lines[call.instructions].pop(0)) as model:
        chat = Chat(serve(app, store=redis_url, env=model.env), "line")
        assert chat.send("Refund A17") == ""
        assert chat.asked[0]["path"] == "line/both/desk/clerk"
        assert chat.answer("tool_approval", "yes") == "All done."
    assert len(model.calls) == 6
    assert (tmp_path / "effects").read_text() == "look_up A17\npay 40\n"


def test_a_clients_tool_resumes_after_a_kill_and_a_length_stop_is_incomplete(serve, redis_url):
    tools = [{"type": "function", "name": "weather", "parameters": {"type": "object"}}]
    script = ["For.", calls("weather", city="Oslo"), Say("Against, as", stop="length"), "Ruling."]
    with ModelServer(script) as model:
        server = serve("rejoinder.examples.debate", store=redis_url, env=model.env)
        chat = Chat(server, "debate")
        chat.send("Picnics", tools=tools)
        call = chat.response.output[-1]
        assert (call.name, call.arguments) == ("weather", '{"city": "Oslo"}')
        server.restart()
        chat.send([{"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}])
    assert (model.calls[2].last, len(model.calls)) == (("tool", "Rain"), 4)
    assert chat.response.status == "incomplete"


def test_the_demo_serves_every_example_on_its_scripted_model(serve):
    server = serve("rejoinder.examples.demo")
    for agent in ("delivery", "support", "slogan", "panel", "debate", "research"):
        chat = Chat(server, agent)
        assert "[scripted model]" in chat.send("Hello") + chat.asked[0]["prompt"]
