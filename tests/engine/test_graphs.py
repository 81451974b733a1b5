"""Each construct of a graph, run and restored."""

import asyncio

import pytest

from rejoinder import Graph, Workflow, workflow
from rejoinder.engine import CallEvent
from rejoinder.testing import check_restores

from .helpers import World, answer, asker, events_of, node, prompts, resume

start, end = node("start"), node("end")
double, negate = node("double", lambda n: 2 * n), node("negate", lambda n: -n)


async def value_of(graph, input):
    result = await check_restores(graph.build(), input)
    assert result.status == "idle", result.error
    return result.outputs[0] if result.outputs else None


def doing(world, name):
    async def body(ctx, value):
        return await ctx.step(world.do, name)

    return Workflow(body, name=name)


async def test_a_chain_hands_each_value_on_and_reports_each_node():
    events = await events_of(Graph("g", double).chain(double, negate).build(), 3)
    assert events[-1].result.outputs == [-6]
    finished = [e.path for e in events if isinstance(e, CallEvent) and e.phase == "finished"]
    assert finished == ["g/double", "g/negate", "g"]


async def test_a_plain_async_function_is_a_node():
    async def shout(ctx, text: str):
        return text.upper()

    assert await value_of(Graph("g", shout), "hi") == "HI"


@pytest.mark.parametrize(("given", "result"), [(1, 2), (20, [40, -20]), (-1, -1)])
async def test_a_value_takes_every_edge_whose_condition_holds(given, result):
    graph = Graph("g", start).edge(start, double, when=lambda n: n > 0)
    assert await value_of(graph.edge(start, negate, when=lambda n: n > 9), given) == result


@pytest.mark.parametrize(("given", "result"), [(20, 40), (5, -5), (0, 0)])
async def test_a_switch_takes_the_first_case_that_holds_or_the_default(given, result):
    cases = [(lambda n: n > 9, double), (lambda n: n > 0, negate)]
    assert await value_of(Graph("g", start).switch(start, cases, default=end), given) == result


async def test_a_join_gets_its_values_in_the_order_declared():
    nothing = node("nothing", lambda n: None)
    graph = Graph("g", start).fan_out(start, [double, negate, nothing])
    assert await value_of(graph.join([negate, nothing, double], end), 3) == [-3, None, 6]


@pytest.mark.parametrize(
    ("picked", "result"), [(["negate", double], [6, -3]), ([negate], [-3]), ([], [])]
)
async def test_a_join_waits_only_for_what_was_picked(picked, result):
    graph = Graph("g", start).fan_out(start, [double, negate], pick=lambda n: picked)
    assert await value_of(graph.join([double, negate], end), 3) == result


@pytest.mark.parametrize(("given", "result"), [(3, [-6]), (0, [])])
async def test_a_pick_may_have_one_target(given, result):
    graph = Graph("g", start).fan_out(start, [double], pick=lambda n: [double] if n else [])
    assert await value_of(graph.edge(double, negate).join([negate], end), given) == result


async def test_a_fork_of_one_can_be_joined_in_a_loop():
    first, again = node("first", lambda got: got[0]), node("again")
    graph = Graph("g", start).edge(start, again).fan_out(again, [double]).join([double], first)
    assert await value_of(graph.edge(first, again, when=lambda n: n < 8), 1) == 8


async def test_picking_what_is_no_target_fails():
    graph = Graph("g", start).fan_out(start, [double], pick=lambda n: ["triple"]).build()
    assert "'triple', not a target" in str((await graph.run(1)).error)


async def test_each_branch_gets_its_own_copy():
    a, b = (node(name, lambda got, name=name: got.append(name) or got) for name in "ab")
    graph = Graph("g", start).fan_out(start, [a, b]).join([a, b], end)
    assert await value_of(graph, [0]) == [[0, "a"], [0, "b"]]


@pytest.mark.parametrize("items", [[], [1], [3, 1, 2]])
async def test_a_map_gives_its_results_in_the_order_of_its_items(items):
    graph = Graph("g", start).map(start, double).edge(double, end)
    assert await value_of(graph, items) == [2 * n for n in items]


async def test_a_map_pauses_within_its_limit():
    @workflow
    async def each(ctx, item: str):
        return await ctx.ask(item)

    graph = Graph("g", start).map(start, each, limit=2).join([each], end).build()
    paused = await graph.run(["a", "b", "c"])
    assert [(p.path, p.prompt) for p in paused.pending] == [("g/each", "a"), ("g/each", "b")]
    paused = await answer(graph, paused, {"b": "B"})
    assert (await answer(graph, paused, {"c": "C", "a": "A"})).outputs == [["A", "B", "C"]]


async def test_a_map_needs_a_list():
    graph = Graph("g", start).map(start, double).build()
    assert "needs a list, not int" in str((await graph.run(1)).error)


@pytest.mark.parametrize(("max_steps", "status"), [(4, "idle"), (3, "failed")])
async def test_max_steps_bounds_a_loop_across_pauses(max_steps, status):
    ask = asker("again")
    graph = Graph("g", ask, max_steps=max_steps).edge(ask, ask, when=bool).build()
    result = await check_restores(graph, answer=[1, 1, 1, 0])
    assert result.status == status
    assert status == "idle" or "max_steps=3" in str(result.error)


async def test_a_join_with_one_of_two_values_at_the_pause_still_fires():
    world = World()
    quick, slow = doing(world, "quick"), asker("slow")
    graph = Graph("g", start).fan_out(start, [quick, slow]).join([quick, slow], end).build()
    assert (await answer(graph, await graph.run(0), {"slow": 1})).outputs == [["quick", 1]]
    assert world.done == ["quick"]


async def test_a_join_takes_its_values_from_one_round_though_rounds_overlap():
    @workflow
    async def slow(ctx, round):
        await ctx.ask(f"round {round}")
        return round

    @workflow
    async def pair(ctx, both):
        await ctx.say(str(both))

    fork, fast = node("fork", lambda n: n + 1), node("fast")
    graph = Graph("g", fork).fan_out(fork, [fast, slow]).join([fast, slow], pair)
    graph = graph.edge(fast, fork, when=lambda n: n < 3).build()
    result = await graph.run(0)
    assert sorted(prompts(result)) == ["round 1", "round 2", "round 3"]
    for n in (2, 3, 1):
        result = await answer(graph, result, {f"round {n}": ""})
        assert result.outputs == [str([n, n])]
    assert result.status == "idle"


@pytest.mark.timeout(30)
async def test_a_fast_branch_runs_ahead_of_a_slow_one():
    arrived = asyncio.Event()

    @workflow
    async def slow(ctx, _):
        return await ctx.step(arrived.wait)

    last = node("last", lambda n: arrived.set() or n)
    graph = Graph("g", start).fan_out(start, [slow, double]).chain(double, negate, last)
    assert (await graph.join([slow, last], end).build().run(1)).outputs == [[True, -2]]


async def test_a_run_that_can_go_no_further_with_a_join_half_full_fails():
    unsure = node("unsure")
    graph = Graph("g", start).fan_out(start, [double, unsure]).join([double, negate], end)
    graph.edge(unsure, negate, when=lambda n: n > 0).edge(unsure, negate, when=lambda n: n < 0)
    assert "join into end has 1 of its 2 values" in str((await graph.build().run(0)).error)


async def test_a_failed_branch_is_resumed_without_its_siblings():
    world = World("b")
    branches = [doing(world, name) for name in "abc"]
    graph = Graph("g", start).fan_out(start, branches).join(branches, end).build()
    failed = await graph.run(0)
    world.broken.clear()
    assert (await resume(graph, failed)).outputs == [["a", "b", "c"]]
    assert world.done == ["a", "b", "c", "b"]


async def test_a_condition_that_raises_does_not_repeat_its_nodes_steps():
    world, mended = World(), []
    act = doing(world, "act")
    graph = Graph("g", act).edge(act, end, when=lambda value: mended[0]).build()
    failed = await graph.run(0)
    assert isinstance(failed.error, IndexError)
    mended.append(True)
    assert ((await resume(graph, failed)).outputs, world.done) == (["act"], ["act"])


async def test_function_nodes_share_state_and_a_graph_within_has_its_own():
    def counter(name):
        async def count(ctx, seen):
            ctx.state.set("n", ctx.state.get("n", 0) + 1)
            return [*seen, ctx.state.get("n")]

        return Workflow(count, name=name)

    a, b, c, d = map(counter, "abcd")
    inner = Graph("inner", b).chain(b, c).build()
    graph = Graph("g", a).chain(a, inner, d).build()
    first = await graph.run([])
    assert first.outputs == [[1, 1, 2, 2]]
    assert (await graph.run([], checkpoint=first.checkpoint)).outputs == [[3, 1, 2, 4]]


async def test_drawing_on_changes_no_graph_that_was_built():
    drawing = Graph("g", double)
    built = drawing.build()
    drawing.edge(double, negate)
    assert (await built.run(1)).outputs == [2]
