"""Test workflows with no server, no store and no model."""

from __future__ import annotations

import asyncio
import copy
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from .engine import (
    Checkpoint,
    DeltaEvent,
    Event,
    MessageEvent,
    Pending,
    RequestEvent,
    Result,
    StepEvent,
    UsageEvent,
    WaitEvent,
    Workflow,
)
from .engine.errors import Refusal
from .engine.rehearsal import Rehearsal
from .engine.runtime.run import Run
from .engine.runtime.scheduler import Halt
from .engine.workflow import NO_INPUT, RunOptions, drive
from .orchestrations.models.scripted import ScriptedModel

__all__ = ["LEAVE", "Rehearsal", "RestoreDiffers", "ScriptedModel", "check_restores", "run_to_end"]

LEAVE: Any = object()
"""What an answering function returns to leave a request pending."""

Answers: TypeAlias = Callable[[Pending], Any] | Mapping[Any, Any] | Sequence[Any]
"""A function of the `Pending`; a mapping from a request's prompt, kind or class to its answer; or
a list of answers, used up in order. A request with no answer stays pending."""

_MOST_PAUSES = 1000


class RestoreDiffers(AssertionError):
    """A run that was restored did not do what the live run did."""


async def run_to_end(
    workflow: Workflow, input: Any = NO_INPUT, *, answer: Answers = (), **options: Any
) -> Result:
    """Run, answering at each pause, until no pending request has an answer.

    The result has the outputs of all the runs. `options` are those of `Workflow.run`.
    """
    return _whole(await _live(workflow, input, answer, options, None))


async def check_restores(
    workflow: Workflow, input: Any = NO_INPUT, *, answer: Answers = (), **options: Any
) -> Result:
    """As `run_to_end`; then run again, restoring from bytes after every commit and every pause.

    The second run is given the first one's answers and step results, so each effect happens once.
    It raises `RestoreDiffers` if outputs, pending ids or the events of any call differ, or if a
    committed step would run again.
    """
    steps = _Steps()
    legs = await _live(workflow, input, answer, options, steps)
    checkpoint = options.get("checkpoint") or Checkpoint()
    for number, leg in enumerate(legs, 1):
        try:
            again = await _restored(workflow, leg, checkpoint, steps)
        except _Stray as stray:
            raise RestoreDiffers(f"In run {number}, {stray}") from None
        except Refusal as error:
            raise RestoreDiffers(f"In run {number}, a restore was refused: {error}") from error
        for (what, live), (_, restored) in zip(_facts(leg), _facts(again), strict=True):
            if _less(live, restored) or _less(restored, live):
                raise RestoreDiffers(
                    f"In run {number}, the {what} differ.\n  only live:     {_less(live, restored)}"
                    f"\n  only restored: {_less(restored, live)}"
                )
        checkpoint = again.result.checkpoint
    return _whole(legs)


@dataclass
class _Leg:
    """One run, from an input or some answers up to the next pause."""

    input: Any
    options: RunOptions
    events: list[Event]
    result: Result


def _whole(legs: list[_Leg]) -> Result:
    return replace(legs[-1].result, outputs=[out for leg in legs for out in leg.result.outputs])


def _answerer(answer: Answers) -> Callable[[Pending], Any]:
    if callable(answer):
        return answer
    if isinstance(answer, Mapping):
        return lambda asked: next(
            (answer[k] for k in (asked.prompt, asked.kind, type(asked.request)) if k in answer),
            LEAVE,
        )
    if not isinstance(answer, list | tuple):
        raise TypeError(f"answer= takes a function, a mapping or a list, not {answer!r}.")
    left = iter(answer)
    return lambda asked: next(left, LEAVE)


async def _live(
    workflow: Workflow, input: Any, answer: Answers, options: Any, steps: _Steps | None
) -> list[_Leg]:
    if "answers" in options and "checkpoint" not in options:
        raise TypeError("answers= goes by request id, with a checkpoint. Did you mean answer=?")
    legs: list[_Leg] = []
    answer_to, seed = _answerer(answer), options.get("seed", secrets.token_hex(8))
    options = {**options, "seed": seed}

    def prepare(run: Run) -> None:
        run.emit, run.intercept = events.append, steps.record if steps else None

    while len(legs) <= _MOST_PAUSES:
        events: list[Event] = []
        result = await drive(workflow, input, options, prepare)
        legs.append(_Leg(input, options, events, result))
        given = {p.id: reply for p in result.pending if (reply := answer_to(p)) is not LEAVE}
        if result.status != "paused" or not given:
            return legs
        changes = {"checkpoint": result.checkpoint, "answers": given, "withdraw": ()}
        input, options = NO_INPUT, {**options, **changes, "seed": f"{seed}.{len(legs)}"}
    raise RuntimeError(f"{workflow.name} still asks after {_MOST_PAUSES} pauses.")


class _Crash(Exception):
    """Stands for a process that dies just after a commit."""


async def _restored(workflow: Workflow, leg: _Leg, checkpoint: Checkpoint, steps: _Steps) -> _Leg:
    input, options = leg.input, leg.options.copy()
    events: list[Event] = []
    outputs: list[Any] = []
    takeover = False

    def prepare(run: Run) -> None:
        async def crash() -> None:
            nonlocal checkpoint
            if run.drain():
                checkpoint, run.emit = run.checkpoint(), None
                outputs.extend(run.outputs)
                raise _Crash

        run.emit, run.on_commit, run.intercept = events.append, crash, partial(steps.play, run)

    while True:
        options["checkpoint"] = Checkpoint.loads(checkpoint.dumps())
        with suppress(_Crash):
            result = await drive(workflow, input, options, prepare, takeover=takeover)
            return replace(
                leg, events=events, result=replace(result, outputs=outputs + result.outputs)
            )
        input, options["answers"], options["withdraw"], takeover = NO_INPUT, None, (), True


@dataclass
class _Steps:
    """What the live run's steps gave, and in which order, for the restored run to get as well."""

    outcomes: dict[str, list[tuple[int, bool, Any, Exception | None]]] = field(default_factory=dict)
    recorded: int = 0
    played: int = 0

    async def record(self, call: str, perform: Callable[[], Awaitable[Any]]) -> Any:
        waited: list[bool] = []
        asyncio.get_running_loop().call_soon(waited.append, True)
        result, error = None, None
        try:
            result = await perform()
        except Exception as raised:
            error = raised
        kept = result
        with suppress(Exception):  # what cannot be copied cannot be stored, and the step will fail
            kept = copy.deepcopy(result)
        self.outcomes.setdefault(call, []).append((self.recorded, bool(waited), kept, error))
        self.recorded += 1
        if error is not None:
            raise error
        return result

    async def play(self, run: Run, call: str, perform: Callable[[], Awaitable[Any]]) -> Any:
        if not self.outcomes.get(call):
            again = "again after its commit" if call in self.outcomes else "only after a restore"
            raise _Stray(f"{call} would run {again}.")
        rank, waited, result, error = self.outcomes[call][0]
        # Let the other branches get as far as they did live, unless they never come.
        for spin in range(1000):
            if self.played >= rank and (spin >= 20 or not waited):
                break
            await asyncio.sleep(0)
        if run.scheduler.over:  # it crashed meanwhile, so this outcome is the next run's
            raise Halt
        del self.outcomes[call][0]
        self.played += 1
        if error is not None:
            raise error
        return result


class _Stray(BaseException):
    """Ends the restored run, out of reach of the workflow's own `except` clauses."""


def _facts(leg: _Leg) -> list[tuple[str, list[Any]]]:
    """What must be the same. Branches may interleave in any way, so each event is numbered."""
    seen: Counter[str] = Counter()
    events: list[Any] = []
    for event in leg.events:
        # A step's own doings are not played again, and one that a crash cut off starts twice.
        unfinished = isinstance(event, StepEvent) and event.phase == "started"
        cut_off = isinstance(event, MessageEvent) and event.message is None
        if unfinished or cut_off or isinstance(event, DeltaEvent | UsageEvent):
            continue
        if isinstance(event, RequestEvent):
            event = replace(event, pending=replace(event.pending, asked_at=0, deadline=None))
        if isinstance(event, WaitEvent):
            event = replace(event, waiting=replace(event.waiting, since=0, deadline=None))
        seen[event.address] += 1
        events.append((seen[event.address], event))
    result = leg.result
    return [
        ("events", events),
        ("outputs", result.outputs),
        ("pending ids", list(enumerate(pending.id for pending in result.pending))),
        ("endings", [(result.status, type(result.error).__name__, str(result.error))]),
    ]


def _less(these: list[Any], those: list[Any]) -> list[str]:
    return list((Counter(map(repr, these)) - Counter(map(repr, those))).elements())[:5]
