"""The tools by which an agent, ours or hosted, passes the conversation to a peer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rejoinder.engine import Workflow

from ..models import ToolSpec
from ..parts import tool_name


@dataclass(frozen=True)
class Transfer:
    """Returned by a participant of a handoff to pass the conversation to another."""

    to: str


def handoff_tools(owner: str, peers: Sequence[Workflow]) -> dict[str, Workflow]:
    """Each peer under the name of its tool."""
    tools = {tool_name(f"handoff_to_{peer.name}"): peer for peer in peers}
    if len(tools) < len(peers):
        raise ValueError(f"Two of {owner!r}'s peers would share a handoff tool; rename one.")
    return tools


def handoff_spec(name: str, peer: Workflow) -> ToolSpec:
    description = f"Hand the conversation to {peer.name}. {peer.description or ''}".strip()
    return ToolSpec(name, description, {"type": "object", "properties": {}})
