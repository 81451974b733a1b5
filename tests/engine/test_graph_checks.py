"""What `build()` refuses, by name, and what it must not."""

from collections.abc import Sequence
from typing import Any, Literal

import pytest

from rejoinder import Graph, Message, Workflow

from .helpers import node

a, b, c, d, e = map(node, "abcde")


def typed(name, takes=Any, gives=Any):
    async def body(ctx, value: takes) -> gives:
        return value

    return Workflow(body, name=name)


def test_an_unreachable_node_is_refused():
    with pytest.raises(ValueError, match="nothing leads from a to c, d"):
        Graph("g", a).edge(a, b).edge(c, d).build()


def test_two_nodes_of_one_name_are_refused():
    with pytest.raises(ValueError, match="two different nodes named b"):
        Graph("g", a).chain(a, b, node("b")).build()


@pytest.mark.parametrize(
    ("gives", "takes"),
    [(int, str), (float, int), (list[int], list[str]), (None, int), (int | None, dict)],
)
def test_an_edge_whose_types_cannot_match_is_refused(gives, takes):
    source, target = typed("source", gives=gives), typed("target", takes)
    with pytest.raises(ValueError, match="edge from source to target carries"):
        Graph("g", source).edge(source, target).build()


@pytest.mark.parametrize(
    ("gives", "takes"),
    [
        (int, float),
        (int | str, str),
        (Any, int),
        (list[int], Sequence[int]),
        (Literal["a"], str),
        (Message, str),
        (str, list[Message]),
    ],
)
def test_an_edge_whose_types_may_match_is_accepted(gives, takes):
    source = typed("source", gives=gives)
    Graph("g", source).edge(source, typed("target", takes)).build()


def test_joins_maps_and_graphs_within_are_checked_by_type():
    number, numbers = typed("number", int, int), typed("numbers", gives=list[int])
    text = typed("text", str)
    for graph in (
        Graph("g", a).fan_out(a, [b, number]).join([b, number], typed("sum", int)),
        Graph("g", number).map(number, a),
        Graph("g", numbers).map(numbers, text),
        Graph("g", numbers).map(numbers, number).edge(number, typed("one", int)),
        Graph("g", inner := Graph("inner", number).build()).edge(inner, text),
    ):
        with pytest.raises(ValueError, match="carries"):
            graph.build()


@pytest.mark.parametrize(
    "graph",
    [
        Graph("g", a).switch(a, [(bool, b)], default=c).join([b, c], e),
        Graph("g", a).edge(a, b).edge(a, c, when=bool).join([b, c], e),
        Graph("g", a).fan_out(a, [b, d]).edge(d, c, when=bool).join([b, c], e),
        Graph("g", a).fan_out(a, [b, c]).join([b, c], e).edge(e, b, when=bool),
    ],
    ids=["cases of a switch", "a conditional branch", "a condition further on", "a loop into one"],
)
def test_a_join_that_could_starve_is_refused(graph):
    with pytest.raises(ValueError, match="join into e could starve"):
        graph.build()


def test_a_branch_may_choose_or_loop_on_its_way_to_a_join():
    f, g = node("f"), node("g")
    forked = Graph("g", a).fan_out(a, [b, c]).join([b, f], g)
    forked.switch(c, [(bool, d)], default=e).edge(d, c).edge(e, f).build()


async def waits(value):
    return True


@pytest.mark.parametrize(
    ("draw", "error"),
    [
        (lambda: Graph("g", a).edge(a, b, when=waits), TypeError),
        (lambda: Graph("g", Graph("unbuilt", a)), TypeError),
        (lambda: Graph("g", lambda ctx, value: value), TypeError),
        (lambda: Graph("g", "a"), TypeError),
        (lambda: Graph("g", a, max_steps=0), ValueError),
        (lambda: Graph("g", a).map(a, b, limit=0), ValueError),
        (lambda: Graph("g", a).join([a, a], b), ValueError),
    ],
)
def test_a_slip_in_the_drawing_is_refused_where_it_is_made(draw, error):
    with pytest.raises(error):
        draw()
