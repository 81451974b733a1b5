"""Firing schedules, once each time however many replicas run.

Every replica that has a schedule tries to fire it. All make the same request under the same
idempotency key, and so get one response. Only then is the firing noted, so a crash loses none.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

from rejoinder.engine import Text
from rejoinder.engine.host import Catalog, Refusal

from ..errors import ApiError
from ..ledger.firings import Firings
from ..ledger.format.items import message_item
from ..settings import SettingsError
from ..stores import StoreUnavailable
from ..turns.admit.admission import admit
from ..turns.admit.idempotency import KeyReused
from ..turns.replica import Access, Replica, log
from ..turns.request import ByHistory, Cause, TurnRequest
from .schedule import Schedule

_TRY_AGAIN_SECONDS = 2


def checked(schedules: Iterable[Schedule], catalog: Catalog, access: Access) -> list[Schedule]:
    by_name: dict[str, Schedule] = {}
    for schedule in [schedules] if isinstance(schedules, Schedule) else schedules:
        if not isinstance(schedule, Schedule):
            raise SettingsError(f"`schedules` is a list of Schedule, but holds {schedule!r:.80}.")
        name, agent = schedule.name, schedule.workflow.name
        if by_name.setdefault(name, schedule) is not schedule:
            raise SettingsError(f"Two schedules are named {name!r}. Give one another name=.")
        if catalog.latest(agent) is None:
            raise SettingsError(f"The schedule {name!r} starts {agent}. Add that to the agents.")
        if not access.may_use(schedule.caller, agent):
            raise SettingsError(
                f"The schedule {name!r} starts {agent}, which its caller's tenant may not use "
                "(tenant_agents)."
            )
    return list(by_name.values())


class Schedules:
    def __init__(self, replica: Replica, schedules: Sequence[Schedule]) -> None:
        self._replica = replica
        self._look_at = dict.fromkeys(schedules, 0.0)
        """When each schedule next needs a look. One that is being fired is left out."""

    def attend(self, now: float) -> None:
        for schedule in [each for each, at in self._look_at.items() if at <= now]:
            del self._look_at[schedule]
            self._replica.spawn(self._attend(schedule, now))

    async def _attend(self, schedule: Schedule, now: float) -> None:
        again = now + _TRY_AGAIN_SECONDS
        try:
            again = await self._catch_up(schedule, now)
        except (ApiError, StoreUnavailable, Refusal) as error:
            log.warning("A schedule will be fired later: %s", error, extra=_about(schedule))
        finally:
            self._look_at[schedule] = again

    async def _catch_up(self, schedule: Schedule, now: float) -> float:
        """Make the firings that are due. Returns the time of the next."""
        replica, following = self._replica, schedule._next_after(now)
        firings = Firings(replica.store, schedule.caller.tenant, schedule.name)
        needed_at = following if math.isfinite(following) else now
        keep_until = needed_at + replica.settings.retention_seconds
        if (last := await firings.last()) is None:  # a new schedule has missed nothing
            await firings.advance(now, keep_until)
        elif due := schedule._due(last, now):
            for time in due:
                await self._fire(schedule, time)
            await firings.advance(due[-1], keep_until)
        return following

    async def _fire(self, schedule: Schedule, time: float) -> None:
        request = TurnRequest(
            Cause.CHAT,  # it begins a conversation, as a client would
            schedule.caller,
            ByHistory(),
            schedule.workflow.name,
            [message_item("user", [Text(schedule._text)])],
            {"metadata": {"schedule": schedule.name, "scheduled_at": f"{time:.3f}"}},
            background=True,
            # No header can hold a line break, so no client can take this key.
            idempotency_key=f"schedule\n{schedule.name}\n{time!r}",
        )
        with suppress(KeyReused):  # it was fired with an earlier deploy's input, or deleted since
            response = (await admit(self._replica, request)).response
            about = _about(schedule) | {"response_id": response.id.response}
            log.info("A schedule has fired.", extra=about)


def _about(schedule: Schedule) -> dict[str, str]:
    return {"schedule": schedule.name, "tenant": schedule.caller.tenant}
