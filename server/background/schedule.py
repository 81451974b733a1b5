"""A schedule: which workflow to start, with what, and at which moments."""

from __future__ import annotations

import math
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from rejoinder.engine import Caller, InvalidInput, NotStorable, Workflow, clip
from rejoinder.engine.host import input_text

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SHORTEST, _LONGEST = 0.1, 1e10
_DOWNTIME = 1
"""A firing that is this many seconds late was missed, and gives way to a later one that is due."""


class Schedule:
    """Starts a served workflow at set times, each time as one background response.

    Give `cron`, read in `zone` (UTC by default), or `every`, in seconds or as a timedelta. `name`
    identifies it across deploys, and is the workflow's by default.
    """

    def __init__(
        self,
        workflow: Workflow,
        *,
        cron: str | None = None,
        every: float | timedelta | None = None,
        zone: str | tzinfo | None = None,
        input: Any = None,
        caller: Caller | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(workflow, Workflow):
            raise TypeError(f"A schedule starts a workflow, not {clip(workflow)}.")
        if name is not None and (not isinstance(name, str) or not name):
            raise ValueError(f"A schedule's name is non-empty text, not {clip(name)}.")
        self.workflow, self.name, self.caller = workflow, name or workflow.name, caller or Caller()
        if not isinstance(self.caller, Caller):
            raise self._bad(f"takes a Caller as caller=, not {clip(caller)}")
        if (cron is None) == (every is None):
            raise self._bad("takes either cron= or every=")
        if every is not None and zone is not None:
            raise self._bad("has a zone, which means something only with cron=")
        self._zone = self._read_zone(zone)
        self._every = None if every is None else self._read_every(every)
        self._cron = None if cron is None else self._read_cron(cron)
        try:
            self._text = input_text(workflow, input)
        except (InvalidInput, NotStorable) as error:
            raise self._bad(f"cannot start {workflow.name} with its input=. {error}") from None

    def _bad(self, what: str) -> ValueError:
        return ValueError(f"The schedule {self.name!r} {what.rstrip('.')}.")

    def _read_zone(self, zone: str | tzinfo | None) -> tzinfo:
        if zone is None or isinstance(zone, tzinfo):
            return zone or UTC
        try:
            return ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise self._bad(
                f"has the zone {clip(zone)}, which is no name such as 'Europe/Berlin'"
            ) from None

    def _read_every(self, every: float | timedelta) -> float:
        number = every.total_seconds() if isinstance(every, timedelta) else every
        is_number = isinstance(number, int | float) and not isinstance(number, bool)
        if is_number and _SHORTEST <= number < _LONGEST:
            return float(number)
        raise self._bad(
            f"has every={clip(every)}. Give 0.1 seconds to 300 years, as a number or a timedelta"
        )

    def _read_cron(self, cron: object) -> str:
        wrong = f"has the cron expression {clip(cron)}"
        if not isinstance(cron, str):
            raise self._bad(f"{wrong}, which is not text")
        expression = _NICKNAMES.get(cron.strip().lower(), cron)
        if (
            len(expression.split()) != 5
        ):  # a sixth is the second in some dialects, the year in others
            raise self._bad(f"{wrong}. Give five fields: minute, hour, day, month and weekday")
        try:
            next(CronSim(expression, datetime.now(self._zone)))
        except CronSimError as error:
            raise self._bad(f"{wrong}, which cannot be read: {error}") from None
        except StopIteration:
            raise self._bad(f"{wrong}, whose time never comes") from None
        return expression

    def _next_after(self, time: float) -> float:
        if self._every is not None:
            count = math.floor(time / self._every)
            return next(t for n in range(count, count + 3) if (t := n * self._every) > time)
        assert self._cron is not None
        # Started in an hour that daylight saving repeats, CronSim may first give an earlier time.
        moments = CronSim(self._cron, datetime.fromtimestamp(time, self._zone))
        return next((t for moment in moments if (t := moment.timestamp()) > time), math.inf)

    def _due(self, last: float, now: float) -> list[float]:
        """The times to fire since the `last` firing: all of them or, after downtime, the latest."""
        if now - self._next_after(last) < _DOWNTIME:
            return self._between(last, now)
        # It searches back from now, so that a long downtime costs no more than a short one.
        reach = self._every or 1.0
        while not (times := self._between(max(last, now - reach), now)):
            reach *= 4
        return times[-1:]

    def _between(self, after: float, until: float) -> list[float]:
        times = []
        while (after := self._next_after(after)) <= until:
            times.append(after)
        return times

    def __repr__(self) -> str:
        return f"<Schedule {self.name}>"
