"""Participants who pass the user to one another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from rejoinder.engine import Context, Message, PublicError, Workflow

from ..agent.loop import at_least
from ..requests import HandoffUserInput
from ..schemas import as_text
from ..scopes import PRIVATE
from ..tools.handoffs import Transfer
from .participants import (
    Replies,
    Until,
    holds,
    input_for,
    named,
    pattern,
    replies_of,
    result_of,
    result_type,
    roster,
)


@runtime_checkable
class _HandsOff(Protocol):
    """An agent, ours or hosted, that can be given a tool for each peer."""

    def _among(self, peers: Sequence[Workflow]) -> Workflow: ...


def handoff(
    name: str,
    participants: Iterable[Workflow],
    *,
    routes: Mapping[Any, Iterable[str | Workflow]] | None = None,
    until: Until | None = None,
    autonomous: bool = False,
    max_turns: int = 10,
    description: str | None = None,
    version: int = 1,
) -> Workflow:
    """One participant talks to the user at a time, starting with the first, and may hand off.

    An agent gets a `handoff_to_<name>` tool for each participant that `routes` lets it reach (by
    default, all); any other workflow hands off by returning `Transfer(name)`. After a reply the
    user is asked, and their answer goes to whoever spoke last. An empty list as the answer ends
    the handoff, and so does `until(transcript)`. If `autonomous`, participants go on by themselves.
    Either way they get `max_turns` turns between two of the user's.
    """
    at_least(1, name, max_turns=max_turns)
    members = roster(name, participants)
    reach = {one: [to for to in members if to != one and routes is None] for one in members}
    for source, targets in (routes or {}).items():
        reach[named(name, "routes", [source], members)[0]] = named(name, "routes", targets, members)
    team = {
        one: member._among([members[to] for to in reach[one]])
        if isinstance(member, _HandsOff)
        else member
        for one, member in members.items()
    }
    first, key = next(iter(team)), f"{name}.speaker"

    def speaker(ctx: Context) -> str:
        last: str = ctx.state.get(key, first)
        return last if last in team else first

    async def run(ctx: Context, given: list[Message]) -> Message | Replies:
        if given and given[0].author == PRIVATE:  # It has restarted, to wait for the user.
            question, *last = given
            if ctx.is_pending(HandoffUserInput):
                return result_of(last)  # The user chatted on while this turn waited for approval.
            asker = last[-1].author or first
            request = HandoffUserInput(agent=asker, prompt=question.text or "Go on.")
            if not (answer := await ctx.ask(request, repeatable=True)):
                return result_of(last)
            given = [await ctx.append(Message("user", m.content)) for m in answer]
        replies, done = await converse(ctx, given)
        if done:
            return result_of(replies)
        # An empty journal keeps a long chat cheap, and frees the approvals that this turn spent.
        question = Message("system", as_text(replies), PRIVATE)
        await ctx.restart([question, *replies], latest=True)

    async def converse(ctx: Context, given: list[Message]) -> tuple[Replies, bool]:
        """Take turns until it is the user's. Returns the last reply, and whether `until` is met."""
        current, reply = speaker(ctx), None
        for _ in range(max_turns):
            start = len(ctx.transcript)
            result = await ctx.call(team[current], input_for(team[current], given))
            if isinstance(result, Transfer):
                if result.to not in reach[current]:
                    raise ValueError(f"{name!r} has no route from {current!r} to {result.to!r}.")
                ctx.state.set(key, current := result.to)
                continue
            ctx.state.set(key, current)
            reply = await replies_of(ctx, current, result, start, quiet=False)
            if (done := await holds(ctx, until)) or not autonomous or reply[-1].truncated:
                return reply, done
        if reply is None:
            raise PublicError(f"{name} handed off {max_turns} times, and nobody replied.")
        return reply, False

    return pattern(
        run,
        returns=result_type(team.values()),
        name=name,
        version=version,
        description=description,
        allow=[HandoffUserInput, Transfer],
        parts=list(team.values()),
        edges=[(source, target, "handoff") for source in reach for target in reach[source]],
    )
