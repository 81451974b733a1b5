"""Handoffs, plan reviews and sub-workflows that ask, in Agent Framework's own code."""

from dataclasses import dataclass
from typing import Never

from agent_framework import (
    Agent,
    ContextProvider,
    Executor,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework.orchestrations import HandoffBuilder, MagenticBuilder
from pydantic import BaseModel

from tests.frameworks.apps.effects import mark, wait


def agent(name, **options):
    client = OpenAIChatCompletionClient(model="script")
    return Agent(client, f"You are {name}.", name=name, description=name, **options)


def team_of(*names, **options):
    keeps_history = {"require_per_service_call_history_persistence": True}
    return [agent(name, **keeps_history, **options) for name in names]


def delivery():
    dispatch, calendar = team_of("dispatch", "calendar")
    builder = HandoffBuilder(name="delivery", participants=[dispatch, calendar])
    return builder.with_start_agent(dispatch).build()


def research():
    return MagenticBuilder(
        participants=[agent("reader")], manager_agent=agent("manager"), enable_plan_review=True
    ).build()


@dataclass
class Number:
    name: str


class Ask(Executor):
    @handler
    async def ask(self, known: dict, ctx: WorkflowContext) -> None:
        ctx.set_state(self.id, known)
        await ctx.request_info(Number(self.id), int)

    @response_handler
    async def answered(self, request: Number, value: int, ctx: WorkflowContext[dict, dict]) -> None:
        known = {**ctx.get_state(self.id), request.name: value}
        await (ctx.yield_output if self.id == "c" else ctx.send_message)(known)


@executor
async def begin(text: str, ctx: WorkflowContext[dict]) -> None:
    await ctx.send_message({})


@executor
async def merge(parts: list[dict], ctx: WorkflowContext[Never, dict]) -> None:
    await ctx.yield_output({name: value for part in parts for name, value in part.items()})


def nested():
    a, b, c = Ask("a"), Ask("b"), Ask("c")
    inner = WorkflowBuilder(start_executor=begin).add_fan_out_edges(begin, [a, b])
    child = WorkflowExecutor(
        inner.add_fan_in_edges([a, b], merge).build(), "child", propagate_request=True
    )
    return WorkflowBuilder(name="nested", start_executor=child).add_edge(child, c).build()


class Twice(Executor):
    @handler
    async def start(self, text: str, ctx: WorkflowContext) -> None:
        ctx.set_state("answers", [])
        await ctx.request_info("First?", str)

    @response_handler
    async def answered(self, request: str, answer: str, ctx: WorkflowContext[Never, str]) -> None:
        ctx.set_state("answers", answers := [*ctx.get_state("answers"), answer])
        if len(answers) < 2:
            await ctx.request_info("Second?", str)
        else:
            await ctx.yield_output(" and ".join(answers))


def twice():
    child = WorkflowBuilder(start_executor=Twice("twice")).build()
    start = WorkflowExecutor(child, "child", allow_direct_output=True, propagate_request=True)
    return WorkflowBuilder(name="twice", start_executor=start).build()


class Marks(Executor):
    """Counts its runs in the job's effects and in the shared state."""

    @handler
    async def go(self, job: str, ctx: WorkflowContext[str, str]) -> None:
        if self.id == "slow":
            await wait(job)
        mark(job, self.id)
        ctx.set_state(self.id, ctx.get_state(self.id, 0) + 1)
        if self.id == "first":
            await ctx.yield_output("Begun.")
        await ctx.send_message(job)


@executor
async def count(jobs: list[str], ctx: WorkflowContext[Never, str]) -> None:
    await ctx.yield_output(f"quick ran {ctx.get_state('quick')} time.")


def pipeline():
    first, inner, quick, slow = map(Marks, ("first", "inner", "quick", "slow"))
    child = WorkflowBuilder(start_executor=inner).add_fan_out_edges(inner, [quick, slow])
    child = child.add_fan_in_edges([quick, slow], count).build()
    rest = WorkflowExecutor(child, "rest", allow_direct_output=True)
    return WorkflowBuilder(name="pipeline", start_executor=first).add_edge(first, rest).build()


class Diary(BaseModel):
    entries: list[str] = []


class KeepsDiary(ContextProvider):
    async def before_run(self, *, agent, session, context, state) -> None:
        diary = state.setdefault("diary", Diary())
        context.extend_instructions(self.source_id, f"So far: {diary.entries}")
        diary.entries.append(context.input_messages[-1].text)


def diarist():
    return agent("diarist", context_providers=[KeepsDiary("diary")])


class Gate(Executor):
    @handler
    async def ask(self, job: str, ctx: WorkflowContext) -> None:
        await ctx.request_info(f"{self.id} {job}", bool)

    @response_handler
    async def answered(self, asked: str, yes: bool, ctx: WorkflowContext[Never, str]) -> None:
        mark(job := asked.partition(" ")[2], self.id)
        if self.id == "slow":
            await wait(job)
        await ctx.yield_output(f"{self.id} {yes}. ")


def gates():
    @executor(id="start")
    async def start(job: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(job)

    branches = [Gate(id) for id in ("quick", "slow", "last")]
    return WorkflowBuilder(start_executor=start).add_fan_out_edges(start, branches).build()
