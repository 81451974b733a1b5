"""Asking a person: a wait whose outcome may be a typed answer.

A request lives in the record of the call that made it, and nowhere else. Its answer's type is not
stored, so an answer can be checked only once a replay has reached the ask. That also proves that
the code still asks what the person was shown.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ..answers import parse_answer
from ..answers.requests import Pending, Question, Request, kind_of
from ..codec import Json, schema_fingerprint
from ..errors import CheckpointUnreadable, InvalidAnswer, RequestWithdrawn, UsageError, clip
from ..journal.tree import Entry, Outcome, Record, is_open
from ..values.waits import Signed
from .blame import blame
from .events import RequestEvent
from .frames import Scope, begin, dump_caller, load_caller
from .scheduler import Strand
from .steps import Step
from .waits import OpenWait, new_wait, with_notice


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
    exclude: list[str] | None = None
    waiting: str | None = None
    signed: bool = False
    answered: list[Record] = field(default_factory=list)
    """The records with a signature, of this ask or of those that passed it on."""


def _is_plain(request: Request[Any]) -> bool:
    """A question is one text that cannot change, so its fingerprint vouches for all of it."""
    return type(request) is Question


class OpenAsk(OpenWait):
    """A recorded request, joined to the live types that the replayed code has given it."""

    __slots__ = ("_pending", "asking")

    def __init__(self, scope: Scope, entry: Entry, strand: Strand, asking: Asking) -> None:
        super().__init__(scope, entry, strand)
        self.asking = asking
        self._pending: Pending | None = None

    def pending(self) -> Pending:
        record, asking = self.entry.record, self.asking
        self._pending = self._pending or Pending(
            record["id"],
            record["path"],
            self._as_stored(),
            asking.answer_type,
            record.get("to"),
            "repeatable" in record,
            self.scope.owner.turn.caller,
            record["at"],
            record.get("deadline"),
            tuple(record["exclude"]) if "exclude" in record else None,
            record.get("waiting"),
        )
        return self._pending

    def _as_stored(self) -> Any:
        request = self.asking.request
        if _is_plain(request):
            return request
        return self.scope.frame.decode(self.entry.record.get("request"), type(request))

    def read(self, given: Any) -> Json:
        """The stored form of an answer. It changes nothing, so a batch can be checked whole."""
        record, answer_type = self.entry.record, self.asking.answer_type
        if (user := self.scope.frame.run.answerer.user) in record.get("exclude", ()):
            raise InvalidAnswer(
                f"The user {clip(user)} may not answer {record['id']}.", record["id"]
            )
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
        run = self.scope.frame.run
        run.journal.amend(self.entry, request=None)
        if outcome == "answered" and self.asking.signed:
            by, now = dump_caller(run.answerer), float(run.clock())
            run.journal.amend(self.entry, by=by, answered_at=now)
        super().settle(outcome, answer)

    def is_callers_doing(self, outcome: Outcome) -> bool:
        return outcome != "timed_out"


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

    async def run_signed(self) -> Signed[Any]:
        scope, value = self.scope, await self.run()
        if self.asking.answered:
            record = self.asking.answered[-1]
            by, at = load_caller(record["by"]), record["answered_at"]
            return Signed(value, by.user, by.roles, datetime.fromtimestamp(at, UTC))
        # An `on_request` answered it, or a person did before a deploy asked for the signature.
        key, now = f"{self.key}.signed", int(scope.frame.run.clock())
        time = scope.recorded(key, "read", "time") or scope.record(key, "read", "time", found=[now])
        return Signed(
            value, None, frozenset(), datetime.fromtimestamp(time.record["found"][0], UTC)
        )

    async def run(self) -> Any:
        scope, asking, frame = self.scope, self.asking, self.scope.frame
        if frame.relay is not None:
            return await self._relay()
        strand = await begin(scope, self.entry)
        ask = OpenAsk(scope, self.entry, strand, asking) if self.entry else self._record(strand)
        entry = ask.entry
        await self._notify(ask, strand)
        if self.entry is not None and is_open(entry.record):
            self._check_fields(entry)
        match await ask.outcome():
            case "answered":
                if "by" in entry.record:
                    asking.answered.append(entry.record)
                return frame.decode(entry.record.get("answer"), asking.answer_type)
            case "timed_out":
                late = TimeoutError(f"Nobody answered {self.name} in {asking.path} in time.")
                raise with_notice(late, "Nobody answered the request in time.")
            case _:
                error = RequestWithdrawn(f"The request {self.name} in {asking.path} was withdrawn.")
                raise with_notice(error, "The request was withdrawn.")

    def _record(self, strand: Strand) -> OpenAsk:
        scope, asking, run = self.scope, self.asking, self.scope.frame.run
        fields = new_wait(scope, self.key, self.print, asking.path, asking.timeout)
        fields["request"] = self._encode(asking.request)
        given = {"to": asking.to, "exclude": asking.exclude, "waiting": asking.waiting}
        fields |= {name: value for name, value in given.items() if value is not None}
        if asking.repeatable:
            fields["repeatable"] = True
        else:
            scope.owner.hold()
        entry = scope.record(self.key, "ask", self.name, self.print, **fields)
        ask = OpenAsk(scope, entry, strand, asking)
        if run.emit:
            run.emit(RequestEvent(asking.path, entry.address, ask.pending()))
        return ask

    def _encode(self, request: Request[Any]) -> Json:
        where = f"the request {self.name} in {self.asking.path}"
        return self.scope.frame.encode(request, where, type(self.asking.request))

    def _check_fields(self, entry: Entry) -> None:
        """A fingerprint leaves out fields at their default, so it misses a default that changed."""
        frame, request = self.scope.frame, self.asking.request
        if _is_plain(request):
            return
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
                await ask.offer()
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


def excluded(users: str | Iterable[str | None] | None) -> list[str] | None:
    """`exclude=` as it is stored. None among the users names nobody, as `ctx.caller.user` may."""
    if users is None:
        return None
    names = {users} if isinstance(users, str) else {user for user in users if user is not None}
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"exclude= takes the names of users, not {clip(users)}.")
    return sorted(names)
