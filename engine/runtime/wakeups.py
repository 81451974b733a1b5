"""The waits that no person ends: a timer, and an event from outside.

An event is fetched, never pushed. The host's `Environment.fetch` finds one for a wait and puts it
in `arrived`. That is only an offer: the event is *taken* when the wait's own strand records it.
So a branch that has lost its race meanwhile takes nothing, and the host can pass the event on.
"""

from __future__ import annotations

import asyncio
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from ..answers import answer_schema, parse_answer
from ..codec import Json, schema_fingerprint
from ..errors import InvalidAnswer, RequestWithdrawn, clip
from ..journal.tree import Entry, is_open
from ..values.waits import Waiting
from .events import WaitEvent
from .frames import Scope, begin
from .scheduler import Strand
from .steps import LONGEST_SECONDS, Seconds, seconds
from .waits import OpenWait, is_due, new_wait, with_notice

LONGEST_NAME = 512
"""Characters in an event's name, and in its key."""

EventKey = str | int | UUID


class OpenTimer(OpenWait):
    __slots__ = ()

    def waiting(self) -> Waiting:
        record = self.entry.record
        return Waiting(
            record["id"],
            record["kind"],
            record["name"],
            record.get("key"),
            record["path"],
            self.scope.owner.turn.caller,
            record["at"],
            record.get("deadline"),
        )

    def announce(self) -> None:
        """Report a new wait, and hold the turn so that only one run can continue from it."""
        self.scope.owner.hold()
        if emit := self.scope.frame.run.emit:
            emit(WaitEvent(self.scope.frame.path, self.entry.address, self.waiting()))

    async def park(self) -> None:
        if is_due(self, self.scope.frame.run.clock()):
            self.settle("timed_out")
        else:
            await super().park()


class OpenEvent(OpenTimer):
    """A wait for an event is a timer that something may end sooner."""

    __slots__ = ("arrived", "data_type", "fetched")

    def __init__(self, scope: Scope, entry: Entry, strand: Strand, data_type: Any) -> None:
        super().__init__(scope, entry, strand)
        self.data_type, self.fetched = data_type, False
        self.arrived: tuple[Json] | None = None

    @property
    def listening(self) -> bool:
        """Whether it would take an event now."""
        gone = self.strand.over or self.strand.fork.cut_off
        return not gone and self.arrived is None and is_open(self.entry.record)

    def read(self, data: Any) -> Json:
        """The stored form of an event's data. Raises `InvalidAnswer` if that does not fit."""
        name = self.entry.record["name"]
        try:
            value = parse_answer(data, self.data_type)
            return self.scope.frame.encode(value, f"the event {name}", self.data_type)
        except (InvalidAnswer, TypeError) as error:
            message = f"The data of the event {clip(name)} does not fit: {error}"
            raise InvalidAnswer(message, field=getattr(error, "field", None)) from None

    def deliver(self, stored: Json) -> None:
        """Hand it an event's data, in the form that `read` gives, and wake its strand."""
        self.arrived = (stored,)
        self.strand.wake()

    async def fetch(self) -> None:
        run, self.fetched = self.scope.frame.run, True
        if run.fetch is not None and self.listening:
            try:
                await run.fetch(self)
            except Exception as error:  # the host has failed, which no workflow may catch
                raise run.scheduler.halt(error) from None

    def lapses(self, now: float) -> bool:
        return False  # `park` times it out, once it has looked for an event that came in time

    async def park(self) -> None:
        if not self.fetched:
            await self.strand.wait(self.fetch())
        elif self.arrived is not None:
            self.settle("answered", *self.arrived)
        else:
            await super().park()


class Sleep:
    """One `ctx.sleep`. Its end is recorded once, and a replay ignores the time that it is given.

    So code may work out the time that is left, although that is negative when the run wakes.
    """

    def __init__(self, scope: Scope, time: Seconds | datetime) -> None:
        self.scope, self.time, self.key = scope, time, scope.claim()
        self.entry = scope.recorded(self.key, "timer", "sleep")
        if self.entry is None:  # a bad time is refused at the call, though it counts from `await`
            end_of(time, scope.frame.run.clock(), "ctx.sleep")

    async def run(self) -> None:
        scope, path = self.scope, self.scope.frame.path
        strand = await begin(scope, self.entry)
        if (entry := self.entry) is None:
            fields = new_wait(scope, self.key, "sleep", path, None)
            ends = end_of(self.time, fields["at"], "ctx.sleep")
            entry = scope.record(self.key, "timer", "sleep", deadline=ends, **fields)
        timer = OpenTimer(scope, entry, strand)
        if self.entry is None:
            timer.announce()
            if strand.fork.scheduler.should_yield():  # a loop of sleep(0) would never yield
                await strand.wait(asyncio.sleep(0))
        if await timer.outcome() == "withdrawn":
            error = RequestWithdrawn(f"The sleep in {path} was withdrawn.")
            raise with_notice(error, "The wait was withdrawn.")


def end_of(time: object, now: float, what: str) -> float:
    """The moment that a length of time or a datetime leads to. Errors name `what` was given it."""
    if isinstance(time, datetime):
        if time.utcoffset() is None:
            raise ValueError(
                f"{what} was given {time}, a naive datetime, which is another moment in each "
                "time zone. Give it a tzinfo."
            )
        if time.timestamp() - now < LONGEST_SECONDS:
            return time.timestamp()
    elif isinstance(time, timedelta | int | float) and not isinstance(time, bool):
        number = time.total_seconds() if isinstance(time, timedelta) else time
        if number < 0:
            raise ValueError(f"{what} was given a negative time, {time!r}.")
        if number < LONGEST_SECONDS:
            return now + number
    else:
        raise TypeError(f"{what} takes seconds, a timedelta or a datetime, not {clip(time)}.")
    raise ValueError(f"{what} needs a time that ends within 300 years, not {time!r}.")


class WaitFor:
    """One `ctx.wait_for`. As with a sleep, a replay ignores its timeout."""

    def __init__(
        self, scope: Scope, name: str, data_type: Any, key: EventKey, timeout: Seconds | None
    ) -> None:
        self.name, self.event_key = event_name(name), event_key(key)
        self.scope, self.data_type = scope, data_type
        answer_schema(data_type)  # a bad type fails here, not when an event comes
        self.print = f"{scope.frame.fingerprint([self.event_key])}.{schema_fingerprint(data_type)}"
        self.key = scope.claim()
        self.entry = scope.recorded(self.key, "event", name, self.print)
        self.timeout = None if self.entry else seconds(timeout, "ctx.wait_for")

    async def run(self) -> Any:
        scope, name, path = self.scope, self.name, self.scope.frame.path
        strand = await begin(scope, self.entry)
        if (entry := self.entry) is None:
            fields = new_wait(scope, self.key, f"{name}.{self.print}", path, self.timeout)
            entry = scope.record(self.key, "event", name, self.print, **fields)
            scope.frame.run.journal.amend(entry, key=self.event_key)
        wait = OpenEvent(scope, entry, strand, self.data_type)
        if self.entry is None:
            wait.announce()
        match await wait.outcome():
            case "answered":
                return scope.frame.decode(entry.record.get("answer"), self.data_type)
            case "timed_out":
                late = TimeoutError(f"The event {name} did not reach {path} in time.")
                raise with_notice(late, "What this was waiting for did not happen in time.")
            case _:
                error = RequestWithdrawn(f"The wait for the event {name} in {path} was withdrawn.")
                raise with_notice(error, "The wait was withdrawn.")


def event_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME:
        raise ValueError(
            f"An event's name is text of 1 to {LONGEST_NAME} characters, not {clip(name)}."
        )
    return name


def event_key(key: object) -> str:
    """A key as it is compared: 17 is "17", and a member of a text enum is its value."""
    if isinstance(key, bool) or not isinstance(key, EventKey) or len(str(key)) > LONGEST_NAME:
        raise ValueError(
            f"An event's key is a whole number, or text of up to {LONGEST_NAME} characters, "
            f"not {clip(key)}."
        )
    return key[:] if isinstance(key, str) else str(key)
