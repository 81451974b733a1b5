"""Programs in the styles that Agent Framework's samples teach."""

import asyncio
import json
import threading
from dataclasses import dataclass
from enum import Enum
from typing import Literal, Never

import agent_framework as af
import pytest
from agent_framework import WorkflowBuilder, WorkflowContext, executor, handler, response_handler
from agent_framework import orchestrations as patterns
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from pydantic import BaseModel

from rejoinder import Checkpoint
from rejoinder.engine import (
    CallEvent,
    InvalidAnswer,
    NotStorable,
    UsageEvent,
    WorkflowChanged,
)
from rejoinder.orchestrations import host
from tests.support.model_server import calls

from .apps import agent_framework_cases as cases
from .apps.agent_framework_cases import agent, team_of
from .apps.effects import look, marks, pay
from .chat import Chat, on_one_loop
from .model import do, use

pytestmark = on_one_loop


def alone(start, **options):
    return WorkflowBuilder(name="alone", start_executor=start, **options).build()


def by_name(call):
    return f"{call.instructions.removeprefix('You are ').strip('.')} spoke"


def plan_and_finish(call):
    """A Magentic manager that has `reader` speak once."""
    asked = call.last[1]
    if "reader" in call.instructions:
        return "I have read it."
    if "is_request_satisfied" in asked:
        answers = {
            "is_request_satisfied": any("I have read it." in text for _, text in call.messages),
            "is_in_loop": False,
            "is_progress_being_made": True,
            "next_speaker": "reader",
            "instruction_or_question": "Read it.",
        }
        return json.dumps({key: {"reason": "", "answer": each} for key, each in answers.items()})
    if "pre-survey" in asked:
        return "Facts."
    if "final answer" in asked:
        return "The final answer."
    return "A shorter plan." if any("shorter" in text for _, text in call.messages) else "A plan."


# Sub-workflows and requests.


@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
async def test_parallel_requests_of_a_sub_workflow_may_be_answered_apart(order):
    chat = Chat(host(cases.nested))
    await chat.say("go")
    assert chat.asked == [("Number", {"name": "a"}), ("Number", {"name": "b"})]
    ids = {each.request.name: each.id for each in chat.pending}
    await chat.run(answers={ids[order[0]]: "ab".index(order[0]) + 1})
    assert chat.asked == [("Number", {"name": order[1]})]
    await chat.run(answers={ids[order[1]]: "ab".index(order[1]) + 1})
    assert chat.asked == [("Number", {"name": "c"})]
    with pytest.raises(InvalidAnswer):
        await chat.answer("three")
    assert await chat.answer(3) == [{"a": 1, "b": 2, "c": 3}]
    assert chat.pending == []


async def test_a_sub_workflow_keeps_its_place_and_a_checkpoint_can_be_resumed_twice():
    chat = Chat(host(cases.twice))
    await chat.say("go")
    await chat.answer("one")
    assert chat.asked == [("question", {"prompt": "Second?"})]
    stored, [asked] = chat.stored, chat.pending
    for answer in ("two", "deux"):
        result = await chat.workflow.run(
            checkpoint=Checkpoint.loads(stored), answers={asked.id: answer}
        )
        assert (result.outputs, result.pending) == ([f"one and {answer}"], [])


class Tally(af.Executor):
    @handler
    async def add(self, text: str, ctx: WorkflowContext[Never, str]) -> None:
        ctx.set_state("words", words := [*ctx.get_state("words", []), text])
        await ctx.yield_output(" ".join(words))


async def test_state_is_restored_and_new_input_is_run_with_no_old_event():
    chat = Chat(host(lambda: alone(Tally("tally"))))
    await chat.say("one")
    assert await chat.say("two") == ["one two"]
    assert [(e.path, e.phase) for e in chat.of(CallEvent)][1:-1] == [
        ("alone/tally", "started"), ("alone/tally", "finished")
    ]  # fmt: skip


async def test_a_workflow_that_was_built_once_serves_users_who_see_nothing_of_each_other():
    hosted = host(alone(Tally("tally")))
    results = await asyncio.gather(hosted.run("ann"), hosted.run("bob"))
    assert [result.outputs for result in results] == [["ann"], ["bob"]]


async def test_a_changed_workflow_is_refused_at_a_pause_but_goes_on_between_turns():
    def longer(start):
        return lambda: (
            WorkflowBuilder(name="alone", start_executor=(first := start()))
            .add_edge(first, Tally("more"))
            .build()
        )

    class Forwards(Tally):
        @handler
        async def unused(self, number: int, ctx: WorkflowContext[str]) -> None: ...

    chat = Chat(host(lambda: alone(Tally("tally"))))
    await chat.say("one")
    chat.workflow = host(longer(lambda: Forwards("tally")))
    assert await chat.say("two") == ["one two"]

    chat = Chat(host(cases.twice))
    await chat.say("go")
    chat.workflow = host(cases.nested, name="twice")
    with pytest.raises(WorkflowChanged):
        await chat.answer("one")


@dataclass
class Parcel:
    to: str
    kilos: int


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Shipping(BaseModel):
    speed: Speed
    insured: bool = False


@dataclass
class Label:
    """No annotation names it."""

    text: str


async def test_a_parent_answers_its_child_and_executors_keep_plain_attributes():
    def build():
        class Quote(af.Executor):
            def __init__(self):
                super().__init__("quote")
                self.parcels, self.lock = {}, threading.Lock()

            @handler
            async def ask(self, parcel: Parcel, ctx: WorkflowContext) -> None:
                self.parcels[parcel.to] = parcel
                await ctx.request_info(parcel.to, Shipping)

            @response_handler
            async def chosen(
                self, to: str, shipping: Shipping, ctx: WorkflowContext[Never, str]
            ) -> None:
                await ctx.yield_output(f"{self.parcels.pop(to).kilos} kg, {shipping.speed.value}")

        class Office(af.Executor):
            @handler
            async def take(self, parcel: Parcel, ctx: WorkflowContext[Parcel]) -> None:
                ctx.set_state("label", Label(f"To {parcel.to}"))
                await ctx.send_message(parcel)

            @handler
            async def relay(
                self, request: af.SubWorkflowRequestMessage, ctx: WorkflowContext
            ) -> None:
                self.waiting = request
                await ctx.request_info(Parcel(request.source_event.data, 0), Shipping)

            @response_handler
            async def answer(
                self,
                _: Parcel,
                shipping: Shipping,
                ctx: WorkflowContext[af.SubWorkflowResponseMessage],
            ) -> None:
                await ctx.send_message(self.waiting.create_response(shipping))

            @handler
            async def finish(self, quote: str, ctx: WorkflowContext[Never, str]) -> None:
                await ctx.yield_output(f"{ctx.get_state('label').text}: {quote}")

        office, child = Office("office"), af.WorkflowExecutor(alone(Quote()), "child")
        return (
            WorkflowBuilder(start_executor=office)
            .add_edge(office, child)
            .add_edge(child, office)
            .build()
        )

    chat = Chat(host(build, name="post", input=lambda text: Parcel(*json.loads(text))))
    await chat.say('["Oslo", 3]')
    assert chat.asked == [("Parcel", {"to": "Oslo", "kilos": 0})]
    assert await chat.answer({"speed": "fast"}) == ["To Oslo: 3 kg, fast"]


async def test_input_is_parsed_to_the_start_executors_type_and_edges_choose():
    @executor
    async def weigh(parcel: Parcel, ctx: WorkflowContext[Parcel]) -> None:
        await ctx.send_message(parcel)

    @executor
    async def van(parcel: Parcel, ctx: WorkflowContext[Never, Shipping]) -> None:
        await ctx.yield_output(Shipping(speed=Speed.SLOW))

    @executor
    async def bike(parcel: Parcel, ctx: WorkflowContext[Never, Shipping]) -> None:
        await ctx.yield_output(Shipping(speed=Speed.FAST))

    ways = [af.Case(condition=lambda parcel: parcel.kilos > 5, target=van), af.Default(target=bike)]
    hosted = host(
        WorkflowBuilder(start_executor=weigh).add_switch_case_edge_group(weigh, ways), name="post"
    )
    chat = Chat(hosted)
    assert await chat.say('{"to": "Oslo", "kilos": 9}') == [Shipping(speed=Speed.SLOW)]
    await chat.say("to Oslo", fails=True)
    assert "must be JSON for Parcel" in str(chat.error)
    assert [part.name for part in hosted.parts] == ["bike", "van", "weigh"]
    assert hosted.edges == (("weigh", "bike", ""), ("weigh", "van", ""))


@pytest.mark.parametrize(
    ("answer_type", "answer", "given"),
    [
        (bool, "no", False),
        (Literal["a", "b"], "b", "b"),
        (list[int], [1], [1]),
        (int | None, None, None),
    ],
)
async def test_answers_are_parsed_to_their_type(answer_type, answer, given):
    class Asks(af.Executor):
        @handler
        async def ask(self, text: str, ctx: WorkflowContext) -> None:
            await ctx.request_info({"about": text}, answer_type)

        @response_handler
        async def answered(
            self, request: dict, value: object, ctx: WorkflowContext[Never, str]
        ) -> None:
            await ctx.yield_output(repr(value))

    chat = Chat(host(lambda: alone(Asks("asks"))))
    await chat.say("it")
    assert chat.asked == [("dict", {"about": "it"})]
    assert await chat.answer(answer) == [repr(given)]


async def test_state_that_cannot_be_stored_fails_when_it_is_written():
    class Socket: ...

    @executor
    async def keep(text: str, ctx: WorkflowContext) -> None:
        ctx.set_state("connection", Socket())

    chat = Chat(host(alone(keep)))
    await chat.say("go", fails=True)
    assert isinstance(chat.error, NotStorable)
    assert all(word in str(chat.error) for word in ("connection", "Socket", "allow="))


async def test_its_own_checkpoint_storage_is_not_written(tmp_path):
    storage = af.FileCheckpointStorage(tmp_path)
    assert await Chat(host(alone(Tally("tally"), checkpoint_storage=storage))).say("one") == ["one"]
    assert list(tmp_path.iterdir()) == []


async def test_an_agent_with_no_name_is_refused(model):
    nameless = af.Agent(OpenAIChatCompletionClient(model="script"))
    with pytest.raises(ValueError, match="Give each agent a name="):
        host(lambda: alone(nameless))


async def test_a_failed_branch_is_resumed_without_its_sibling(job):
    broken = [True]

    @executor
    async def fork(text: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(text)

    @executor
    async def sound(job: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(look(job, "A1"))

    @executor
    async def shaky(job: str, ctx: WorkflowContext[str]) -> None:
        await asyncio.sleep(0.05)
        await ctx.send_message(str(1 // (not broken.count(True))))

    @executor
    async def join(parts: list[str], ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(", ".join(parts))

    builder = WorkflowBuilder(name="both", start_executor=fork).add_fan_out_edges(
        fork, [sound, shaky]
    )
    chat = Chat(host(builder.add_fan_in_edges([sound, shaky], join).build))
    await chat.say(job, fails=True)
    broken.clear()
    assert await chat.run() == ["found A1, 1"]
    assert len(marks(job)) == 1


async def test_a_workflow_function_keeps_its_steps_over_two_pauses(job):
    @af.step
    async def fetch(job: str) -> str:
        return look(job, "A1")

    @af.workflow
    async def review(job: str, ctx: af.RunContext) -> str:
        found = await fetch(job)
        first = await ctx.request_info("First?", int)
        return f"{found}: {first + await ctx.request_info('Second?', int)}"

    chat = Chat(host(review))
    await chat.say(job)
    await chat.answer("1")
    assert await chat.answer("2") == ["found A1: 3"]
    assert len(marks(job)) == 1


# Agents and orchestrations.


async def test_an_agent_on_the_responses_api_calls_another_as_a_tool(model, job):
    clerk = agent("clerk", tools=[look])
    boss = af.Agent(
        OpenAIChatClient(model="script"),
        name="boss",
        tools=[clerk.as_tool()],
        default_options={"store": False},
    )
    chat = Chat(host(boss))
    assert await chat.say(do(use("clerk", task=do(use("look", job=job, order="A1"))))) == [
        "Done: Done: found A1"
    ]
    assert len(chat.of(UsageEvent)) == 4


async def test_middleware_that_replaces_a_reply_sees_it_before_the_client(model):
    @af.agent_middleware
    async def censor(context, call_next):
        await call_next()
        context.result = af.AgentResponse(messages=[af.Message("assistant", ["[withheld]"])])

    chat = Chat(host(agent("guarded", middleware=[censor])))
    assert await chat.say("a secret") == chat.deltas == ["[withheld]"]


async def test_an_executor_reads_an_agents_structured_reply_after_a_pause(model):
    class Confirm(af.Executor):
        @handler
        async def ask(self, reply: af.AgentExecutorResponse, ctx: WorkflowContext) -> None:
            ctx.set_state("reply", reply)
            await ctx.request_info("Sure?", bool)

        @response_handler
        async def sure(self, _: str, sure: bool, ctx: WorkflowContext[Never, str]) -> None:
            await ctx.yield_output(ctx.get_state("reply").agent_response.value.speed.name)

    def build():
        chooser, confirm = (
            agent("chooser", default_options={"response_format": Shipping}),
            Confirm("confirm"),
        )
        return (
            WorkflowBuilder(name="choice", start_executor=chooser, output_from=[confirm])
            .add_edge(chooser, confirm)
            .build()
        )

    model.reset(['{"speed": "fast"}'])
    chat = Chat(host(build))
    assert await chat.say("choose") == []
    assert await chat.answer("yes") == ["FAST"]


async def test_a_handoff_frees_its_approvals_at_the_users_turn(model, job):
    def build():
        [triage], [refunds] = (
            team_of("triage"),
            team_of("refunds", tools=[af.tool(pay, approval_mode="always_require")]),
        )
        ends = lambda said: said[-1].text == "Bye."  # noqa: E731
        builder = patterns.HandoffBuilder(
            participants=[triage, refunds], termination_condition=ends
        )
        return builder.with_start_agent(triage).build()

    model.reset(
        [calls("handoff_to_refunds"), calls("pay", job=job, amount=5), "Paid.", "Bye.", "Hello."]
    )
    chat = Chat(host(build(), name="desk", to="manager", timeout=60))
    await chat.say("refund me")
    assert [(each.kind, each.to) for each in chat.pending] == [("tool_approval", "manager")]
    assert (await chat.answer(True), chat.speakers) == (["Paid."], ["refunds"])
    [turn] = chat.pending
    assert (turn.kind, turn.to, turn.deadline, turn.repeatable) == (
        "handoff_user_input",
        None,
        None,
        True,
    )
    assert b'"held"' not in chat.stored
    assert (await chat.answer("thanks"), chat.pending) == (["Bye."], [])
    assert (await chat.say("me again"), chat.speakers) == (["Hello."], ["triage"])
    assert await chat.answer([]) == chat.pending == []


async def test_a_draft_under_review_is_not_the_answer(model):
    def build():
        builder = patterns.SequentialBuilder(participants=[agent("writer"), agent("editor")])
        return builder.with_request_info(agents=["editor"]).build()

    model.reset(["A text.", "A first edit.", "A second edit."])
    chat = Chat(host(build, name="press"))
    assert await chat.say("write") == []
    assert chat.asked == [("output_review", {"agent": "editor", "draft": "A first edit."})]
    assert await chat.answer("Shorter, please.") == []
    assert model.calls[-1].last == ("user", "Shorter, please.")
    assert await chat.answer("yes") == ["A second edit."]


async def test_concurrent_agents_speak_under_their_own_names(model):
    model.reset(by_name)
    chat = Chat(
        host(patterns.ConcurrentBuilder(participants=[agent("law"), agent("tax")]), name="panel")
    )
    assert sorted(await chat.say("advise")) == ["law spoke", "tax spoke"]
    assert sorted(chat.speakers) == ["law", "tax"]


async def test_a_group_chat_counts_its_rounds_afresh_each_turn(model):
    def build():
        return patterns.GroupChatBuilder(
            participants=[agent("pro"), agent("con")],
            selection_func=lambda state: ["pro", "con"][state.current_round % 2],
            max_rounds=2,
            intermediate_output_from="all_other",
        ).build()

    model.reset(by_name)
    chat = Chat(host(build, name="debate"))
    for topic in ("tea", "coffee"):
        await chat.say(topic)
        assert chat.notes == ["pro spoke", "con spoke"]
    assert {"tea", "coffee"} <= {text for _, text in model.calls[-1].messages}


async def test_a_magentic_plan_is_revised_approved_and_followed_by_a_new_task(model):
    model.reset(plan_and_finish)
    chat = Chat(host(cases.research, name="research"))
    assert await chat.say("Find out.") == []
    assert chat.asked == [("plan_review", {"facts": "Facts.", "plan": "A plan.", "stalled": False})]
    await chat.answer("Make it shorter.")
    assert "A shorter plan." in chat.pending[0].request.plan
    assert await chat.answer("yes") == ["The final answer."]
    await chat.say("And this?")
    assert chat.pending[0].kind == "plan_review"
    assert "And this?" in str(model.calls[-1].messages)


async def test_a_workflow_as_an_agent_is_hosted_as_its_workflow(model):
    model.reset(by_name)
    line = patterns.SequentialBuilder(participants=[agent("writer"), agent("editor")]).build()
    hosted = host(line.as_agent(name="press"))
    assert (hosted.name, await Chat(hosted).say("write")) == ("press", ["editor spoke"])
