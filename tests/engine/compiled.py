"""The programs of programs.py as workflows: functions, and graphs drawn flat.

A workflow takes `[value, turn, *counters]`, where the counters belong to the loops of a graph.
"""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import count

from rejoinder import Graph, Question, RequestWithdrawn, Workflow, step_key

from .programs import WITHDRAW, items, mix, picked


class Flaky(Exception):
    pass


@dataclass
class Outside:
    """The world that steps act on. It decides the schedule, by how long each of them takes."""

    rng: random.Random
    runs: Counter = field(default_factory=Counter)
    labels: dict = field(default_factory=dict)
    """By step key."""
    mended: set = field(default_factory=set)

    async def dawdle(self):
        for _ in range(self.rng.choice([0, 0, 1, 2, 5, 11])):
            await asyncio.sleep(0)


async def effect(outside, label, flaky=False, cleaning=False):
    known = outside.labels
    assert cleaning or step_key() in known or label not in known.values(), "a step's key changed"
    assert known.setdefault(step_key(), label) == label, "two steps have one key"
    await outside.dawdle()
    outside.runs[label] = 1 if cleaning else outside.runs[label] + 1
    if flaky and label not in outside.mended:
        raise Flaky(label)
    return mix(label)


async def perform(ctx, op, value, turn):
    label = mix(op.id, value)
    match op.kind:
        case "pure":
            return label
        case "step" | "flaky":
            return await ctx.step(effect, ctx.deps, label, op.kind == "flaky")
        case "ask":
            try:
                return mix(label, await ctx.ask(str(label), int))
            except RequestWithdrawn:
                return mix(label, WITHDRAW)
        case "say":
            await ctx.note(f"about to say {label}")
            return int((await ctx.say(str(label))).text)
        case "count":
            for key in ("total", str(turn)):
                ctx.state.set(key, ctx.state.get(key, 0) + 1)
            return label
        case "peek":
            return mix(label, ctx.state.get(str(turn), 0))
        case "sequence":
            for part in op.parts:
                value = await perform(ctx, part, value, turn)
            return value
        case "switch":
            return await perform(ctx, op.parts[value % 2], value, turn)
        case "loop":
            for n in range(op.times):
                value = await perform(ctx, op.parts[0], mix(op.id, value, n), turn)
            return value
        case "all" | "pick":
            chosen = picked(op, value) if op.kind == "pick" else range(len(op.parts))
            branches = [branch(ctx, op.parts[n], value, turn) for n in chosen]
            return mix(op.id, await ctx.gather(*branches, limit=op.limit))
        case "map":
            branches = [branch(ctx, op.parts[0], item, turn) for item in items(op, value)]
            return mix(label, await ctx.gather(*branches, limit=op.limit))
        case "catch":
            try:
                return await perform(ctx, op.parts[0], value, turn)
            except Flaky:
                await ctx.step(effect, ctx.deps, label)
                return label
        case "clean up":
            try:
                return await perform(ctx, op.parts[0], value, turn)
            except Flaky:
                await ctx.step(effect, ctx.deps, label, False, True)
                raise
    return await branch(ctx, op, value, turn)


def branch(ctx, op, value, turn):
    """A bare `ctx` call where the operation is one, and otherwise a coroutine."""
    if op.kind in ("step", "flaky"):
        return ctx.step(effect, ctx.deps, mix(op.id, value), op.kind == "flaky")
    handlers = {
        "answering": lambda asked: ctx.step(effect, ctx.deps, mix(op.id, int(asked.prompt))),
        "passing": lambda asked: ctx.ask(asked) if op.times == 1 else None,
        "rewording": lambda asked: Question(prompt=str(mix(op.id, int(asked.prompt)))),
    }
    if op.kind in ("call", "graph", "restart", *handlers):
        return ctx.call(compiled(op), [value, turn], on_request=handlers.get(op.kind))
    return perform(ctx, op, value, turn)


@cache
def compiled(op):
    async def once(ctx, given):
        return await perform(ctx, op if op.kind == "sequence" else op.parts[0], *given)

    async def restarting(ctx, given):
        (value, turn), done = given, ctx.state.get("rounds", 0)
        if done == op.times:
            return value
        ctx.state.set("rounds", done + 1)
        await ctx.restart([await perform(ctx, op.parts[0], mix(op.id, value, done), turn), turn])

    if op.kind == "graph":
        return _Drawing(op).build()
    return Workflow(restarting if op.kind == "restart" else once, name=f"w{op.id}")


class _Drawing:
    def __init__(self, op):
        self.names = (f"n{op.id}_{n}" for n in count())
        start = self.pure(lambda given: given)
        self.graph = Graph(f"g{op.id}", start=start, max_steps=100_000)
        self.graph.edge(self.draw(op.parts[0], start), self.pure(lambda given: given[0]))

    def build(self):
        return self.graph.build()

    def pure(self, fn):
        async def node(ctx, given):
            return fn(given)

        return Workflow(node, name=next(self.names))

    def after(self, source, fn):
        self.graph.edge(source, node := self.pure(fn))
        return node

    def function(self, op):
        async def node(ctx, given):
            return [await perform(ctx, op, *given[:2]), *given[1:]]

        return Workflow(node, name=next(self.names))

    def draw(self, op, source):
        """Draw `op` after `source`, and return the node that ends it."""
        graph = self.graph
        match op.kind:
            case "sequence":
                for part in op.parts:
                    source = self.draw(part, source)
                return source
            case "switch":
                even, odd, end = (self.pure(lambda given: given) for _ in range(3))
                graph.switch(source, [(lambda given: given[0] % 2 == 0, even)], default=odd)
                for part, head in zip(op.parts, (even, odd), strict=True):
                    graph.edge(self.draw(part, head), end)
                return end
            case "loop":
                counting = self.after(source, lambda given: [*given, 0])
                top = self.after(counting, lambda g: [mix(op.id, g[0], g[-1]), *g[1:-1], g[-1] + 1])
                last, end = self.draw(op.parts[0], top), self.pure(lambda given: given[:-1])
                graph.edge(last, top, when=lambda given: given[-1] < op.times)
                graph.edge(last, end, when=lambda given: given[-1] == op.times)
                return end
            case "all" | "pick":
                heads = [self.pure(lambda given: given) for _ in op.parts]
                end = self.pure(lambda got: [mix(op.id, [g[0] for g in got]), *got[0][1:]])
                pick = lambda given: [heads[n] for n in picked(op, given[0])]  # noqa: E731
                graph.fan_out(source, heads, pick=pick if op.kind == "pick" else None)
                graph.join([self.draw(*pair) for pair in zip(op.parts, heads, strict=True)], end)
                return end
            case "map":
                split = self.after(source, lambda g: [[item, *g[1:]] for item in items(op, g[0])])
                each = self.function(op.parts[0])
                graph.map(split, each, limit=op.limit)
                results = self.after(each, lambda got: [given[0] for given in got])
                end = self.pure(lambda got: [mix(mix(op.id, got[0][0]), got[1]), *got[0][1:]])
                graph.join([source, results], end)
                return end
        graph.edge(source, node := self.function(op))
        return node
