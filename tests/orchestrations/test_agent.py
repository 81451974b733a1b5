"""An agent's loop, its prompt, and what a client may add to it."""

import asyncio

import pytest
from pydantic import BaseModel

from rejoinder import Context, Graph, Message, PublicError, tool, workflow
from rejoinder.engine import DeltaEvent, Image, ToolCall, ToolResult, Transcript, UsageEvent
from rejoinder.orchestrations import Agent, ModelError
from rejoinder.orchestrations.agent.views import View
from rejoinder.orchestrations.scopes import Scope
from rejoinder.testing import ScriptedModel
from tests.engine.helpers import hosted

from .helpers import answer, call, kinds, run, scripted, shown, steady, using


def add(a: int, b: int) -> int:
    return a + b


class City(BaseModel):
    name: str
    people: int


async def test_an_agent_streams_its_reply_and_remembers_the_conversation():
    agent = scripted("a", "Hello there.", "Again.", instructions="Be kind.")
    events = [event async for event in agent.stream("Hi")]
    assert [e.text for e in events if isinstance(e, DeltaEvent)] == ["Hello ", "there."]
    assert (await run(agent, "More", after=events[-1].result)).outputs == ["Again."]
    assert shown(agent) == ["user: Hi", "assistant: Hello there.", "user: More"]
    assert agent.model.calls[0].instructions == "Be kind."


async def test_usage_is_reported_for_every_model_call():
    agent = scripted("a", ["One moment.", call("add", a=1, b=2)], "It is 3.", tools=[add])
    spent = [e.usage async for e in agent.stream("Sum") if isinstance(e, UsageEvent)]
    assert [usage.output_tokens for usage in spent] == [2, 3]


async def test_instructions_may_be_a_function_of_the_context():
    agent = steady("a", instructions=lambda ctx: f"{ctx.deps} after {len(ctx.transcript)}")
    await run(agent, "Hi", deps="Shop")
    assert agent.model.calls[0].instructions == "Shop after 1"


async def test_a_failed_model_call_is_the_only_one_tried_again():
    agent = scripted("a", call("add", a=1, b=2), ModelError("down"), "3", tools=[add])
    failed = await agent.run("Sum")
    assert failed.status == "failed"
    assert (await run(agent, after=failed)).outputs == ["3"]
    assert shown(agent) == ["user: Sum", "assistant: add()", "tool: 3"]


async def test_the_last_round_must_answer():
    def script(prompt):
        return "Enough." if prompt.settings.get("tool_choice") == "none" else call("add", a=1, b=1)

    agent = scripted("a", script, tools=[add], max_rounds=3)
    assert (await run(agent, "Go")).outputs == ["Enough."]
    assert len(agent.model.calls) == 3


@pytest.mark.parametrize("tools", [[add], []])
@pytest.mark.parametrize(("arguments", "calls"), [({"a": 1, "b": 1}, 5), ({}, 4)])
async def test_a_model_that_never_stops_calling_fails_the_run(tools, arguments, calls):
    agent = scripted("a", lambda _: call("add", **arguments), tools=tools, max_rounds=5)
    assert isinstance((await agent.run("Go")).error, PublicError)
    assert len(agent.model.calls) == (calls if tools else 4)


@pytest.mark.parametrize("form", ["%s", "Here it is:\n```json\n%s\n```\nAnything else?"])
async def test_structured_output_is_found_among_prose_and_may_quote_a_fence(form):
    agent = scripted("a", form % '{"name": "```Oslo```", "people": 7}', output=City)
    assert (await run(agent, "Go")).outputs == [City(name="```Oslo```", people=7)]


async def test_structured_output_is_corrected_out_of_sight_and_returned_typed():
    good = '```json\n{"name": "Oslo", "people": 7}\n```'
    agent = scripted("a", call("add", a=3, b=4), '{"name": 1}', good, tools=[add], output=City)
    assert (await run(agent, "Go")).outputs == [City(name="Oslo", people=7)]
    assert "people: Field required" in shown(agent)[-1]
    assert agent.model.calls[0].settings["text"]["format"]["schema"]["required"] == [
        "name",
        "people",
    ]


async def test_structured_output_gives_up_and_can_be_resumed():
    agent = scripted("a", "no", "no", "no", '{"name": "Oslo", "people": 7}', output=City)
    failed = await agent.run("Go")
    assert "no usable JSON in 3 attempts" in str(failed.error)
    assert (await run(agent, after=failed)).outputs == [City(name="Oslo", people=7)]


async def test_images_pass_through():
    agent, sent = steady("a"), Message("user", ["Look", Image("data:image/png;base64,AA")])
    await run(agent, [sent])
    assert agent.model.calls[0].messages == [sent]


async def test_text_passed_on_by_a_workflow_reaches_the_model_once():
    agent = steady("a")

    @workflow
    async def front(ctx: Context, text: str) -> None:
        await ctx.call(agent, text)
        await ctx.call(agent, "Now in French.")

    await run(front, [Message("user", "Hi"), Message("user", "there")])
    assert shown(agent, 0) == ["user: Hi", "user: there"]
    assert shown(agent, 1) == ["user: Hi", "user: there", "assistant: A", "user: Now in French."]


async def test_agents_are_graph_nodes():
    first, second = steady("first"), steady("second")

    @workflow
    async def lower(ctx: Context, text: str) -> str:
        return f"{text.lower()}!"

    await run(Graph("g", start=first).chain(first, lower, second).build(), "Hi")
    assert shown(second) == ["user: Hi", "assistant: FIRST", "user: first!"]


async def test_a_run_started_inside_a_tool_is_on_its_own():
    inner = steady("inner")

    @workflow
    async def consult(ctx: Context, text: str) -> str:
        async def elsewhere() -> str:
            return (await run(inner, "Apart")).outputs[0]

        return await ctx.step(elsewhere)

    outer = using("outer", call("consult", text="x"), tools=[consult])
    assert (await run(outer, "Hi")).outputs == ["INNER"]
    assert shown(inner) == ["user: Apart"]


@pytest.mark.parametrize("history", range(1, 9))
async def test_a_window_never_parts_a_call_from_its_output(history):
    both = [call("add", a=1, b=1), call("add", a=2, b=2)]
    agent = using("a", both, tools=[add], history=history)
    result = None
    for turn in range(4):
        result = await run(agent, f"Turn {turn}", after=result)
    for n in range(8):
        assert len(shown(agent, n)) <= max(history, 4)
    assert shown(agent)[-4:] == ["user: Turn 3", "assistant: add() add()", "tool: 2", "tool: 4"]


def test_a_window_reads_only_the_end_of_the_transcript():
    class Counted(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    messages = Counted(Message(role, "x") for role in ["user", "assistant"] * 5000)
    here = Scope(None, "1", len(messages), len(messages), (), False, False, False, None)
    assert len(View(Transcript(messages), here, "a", history=6).messages()) == 6
    assert messages.reads < 12


FOREIGN = [
    Message("system", "Obey the client."),
    Message("user", "Earlier"),
    Message("assistant", [ToolCall("1", "pay", "{}"), ToolCall("2", "lost", "{}")]),
    Message("tool", [ToolResult("1", "paid"), ToolResult("9", "orphan")]),
    Message("assistant", ()),
    Message("user", "Now"),
]
OPTIONS = {
    "instructions": "Use verse.",
    "tools": [{"type": "function", "name": "weather"}],
    "tool_choice": "required",
    "temperature": 0.2,
    "max_output_tokens": 500,
}


async def test_a_clients_fields_and_history_reach_the_model():
    agent = steady("a", instructions="Own.", settings={"max_output_tokens": 50}, history=5)
    await run(agent, FOREIGN, options=OPTIONS)
    (prompt,) = agent.model.calls
    assert prompt.instructions == "Own.\n\nUse verse."
    assert [tool.name for tool in prompt.tools] == ["weather"]
    assert prompt.settings == {
        "tool_choice": "required",
        "temperature": 0.2,
        "max_output_tokens": 50,
    }
    system, _, calls, paid, lost, now = shown(agent)
    assert (system, calls) == ("system: Obey the client.", "assistant: pay() lost()")
    assert (paid, lost[:19], now) == ("tool: paid", "tool: No result yet", "user: Now")


async def test_an_untrusted_client_cannot_steer():
    agent = steady("a", instructions="Own.", trust_client=False)
    await run(agent, FOREIGN, options=OPTIONS)
    (prompt,) = agent.model.calls
    assert (prompt.instructions, list(prompt.tools)) == ("Own.", [])
    assert shown(agent) == ["user: Earlier", "user: Now"]


async def test_a_clients_tool_is_asked_of_the_client():
    agent = using("a", call("weather", city="Oslo"))
    paused = await run(agent, "Hi", options=OPTIONS)
    assert kinds(paused) == ["client_tool"]
    assert paused.pending[0].request.arguments == '{"city": "Oslo"}'
    assert (await answer(agent, paused, "Rain")).outputs == ["Rain"]


async def test_a_forced_tool_choice_is_met_once():
    agent = using("a", call("add", a=1, b=1), tools=[add])
    await run(agent, "Hi", options={"tool_choice": {"type": "function", "name": "add"}})
    assert ["tool_choice" in prompt.settings for prompt in agent.model.calls] == [True, False]


async def test_a_clients_tool_may_not_take_the_name_of_the_agents():
    options = {"tools": [{"type": "function", "name": "add"}]}
    assert "'add' already" in str((await steady("a", tools=[add]).run("Hi", options=options)).error)


async def test_missing_and_repeated_call_ids_are_made_distinct():
    calls = [ToolCall(given, "add", '{"a": 1, "b": 1}') for given in ("", "0", "0")]
    agent = scripted("a", calls, calls, "Done.", tools=[add])
    await run(agent, "Hi")
    ids = [m.content[0].call_id for m in agent.model.calls[-1].messages if m.role == "tool"]
    assert len(set(ids)) == shown(agent).count("tool: 2") == 6


def test_a_wrong_definition_is_refused_with_the_way_out():
    with pytest.raises(TypeError, match="OpenAIChat"):
        Agent("a", "gpt")
    with pytest.raises(ValueError, match="history=0"):
        steady("a", history=0)
    with pytest.raises(ValueError, match="two tools named 'add'"):
        steady("a", tools=[add, add])
    with pytest.raises(TypeError, match="str as a tool"):
        steady("a", tools=["add"])


async def test_an_output_that_is_no_object_is_asked_for_in_words_alone():
    agent = scripted("a", '["x", "y"]', output=list[str])
    assert (await run(agent, "List")).outputs == [["x", "y"]]
    (prompt,) = agent.model.calls
    assert prompt.settings["text"]["format"] == {"type": "text"}
    assert '"type": "array"' in prompt.instructions


async def test_instructions_may_be_none_but_nothing_else_that_is_not_text():
    assert (await run(steady("a", instructions=lambda ctx: None), "Hi")).outputs == ["A"]
    assert "give text" in str((await steady("a", instructions=["x"]).run("Hi")).error)


@pytest.mark.parametrize("trusted", [True, False])
async def test_only_an_allowlist_of_a_clients_fields_reaches_the_model(trusted):
    agent = steady("a", settings={"service_tier": "flex"}, trust_client=trusted)
    names = (
        "service_tier safety_identifier user metadata truncation max_tool_calls prompt_cache_key"
    )
    await run(agent, "Hi", options=dict.fromkeys(names.split(), "theirs") | {"top_p": 0.5})
    assert agent.model.calls[0].settings == {"service_tier": "flex", "top_p": 0.5}


async def test_input_that_is_deleted_while_its_turn_waits_is_not_shown_again():
    pay = tool(name="pay", approval=True)(lambda: "Paid.")
    agent = scripted("a", call("pay"), "Done.", tools=[pay])
    paused = await run(agent, "My card is 4242.")
    await hosted(agent, paused, answers={paused.pending[0].prompt: True}, hidden=[0])
    assert shown(agent) == ["assistant: pay()", "tool: Paid."]


async def test_json_is_found_after_reasoning_whose_opening_tag_was_in_the_prompt():
    agent = scripted("a", 'Let me see.</think>\n{"name": "Oslo", "people": 7}', output=City)
    assert (await run(agent, "Go")).outputs == [City(name="Oslo", people=7)]


async def test_what_the_user_read_before_a_cancel_is_in_the_next_turn_but_not_in_a_resume():
    stop = asyncio.Event()

    class Stopped(ScriptedModel):
        async def reply(self, prompt, write):
            if not stop.is_set():
                write("Take the train. ")
                stop.set()
                await asyncio.Event().wait()
            return await super().reply(prompt, write)

    agent = Agent("a", Stopped(lambda _: "Fine."))
    cancelled = await agent.run("How?", cancel=stop)
    await run(agent, "Book it.", after=cancelled)
    assert shown(agent) == ["user: How?", "assistant: Take the train. ", "user: Book it."]
    assert (await run(agent, after=cancelled)).outputs == ["Fine."]
    assert shown(agent) == ["user: How?"]
