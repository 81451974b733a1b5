"""Steps: effects that run at least once, and never again after their commit.

    commit ── attempt ── (wait, commit, attempt)* ── record the result or the failure ── commit

The commit before each attempt lets the host stop a run that it no longer owns. The workflow gets
the decoded record and never the live value, so that a first run and a replay see the same thing.
"""

from __future__ import annotations

import asyncio
import inspect
import random
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from numbers import Real
from typing import Any

from ..codec import annotations_of, rebuild_failure, record_failure
from ..errors import CheckpointUnreadable, UsageError
from ..journal.tree import Entry
from .blame import blame
from .events import Phase, StepEvent
from .frames import Scope, begin, mint
from .redaction import redacted
from .scheduler import Halt, Strand, is_cancelling
from .threads import StillRunning

Seconds = float | timedelta

LONGEST_SECONDS = 1e10

_LEAST_PATIENCE = 10
"""Seconds that an attempt waits for the thread of an earlier one, if its timeout is shorter."""


@dataclass(frozen=True, slots=True)
class Retry:
    """Try a failed step up to `times` more times, if it raised one of `on`.

    The wait starts at about `delay` seconds and doubles up to `max_delay`, with jitter.
    """

    times: int = 3
    delay: float = 0.1
    max_delay: float = 30
    on: type[Exception] | tuple[type[Exception], ...] = Exception

    def __post_init__(self) -> None:
        if min(self.times, self.delay, self.max_delay) < 0:
            raise ValueError(f"No part of a retry can be negative: {self}.")
        try:
            isinstance(None, self.on)
        except TypeError:
            raise TypeError(
                f"on= takes an exception class or a tuple of them, not {self.on!r}."
            ) from None


running_step: ContextVar[Step | None] = ContextVar("running_step", default=None)


@dataclass(frozen=True, slots=True)
class Part:
    """A stretch of a long step with a key and a place in the trace of its own."""

    step: Step
    key: str
    path: str
    address: str


running_part: ContextVar[Part | None] = ContextVar("running_part", default=None)


def part_of(step: Step) -> Part | None:
    """The part of this step that is running here, if one is."""
    part = running_part.get()
    return part if part is not None and part.step is step else None


def step_key() -> str:
    """An idempotency key for the running step: the same on every attempt, on any replica."""
    step = running_step.get()
    if step is None:
        raise UsageError("step_key() works only inside a function that ctx.step is running.")
    key = mint(step.seed, step.address, step.name, *step.scope.owner.displacements(step.key))
    return key if (part := part_of(step)) is None else mint(key, part.key)


async def in_thread(call: Callable[[], Any]) -> Any:
    """From an async step, run a sync function as a sync step is run: one at a time for a step."""
    step_key()  # raises outside a step
    step = running_step.get()
    assert step is not None
    return await (await step.start_in_thread(call))


def trace_step(*, error: BaseException | None = None, **content: Any) -> None:
    """Add to the trace of the running step. Outside a step, this does nothing.

    An `error` that the step has handled marks it as failed there. The server keeps `content` only
    with `trace_content`.
    """
    if (step := running_step.get()) is not None:
        address = (part_of(step) or step).address
        if error is not None:
            step.handled_errors |= {address}
            content["error"] = error
        step.observe(address, **content)


def seconds(value: Seconds | None, what: str) -> float | None:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if number is not None and not (isinstance(number, Real) and 0 <= number < LONGEST_SECONDS):
        raise ValueError(
            f"The timeout of {what} is a timedelta or a number of seconds, from 0 to 300 years, "
            f"not {value!r}."
        )
    return number


class Step:
    """One effect. Subclasses change what an attempt does and how its result is recorded."""

    kind = "step"
    handled_errors: frozenset[str] = frozenset()
    """The addresses, its own or its parts', that `trace_step` has marked as failed."""
    _strand: Strand
    """The strand of the attempt that is under way."""

    def __init__(
        self,
        scope: Scope,
        key: str,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        retry: int | Retry | None = None,
        timeout: Seconds | None = None,
        name: str | None = None,
    ) -> None:
        if hasattr(type(fn), "_enter"):
            raise TypeError("A workflow is not a step: write ctx.call(workflow, value).")
        if not callable(fn):
            raise TypeError(
                f"A step takes a function and its arguments, not a {type(fn).__name__}: "
                "write ctx.step(fn, x) rather than ctx.step(fn(x))."
            )
        self.scope, self.key, self.fn, self.args = scope, key, fn, args
        self.address = scope.address(key)
        bound = list(args)
        while isinstance(fn, partial):
            bound = [*fn.args, *bound, *(x for pair in sorted(fn.keywords.items()) for x in pair)]
            fn = fn.func
        self.name = str(name if name is not None else getattr(fn, "__name__", type(fn).__name__))
        if not isinstance(retry, int | Retry | None):
            raise TypeError(f"retry= takes a number of further attempts or a Retry, not {retry!r}.")
        self.retry = Retry(retry) if isinstance(retry, int) else retry
        self.timeout = seconds(timeout, f"step {self.name}")
        self.hints = annotations_of(fn)
        self.print, self._given = self._fingerprint(bound), bound
        self.entry = scope.recorded(key, self.kind, self.name, self.print)

    @property
    def seed(self) -> str:
        """That of its first attempt, even if the turn has paused since that failed."""
        owner = self.scope.owner
        entry = owner.entry.children.get(self.key)
        return owner.turn.seed if entry is None else entry.record.get("seed", owner.turn.seed)

    def _fingerprint(self, values: list[Any]) -> str:
        if not values:
            return ""
        frame = self.scope.frame
        # Dependencies are live, even when they happen to be a dict.
        stable = [None if value is frame.run.deps else value for value in values]
        return frame.fingerprint(stable, tuple(self.hints.values()))

    async def run(self) -> Any:
        strand = await begin(self.scope, self.entry)
        frame, cause = self.scope.frame, None
        for race in strand.fork.races:
            if self.address in race.late:
                await strand.stop()
        if (entry := self.entry) is None:
            try:
                entry, cause = await self._perform(strand)
            except asyncio.CancelledError:
                strand.interrupted()
                raise
        if "error" not in entry.record:
            return frame.decode(entry.record["result"], self.hints.get("return"))
        # Live code gets the failure as a restore will rebuild it, so that both take the same path.
        try:
            error = rebuild_failure(entry.record["error"], frame.types, frame.transcript)
        except CheckpointUnreadable as unreadable:
            raise frame.refuse(unreadable) from None
        forget = partial(frame.run.journal.put, entry, {"kind": "retry", "seed": self.seed})
        raise blame(error, strand, forget, source=True) from cause

    async def _perform(self, strand: Strand) -> tuple[Entry, Exception | None]:
        frame, run = self.scope.frame, self.scope.frame.run
        run.count_step()
        await run.commit(strand)
        if run.make_way_at is not None and run.make_way_at == (frame.path, self.name):
            run.made_way = True
            raise run.stop()
        if strand.fork.cut_off:
            await strand.stop()
        for race in strand.fork.races:
            race.steps[strand] = self.address
        self._report("started")
        if self._given:
            self.observe(
                self.address,
                arguments=["<deps>" if x is not None and x is run.deps else x for x in self._given],
            )
        cause = None
        try:
            if run.intercept is None:
                result = await self._attempts(strand)
            else:
                call = f"{self.kind} {self.name} in {frame.path} (at {self.address}, {self.print})"
                result = await run.intercept(call, partial(self._attempts, strand))
            if strand.closed:  # it swallowed its cancellation, so this may be half a result
                raise Halt
            outcome = {"result": self.keep(result)}
            self.observe(self.address, result=result)
        except Exception as error:
            if strand.over:
                raise Halt from error
            cause = error
            self.observe(self.address, error=error)
            self.give_up(retried=False)
            outcome = {
                "error": record_failure(error, frame.types, run.transcript),
                "seed": self.seed,
            }
        except asyncio.CancelledError:
            if not strand.over:
                self.give_up(retried=False)
            raise
        entry = self.scope.record(self.key, self.kind, self.name, self.print, **outcome)
        self._report(
            "finished" if cause is None and self.address not in self.handled_errors else "failed"
        )
        for race in strand.fork.races:
            del race.steps[strand]
        if late := strand in run.scheduler.stragglers:
            run.journal.amend(entry, tentative=True)  # the code has gone on, and may not pass here
        await run.commit(strand)
        if late:
            strand.closed = True
            raise Halt
        return entry, cause

    async def _attempts(self, strand: Strand) -> Any:
        retry, failures = self.retry, 0
        while True:
            try:
                return await self._attempt_once(strand)
            except Exception as error:
                spent = retry is None or failures >= retry.times or not isinstance(error, retry.on)
                if retry is None or spent or strand.over or strand.fork.cut_off:
                    raise
                self.observe(self.address, retried=error)
                last = error
            self.give_up(retried=True)
            delay = min(retry.delay * 2 ** min(failures, 32), retry.max_delay)
            failures += 1
            await asyncio.sleep(delay * random.uniform(0.75, 1))
            await self.scope.frame.run.commit(strand)  # every attempt is cleared by the host
            if strand.fork.cut_off:  # its branch has lost a race meanwhile
                raise last

    async def _attempt_once(self, strand: Strand) -> Any:
        scope, strand.scope = strand.scope, None
        token = running_step.set(self)
        try:
            self._strand = strand
            attempt = (
                self.attempt() if self.is_async() else await self.start_in_thread(self.bound())
            )
            return await (attempt if self.timeout is None else self._within(self.timeout, attempt))
        except (asyncio.CancelledError, SystemExit) as error:
            if strand.over or is_cancelling():
                raise
            raise RuntimeError(f"Step {self.name} raised {type(error).__name__}.") from error
        finally:
            running_step.reset(token)
            strand.scope = scope

    async def _within(self, limit: float, attempt: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(limit) as timer:
                return await attempt
        except TimeoutError:
            if timer.expired():
                raise TimeoutError(f"Step {self.name} took longer than {limit:g} s.") from None
            raise

    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.fn)

    def attempt(self) -> Awaitable[Any]:
        """An attempt that runs on the event loop."""
        hidden = self.scope.frame.run.hidden
        attempt: Awaitable[Any] = self.bound()() if hidden else self.fn(*self.args)
        return attempt

    async def start_in_thread(self, fn: Callable[[], Any]) -> Awaitable[Any]:
        """Wait for a thread. Only the awaitable that this returns runs against the timeout."""
        run, strand = self.scope.frame.run, self._strand
        call = partial(copy_context().run, _call_in_thread, fn)
        patience = None if self.timeout is None else max(self.timeout, _LEAST_PATIENCE)
        try:
            work = await run.threads.start(step_key(), call, patience, partial(run.commit, strand))
        except StillRunning:
            raise TimeoutError(
                f"Step {self.name} was not tried again, as the thread of its last attempt was "
                f"still running after a further {patience:g} s."
            ) from None
        return _result_of(work)

    def bound(self, *first: Any) -> Callable[[], Any]:
        """Its function with its arguments, in which deleted messages are emptied."""
        call, frame = partial(self.fn, *first, *self.args), self.scope.frame
        if frame.run.hidden:
            call = redacted(call, frame, tuple(self.hints.values()))
        return call

    def keep(self, result: Any) -> Any:
        """The stored form of a result."""
        frame = self.scope.frame
        where = f"the result of step {self.name} in {frame.path}"
        return frame.encode(result, where, self.hints.get("return"))

    def give_up(self, *, retried: bool) -> None:
        """An attempt has failed."""

    def observe(self, address: str, /, **facts: Any) -> None:
        if self.kind == "step" and (observe := self.scope.frame.run.observe):
            observe(address, facts)

    def _report(self, phase: Phase) -> None:
        if self.kind == "step" and (emit := self.scope.frame.run.emit):
            emit(StepEvent(self.scope.frame.path, self.address, self.name, phase))


async def _result_of(work: Awaitable[Any]) -> Any:
    result = await work
    return await result if inspect.isawaitable(result) else result


def _call_in_thread(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except StopIteration as error:  # a future cannot carry it, and would never finish
        raise RuntimeError("A step raised StopIteration.") from error
