"""Participants side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from rejoinder.engine import Context, Message, Workflow

from ..requests import Notify, OutputReview, Reviewer, Timeout
from ..schemas import as_text
from ..scopes import scope
from ..tools.functions import invoke
from .participants import Replies, Reviews, pattern, result_of, result_type, roster


def concurrent(
    name: str,
    participants: Iterable[Workflow],
    *,
    aggregator: Workflow | Callable[[list[Message]], Any] | None = None,
    review: bool | Iterable[str | Workflow] = False,
    to: str | None = None,
    notify: Notify | None = None,
    timeout: Timeout | None = None,
    description: str | None = None,
    version: int = 1,
) -> Workflow:
    """All participants work on the input at once, and none sees another's reply.

    The answer is every reply, in the order declared, or what `aggregator` makes of them: an agent,
    a workflow, or a function of the list. `review` chooses whose replies a person must approve, an
    aggregating agent's among them; `to`, `notify` and `timeout` apply to those requests.
    """
    members = list(roster(name, participants).values())
    merger = [aggregator] if isinstance(aggregator, Workflow) else []
    everyone = roster(name, members + merger)
    reviews = Reviews.of(name, review, everyone, Reviewer(to, notify, timeout))

    async def run(ctx: Context, given: list[Message]) -> Message | list[Message]:
        with scope(ctx, apart=True):
            turns = (reviews.turn(ctx, member, given, quiet=True) for member in members)
            each: list[Replies] = await ctx.gather(*turns)
        replies = [reply for own in each for reply in own]
        if aggregator is None:
            return [await ctx.say(reply) for reply in replies]
        if isinstance(aggregator, Workflow):
            return result_of(await reviews.turn(ctx, aggregator, replies, quiet=False))

        async def aggregate() -> str:
            return as_text(await invoke(aggregator, replies))

        return await ctx.say(await ctx.step(aggregate, name="aggregate"))

    return pattern(
        run,
        returns=list[Message] if aggregator is None else result_type(merger),
        name=name,
        version=version,
        description=description,
        allow=[OutputReview],
        parts=list(everyone.values()),
        edges=[(member.name, last.name, "") for member in members for last in merger],
    )
