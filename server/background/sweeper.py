"""The loop that gives each background job its turn, a few times a second."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Sequence
from itertools import islice

from rejoinder.engine.host import Refusal

from ..ledger.format.indexes import (
    DeadlineEntry,
    DeliveryEntry,
    EventEntry,
    TurnEntry,
    WebhookEntry,
)
from ..stores import StoreUnavailable
from ..turns.replica import Replica, log
from ..turns.run.recovery import order_to_stop
from . import events
from .deadlines import Deadlines
from .due import DueScanner, Handler
from .expiry import Expiry
from .jobs import Jobs
from .schedule import Schedule
from .schedules import Schedules
from .takeover import Takeovers
from .webhooks import Webhooks

_EVERY = 0.2
_EXPIRE_EVERY = 5
"""Rounds."""
_PAGE = 256


class Sweeper:
    def __init__(self, replica: Replica, schedules: Sequence[Schedule] = ()) -> None:
        self._replica, self._store = replica, replica.store
        self._takeovers = Takeovers(replica)
        self._expiry = Expiry(replica)
        self._schedules, self._webhooks = Schedules(replica, schedules), Webhooks(replica.settings)
        # Who attends to each kind of entry that has come due.
        handlers: dict[type, Handler] = {
            TurnEntry: self._takeovers.attend,
            DeadlineEntry: Deadlines(replica).attend,
            DeliveryEntry: Jobs(replica, events.deliver).attend,
            EventEntry: Jobs(replica, events.see_through).attend,
            WebhookEntry: Jobs(replica, self._webhooks.send).attend,
        }
        self._due = DueScanner(replica, handlers, self._takeovers.queue)

    async def close(self) -> None:
        await self._webhooks.close()

    async def run(self) -> None:
        rounds, outage = 0, False
        while True:
            try:
                await self._round(rounds)
                if outage:
                    await self._takeovers.end_outage()
                    outage = False
            except StoreUnavailable as error:
                if not outage:
                    log.warning("The store is unavailable: %s", error)
                outage = True
                self._takeovers.begin_outage()
            except Exception:
                log.exception("A sweep failed.")
            rounds += 1
            await asyncio.sleep(_EVERY * random.uniform(0.5, 1.5))

    async def _round(self, number: int) -> None:
        replica, store, now = self._replica, self._store, self._store.now()
        await self._cancel_refused()
        await replica.janitor.flush()
        if replica.turns and store.shared:
            for id in await replica.leases.take_orders():
                if turn := replica.turns.get(id):
                    turn.cancel()
        if not replica.draining:
            self._takeovers.begin_round(now)
            self._schedules.attend(now)
            # A process that has just opened a store of its own need wait for nobody's lease.
            ahead = replica.settings.lease_seconds if number == 0 and not store.shared else 0
            await self._due.scan(now, now + ahead, events=number % _EXPIRE_EVERY == 0)
        if number % _EXPIRE_EVERY == 0:
            await self._expiry.sweep(now)
            await store.sweep()

    async def _cancel_refused(self) -> None:
        """Their clients will send them again, so any that the store did admit must not run."""
        refused = self._replica.refused
        while batch := list(islice(refused, _PAGE)):
            try:
                await asyncio.gather(*(order_to_stop(self._replica, each) for each in batch))
            except Refusal as error:
                log.error("A stored turn cannot be read: %s", error)
            for _ in batch:
                refused.popleft()
