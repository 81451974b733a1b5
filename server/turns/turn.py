"""One turn, running in this process, outside the task of any connection.

Whatever the run does is gathered into the next fenced write, and nothing is shown before that
write has succeeded. A turn that ends before it has any effect makes one write in all.
"""

from __future__ import annotations

import asyncio
import time

from rejoinder.engine import Checkpoint, DeltaEvent, Event, PublicError
from rejoinder.engine.codec import dumps, seal
from rejoinder.engine.errors import Refusal, VersionMissing
from rejoinder.engine.messages import dump_message
from rejoinder.engine.run import Run

from ..ledger import fields, hints
from ..ledger.checkpoints import checkpoint_bytes
from ..ledger.records import Response
from ..protocol.pauses import Waiting
from ..stores import Append, LogEntry, StoreUnavailable, Write
from ..telemetry.logs import bind
from ..telemetry.spans import TurnSpans, start_turn
from . import quotas
from .ending import Outcome, conclude, interrupted, still_waiting, too_large
from .feed import Feed
from .lease import Conflict, Fence, LeaseLost
from .recorder import Recorder
from .replica import Replica, log

_ADMIT_AFTER = 0.025
"""How long a turn may run unadmitted while it has no step to take and nothing to show."""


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
        self._spans: TurnSpans | None = None
        self._saved_messages = len(run.transcript)
        self._saved_asks = 0
        self._size = checkpoint_bytes(parent) if parent else 0
        self._dirty = self._leaving = self._spoken = False
        self._writer: asyncio.Task[None] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._trouble: Exception | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._early: list[Event] | None = []
        self._began = time.monotonic()
        run.emit, run.on_commit = self._on_event, self._commit

    def start(self, fence: Fence, *, queue: bool = False, doom: Outcome | None = None) -> None:
        """Run it. With `queue`, only admit it, for any replica; with `doom`, only end it so."""
        self._fence = fence
        fence.on_cancel, fence.on_outage = self.run.stop, self._on_outage
        self._leaving = queue
        self.replica.turns[self.response.id] = self
        self.replica.background_turns += self.response.background
        self.replica.spawn(self._live(doom))

    def cancel(self) -> None:
        self.run.stop()

    def hand_over(self) -> None:
        """Stop here, commit what is finished, and let another replica go on at once."""
        self._leaving = True
        self.run.scheduler.halt(_HandOver())

    async def _live(self, doom: Outcome | None) -> None:
        replica, response = self.replica, self.response
        bind(response_id=response.id.response, tenant=response.tenant, agent=response.agent)
        self._spans = start_turn(
            response.agent, response.id.response, response.tenant, self._traceparent
        )
        early, self._early = self._early, None
        for event in early if self._spans and early else ():
            self._spans.event(event)  # type: ignore[union-attr]
        replica.metrics.running_turns.inc()
        ended = "interrupted"
        try:
            outcome = doom or await self._play()
            if self._timer is not None:
                self._timer.cancel()
            if self._writer is not None:
                await asyncio.wait([self._writer])
            if self._trouble is not None:
                raise self._trouble
            if outcome is None:
                await self._write(release=True)
            else:
                ended = await self._end(outcome)
        except (Conflict, StoreUnavailable) as error:
            self._admit(error)
        except LeaseLost:
            log.warning("The turn was taken over or deleted, and commits nothing more here.")
        except Exception as error:
            self._admit(error)
            raise
        finally:
            self._leave(ended)
            await self.run.close()

    async def _play(self) -> Outcome | None:
        """Run the workflow. None means that the turn goes on elsewhere."""
        run, fence = self.run, self._fence
        if self._leaving:
            return None
        if not self.recorder.output.begun:
            self.recorder.output.begin(self.response.render() if self.response.logged else {})
        wait = 0 if fence.admitted or self.response.background else _ADMIT_AFTER
        self._timer = asyncio.get_running_loop().call_later(wait, self._tick)
        try:
            if fence.admitted:  # taken over: replayed only now, so that a crash in it is counted
                await run.restore()
                run.accept({})
            result = await run.finish()
            waiting = [Waiting.of(pending) for pending in result.pending]
        except _HandOver:
            await run.close()
            return None
        except VersionMissing:
            if fence.admitted:
                return None
            raise
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            await run.close()
            if self._trouble is None:
                log.error(
                    "The turn cannot go on.", exc_info=not isinstance(error, Refusal) and error
                )
            return interrupted(run.checkpoint(), self._parent, error)
        if result.error is not None:
            log.error("The workflow failed.", exc_info=result.error)
        if run.stranded or result.status == "cancelled":
            known = {request.id for request in waiting}
            waiting += [
                r for r in still_waiting(self._parent, result.checkpoint) if r.id not in known
            ]
        return Outcome(result.checkpoint, waiting, result.status == "cancelled", result.error)

    async def _end(self, outcome: Outcome) -> str:
        replica, parent = self.replica, self._parent
        response, write, events = conclude(
            replica, self.response, self.recorder, outcome, parent, self._base
        )
        await self._fence.finish(write)
        await quotas.release_turn(replica, response)
        self.response = response
        self._show(events)
        if response.store:
            replica.checkpoints.committed(response, outcome.checkpoint)
        for request in parent.waiting if parent else ():
            if (
                parent
                and request.tracked
                and response.first_child
                and not response.request(request.id)
            ):
                replica.discard(hints.request(parent, request, 0))
        ended = "paused" if response.waiting and not response.broken else response.status
        seconds = time.monotonic() - self._began
        replica.metrics.turn_ended(response.agent, ended, seconds, self.recorder.usage)
        content = {"content": response.output} if replica.settings.log_content else {}
        log.info("The turn ended.", extra={"outcome": ended, **content})
        return ended

    def _leave(self, ended: str) -> None:
        replica = self.replica
        if self._timer is not None:
            self._timer.cancel()
        if self._writer is not None:
            self._writer.cancel()
        if replica.turns.get(self.response.id) is self:
            del replica.turns[self.response.id]
        replica.background_turns -= self.response.background
        replica.metrics.running_turns.dec()
        self._admit(StoreUnavailable("The server is shutting down."))
        self._release_client()
        if self._spans is not None:
            self._spans.end(ended)

    def _admit(self, obstacle: Exception | None) -> None:
        if not self.admitted.done():
            self.admitted.set_result(obstacle)

    def _release_client(self) -> None:
        self.settled.set()
        if self.feed is not None:
            self.feed.close()

    def _on_outage(self, error: StoreUnavailable) -> None:
        self.outage = error
        self._release_client()

    def _on_event(self, event: Event) -> None:
        recorder = self.recorder
        recorder.record(event)
        if type(event) is DeltaEvent:
            if not self._spoken:
                self._spoken = True
                self.replica.metrics.first_delta(
                    self.response.agent, time.monotonic() - self._began
                )
        elif self._spans is not None:
            self._spans.event(event)
        elif self._early is not None:
            self._early.append(event)
        if not self._dirty and self._early is None and recorder.output.has_events:
            self._kick()

    def _tick(self) -> None:
        """Renew the lease, and hold the turn to its time."""
        settings = self.replica.settings
        left = settings.max_turn_seconds - (time.monotonic() - self._began)
        if left <= 0:
            limit = f"{settings.max_turn_seconds:g} seconds (max_turn_seconds)"
            self.run.stop(PublicError(f"This turn reached its limit of {limit}."))
        self._kick()
        wait = min(settings.lease_seconds / 3, max(left, 0.1))
        self._timer = asyncio.get_running_loop().call_later(wait, self._tick)

    async def _commit(self) -> None:
        """Return once all that the run has done is stored, and the lease is good for a step."""
        fence = self._fence
        due = self._writer is not None or self.run.journal.changed or not fence.admitted
        while due or not fence.fresh:
            if self._trouble is not None:
                raise self._trouble
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            self._kick()
            await waiter
            due = self._trouble is not None

    def _kick(self) -> None:
        self._dirty = True
        if self._writer is None and self._trouble is None:
            self._writer = asyncio.create_task(self._keep_writing())

    async def _keep_writing(self) -> None:
        """Write until nothing is new. What happens during one write shares the next."""
        waiters: list[asyncio.Future[None]] = []
        try:
            await asyncio.sleep(0)  # a turn that is about to end does so in one write
            while self._dirty and not self._ends_now():
                self._dirty, waiters, self._waiters = False, self._waiters, []
                await self._write()
                for waiter in waiters:
                    if not waiter.done():
                        waiter.set_result(None)
        except Exception as error:
            self._trouble = error
            self.run.scheduler.halt(error)
            for waiter in waiters + self._waiters:
                if not waiter.done():
                    waiter.set_result(None)
        finally:
            self._writer, self._dirty = None, False

    def _ends_now(self) -> bool:
        """Whether the last write is about to be made. A strand's clean-up may take any time."""
        scheduler = self.run.scheduler
        return scheduler.over and not scheduler.strands

    async def _write(self, *, release: bool = False) -> None:
        replica, response, run, recorder = self.replica, self.response, self.run, self.recorder
        own, fence, put = response.id.own, self._fence, {}
        commit = recorder.progress()
        if run.journal.changed:
            commit["journal"] = run.journal.drain()
        if len(run.transcript) > self._saved_messages:
            commit["messages"] = [dump_message(m) for m in run.transcript[self._saved_messages :]]
            self._saved_messages = len(run.transcript)
        if commit:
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
        position = recorder.output.events
        if events and response.store:
            expires = replica.store.now() + replica.settings.retention_seconds
            write.append = Append(own, LogEntry(position, events), expires)
        await fence.write(write, recorder.output.cursor(), release=release)
        self._show(events, position)

    def _show(self, events: bytes, position: int | None = None) -> None:
        self.outage = None
        self._admit(None)
        if events and self.feed is not None:
            self.feed.push(position or self.recorder.output.events, events)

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


class _HandOver(Exception):
    pass
