"""Deciding what becomes of a tool call: it runs, waits for approval, hands off, or is refused.

A route is decided in a step, and the code that follows reads only that record. So tools can be
added, removed or given other approval rules while a run is paused.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rejoinder.engine import ToolCall, Workflow, clip

from ..parts import abridged
from ..requests import Timeout
from .arguments import plain
from .functions import CallTool, Tool, invoke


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


async def route_of(
    call: ToolCall, tools: Mapping[str, Tool], peers: Mapping[str, Workflow]
) -> ToolRoute:
    if call.client:
        return ToolRoute()
    if call.name in peers:
        return ToolRoute(transfer=peers[call.name].name)
    if (found := tools.get(call.name)) is None:
        known = ", ".join([*tools, *peers]) or "none"
        return ToolRoute(error=f"there is no tool named {clip(call.name)}. The tools are: {known}.")
    try:
        arguments = found.parse(call.arguments)
    except ValueError as error:
        # A prompt cannot show arguments that are not JSON as the call's own.
        written = abridged(call.arguments, 500)
        return ToolRoute(error=f"bad arguments for {call.name}: {error}. You wrote: {written}")
    # A predicate that raises fails the run: it must not let the call through.
    asks = await invoke(found.approval, arguments) if callable(found.approval) else found.approval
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
