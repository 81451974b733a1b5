"""Participants around a table."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, create_model, model_validator

from rejoinder.engine import Context, Message, Workflow

from ..agent.loop import Agent, at_least
from ..requests import Notify, OutputReview, Reviewer, Timeout
from ..tools.functions import invoke
from .managers import Manager
from .participants import (
    Replies,
    Reviews,
    Until,
    holds,
    named,
    pattern,
    result_of,
    result_type,
    roster,
)

Choice = str | Workflow | None
Chooser = Callable[[Context, int], Awaitable[str | None]]

_WHO_IS_NEXT = """\
You chair this discussion. The participants are:
{team}

Name the one who can best move it forward as next_speaker. If the user's request has been dealt \
with, set finished to true instead."""


class _Decision(BaseModel):
    # Constrained decoding writes only what is required, though a reply with less is still read.
    model_config = ConfigDict(
        json_schema_extra={"required": ["reason", "finished", "next_speaker"]}
    )

    reason: str = ""
    finished: bool = False
    next_speaker: str | None = None

    @model_validator(mode="after")
    def _names_somebody(self) -> Self:
        if not self.finished and self.next_speaker is None:
            raise ValueError("name the next_speaker, or set finished")
        return self


def group_chat(
    name: str,
    participants: Iterable[Workflow],
    *,
    selector: Callable[[Sequence[Message]], Choice | Awaitable[Choice]] | None = None,
    manager: Agent | None = None,
    max_rounds: int = 10,
    until: Until | None = None,
    review: bool | Iterable[str | Workflow] = False,
    to: str | None = None,
    notify: Notify | None = None,
    timeout: Timeout | None = None,
    description: str | None = None,
    version: int = 1,
) -> Workflow:
    """Participants speak one at a time, each seeing all that was said. A round is one speaker.

    They go round robin, unless `selector(transcript)` or a `manager` names each speaker. The chat
    ends after `max_rounds` in a turn, when `until(transcript)` holds, when the selector returns
    None, or when the manager says so. `review` chooses whose replies a person must approve; `to`,
    `notify` and `timeout` apply to those requests.
    """
    at_least(1, name, max_rounds=max_rounds)
    if selector and manager:
        raise ValueError(f"{name!r} has both a selector and a manager; give one of them.")
    members = roster(name, participants)
    names = list(members)
    reviews = Reviews.of(name, review, members, Reviewer(to, notify, timeout))

    async def choose(ctx: Context, round: int) -> str | None:
        if selector is None:
            return names[round % len(names)]

        async def select() -> str | None:
            chosen = await invoke(selector, ctx.transcript)
            return None if chosen is None else named(name, "selector", [chosen], names)[0]

        return await ctx.step(select, name="select")

    next_speaker = _chaired(Manager(name, manager, list(members.values()))) if manager else choose

    async def run(ctx: Context, given: list[Message]) -> Message | Replies | None:
        last = None
        for round in range(max_rounds):
            if (speaker := await next_speaker(ctx, round)) is None:
                break
            given = await reviews.turn(ctx, members[speaker], given, quiet=False)
            last = result_of(given)
            if await holds(ctx, until):
                break
        return last

    ring = pairwise([*names, names[0]])
    return pattern(
        run,
        returns=result_type(members.values()),
        name=name,
        version=version,
        description=description,
        allow=[OutputReview],
        parts=[*([manager] if manager else []), *members.values()],
        edges=[
            (a, b, "next") for a, b in ([(manager.name, n) for n in names] if manager else ring)
        ],
    )


def _chaired(manager: Manager) -> Chooser:
    def form(speaker: Any) -> TypeAdapter[_Decision]:
        return TypeAdapter(create_model("Decision", __base__=_Decision, next_speaker=speaker))

    opening, later = form((manager.member, ...)), form((manager.member | None, None))
    question = _WHO_IS_NEXT.format(team=manager.team)

    async def choose(ctx: Context, round: int) -> str | None:
        decision = await manager.decide(ctx, question, "select", later if round else opening)
        # The user is owed one reply, whatever the manager thinks.
        return None if decision.finished and round else decision.next_speaker

    return choose
