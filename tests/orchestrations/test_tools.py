"""Function and workflow tools, and their approvals."""

import asyncio
import functools
import itertools
import json
import threading
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from rejoinder import Context, InvalidAnswer, PublicError, WorkflowChanged, step_key, workflow
from rejoinder.engine import File, Image, Message, NoteEvent, ToolCall, ToolResult
from rejoinder.orchestrations import tool

from .helpers import answer, call, kinds, output, run, scripted, shown, steady, using


class Parcel(BaseModel):
    kilos: int


@pytest.fixture
def paid():
    return []


@pytest.fixture
def payer(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    def make(amount=500, **options):
        return using("a", call("pay", amount=amount), tools=[tool(**options)(pay)])

    return make


async def test_a_tool_is_described_by_its_annotations_and_docstring():
    @tool
    def ship(ctx: Context, parcel: Parcel, day: date, json: Literal["a", "b"] = "a") -> dict:
        """Send a parcel.

        Args:
            parcel: What to send,
                well wrapped.
            day (date): When.
        """
        return {"kilos": parcel.kilos, "day": day, "by": ctx.deps, "key": bool(step_key())}

    agent = using("a", call("ship", parcel={"kilos": 2}, day="2030-01-02"), tools=[ship])
    result = await run(agent, "Go", deps="van")
    assert result.outputs == ['{"kilos":2,"day":"2030-01-02","by":"van","key":true}']
    (spec,) = agent.model.calls[0].tools
    assert (spec.name, spec.description) == ("ship", "Send a parcel.")
    assert spec.parameters["required"] == ["parcel", "day"]
    assert spec.parameters["properties"]["parcel"]["description"] == "What to send, well wrapped."
    assert spec.parameters["properties"]["json"]["enum"] == ["a", "b"]


def test_a_tool_is_still_its_function():
    assert tool(name="double")(lambda n: 2 * n)(4) == 8


def test_a_tool_that_cannot_work_is_refused():
    def live(lock: threading.Thread): ...

    with pytest.raises(TypeError, match=r"ctx\.deps"):
        tool(live)
    with pytest.raises(ValueError, match="name="):
        tool(lambda: 1)
    with pytest.raises(ValueError, match="approval=True"):
        tool(name="pay", to="manager")(lambda: 1)


async def test_parallel_calls_run_at_once():
    everyone = threading.Barrier(12, timeout=20)

    def meet(n: int) -> int:
        everyone.wait()
        return n

    agent = using("a", [call("meet", n=n) for n in range(12)], tools=[meet])
    await run(agent, "Go")
    assert shown(agent)[2:] == [f"tool: {n}" for n in range(12)]


@pytest.mark.parametrize(
    ("attempt", "told"),
    [
        (call("divide", by="x"), "by: Input should be a valid integer"),
        (call("divide", by=1, extra=2), "extra: Extra inputs"),
        (ToolCall("1", "divide", '{"by": '), "Invalid JSON"),
        (ToolCall("1", "divide", "[1]"), "should be an object"),
        (call("divde"), "The tools are: divide."),
        (call("divide", by=0), "failed with ZeroDivisionError."),
    ],
)
async def test_a_bad_call_goes_back_to_the_model(attempt, told):
    def divide(by: int) -> float:
        return 1 / by

    agent = scripted("a", attempt, call("divide", by=2), "Half.", tools=[divide])
    assert (await run(agent, "Go")).outputs == ["Half."]
    assert told in shown(agent)[2]


@pytest.mark.parametrize("yes", [True, "yes", " Approve ", {"approved": True}])
async def test_an_approved_tool_runs_with_the_arguments_that_were_shown(payer, paid, yes):
    paused = await run(payer("500", approval=True, to="manager"), "Pay")
    (pending,) = paused.pending
    assert (pending.request.arguments, pending.to, paid) == ({"amount": 500}, "manager", [])
    assert (await answer(payer(9999, approval=True), paused, yes)).outputs == ["Paid."]
    assert paid == [500]


@pytest.mark.parametrize(
    ("no", "told"), [("no", "no reason"), ({"approved": False, "reason": "Too much."}, "Too much.")]
)
async def test_a_denial_goes_back_to_the_model(payer, paid, no, told):
    agent = payer(approval=True)
    (said,) = (await answer(agent, await run(agent, "Pay"), no)).outputs
    assert said.startswith("Declined") and told in said and not paid


@pytest.mark.parametrize("unclear", ["maybe", "", 1, {}, {"approved": True, "arguments": {}}])
async def test_an_unclear_approval_is_refused(payer, paid, unclear):
    agent = payer(approval=True)
    with pytest.raises(InvalidAnswer):
        await answer(agent, await run(agent, "Pay"), unclear)
    assert not paid


async def test_a_withdrawn_approval_declines(payer, paid):
    agent = payer(approval=True)
    paused = await run(agent, "Pay")
    (said,) = (await run(agent, after=paused, withdraw=[paused.pending[0].id])).outputs
    assert "withdrawn" in said and not paid


async def test_an_approval_that_times_out_declines(payer, paid):
    told = []
    agent = payer(approval=True, timeout=0, notify=lambda *news: told.append(news))
    paused = await run(agent, "Pay")
    assert told == [(paused.pending[0].request, paused.pending[0].id)]
    (said,) = (await run(agent, after=paused)).outputs
    assert "in time" in said and not paid


async def test_a_predicate_chooses_which_calls_wait(payer, paid):
    def large(arguments):
        return arguments["amount"] > 100

    assert kinds(await run(payer(101, approval=large), "Pay")) == ["tool_approval"]
    assert kinds(await run(payer(100, approval=large), "Pay")) == []
    assert (await payer(7, approval=lambda arguments: arguments["typo"]).run("Pay")).error
    assert paid == [100]


async def test_identical_calls_are_approved_apart_and_a_bad_batch_spends_nothing(paid):
    pay = tool(name="pay", approval=True)(lambda: paid.append(1))
    agent = using("a", [call("pay"), call("pay")], tools=[pay])
    paused = await run(agent, "Pay")
    first, second = (pending.id for pending in paused.pending)
    with pytest.raises(InvalidAnswer):
        await run(agent, after=paused, answers={first: "yes", second: "perhaps"})
    half = await run(agent, after=paused, answers={second: "yes"})
    assert ([pending.id for pending in half.pending], paid) == ([first], [1])
    await answer(agent, half, "no")
    assert [line[:10] for line in shown(agent)[2:]] == ["tool: Decl", "tool: null"]


async def test_editing_an_agent_strands_no_paused_run(paid):
    helper = steady("helper")
    look = tool(name="look")(lambda: "Seen.")
    pay = tool(name="pay", approval=True)(lambda: paid.append(1))
    script = [call("look"), call("helper", input="Help")], call("pay")
    paused = await run(scripted("a", *script, tools=[look, helper, pay], instructions="Old"), "Go")

    free = tool(name="pay")(lambda: paid.append(2))
    edited = scripted("a", "Done.", tools=[free], instructions="New", history=3, max_rounds=2)
    assert (await answer(edited, paused, "yes")).outputs == ["Done."]
    assert (edited.model.calls[0].instructions, paid) == ("New", [2])

    bare = scripted("a", output)
    assert "no longer available" in (await answer(bare, paused, "yes")).outputs[0]


@workflow
async def weigh(ctx: Context, parcel: Parcel) -> int:
    """Price a parcel."""
    await ctx.say("Weighing.")
    return parcel.kilos * await ctx.ask("Price per kilo?", int)


async def test_a_workflow_tool_may_pause_and_only_its_result_is_seen():
    agent = using("a", call("weigh", parcel={"kilos": 3}), tools=[weigh.as_tool(approval=True)])
    asked = await answer(agent, await run(agent, "Go"), "yes")
    assert (asked.pending[0].path, asked.outputs) == ("a/weigh", [])
    assert (await answer(agent, asked, 5)).outputs == ["15"]
    assert shown(agent) == ["user: Go", "assistant: weigh()", "tool: 15"]
    assert agent.model.calls[0].tools[0].description == "Price a parcel."


async def test_removing_a_tool_that_is_paused_inside_is_refused():
    @workflow
    async def quiz(ctx: Context, text: str) -> str:
        return await ctx.ask(text)

    paused = await run(using("a", call("quiz", text="Well?"), tools=[quiz]), "Go")
    with pytest.raises(WorkflowChanged):
        await answer(steady("a"), paused, "Yes")


async def test_a_workflow_tool_that_fails_is_an_error_for_the_model_after_a_restore_too():
    @workflow
    async def broken(ctx: Context) -> str:
        raise PublicError("Out of order.")

    wait = tool(name="wait", approval=True)(lambda: "")
    agent = scripted("a", call("broken"), call("wait"), "Sorry.", tools=[broken, wait])
    await answer(agent, await run(agent, "Go"), "yes")
    assert shown(agent)[2] == "tool: Error: Out of order."


async def test_an_agent_as_a_tool_sees_only_its_own_task():
    look = tool(name="look", approval=True)(lambda: "Seen.")
    inner = using("inner", call("look"), tools=[look])
    outer = using("outer", [call("inner", input=task) for task in "xy"], tools=[inner])
    result = await run(outer, "Secret", options={"instructions": "From the client."})
    for pending in result.pending:
        result = await run(outer, after=result, answers={pending.id: True})
    assert shown(inner) == ["user: y", "assistant: look()", "tool: Seen."]
    assert inner.model.calls[0].instructions == ""
    assert shown(outer) == ["user: Secret", "assistant: inner() inner()", *["tool: Seen."] * 2]


async def test_an_approved_call_keeps_the_defaults_that_were_shown(paid):
    def payer(default):
        @tool(approval=True)
        def pay(order: str, amount: int = default) -> None:
            paid.append((order, amount))

        return using("a", call("pay", order="A17"), tools=[pay])

    paused = await run(payer(10), "Pay")
    assert paused.pending[0].request.arguments == {"order": "A17", "amount": 10}
    await answer(payer(1000), paused, "yes")
    assert paid == [("A17", 10)]


class Line(BaseModel):
    cents: int
    serial: int = Field(default_factory=itertools.count().__next__)

    @field_validator("cents")
    @classmethod
    def _from_euros(cls, euros):
        return euros * 100


async def test_a_generated_default_is_the_one_that_was_approved(paid):
    @tool(approval=True)
    def pay(lines: list[Line]) -> None:
        paid.extend(line.model_dump() for line in lines)

    agent = using("a", call("pay", lines=[{"cents": 1}, {"cents": 2}]), tools=[pay])
    paused = await run(agent, "Pay")
    await answer(agent, paused, "yes")
    assert paid == paused.pending[0].request.arguments["lines"]
    assert [line["cents"] for line in paid] == [100, 200]


class Ticket(BaseModel):
    serial: int = Field(default_factory=itertools.count().__next__)


async def test_a_workflow_tool_whose_input_has_a_generated_default_resumes():
    @workflow
    async def file(ctx: Context, ticket: Ticket) -> str:
        return f"{ticket.serial} {await ctx.ask(str(ticket.serial))}"

    agent = using("a", call("file", ticket={}), tools=[file])
    paused = await run(agent, "File it")
    assert (await answer(agent, paused, "ok")).outputs == [f"{paused.pending[0].prompt} ok"]


@pytest.mark.parametrize("amount", ["NaN", '"nan"', "-Infinity"])
async def test_a_number_that_is_none_does_not_slip_past_a_predicate(paid, amount):
    @tool(approval=lambda arguments: arguments["amount"] > 100)
    def pay(amount: float) -> None:
        paid.append(amount)

    agent = using("a", ToolCall("1", "pay", f'{{"amount": {amount}}}'), tools=[pay])
    assert "finite" in (await run(agent, "Pay")).outputs[0]
    assert not paid


def look_up(ctx, order: int, limit: int = Field(5, gt=0, description="How many.")) -> "Unknown":  # noqa: F821
    return [order, limit, ctx.deps]


class Finder:
    def __call__(self, ctx: Context | None, order: int, limit: int = 5):
        return look_up(ctx, order, limit)


@pytest.mark.parametrize("fn", [look_up, functools.cache(look_up), tool(look_up), Finder()])
async def test_a_tools_types_are_read_however_it_is_wrapped(fn):
    agent = using("a", call("find", order="17"), tools=[tool(name="find")(fn)])
    assert (await run(agent, "Find", deps="db")).outputs == ['[17,5,"db"]']
    properties = agent.model.calls[0].tools[0].parameters["properties"]
    assert {name: schema["type"] for name, schema in properties.items()} == {
        "order": "integer",
        "limit": "integer",
    }


def test_a_mistaken_tool_is_refused_with_the_way_out():
    async def pages():
        yield "one"

    def unresolved(order: "Unknown"): ...  # noqa: F821

    with pytest.raises(TypeError, match="whole result"):
        tool(pages)
    with pytest.raises(TypeError, match="Unknown"):
        tool(unresolved)
    with pytest.raises(TypeError, match="to="):
        tool(approval="manager")(look_up)
    with pytest.raises(TypeError, match="as_tool"):
        tool(approval=True)(steady("inner"))


async def test_a_tool_returns_images_and_files():
    image, report = Image("data:image/png;base64,AA"), File("AA", filename="a.pdf")
    tools = [tool(name="one")(lambda: image), tool(name="many")(lambda: ["See", report, {"n": 1}])]
    agent = scripted("a", [call("one"), call("many")], "Seen.", "Again.", tools=tools)
    await run(agent, "More", after=await run(agent, "Look"))
    results = [m.content for m in agent.model.calls[-1].messages if m.role == "tool"]
    assert [(result.output, rest) for result, *rest in results] == [
        ("", [image]),
        ('See\n{"n":1}', [report]),
    ]


@pytest.mark.parametrize("trusted", [True, False])
async def test_an_image_in_a_foreign_tool_output_is_seen_only_if_the_client_is_trusted(trusted):
    image = Image("data:image/png;base64,AA")
    agent = steady("a", trust_client=trusted)
    history = [
        Message("assistant", [ToolCall("1", "look", "{}")]),
        Message("tool", [ToolResult("1", "seen"), image]),
        Message("user", "And?"),
    ]
    await run(agent, history)
    assert any(image in m.content for m in agent.model.calls[0].messages) == trusted


async def test_only_an_error_raised_for_the_model_reaches_it_in_words(caplog):
    def connect(public: bool) -> str:
        raise PublicError("No such order.") if public else OSError("The password is hunter2.")

    calls = [call("connect", public=True), call("connect", public=False)]
    agent = scripted("a", calls, "Sorry.", tools=[connect])
    result = await run(agent, "Go")
    told = ["tool: Error: No such order.", "tool: Error: the tool failed with OSError."]
    assert shown(agent)[2:] == told
    assert b"hunter2" not in result.checkpoint.dumps()
    assert "hunter2" in caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        json.dumps(json.dumps({"parcel": {"kilos": 2}, "note": "[1]"})),
        json.dumps({"parcel": '{"kilos": 2}', "note": "[1]"}),
        '```json\n{"parcel": {"kilos": 2}, "note": "[1]"}\n```',
    ],
)
async def test_arguments_that_were_encoded_twice_are_read_and_text_stays_text(arguments):
    def ship(parcel: Parcel | None, note: str | list[int]) -> list:
        return [parcel.kilos, note]

    agent = using("a", ToolCall("1", "ship", arguments), tools=[ship])
    assert (await run(agent, "Go")).outputs == ['[2,"[1]"]']


@pytest.mark.parametrize("arguments", ["", " ", "null", '""', '"{}"'])
async def test_no_arguments_may_be_spelled_in_several_ways(arguments):
    agent = using("a", ToolCall("1", "look", arguments), tools=[tool(name="look")(lambda: "Seen.")])
    assert (await run(agent, "Go")).outputs == ["Seen."]


async def test_a_huge_result_is_stored_abridged_and_says_so():
    dump = tool(name="dump")(lambda: "start" + "x" * 5_000_000 + "end")
    agent = scripted("a", call("dump"), "Read.", tools=[dump])
    await run(agent, "Go")
    told = output(agent.model.calls[-1])
    assert told.startswith("start") and told.endswith("end") and len(told) < 4_000_100
    assert "1,000,008 characters are left out" in told


@pytest.mark.filterwarnings("error")
async def test_a_tool_may_send_notes_whether_it_is_sync_or_async():
    def search(ctx: Context[str]) -> None:
        ctx.note(f"Searching {ctx.deps}.")

    async def read(ctx: Context) -> None:
        await ctx.note("Reading.")

    agent = scripted("a", call("search"), call("read"), "Done.", tools=[search, read])
    events = [event async for event in agent.stream("Go", deps="the shop")]
    assert [e.text for e in events if isinstance(e, NoteEvent)] == [
        "Searching the shop.",
        "Reading.",
    ]
    assert events[-1].result.outputs == ["Done."]


async def test_a_cancelled_sync_tool_does_not_overlap_its_resume():
    stop, release, inside = asyncio.Event(), threading.Event(), []
    loop = asyncio.get_running_loop()

    def slow() -> int:
        inside.append(1)
        together = len(inside)
        loop.call_soon_threadsafe(stop.set)
        release.wait(30)
        inside.pop()
        return together

    agent = using("a", call("slow"), tools=[slow])
    cancelled = await agent.run("Go", cancel=stop)
    loop.call_later(0.1, release.set)
    assert (await run(agent, after=cancelled)).outputs == ["1"]
