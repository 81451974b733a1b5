"""Workflows as Mermaid."""

from rejoinder import Graph, workflow

from .helpers import node

helper = node("helper")


@workflow
async def refund(ctx, order):
    await ctx.step(ctx.deps.refund, await ctx.call(helper, order))


def is_large(value):
    return value > 9


def test_a_graph_shows_its_edges_and_the_graphs_within():
    a, b, c, d = map(node, "abcd")
    inner = Graph("inner", a).fan_out(a, [b, c]).join([b, c], d).build()
    outer = Graph("outer", inner).switch(inner, [(is_large, a)], default=b).map(b, c).build()
    assert outer.to_mermaid().splitlines() == [
        "flowchart TD",
        '  subgraph n0["outer"]',
        '    subgraph n1["inner"]',
        '      n2["a"]',
        '      n3["b"]',
        '      n4["c"]',
        '      n5["d"]',
        "      n2 --> n3",
        "      n2 --> n4",
        '      n3 -- "join" --> n5',
        '      n4 -- "join" --> n5',
        "    end",
        '    n6["a"]',
        '    n7["b"]',
        '    n8["c"]',
        '    n1 -- "is large" --> n6',
        '    n1 -- "default" --> n7',
        '    n7 -- "each" --> n8',
        "  end",
    ]


def test_a_function_shows_the_workflows_that_it_names_but_not_itself():
    assert refund.to_mermaid() == 'flowchart TD\n  subgraph n0["refund"]\n    n1["helper"]\n  end\n'


def test_workflows_that_call_each_other_are_drawn_once():
    @workflow
    async def ping(ctx):
        await ctx.call(pong)

    @workflow
    async def pong(ctx):
        await ctx.call(ping)

    assert ping.to_mermaid().count("subgraph") == 2


def test_a_name_cannot_break_out_of_its_label():
    assert node('say "<b>"').to_mermaid() == 'flowchart TD\n  n0["say #34;#60;b#62;#34;"]\n'
