"""One turn, running in this process, outside the task of any connection.

Whatever the run does is gathered into the next fenced write, and nothing is shown before that
write has succeeded. A turn that ends before it has any effect makes one write in all.
"""

from __future__ import annotations

import asyncio
import logging
import time

from rejoinder.engine import Checkpoint, DeltaEvent, Event, PublicError
from rejoinder.engine.host import Refusal, Run, VersionMissing, dump_message, dumps, seal

from ..ledger import fields, hints
from ..ledger.checkpoints import checkpoint_bytes
from ..ledger.events import seal_events
from ..ledger.records import Response
from ..protocol.pauses import Waiting
from ..stores import Append, LogEntry, StoreUnavailable, Write
from ..telemetry.logs import TURNS
from ..telemetry.spans import TurnSpans, start_turn
from . import quotas
from .ending import Outcome, conclude, interrupted, public_text, still_waiting, too_large
from .feed import Feed
from .lease import Conflict, Fence, LeaseLost
from .recorder import Recorder
from .replica import Replica, log
from .writer import Writer

_ADMIT_AFTER = 0.025
"""How long a turn may run unadmitted while it has no step to take and nothing to show."""

_turn_log = logging.getLogger(TURNS)


class _HandOver(Exception):
    pass


class Turn:
    def __init__(
        self,
        replica: Replica,
        response: Response,
        run: Run,
        parent: Response | None,
        base: Checkpoint,
        traceparent: str | None = None,
    ) -> None:
        self.replica, self.response, self.run = replica, response, run
        self.recorder = Recorder(response, replica.store.now)
        self.feed: Feed | None = None
        loop = asyncio.get_running_loop()
        self.admitted: asyncio.Future[Exception | None] = loop.create_future()
        """Gives what kept it from being admitted, if anything."""
        self.settled = asyncio.Event()
        """It has ended, or there is no more point in waiting here."""
        self.outage: StoreUnavailable | None = None
        self._parent, self._base, self._traceparent = parent, base, traceparent
        self._fence: Fence
        self._writer = Writer(self)
        self._spans: TurnSpans | None = None
        self._saved_messages = len(run.transcript)
        self._saved_asks = 0
        self._size = checkpoint_bytes(parent) if parent else 0
        self._taken = self._leaving = self._spoken = False
        self._timer: asyncio.TimerHandle | None = None
        self._early: list[Event] | None = []
        """The events from before its start."""
        self._began = time.monotonic()
        run.emit, run.on_commit = self._on_event, self._commit

    def start(self, fence: Fence, *, queue: bool = False, doom: Outcome | None = None) -> None:
        """Run it. With `queue`, only admit it, for any replica; with `doom`, only end it so.

        The run's tasks have been made, and begin as soon as the caller awaits anything.
        """
        replica, response, output = self.replica, self.response, self.recorder.output
        self._fence, self._taken = fence, fence.admitted
        fence.on_cancel, fence.on_outage = self.run.stop, self._on_outage
        if queue or replica.leaving:
            self.hand_over()
        else:
            if doom is None and not output.begun:
                output.begin(response.render() if response.logged else {})
            self._spans = start_turn(
                response.agent, response.id.response, response.tenant, self._traceparent
            )
        early, self._early = self._early or (), None
        if self._spans is not None:
            for event in early:
                self._spans.event(event)
        # Twins under one Idempotency-Key have one id. Whichever is admitted takes the place.
        replica.turns.setdefault(response.id, self)
        replica.background_turns += response.background
        replica.spawn(self._live(doom))

    def cancel(self) -> None:
        self.run.stop()

    def hand_over(self) -> None:
        """Stop here, commit what is finished, and let another replica go on at once."""
        self._leaving = True
        self.halt(_HandOver())

    # From its start to its end.

    async def _live(self, doom: Outcome | None) -> None:
        replica, response = self.replica, self.response
        replica.metrics.running_turns.inc()
        ended = "interrupted"
        try:
            outcome = doom or await self._play()
            if self._timer is not None:
                self._timer.cancel()
            await self._writer.finish()
            if outcome is None:
                await self.write(release=True)
            else:
                ended = await self._end(outcome)
        except Conflict as conflict:
            self._admit(conflict)
        except StoreUnavailable as error:
            self._admit(error)
            # Those at the start of an outage are the ones that may have reached the store.
            if not self._can_be_joined() and len(replica.refused) < replica.settings.max_turns:
                replica.refused.append(response)
        except LeaseLost:
            log.warning("The turn was taken over or deleted, and commits nothing more here.")
            self._admit(None)
        except Exception as error:
            self._admit(error)
            raise
        finally:
            self._leave(ended)
            await self.run.close()

    async def _play(self) -> Outcome | None:
        """Run the workflow. None means that the turn goes on elsewhere."""
        run, wait = self.run, 0 if self.response.background else _ADMIT_AFTER
        if self._taken and not self._leaving:
            await self.write()  # before any of its code runs, so that a crash in that is counted
            wait = self.replica.settings.lease_seconds / 3
        try:
            if self._leaving:
                raise _HandOver
            self._timer = asyncio.get_running_loop().call_later(wait, self._tick)
            if self._taken:
                await run.restore()
                run.accept({})
            result = await run.finish()
            waiting = [Waiting.of(pending) for pending in result.pending]
        except (_HandOver, VersionMissing) as error:
            await run.close()
            if isinstance(error, VersionMissing):
                if not self._fence.admitted:
                    raise
                self.replica.decline(hints.turn(self.response, 0))
            return None
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            await run.close()
            if self._writer.trouble is None:
                cause = None if isinstance(error, Refusal) else error
                log.error("The turn cannot go on: %s", type(error).__name__, exc_info=cause)
            return interrupted(run.checkpoint(), self._parent, error)
        if result.error is not None:
            log.error("The workflow failed.", exc_info=result.error)
        if run.stranded or result.status == "cancelled":
            known = {request.id for request in waiting}
            waiting += [
                r for r in still_waiting(self._parent, result.checkpoint) if r.id not in known
            ]
        failure = result.error
        if failure is None and self.recorder.failure is not None:
            failure = PublicError(self.recorder.failure)
        return Outcome(result.checkpoint, waiting, result.status == "cancelled", failure)

    async def _end(self, outcome: Outcome) -> str:
        replica, parent = self.replica, self._parent
        response, write, events = conclude(
            replica, self.response, self.recorder, outcome, parent, self._base
        )
        answers = self.recorder.take_answers()
        await self._fence.finish(write)
        await quotas.release_turn(replica, response)
        self.response = response
        self._show(events, response.events, answers)
        if response.store:
            replica.checkpoints.committed(response, outcome.checkpoint)
        if parent is not None and response.first_child:
            for request in parent.waiting:
                if request.tracked and not response.request(request.id):
                    replica.discard(hints.request(parent, request, 0))
        ended = "paused" if response.waiting and not response.broken else response.status
        seconds = time.monotonic() - self._began
        replica.metrics.turn_ended(response.agent, ended, seconds, self.recorder.usage)
        content = {"content": response.output} if replica.settings.log_content else {}
        _turn_log.info("The turn ended.", extra={"outcome": ended, **content})
        return ended

    def _leave(self, ended: str) -> None:
        replica = self.replica
        if self._timer is not None:
            self._timer.cancel()
        self._writer.abandon()
        self._fence.on_outage = None  # a cycle, which would leave the turn to the collector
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

    def _can_be_joined(self) -> bool:
        """Whether the same request again would find this turn, rather than begin another."""
        response, parent = self.response, self._parent
        continues_once = parent is not None and (parent.held or parent.broken)
        return continues_once or response.claim is not None or response.by is not None

    def _show(self, events: bytes, position: int, answers: list[dict[str, object]]) -> None:
        """Make known what has just been committed."""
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

    def _on_outage(self, error: StoreUnavailable) -> None:
        self.outage = error
        self._release_client()

    # What the run does.

    def _on_event(self, event: Event) -> None:
        recorder = self.recorder
        recorder.record(event)
        if type(event) is DeltaEvent:
            if not (self._spoken or self._taken):
                self._spoken = True
                seconds = time.monotonic() - self._began
                self.replica.metrics.first_delta(self.response.agent, seconds)
        elif self._spans is not None:
            self._spans.event(event)
        elif self._early is not None:
            self._early.append(event)
        if self._early is None and recorder.output.has_events:
            self._writer.kick()

    def _tick(self) -> None:
        """Renew the lease, and hold the turn to its time."""
        settings = self.replica.settings
        left = settings.max_turn_seconds - (time.monotonic() - self._began)
        if left <= 0:
            limit = f"{settings.max_turn_seconds:g} seconds (max_turn_seconds)"
            self.run.stop(PublicError(f"This turn reached its limit of {limit}."))
        self._writer.kick()
        wait = min(settings.lease_seconds / 3, max(left, 0.1))
        self._timer = asyncio.get_running_loop().call_later(wait, self._tick)

    async def _commit(self) -> None:
        """Return once all that the run has done is stored, and the lease is good for a step."""
        fence, writer = self._fence, self._writer
        if self._leaving:  # it came between two phases of the run, when there was nothing to halt
            raise _HandOver
        if writer.busy or writer.trouble or self.run.journal.changed or not fence.admitted:
            await writer.flush()
        while not fence.fresh:
            await writer.flush()

    # What its writer calls.

    def halt(self, error: Exception) -> None:
        self.run.scheduler.halt(error)

    def ends_now(self) -> bool:
        scheduler = self.run.scheduler
        return scheduler.over and not scheduler.strands  # a strand's clean-up may take any time

    async def write(self, *, release: bool = False) -> None:
        replica, response, recorder = self.replica, self.response, self.recorder
        own, fence, put = response.id.own, self._fence, {}
        if commit := self._progress():
            put[fields.commit(own, fence.commits)] = data = seal(commit)
            fence.commits += 1
            self._weigh(len(data))
        # `notify` may bring an answer before this response has ended.
        for call_id in recorder.asked[self._saved_asks :]:
            put[fields.CALL + call_id[-24:]] = seal(own)
        self._saved_asks = len(recorder.asked)
        if recorder.steps:
            fence.attempt = 1  # it gets somewhere, so it is not what has killed its processes
        write, events = Write(put=put), recorder.output.take()
        position, answers = recorder.output.events, recorder.take_answers()
        if events and response.store:
            # A log that expired during a long silence would go on with its start missing.
            kept = max(replica.settings.retention_seconds, replica.settings.max_turn_seconds)
            entry = LogEntry(position, seal_events(events))
            write.append = Append(own, entry, replica.store.now() + kept)
        await fence.write(write, recorder.output.cursor(), release=release)
        self._show(events, position, answers)

    def _progress(self) -> dict[str, object]:
        """All that is new since the last commit, and that another replica would need."""
        run, recorder = self.run, self.recorder
        if run.turns.errors and recorder.failure is None:
            recorder.failure = public_text(run.turns.errors[0], self.response)
        commit = recorder.progress()
        if run.journal.changed:
            commit["journal"] = run.journal.drain()
        if len(run.transcript) > self._saved_messages:
            commit["messages"] = [dump_message(m) for m in run.transcript[self._saved_messages :]]
            self._saved_messages = len(run.transcript)
        if self._traceparent and not self._fence.admitted:
            commit["traceparent"] = self._traceparent[:128]
        return commit

    def _weigh(self, added: int) -> None:
        """Commits overstate a checkpoint's growth, so it is measured when they pass the limit."""
        limit = self.replica.settings.max_checkpoint_bytes
        self._size += added
        if self._size > limit:
            new = self.run.transcript[len(self._base.transcript) :]
            earlier = self._parent.size if self._parent else 0
            self._size = earlier + len(dumps([self.run.journal.rows, [*map(dump_message, new)]]))
            if self._size > limit:
                self.run.stop(PublicError(too_large(limit)))
