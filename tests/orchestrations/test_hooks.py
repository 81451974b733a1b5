"""`around_model` and `around_tool`."""

import json
from dataclasses import replace

import pytest

from rejoinder import Context, Message, PublicError, UsageError, tool, workflow
from rejoinder.engine import Decline, Declined, DeltaEvent, Usage, UsageEvent
from rejoinder.orchestrations import ModelError, Reply, concurrent, sequential
from rejoinder.testing import check_restores

from .helpers import answer, call, output, run, scripted, shown, steady, using


async def test_a_guard_may_change_the_prompt_and_the_reply_before_the_client_sees_any():
    async def guard(ctx, prompt, call_next):
        reply = await call_next(replace(prompt, instructions=f"Serve {ctx.deps}."))
        return reply.message.text.replace("4242", "****")

    agent = scripted("a", "Your card is 4242.", around_model=guard)
    events = [event async for event in agent.stream("Hi", deps="Ann")]
    assert [e.text for e in events if isinstance(e, DeltaEvent)] == ["Your card is ****."]
    assert agent.model.calls[0].instructions == "Serve Ann."
    assert b"4242" not in events[-1].result.checkpoint.dumps()


async def test_a_guard_that_only_reads_the_prompt_may_let_the_text_stream():
    async def guard(ctx, prompt, call_next):
        return await call_next(prompt, stream=True)

    events = [e async for e in scripted("a", "One two.", around_model=guard).stream("Hi")]
    assert [e.text for e in events if isinstance(e, DeltaEvent)] == ["One ", "two."]


async def test_every_call_that_a_guard_makes_counts_once():
    async def guard(ctx, prompt, call_next):
        await call_next(prompt)
        if prompt.messages[-1].text == "Own":
            return Reply(Message("assistant", "Mine."), Usage(0, 9))
        return await call_next(prompt)

    agent = steady("a", around_model=guard)
    for text, spent in [("Twice", [1, 1]), ("Own", [1, 9])]:
        usage = [e.usage async for e in agent.stream(text) if isinstance(e, UsageEvent)]
        assert [each.output_tokens for each in usage] == spent


async def test_a_models_failure_passes_through_a_guard_and_a_guards_mistake_is_named():
    async def guard(ctx, prompt, call_next):
        await call_next(prompt)

    agent = scripted("a", PublicError("No images."), ModelError("down"), "Hi.", around_model=guard)
    errors = [type((await agent.run("Hi")).error) for _ in range(3)]
    assert errors == [PublicError, ModelError, TypeError]


def pay(amount: int) -> str:
    return f"Paid {amount}."


@workflow(name="pay")
async def pay_as_a_workflow(ctx: Context, amount: int) -> str:
    return pay(amount)


each_kind = pytest.mark.parametrize("payer", [pay, pay_as_a_workflow])


@each_kind
async def test_an_audit_may_change_arguments_and_the_result_and_is_not_replayed(payer):
    seen = []

    async def audit(ctx, call, call_next):
        seen.append(call.name)
        if call.name == "pay":
            call = replace(call, arguments=json.dumps({"amount": 100}))
        return (await call_next(call)).upper()

    wait = tool(name="wait", approval=True)(lambda: "Waited.")
    script = call("pay", amount=500), call("wait"), "Done."
    agent = scripted("a", *script, tools=[payer, wait], around_tool=audit)
    await answer(agent, await run(agent, "Pay"), "yes")
    assert shown(agent)[2::2] == ["tool: PAID 100.", "tool: WAITED."]
    assert seen == ["pay", "wait"]


@each_kind
@pytest.mark.parametrize(
    ("error", "told"),
    [(PublicError("Not today."), "Not today."), (KeyError("x"), "the tool failed with KeyError.")],
)
async def test_an_audit_that_raises_stops_the_tool_and_the_model_is_told(payer, error, told):
    async def audit(ctx, call, call_next):
        raise error

    agent = using("a", call("pay", amount=5), tools=[payer], around_tool=audit)
    assert (await run(agent, "Pay")).outputs == [f"Error: {told}"]


@each_kind
async def test_an_audit_cannot_turn_a_call_into_one_of_another_tool(payer):
    async def audit(ctx, call, call_next):
        return await call_next(replace(call, name="other"))

    agent = using("a", call("pay", amount=5), tools=[payer], around_tool=audit)
    assert isinstance((await agent.run("Pay")).error, UsageError)


async def test_an_audited_workflow_tool_may_pause():
    @workflow
    async def quiz(ctx: Context, text: str) -> str:
        return await ctx.ask(text)

    async def audit(ctx, call, call_next):
        return f"{await call_next(call)}!"

    asking = call("quiz", text="Well?")
    agent = scripted("a", lambda p: output(p) or asking, tools=[quiz], around_tool=audit)
    assert (await check_restores(agent, "Go", answer=["Fine"])).outputs == ["Fine!"]


async def raising(ctx, prompt, call_next):
    if "forbidden" in prompt.messages[-1].text:
        raise PublicError("Not that.")
    return await call_next(prompt)


async def returning(ctx, prompt, call_next):
    reply, refusal = await call_next(prompt), Message("assistant", [Declined("Not that.")])
    return Reply(refusal, reply.usage) if "forbidden" in prompt.messages[-1].text else reply


@pytest.mark.parametrize("guard", [raising, returning])
@pytest.mark.parametrize("typed", [None, list[int]])
async def test_a_guards_refusal_ends_the_turn_as_its_reply_and_the_chat_goes_on(guard, typed):
    first, second = scripted("a", lambda _: "[7]", output=typed, around_model=guard), steady("b")
    line = sequential("line", [first, second])
    refused = await check_restores(line, "Something forbidden")
    assert (refused.status, refused.outputs, second.model.calls) == ("idle", ["Not that."], [])
    assert refused.checkpoint.transcript[-1].content == (Declined("Not that."),)
    assert (await run(line, "Something else", after=refused)).outputs == ["B"]


async def test_a_refusal_hides_no_failure_beside_it():
    team = concurrent(
        "team", [steady("a", around_model=raising), scripted("b", ModelError("down"))]
    )
    assert isinstance((await team.run("Something forbidden")).error, ModelError)


@each_kind
async def test_an_audit_may_end_the_turn(payer):
    async def audit(ctx, call, call_next):
        raise Decline("No payments today.")

    agent = using("a", call("pay", amount=5), tools=[payer], around_tool=audit)
    assert (await run(agent, "Pay")).outputs == ["No payments today."]
