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

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rejoinder.engine import (
    Context,
    Decline,
    Declined,
    Message,
    Progress,
    PublicError,
    Question,
    RequestWithdrawn,
    Transcript,
    Workflow,
    clip,
)

from ..agent.views import View
from ..models import ToolSpec
from ..parts import tool_name
from ..requests import (
    ClientTool,
    HandoffUserInput,
    OutputReview,
    PlanReview,
    Reviewer,
    ToolApproval,
)
from ..schemas import as_input, as_text
from ..scopes import Scope, scope
from ..tools.toolbox import Transfer
from .adapter import Adapter, Asked, Custom, Leg, Outline, node_name
from .asking import Asker, kind_of, request_class, request_of
from .attempt import Attempt
from .storage import Storage, as_json

_MEMORY, _WAITING, _QUEUE = "hosted.memory", "hosted.waiting", "hosted.queue"
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_UNHEARD = Message("user", ())


@dataclass(frozen=True)
class Stop:
    """Where a leg stopped. It is that step's recorded result."""

    state: str
    """The name under which the framework's state is kept."""
    asked: list[Asked]
    result: Any
    client_tools: list[dict[str, Any]]
    """Those that the turn was given, which an approver's request does not bring again."""
    deleted: int
    """How many messages had been deleted when the state last took in the conversation."""


@dataclass(frozen=True)
class Memory:
    """What a conversation keeps between turns."""

    stop: Stop
    heard: int
    """The state holds the input before this position of the transcript…"""
    said: int
    """…and all that the framework itself said and did before this one."""

    def lacks(self, message: Message) -> bool:
        return message.position >= (self.said if message.origin else self.heard)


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
        self.adapter, self.reviewer, self.read_input = adapter, reviewer, read_input
        self.storage = Storage(adapter.forms, classes)
        self.peers = {tool_name(f"handoff_to_{peer.name}"): peer for peer in peers}
        self.tool_names = adapter.tool_names.union(self.peers)

        async def hosted(ctx: Context, input: list[Message]) -> Any:
            return await _Turn(self, ctx).play(as_input(input))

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

    def __init__(self, host: Hosted, ctx: Context) -> None:
        self._host, self._ctx = host, ctx
        self._is_served = "/" not in ctx.address
        """Only then does its state outlive the call, and have other turns to share it with."""
        self._asker = Asker(ctx, host.name, host.reviewer, host.storage, host.peers)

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
        if ctx.state.get(_QUEUE):  # Their turn failed. This one hears them as part of the chat.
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
        """Keep the state, unless the chat went on while this turn lay failed. That state stays."""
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
        with scope(self._ctx, given) as here:
            stop = await self._leg(
                None if memory is None else memory.stop, partial(self._news, memory, here, heard)
            )
        while stop.asked and not _is_users_turn(stop):
            if transfer := await self._asker.transfer(stop.asked):
                return replace(stop, asked=[], result=transfer)
            if self._is_served:
                self._ctx.state.set(_WAITING, sorted(set(map(kind_of, stop.asked))))
            answers = await self._asker.ask_all(stop.asked)
            stop = await self._leg(stop, partial(replace, answers=answers))
        return stop

    # Running a leg.

    async def _leg(self, last: Stop | None, complete: Callable[[Leg], Leg]) -> Stop:
        """Run the framework from where it `last` stopped. `complete` adds its input or answers."""
        host, ctx = self._host, self._ctx
        adapter, storage = host.adapter, host.storage
        paused = last if last is not None and last.asked and not _is_users_turn(last) else None

        async def run(progress: Progress, shape: str) -> Stop:
            attempt = Attempt(ctx, progress, storage, adapter.manner, self._asker.announced)
            state = None if last is None else storage.thaw(progress.fetch(last.state))
            declared = self._client_tools(paused.client_tools if paused else [])
            deleted = paused.deleted if paused else self._count_deleted()
            with attempt.running():
                outcome = await adapter.run(complete(Leg(attempt, state, self._specs(declared))))
                name = attempt.keep(outcome.state)
                if (result := outcome.result) is not None:
                    result = as_json(result) if storage.is_foreign(result) else result
                    attempt.set("result", result)  # If it is refused, that is explained here.
            asked = [replace(a, answer_type=storage.freeze(a.answer_type)) for a in outcome.asked]
            return Stop(name, asked, result, declared, deleted)

        # With the shape as its argument, a replay under other code is refused before any answer.
        return await ctx.long_step(run, adapter.shape, name="run")

    def _count_deleted(self) -> int:
        return sum(not message.content for message in self._ctx.transcript)

    def _news(self, memory: Memory | None, here: Scope, heard: int, leg: Leg) -> Leg:
        """Complete the leg that begins a turn."""
        host, transcript = self._host, self._ctx.transcript
        given = [transcript[m.position] if transcript.has(m) else m for m in here.given]
        rewritten = memory is not None and memory.stop.deleted < self._count_deleted()
        known = None if rewritten else memory

        def is_news(message: Message) -> bool:
            is_queued = self._is_served and not message.origin and message.position >= heard
            is_of_this_leg = message.position >= here.start  # An earlier attempt added it.
            return not (is_queued or is_of_this_leg) and (known is None or known.lacks(message))

        news = [message if is_news(message) else _UNHEARD for message in transcript]
        messages = View(Transcript(news), here, host.name).messages()
        value = None if host.read_input is None else (host.read_input(given),)
        return replace(leg, messages=messages, input=given, value=value, rewritten=rewritten)

    def _client_tools(self, earlier: list[dict[str, Any]]) -> list[dict[str, Any]]:
        with scope(self._ctx) as here:
            # A tool works for the agent that called it, not for the client.
            given = () if here.in_tool else self._ctx.options.get("tools") or ()
        for tool in given:
            if tool["name"] in self._host.tool_names:
                name = clip(tool["name"])
                raise PublicError(f"The agent has a tool named {name} already; rename yours.")
        return list({tool["name"]: dict(tool) for tool in (*earlier, *given)}.values())

    def _specs(self, declared: list[dict[str, Any]]) -> list[ToolSpec]:
        return [
            ToolSpec(t["name"], t.get("description") or "", t.get("parameters") or _NO_ARGUMENTS)
            for t in declared
        ] + [
            ToolSpec(
                name, f"Hand the conversation to {p.name}. {p.description}".strip(), _NO_ARGUMENTS
            )
            for name, p in self._host.peers.items()
        ]


def _is_users_turn(stop: Stop) -> bool:
    return [type(asked.request) for asked in stop.asked] == [HandoffUserInput]
