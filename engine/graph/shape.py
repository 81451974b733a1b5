"""The nodes of a graph, and the routes that a node's value can take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..workflow import Workflow


@dataclass(eq=False, slots=True)
class Node:
    workflow: Workflow
    index: int
    routes: list[Route] = field(default_factory=list)
    feeds: list[Join] = field(default_factory=list)
    """The joins of which it is a source."""
    forks: list[Join] = field(default_factory=list)
    """The joins whose branches all begin here."""

    @property
    def name(self) -> str:
        return self.workflow.name

    def successors(self) -> list[Node]:
        targets = [target for route in self.routes for target in route.targets]
        return targets + [join.target for join in self.feeds]


@dataclass(eq=False, slots=True)
class Route:
    kind: Literal["always", "when", "switch", "pick", "map"]
    targets: list[Node]
    choose: Callable[[Any], Sequence[int]] | None = None
    """The indexes of the targets that a value goes to; it goes to all of them if this is None."""
    labels: list[str] = field(default_factory=list)
    limit: int | None = None
    each: str = ""
    """For a map, the name under which its running node is stored."""


@dataclass(eq=False, slots=True)
class Join:
    index: int
    sources: list[Node]
    target: Node
    leads_to: dict[Node, set[int]] = field(default_factory=dict)
    """For each successor of its fork, the sources that a value sent there is bound to reach."""
    key: str = field(init=False)
    slots: dict[Node, int] = field(init=False)

    def __post_init__(self) -> None:
        self.key = str(self.index)
        self.slots = {source: slot for slot, source in enumerate(self.sources)}
