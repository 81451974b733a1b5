"""Programs in the styles that the documentation of the OpenAI Agents SDK teaches."""

import asyncio
import json
import sys
from dataclasses import dataclass

import agents
import pytest
from agents import Agent, GuardrailFunctionOutput, RunContextWrapper, Runner, function_tool
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from pydantic import BaseModel

from rejoinder.engine import UsageEvent
from rejoinder.orchestrations import host
from tests.support.model_server import Say, calls

from .apps.effects import look, marks, pay
from .chat import Chat, on_one_loop
from .conftest import CALCULATOR
from .model import do, obey, use

pytestmark = on_one_loop


def agent(name, **options):
    return Agent(name=name, instructions=f"You are {name}.", **{"model": "script", **options})


def payer():
    return agent("Refund agent", tools=[function_tool(pay, needs_approval=True)])


async def test_a_handoff_pauses_for_approval_and_its_target_keeps_the_chat(model, job):
    refunds = payer()
    triage = agent("Triage", handoffs=[agents.handoff(refunds)])
    refunds.handoffs.append(triage)
    hosted = host(triage)
    model.reset(
        [calls("transfer_to_refund_agent"), calls("pay", job=job, amount=5), "Paid.", "Welcome."]
    )
    chat = Chat(hosted)
    await chat.say("refund me")
    assert (await chat.answer(True), chat.speakers) == (["Paid."], ["Refund agent"])
    assert await chat.say("thanks") == ["Welcome."]
    assert model.calls[-1].instructions == "You are Refund agent."
    assert ("Triage", "Refund agent", "handoff") in hosted.edges


@pytest.mark.parametrize(("answer", "paid"), [("yes", 1), ("no", 0)])
async def test_an_agent_as_a_tool_asks_for_approval_from_inside(model, job, answer, paid):
    chat = Chat(host(agent("Boss", tools=[payer().as_tool("refund", "Refunds.")])))
    await chat.say(do(use("refund", input=do(use("pay", job=job, amount=5)))))
    assert chat.asked == [
        ("tool_approval", {"tool": "pay", "arguments": {"job": job, "amount": 5}})
    ]
    [reply] = await chat.answer(answer)
    assert reply.startswith("Done: Done: paid 5" if paid else "Done: Done: Declined")
    assert (len(marks(job)), len(model.calls)) == (paid, 4)


async def test_a_resumed_failure_repeats_nothing_inside_an_agent_as_a_tool(model, job):
    clerk = agent("Clerk", tools=[function_tool(look)])
    chat = Chat(host(agent("Boss", tools=[clerk.as_tool("clerk", "Looks.")])))
    model.reset(
        lambda call: (
            Say("Down.", status=400) if call.last == ("tool", "Done: found A1") else obey(call)
        )
    )
    await chat.say(do(use("clerk", input=do(use("look", job=job, order="A1")))), fails=True)
    model.reset()
    assert await chat.run() == ["Done: Done: found A1"]
    assert (len(marks(job)), len(model.calls)) == (1, 1)


class Event(BaseModel):
    name: str
    guests: list[str]


async def test_typed_output_is_returned_and_not_streamed(model):
    model.reset(['{"name": "tea", "guests": ["Ann"]}'])
    chat = Chat(host(agent("Calendar", output_type=Event)))
    assert await chat.say("tea with Ann") == [Event(name="tea", guests=["Ann"])]
    assert [json.loads(delta) for delta in chat.deltas] == [{"name": "tea", "guests": ["Ann"]}]


async def test_the_context_is_deps_and_is_never_stored(model, job):
    @dataclass
    class Bank:
        secret: str
        limit: int

    async def over_limit(context: RunContextWrapper[Bank], arguments, call_id) -> bool:
        return arguments["amount"] > context.context.limit

    def instructions(context: RunContextWrapper[Bank], agent) -> str:
        return f"The limit is {context.context.limit}."

    teller = Agent[Bank](
        name="Teller",
        model="script",
        instructions=instructions,
        tools=[function_tool(pay, needs_approval=over_limit)],
    )
    chat = Chat(host(teller), deps=Bank("hunter2", 10))
    await chat.say(do(use("pay", job=job, amount=5), use("pay", job=job, amount=50)))
    assert b"hunter2" not in chat.stored
    assert await chat.answer(True) == ["Done: paid 5 | paid 50"]
    assert {call.instructions for call in model.calls} == {"The limit is 10."}


async def test_what_a_guardrail_refuses_never_reaches_the_client(model):
    judge = agent("Judge")

    @agents.output_guardrail
    async def no_secrets(context, agent, output):
        verdict = await Runner.run(judge, output)
        return GuardrailFunctionOutput(None, "secret" in verdict.final_output)

    chat = Chat(host(agent("Guarded", output_guardrails=[no_secrets])))
    assert await chat.say("hello") == ["Heard: hello"]
    assert len(chat.of(UsageEvent)) == 2
    assert await chat.say("a secret") == chat.deltas == ["The guardrail no_secrets refused this."]
    assert await chat.say("bye") == ["Heard: hello | bye"]


async def test_a_chat_completions_model_whose_tool_gives_the_answer(model, job):
    completions = agents.OpenAIChatCompletionsModel("script", AsyncOpenAI())
    clerk = agent(
        "Clerk",
        model=completions,
        tools=[function_tool(look)],
        tool_use_behavior="stop_on_first_tool",
    )
    chat = Chat(host(clerk))
    assert await chat.say("hi there") == ["Heard: hi there"]
    assert await chat.say(do(use("look", job=job, order="A1"))) == ["found A1"]
    assert len(model.calls) == 2


async def test_deps_reach_an_agent_as_a_tool_after_a_pause_and_are_not_stored(model):
    @function_tool(needs_approval=True)
    def reveal(context: RunContextWrapper[dict]) -> int:
        return len(context.context["secret"])

    inner = agent("Vault", tools=[reveal]).as_tool("vault", "Reveals.")
    chat = Chat(host(agent("Boss", tools=[inner])), deps={"secret": "hunter2"})
    await chat.say(do(use("vault", input=do(use("reveal")))))
    assert b"hunter2" not in chat.stored
    assert await chat.answer(True) == ["Done: Done: 7"]


class Booking(BaseModel):
    flight: str | None = None
    seats: list[str] = []


async def test_with_no_deps_each_conversation_has_a_context_of_its_own(model):
    @function_tool(needs_approval=True)
    def book(ctx: RunContextWrapper[Booking], seat: str) -> str:
        ctx.context.seats.append(seat)
        return f"{ctx.context.flight} {ctx.context.seats}"

    def pick_flight(ctx):
        ctx.context.flight = "F1"

    to_seats = agents.handoff(agent("seats", tools=[book]), on_handoff=pick_flight)
    desk = host(Agent[Booking](name="desk", model="script", handoffs=[to_seats]))
    for chat in (Chat(desk), Chat(desk)):
        model.reset([calls("transfer_to_seats"), calls("book", seat="1A"), Say("No.", status=400)])
        await chat.say("a seat, please")
        await chat.answer(True, fails=True)
        model.reset(["Booked."])
        await chat.run()
        model.reset()
        await chat.say(do(use("book", seat="2B")))
        assert await chat.answer(True) == ["Done: F1 ['1A', '2B']"]


async def test_an_mcp_server_is_connected_on_first_use(model):
    command = {"command": sys.executable, "args": [CALCULATOR]}
    server = MCPServerStdio(command, require_approval="always", client_session_timeout_seconds=60)
    clerk = host(agent("clerk", mcp_servers=[server]))
    chats = [Chat(clerk), Chat(clerk)]
    try:
        await asyncio.gather(*(chat.say(do(use("add", a=1, b=2))) for chat in chats))
        assert ["3" in (await chat.answer(True))[0] for chat in chats] == [True, True]
    finally:
        await clerk._setup.adapter._mcp._manager.cleanup_all()


async def test_a_model_of_ones_own_need_not_stream(model):
    class Whole(agents.OpenAIResponsesModel):
        def stream_response(self, *given, **named):
            raise NotImplementedError

    chat = Chat(host(agent("clerk", model=Whole("script", AsyncOpenAI()))))
    assert await chat.say("hi") == ["Heard: hi"]
    assert [event.usage.input_tokens for event in chat.of(UsageEvent)] == [11]


async def test_a_tool_may_be_a_callable_object(model):
    class Doubler:
        def __call__(self, n: int) -> int:
            return 2 * n

    clerk = agent("clerk", tools=[function_tool(Doubler(), name_override="double")])
    assert await Chat(host(clerk)).say(do(use("double", n=2))) == ["Done: 4"]
