"""Programs in the styles that the documentation of pydantic-ai teaches."""

from dataclasses import dataclass

import pydantic_ai as ai
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    FunctionToolset,
    ModelRetry,
    RunContext,
)
from pydantic_ai.models.function import FunctionModel

from rejoinder.engine import UsageEvent
from rejoinder.orchestrations import host
from tests.support.model_server import Say, calls

from .apps.effects import look, marks, pay
from .chat import Chat, on_one_loop
from .model import do, obey, use

pytestmark = on_one_loop

MODEL = "openai-chat:script"


class Advice(BaseModel):
    text: str
    risk: int


async def test_typed_output_with_deps_prompts_a_validator_and_an_approval(model, job):
    @dataclass
    class Customer:
        name: str

    agent = Agent(
        MODEL, name="bank", deps_type=Customer, output_type=Advice, system_prompt="You are a bank."
    )
    agent.tool_plain(requires_approval=True)(pay)

    @agent.instructions
    def greet(ctx: RunContext[Customer]) -> str:
        return f"The customer is {ctx.deps.name}."

    @agent.output_validator
    def bounded(advice: Advice) -> Advice:
        if advice.risk > 10:
            raise ModelRetry("The risk is at most 10.")
        return advice

    results = [calls("final_result", text="Paid.", risk=risk) for risk in (11, 1, 2)]
    model.reset([calls("pay", job=job, amount=5), *results])
    chat = Chat(host(agent), deps=Customer("Ann"))
    await chat.say("pay 5")
    assert await chat.answer(True) == [Advice(text="Paid.", risk=1)]
    assert await chat.say("again") == [Advice(text="Paid.", risk=2)]
    assert {call.instructions for call in model.calls} == {"You are a bank.\nThe customer is Ann."}


async def test_a_tool_asks_for_approval_only_sometimes(model, job):
    agent = Agent(
        "openai-responses:script", name="teller", output_type=[str, ai.DeferredToolRequests]
    )

    @agent.tool
    def transfer(ctx: RunContext, amount: int) -> str:
        if amount > 10 and not ctx.tool_call_approved:
            raise ApprovalRequired
        return pay(job, amount)

    chat = Chat(host(agent))
    await chat.say(do([use("transfer", amount=5), use("transfer", amount=50)]))
    assert chat.asked == [("tool_approval", {"tool": "transfer", "arguments": {"amount": 50}})]
    assert await chat.answer(True) == ["Done: paid 5 | paid 50"]
    assert len(chat.deltas) > 1
    assert len(marks(job)) == 2


async def test_a_deferred_call_is_answered_from_outside(model):
    agent = Agent(MODEL, name="oracle")

    @agent.tool_plain
    def compute(question: str) -> str:
        raise CallDeferred

    chat = Chat(host(agent))
    await chat.say(do(use("compute", question="life")))
    assert chat.pending[0].request.name == "compute"
    assert await chat.answer("42") == ["Done: 42"]


async def test_a_delegate_and_a_retried_tool_are_not_repeated_by_a_resume(model, job):
    clerk, boss, tries = Agent(MODEL, name="clerk", tools=[look]), Agent(MODEL, name="boss"), []

    @boss.tool_plain
    def check() -> str:
        tries.append(1)
        raise ModelRetry("Ask the clerk.")

    @boss.tool
    async def delegate(ctx: RunContext, task: str) -> str:
        return (await clerk.run(task, usage=ctx.usage)).output

    model.reset(
        lambda call: Say("Down.", status=400) if call.last == ("tool", "found A1") else obey(call)
    )
    chat = Chat(host(boss))
    await chat.say(
        do(use("check"), use("delegate", task=do(use("look", job=job, order="A1")))), fails=True
    )
    model.reset()
    [reply] = await chat.run()
    assert "Ask the clerk." in reply
    assert reply.endswith("Done: found A1")
    assert (len(tries), len(marks(job)), len(model.calls), len(chat.of(UsageEvent))) == (1, 1, 2, 2)


async def test_output_may_be_one_of_several_types_or_made_by_a_function(model):
    def shout(text: str) -> str:
        return text.upper()

    chat = Chat(host(Agent(MODEL, name="mixed", output_type=[Advice, ai.TextOutput(shout)])))
    model.reset([calls("final_result", text="Save.", risk=1), "no advice"])
    assert await chat.say("advise") == [Advice(text="Save.", risk=1)]
    assert await chat.say("again") == chat.deltas == ["NO ADVICE"]


async def test_a_model_that_cannot_stream_and_native_output(model):
    def reply(messages, info):
        return ai.ModelResponse([ai.TextPart(f"{len(messages)} so far")])

    assert await Chat(host(Agent(FunctionModel(reply), name="plain"))).say("hi") == ["1 so far"]
    model.reset(['{"text": "Save.", "risk": 1}'])
    prompted = Agent(MODEL, name="prompted", output_type=ai.PromptedOutput(Advice))
    assert await Chat(host(prompted)).say("advise") == [Advice(text="Save.", risk=1)]


async def test_with_no_deps_their_defaults_serve_a_toolset_that_needs_approval(model):
    @dataclass
    class Shop:
        name: str = "the corner shop"

    def where(ctx: RunContext[Shop]) -> str:
        return ctx.deps.name

    toolset = FunctionToolset([where]).approval_required().prefixed("shop")
    chat = Chat(host(Agent("openai-chat:script", deps_type=Shop, toolsets=[toolset])))
    await chat.say(do(use("shop_where")))
    assert await chat.answer(True) == ["Done: the corner shop"]
