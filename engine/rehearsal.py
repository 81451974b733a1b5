"""One conversation with a workflow, in which a test plays the people, the events and the clock."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Unpack

from .answers.requests import Pending
from .errors import InvalidAnswer
from .journal.checkpoint import Checkpoint
from .runtime.result import Result
from .runtime.run import Run
from .runtime.steps import Seconds
from .runtime.wakeups import EventKey, OpenEvent, end_of, event_key, event_name
from .values.caller import Caller
from .values.waits import Waiting
from .workflow import NO_INPUT, RunOptions, Workflow, drive

_KEPT_SECONDS = 86_400


class Rehearsal:
    """Drives a workflow as a server would, on a clock that moves only when it is told to.

        claim = Rehearsal(workflow, caller=Caller(user="cleo"))
        await claim.send("a broken window")
        await claim.skip(timedelta(days=2))
        await claim.post("documents", {"pages": 3}, key="C1")
        await claim.answer(True, user="ann", roles="senior")
        assert claim.outputs[-1] == "Paid."

    Each method returns the `Result` of its last run, and raises what a failed run raised. Between
    runs the checkpoint goes through bytes. `options` are those of `Workflow.run`.
    """

    def __init__(self, workflow: Workflow, **options: Unpack[RunOptions]) -> None:
        self._workflow, self._options = workflow, options
        self._caller = options.get("caller", Caller())
        self._now = options.get("clock", time.time)()
        self._kept: list[tuple[tuple[str, str], Any, float]] = []
        self._runs = 0
        self.result = Result("idle", [], [], options.get("checkpoint") or Checkpoint())
        self.outputs: list[Any] = []
        """Those of all its runs so far."""

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._now, UTC)

    @property
    def pending(self) -> list[Pending]:
        return self.result.pending

    @property
    def waiting(self) -> list[Waiting]:
        return self.result.waiting

    async def send(self, input: Any = NO_INPUT) -> Result:
        """Begin a turn."""
        return await self._run(self._workflow._default if input is NO_INPUT else input)

    async def skip(self, time: Seconds | datetime) -> Result:
        """Let time pass, as for `ctx.sleep`. Each timer and timeout comes at its own moment."""
        end = max(self._now, end_of(time, self._now, "Rehearsal.skip"))
        while (due := self._next_deadline()) <= end:
            self._now = max(self._now, due)
            await self._run()
        self._now = end
        return self.result

    def _next_deadline(self) -> float:
        waits: list[Pending | Waiting] = [*self.pending, *self.waiting]
        return min((w.deadline for w in waits if w.deadline is not None), default=math.inf)

    async def post(self, name: str, data: Any = None, *, key: EventKey = "") -> Result:
        """Post an event. If nothing waits for it, it is kept for a day."""
        address = event_name(name), event_key(key)
        ids = [w.id for w in self.waiting if w.type == "event" and (w.kind, w.key) == address]
        if ids:
            return await self._run(delivering=dict.fromkeys(ids, data))
        self._kept.append((address, data, self._now + _KEPT_SECONDS))
        return self.result

    async def answer(
        self,
        value: Any,
        request: Pending | None = None,
        *,
        user: str | None = None,
        roles: Iterable[str] = (),
    ) -> Result:
        """Answer a request: by default, the only one that this person may answer.

        A named `user` is held to a server's rules. With none, anything can be answered.
        """
        person = Caller(self._caller.tenant, user, roles)
        found = [p for p in ([request] if request else self.pending) if _may_answer(person, p)]
        if len(found) != 1:
            kinds = ", ".join(f"{p.kind} (to {p.to})" for p in self.pending) or "nothing"
            raise InvalidAnswer(
                f"{user or 'The caller'} may answer {len(found)} requests, not exactly one. "
                f"Pending: {kinds}."
            )
        return await self._run(answers={found[0].id: value}, caller=person)

    async def withdraw(self, wait: Pending | Waiting) -> Result:
        return await self._run(withdraw=[wait.id])

    async def _run(
        self,
        input: Any = NO_INPUT,
        delivering: dict[str, Any] | None = None,
        **more: Unpack[RunOptions],
    ) -> Result:
        async def fetch(wait: OpenEvent) -> None:
            waiting = wait.waiting()
            if delivering and waiting.id in delivering:
                return wait.deliver(wait.read(delivering[waiting.id]))
            for number, (address, data, until) in enumerate(self._kept):
                if address == (waiting.kind, waiting.key) and until > self._now:
                    try:
                        wait.deliver(wait.read(data))
                    except InvalidAnswer:
                        continue
                    del self._kept[number]
                    break

        def prepare(run: Run) -> None:
            run.fetch = fetch

        self._runs += 1
        options = self._options | more
        options["checkpoint"] = Checkpoint.loads(self.result.checkpoint.dumps())
        options["clock"] = lambda: self._now
        if "seed" in options:
            options["seed"] = f"{options['seed']}.{self._runs}"
        self.result = await drive(self._workflow, input, options, prepare, takeover=True)
        self.outputs += self.result.outputs
        if self.result.error is not None:
            raise self.result.error
        return self.result


def _may_answer(person: Caller, request: Pending) -> bool:
    if person.user is None:
        return True
    if person.user in (request.exclude or ()):
        return False
    if request.to is None:
        return request.caller.user in (None, person.user)
    return request.to in person.roles and person.user != request.caller.user
