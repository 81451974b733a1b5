"""What `build()` refuses, and the tying of each join to its fork."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin, is_typeddict

from ..answers.inputs import alternatives, is_text
from .shape import Join, Node


def check(name: str, nodes: list[Node], joins: list[Join]) -> None:
    reachable = _reachable([nodes[0]])
    if lost := [node.name for node in nodes if node not in reachable]:
        raise ValueError(
            f"In graph {name}, nothing leads from {nodes[0].name} to {', '.join(lost)}."
        )
    _check_types(name, nodes)
    before: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for successor in node.successors():
            before[successor].append(node)
    for join in joins:
        _tie(name, join, nodes, before)


def _reachable(starts: Iterable[Node], avoiding: Node | None = None) -> set[Node]:
    found, queue = set(), list(starts)
    for node in queue:
        if node is not avoiding and node not in found:
            found.add(node)
            queue += node.successors()
    return found


def _tie(name: str, join: Join, nodes: list[Node], before: dict[Node, list[Node]]) -> None:
    """Find the join's fork, and check each branch."""
    sources = set(join.sources)
    fork = _fork_of(sources, nodes) if join.sources[1:] else _lone_fork(join.sources[0], before)
    starves = f"In graph {name}, the join into {join.target.name} could starve"
    if again := sources & _reachable([join.target], avoiding=fork):
        first = min(node.name for node in again)
        raise ValueError(f"{starves}: a loop returns to {first} without passing {fork.name}.")
    successors = set(fork.successors())
    # A branch that is not picked is not waited for, so it cannot starve the join.
    sure = {t for route in fork.routes if route.kind in ("always", "pick") for t in route.targets}
    for slot, source in enumerate(join.sources):
        if source is fork:
            continue
        bound = _bound_for(source, fork, before)
        if sure.isdisjoint(bound) and not _is_bound(fork, bound):
            raise ValueError(f"{starves}: a value that leaves {fork.name} may miss {source.name}.")
        for successor in bound & successors:
            join.leads_to.setdefault(successor, set()).add(slot)
    fork.forks.append(join)


def _fork_of(sources: set[Node], nodes: list[Node]) -> Node:
    """The last node that every way to these sources passes."""
    # Only a node with several ways out can be the fork. The nearest one cuts off the least.
    forks = [node for node in nodes if len(node.successors()) > 1 or node.index == 0]
    open_without = {node: _reachable(nodes[:1], avoiding=node) for node in forks}
    return max(
        (node for node in forks if sources.isdisjoint(open_without[node])),
        key=lambda node: len(open_without[node]),
    )


def _lone_fork(source: Node, before: dict[Node, list[Node]]) -> Node:
    """A join of one waits for no sibling: its source is its fork, unless a pick may skip that."""
    node = source
    while node.index and len(before[node]) == 1:
        node = before[node][0]
        if node.feeds or len(node.successors()) > 1:
            break
        if node.routes[0].kind == "pick":
            return node
    return source


def _bound_for(source: Node, fork: Node, before: dict[Node, list[Node]]) -> set[Node]:
    """The nodes from which a value goes on to `source`, whichever way each choice falls."""
    bound, queue = set(), [source]
    for node in queue:
        if node is not fork and node not in bound:
            bound.add(node)
            queue += before[node]
    while doubtful := {n for n in bound if n is not source and not _is_bound(n, bound)}:
        bound -= doubtful
    return bound


def _is_bound(node: Node, bound: set[Node]) -> bool:
    # Two or more conditions are taken to cover all cases. If they do not, the run says so.
    conditional = [route.targets[0] for route in node.routes if route.kind == "when"]
    return (
        (len(conditional) > 1 and bound.issuperset(conditional))
        or any(join.target in bound for join in node.feeds)
        or any(
            bound.issuperset(route.targets) if route.choose else not bound.isdisjoint(route.targets)
            for route in node.routes
            if route.kind != "when"
        )
    )


def _check_types(name: str, nodes: list[Node]) -> None:
    routes = [route for node in nodes for route in node.routes]
    mapped = {route.targets[0] for route in routes if route.kind == "map"}
    for node in nodes:
        gives: Any = node.workflow.output_type
        if node in mapped:
            gives = list[gives]
        ways = [(join.target, list[gives], join.target.workflow.input_type) for join in node.feeds]
        for route in node.routes:
            for target in route.targets:
                takes = target.workflow.input_type
                many = list[takes] | tuple[takes, ...]  # type: ignore[valid-type]
                ways.append((target, gives, many if route.kind == "map" else takes))
        for target, given, takes in ways:
            if not _can_match(given, takes):
                raise ValueError(
                    f"In graph {name}, the edge from {node.name} to {target.name} carries "
                    f"{_show(given)}, but {target.name} needs {_show(takes)}."
                )


def _show(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


def _can_match(given: Any, taken: Any) -> bool:
    return any(_overlap(a, b) for a in alternatives(given) for b in alternatives(taken))


def _overlap(given: Any, taken: Any) -> bool:
    """False only when no value can be of both types; what is not understood may match."""
    if is_text(given) and is_text(taken):
        return True
    a, b = _class_of(given), _class_of(taken)
    if a is None or b is None or (a, b) == (int, float):
        return True
    try:
        if not issubclass(a, b) and not issubclass(b, a):
            return False
    except TypeError:  # a protocol
        return True
    if Literal in (get_origin(given), get_origin(taken)) or tuple in (a, b):
        return True
    pairs = zip(get_args(given), get_args(taken), strict=False)
    return all(_can_match(inner, outer) for inner, outer in pairs)


def _class_of(annotation: Any) -> type | None:
    origin = get_origin(annotation) or annotation
    if origin is Literal:
        kinds = {type(value) for value in get_args(annotation)}
        return kinds.pop() if len(kinds) == 1 else None
    if is_typeddict(origin) or hasattr(origin, "__required_keys__"):
        return dict
    return origin if isinstance(origin, type) and origin is not Any else None
