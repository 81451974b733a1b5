"""Drawing a graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

from ..workflow import Allow, Body, Workflow
from .checks import check
from .runner import GraphWorkflow
from .shape import Join, Node, Route

NodeLike = Workflow | Body
Condition = Callable[[Any], object]


class Graph:
    """Nodes, which are any workflows, and the edges along which their return values flow.

    The graph's result is the value of the node that ends it, or a list if several do. No value may
    pass through more than `max_steps` nodes, which bounds every loop.
    """

    def __init__(
        self,
        name: str,
        start: NodeLike,
        *,
        max_steps: int = 1000,
        version: int = 1,
        description: str = "",
        allow: Allow = (),
    ) -> None:
        if max_steps < 1:
            raise ValueError(f"The max_steps of graph {name} is at least 1, not {max_steps}.")
        self._name, self._max_steps = name, max_steps
        self._options: dict[str, Any] = {
            "version": version,
            "description": description,
            "allow": allow,
        }
        self._nodes: dict[NodeLike, Node] = {}
        self._joins: list[Join] = []
        self._node(start)

    def edge(self, source: NodeLike, target: NodeLike, *, when: Condition | None = None) -> Self:
        """Send the value of `source` to `target`, always or only `when(value)`."""
        origin, to = self._node(source), [self._node(target)]
        if when is None:
            return self._route(origin, Route("always", to))
        _check_choice(when, f"The condition of the edge from {origin.name}")
        route = Route("when", to, lambda value: (0,) if when(value) else (), [_label(when)])
        return self._route(origin, route)

    def chain(self, *nodes: NodeLike) -> Self:
        for node in nodes:
            self._node(node)
        for source, target in pairwise(nodes):
            self.edge(source, target)
        return self

    def switch(
        self,
        source: NodeLike,
        cases: Iterable[tuple[Condition, NodeLike]] | Mapping[Condition, NodeLike],
        default: NodeLike,
    ) -> Self:
        """Send the value to the target of the first `(condition, target)` that holds."""
        origin = self._node(source)
        pairs = list(cases.items() if isinstance(cases, Mapping) else cases)
        conditions = [condition for condition, _ in pairs]
        for condition in conditions:
            _check_choice(condition, f"In (condition, target) at {origin.name}, the condition")
        targets = [*(self._node(target) for _, target in pairs), self._node(default)]

        def choose(value: Any) -> list[int]:
            return [next((n for n, holds in enumerate(conditions) if holds(value)), len(pairs))]

        labels = [*map(_label, conditions), "default"]
        return self._route(origin, Route("switch", targets, choose, labels))

    def fan_out(
        self,
        source: NodeLike,
        targets: Sequence[NodeLike],
        *,
        pick: Callable[[Any], Iterable[NodeLike | str]] | None = None,
    ) -> Self:
        """Send the value to all targets at once, or to those that `pick(value)` gives or names.

        A join of picked branches waits only for those that were picked.
        """
        origin, nodes = self._node(source), [self._node(target) for target in targets]
        if pick is None:
            return self._route(origin, Route("always", nodes))
        _check_choice(pick, f"The pick at {origin.name}")
        known: dict[Any, int] = {node.name: n for n, node in enumerate(nodes)}
        known.update({target: n for n, target in enumerate(targets)})

        def choose(value: Any) -> list[int]:
            picked = list(pick(value))
            if strangers := [one for one in picked if one not in known]:
                raise ValueError(f"The pick at {origin.name} gave {strangers[0]!r}, not a target.")
            return sorted({known[one] for one in picked})

        return self._route(origin, Route("pick", nodes, choose, ["picked"] * len(nodes)))

    def map(self, source: NodeLike, target: NodeLike, *, limit: int | None = None) -> Self:
        """Run `target` on each item of the list that `source` returns, `limit` at a time.

        The list of its results, in the items' order, then flows along the edges of `target`.
        """
        if limit is not None and limit < 1:
            raise ValueError(f"The limit of a map is at least 1, not {limit}.")
        origin = self._node(source)
        each = f"{origin.name}:{len(origin.routes)}"
        return self._route(origin, Route("map", [self._node(target)], None, ["each"], limit, each))

    def join(self, sources: Sequence[NodeLike], target: NodeLike) -> Self:
        """Run `target` on a list with one value from each source, in this order.

        The values all come from one firing of the fork at which their branches began.
        """
        nodes = [self._node(source) for source in sources]
        if len(set(nodes)) != len(nodes) or not nodes:
            raise ValueError(f"In graph {self._name}, a join needs sources, each named once.")
        routes = [route for node in self._nodes.values() for route in node.routes]
        if any(route.kind == "map" and route.targets == nodes for route in routes):
            return self.edge(sources[0], target)  # a map's results are joined already
        join = Join(len(self._joins), nodes, self._node(target))
        self._joins.append(join)
        for node in nodes:
            node.feeds.append(join)
        return self

    def build(self) -> Workflow:
        """Check the graph, and return it as a workflow. A `ValueError` names what is wrong."""
        nodes, joins = self._snapshot()
        names: set[str] = set()
        for node in nodes:
            if node.name in names:
                raise ValueError(f"Graph {self._name} has two different nodes named {node.name}.")
            names.add(node.name)
        check(self._name, nodes, joins)
        return GraphWorkflow(self._name, nodes, joins, self._max_steps, self._options)

    def _snapshot(self) -> tuple[list[Node], list[Join]]:
        """A copy of the drawing, so that drawing on changes no graph that was built from it."""
        nodes = [Node(node.workflow, node.index) for node in self._nodes.values()]

        def copies(originals: list[Node]) -> list[Node]:
            return [nodes[node.index] for node in originals]

        joins = [Join(j.index, copies(j.sources), nodes[j.target.index]) for j in self._joins]
        for node, original in zip(nodes, self._nodes.values(), strict=True):
            node.routes = [
                replace(route, targets=copies(route.targets)) for route in original.routes
            ]
            node.feeds = [joins[join.index] for join in original.feeds]
        return nodes, joins

    def _node(self, given: NodeLike) -> Node:
        if isinstance(given, Graph):
            raise TypeError(f"Call .build() on graph {given._name} before making it a node.")
        if not isinstance(given, Workflow) and not callable(given):
            raise TypeError(f"A node of graph {self._name} is a workflow, not {given!r}.")
        if given not in self._nodes:
            workflow = given if isinstance(given, Workflow) else Workflow(given)
            self._nodes[given] = Node(workflow, len(self._nodes))
        return self._nodes[given]

    def _route(self, source: Node, route: Route) -> Self:
        source.routes.append(route)
        return self


def _check_choice(choice: object, what: str) -> None:
    if not callable(choice) or inspect.iscoroutinefunction(choice):
        raise TypeError(f"{what} is a plain function of the value. Do async work in a node.")


def _label(condition: Condition) -> str:
    name = getattr(condition, "__name__", "")
    return name.replace("_", " ") if name.isidentifier() else "when"
