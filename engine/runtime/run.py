"""One run: restore a checkpoint, take answers and input, and go on until no turn can.

A host drives it in this order:

    await run.restore(...)              # replays with effects off, or raises a Refusal
    run.accept(run.read(answers), input)
    result = await run.finish()
    await run.close()

Until `finish`, no step has run and nothing has been committed, so a host may close the run at any
earlier point and nothing has happened. The checkpoint that it was given never changes.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..answers import Typed, parse_answer, to_json_text
from ..answers.inputs import text_of
from ..answers.requests import Pending
from ..codec import Json
from ..errors import (
    CheckpointUnreadable,
    InvalidAnswer,
    PublicError,
    Refusal,
    WorkflowChanged,
    clip,
)
from ..journal.checkpoint import Checkpoint, assemble
from ..journal.tree import Changes, is_open
from ..values.caller import Caller
from ..values.messages import Message
from ..values.waits import Waiting
from .asks import OpenAsk
from .catalog import Catalog
from .environment import Environment
from .frames import Definition
from .result import Result, Status
from .scheduler import Halt, Scheduler, Wait
from .turns import Input, Turns
from .waits import in_order, is_due
from .wakeups import OpenEvent, OpenTimer


def as_answer(messages: Sequence[Message], pending: Pending) -> Any:
    """A plain user message, in the form in which it answers a request."""
    text = Typed(text_of(messages))
    wants_messages = pending.answer_type in (list[Message], list[Message] | None)
    return list(messages) if wants_messages else text


class Run(Environment):
    def __init__(
        self,
        workflow: Definition,
        checkpoint: Checkpoint,
        catalog: Catalog[Definition],
        *,
        caller: Caller,
        deps: Any = None,
        options: Mapping[str, Any],
        seed: str | None = None,
        id_prefix: str = "call_",
        clock: Callable[[], float] = time.time,
        max_steps: int | None = None,
        hidden: Sequence[int | None] = (),
    ) -> None:
        super().__init__(checkpoint, deps, options, id_prefix, clock, max_steps)
        if hidden:
            self.hide(hidden)
        self.route: Callable[[list[Pending]], Pending | None] | None = None
        """Set by the host. Picks the request, if any, that a message sent with answers answers."""
        seed = secrets.token_hex(12) if seed is None else seed
        self.answerer = caller
        self.turns = Turns(self, workflow, catalog, caller, seed)
        self.scheduler = Scheduler(self.turns, replaying=False)
        self._withdrawing: Collection[str] = ()

    async def restore(
        self,
        *,
        new_turn: bool = False,
        resume: bool = False,
        only: Collection[str] = (),
        answering: Collection[str] = (),
        withdraw: Collection[str] = (),
        keep: Collection[str] = (),
        give_up: Collection[str] = (),
    ) -> None:
        """Replay every open turn up to its first unrecorded call.

        A turn is *broken* if it failed or was cancelled. The first rule that applies to it holds:

        - It is removed if `give_up` has its key.
        - It is resumed if the run is `answering` one of its requests or will `withdraw` one; or
          with `resume`, unless `only` names other turns.
        - It is removed by a `new_turn`, unless `keep` has its key.
        - It stays broken.

        A withdrawal always works. If the replay cannot reach the request, its turn is removed.
        """
        self._withdrawing = withdraw
        self.turns.settle_broken(new_turn, resume, [*answering, *withdraw], only, keep, give_up)
        while True:
            try:
                await self._replay_as_begun()
                # A failed step that is to be tried again can keep the replay from a request.
                unreached = set(self._withdrawing) - self.waits.keys()
                if not unreached or not (dropped := self.turns.drop_holders(unreached)):
                    return
                await self.scheduler.close()
                self._withdrawing = set(self._withdrawing) - dropped
            except (WorkflowChanged, CheckpointUnreadable):
                turn = self.refused_turn
                if turn is None or not withdraw:
                    raise
                await self.scheduler.close()
                if ours := self.turns.open_ids(turn) & set(withdraw):
                    self.journal.remove(turn)
                    self._withdrawing = set(self._withdrawing) - ours
                else:
                    self.turns.stranded.add(turn.address)

    @property
    def pending(self) -> list[Pending]:
        """After `restore`: the requests that can be answered now."""
        now = self.clock()
        return _requests([wait for wait in self.waits.values() if not is_due(wait, now)])

    def answer_type(self, id: str) -> Any:
        return self._ask(id).asking.answer_type

    def _ask(self, id: str) -> OpenAsk:
        if not isinstance(ask := self.waits.get(id), OpenAsk):
            raise InvalidAnswer(f"The request {clip(id)} is not pending.", id)
        return ask

    def meaning(self, answers: Mapping[str, Any]) -> list[list[str]]:
        """`[id, JSON text]` of each answer, the same whatever their order and spelling.

        Hosts store a digest of this, so its form is part of the stored format.
        """
        return [
            [id, to_json_text(_sorted(parse_answer(answers[id], self.answer_type(id))))]
            for id in sorted(answers)
        ]

    def tell(self, messages: Iterable[Message]) -> None:
        """Add messages to the transcript without beginning a turn."""
        for message in messages:
            self.transcript.add(message, None, message.role == "assistant", "")

    def read(self, answers: Mapping[str, Any]) -> dict[str, Json]:
        """Check a batch of answers whole, and return their stored forms. It changes nothing."""
        now = self.clock()
        for id in (*answers, *self._withdrawing):
            if id not in self.waits or is_due(self.waits[id], now):
                why = "has timed out" if id in self.waits else "is not pending"
                raise InvalidAnswer(f"The request {clip(id)} {why}.", id)
            if id in answers and id in self._withdrawing:
                raise InvalidAnswer(f"The request {id} cannot be answered and withdrawn.", id)
        return {id: self._ask(id).read(given) for id, given in answers.items()}

    def accept(
        self,
        answers: Mapping[str, Json],
        input: Input | None = None,
        time_out: Collection[str] = (),
    ) -> None:
        """Record answers, withdrawals, lapsed deadlines and new input. No code runs yet.

        `time_out` has the ids of requests that time out now, whatever their deadlines.
        """
        now = self.clock()
        settling = [
            wait
            for id, wait in self.waits.items()
            if id in answers or id in self._withdrawing or id in time_out or wait.lapses(now)
        ]
        if input is not None and settling:
            self.turns.queue(input, check=not answers)
        elif input is not None:
            self.turns.begin(input)
        for wait in in_order(settling):
            id = wait.entry.record["id"]
            if id in answers:
                wait.settle("answered", answers[id])
            else:
                wait.settle("withdrawn" if id in self._withdrawing else "timed_out")
        self._withdrawing = ()

    async def finish(self) -> Result:
        """Open the gate, and run until every turn has returned, paused or broken."""
        await self._go_on()
        # Answers go first: input that came with them has waited until their turns were idle.
        if not self._stopped and not self.turns.errors and self.turns.queued is not None:
            await self._replay()
            if not self._stopped:
                self._take_queued()
                await self._go_on()
        self.turns.break_running()
        parked = self.turns.parked()
        pending, waiting = (_requests(parked), _others(parked)) if parked else ([], [])
        error = next(iter(self._stopped or self.turns.errors), None)
        status: Status = "paused" if pending or waiting else "idle"
        if error is not None or self._stopped:
            status = "cancelled" if error is None else "failed"
        return Result(status, self.outputs, pending, self.checkpoint(), error, waiting)

    def halt(self, error: Exception) -> None:
        """End the run at once, so that `finish` raises `error`. Nothing more is recorded."""
        self.scheduler.halt(error)

    @property
    def ends_now(self) -> bool:
        """Whether `finish` is about to return: the run is over, and no code is cleaning up."""
        return self.scheduler.over and not self.scheduler.strands

    @property
    def changed(self) -> bool:
        """Whether `drain` would give anything."""
        return self.journal.changed

    def drain(self) -> Changes:
        """The journal's changes since the last drain."""
        return self.journal.drain()

    @property
    def errors(self) -> Sequence[Exception]:
        """What has broken a turn in this run so far."""
        return self.turns.errors

    @property
    def stranded(self) -> Collection[str]:
        """The paused turns that could not be replayed. The result lists none of their requests."""
        return self.turns.stranded

    @property
    def notices(self) -> Sequence[str]:
        """What to tell the chat of turns that an uncaught timeout or withdrawal has ended."""
        return self.turns.notices

    def running_turns(self) -> list[str]:
        return self.turns.with_status("running")

    def broken_turns(self) -> list[str]:
        return self.turns.with_status("broken")

    async def close(self) -> None:
        """End it for good. Its checkpoint, and the changes not yet drained, can still be read."""
        await self.scheduler.close()
        # Each cycle of references is cut, so that a run is freed at once and not by the collector.
        self.emit = self.on_commit = self.intercept = self.route = self.fetch = None
        self.waits, self.replay_checks = {}, []
        self.scheduler.root.release()
        self.turns.release()
        self.journal.release()

    def checkpoint(self) -> Checkpoint:
        return assemble(dict(self.journal.rows), self.transcript.upto(len(self.transcript)))

    async def _replay_as_begun(self) -> None:
        """Release 0.1.0 hid deleted messages from a turn without noting it in the turn's record.

        So a turn with no such note that does not replay is tried again, with all of them hidden.
        """
        while True:
            try:
                return await self._replay()
            except WorkflowChanged:
                turn = self.refused_turn
                if turn is None or not self.hidden or "hidden" in turn.record:
                    raise
                await self.scheduler.close()
                self.journal.amend(turn, hidden=len(self.deletions))

    async def _replay(self) -> None:
        turns = self.turns.to_replay()
        self.waits, self.replay_checks, self.refused_turn = {}, [], None
        if self.scheduler.over:
            self.scheduler.root.release()
            self.scheduler = Scheduler(self.turns, replaying=False)
        if not turns:
            return
        scheduler = self.scheduler
        scheduler.replaying = True
        scheduler.root.spawn(turns)
        await scheduler.until_idle()
        for check in self.replay_checks:
            check()
        self.replay_checks = []

    async def _go_on(self) -> None:
        try:
            if self.waits and self.fetch is not None and not self._stopped:
                await self._fetch_events()
            if not self._stopped:
                self.scheduler.open_gate()
                await self.scheduler.until_idle()
        finally:
            await self.scheduler.close()

    async def _fetch_events(self) -> None:
        """Before the gate opens, so that in a race an event is ready together with a timer."""
        with suppress(Halt):  # `until_idle` raises the cause
            for wait in in_order([w for w in self.waits.values() if isinstance(w, OpenEvent)]):
                await wait.fetch()

    def _take_queued(self) -> None:
        messages = self.turns.queued_messages()
        if messages and self.route and (asked := self.route(self.pending)):
            try:
                answers = self.read({asked.id: as_answer(messages, asked)})
            except InvalidAnswer:
                pass  # too late to refuse it: as a turn of its own, it is at least not lost
            else:
                self.turns.drop_queued()
                return self.accept(answers)
        try:
            self.turns.begin_queued()
        except Refusal as error:
            self.turns.drop_queued()
            self.turns.errors.append(PublicError(str(error)))


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=repr)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value


def _requests(waits: Iterable[Wait]) -> list[Pending]:
    asks = [wait for wait in waits if isinstance(wait, OpenAsk) and is_open(wait.entry.record)]
    return [ask.pending() for ask in in_order(asks)]


def _others(waits: Iterable[Wait]) -> list[Waiting]:
    others = [wait for wait in waits if isinstance(wait, OpenTimer) and is_open(wait.entry.record)]
    return [wait.waiting() for wait in in_order(others)]
