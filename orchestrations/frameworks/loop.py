"""The workflow that hosts another framework: run a leg, ask what it asks, and run the next.

    input ──> leg ──> requests? ──yes──> ask them all ──> leg ──> …
                          └──no──> remember its state ──> a queued message? ──> return

The framework's state passes from leg to leg in their results, and reaches `ctx.state` only when a
turn is over. So a turn that fails or is withdrawn leaves the state as it was. What that turn said
and did is in the transcript, from which the next one catches up.

A framework cannot take a message while it waits for answers. Such a message begins a turn that
only queues it, and the waiting turn runs it when it is done.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rejoinder.engine import (
    Context,
    Decline,
    Declined,
    Message,
    Question,
    RequestWithdrawn,
    Workflow,
)

from ..requests import (
    ClientTool,
    HandoffUserInput,
    OutputReview,
    PlanReview,
    Reviewer,
    ToolApproval,
)
from ..schemas import as_input, as_text
from ..tools.handoffs import Transfer, handoff_tools
from .adapter import Adapter, Asked, Custom, Outline, node_name
from .asking import Asker, kind_of, request_class, request_of
from .legs import Legs, Memory, Setup, Stop
from .storage import Storage

_MEMORY, _WAITING, _QUEUE = "hosted.memory", "hosted.waiting", "hosted.queue"
_UNDELIVERED = "hosted.undelivered"

_OWN_CLASSES = (
    *(Stop, Memory, Asked, Custom, Transfer),
    *(Question, ToolApproval, ClientTool, HandoffUserInput, OutputReview, PlanReview),
)


class Hosted(Workflow):
    """What `host` returns."""

    def __init__(
        self,
        adapter: Adapter,
        classes: Mapping[str, type],
        reviewer: Reviewer,
        read_input: Callable[[Sequence[Message]], Any] | None,
        peers: Sequence[Workflow] = (),
        **definition: Any,
    ) -> None:
        self._again = partial(Hosted, adapter, classes, reviewer, read_input, **definition)
        handoffs = handoff_tools(definition["name"], peers)
        self._setup = setup = Setup(adapter, Storage(adapter.forms, classes), read_input, handoffs)
        self.tool_names = setup.tool_names

        async def hosted(ctx: Context, input: list[Message]) -> Any:
            return await _Turn(ctx, self.name, setup, reviewer).play(as_input(input))

        allow = {f"rejoinder.{cls.__name__}": cls for cls in _OWN_CLASSES} | dict(classes)
        super().__init__(hosted, allow=allow, **_picture(adapter.outline), **definition)

    def _among(self, peers: Sequence[Workflow]) -> Hosted:
        """This agent with a tool for handing off to each peer."""
        return self._again(peers=peers)


def _picture(outline: Outline) -> dict[str, Any]:
    """An outline as a workflow's `parts` and `edges`. The parts are only ever drawn."""
    parts = [
        Workflow(_drawn, name=node_name(part.name), **_picture(part)) for part in outline.parts
    ]
    edges = [(node_name(a), node_name(b), label) for a, b, label in outline.edges]
    return {"parts": parts, "edges": edges}


async def _drawn(ctx: Context) -> None:
    raise TypeError("This is a picture of a hosted node. Only its framework can run it.")


class _Turn:
    """One call of a hosted workflow."""

    def __init__(self, ctx: Context, name: str, setup: Setup, reviewer: Reviewer) -> None:
        self._ctx = ctx
        self._is_served = "/" not in ctx.address
        """Only then does its state outlive the call, and have other turns to share it with."""
        self._asker = Asker(ctx, name, reviewer, setup.storage, setup.peers)
        self._legs = Legs(ctx, name, setup, self._asker.announced)

    async def play(self, given: list[Message]) -> Any:
        ctx = self._ctx
        memory: Memory | None = ctx.state.get(_MEMORY)
        if memory is not None and not given and _is_users_turn(memory.stop):
            if ctx.is_pending(HandoffUserInput):
                return None
            answer = await ctx.ask(request_of(memory.stop.asked[0]), repeatable=True)
            given = [await ctx.append(Message("user", message.content)) for message in answer]
            memory = ctx.state.get(_MEMORY)
        if self._must_wait():
            ctx.state.set(_QUEUE, [*ctx.state.get(_QUEUE, []), given])
            return None
        if ctx.state.get(_QUEUE):  # The turn that was to run them failed. This one hears them.
            ctx.state.set(_QUEUE, [])
        heard = start = len(ctx.transcript)
        while True:
            try:
                stop = await self._converse(memory, given, heard)
            except (RequestWithdrawn, TimeoutError):
                if (queued := self._next_queued()) is None:
                    raise
            else:
                memory = self._remember(stop, heard)
                if (queued := self._next_queued()) is None:
                    break
                if (result := stop.result) is not None:
                    await ctx.say(result.text if isinstance(result, Declined) else as_text(result))
            given, heard = queued, max([heard, *(message.position + 1 for message in queued)])
        if isinstance(stop.result, Declined):
            raise Decline(stop.result.text)
        if _is_users_turn(stop):
            # Every approved call has run and is recorded, so the hold on this turn can go.
            await ctx.restart([], latest=True)
        return self._last_said(start) if stop.result is None else stop.result

    def _must_wait(self) -> bool:
        kinds = self._ctx.state.get(_WAITING, [])
        return any(self._ctx.is_pending(request_class(kind)) for kind in kinds)

    def _next_queued(self) -> list[Message] | None:
        queue: list[list[Message]] = self._ctx.state.get(_QUEUE, [])
        if not queue or self._must_wait():
            return None
        self._ctx.state.set(_QUEUE, queue[1:])
        return queue[0]

    def _remember(self, stop: Stop, heard: int) -> Memory:
        """Keep the framework's state, unless a later turn kept its own before this one resumed."""
        ctx = self._ctx
        memory: Memory | None = ctx.state.get(_MEMORY)
        if memory is None or memory.heard <= heard:
            memory = Memory(replace(stop, result=None), heard, len(ctx.transcript))
            ctx.state.set(_MEMORY, memory)
        return memory

    def _last_said(self, start: int) -> Message | None:
        ctx = self._ctx
        own = (m for m in reversed(ctx.transcript[start:]) if m.origin == ctx.address)
        return next((m for m in own if m.role == "assistant" and m.text), None)

    async def _converse(self, memory: Memory | None, given: list[Message], heard: int) -> Stop:
        """Run legs until the framework has ended, or waits only for the user's next message."""
        stop = await self._legs.begin(memory, given, heard if self._is_served else None)
        while stop.asked and not _is_users_turn(stop):
            if transfer := await self._asker.transfer(stop.asked):
                return replace(stop, asked=[], result=transfer)
            self._note_kinds(stop.asked)
            if len(groups := _groups(stop.asked)) == 1:
                answers = await self._asker.ask_all(stop.asked)
                stop = await self._legs.go_on(answers, answers)
            else:
                last = await self._ask_apart(groups, {})
                assert last is not None
                stop = last
        return stop

    def _note_kinds(self, asked: list[Asked], *earlier: str) -> None:
        """Let later turns know which kinds of request to wait behind."""
        if self._is_served:
            self._ctx.state.set(_WAITING, sorted({*map(kind_of, asked), *earlier}))

    # Requests of parallel branches, each of which goes on once it has its own answers.

    async def _ask_apart(self, groups: list[list[Asked]], answers: dict[str, Any]) -> Stop | None:
        """Returns the stop that left no earlier request waiting, if it came of one of these."""
        stops = await self._ctx.gather(*(self._ask_group(group, answers) for group in groups))
        return next(filter(None, stops), None)

    async def _ask_group(self, group: list[Asked], answers: dict[str, Any]) -> Stop | None:
        """Legs never overlap. Whoever finds no answers undelivered runs legs until none is left.

        That list is in `ctx.state`, whose reads are recorded, so a replay picks the same branch.
        """
        answers |= await self._asker.ask_all(group)
        earlier = self._undelivered()
        self._set_undelivered([*earlier, *(asked.id for asked in group)])
        if earlier:
            return None
        await self._ctx.step(_let_others_in, name="collect")
        asked: list[Asked] = []
        while ids := self._undelivered():
            stop = await self._legs.go_on(ids, answers)
            self._set_undelivered([id for id in self._undelivered() if id not in ids])
            asked += stop.asked
        if len(asked) == len(stop.pending):
            return replace(stop, asked=asked)
        self._note_kinds(asked, *self._ctx.state.get(_WAITING, []))
        return await self._ask_apart(_groups(asked), answers)

    def _undelivered(self) -> list[str]:
        """The ids of the answers that have come, and that no finished leg has used."""
        return list(self._ctx.state.get(_UNDELIVERED, {}).get(self._ctx.address, []))

    def _set_undelivered(self, ids: list[str]) -> None:
        by_turn = self._ctx.state.get(_UNDELIVERED, {}) | {self._ctx.address: ids}
        self._ctx.state.set(_UNDELIVERED, {turn: each for turn, each in by_turn.items() if each})


async def _let_others_in() -> None:
    """A step, during which the answers that came in the same batch join the next leg."""
    await asyncio.sleep(0)


def _groups(asked: list[Asked]) -> list[list[Asked]]:
    groups: dict[str, list[Asked]] = {}
    for each in asked:
        groups.setdefault(each.group, []).append(each)
    return list(groups.values())


def _is_users_turn(stop: Stop) -> bool:
    return [type(asked.request) for asked in stop.asked] == [HandoffUserInput]
