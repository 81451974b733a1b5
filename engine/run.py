"""One run: restore a checkpoint and check it, take answers and input, and go on until still.

A host drives it in that order, and may give up before `accept` with nothing having happened:

    await run.restore(...)          # replays with effects off; raises a Refusal
    run.accept(run.read(answers), input)
    result = await run.finish()
"""

from __future__ import annotations

import asyncio
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .answers import Typed, parse_answer, to_json_text
from .asks import OpenAsk
from .caller import Caller
from .catalog import Catalog
from .checkpoint import Checkpoint, assemble, rows_of
from .codec import Json
from .errors import CheckpointUnreadable, InvalidAnswer, PublicError, Refusal, WorkflowChanged, clip
from .events import Event
from .frames import Frame
from .inputs import text_of
from .journal import Changes, Entry, Journal, is_open, written_order
from .messages import Message, OpenTranscript
from .requests import Pending
from .result import Result, Status
from .scheduler import Halt, Scheduler, Strand
from .turns import Input, Turns

if TYPE_CHECKING:
    from .workflow import Workflow

__all__ = ["Catalog", "Input", "Run", "as_answer"]


def as_answer(messages: Sequence[Message], pending: Pending) -> Any:
    """A plain user message, in the form in which it answers a request."""
    text = Typed(text_of(messages))
    wants_messages = pending.answer_type in (list[Message], list[Message] | None)
    return list(messages) if wants_messages else text


class Run:
    def __init__(
        self,
        workflow: Workflow,
        checkpoint: Checkpoint,
        catalog: Catalog,
        *,
        caller: Caller,
        deps: Any = None,
        options: Mapping[str, Any],
        seed: str | None = None,
        id_prefix: str = "call_",
        clock: Callable[[], float] = time.time,
        max_steps: int | None = None,
    ) -> None:
        self.workflow, self.catalog, self.caller = workflow, catalog, caller
        self.deps, self.options, self.id_prefix, self.clock = deps, options, id_prefix, clock
        self.seed = secrets.token_hex(12) if seed is None else seed
        self.journal = Journal(rows_of(checkpoint))
        self.transcript = OpenTranscript(checkpoint.transcript)
        self.emit: Callable[[Event], None] | None = None
        """Gets each event in the same instant in which the journal records its cause."""
        self.on_commit: Callable[[], Awaitable[None]] | None = None
        """Returns once all that `journal.drain()` would now give is durable."""
        self.route: Callable[[list[Pending]], Pending | None] | None = None
        """Picks the request, if any, that a message answers when it came along with answers."""
        self.intercept: Callable[[str, Callable[[], Awaitable[Any]]], Awaitable[Any]] | None = None
        """Gets a description of each step and the means to perform it, and gives its result."""
        self.outputs: list[Any] = []
        self.turns = Turns(self)
        self.scheduler = Scheduler(self.turns, replaying=False)
        self.asks: dict[str, OpenAsk] = {}
        """The open requests that the restore came upon."""
        self.replayed: list[Frame] = []
        self.stranded: set[str] = set()
        """Turns that cannot be restored, left as they are while another's request is withdrawn."""
        self._steps_left, self._max_steps = max_steps, max_steps
        self._withdrawing: Collection[str] = ()
        self._mismatched: Entry | None = None
        self._stopped: list[Exception | None] = []
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    # What a host calls.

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

        A turn that failed or was cancelled is replayed if the run will `resume` or is `answering`
        one of its requests, is ended by a `new_turn`, and is otherwise left for later.
        `only` names the turns to resume, if not all. `keep` names the broken turns that a
        `new_turn` leaves as they are, and `give_up` those to remove in any case.
        """
        self._withdrawing = withdraw
        self.turns.sort_out(new_turn, resume, [*answering, *withdraw], only, keep, give_up)
        while True:
            try:
                await self._replay()
                # A failed step that is to be tried again can keep the replay from a request.
                unreached = set(self._withdrawing) - self.asks.keys()
                if not unreached or not (dropped := self.turns.drop_holders(unreached)):
                    return
                await self.scheduler.close()
                self._withdrawing = set(self._withdrawing) - dropped
            except (WorkflowChanged, CheckpointUnreadable):
                turn = self._mismatched
                if turn is None or not withdraw:
                    raise
                await self.scheduler.close()
                if ours := self.turns.open_ids(turn) & set(withdraw):
                    self.journal.remove(turn)
                    self._withdrawing = set(self._withdrawing) - ours
                else:
                    self.stranded.add(turn.address)

    @property
    def pending(self) -> list[Pending]:
        """After `restore`: the requests that can be answered now."""
        now = self.clock()
        return _in_order([ask for ask in self.asks.values() if not _is_due(ask, now)])

    def answer_type(self, id: str) -> Any:
        return self.asks[id].asking.answer_type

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
            if id not in self.asks or _is_due(self.asks[id], now):
                why = "has timed out" if id in self.asks else "is not pending"
                raise InvalidAnswer(f"The request {clip(id)} {why}.", id)
            if id in answers and id in self._withdrawing:
                raise InvalidAnswer(f"The request {id} cannot be answered and withdrawn.", id)
        return {id: self.asks[id].read(given) for id, given in answers.items()}

    def accept(self, answers: Mapping[str, Json], input: Input | None = None) -> None:
        """Record answers, withdrawals, lapsed deadlines and new input. No code runs yet."""
        now = self.clock()
        settling = [
            ask
            for id, ask in self.asks.items()
            if id in answers or id in self._withdrawing or _is_due(ask, now)
        ]
        if input is not None and settling:
            self.turns.queue(input, check=not answers)
        elif input is not None:
            self.turns.begin(input)
        for ask in sorted(settling, key=_order):
            id = ask.entry.record["id"]
            if id in answers:
                ask.settle("answered", answers[id])
            else:
                ask.settle("withdrawn" if id in self._withdrawing else "timed_out")
            self.turns.wake(ask.scope.book)
        self._withdrawing = ()

    async def finish(self) -> Result:
        await self._go_on()
        # Answers go first: input that came with them has waited until their turns were still.
        if not self._stopped and not self.turns.errors and self.turns.queued is not None:
            await self._replay()
            if not self._stopped:
                self._take_queued()
                await self._go_on()
        self.turns.break_running()
        pending = _in_order(self.turns.parked())
        error = next(iter(self._stopped or self.turns.errors), None)
        status: Status = "paused" if pending else "idle"
        if error is not None or self._stopped:
            status = "cancelled" if error is None else "failed"
        return Result(status, self.outputs, pending, self.checkpoint(), error)

    def stop(self, error: Exception | None = None) -> Halt:
        """End the run as cancelled or, with an error, as failed. Finished steps are kept."""
        self._stopped.append(error)
        return Halt() if self.scheduler.replaying else self.scheduler.halt(None)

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

    def running_turns(self) -> list[str]:
        return self.turns.with_status("running")

    def broken_turns(self) -> list[str]:
        return self.turns.with_status("broken")

    async def close(self) -> None:
        """End it for good. Its checkpoint, and the changes not yet drained, can still be read."""
        await self.scheduler.close()
        # Each cycle of references is cut, so that a run is freed at once and not by the collector.
        self.emit = self.on_commit = self.intercept = self.route = None
        self.asks, self.replayed = {}, []
        self.scheduler.root.release()
        self.turns.release()
        self.journal.release()

    def checkpoint(self) -> Checkpoint:
        return assemble(dict(self.journal.rows), self.transcript.upto(len(self.transcript)))

    async def _replay(self) -> None:
        turns = self.turns.to_replay()
        self.asks, self.replayed, self._mismatched = {}, [], None
        if self.scheduler.over:
            self.scheduler.root.release()
            self.scheduler = Scheduler(self.turns, replaying=False)
        if not turns:
            return
        scheduler = self.scheduler
        scheduler.replaying = True
        scheduler.root.spawn(turns)
        await scheduler.until_still()
        for frame in self.replayed:
            if changed := frame.check_replayed():
                self._mismatched = frame.turn.entry
                raise changed
        self.replayed = []

    async def _go_on(self) -> None:
        try:
            if not self._stopped:
                self.scheduler.open_gate()
                await self.scheduler.until_still()
        finally:
            await self.scheduler.close()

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

    # What the engine's own calls use.

    async def commit(self, strand: Strand) -> None:
        if self.on_commit is not None and not strand.over:
            try:
                await self.on_commit()
            except Exception as error:
                raise self.scheduler.halt(error) from None
        elif self.scheduler.breathless():
            await asyncio.sleep(0)
        if strand.over:
            raise Halt

    def count_step(self) -> None:
        if self._steps_left is not None:
            self._steps_left -= 1
            if self._steps_left < 0:
                message = f"This turn reached its limit of {self._max_steps} steps (max_steps)."
                raise self.stop(PublicError(message))

    def emit_from_step(self, event: Event) -> None:
        if threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.emit_from_step, event)
        elif self.emit is not None:
            self.emit(event)

    def refuse(self, at: Frame | Entry, error: Refusal) -> Halt:
        if not self.scheduler.over:
            self._mismatched = at if isinstance(at, Entry) else at.turn.entry
        return self.scheduler.halt(error)

    def version_for(self, parent: Frame, entry: Entry) -> Workflow:
        """The version of a sub-workflow with which its unfinished call began."""
        try:
            return self.catalog.exactly(entry.record["name"], entry.record["version"])
        except WorkflowChanged as error:
            raise self.refuse(parent, error) from None


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=repr)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value


def _is_due(ask: OpenAsk, now: float) -> bool:
    return bool(ask.entry.record.get("deadline", now + 1) <= now)


def _order(ask: OpenAsk) -> tuple[list[int], str]:
    return written_order(ask.entry.address), ask.entry.address


def _in_order(asks: list[OpenAsk]) -> list[Pending]:
    ordered = sorted(asks, key=_order) if asks[1:] else asks
    return [ask.pending() for ask in ordered if is_open(ask.entry.record)]
