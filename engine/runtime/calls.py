"""Calling a workflow, and running calls at once.

While a call runs, its `ctx` calls are recorded under its entry. When it returns, its result takes
the place of them all, with no `await` between, so no commit sees half of that. A call that fails
keeps its records, so that a replay raises the same failure at the same place.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from ..codec import Json, encode, fingerprint
from ..errors import Decline, RequestWithdrawn, VersionMissing
from ..journal.tree import Entry
from .blame import blame, undo_failure
from .events import CallEvent, Phase
from .frames import Definition, Frame, Scope, begin
from .promise import Promise
from .scheduler import Fork, Halt, Strand, is_cancelling

T = TypeVar("T")
Finish = Callable[[Frame, Any], T]

_LEVELS_PER_TASK = 24
"""Calls nest on one Python stack, so deep nesting moves to a new task now and then."""


class Restart(BaseException):
    """Raised by `ctx.restart`, and caught by `invoke`. `except Exception` must not catch it."""

    def __init__(self, input: Json, latest: bool) -> None:
        self.input, self.latest = input, latest


def report(frame: Frame, phase: Phase) -> None:
    if (emit := frame.run.emit) and not frame.workflow._transparent:
        emit(CallEvent(frame.path, frame.entry.address, phase))


async def invoke(frame: Frame, strand: Strand, value: Any, finish: Finish[T]) -> T:
    """Run a call's code, then `finish`, which turns its subtree into its result with no wait.

    A call that fails keeps its subtree, so that a restore can raise the same failure again.
    """
    if frame.depth % _LEVELS_PER_TASK == _LEVELS_PER_TASK - 1 and strand.scope is not None:
        return await _invoke_apart(frame, strand, value, finish)
    run, entry, outer = frame.run, frame.entry, strand.scope
    scheduler, known_to_fail = run.scheduler, "failed" in entry.record
    try:
        while True:
            if scheduler.should_yield():
                await strand.wait(asyncio.sleep(0))
            if "restarts" in entry.record:
                value = frame.decode(entry.record.get("input"))
            strand.scope = frame.new_scope()
            try:
                result = await frame.workflow._enter(frame, strand, value)
                break
            except Restart as restart:
                await strand.pass_gate()
                _restart(frame, restart)
        if strand.over:
            raise Halt
        if scheduler.replaying and not known_to_fail:
            await strand.pass_gate()
        return finish(frame, result)
    except (Exception, asyncio.CancelledError, SystemExit) as caught:
        if isinstance(caught, asyncio.CancelledError) and is_cancelling():
            strand.interrupted()
        if strand.over:
            raise
        frame.fault = error = _as_failure(caught, frame)
        if not known_to_fail:
            await strand.pass_gate()
            run.journal.amend(entry, failed=True)
            if run.observe and not frame.workflow._transparent:
                run.observe(entry.address, {"escaped": error})
            report(frame, "failed")
        hand_up_hold(frame)
        strand.scope = outer
        raise blame(error, strand, partial(_reopen, frame))  # noqa: B904
    finally:
        strand.scope = outer


async def _invoke_apart(frame: Frame, strand: Strand, value: Any, finish: Finish[T]) -> T:
    fork = Fork(frame.run.scheduler, strand, lambda _, fresh: invoke(frame, fresh, value, finish))
    result: T = (await run_all(strand, fork, [0]))[0]
    return result


def _as_failure(error: BaseException, frame: Frame) -> Exception:
    if isinstance(error, Exception):
        return error
    failure = RuntimeError(f"{frame.path} raised {type(error).__name__}.")
    failure.__cause__ = error
    return failure


def _restart(frame: Frame, restart: Restart) -> None:
    journal, entry = frame.run.journal, frame.entry
    journal.clear(entry, keep_state=True)
    spent = ("held", "latest", "displaced")
    record = {name: value for name, value in entry.record.items() if name not in spent}
    record.update(input=restart.input, restarts=record.get("restarts", 0) + 1)
    if restart.latest and frame.parent is None:
        record["latest"] = True
    journal.put(entry, record)
    if frame.parent is None and frame.run.deletions:  # no replay needs the deleted messages now
        journal.amend(entry, hidden=len(frame.run.deletions))
        frame.turn.read_hidden(frame.run)


def _reopen(frame: Frame) -> None:
    frame.run.journal.amend(frame.entry, failed=None)


def hand_up_hold(frame: Frame) -> None:
    """A call that ends leaves its mark of a once-only request with its caller."""
    if "held" in frame.entry.record and frame.parent is not None:
        frame.parent.hold()


def collapse(frame: Frame, result: Any) -> Any:
    """Put the result of a finished call in the place of all that it did."""
    entry, journal = frame.entry, frame.run.journal
    stored = frame.encode(result, f"the result of {frame.path}")
    hand_up_hold(frame)
    if entry.children:
        journal.clear(entry)
    name, print, version = entry.record["name"], entry.record["print"], frame.workflow.version
    record = {"kind": "call", "name": name, "print": print, "version": version, "result": stored}
    journal.put(entry, record)
    if frame.run.emit:
        report(frame, "finished")
    return frame.decode(stored)


def frame_for(child: Definition, entry: Entry, parent: Frame) -> Frame:
    """The frame of a call that has begun, which stays with the version that began it."""
    if entry.record["version"] != child.version:
        try:
            child = parent.turn.catalog.exactly(entry.record["name"], entry.record["version"])
        except VersionMissing as error:
            raise parent.refuse(error) from None
    return Frame(parent.run, parent.turn, child, entry, parent)


class Call:
    """One `ctx.call`."""

    def __init__(
        self,
        scope: Scope,
        child: Definition,
        value: Any,
        on_request: Callable[[Any], Any] | None,
        quiet: bool,
    ) -> None:
        self.scope, self.child, self.on_request, self.quiet = scope, child, on_request, quiet
        frame, transcript = scope.frame, scope.frame.run.transcript
        types = child._types_within(frame.types)
        # The child gets a copy: a restore skips a finished child, and so whatever it did to this.
        where = f"the input of {frame.path}/{child.name}"
        self.input = encode(value, types, transcript, where=where)
        self.print = fingerprint([value], types, transcript)
        self.key = scope.claim()
        self.entry = scope.recorded(self.key, "call", child.name, self.print)

    async def run(self) -> Any:
        scope, parent, child = self.scope, self.scope.frame, self.child
        strand = await begin(scope, self.entry)
        entry = self.entry or scope.record(
            self.key, "call", child.name, self.print, version=child.version
        )
        if "result" in entry.record:
            return parent.decode(entry.record["result"], None, child._types_within(parent.types))
        frame = frame_for(child, entry, parent)
        frame.quiet |= self.quiet
        if self.on_request is not None:
            frame.relay = self.on_request, parent
        if self.entry is None:
            report(frame, "started")
        return await invoke(frame, strand, frame.decode(self.input), collapse)


async def gather(
    scope: Scope, key: str, calls: Sequence[Awaitable[Any]], limit: int | None
) -> list[Any]:
    def branch(index: int, strand: Strand) -> Awaitable[Any]:
        strand.scope = scope.branch(f"{key}.{index}")
        return calls[index]

    try:
        strand = await begin(scope, scope.owner.entry)
        fork = Fork(strand.fork.scheduler, strand, branch, limit)
        if limit and scope.owner.unclaimed:
            scope.owner.unstarted[key] = fork
        return await run_all(strand, fork, range(len(calls)))
    except BaseException:
        close_unstarted(calls)
        raise


def close_unstarted(calls: Sequence[Awaitable[Any]]) -> None:
    for each in calls:
        call = each.call if isinstance(each, Promise) else each
        if inspect.iscoroutine(call) and not call.cr_suspended:
            call.close()  # or Python would warn that it was "never awaited"


async def run_all(strand: Strand, fork: Fork, jobs: Sequence[int]) -> list[Any]:
    fork.spawn(jobs)
    await fork.wait()
    if fork.failures:
        raise first_failure(strand, fork, [fork.failures[job] for job in sorted(fork.failures)])
    return list(map(fork.results.get, jobs))


def first_failure(strand: Strand, fork: Fork, failures: list[Exception]) -> Exception:
    """The failure that a fork raises. If it ends the turn, the others are undone with it."""
    # A withdrawal or a refusal ends a turn for good, so it must not hide a real failure.
    first = min(failures, key=lambda error: isinstance(error, RequestWithdrawn | Decline))
    others = [partial(undo_failure, error, strand) for error in failures if error is not first]
    return blame(first, strand, *others, *[wait.drop() for wait in fork.take_waits()])
