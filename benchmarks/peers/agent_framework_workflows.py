"""The workloads as Agent Framework workflows, for its own host and for Rejoinder to serve."""

from functools import partial
from typing import Any, Never

from agent_framework import (
    AgentResponseUpdate,
    Content,
    Executor,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
)


class First(Executor):
    @handler
    async def go(self, messages: list[Message], ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(messages[-1].text)


class Middle(Executor):
    @handler
    async def go(self, text: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(text)


class Last(Executor):
    @handler
    async def go(self, text: str, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(text)


class Ask(Executor):
    @handler
    async def go(self, messages: list[Message], ctx: WorkflowContext) -> None:
        await ctx.request_info(f"Approve {messages[-1].text}?", str)

    @response_handler
    async def answered(self, request: str, response: str, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(f"{request} -> {response}")


class Stream(Executor):
    @handler
    async def go(
        self, messages: list[Message], ctx: WorkflowContext[Never, AgentResponseUpdate]
    ) -> None:
        for n in range(500):
            text = Content.from_text(f"{n:04d} ")
            await ctx.yield_output(
                AgentResponseUpdate(contents=[text], role="assistant", message_id="m")
            )


def build(workload: str) -> Any:
    if workload == "echo":
        a, b, c = First(id="a"), Middle(id="b"), Last(id="c")
        return WorkflowBuilder(name="echo", start_executor=a).add_edge(a, b).add_edge(b, c).build()
    only = {"ask": Ask, "stream": Stream}[workload](id=workload)
    return WorkflowBuilder(name=workload, start_executor=only).build()


echo, ask = partial(build, "echo"), partial(build, "ask")
