"""Asking a person: a wait whose outcome may be a typed answer.

A request lives in the record of the call that made it, and nowhere else. Its answer's type is not
stored, so an answer can be checked only once a replay has reached the ask. That also proves that
the code still asks what the person was shown.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..answers import parse_answer
from ..answers.requests import Pending, Question, Request, kind_of
from ..codec import Json, schema_fingerprint
from ..errors import CheckpointUnreadable, InvalidAnswer, RequestWithdrawn, UsageError
from ..journal.tree import Entry, Outcome, is_open
from .blame import blame
from .events import AnswerEvent, RequestEvent
from .frames import Scope, begin, mint
from .scheduler import Strand
from .steps import Step
from .waits import OpenWait


@dataclass(slots=True)
class Asking:
    """The arguments of one `ctx.ask`."""

    request: Request[Any]
    answer_type: Any
    to: str | None
    notify: Callable[..., Any] | None
    timeout: float | None
    repeatable: bool
    path: str


class OpenAsk(OpenWait):
    """A recorded request, joined to the live types that the replayed code has given it."""

    __slots__ = ("_pending", "asking")

    def __init__(self, scope: Scope, entry: Entry, asking: Asking) -> None:
        super().__init__(scope, entry)
        self.asking = asking
        self._pending: Pending | None = None

    def pending(self) -> Pending:
        record, asking = self.entry.record, self.asking
        self._pending = self._pending or Pending(
            record["id"],
            record["path"],
            self.scope.frame.decode(record.get("request"), type(asking.request)),
            asking.answer_type,
            record.get("to"),
            "repeatable" in record,
            self.scope.owner.turn.caller,
            record["at"],
            record.get("deadline"),
        )
        return self._pending

    def read(self, given: Any) -> Json:
        """The stored form of an answer. It changes nothing, so a batch can be checked whole."""
        record, answer_type = self.entry.record, self.asking.answer_type
        try:
            value = parse_answer(given, answer_type)
        except InvalidAnswer as error:
            message = f"The answer to {record['name']} ({record['id']}) does not fit: {error}"
            misfit = InvalidAnswer(message, record["id"], error.field)
            misfit.reason = str(error)
            raise misfit from error.__cause__
        try:
            return self.scope.frame.encode(value, f"the answer to {record['id']}", answer_type)
        except TypeError as error:
            raise InvalidAnswer(str(error), record["id"]) from None

    def settle(self, outcome: Outcome, answer: Json = None) -> None:
        run, record = self.scope.frame.run, self.entry.record
        super().settle(outcome, answer)
        run.journal.amend(self.entry, request=None)
        if run.emit:
            run.emit(AnswerEvent(record["path"], self.entry.address, record["id"], outcome))


class Ask:
    """One `ctx.ask`."""

    def __init__(self, scope: Scope, key: str, asking: Asking) -> None:
        self.scope, self.key, self.asking = scope, key, asking
        if scope.frame.relay is None:
            request = asking.request
            self.name = kind_of(type(request))
            fields = scope.frame.fingerprint([request], (type(request),))
            self.print = f"{fields}.{schema_fingerprint(asking.answer_type)}"
            self.entry = scope.recorded(key, "ask", self.name, self.print)

    async def run(self) -> Any:
        scope, asking, frame = self.scope, self.asking, self.scope.frame
        if frame.relay is not None:
            return await self._relay()
        strand = await begin(scope, self.entry)
        ask = OpenAsk(scope, self.entry, asking) if self.entry else self._record()
        entry = ask.entry
        await self._notify(ask, strand)
        if self.entry is not None and is_open(entry.record):
            self._check_fields(entry)
        match await ask.outcome(strand):
            case "answered":
                return frame.decode(entry.record.get("answer"), asking.answer_type)
            case "timed_out":
                raise TimeoutError(f"Nobody answered {self.name} in {asking.path} in time.")
            case _:
                raise RequestWithdrawn(f"The request {self.name} in {asking.path} was withdrawn.")

    def _record(self) -> OpenAsk:
        scope, asking, run = self.scope, self.asking, self.scope.frame.run
        now = float(run.clock())
        fields: dict[str, Any] = {
            "id": run.id_prefix + mint(scope.owner.turn.seed, scope.address(self.key), self.print),
            "path": asking.path,
            "request": self._encode(asking.request),
            "at": now,
        }
        if asking.to is not None:
            fields["to"] = asking.to
        if asking.timeout is not None:
            fields["deadline"] = now + asking.timeout
        if asking.repeatable:
            fields["repeatable"] = True
        else:
            scope.owner.hold()
        entry = scope.record(self.key, "ask", self.name, self.print, **fields)
        ask = OpenAsk(scope, entry, asking)
        if run.emit:
            run.emit(RequestEvent(asking.path, entry.address, ask.pending()))
        return ask

    def _encode(self, request: Request[Any]) -> Json:
        where = f"the request {self.name} in {self.asking.path}"
        return self.scope.frame.encode(request, where, type(self.asking.request))

    def _check_fields(self, entry: Entry) -> None:
        """A fingerprint leaves out fields at their default, so it misses a default that changed."""
        frame, request = self.scope.frame, self.asking.request
        stored, now = entry.record.get("request"), self._encode(request)
        if stored == now:
            return
        before = frame.decode(stored, type(request))
        if not isinstance(before, Request):
            unreadable = CheckpointUnreadable(f"The request at {entry.address} is damaged.")
            raise frame.refuse(unreadable)
        for name, value in before:
            if frame.fingerprint([value]) != frame.fingerprint([getattr(request, name, None)]):
                changed = frame.changed(f"ask {self.name}", f"asks it with another {name}")
                raise frame.refuse(changed)

    async def _notify(self, ask: OpenAsk, strand: Strand) -> None:
        """Run `notify`, unless that is done or too late. A deploy may add or remove `notify`."""
        scope, key, record = self.scope, f"{self.key}.notify", ask.entry.record
        if scope.owner.unclaimed:
            scope.owner.unclaimed.discard(key)
        if self.asking.notify is None:
            return
        told = scope.owner.entry.children.get(key)
        if told is None or told.record["kind"] == "retry":
            at_rest = self.entry is not None and scope.owner.turn.entry.record["status"] == "paused"
            if at_rest or not is_open(record):
                return
            if scope.frame.run.scheduler.replaying:
                # The step would stop at the gate, and so keep the host from seeing the request.
                self._check_fields(ask.entry)
                await ask.offer(strand)
                if not is_open(ask.entry.record):
                    return
        notify = partial(self.asking.notify, self.asking.request, record["id"])
        step = Step(scope, key, _discarding(notify), (), name="notify")
        try:
            await step.run()
        except Exception as error:
            raise blame(error, strand, ask.drop())  # noqa: B904

    async def _relay(self) -> Any:
        """Hand the request to the nearest `on_request`, which answers it or passes it on."""
        scope, asking = self.scope, self.asking
        assert scope.frame.relay is not None
        handler, frame = scope.frame.relay
        strand = scope.frame.run.scheduler.strand()
        inner = Scope(frame, scope.owner, f"{self.key}.", asking)
        outer, strand.scope = strand.scope, inner
        try:
            answer = handler(asking.request)
            if inspect.isawaitable(answer):
                answer = await answer
            if answer is None or isinstance(answer, Request):
                passed = replace(asking, request=answer or asking.request)
                if not isinstance(passed.request, Question | type(asking.request)):
                    passed.answer_type = passed.request.__answer_type__
                answer = await Ask(inner, inner.claim(), passed).run()
        except Exception as error:
            strand.scope = outer
            raise blame(error, strand)  # noqa: B904
        finally:
            strand.scope = outer
        try:
            answer = parse_answer(answer, asking.answer_type)
        except InvalidAnswer as error:
            raise UsageError(f"on_request of {frame.path} gave a wrong answer: {error}") from None
        where = f"the answer that {frame.path} gave"
        return frame.decode(frame.encode(answer, where, asking.answer_type), asking.answer_type)


def _discarding(notify: partial[Any]) -> Callable[[], Any]:
    """Whatever a mail client returns is of no use here, and need not be storable."""

    async def finish(result: Any) -> None:
        if inspect.isawaitable(result):
            await result

    async def on_the_loop() -> None:
        await notify()

    return on_the_loop if inspect.iscoroutinefunction(notify) else lambda: finish(notify())
