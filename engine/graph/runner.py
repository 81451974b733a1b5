"""Running a graph. Its subtree holds only its running nodes, its open joins and its endings.

A node's key is its *lane* and *depth*. A lane is one line of nodes that run after one another, and
forks into new ones; the depth counts the nodes that led here. Neither depends on which branch was
faster, so ids are the same under every schedule. A node is replaced by its successors with no wait
in between, so every commit sees a whole graph.
"""

from __future__ import annotations

from collections.abc import Awaitable
from functools import cached_property
from hashlib import blake2b
from typing import Any

from ..codec import Json
from ..context import Context
from ..errors import CheckpointUnreadable
from ..journal.tree import Entry, written_order
from ..runtime.calls import (
    collapse,
    first_failure,
    frame_for,
    hand_up_hold,
    invoke,
    report,
    run_all,
)
from ..runtime.events import CallEvent
from ..runtime.frames import Frame
from ..runtime.scheduler import Fork, Halt, Strand
from ..workflow import Workflow
from .shape import Join, Node, Route

Firings = dict[str, str]
"""For each join ahead, by index, the key of the entry that collects this firing of its fork."""

_LONGEST_LANE = 48
_NO_FIRINGS: Firings = {}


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
            route.each: _Map(route) for node in nodes for route in node.routes if route.each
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

    def _unresolved_input(self) -> set[str]:
        return self._start.workflow._unresolved_input()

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


class _Map(Workflow):
    """The node that stands for a map: it calls the target on each item."""

    _transparent = True

    def __init__(self, route: Route) -> None:
        self._target, self._limit = route.targets[0].workflow, route.limit
        super().__init__(_no_code, name=self._target.name, parts=[self._target])

    async def _enter(self, frame: Frame, strand: Strand, items: Any) -> list[Any]:
        target, run, entries = self._target, frame.run, frame.entry.children
        if not isinstance(items, list | tuple):
            raise TypeError(f"The map into {target.name} needs a list, not {type(items).__name__}.")
        # The items come from the journal and not from code, so there is nothing to check them by.
        begun = {"kind": "call", "name": target.name, "print": "", "version": target.version}
        frame.unclaimed, scope = None, strand.scope

        async def call(index: int, worker: Strand) -> Any:
            worker.scope, key = scope, str(index)
            if (entry := entries.get(key)) is None:
                if run.scheduler.replaying:
                    await worker.pass_gate()
                entry = run.journal.add(frame.entry, key, begun)
                if run.emit:
                    run.emit(CallEvent(f"{frame.path}/{target.name}", entry.address, "started"))
            elif entry.record["kind"] != "call":
                raise _damaged(frame)
            elif "result" in entry.record:
                return frame.decode(entry.record["result"], None, target._types_within(frame.types))
            return await invoke(_node_frame(target, entry, frame), worker, items[index], collapse)

        fork = Fork(run.scheduler, strand, call, self._limit)
        return await run_all(strand, fork, range(len(items)))


def _node_frame(workflow: Workflow, entry: Entry, graph: Frame) -> Frame:
    frame = frame_for(workflow, entry, graph)
    if workflow._is_function:
        frame.state = graph.state
    elif workflow._transparent:
        frame.path, frame.state = graph.path, graph.state
    return frame


def _damaged(frame: Frame) -> Halt:
    error = CheckpointUnreadable(f"The records of the graph {frame.path} are damaged.")
    return frame.refuse(error)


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
            running = [self._begin(graph._start, "", stored, "", 1, {})]
        elif shape != graph._shape:
            changed = frame.changed(
                f"a graph of shape {shape}", f"has other edges ({graph._shape})"
            )
            raise frame.refuse(changed)
        else:
            if not all(map(self._fits, self.entries.values())):
                raise _damaged(frame)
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

    def _fits(self, entry: Entry) -> bool:
        """Whether a restored record is one that this graph could have written."""
        record, graph = entry.record, self.graph
        if record["kind"] == "join":
            slots = {key: slot.record for key, slot in entry.children.items()}
            expected = set(map(str, record["expects"]))
            return slots.keys() <= expected and all("depth" in slot for slot in slots.values())
        if record["kind"] == "node":
            known = "each" not in record or record["each"] in graph._maps
            return known and record["name"] in graph._nodes
        return bool(record["kind"] == "value")

    async def _run_lanes(self, strand: Strand, running: list[Entry]) -> None:
        failed: dict[Entry, str] = {}

        async def lane(first: Entry, worker: Strand) -> None:
            worker.scope, entry = strand.scope, first
            try:
                while successors := await self._advance(worker, entry):
                    entry = successors[0]
                    worker.fork.spawn(successors[1:])
            except Exception:
                failed[first] = entry.key
                raise

        fork = Fork(self.frame.run.scheduler, strand, lane)
        fork.spawn(running)
        await fork.wait()
        if fork.failures:
            lanes = sorted(fork.failures, key=lambda job: (written_order(failed[job]), failed[job]))
            raise first_failure(strand, fork, [fork.failures[job] for job in lanes])

    def _advance(self, strand: Strand, entry: Entry) -> Awaitable[list[Entry]]:
        """Run one node, and give the entries of the nodes that follow it."""
        outer, record, graph = self.frame, entry.record, self.graph
        each = record.get("each")
        workflow = graph._maps[each] if each else graph._nodes[record["name"]].workflow
        value = None if "restarts" in record else outer.decode(record["input"])
        return invoke(_node_frame(workflow, entry, outer), strand, value, self._hand_on)

    def _hand_on(self, frame: Frame, result: Any) -> list[Entry]:
        outer, entry, record = self.frame, frame.entry, frame.entry.record
        node = self.graph._nodes[record["name"]]
        lane, depth, firings = record["lane"], record["depth"], record.get("firings", _NO_FIRINGS)
        # Whatever can fail comes first: a node that fails stays as it is, to be resumed.
        stored = outer.encode(result, f"the result of {frame.path}")
        ways: list[tuple[Node, str]] = []
        for route in node.routes:
            targets, choose = route.targets, route.choose
            for index in choose(outer.decode(stored)) if choose else range(len(targets)):
                ways.append((targets[index], route.each))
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
        if outer.run.emit:
            report(frame, "finished")
        if len(ways) == 1 and not node.feeds and not node.forks:
            target, each = ways[0]
            return [self._begin(target, each, stored, lane, depth + 1, firings)]
        if not ways and not node.feeds and not node.forks and result is not None:
            ending = {"kind": "value", "value": stored, "node": node.index}
            self.journal.add(outer.entry, f"end:{entry.key}", ending)
        if node.forks:
            firings = self._fire(node, entry, [target for target, _ in ways])
        successors = []
        for n, (target, each) in enumerate(ways):
            lane = _lane(f"{entry.key}-{n}.")
            successors.append(self._begin(target, each, stored, lane, depth + 1, firings))
        for join in node.forks:
            if node not in join.slots:  # nothing may have been picked
                successors += self._join_if_full(join, self.entries[firings[join.key]], depth)
        for join in node.feeds:
            collected = self.entries[firings[join.key]]
            slot = {"kind": "value", "value": stored, "depth": depth}
            self.journal.add(collected, str(join.slots[node]), slot)
            successors += self._join_if_full(join, collected, depth)
        return successors

    def _begin(
        self, node: Node, each: str, stored: Json, lane: str, depth: int, to: Firings
    ) -> Entry:
        workflow, frame = self.graph._maps[each] if each else node.workflow, self.frame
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
        opened = {join.key: f"join{join.index}:{entry.key}" for join in fork.forks}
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
                "firings": {k: v for k, v in firings.items() if k != join.key},
            }
            self.journal.add(self.frame.entry, opened[join.key], record)
        return firings

    def _check_slot(self, join: Join, source: Node, firings: Firings) -> None:
        collected = self.entries.get(firings.get(join.key, ""))
        slot = join.slots[source]
        if collected is not None and collected.record["kind"] != "join":
            raise _damaged(self.frame)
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
        return [self._begin(join.target, "", values, record["lane"], depth + 1, record["firings"])]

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
