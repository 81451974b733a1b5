"""One turn, running in this process, outside the task of any connection.

Three things always hold:

- Nothing reaches a client before the write that logs it has succeeded.
- No step begins before all that led to it is stored, and while the lease may have lapsed.
- Whatever happens during one write shares the next. Only deltas ever wait for more (beat.py).

states.py has the phases that a turn goes through.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence

from rejoinder.engine import AnswerEvent, Caller, DeltaEvent, Event, PublicError
from rejoinder.engine.host import OpenEvent, Refusal, Run, VersionMissing

from ...ledger import directory
from ...ledger.checkpoints import Base
from ...ledger.format import fields, indexes
from ...ledger.format.items import OutputItem
from ...ledger.format.pending import PendingRequest
from ...ledger.format.records import Deletions, Response
from ...ledger.leases import Conflict, Fence, LeaseLost
from ...stores import StoreUnavailable
from ...stores.rope import Data
from ...telemetry.logs import TURNS
from ...telemetry.spans import TurnSpans, start_turn
from .. import limits
from ..output.causes import Causes
from ..output.feed import Feed
from ..output.recorder import Recorder
from ..replica import Replica, log
from .ending import conclude, interrupted, public_text, still_waiting
from .erasing import erase_after_turn
from .listening import Listener
from .progress import Progress
from .states import Cancelled, Ended, Failed, Finished, HandedOver, Move, Outcome, Phase, after
from .writer import Writer

_ADMIT_AFTER = 0.025
"""How long a turn may run unadmitted while it has no step to take and nothing to show."""

_NOT_STARTED = (Phase.PLANNED, Phase.CLAIMED)

_turn_log = logging.getLogger(TURNS)


class _HandOver(Exception):
    """Halts the run of a turn that is leaving."""


class Turn:
    def __init__(
        self,
        replica: Replica,
        response: Response,
        run: Run,
        base: Base,
        traceparent: str | None = None,
        phase: Phase = Phase.PLANNED,
    ) -> None:
        self.replica, self.response, self.phase = replica, response, phase
        causes = Causes(with_content=replica.settings.trace_content)
        self.recorder = Recorder(response, replica.encoder_for(response), replica.store.now, causes)
        self._run, self._base, self._traceparent = run, base, traceparent
        self._deletions = base.deletions
        self._fence: Fence
        self._writer = Writer(self, replica.beat)
        self._progress = Progress(run, self.recorder, base)
        self._timer: asyncio.TimerHandle | None = None
        run.emit, run.on_commit, run.observe = self._on_event, self._commit, causes.observe
        run.fetch = self._fetch
        self._listener: Listener | None = None

        # What its client waits on.
        self.feed: Feed | None = None
        loop = asyncio.get_running_loop()
        self.admitted: asyncio.Future[Exception | None] = loop.create_future()
        """Gives what kept it from being admitted, if anything."""
        self.settled = asyncio.Event()
        """It has ended, or there is no more point in waiting here."""
        self.outage: StoreUnavailable | None = None

        # Telemetry.
        self._began = time.monotonic()
        self._awaits_first_delta = phase is Phase.PLANNED
        self._spans: TurnSpans | None = None
        self._before_spans: list[Event] = []

    def open(self, caller: Caller, missed: Sequence[OutputItem]) -> None:
        """Begin the timeline of a new turn, with what its chat has `missed`."""
        response, timeline = self.response, self.recorder.timeline
        self.recorder.answerer = caller.user, sorted(caller.roles)
        timeline.create(response)
        if missed or not response.background:
            timeline.begin(response)
        response.repeated = len(missed)
        for item in missed:
            timeline.add(item)

    def start(self, fence: Fence, *, queue: bool = False, verdict: Ended | None = None) -> None:
        """Run it. With `queue`, only admit it, for any replica; with a `verdict`, only end it so.

        The run's tasks have been made, and begin as soon as the caller awaits anything.
        """
        replica, response, timeline = self.replica, self.response, self.recorder.timeline
        taken_over, self._fence = self.phase is Phase.CLAIMED, fence
        self._move(Move.START)
        fence.on_outage = self._on_outage
        fence.watch(fields.CANCEL + response.id.own, None, self._on_cancel)
        fence.watch(fields.STEERING + response.id.own, None, self._on_steering)
        if response.parent is not None or response.in_conversation:
            fence.watch(fields.DELETIONS, self._deletions.stored, self._on_deletion)
        if queue or replica.leaving:
            self.hand_over()
        else:
            if verdict is None and not timeline.begun:
                timeline.begin(response)
            id = response.id.response
            self._spans = start_turn(response.agent, id, response.tenant, self._traceparent)
        if self._spans is not None:
            for event in self._before_spans:
                self._spans.event(event)
        # Copies of a request under one Idempotency-Key share an id. The admitted one stays here.
        replica.turns.setdefault(response.id, self)
        replica.background_turns += response.background
        replica.spawn(self._live(verdict, taken_over))

    def cancel(self) -> None:
        self._run.stop()

    def hand_over(self) -> None:
        """Stop here, commit what is finished, and let another replica go on at once."""
        self._move(Move.HAND_OVER)
        self.halt(_HandOver())

    def look_for_event(self, call_id: str) -> None:
        if self._listener is not None:
            self._listener.look_again(call_id)

    def _move(self, move: Move) -> None:
        self.phase = after(self.phase, move)

    # From its start to its end.

    async def _live(self, verdict: Ended | None, taken_over: bool) -> None:
        replica = self.replica
        replica.metrics.running_turns.inc()
        ended = "interrupted"
        try:
            outcome = verdict or await self._play(taken_over)
            self._move(Move.STOP)
            if self._listener is not None:
                self._listener.stop()
            if self._timer is not None:
                self._timer.cancel()
            await self._writer.finish()
            if isinstance(outcome, HandedOver):
                await self.write(release=True)
            else:
                ended = await self._end(outcome)
        except Conflict as conflict:
            self._admit(conflict)
        except StoreUnavailable as error:
            self._on_failed_write(error)
        except LeaseLost:
            log.warning("The turn was taken over or deleted, and commits nothing more here.")
            self._admit(None)
        except Exception as error:
            self._admit(error)
            raise
        finally:
            self._leave(ended)
            await self._run.close()

    async def _play(self, taken_over: bool) -> Outcome:
        """Run the workflow until it is still."""
        run, wait = self._run, 0 if self.response.background else _ADMIT_AFTER
        if taken_over and self.phase is Phase.RUNNING:
            await self.write()  # before any of its code runs, so that a crash in that is counted
            wait = self.replica.settings.lease_seconds / 3
        try:
            if self.phase is Phase.LEAVING:
                raise _HandOver
            self._timer = asyncio.get_running_loop().call_later(wait, self._tick)
            if taken_over:
                await run.restore()
                run.accept({})
            result = await run.finish()
            waiting = [PendingRequest.of(pending) for pending in result.pending]
            waiting += map(PendingRequest.of_waiting, result.waiting)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            await run.close()
            return self._after_halt(error)
        for notice in dict.fromkeys(run.notices):
            self.recorder.timeline.add(
                {"type": "message", "agent": self.response.agent, "text": notice}
            )
        if run.stranded or result.status == "cancelled":  # not every paused call was replayed
            known = {request.id for request in waiting}
            older = still_waiting(self._base.parent, result.checkpoint)
            waiting += [request for request in older if request.id not in known]
        if result.error is not None:
            log.error("The workflow failed.", exc_info=result.error)
            return Failed(result.checkpoint, waiting, result.error)
        if self.recorder.failure is not None:  # it failed before this replica took it over
            return Failed(result.checkpoint, waiting, PublicError(self.recorder.failure))
        self.response.steered = run.made_way
        cancelled = result.status == "cancelled" and not run.made_way
        return (Cancelled if cancelled else Finished)(result.checkpoint, waiting)

    def _after_halt(self, error: BaseException) -> Outcome:
        if isinstance(error, _HandOver):
            return HandedOver()
        if isinstance(error, VersionMissing):
            if not self._fence.admitted:
                raise error
            self.replica.decline(indexes.turn(self.response, 0))
            return HandedOver()
        if self._writer.trouble is None:
            cause = None if isinstance(error, Refusal) else error
            log.error("The turn cannot go on: %s", type(error).__name__, exc_info=cause)
        return interrupted(self._run.checkpoint(), self._base.parent, error)

    async def _end(self, outcome: Ended) -> str:
        """Make the last write. Returns the word for the outcome in logs and metrics."""
        replica, recorder = self.replica, self.recorder
        await replica.end_stage()
        end = conclude(replica, self.response, recorder, outcome, self._base)
        response, answers = end.response, recorder.take_answers()
        await replica.end_stage()
        await directory.file_history(replica.store, replica.settings, response)
        if self._listener is not None:
            _, end.receipts = self._listener.take_news()
        await self._fence.finish(end)
        await limits.release_turn(replica, response)
        await limits.count_tokens(replica, response.tenant, recorder.usage)
        self.response = response
        if response.store:
            replica.checkpoints.committed(response, outcome.checkpoint)
        if end.parent is not None:
            replica.janitor.after_turn(response, end.parent, recorder.settled)
        if self._deletions.unerased:
            await erase_after_turn(replica, response, outcome.checkpoint, self._deletions)
        self._show(end.events, response.events, answers)
        ended = "paused" if response.waiting and not response.broken else response.status
        seconds = time.monotonic() - self._began
        replica.metrics.turn_ended(response.agent, ended, seconds, recorder.usage)
        content = {"content": response.output} if replica.settings.log_content else {}
        _turn_log.info("The turn ended.", extra={"outcome": ended, **content})
        return ended

    def _leave(self, ended: str) -> None:
        replica = self.replica
        self._move(Move.LEAVE)
        if self._timer is not None:
            self._timer.cancel()
        self._writer.abandon()
        if self._listener is not None:
            self._listener.close()
        self._fence.close()
        if replica.turns.get(self.response.id) is self:
            del replica.turns[self.response.id]
        replica.background_turns -= self.response.background
        replica.metrics.running_turns.dec()
        if not self.admitted.done():
            self._admit(StoreUnavailable("The server is shutting down."))
        self._release_client()
        if self._spans is not None:
            self._spans.end(ended)

    # Its client.

    def _admit(self, obstacle: Exception | None) -> None:
        if not self.admitted.done():
            self.admitted.set_result(obstacle)

    def _on_failed_write(self, error: StoreUnavailable) -> None:
        if self.admitted.done():
            log.warning("The turn could not be ended, and is left for a takeover: %s", error)
            return
        # Its client is told that it failed, yet the store may have it. Then it must not run.
        # Only the turns at the start of an outage can have reached the store, hence the limit.
        self._admit(error)
        replica = self.replica
        if not self._can_be_joined() and len(replica.refused) < replica.settings.max_turns:
            replica.refused.append(self.response)

    def _can_be_joined(self) -> bool:
        """Whether the same request again would find this turn, rather than begin another."""
        response, parent = self.response, self._base.parent
        continues_once = parent is not None and (parent.held or parent.broken)
        return continues_once or response.claim is not None or response.from_outside

    def _show(self, events: Data, position: int, answers: list[dict[str, object]]) -> None:
        """Make known what has just been committed."""
        self._move(Move.COMMIT)
        self.outage = None
        if not self.admitted.done():
            self.replica.turns[self.response.id] = self
            self._admit(None)
        if events and self.feed is not None:
            self.feed.push(position, events)
        for answer in answers:
            _turn_log.info("A request was settled.", extra=answer)

    def _release_client(self) -> None:
        self.settled.set()
        if self.feed is not None:
            self.feed.close()

    # What its fence reports.

    def _on_outage(self, error: StoreUnavailable) -> None:
        self.outage = error
        self._release_client()

    async def _on_cancel(self, flag: bytes | None) -> None:
        self.cancel()

    async def _on_steering(self, queue: bytes | None) -> None:
        """An agent makes way at its next round, unless that would stop another's work too."""
        agent, run = self.response.agent, self._run
        step = getattr(self.replica.catalog.latest(agent), "round_step", None)
        if step is not None and len(run.running_turns()) <= 1 and not self.response.stalled:
            run.make_way_at = agent, step

    async def _on_deletion(self, stored: bytes | None) -> None:
        deletions = Deletions.load(stored)
        if not deletions.closing:
            self._run.hide(await self.replica.ledger.hidden(self.response, deletions))
            self._deletions = deletions

    # What its run does.

    def _on_event(self, event: Event) -> None:
        self.recorder.record(event)
        if self._listener is not None and type(event) is AnswerEvent:
            self._listener.note(event)
        started = self.phase not in _NOT_STARTED
        if type(event) is DeltaEvent:
            if self._awaits_first_delta:
                self._awaits_first_delta = False
                seconds = time.monotonic() - self._began
                self.replica.metrics.first_delta(self.response.agent, seconds)
            elif started and self.recorder.timeline.has_events:
                return self._writer.kick_on_the_beat()
        elif self._spans is not None:
            self._spans.event(event)
        elif not started:
            self._before_spans.append(event)
        if started and self.recorder.timeline.has_events:
            self._writer.kick()

    async def _fetch(self, wait: OpenEvent) -> None:
        if self._listener is None:
            parent, flush = self._base.parent, self._writer.flush
            self._listener = Listener(self.replica, self.response, parent, flush)
        await self._listener.fetch(wait)

    def _tick(self) -> None:
        """Renew the lease, and hold the turn to its time."""
        settings = self.replica.settings
        left = settings.max_turn_seconds - (time.monotonic() - self._began)
        if left <= 0:
            limit = f"{settings.max_turn_seconds:g} seconds (max_turn_seconds)"
            self._run.stop(PublicError(f"This turn reached its limit of {limit}."))
        self._writer.kick()
        wait = min(settings.lease_seconds / 3, max(left, 0.1))
        self._timer = asyncio.get_running_loop().call_later(wait, self._tick)

    async def _commit(self) -> None:
        """Return once all that the run has done is stored, and the lease is good for a step."""
        phase, writer = self.phase, self._writer
        if phase is Phase.LEAVING:  # it was told between two parts of the run, with nothing to halt
            raise _HandOver
        if phase is Phase.UNADMITTED or writer.busy or writer.trouble or self._run.changed:
            await writer.flush()
        while not self._fence.fresh:
            await writer.flush()

    # What its writer calls.

    def halt(self, error: Exception) -> None:
        self._run.halt(error)

    def ends_now(self) -> bool:
        return self._run.ends_now

    async def write(self, *, release: bool = False) -> None:
        run, recorder, fence = self._run, self.recorder, self._fence
        if run.errors and recorder.failure is None:
            recorder.failure = public_text(run.errors[0], self.response)
        if recorder.steps:
            fence.attempt = 1  # it gets somewhere, so it is not what has killed its processes
        commit = self._progress.take(None if fence.admitted else self._traceparent)
        position, answers = recorder.timeline.position, recorder.take_answers()
        if self._listener is not None:
            commit.listening, commit.receipts = self._listener.take_news()
        size = await fence.commit(commit, release=release)
        self._progress.weigh(size, self.replica.settings.max_checkpoint_bytes)
        self._show(commit.events, position, answers)
