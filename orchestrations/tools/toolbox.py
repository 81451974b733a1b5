"""An agent's tools, and the settling of the calls in one reply.

What becomes of each call is decided in a step, and the code that follows reads only that record.
So tools can be added, removed or given other approval rules while a run is paused.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from rejoinder.engine import (
    Context,
    File,
    Image,
    Message,
    RequestWithdrawn,
    ToolCall,
    ToolResult,
    UsageError,
    Workflow,
    WorkflowTool,
)

from ..models import ToolSpec
from ..parts import attachments
from ..requests import ClientTool, Reviewer, Timeout, ToolApproval
from ..schemas import as_input, as_text, unfenced
from ..scopes import scope
from .functions import CallTool, StepTool, Tool, invoke, tool, tool_name
from .mcp import MCP

log = logging.getLogger("rejoinder.tools")

Offered = Tool | WorkflowTool | MCP | Callable[..., Any]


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


class Toolbox:
    def __init__(self, owner: str, offered: Iterable[Offered], peers: Sequence[Workflow]) -> None:
        self._owner = owner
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
        self.workflows = [t.workflow for t in self._tools.values() if isinstance(t, CallTool)]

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

    async def _route(self, call: ToolCall, tools: Mapping[str, Tool]) -> ToolRoute:
        if call.client:
            return ToolRoute()
        if call.name in self._peers:
            return ToolRoute(transfer=self._peers[call.name].name)
        if (found := tools.get(call.name)) is None:
            known = ", ".join([*tools, *self._peers]) or "none"
            return ToolRoute(error=f"there is no tool named {call.name!r}. The tools are: {known}.")
        try:
            arguments = found.parse(call.arguments)
        except ValueError as error:
            return ToolRoute(error=f"bad arguments for {call.name}: {error}")
        # A predicate that raises fails the run: it must not let the call through.
        asks = (
            await invoke(found.approval, arguments) if callable(found.approval) else found.approval
        )
        return ToolRoute(
            approve=bool(asks),
            arguments=_plain(arguments) if asks or isinstance(found, CallTool) else None,
            workflow=found.workflow.name if isinstance(found, CallTool) else None,
            to=found.reviewer.to,
            timeout=found.reviewer.timeout,
            notify=found.reviewer.notify is not None,
        )

    async def _settle(self, ctx: Context, call: ToolCall, route: ToolRoute) -> Message:
        if call.client:
            request = ClientTool(name=call.name, arguments=call.arguments)
            return await ctx.append(self._result(call, await ctx.ask(request, repeatable=True)))
        if route.error:
            return await ctx.append(self._result(call, f"Error: {route.error}", error=True))
        if denial := await self._denial(ctx, call, route):
            return await ctx.append(
                self._result(call, f"Declined, so the tool did not run: {denial}")
            )
        if route.workflow:
            return await ctx.append(await self._call(ctx, call, route, route.workflow))

        async def run(write: Callable[[str], None]) -> Message:
            try:
                found = self._tools.get(call.name) or (await self._all()).get(call.name)
                if not isinstance(found, StepTool):
                    raise LookupError(f"The tool {call.name!r} is no longer available.")
                return self._result(call, await found.run(ctx, _arguments(found, call, route)))
            except UsageError:
                raise
            except Exception as error:
                return self._failure(call, error)

        return await ctx.produce(run, name=f"tool:{call.name}")

    async def _denial(self, ctx: Context, call: ToolCall, route: ToolRoute) -> str | None:
        """Ask for approval if the call needs it, and return why it was not given."""
        if not route.approve:
            return None

        async def notify(request: ToolApproval, call_id: str) -> None:
            found = (await self._all()).get(call.name)
            if found and found.reviewer.notify:
                await invoke(found.reviewer.notify, request, call_id)

        reviewer = Reviewer(route.to, notify if route.notify else None, route.timeout)
        request = ToolApproval(tool=call.name, arguments=route.arguments or {})
        try:
            answer = await reviewer.ask(ctx, request)
        except TimeoutError:
            return "nobody approved it in time."
        except RequestWithdrawn:
            return "the request for approval was withdrawn."
        return None if answer.approved else answer.reason or "no reason was given."

    async def _call(self, ctx: Context, call: ToolCall, route: ToolRoute, name: str) -> Message:
        found = self._tools.get(call.name)
        if isinstance(found, CallTool):
            workflow, arguments = found.workflow, _arguments(found, call, route)
        else:  # A call that finished before its tool was removed needs only its recorded result.
            workflow, arguments = Workflow(_removed, name=name), json.loads(call.arguments)
        value = next(iter(arguments.values()), None)
        try:
            with scope(ctx, as_input(value), past=False, apart=True, tool=True):
                result = await ctx.call(workflow, value, quiet=True)
        except UsageError:
            raise
        except RequestWithdrawn:
            return self._result(call, "Declined: a request that the tool made was withdrawn.")
        except Exception as error:
            return self._failure(call, error)
        return self._result(call, result)

    def _failure(self, call: ToolCall, error: Exception) -> Message:
        log.warning("The tool %r of %r failed.", call.name, self._owner, exc_info=error)
        return self._result(call, f"Error: {str(error) or type(error).__name__}", error=True)

    def _result(self, call: ToolCall, output: object, *, error: bool = False) -> Message:
        items = output if isinstance(output, list | tuple) else [output]
        if attached := attachments(items):
            text = "\n".join(as_text(item) for item in items if not isinstance(item, Image | File))
        else:
            text = as_text(output)
        return Message("tool", [ToolResult(call.id, text, error), *attached], self._owner)


def _plain(arguments: dict[str, Any]) -> Any:
    return to_jsonable_python(arguments, fallback=str)


def _arguments(tool: Tool, call: ToolCall, route: ToolRoute) -> dict[str, Any]:
    """A call's arguments as they were when it was routed, though a default has changed since."""
    arguments = tool.parse(call.arguments)
    if route.arguments is None or (now := _plain(arguments)) == route.arguments:
        return arguments
    written = json.loads(unfenced(call.arguments))
    return tool.parse(json.dumps(_with_old_defaults(written, route.arguments, now)))


def _with_old_defaults(written: Any, then: Any, now: Any) -> Any:
    """What the model wrote stays as it is: a validator need not take its own output."""
    if all(isinstance(value, dict) for value in (written, then, now)):
        changed = [key for key in then if key in now and then[key] != now[key]]
        return written | {
            key: _with_old_defaults(written.get(key, then[key]), then[key], now[key])
            for key in changed
        }
    if all(
        isinstance(value, list) and len(value) == len(written) for value in (written, then, now)
    ):
        return list(map(_with_old_defaults, written, then, now))
    return written


async def _removed(ctx: Context, value: Any) -> None:
    raise LookupError("This tool is no longer available.")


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
