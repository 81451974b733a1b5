"""Running branches at once, and knowing when none of them can go on.

A *strand* is an asyncio task that runs workflow code. A *fork* is a set of jobs that one strand
waits for, such as the branches of a `gather`. Forks nest, and the jobs of the root fork are turns:

    root fork ── turn 1 ── fork ─┬─ branch 0   finished
                                 └─ branch 1   parked on a request

A strand stops in one of two ways. Neither raises an exception in it, since an exception would
cancel siblings between their effect and its record, and `except Exception` would swallow it.

- It *parks* on a wait. When all jobs of a fork have finished or parked, the strand that waits for
  the fork parks too. When that reaches the root, the turn is paused. Waking it undoes all that.
- During a restore it stops at the *gate*, before the first thing that the journal does not record.
  When every strand has, the code has been checked against the whole journal, with no effect.

The run is *idle* when no strand can go on, for either reason, and no *straggler* is left: a step
that was in flight when its branch lost a race. Once the scheduler is `over`, it stays so: its
strands are cancelled, and their `ctx` calls are refused.
"""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import copy_context
from inspect import CORO_CREATED, getcoroutinestate
from typing import Any, NoReturn, Protocol, TypeVar

from ..codec import Json
from ..errors import UsageError
from ..journal.tree import Entry, Outcome

C = TypeVar("C", bound=Coroutine[Any, Any, Any])

_CALLS_PER_YIELD = 256
"""Work that never waits lets the event loop run once in this many calls."""


class Halt(BaseException):
    """Unwinds a strand of a run that is over. `except Exception` must not catch it."""


class Position(Protocol):
    """Where a strand's next `ctx` call is recorded. `frames.Scope` is the one there is."""

    count: int

    def loosen_since(self, count: int) -> None: ...


class Wait(Protocol):
    """Something outside the run that a strand parks on. See `waits.py`."""

    entry: Entry

    def lapses(self, now: float) -> bool: ...

    def settle(self, outcome: Outcome, answer: Json = None) -> None: ...

    def drop(self) -> Callable[[], None]: ...


class Supervisor(Protocol):
    """Runs the jobs of the root fork, which are turns."""

    def play(self, job: Any, strand: Strand) -> Awaitable[None]:
        """Run a job of the root."""

    def pause(self, strand: Strand) -> None:
        """A job of the root has parked."""

    def fail(self, error: Exception) -> None:
        """End the run as failed."""


class RaceState:
    """What the strands within a race know of it. See `races.py`."""

    __slots__ = ("closed", "late", "steps", "waits")

    def __init__(self) -> None:
        self.closed = False
        """A branch has finished, so none may begin anything."""
        self.waits: list[Wait] = []
        self.steps: dict[Strand, str] = {}
        """The addresses of the steps in flight."""
        self.late: set[str] = set()
        """The addresses of the steps that were in flight when it closed."""

    def close(self) -> None:
        self.closed = True
        self.late.update(self.steps.values())
        for strand in self.steps:
            strand.fork.let_go(strand)


class Strand:
    __slots__ = ("_woken", "closed", "fork", "refused", "scope", "task")

    task: asyncio.Task[None]

    def __init__(self, fork: Fork) -> None:
        self.fork = fork
        self.scope: Position | None = None
        """Where its next `ctx` call is journalled; None while it runs a step."""
        self.closed = False
        """Its fork has cancelled it."""
        self.refused = False
        """It has made a `ctx` call after its end, and was told that it may not."""
        self._woken: asyncio.Future[None] | None = None

    @property
    def over(self) -> bool:
        return self.closed or self.fork.scheduler.over

    async def park(self, wait: Wait) -> None:
        """Returns only if it is woken before the run ends."""
        self._woken = asyncio.get_running_loop().create_future()
        self.fork.park(self, [wait])
        await self.wait(self._woken)

    def wake(self) -> None:
        """Let it go on if it is parked, unless it is too late for this run."""
        woken = self._woken
        if woken is not None and not (woken.done() or self.over) and self.fork.unpark(self):
            woken.set_result(None)

    async def stop(self, *waits: Wait) -> NoReturn:
        """Park for good."""
        self.fork.park(self, list(waits))
        await self.wait(asyncio.get_running_loop().create_future())
        raise AssertionError("a stopped strand is only ever cancelled")

    async def pass_gate(self) -> None:
        """During a restore, stop here until the host lets the run go on."""
        scheduler = self.fork.scheduler
        if scheduler.replaying:
            if self.fork.cut_off:
                await self.stop()
            self.fork.stop_at_gate()
            await self.wait(scheduler.gate.wait())

    async def wait(self, awaitable: Awaitable[Any]) -> None:
        try:
            await awaitable
        except asyncio.CancelledError:
            self.interrupted()
            raise

    def interrupted(self) -> None:
        """It was cancelled inside a `ctx` call. If its own code did that, the run cannot go on."""
        if not self.over:
            self.fork.scheduler.supervisor.fail(
                UsageError(
                    "A ctx call was cancelled, which cannot be replayed. Give the step or the ask "
                    "a timeout= instead of using asyncio.timeout or wait_for, and use ctx.gather "
                    "instead of tasks of your own."
                )
            )


class Fork:
    """Jobs that run at once, each as `await work(job, strand)`.

    A worker task takes one job after another, and more workers start only while jobs are waiting.
    So ten thousand jobs that never wait share one or two tasks.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        waiter: Strand | None,
        work: Callable[[Any, Strand], Awaitable[Any]],
        limit: int | None = None,
        race: RaceState | None = None,
    ) -> None:
        self.scheduler, self._race = scheduler, race
        self.races: tuple[RaceState, ...] = waiter.fork.races if waiter else ()
        """The races that it lies within, itself included if it is one."""
        if race is not None:
            self.races += (race,)
        self.results: dict[Any, Any] = {}
        """By job, those that are not None."""
        self.failures: dict[Any, Exception] = {}
        self._parked: dict[Strand, list[Wait]] = {}
        """A parked job keeps its place under the limit, live and restored alike."""
        self.queue: deque[Any] = deque()
        self._waiter, self._do, self._limit = waiter, work, limit or math.inf
        self._context = copy_context()
        self._tasks: dict[asyncio.Task[None], Strand] = {}
        self._spare = 0
        """Workers that have been created and have not yet taken a job."""
        self._active = self._at_gate = 0
        """Its jobs that are under way, and those of them that stand at the gate."""
        self._settled: asyncio.Future[None] | None = None

    @property
    def waits(self) -> list[Wait]:
        """The waits on which its jobs are parked."""
        return [wait for waits in self._parked.values() for wait in waits]

    def take_waits(self) -> list[Wait]:
        """Those that a failure has left behind."""
        waits, self._parked = self.waits, {}
        return waits

    @property
    def cut_off(self) -> bool:
        """It lies within a race that is closed."""
        return bool(self.races) and any(race.closed for race in self.races)

    def spawn(self, jobs: Iterable[Any]) -> None:
        self.queue += jobs
        self._add_workers()

    async def wait(self) -> None:
        """Return once every job has finished, or one has failed and the rest have parked."""
        assert self._waiter is not None
        self._settled = asyncio.get_running_loop().create_future()
        try:
            self.settle()
            await self._waiter.wait(self._settled)
        finally:
            await self.close()
            if not self.failures:
                self._parked = {}  # each refers back to this fork

    async def close(self) -> None:
        begun = []
        for task, strand in list(self._tasks.items()):
            strand.closed = True
            task.cancel()
            if task in self.scheduler.strands:
                begun.append(task)
            else:
                del self._tasks[task]
        if begun:
            await asyncio.sleep(0)  # most end within one tick, which costs less than `wait`
            if left := [task for task in begun if not task.done()]:
                await asyncio.wait(left)

    def release(self) -> None:
        """Once the root is closed, let go of whatever refers back to it."""
        self._parked = {}
        vars(self).pop("scheduler", None)

    def stop_at_gate(self) -> None:
        self._at_gate += 1
        self.settle()

    def park(self, strand: Strand, waits: list[Wait]) -> None:
        self._count_parked(strand, waits)
        self.settle()

    def _count_parked(self, strand: Strand, waits: list[Wait]) -> None:
        self._active -= 1
        self._parked[strand] = waits
        if self._waiter is None:
            self.scheduler.supervisor.pause(strand)

    def unpark(self, strand: Strand) -> bool:
        """Count a parked job as under way again. False if someone has acted on its being parked."""
        chain = [strand]
        while (waiter := chain[-1].fork._waiter) is not None:
            chain.append(waiter)
        told = [self.scheduler.idle, *(each.fork._settled for each in chain)]
        if self.cut_off or any(future is not None and future.done() for future in told):
            return False
        for each in chain:
            if each.fork._parked.pop(each, None) is None:
                break
            each.fork._active += 1
        return True

    def let_go(self, strand: Strand) -> None:
        """Make a straggler of a job in a step. The fork neither waits for it nor ends it."""
        if self._tasks.pop(strand.task, None):
            self.scheduler.stragglers.add(strand)
            self.park(strand, [])

    def settle(self) -> None:
        """If no job here can go on, tell the strand that waits for this fork, and so on upwards.

        It is a loop and not a recursion, since forks nest to any depth.
        """
        fork, replaying = self, self.scheduler.replaying
        while not fork._can_start() and fork._active == (fork._at_gate if replaying else 0):
            waiter = fork._waiter
            if waiter is None:
                if not self.scheduler.stragglers:
                    _resolve(self.scheduler.idle)
                return
            if fork._active:
                waiter.fork._at_gate += 1
            elif fork._parked and not (fork.failures or (fork._race and fork._race.closed)):
                waiter.fork._count_parked(waiter, fork.waits)
            else:
                _resolve(fork._settled)
                return
            fork = waiter.fork

    def _can_start(self) -> bool:
        return bool(self.queue) and self._active + len(self._parked) < self._limit

    def _add_workers(self) -> None:
        if not self._spare and self._can_start():
            # Double the workers, so that a wide fork of waiting jobs starts in a few rounds.
            self._spare = max(1, min(len(self.queue), self._active))
            for _ in range(self._spare):
                strand = Strand(self)
                # Not `create_task`, whose factory may start a task before `_tasks` has it.
                self._tasks[asyncio.Task(self._work(strand), context=self._context.copy())] = strand

    async def _work(self, strand: Strand) -> None:
        scheduler, task = self.scheduler, asyncio.current_task()
        assert task is not None
        scheduler.strands[task], strand.task = strand, task
        self._spare -= 1
        worked = False
        try:
            while self._can_start() and not strand.over:
                job = self.queue.popleft()
                self._active += 1
                if not self._spare:
                    self._add_workers()
                try:
                    if (result := await self._do(job, strand)) is not None:
                        self.results[job] = result
                except Exception as error:
                    # What a `finally` raises while it is being unwound is no failure of the job.
                    if strand.over or self._waiter is None:
                        raise
                    self.failures[job] = error
                self._active -= 1
                worked = True
            if worked and not strand.over:
                self.settle()
        except BaseException as error:
            if not strand.over:
                scheduler.halt(error)
        finally:
            del scheduler.strands[task], strand.task
            if self._tasks.pop(task, None) is None:
                scheduler.stragglers.remove(strand)
                if not scheduler.over:
                    scheduler.root.settle()


def is_cancelling() -> bool:
    """Whether this task was cancelled, as opposed to having awaited something that was."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _resolve(future: asyncio.Future[None] | None) -> None:
    if future is not None and not future.done():
        future.set_result(None)


class Scheduler:
    def __init__(self, supervisor: Supervisor, *, replaying: bool) -> None:
        self.supervisor = supervisor
        self.replaying = replaying
        self.over = False
        self.error: BaseException | None = None
        self.strands: dict[asyncio.Task[Any] | None, Strand] = {}
        self.stragglers: set[Strand] = set()
        self.gate = asyncio.Event()
        self.idle: asyncio.Future[None] | None = None
        self.root = Fork(self, None, supervisor.play)
        self._calls = 0
        self._tracked: list[Coroutine[Any, Any, Any]] = []
        self._most_tracked = _CALLS_PER_YIELD

    def strand(self) -> Strand:
        """The running strand, if it may make a `ctx` call."""
        try:
            strand = self.strands.get(asyncio.current_task())
        except RuntimeError:  # a thread
            strand = None
        if self.over or (strand is not None and strand.closed):
            if strand is not None:
                if strand.refused:  # code that swallows the refusal in a loop would spin for ever
                    raise Halt
                strand.refused = True
            raise UsageError(
                "This run has paused or ended, so it takes no more ctx calls. A `finally` block "
                "runs at every pause: clean up in a step instead."
            )
        if strand is None:
            raise UsageError(
                "A ctx call was made from a task or thread of your own, whose order cannot be "
                "replayed. Use ctx.gather instead of asyncio.gather or create_task, timeout= "
                "instead of wait_for, and make no ctx calls inside a step."
            )
        return strand

    def track(self, call: C) -> C:
        """Remember a call, to close it without a warning if a pause comes before its `await`."""
        if len(self._tracked) > self._most_tracked:
            self._tracked = _never_awaited(self._tracked)
            self._most_tracked = 2 * len(self._tracked) + _CALLS_PER_YIELD
        self._tracked.append(call)
        return call

    def should_yield(self) -> bool:
        """True now and then, so that code that never waits does not block the event loop."""
        self._calls += 1
        return self._calls % _CALLS_PER_YIELD == 0

    async def until_idle(self) -> None:
        """Wait until no strand can go on, and raise whatever halted the run."""
        if not self.over:
            self.idle = asyncio.get_running_loop().create_future()
            self.root.settle()
            await self.idle
        if self.error is not None:
            raise self.error

    def open_gate(self) -> None:
        self.replaying = False
        self.gate.set()

    def halt(self, error: BaseException | None) -> Halt:
        """End the run at once, out of reach of the workflow's own `except` clauses."""
        if not self.over:
            self.over, self.error = True, error
            _resolve(self.idle)
        return Halt()

    async def close(self) -> None:
        self.over = True
        tracked, self._tracked = self._tracked, []
        # In a run that came to its end, a forgotten `await` gets its warning.
        if self.strands or self.error is not None:
            for call in _never_awaited(tracked):
                call.close()
        for strand in self.stragglers:
            strand.closed = True
            strand.task.cancel()
        await self.root.close()
        if self.stragglers:
            await asyncio.wait([strand.task for strand in self.stragglers])


def _never_awaited(calls: list[C]) -> list[C]:
    return [call for call in calls if getcoroutinestate(call) == CORO_CREATED]
