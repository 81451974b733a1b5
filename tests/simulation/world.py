"""Virtual time, and one event loop for each simulated process.

asyncio runs a process's callbacks in the order in which they became ready, and code may rely on
that, so each loop keeps it. The seed decides the rest: which process runs next, how long its
callbacks take, and so which timers and replies land between them. A process is frozen or killed by
no longer running its loop, which is as abrupt as a signal: no `finally` block runs.
"""

import asyncio
import sys
from collections import deque
from contextvars import copy_context
from functools import partial
from heapq import heappop, heappush
from itertools import count

"""The Unix time at which `World.now` is zero."""
_LONGEST_PASS = 0.0001
_MOST_PASSES = 200_000


class Stuck(BaseException):
    """A history does not end. It is no `Exception`, so that the server cannot swallow it."""


class Handle(list):
    """`[callback, args, context]`: a list, because making one runs no Python code."""

    __slots__ = ()

    def cancel(self):
        self[:] = None, None, None


class Task(asyncio.Task):
    """Hashed by its number, not its address, so that a set of tasks has one order in every run."""

    def __init__(self, coroutine, loop, **options):
        self._number = next(loop.world.numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._number


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, world, host=None):
        self.world, self.host = world, host
        self.ready = deque()
        self.tasks = []
        self.create_future = partial(asyncio.Future, loop=self)
        self.suspended = False
        self.scheduled = False
        world.loops.append(self)

    def suspend(self):
        self.suspended = True

    def resume(self):
        self.suspended = False
        self.wake()

    def wake(self):
        if not self.scheduled:
            self.scheduled = True
            self.world.runnable.append(self)

    def run_ready(self):
        """One pass, as in asyncio: what becomes ready during it waits for the next."""
        ready = self.ready
        for _ in range(len(ready)):
            callback, args, context = ready.popleft()
            if callback is not None:
                context.run(callback, *args)

    def time(self):
        return self.world.now

    def call_soon(self, callback, *args, context=None):
        handle = Handle((callback, args, copy_context() if context is None else context))
        self.ready.append(handle)
        if not self.scheduled:
            self.wake()
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.world.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = Handle((callback, args, copy_context() if context is None else context))
        heappush(self.world.timers, (when, next(self.world.numbers), self, handle))
        return handle

    def create_task(self, coro, **options):
        self.tasks.append(task := Task(coro, self, **options))
        return task

    def run_in_executor(self, executor, func, *args):
        async def call():
            return func(*args)

        return self.create_task(call())

    def call_exception_handler(self, context):
        """Only the collector calls this, for a failure that nobody awaited, and at no set time."""

    get_debug = bool  # false, and called for every future

    def is_running(self):
        return True

    def is_closed(self):
        return False


class World:
    def __init__(self, random):
        self.random = random
        self.now = 0.0
        self.numbers = count()
        self.loops, self.runnable, self.timers = [], [], []
        self.passes_left = _MOST_PASSES
        self.over = False

    def after(self, seconds, callback, *args):
        """Have something happen outside any process, as in the network or the store."""
        handle = Handle((callback, args, None))
        heappush(self.timers, (self.now + seconds, next(self.numbers), None, handle))
        return handle

    def run(self, main):
        """Run all loops until this task ends, and then cancel whatever is left in them."""
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(firstiter=None, finalizer=self._close_generator)
        try:
            self._run_until(main)
        finally:
            self.over = True
            self._cancel_all()
            asyncio._set_running_loop(None)
            sys.set_asyncgen_hooks(*hooks)
        return main.result()

    def _run_until(self, main):
        timers, runnable, random, current = self.timers, self.runnable, self.random.random, None
        while not main.done():
            self.passes_left -= 1
            if self.passes_left < 0 or not (runnable or timers):
                raise Stuck
            if runnable:
                self.now += random() * _LONGEST_PASS
            elif timers[0][0] > self.now:
                self.now = timers[0][0]
            while timers and timers[0][0] <= self.now:
                _, _, loop, handle = heappop(timers)
                callback, args, _ = handle
                if callback is None:
                    continue
                if loop is None:
                    callback(*args)
                else:
                    loop.ready.append(handle)
                    loop.wake()
            if runnable:
                loop = runnable.pop(int(random() * len(runnable)))
                loop.scheduled = False
                if not loop.suspended:
                    if loop is not current:
                        asyncio._set_running_loop(current := loop)
                    loop.run_ready()

    def _close_generator(self, generator):
        if not self.over:
            asyncio.get_running_loop().create_task(generator.aclose())

    def _cancel_all(self):
        for loop in self.loops:
            asyncio._set_running_loop(loop)
            while tasks := [task for task in loop.tasks if not task.done()]:
                loop.tasks = tasks
                for task in tasks:
                    task.cancel()
                for _ in range(10):  # clean-up that takes longer is cancelled in its turn
                    loop.run_ready()
