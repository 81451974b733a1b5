"""Random nested programs, and what they mean, worked out without the engine.

A program turns one number into another. Every operation mixes its own id into the number, so each
execution of a step, an ask or a say has a label that nothing else has.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import count

WITHDRAW = "withdraw"


@dataclass(frozen=True)
class Op:
    kind: str
    id: int
    parts: tuple["Op", ...] = ()
    times: int = 0
    limit: int | None = None


def mix(*parts):
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=6).digest())


def picked(op, value):
    return [n for n in range(len(op.parts)) if n == value % len(op.parts) or value >> (n + 8) & 1]


def items(op, value):
    return [mix(op.id, value, n) for n in range(value % (op.times + 1))]


LEAVES = ["pure", "step", "step", "flaky", "ask", "ask", "ask", "say", "count", "peek"]
FORKS = ["all", "all", "pick", "map"]
CALLS = ["call", "graph", "graph", "restart", "answering", "passing", "rewording"]
COMPOSITES = ["sequence", "sequence", "switch", "loop", "catch", "clean up", *FORKS, *CALLS]


def generate(rng: random.Random) -> Op:
    ids = count()

    def make(depth, racing):
        """`racing` says that another branch shares this one's state, so reads would be a race."""
        if depth == 0 or rng.random() < 0.12:
            kind = rng.choice(LEAVES)
            return Op("count" if kind == "peek" and racing else kind, next(ids))
        kind = rng.choice(COMPOSITES)
        width = {"sequence": rng.randint(2, 3), "switch": 2, "all": rng.randint(1, 3), "pick": 3}
        racing = kind in FORKS or (racing and kind not in CALLS)
        parts = tuple(make(depth - 1, racing) for _ in range(width.get(kind, 1)))
        return Op(kind, next(ids), parts, rng.randint(1, 3), rng.choice([None, None, 1, 2]))

    body = Op("sequence", next(ids), (make(rng.randint(2, 4), False), make(2, False)))
    return Op("graph", next(ids), (body,)) if rng.random() < 0.3 else body


# The interpreter. Each operation is a generator, which yields the set of labels that it waits on.

BROKEN = "broken"
"""Among those labels: a failure that nothing catches, which a resume gets past."""


class Caught(Exception):
    pass


@dataclass
class World:
    answers: dict = field(default_factory=dict)
    steps: Counter = field(default_factory=Counter)
    outputs: list = field(default_factory=list)
    state: Counter = field(default_factory=Counter)


@dataclass(frozen=True)
class Place:
    world: World
    state: Counter
    turn: int
    catching: bool = False
    drawn: bool = False
    """It is part of a graph's own drawing, where only a map has a limit."""
    handlers: tuple[Op, ...] = ()


def meaning(op, value, at):
    world, label = at.world, mix(op.id, value)
    if op.kind not in ("sequence", "switch", "loop", *FORKS):
        at = replace(at, drawn=False)
    match op.kind:
        case "pure":
            return label
        case "step":
            world.steps[label] += 1
            return mix(label)
        case "flaky":
            world.steps[label] += 1
            if at.catching:
                raise Caught
            yield {BROKEN}
            world.steps[label] += 1
            return mix(label)
        case "ask":
            return mix(label, (yield from asked(label, at)))
        case "say":
            world.outputs.append(str(label))
            return label
        case "count":
            at.state["total"] += 1
            at.state[at.turn] += 1
            return label
        case "peek":
            return mix(label, at.state[at.turn])
        case "sequence":
            for part in op.parts:
                value = yield from meaning(part, value, at)
            return value
        case "switch":
            return (yield from meaning(op.parts[value % 2], value, at))
        case "loop":
            for n in range(op.times):
                value = yield from meaning(op.parts[0], mix(op.id, value, n), at)
            return value
        case "all" | "pick":
            chosen = picked(op, value) if op.kind == "pick" else range(len(op.parts))
            branches = [meaning(op.parts[n], value, at) for n in chosen]
            return mix(op.id, (yield from together(branches, None if at.drawn else op.limit)))
        case "map":
            inside = replace(at, drawn=False)
            branches = [meaning(op.parts[0], item, inside) for item in items(op, value)]
            return mix(label, (yield from together(branches, op.limit)))
        case "catch":
            try:
                return (yield from meaning(op.parts[0], value, replace(at, catching=True)))
            except Caught:
                world.steps[label] += 1
                return label
        case "clean up":
            return (yield from cleaning_up(meaning(op.parts[0], value, at), label, world))
        case "restart":
            inside = replace(at, state=Counter())
            for n in range(op.times):
                value = yield from meaning(op.parts[0], mix(op.id, value, n), inside)
            return value
    handlers = at.handlers if op.kind in ("call", "graph") else (op, *at.handlers)
    inside = replace(at, state=Counter(), drawn=op.kind == "graph", handlers=handlers)
    return (yield from meaning(op.parts[0], value, inside))


def asked(label, at):
    for handler in at.handlers:
        if handler.kind == "answering":
            at.world.steps[mix(handler.id, label)] += 1
            return mix(mix(handler.id, label))
        if handler.kind == "rewording":
            label = mix(handler.id, label)
    while label not in at.world.answers:
        yield {label}
    return at.world.answers[label]


def together(branches, limit):
    results = {}
    while True:
        waiting, parked, failed = set(), 0, False
        for n, branch in enumerate(branches):
            if n in results or parked == limit:
                continue
            try:
                labels = next(branch)
            except StopIteration as end:
                results[n] = end.value
            except Caught:
                failed = True
            else:
                waiting |= labels
                parked += BROKEN not in labels
        if failed:
            raise Caught
        if not waiting:
            return [results[n] for n in range(len(branches))]
        yield waiting


def cleaning_up(body, label, world):
    """An `except` clause that runs a step and raises again. That step only ever counts once."""
    try:
        while True:
            labels = next(body)
            if BROKEN in labels:
                world.steps[label] = 1
            yield labels
    except StopIteration as end:
        return end.value
    except Caught:
        world.steps[label] = 1
        raise


class Conversation:
    """The turns of one conversation with a program."""

    def __init__(self, program):
        self.program, self.world, self.turns, self.begun = program, World(), {}, 0
        self.waiting = {}

    def run(self, answers, new_turn):
        """Returns the status, the labels of the pending requests and the outputs, sorted."""
        self.world.answers |= answers
        self.world.outputs = []
        self._advance(list(self.turns))
        if new_turn:
            self.begun += 1
            at = Place(self.world, self.world.state, self.begun, drawn=self.program.kind == "graph")
            body = self.program.parts[0] if at.drawn else self.program
            self.turns[self.begun] = meaning(body, self.begun, at)
            self._advance([self.begun])
        pending = [x for labels in self.waiting.values() if BROKEN not in labels for x in labels]
        failed = any(BROKEN in labels for labels in self.waiting.values())
        status = "failed" if failed else "paused" if pending else "idle"
        return status, sorted(pending), sorted(self.world.outputs)

    def _advance(self, numbers):
        for number in numbers:
            try:
                self.waiting[number] = next(self.turns[number])
            except StopIteration as end:
                self.world.outputs.append(str(end.value))
                self.waiting.pop(number, None)
                del self.turns[number]
