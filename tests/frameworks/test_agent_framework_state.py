"""Programs that keep state wherever Agent Framework lets them, and find it as they left it."""

import asyncio
import sys
from dataclasses import dataclass, field
from typing import ClassVar, Never

import agent_framework as af
import pytest
from agent_framework import WorkflowBuilder, WorkflowContext, executor, handler, response_handler
from agent_framework import orchestrations as patterns

from rejoinder.engine import StepEvent
from rejoinder.orchestrations import host
from rejoinder.testing import check_restores
from tests.support.model_server import Say, calls

from .apps.agent_framework_cases import agent, team_of
from .apps.effects import marks, pay
from .chat import Chat, on_one_loop
from .conftest import CALCULATOR
from .model import do, obey, use

pytestmark = on_one_loop


class Queue(af.Executor):
    def __init__(self, id):
        super().__init__(id)
        self.waiting = []

    @handler
    async def ask(self, text: str, ctx: WorkflowContext) -> None:
        self.waiting.append(text)
        await ctx.request_info(f"{self.id} has {self.waiting}", str)

    @response_handler
    async def answered(self, _: str, answer: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(self.waiting.pop() + answer)


@executor(id="split")
async def split(text: str, ctx: WorkflowContext[str]) -> None:
    await ctx.send_message(text)


@executor(id="shout")
async def shout(text: str, ctx: WorkflowContext[str]) -> None:
    await ctx.send_message(text.upper())


@executor(id="join")
async def join(texts: list[str], ctx: WorkflowContext[Never, str]) -> None:
    await ctx.yield_output(" ".join(sorted(texts)))


def inside_another(workflow):
    sub = af.WorkflowExecutor(workflow, "sub", propagate_request=True, allow_direct_output=True)
    return WorkflowBuilder(start_executor=sub).build()


@pytest.mark.parametrize("nested", [False, True])
async def test_a_join_with_one_of_two_inputs_at_the_pause_still_fires(nested):
    branches = [Queue("queue"), shout]
    builder = WorkflowBuilder(start_executor=split).add_fan_out_edges(split, branches)
    workflow = builder.add_fan_in_edges(branches, join).build()
    chat = Chat(host(inside_another(workflow) if nested else workflow))
    for word in ("one", "two"):
        await chat.say(word)
        assert await chat.answer("!") == [f"{word.upper()} {word}!"]


@pytest.mark.parametrize("nested", [False, True])
async def test_requests_are_listed_in_the_order_of_their_edges(nested):
    class Late(Queue):
        @handler
        async def ask(self, text: str, ctx: WorkflowContext) -> None:
            await asyncio.sleep(0.05)
            await ctx.request_info("late", str)

    branches = [Late("late"), Queue("queue")]
    workflow = WorkflowBuilder(start_executor=split).add_fan_out_edges(split, branches).build()
    chat = Chat(host(inside_another(workflow) if nested else workflow))
    await chat.say("x")
    assert [each.request.prompt for each in chat.pending] == ["late", "queue has ['x']"]


async def test_an_attribute_that_went_back_to_its_first_value_stays_so_after_a_failure():
    faults = [OSError("down")]

    @executor(id="end")
    async def end(text: str, ctx: WorkflowContext[Never, str]) -> None:
        if faults:
            raise faults.pop()
        await ctx.yield_output(text)

    queue = Queue("queue")
    chat = Chat(host(WorkflowBuilder(start_executor=queue).add_edge(queue, end).build()))
    await chat.say("one")
    await chat.answer("!", fails=True)
    assert await chat.run() == ["one!"]
    await chat.say("two")
    assert chat.asked == [("question", {"prompt": "queue has ['two']"})]


class Parcel:
    def __init__(self, text):
        self.text = text


async def test_a_message_may_be_of_an_ordinary_class():
    class Post(af.Executor):
        @handler
        async def pack(self, text: str, ctx: WorkflowContext[Parcel]) -> None:
            await ctx.send_message(Parcel(text))

    class Door(af.Executor):
        @handler
        async def ring(self, parcel: Parcel, ctx: WorkflowContext) -> None:
            self.parcel = parcel
            await ctx.request_info("Home?", bool)

        @response_handler
        async def opened(self, _: str, home: bool, ctx: WorkflowContext[Never, str]) -> None:
            await ctx.yield_output(self.parcel.text)

    post = Post("post")
    chat = Chat(host(WorkflowBuilder(start_executor=post).add_edge(post, Door("door")).build()))
    await chat.say("a book")
    assert await chat.answer("yes") == ["a book"]


async def test_agents_that_share_a_session_share_it_in_later_turns(model):
    @executor(id="prompt")
    async def prompt(_: af.AgentExecutorResponse, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message("review")

    def build():
        session = af.AgentSession()
        writer, editor = (af.AgentExecutor(agent(n), session=session) for n in ("writer", "editor"))
        return WorkflowBuilder(start_executor=writer).add_chain([writer, prompt, editor]).build()

    chat = Chat(host(build))
    await chat.say("one")
    assert (await chat.say("two"))[-1] == "Heard: one | review | two | review"


@dataclass
class Tally:
    turns: list[str] = field(default_factory=list)


@pytest.mark.filterwarnings("ignore:AgentSession state value")
async def test_the_classes_beside_a_context_provider_are_found(model):
    class Counts(af.ContextProvider):
        async def before_run(self, *, agent, session, context, state):
            turns = state.setdefault("tally", Tally()).turns
            turns.append(context.input_messages[-1].text)
            context.extend_instructions(self.source_id, f"Turns: {turns}")

    chat = Chat(host(agent("clerk", context_providers=[Counts("counts")])))
    await chat.say("one")
    await chat.say("two")
    assert "Turns: ['one', 'two']" in str(model.calls[-1].body)


async def test_what_a_finished_tool_put_in_the_session_outlasts_a_failure(model):
    def count(ctx: af.FunctionInvocationContext) -> int:
        counted = ctx.session.state.setdefault("counted", [])
        counted.append("@")
        return len(counted)

    chat = Chat(host(agent("clerk", tools=[count])))
    await chat.say(do(use("count")))
    model.reset(lambda call: Say("Down.", status=400) if call.last[0] == "tool" else obey(call))
    await chat.say(do(use("count")), fails=True)
    model.reset()
    assert await chat.run() == ["Done: 2"]
    assert await chat.say(do(use("count"))) == ["Done: 3"]


async def test_a_workflow_that_is_a_tool_tells_no_user_of_another(model):
    inner = patterns.SequentialBuilder(participants=[agent("clerk")]).build().as_agent(name="inner")
    boss = host(agent("boss", tools=[inner.as_tool()]))
    await Chat(boss).say(do(use("inner", task="a secret")))
    assert await Chat(boss).say(do(use("inner", task="hello"))) == ["Done: Heard: hello"]


async def test_an_autonomous_agents_replies_are_messages_of_their_own(model):
    triage, expert = team_of("triage", "expert")
    builder = patterns.HandoffBuilder(participants=[triage, expert]).with_start_agent(triage)
    chat = Chat(host(builder.with_autonomous_mode(agents=[expert], turn_limits={"expert": 1})))
    model.reset([calls("handoff_to_expert"), "One.", "Two.", "Three.", "Four."])
    assert await chat.say("go") == ["One.", "Two."]
    assert await chat.answer("more") == ["Three.", "Four."]


async def test_a_workflow_function_as_an_agent_asks():
    @af.workflow
    async def review(text: str, ctx: af.RunContext) -> str:
        return text + await ctx.request_info("Anything to add?", response_type=str)

    chat = Chat(host(review.build().as_agent()))
    await chat.say("draft")
    assert await chat.answer("!") == ["draft!"]


async def test_an_mcp_tool_waits_for_approval(model):
    command = {"command": sys.executable, "args": [CALCULATOR]}
    calculator = af.MCPStdioTool("calculator", **command, approval_mode="always_require")
    chat = Chat(host(agent("clerk", tools=calculator)))
    try:
        await chat.say(do(use("add", a=1, b=2)))
        assert "3" in (await chat.answer(True))[0]
    finally:
        await calculator.close()


class Twice(af.Executor):
    """Asks twice. While its id is in `failing`, it fails to take an answer."""

    taken: ClassVar[list[str]] = []
    failing: ClassVar[set[str]] = set()

    @handler
    async def ask(self, text: str, ctx: WorkflowContext) -> None:
        await ctx.request_info(f"{self.id}1", str)

    @response_handler
    async def answered(self, asked: str, answer: str, ctx: WorkflowContext[str]) -> None:
        if self.id in self.failing:
            raise OSError("down")
        self.taken.append(asked)
        ctx.set_state(self.id, ctx.get_state(self.id, "") + answer)
        if asked.endswith("1"):
            await ctx.request_info(f"{self.id}2", str)
        else:
            await ctx.send_message(ctx.get_state(self.id))


@pytest.fixture
def three_branches():
    Twice.taken.clear()
    branches = [Twice(id) for id in "abc"]
    builder = WorkflowBuilder(start_executor=split).add_fan_out_edges(split, branches)
    yield host(builder.add_fan_in_edges(branches, join).build())
    Twice.failing.clear()


def by_prompt(chat):
    return {each.request.prompt: each.id for each in chat.pending}


async def reply_to(chat, prompts, **options):
    return await chat.run(answers={by_prompt(chat)[p]: p for p in prompts.split()}, **options)


@pytest.mark.parametrize(
    "batches",
    [
        ["a1", "a2", "b1", "b2", "c1", "c2"],
        ["c1", "b1", "a1", "b2", "c2", "a2"],
        ["b1", "a1 b2", "a2 c1", "c2"],
        ["a1 b1 c1", "a2 b2 c2"],
    ],
)
async def test_a_branch_goes_on_with_its_answer_while_the_others_wait(three_branches, batches):
    chat, given = Chat(three_branches), []
    await chat.say("go")
    for batch in batches:
        others = {p: id for p, id in by_prompt(chat).items() if p not in batch}
        said = await reply_to(chat, batch)
        given += batch.split()
        assert sorted(Twice.taken) == sorted(given)
        assert others.items() <= by_prompt(chat).items()
    assert (said, chat.pending) == (["a1a2 b1b2 c1c2"], [])


async def test_answers_that_come_together_share_a_leg(three_branches):
    chat = Chat(three_branches)
    await chat.say("go")
    await reply_to(chat, "a1 b1 c1")
    assert [e.name for e in chat.of(StepEvent) if e.phase == "finished"].count("run") == 1


async def test_a_branch_that_failed_on_its_answer_is_resumed_and_a_message_waits(three_branches):
    chat = Chat(three_branches)
    await chat.say("go")
    await reply_to(chat, "c1")
    assert await chat.say("again") == []
    Twice.failing.add("a")
    await reply_to(chat, "a1 b1", fails=True)
    Twice.failing.clear()
    await chat.run()
    assert await reply_to(chat, "a2 b2 c2") == ["a1a2 b1b2 c1c2"]
    assert sorted(Twice.taken) == ["a1", "a2", "b1", "b2", "c1", "c2"]
    assert sorted(by_prompt(chat)) == ["a1", "b1", "c1"]


async def test_one_agents_approved_call_does_not_wait_for_anothers(model, job):
    payers = [agent(name, tools=[af.tool(pay, approval_mode="always_require")]) for name in "ab"]
    chat = Chat(host(patterns.ConcurrentBuilder(participants=payers)))
    await chat.say(do(use("pay", job=job, amount=5)))
    await chat.answer(True)
    assert (len(marks(job)), len(chat.pending)) == (1, 1)
    said = await chat.answer({"approved": False, "reason": "Once is enough."})
    assert "Done: paid 5" in said and any("Once is enough." in each for each in said)


async def test_branches_that_go_on_apart_restore_at_every_commit(three_branches):
    result = await check_restores(three_branches, "go", answer=lambda asked: "x")
    assert result.outputs == ["xx xx xx"]
