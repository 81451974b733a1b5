"""Running one leg as a long step: what the adapter is given, and what is recorded of its end."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rejoinder.engine import Context, Message, Progress, Transcript, Workflow

from ..agent.options import declared_tool
from ..agent.views import View
from ..scopes import Scope, scope
from ..tools.handoffs import handoff_spec
from .adapter import Adapter, Asked, Leg
from .attempt import Attempt
from .storage import Storage, as_json

_UNHEARD = Message("user", ())


@dataclass(frozen=True)
class Stop:
    """Where a leg stopped. It is that step's recorded result."""

    number: int
    """One more than that of the leg before."""
    state: str
    """The name under which the framework's state is kept."""
    pending: list[str]
    """The ids of all the requests that the framework waits for."""
    asked: list[Asked]
    """Those of them that this leg made."""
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
    """The state holds the user's messages before this position of the transcript."""
    said: int
    """It holds what workflows said and did before this position."""

    def lacks(self, message: Message) -> bool:
        return message.position >= (self.said if message.origin else self.heard)


@dataclass(frozen=True)
class Setup:
    """What all runs of one hosted workflow share."""

    adapter: Adapter
    storage: Storage
    read_input: Callable[[Sequence[Message]], Any] | None
    """The user's `input=` function, made to take messages."""
    peers: Mapping[str, Workflow]
    """Whom it may hand off to, by the name of the tool that does so."""

    @property
    def tool_names(self) -> frozenset[str]:
        return self.adapter.tool_names.union(self.peers)


class _News(Transcript):
    """The messages of a transcript that a framework's state lacks, each at its own position."""

    __slots__ = ("_whole",)

    def __init__(self, messages: Sequence[Message], whole: Transcript) -> None:
        super().__init__(messages)
        self._whole = whole

    def has(self, message: Message) -> bool:
        """A deleted message is here too. Otherwise a call's copy of it would be shown as input."""
        return super().has(message) or _is_deleted(message, self._whole)


def _is_deleted(message: Message, transcript: Transcript) -> bool:
    return transcript.has(message) and not transcript[message.position].content


class Legs:
    """The legs of one call of a hosted workflow. `announced` are the calls that wait, by id."""

    def __init__(self, ctx: Context, name: str, setup: Setup, announced: Collection[str]) -> None:
        self._ctx, self._name, self._setup, self._announced = ctx, name, setup, announced
        self._latest: Stop | None = None

    async def begin(self, memory: Memory | None, given: list[Message], heard: int | None) -> Stop:
        """Run new input. The user's messages from position `heard` on are left for later legs."""
        self._latest = None if memory is None else memory.stop
        with scope(self._ctx, given) as here:
            complete = partial(self._with_input, memory=memory, here=here, heard=heard)
            return await self._run(complete, given=given)

    async def go_on(self, ids: Collection[str], answers: Mapping[str, Any]) -> Stop:
        """Give the framework the answers with these ids."""
        return await self._run(lambda leg: replace(leg, answers={i: answers[i] for i in ids}), ids)

    async def _run(
        self,
        complete: Callable[[Leg], Leg],
        answered: Collection[str] = (),
        given: Sequence[Message] = (),
    ) -> Stop:
        ctx, adapter, storage = self._ctx, self._setup.adapter, self._setup.storage

        # Answers and earlier legs are read only in here. A replay meets those of parallel branches
        # in any order, but has met them all before it runs a step.
        async def run(progress: Progress, shape: str) -> Stop:
            last = self._latest
            if last and given and all(_is_deleted(each, ctx.transcript) for each in given):
                # Nothing is left to reply to. The next leg takes in the conversation afresh.
                return replace(last, number=last.number + 1, result=None, deleted=0)
            paused = last if answered else None
            attempt = Attempt(ctx, progress, storage, adapter.manner, self._announced)
            state = None if last is None else storage.thaw(progress.fetch(last.state))
            declared = self._client_tools(paused.client_tools if paused else [])
            tools = [declared_tool(tool, self._setup.tool_names) for tool in declared]
            tools += [handoff_spec(name, peer) for name, peer in self._setup.peers.items()]
            with attempt.running():
                outcome = await adapter.run(complete(Leg(attempt, state, tools)))
                name = attempt.keep(outcome.state)
                if (result := outcome.result) is not None:
                    result = as_json(result) if storage.is_foreign(result) else result
                    attempt.set("result", result)  # If it is refused, that is explained here.
            older = {*paused.pending}.difference(answered) if paused else set()
            return Stop(
                number=0 if last is None else last.number + 1,
                state=name,
                pending=[asked.id for asked in outcome.asked],
                asked=[
                    replace(asked, answer_type=storage.freeze(asked.answer_type))
                    for asked in outcome.asked
                    if asked.id not in older
                ],
                result=result,
                client_tools=declared,
                deleted=paused.deleted if paused else self._count_deleted(),
            )

        # With the shape as its argument, a replay under other code is refused before any answer.
        stop = await ctx.long_step(run, adapter.shape, name="run")
        if self._latest is None or self._latest.number < stop.number:
            self._latest = stop
        return stop

    def _with_input(self, leg: Leg, memory: Memory | None, here: Scope, heard: int | None) -> Leg:
        transcript, read_input = self._ctx.transcript, self._setup.read_input
        given = [transcript[m.position] if transcript.has(m) else m for m in here.given]
        rewritten = memory is not None and memory.stop.deleted < self._count_deleted()
        known = None if rewritten else memory

        def is_new(message: Message) -> bool:
            is_queued = heard is not None and not message.origin and message.position >= heard
            is_of_this_leg = message.position >= here.start  # An earlier attempt added it.
            return not (is_queued or is_of_this_leg) and (known is None or known.lacks(message))

        new = [message if is_new(message) else _UNHEARD for message in transcript]
        messages = View(_News(new, transcript), here, self._name).messages()
        value = None if read_input is None else (read_input(given),)
        return replace(leg, messages=messages, input=given, value=value, rewritten=rewritten)

    def _count_deleted(self) -> int:
        return sum(not message.content for message in self._ctx.transcript)

    def _client_tools(self, earlier: list[dict[str, Any]]) -> list[dict[str, Any]]:
        with scope(self._ctx) as here:
            # A tool works for the agent that called it, not for the client.
            given = () if here.in_tool else self._ctx.options.get("tools") or ()
        return list({tool["name"]: dict(tool) for tool in (*earlier, *given)}.values())
