"""Running a graph. Its subtree holds only its running nodes, its open joins and its endings.

A node's key is its *lane* and *depth*. A lane is one line of nodes that run after one another, and
forks into new ones; the depth counts the nodes that led here. Neither depends on which branch was
faster, so ids are the same under every schedule. A node is replaced by its successors with no wait
in between, so every commit sees a whole graph.
"""

from __future__ import annotations

from collections.abc import Awaitable
from functools import cached_property, partial
from hashlib import blake2b
from typing import Any

from ..calls import first_failure, hand_up_hold, invoke, report
from ..codec import Json
from ..context import Context
from ..events import CallEvent
from ..frames import Frame
from ..journal import Entry, written_order
from ..scheduler import Fork, Strand
from ..workflow import Workflow
from .shape import Join, Node, Route

Firings = dict[str, str]
"""For each join ahead, by index, the key of the entry that collects this firing of its fork."""

_LONGEST_LANE = 48


async def _no_code(ctx: Context, value: Any) -> None:
    """A graph's code is that of its nodes."""


class GraphWorkflow(Workflow):
    def __init__(
        self, name: str, nodes: list[Node], joins: list[Join], max_steps: int, options: Any
    ) -> None:
        edges = [
            (node.name, target.name, route.labels[n] if route.labels else "")
            for node in nodes
            for route in node.routes
            for n, target in enumerate(route.targets)
        ]
        edges += [(source.name, j.target.name, "join") for j in joins for source in j.sources]
        parts = [node.workflow for node in nodes]
        super().__init__(_no_code, name=name, parts=parts, edges=edges, **options)
        self._start, self._max_steps = nodes[0], max_steps
        self._nodes = {node.name: node for node in nodes}
        self._maps = {
            route: _each(route) for node in nodes for route in node.routes if route.kind == "map"
        }
        drawing = [
            sorted(
                (n.name, [(r.kind, [t.name for t in r.targets]) for r in n.routes]) for n in nodes
            ),
            [([source.name for source in j.sources], j.target.name) for j in joins],
        ]
        self._shape = blake2b(ascii(drawing).encode(), digest_size=8).hexdigest()

    @cached_property
    def input_type(self) -> Any:
        return self._start.workflow.input_type

    @cached_property
    def output_type(self) -> Any:
        """Known only if one node ends the graph, whichever way it goes."""
        nodes = self._nodes.values()
        ends = [node for node in nodes if not node.successors()]
        unsure = any(route.kind not in ("always", "switch") for n in nodes for route in n.routes)
        if len(ends) != 1 or unsure:
            return Any
        return ends[0].workflow.output_type

    def _enter(self, frame: Frame, strand: Strand, value: Any) -> Awaitable[Any]:
        return _GraphRun(self, frame).run(strand, value)


def _each(route: Route) -> Workflow:
    """The node that stands for a map: it calls the target on each item."""
    target = route.targets[0].workflow

    async def each(ctx: Context, items: Any) -> list[Any]:
        if not isinstance(items, list | tuple):
            raise TypeError(f"The map into {target.name} needs a list, not {type(items).__name__}.")

        async def one(item: Any) -> Any:
            return await ctx.call(target, item)

        return await ctx.gather(*[one(item) for item in items], limit=route.limit)

    mapper = Workflow(each, name=target.name, parts=[target])
    mapper._transparent = True
    return mapper


class _GraphRun:
    def __init__(self, graph: GraphWorkflow, frame: Frame) -> None:
        self.graph, self.frame = graph, frame
        self.journal, self.entries = frame.run.journal, frame.entry.children

    async def run(self, strand: Strand, value: Any) -> Any:
        frame, graph = self.frame, self.graph
        shape = frame.entry.record.get("shape")
        if shape is None:
            await strand.pass_gate()
            stored = frame.encode(value, f"the input of {frame.path}")
            self.journal.amend(frame.entry, shape=graph._shape)
            running = [self._begin(graph._start, None, stored, "", 1, {})]
        elif shape != graph._shape:
            changed = frame.changed(
                f"a graph of shape {shape}", f"has other edges ({graph._shape})"
            )
            raise frame.run.refuse(frame, changed)
        else:
            frame.unclaimed = None
            running = self._of_kind("node")
        while len(running) == 1:  # a chain needs no task of its own
            running = await self._advance(strand, running[0])
        if running:
            await self._run_lanes(strand, running)
        return self._result()

    def _of_kind(self, kind: str) -> list[Entry]:
        found = [entry for entry in self.entries.values() if entry.record["kind"] == kind]
        return sorted(found, key=lambda e: (written_order(e.key), e.key)) if found[1:] else found

    async def _run_lanes(self, strand: Strand, running: list[Entry]) -> None:
        fork = Fork(self.frame.run.scheduler, strand)
        failures: dict[str, Exception] = {}

        async def lane(entry: Entry, worker: Strand) -> None:
            worker.scope = strand.scope
            try:
                while successors := await self._advance(worker, entry):
                    entry = successors[0]
                    for other in successors[1:]:
                        fork.spawn(partial(lane, other))
            except Exception as error:
                failures[entry.key], fork.failed = error, True

        for entry in running:
            fork.spawn(partial(lane, entry))
        await fork.wait()
        if failures:
            keys = sorted(failures, key=lambda key: (written_order(key), key))
            raise first_failure(strand, fork, [failures[key] for key in keys])

    def _advance(self, strand: Strand, entry: Entry) -> Awaitable[list[Entry]]:
        """Run one node, and give the entries of the nodes that follow it."""
        outer, record = self.frame, entry.record
        node = self.graph._nodes[record["name"]]
        workflow = node.workflow
        if "each" in record:
            workflow = self.graph._maps[
                self.graph._nodes[record["each"][0]].routes[record["each"][1]]
            ]
        elif record["version"] != workflow.version:
            workflow = outer.run.version_for(outer, entry)
        frame = Frame(outer.run, outer.turn, workflow, entry, outer)
        value = None if "restarts" in record else outer.decode(record["input"])
        return invoke(frame, strand, value, partial(self._hand_on, node, frame))

    def _hand_on(self, node: Node, frame: Frame, result: Any) -> list[Entry]:
        outer, entry, record = self.frame, frame.entry, frame.entry.record
        lane, depth, firings = record["lane"], record["depth"], record.get("firings", {})
        # Whatever can fail comes first: a node that fails stays as it is, to be resumed.
        stored = outer.encode(result, f"the result of {frame.path}")
        ways: list[tuple[Node, list[Any] | None]] = []
        for number, route in enumerate(node.routes):
            each = [node.name, number] if route.kind == "map" else None
            for target in route.choose(outer.decode(stored)) if route.choose else route.targets:
                ways.append((target, each))
        if depth >= self.graph._max_steps and (ways or node.feeds or node.forks):
            raise RuntimeError(
                f"Graph {outer.path} reached max_steps={depth} at {node.name}. End the loop "
                "sooner, or raise max_steps."
            )
        for join in node.feeds:
            if join not in node.forks:
                self._check_slot(join, node, firings)

        hand_up_hold(frame)
        self.journal.remove(entry)
        report(frame, "finished")
        if len(ways) == 1 and not node.feeds and not node.forks:
            return [self._begin(*ways[0], stored, lane, depth + 1, firings)]
        if not ways and not node.feeds and not node.forks and result is not None:
            ending = {"kind": "value", "value": stored, "node": node.index}
            self.journal.add(outer.entry, f"end:{entry.key}", ending)
        if node.forks:
            firings = self._fire(node, entry, [target for target, _ in ways])
        successors = [
            self._begin(target, each, stored, _lane(f"{entry.key}-{n}."), depth + 1, firings)
            for n, (target, each) in enumerate(ways)
        ]
        for join in node.feeds:
            collected = self.entries[firings[str(join.index)]]
            slot = {"kind": "value", "value": stored, "depth": depth}
            self.journal.add(collected, str(join.slots[node]), slot)
        for join in dict.fromkeys(node.feeds + node.forks):
            successors += self._join_if_full(join, self.entries[firings[str(join.index)]], depth)
        return successors

    def _begin(
        self, node: Node, each: list[Any] | None, stored: Json, lane: str, depth: int, to: Firings
    ) -> Entry:
        workflow, frame = node.workflow, self.frame
        record = {
            "kind": "node",
            "name": workflow.name,
            "version": workflow.version,
            "input": stored,
            "lane": lane,
            "depth": depth,
        }
        if to:
            record["firings"] = to
        if each:
            record["each"] = each
        entry = self.journal.add(frame.entry, f"{lane}{depth}", record)
        if frame.run.emit and not each:
            frame.run.emit(CallEvent(f"{frame.path}/{workflow.name}", entry.address, "started"))
        return entry

    def _fire(self, fork: Node, entry: Entry, targets: list[Node]) -> Firings:
        """Open each join of this fork, for the branches that have just been chosen."""
        opened = {str(join.index): f"join{join.index}:{entry.key}" for join in fork.forks}
        firings: Firings = entry.record.get("firings", {}) | opened
        picks = any(route.kind == "pick" for route in fork.routes)
        for join in fork.forks:
            expects = set(range(len(join.sources)))
            if picks:
                expects = {slot for target in targets for slot in join.leads_to.get(target, ())}
                expects |= {join.slots[fork]} if fork in join.slots else set()
            # The only join of a fork takes its lane back, so that a loop's keys do not grow.
            lane = _lane(f"{entry.key}-j{join.index}.") if fork.forks[1:] else entry.record["lane"]
            record = {
                "kind": "join",
                "name": join.target.name,
                "lane": lane,
                "expects": sorted(expects),
                "firings": {k: v for k, v in firings.items() if k != str(join.index)},
            }
            self.journal.add(self.frame.entry, opened[str(join.index)], record)
        return firings

    def _check_slot(self, join: Join, source: Node, firings: Firings) -> None:
        collected = self.entries.get(firings.get(str(join.index), ""))
        slot = join.slots[source]
        if collected is None or str(slot) in collected.children:
            problem = f"got a second value from {source.name} in one firing of its fork"
        elif len(collected.record["expects"]) < len(join.sources) and (
            slot not in collected.record["expects"]
        ):
            problem = f"got a value from {source.name}, whose branch was not picked"
        else:
            return
        raise RuntimeError(
            f"In graph {self.frame.path}, the join into {join.target.name} {problem}."
        )

    def _join_if_full(self, join: Join, collected: Entry, depth: int) -> list[Entry]:
        record = collected.record
        if len(collected.children) < len(record["expects"]):
            return []
        slots = [collected.children[str(slot)].record for slot in record["expects"]]
        depth = max((slot["depth"] for slot in slots), default=depth)
        self.journal.remove(collected)
        values = [slot["value"] for slot in slots]  # a stored list is the list of stored values
        return [
            self._begin(join.target, None, values, record["lane"], depth + 1, record["firings"])
        ]

    def _result(self) -> Any:
        for collected in self._of_kind("join"):
            name, got = collected.record["name"], len(collected.children)
            raise RuntimeError(
                f"Graph {self.frame.path} can go no further, and the join into {name} has {got} of "
                f"its {len(collected.record['expects'])} values."
            )
        endings = [entry.record for entry in self._of_kind("value") if "node" in entry.record]
        values = [self.frame.decode(e["value"]) for e in sorted(endings, key=lambda e: e["node"])]
        return values if values[1:] else values[0] if values else None


def _lane(text: str) -> str:
    if len(text) <= _LONGEST_LANE:
        return text
    return f"h{int.from_bytes(blake2b(text.encode(), digest_size=10).digest())}."
