"""An agent's tools, and the settling of the calls in one reply."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from rejoinder.engine import (
    Context,
    Decline,
    Message,
    PublicError,
    RequestWithdrawn,
    ToolCall,
    ToolResult,
    UsageError,
    Workflow,
    WorkflowTool,
    trace_step,
)

from ..models import ToolSpec
from ..parts import tool_calls
from ..requests import ClientTool, Reviewer, ToolApproval, denial
from ..schemas import as_input
from ..scopes import scope
from .arguments import as_routed
from .functions import CallTool, StepTool, Tool, invoke, tool
from .handoffs import Transfer, handoff_spec, handoff_tools
from .mcp import MCP
from .results import failure_message, result_message, saying_edited
from .routes import ToolRoute, VotedRoute, route_of
from .votes import Edit, vote

Offered = Tool | WorkflowTool | MCP | Callable[..., Any]
NextTool = Callable[[ToolCall], Awaitable[Any]]
AroundTool = Callable[[Context, ToolCall, NextTool], Awaitable[Any]]
Routed = dict[str, Any] | None
BuiltIn = Callable[[ToolCall], Awaitable[str]]
"""Runs a call that the agent made itself. It is no model's, so a failure fails the run."""


class Toolbox:
    def __init__(
        self,
        owner: str,
        offered: Iterable[Offered],
        peers: Sequence[Workflow],
        around: AroundTool | None,
    ) -> None:
        self._owner = owner
        self._around = around
        self._servers: list[MCP] = []
        self._tools: dict[str, Tool] = {}
        self._peers = handoff_tools(owner, peers)
        for item in offered:
            if isinstance(item, MCP):
                self._servers.append(item)
            else:
                self._add(self._tools, _as_tool(owner, item))
        self.names = frozenset({*self._tools, *self._peers})
        self.to_approve = [tool for tool in self._tools.values() if tool.approval]
        self.workflows = [t.workflow for t in self._tools.values() if isinstance(t, CallTool)]
        self._hooked = Workflow(self._call_hooked, name="around_tool", parts=self.workflows)

    def _add(self, tools: dict[str, Tool], new: Tool) -> None:
        name = new.spec.name
        if name in tools or name in self._peers:
            raise ValueError(
                f"The agent {self._owner!r} has two tools named {name!r}; "
                "give one a name=, or its MCP server a prefix=."
            )
        tools[name] = new

    async def _all(self) -> dict[str, Tool]:
        tools = dict(self._tools)
        for server in self._servers:
            for remote in await server._tools():
                self._add(tools, remote)
        return tools

    async def specs(self) -> list[ToolSpec]:
        own = [found.spec for found in (await self._all()).values()]
        return own + [handoff_spec(name, peer) for name, peer in self._peers.items()]

    async def settle(self, ctx: Context, calls: list[ToolCall]) -> tuple[bool, Transfer | None]:
        """Give each call its result. Returns whether any failed, and any handoff."""

        async def route_calls() -> list[ToolRoute]:
            tools = await self._all()
            return [await route_of(call, tools, self._peers) for call in calls]

        routed = list(zip(calls, await ctx.step(route_calls, name="route_calls"), strict=True))
        results = await ctx.gather(
            *(self._settle(ctx, call, route) for call, route in routed if not route.transfer)
        )
        taken = None
        for call, route in routed:
            if route.transfer:
                taken = taken or Transfer(route.transfer)
                done = "Transferred" if route.transfer == taken.to else "Not taken: already going"
                await ctx.append(result_message(self._owner, call, f"{done} to {taken.to}."))
        failed = any(p.error for m in results for p in m.content if isinstance(p, ToolResult))
        return failed, taken

    async def settle_own(self, ctx: Context, call: ToolCall, built_in: BuiltIn) -> None:
        """Settle a built-in call, by the same records as any other."""

        async def route_calls() -> list[ToolRoute]:
            return [ToolRoute()]

        async def run(write: Callable[[str], None]) -> Message:
            return result_message(self._owner, call, await built_in(call))

        (route,) = await ctx.step(route_calls, name="route_calls")

        async def settle() -> Message:
            if route.error:  # A replica of a release with no such tool had the turn.
                return await self._settle(ctx, call, route)
            return await ctx.produce(run, name=f"tool:{call.name}")

        await ctx.gather(settle())

    async def _settle(self, ctx: Context, call: ToolCall, route: ToolRoute) -> Message:
        if call.client:
            request = ClientTool(name=call.name, arguments=call.arguments)
            return await ctx.append(
                result_message(self._owner, call, await ctx.ask(request, repeatable=True))
            )
        if route.error:
            return await ctx.append(
                result_message(self._owner, call, f"Error: {route.error}", error=True)
            )
        refusal, edit = await self._approval(ctx, call, route)
        if refusal:
            return await ctx.append(result_message(self._owner, call, refusal))
        if edit is not None:
            call, route = (
                replace(call, arguments=edit.written),
                replace(route, arguments=edit.shown),
            )
        if route.workflow:
            return await ctx.append(await self._call(ctx, call, route, route.workflow))

        async def run_tool(given: ToolCall) -> object:
            found = self._tools.get(call.name) or (await self._all()).get(call.name)
            if not isinstance(found, StepTool):
                raise PublicError(f"The tool {call.name!r} is no longer available.")
            return await found.run(ctx, _arguments(found, call, given, route.arguments))

        async def run(write: Callable[[str], None]) -> Message:
            trace_step(arguments=call.arguments)
            try:
                result = self._around(ctx, call, run_tool) if self._around else run_tool(call)
                return result_message(self._owner, call, await result)
            except (UsageError, Decline):
                raise
            except Exception as error:
                trace_step(error=error)
                return failure_message(self._owner, call, error)

        async def run_edited(write: Callable[[str], None]) -> Message:
            return saying_edited(await run(write), route.arguments)

        return await ctx.produce(run_edited if edit else run, name=f"tool:{call.name}")

    async def _approval(
        self, ctx: Context, call: ToolCall, route: ToolRoute
    ) -> tuple[str | None, Edit | None]:
        """Ask for approval if the call needs it. Returns why it was not given, and any edit."""
        if not route.approve:
            return None, None

        async def notify(request: ToolApproval, call_id: str) -> None:
            found = (await self._all()).get(call.name)
            if found and found.reviewer.notify:
                await invoke(found.reviewer.notify, request, call_id)

        reviewer = Reviewer(route.to, notify if route.notify else None, route.timeout)
        request = ToolApproval(tool=call.name, arguments=route.arguments or {})
        try:
            if isinstance(route, VotedRoute):
                found = self._tools.get(call.name)
                answer, edit = await vote(
                    ctx, request, reviewer, found, need=route.need, editable=route.editable
                )
            else:
                answer, edit = await reviewer.ask(ctx, request), None
        except (TimeoutError, RequestWithdrawn) as error:
            return denial(error), None
        return denial(answer), edit

    async def _call(self, ctx: Context, call: ToolCall, route: ToolRoute, name: str) -> Message:
        try:
            if self._around is None:
                result = await self._call_workflow(ctx, call, call, route.arguments, name)
            else:
                # A call of its own, so that the hook is not replayed once the tool has finished.
                given = {"call": Message("assistant", [call]), "routed": route.arguments}
                settled: Message = await ctx.call(self._hooked, given | {"name": name})
                return settled
        except (UsageError, Decline):
            raise
        except RequestWithdrawn:
            return result_message(
                self._owner, call, "Declined: a request that the tool made was withdrawn."
            )
        except Exception as error:
            return failure_message(self._owner, call, error)
        return result_message(self._owner, call, result)

    async def _call_hooked(self, ctx: Context, given: dict[str, Any]) -> Message:
        assert self._around is not None
        (call,) = tool_calls(given["call"])

        async def call_next(changed: ToolCall) -> object:
            return await self._call_workflow(ctx, call, changed, given["routed"], given["name"])

        return result_message(self._owner, call, await self._around(ctx, call, call_next))

    async def _call_workflow(
        self, ctx: Context, call: ToolCall, given: ToolCall, routed: Routed, name: str
    ) -> object:
        found = self._tools.get(call.name)
        if isinstance(found, CallTool):
            workflow, arguments = found.workflow, _arguments(found, call, given, routed)
        else:  # A call that finished before its tool was removed needs only its recorded result.
            workflow, arguments = Workflow(_removed, name=name), json.loads(given.arguments)
        value = next(iter(arguments.values()), None)
        with scope(ctx, as_input(value), past=False, apart=True, tool=True):
            return await ctx.call(workflow, value, quiet=True)


def _arguments(tool: Tool, call: ToolCall, given: ToolCall, routed: Routed) -> dict[str, Any]:
    """What the tool runs with. `given` is the call as `around_tool` passed it on."""
    if (given.name, given.id) != (call.name, call.id):
        raise UsageError("around_tool may change a call's arguments, but not its name or id.")
    return as_routed(tool, given, routed if given.arguments == call.arguments else None)


async def _removed(ctx: Context, value: Any) -> None:
    raise PublicError("This tool is no longer available.")


def _as_tool(owner: str, item: object) -> Tool:
    if isinstance(item, Tool):
        return item
    if isinstance(item, Workflow):
        item = item.as_tool()
    if isinstance(item, WorkflowTool):
        return CallTool(item)
    if callable(item):
        return tool(item)
    raise TypeError(
        f"The agent {owner!r} was given {type(item).__name__} as a tool; "
        "give a function, a workflow or an MCP server."
    )
