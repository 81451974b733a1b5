"""An agent's tools, and the settling of the calls in one reply.

What becomes of each call is decided in a step, and the code that follows reads only that record.
So tools can be added, removed or given other approval rules while a run is paused.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rejoinder.engine import (
    Context,
    Decline,
    File,
    Image,
    Message,
    PublicError,
    RequestWithdrawn,
    ToolCall,
    ToolResult,
    UsageError,
    Workflow,
    WorkflowTool,
    clip,
    trace_step,
)

from ..models import ToolSpec
from ..parts import abridged, attachments, tool_calls, tool_name
from ..requests import ClientTool, Reviewer, Timeout, ToolApproval
from ..schemas import as_input, as_text
from ..scopes import scope
from .arguments import as_routed, plain
from .functions import CallTool, StepTool, Tool, invoke, tool
from .mcp import MCP
from .votes import Edit, vote

log = logging.getLogger("rejoinder.tools")

Offered = Tool | WorkflowTool | MCP | Callable[..., Any]
NextTool = Callable[[ToolCall], Awaitable[Any]]
AroundTool = Callable[[Context, ToolCall, NextTool], Awaitable[Any]]
Routed = dict[str, Any] | None
BuiltIn = Callable[[ToolCall], Awaitable[str]]
"""Runs a call that the agent made itself. It is no model's, so a failure fails the run."""

MAX_RESULT = 4_000_000
"""Characters. More would fit no model, and would count against the checkpoint for ever."""


@dataclass(frozen=True)
class Transfer:
    """Returned by a participant of a handoff to pass the conversation to another."""

    to: str


@dataclass(frozen=True)
class ToolRoute:
    """What becomes of one call. With nothing set, it runs as a step."""

    error: str | None = None
    transfer: str | None = None
    approve: bool = False
    arguments: dict[str, Any] | None = None
    """As validated, defaults included, if it may pause: it goes on with these."""
    to: str | None = None
    timeout: Timeout | None = None
    notify: bool = False
    workflow: str | None = None


@dataclass(frozen=True)
class VotedRoute(ToolRoute):
    """A class of its own, so that version 0.1.0 can read the route of every other call."""

    need: int = 1
    editable: bool = False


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
        self._peers = {tool_name(f"handoff_to_{peer.name}"): peer for peer in peers}
        if len(self._peers) < len(peers):
            raise ValueError(f"Two of {owner!r}'s peers would share a handoff tool; rename one.")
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
        nothing = {"type": "object", "properties": {}}
        return [found.spec for found in (await self._all()).values()] + [
            ToolSpec(
                name, f"Hand the conversation to {p.name}. {p.description or ''}".strip(), nothing
            )
            for name, p in self._peers.items()
        ]

    async def settle(self, ctx: Context, calls: list[ToolCall]) -> tuple[bool, Transfer | None]:
        """Give each call its result. Returns whether any failed, and any handoff."""

        async def route_calls() -> list[ToolRoute]:
            tools = await self._all()
            return [await self._route(call, tools) for call in calls]

        routed = list(zip(calls, await ctx.step(route_calls, name="route_calls"), strict=True))
        results = await ctx.gather(
            *(self._settle(ctx, call, route) for call, route in routed if not route.transfer)
        )
        taken = None
        for call, route in routed:
            if route.transfer:
                taken = taken or Transfer(route.transfer)
                done = "Transferred" if route.transfer == taken.to else "Not taken: already going"
                await ctx.append(self._result(call, f"{done} to {taken.to}."))
        failed = any(p.error for m in results for p in m.content if isinstance(p, ToolResult))
        return failed, taken

    async def settle_own(self, ctx: Context, call: ToolCall, built_in: BuiltIn) -> None:
        """Settle a built-in call, by the same records as any other."""

        async def route_calls() -> list[ToolRoute]:
            return [ToolRoute()]

        async def run(write: Callable[[str], None]) -> Message:
            return self._result(call, await built_in(call))

        (route,) = await ctx.step(route_calls, name="route_calls")

        async def settle() -> Message:
            if route.error:  # A replica of a release with no such tool had the turn.
                return await self._settle(ctx, call, route)
            return await ctx.produce(run, name=f"tool:{call.name}")

        await ctx.gather(settle())

    async def _route(self, call: ToolCall, tools: Mapping[str, Tool]) -> ToolRoute:
        if call.client:
            return ToolRoute()
        if call.name in self._peers:
            return ToolRoute(transfer=self._peers[call.name].name)
        if (found := tools.get(call.name)) is None:
            known = ", ".join([*tools, *self._peers]) or "none"
            return ToolRoute(
                error=f"there is no tool named {clip(call.name)}. The tools are: {known}."
            )
        try:
            arguments = found.parse(call.arguments)
        except ValueError as error:
            # A prompt cannot show arguments that are not JSON as the call's own.
            written = abridged(call.arguments, 500)
            return ToolRoute(error=f"bad arguments for {call.name}: {error}. You wrote: {written}")
        # A predicate that raises fails the run: it must not let the call through.
        asks = (
            await invoke(found.approval, arguments) if callable(found.approval) else found.approval
        )
        route = ToolRoute(
            approve=bool(asks),
            arguments=plain(arguments) if asks or isinstance(found, CallTool) else None,
            workflow=found.workflow.name if isinstance(found, CallTool) else None,
            to=found.reviewer.to,
            timeout=found.reviewer.timeout,
            notify=found.reviewer.notify is not None,
        )
        if asks and (found.need > 1 or found.editable):
            return VotedRoute(**vars(route), need=found.need, editable=found.editable)
        return route

    async def _settle(self, ctx: Context, call: ToolCall, route: ToolRoute) -> Message:
        if call.client:
            request = ClientTool(name=call.name, arguments=call.arguments)
            return await ctx.append(self._result(call, await ctx.ask(request, repeatable=True)))
        if route.error:
            return await ctx.append(self._result(call, f"Error: {route.error}", error=True))
        denial, edit = await self._approval(ctx, call, route)
        if denial:
            return await ctx.append(
                self._result(call, f"Declined, so the tool did not run: {denial}")
            )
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
                return self._result(call, await result)
            except (UsageError, Decline):
                raise
            except Exception as error:
                trace_step(error=error)
                return self._failure(call, error)

        async def run_edited(write: Callable[[str], None]) -> Message:
            return _saying_edited(await run(write), route.arguments)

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
        except TimeoutError:
            return "nobody approved it in time.", None
        except RequestWithdrawn:
            return "the request for approval was withdrawn.", None
        return None if answer.approved else answer.reason or "no reason was given.", edit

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
            return self._result(call, "Declined: a request that the tool made was withdrawn.")
        except Exception as error:
            return self._failure(call, error)
        return self._result(call, result)

    async def _call_hooked(self, ctx: Context, given: dict[str, Any]) -> Message:
        assert self._around is not None
        (call,) = tool_calls(given["call"])

        async def call_next(changed: ToolCall) -> object:
            return await self._call_workflow(ctx, call, changed, given["routed"], given["name"])

        return self._result(call, await self._around(ctx, call, call_next))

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

    def _failure(self, call: ToolCall, error: Exception) -> Message:
        """A model may repeat what it is told, and an exception's text may hold a secret."""
        log.warning("The tool %r of %r failed.", call.name, self._owner, exc_info=error)
        told = str(error) if isinstance(error, PublicError) else ""
        told = told or f"the tool failed with {type(error).__name__}."
        return self._result(call, f"Error: {told}", error=True)

    def _result(self, call: ToolCall, output: object, *, error: bool = False) -> Message:
        items = output if isinstance(output, list | tuple) else [output]
        if attached := attachments(items):
            text = "\n".join(as_text(item) for item in items if not isinstance(item, Image | File))
        else:
            text = as_text(output)
        result = ToolResult(call.id, abridged(text, MAX_RESULT), error)
        return Message("tool", [result, *attached], self._owner)


def _saying_edited(message: Message, arguments: Routed) -> Message:
    """Otherwise the model would report what it had asked for, and not what was done."""
    result, *attached = message.content
    assert isinstance(result, ToolResult)
    note = f"An approver changed the arguments to {json.dumps(arguments, ensure_ascii=False)}."
    told = replace(result, output=f"{note}\n{result.output}")
    return Message("tool", [told, *attached], message.author)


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
