"""An agent with all those it can hand off to, and what a `main()` would have set up for them."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextvars import Context
from typing import Any, get_args, get_origin

import agents
from agents.mcp import MCPServerManager

from ..declared import hints_of, is_storable_class

_CONNECT_SECONDS = 60


def targets(agent: Any) -> Iterator[Any]:
    for each in agent.handoffs:
        target = each if isinstance(each, agents.Agent) else each._agent_ref and each._agent_ref()
        if target is not None:
            yield target


def team_of(first: Any) -> list[Any]:
    team = [first]
    for agent in team:
        team += [to for to in targets(agent) if not any(to is each for each in team)]
    return team


def context_class(team: list[Any], functions: Iterable[Any]) -> type | None:
    """The `Trip` of `Agent[Trip]`, or of a tool that takes a `RunContextWrapper[Trip]`."""
    generics = [getattr(agent, "__orig_class__", None) for agent in team]
    for function in functions:
        generics += filter(_is_wrapper, hints_of(function).values())
    named = (cls for generic in generics for cls in get_args(generic))
    return next(filter(is_storable_class, named), None)


def _is_wrapper(annotation: Any) -> bool:
    origin = get_origin(annotation)
    return isinstance(origin, type) and issubclass(origin, agents.RunContextWrapper)


class McpServers:
    """The team's MCP servers. Each is connected on first use, and then serves all runs."""

    def __init__(self, team: list[Any]) -> None:
        self._servers = [server for agent in team for server in agent.mcp_servers]
        self._connecting: asyncio.Task[Any] | None = None

    async def connect(self) -> None:
        if self._connecting is None or self._connecting.done():
            closed = [each for each in self._servers if getattr(each, "session", True) is None]
            if not closed:
                return
            # In parallel, each connection gets a task of its own, which outlives this run.
            self._manager = MCPServerManager(
                closed,
                connect_in_parallel=True,
                strict=True,
                connect_timeout_seconds=_CONNECT_SECONDS,
            )
            self._connecting = asyncio.create_task(self._manager.connect_all(), context=Context())
        await asyncio.shield(self._connecting)
