"""How a running turn gets its events. A paused run gets them so too, in a turn with no input.

Each wait is listed in a commit, and only then looks into its mailbox. It looks again whenever an
offer's index entry comes due. It takes the oldest event that fits it, and the commit that records
the taking also stores a receipt.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from rejoinder.engine import AnswerEvent
from rejoinder.engine.host import OpenEvent

from ...ledger.format import ids
from ...ledger.format.indexes import RequestExpiry
from ...ledger.format.pending import PendingRequest
from ...ledger.format.records import Response
from ...ledger.janitor import remove
from ...ledger.leases import Conflict, LeaseLost
from ...ledger.mailboxes import Event, Mailbox, Offer
from ...stores import StoreUnavailable
from ..replica import Replica, log
from .takers import misfit_of

_TRY_AGAIN_SECONDS = 0.25


@dataclass(slots=True)
class _Changes:
    begun: list[PendingRequest] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)
    receipts: dict[str, str] = field(default_factory=dict)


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
        """By wait, the id of the event that it was handed. It may yet lose a race instead."""
        self._taken: set[str] = set()
        """The ids of the events that this turn has taken."""
        self._unanswered: set[str] = set()
        """The waits that have ended with no event."""
        self._listed: dict[str, PendingRequest] = {}
        """The waits that this turn began, for as long as their index entries are needed."""
        self._next = _Changes()
        """What the next write stores."""
        self._last = _Changes()

    async def fetch(self, wait: OpenEvent) -> None:
        pending = PendingRequest.of_waiting(wait.waiting())
        self._waits[pending.id] = wait, pending
        if self._parent is None or self._parent.request(pending.id) is None:
            self._listed[pending.id] = pending
            self._next.begun.append(pending)
            await self._commit()
            self._committed = True
        await self._look(wait, pending)

    def look_again(self, call_id: str) -> None:
        last = self._looking.get(call_id)
        if call_id in self._waits and (last is None or last.done()):
            self._looking[call_id] = self._replica.spawn(self._look_beside(*self._waits[call_id]))

    def note(self, event: AnswerEvent) -> None:
        if (id := event.request_id) not in self._waits:
            return
        self._next.ended.append(id)
        if event.outcome == "answered":
            self._next.receipts[id] = self._delivered[id]
            self._taken.add(self._delivered[id])
        else:
            self._unanswered.add(id)

    def take_news(self) -> tuple[list[PendingRequest], dict[str, str]]:
        """For the next write: the waits to list, and by wait the ids of the events taken."""
        # A turn's writes go one at a time, so the last has succeeded. If the waits that it ended
        # stayed listed, each post to a long loop of waits would read them all.
        for id in self._last.ended:
            if pending := self._listed.pop(id, None):
                self._replica.janitor.discard(self._expiry(pending).all_entries())
        self._last, self._next = self._next, _Changes()
        return self._last.begun, self._last.receipts

    def stop(self) -> None:
        """The run is over."""
        for task in self._looking.values():
            task.cancel()
        self._waits, self._looking = {}, {}

    def close(self) -> None:
        """The turn is gone. The janitor sees which of the waits that it listed are still open."""
        self.stop()
        for pending in self._listed.values():
            self._replica.janitor.discard_unless_pending(self._expiry(pending))

    def _expiry(self, pending: PendingRequest) -> RequestExpiry:
        return RequestExpiry.of(self._response, pending)

    def _mailbox(self, pending: PendingRequest) -> Mailbox:
        assert pending.mailbox is not None
        replica = self._replica
        return Mailbox(replica.store, replica.settings, self._response.tenant, pending.mailbox)

    async def _look_beside(self, wait: OpenEvent, pending: PendingRequest) -> None:
        # The turn itself learns of the first two. After an outage, the offer comes due again.
        with suppress(Conflict, LeaseLost, StoreUnavailable):
            if pending.id in self._unanswered:
                await self._give_back(pending)
            else:
                await self._look(wait, pending)

    async def _give_back(self, pending: PendingRequest) -> None:
        """Free the event of a wait that has ended otherwise, however long this turn goes on."""
        await self._commit()
        mailbox = self._mailbox(pending)
        for call_id, offer in (await mailbox.offers([pending.id])).items():
            await mailbox.decline(call_id, offer)

    async def _look(self, wait: OpenEvent, pending: PendingRequest) -> None:
        mailbox = self._mailbox(pending)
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
        """The oldest event that the wait can take, with its offer unless it is a kept one."""
        while offer := (await mailbox.offers([pending.id])).get(pending.id):
            event = await mailbox.event(offer.event)
            if event is None or event.done or not _fits(wait, event):
                await mailbox.decline(pending.id, offer)
                continue
            if offer.claimed_by:  # another turn may have taken it, so it cannot be traded
                return event, offer
            if (older := await self._oldest_kept(mailbox, wait, event.posted_at)) is None:
                return event, offer
            if await mailbox.trade(pending.id, offer, event, older):
                await remove(self._replica.store, [mailbox.entry(older.id).counted(0)])
        kept = await self._oldest_kept(mailbox, wait, pending.deadline or math.inf)
        return None if kept is None else (kept, None)

    async def _oldest_kept(self, mailbox: Mailbox, wait: OpenEvent, before: float) -> Event | None:
        async with aclosing(mailbox.kept(skip=self._taken)) as events:
            async for event in events:
                if event.posted_at >= before:
                    break
                if _fits(wait, event):
                    return event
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
            await asyncio.sleep(0)  # let it win its race, so that the losers claim nothing


def _fits(wait: OpenEvent, event: Event) -> bool:
    if misfit := misfit_of(wait, event):
        # Only the field is logged: the reason may quote the data, which is content.
        about = {"event_id": f"evt_{event.id}", "call_id": wait.waiting().id, "at": misfit.field}
        log.warning("A wait skips an event whose data does not fit it.", extra=about)
    return misfit is None
