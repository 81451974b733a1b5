"""Running branches at once, and knowing when none of them can go on.

A *strand* is a task that runs workflow code; a *fork* is a set of jobs that a strand waits for. A
strand stops in one of two ways, and neither raises anything in it:

- It *parks* on a request. When all jobs of a fork have finished or parked, the strand that waits
  for the fork parks too. When that reaches the root, the run is paused.
- During a restore it waits at the *gate*, before the first thing that the journal does not record.
  When that reaches the root, the code has been checked against the whole journal, with no effect.
"""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn

from .errors import UsageError

if TYPE_CHECKING:
    from .asks import OpenAsk
    from .frames import Scope

Job = Callable[["Strand"], Awaitable[None]]

_BREATH = 256
"""Work that never waits lets the event loop run once in this many calls."""


class Halt(BaseException):
    """Unwinds a strand of a run that is over. `except Exception` must not catch it."""


class Strand:
    __slots__ = ("closed", "fork", "refused", "scope")

    def __init__(self, fork: Fork) -> None:
        self.fork = fork
        self.scope: Scope | None = None
        """Where its next `ctx` call is journalled; None while it runs a step."""
        self.closed = False
        self.refused = False

    @property
    def over(self) -> bool:
        return self.closed or self.fork.scheduler.over

    async def park(self, ask: OpenAsk) -> NoReturn:
        self.fork.park(self, [ask])
        await asyncio.get_running_loop().create_future()
        raise AssertionError("a parked strand is only ever cancelled")

    async def pass_gate(self) -> None:
        scheduler = self.fork.scheduler
        if scheduler.replaying:
            self.fork.hold()
            await scheduler.gate.wait()


class Fork:
    """Jobs that run at once. A job reports a failure by setting `failed`; it never raises.

    Tasks are hired only as jobs wait, so ten thousand jobs that never do share one or two.
    """

    def __init__(self, scheduler: Scheduler, waiter: Strand | None, limit: int | None = None):
        self.scheduler = scheduler
        self.failed = False
        self.asks: list[OpenAsk] = []
        """The requests on which its jobs are parked."""
        self._waiter = waiter
        self._limit = limit or math.inf
        self._queue: deque[Job] = deque()
        self._tasks: dict[asyncio.Task[None], Strand] = {}
        self._spare = self._active = self._held = self._parked = 0
        self._settled = asyncio.Event()

    def spawn(self, job: Job) -> None:
        self._queue.append(job)
        self._hire()

    async def wait(self) -> None:
        """Return once every job has finished, or one has failed and the rest have parked."""
        try:
            self.settle()
            await self._settled.wait()
        finally:
            await self.close()

    async def close(self) -> None:
        self._queue.clear()
        begun = [task for task in self._tasks if task in self.scheduler.strands]
        for task, strand in self._tasks.items():
            strand.closed = True
            task.cancel()
        if begun:
            await asyncio.wait(begun)

    def hold(self) -> None:
        self._held += 1
        self.settle()

    def park(self, strand: Strand, asks: list[OpenAsk]) -> None:
        self._count_parked(strand, asks)
        self.settle()

    def _count_parked(self, strand: Strand, asks: list[OpenAsk]) -> None:
        self._active -= 1
        self._parked += 1  # it keeps its place under the limit, live and restored alike
        self.asks += asks
        if self._waiter is None:
            self.scheduler.on_pause(strand)

    def settle(self) -> None:
        """Pass it upwards if nothing here can go on. A loop, since forks nest to any depth."""
        fork, replaying = self, self.scheduler.replaying
        while not fork._can_start() and fork._active == (fork._held if replaying else 0):
            waiter = fork._waiter
            if waiter is None:
                self.scheduler.still.set()
                return
            if fork._active:
                waiter.fork._held += 1
            elif fork._parked and not fork.failed:
                waiter.fork._count_parked(waiter, fork.asks)
            else:
                fork._settled.set()
                return
            fork = waiter.fork

    def _can_start(self) -> bool:
        return bool(self._queue) and self._active + self._parked < self._limit

    def _hire(self) -> None:
        if not self._spare and self._can_start():
            # As many again as are busy: a wide fork of waiting jobs is staffed in a few rounds.
            self._spare = max(1, min(len(self._queue), self._active))
            for _ in range(self._spare):
                strand = Strand(self)
                self._tasks[asyncio.create_task(self._work(strand))] = strand

    async def _work(self, strand: Strand) -> None:
        scheduler, task = self.scheduler, asyncio.current_task()
        assert task is not None
        scheduler.strands[task] = strand
        self._spare -= 1
        worked = False
        try:
            while self._can_start():
                job = self._queue.popleft()
                self._active += 1
                self._hire()
                await job(strand)
                self._active -= 1
                worked = True
            if worked and not strand.over:
                self.settle()
        except BaseException as error:
            if not strand.over:
                scheduler.halt(error)
        finally:
            del scheduler.strands[task], self._tasks[task]


class Scheduler:
    def __init__(self, on_pause: Callable[[Strand], None], *, replaying: bool) -> None:
        self.on_pause = on_pause
        """Told of each job of the root that parks."""
        self.replaying = replaying
        self.over = False
        self.error: BaseException | None = None
        self.strands: dict[asyncio.Task[Any] | None, Strand] = {}
        self.gate = asyncio.Event()
        self.still = asyncio.Event()
        self.root = Fork(self, None)
        self._calls = 0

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

    def breathless(self) -> bool:
        self._calls += 1
        return self._calls % _BREATH == 0

    async def until_still(self) -> None:
        """Wait until no strand can go on, and raise whatever halted the run."""
        if not self.over:
            self.still.clear()
            self.root.settle()
            await self.still.wait()
        if self.error is not None:
            raise self.error

    def open_gate(self) -> None:
        self.replaying = False
        self.gate.set()

    def halt(self, error: BaseException | None) -> Halt:
        """End the run at once, out of reach of the workflow's own `except` clauses."""
        if not self.over:
            self.over, self.error = True, error
            self.still.set()
        return Halt()

    async def close(self) -> None:
        self.over = True
        await self.root.close()
