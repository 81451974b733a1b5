"""How a running turn gets its events. A paused run is woken by a turn that brings nothing, and so
it gets them in this way too.

Each wait is listed in a commit, and only then looks into its mailbox. It looks again whenever an
offer's index entry comes due. What it takes leaves a receipt in the commit that records the taking.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rejoinder.engine import AnswerEvent, InvalidAnswer
from rejoinder.engine.host import OpenEvent

from ..ledger import ids
from ..ledger.indexes import RequestExpiry
from ..ledger.janitor import remove
from ..ledger.leases import Conflict, LeaseLost
from ..ledger.mailboxes import Event, Mailbox, Offer
from ..ledger.pending import PendingRequest
from ..ledger.records import Response
from ..stores import StoreUnavailable
from .replica import Replica, log

_TRY_AGAIN_SECONDS = 0.25


class Listener:
    def __init__(
        self,
        replica: Replica,
        response: Response,
        parent: Response | None,
        commit: Callable[[], Awaitable[None]],
    ) -> None:
        self._replica, self._response, self._parent = replica, response, parent
        self._commit, self._committed = commit, False
        self._waits: dict[str, tuple[OpenEvent, PendingRequest]] = {}
        self._looking: dict[str, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()
        """So that waits which begin together get their events in the order of the code."""
        self._delivered: dict[str, str] = {}
        self._new: list[PendingRequest] = []
        self._unlisted: list[PendingRequest] = []
        self._receipts: dict[str, str] = {}

    async def fetch(self, wait: OpenEvent) -> None:
        pending = PendingRequest.of_waiting(wait.waiting())
        self._waits[pending.id] = wait, pending
        if self._parent is None or self._parent.request(pending.id) is None:
            self._new.append(pending)
            self._unlisted.append(pending)
            await self._commit()
            self._committed = True
        await self._look(wait, pending)

    def look_again(self, call_id: str) -> None:
        last = self._looking.get(call_id)
        if call_id in self._waits and (last is None or last.done()):
            self._looking[call_id] = self._replica.spawn(self._look_beside(*self._waits[call_id]))

    def note(self, event: AnswerEvent) -> None:
        if event.outcome == "answered" and event.request_id in self._delivered:
            self._receipts[event.request_id] = self._delivered[event.request_id]

    def take_news(self) -> tuple[list[PendingRequest], dict[str, str]]:
        """For the next write: the waits to list, and by wait the ids of the events taken."""
        news, self._unlisted, self._receipts = (self._unlisted, self._receipts), [], {}
        return news

    def stop(self) -> None:
        """The run is over."""
        for task in self._looking.values():
            task.cancel()
        self._waits, self._looking = {}, {}

    def close(self) -> None:
        """The turn is gone. The janitor sees which of the waits that it listed are still open."""
        self.stop()
        for pending in self._new:
            self._replica.janitor.discard_unless_pending(RequestExpiry.of(self._response, pending))

    async def _look_beside(self, wait: OpenEvent, pending: PendingRequest) -> None:
        with suppress(Conflict, LeaseLost):  # the turn itself learns of these, and ends
            await self._look(wait, pending)

    async def _look(self, wait: OpenEvent, pending: PendingRequest) -> None:
        replica = self._replica
        assert pending.mailbox is not None
        mailbox = Mailbox(replica.store, replica.settings, self._response.tenant, pending.mailbox)
        async with self._one_at_a_time:
            while wait.listening:
                try:
                    found = await self._find(mailbox, wait, pending)
                    if found is None:
                        return
                    if self._committed:
                        await self._take(mailbox, wait, pending, *found)
                        continue
                except StoreUnavailable:
                    await asyncio.sleep(_TRY_AGAIN_SECONDS)
                    continue
                await self._commit()  # only a turn that is in the store may claim anything
                self._committed = True

    async def _find(
        self, mailbox: Mailbox, wait: OpenEvent, pending: PendingRequest
    ) -> tuple[Event, Offer | None] | None:
        """The event that the wait has been offered, or else the oldest kept one that fits it."""
        offers, posted = await asyncio.gather(mailbox.offers([pending.id]), mailbox.event_ids())
        if offer := offers.get(pending.id):
            event = await mailbox.event(offer.event)
            if event is not None and not event.done and _fits(wait, event):
                return event, offer
            await mailbox.decline(pending.id, offer)
        for id in posted:
            event = await mailbox.event(id)
            if event is None or not event.kept or mailbox.lapses_at(event) < self._now():
                continue
            if event.posted_at <= (pending.deadline or event.posted_at) and _fits(wait, event):
                return event, None
        return None

    async def _take(
        self,
        mailbox: Mailbox,
        wait: OpenEvent,
        pending: PendingRequest,
        event: Event,
        offer: Offer | None,
    ) -> None:
        response = self._response
        if not wait.listening:
            return
        if offer is not None:
            claimed = await mailbox.claim(pending.id, offer, response.id.own)
        else:
            own = Offer(event.id, response.agent, response.id.own, ids.mint())
            if claimed := await mailbox.offer(event, {pending.id: own}) is not None:
                await remove(self._replica.store, [mailbox.entry(event.id).counted(0)])
        if claimed:
            self._delivered[pending.id] = event.id
            wait.deliver(wait.read(event.value))
            await asyncio.sleep(0)  # if it wins a race, the next in line has nothing to look for

    def _now(self) -> float:
        return self._replica.store.now()


def _fits(wait: OpenEvent, event: Event) -> bool:
    try:
        wait.read(event.value)
    except InvalidAnswer as misfit:
        # The reason may quote the data, which is content.
        about = {"event_id": f"evt_{event.id}", "call_id": wait.waiting().id, "at": misfit.field}
        log.warning("A wait skips an event whose data does not fit it.", extra=about)
        return False
    return True
