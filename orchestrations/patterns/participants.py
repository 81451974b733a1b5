"""What the patterns share: giving any workflow a turn, and having a person review it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from rejoinder.engine import Context, Message, PublicError, Workflow

from ..requests import OutputReview, PlanReview, Review, Reviewer, objection_of
from ..schemas import as_input, as_text, is_messages, read_json, takes_text
from ..scopes import scope, unseen, within
from ..tools.functions import invoke

Until = Callable[[Sequence[Message]], Any]
Replies = list[Message]
"""What a participant gave in one turn: one message, or several if it is a `concurrent`.

They are never merged into a new message, which the transcript would then hold beside them.
"""


class _Unreviewed(Exception):
    """A review's deadline passed."""


def roster(name: str, participants: Iterable[Workflow]) -> dict[str, Workflow]:
    members: dict[str, Workflow] = {}
    for member in participants:
        if not isinstance(member, Workflow):
            kind = type(member).__name__
            raise TypeError(f"A participant of {name!r} is a {kind}; give agents or workflows.")
        if member.name in members:
            raise ValueError(f"{name!r} has two participants named {member.name!r}; rename one.")
        members[member.name] = member
    if not members:
        raise ValueError(f"{name!r} has no participants; give it at least one.")
    return members


def named(
    owner: str, option: str, chosen: Iterable[str | Workflow], known: Collection[str]
) -> list[str]:
    """The names of participants that an option gives by name or as themselves."""
    if isinstance(chosen, str | Workflow):
        chosen = [chosen]
    names = list(dict.fromkeys(one.name if isinstance(one, Workflow) else one for one in chosen))
    for name in names:
        if name not in known:
            raise ValueError(
                f"{option}= of {owner!r} names {name!r}, which is not one of {', '.join(known)}."
            )
    return names


def pattern(
    run: Callable[[Context, list[Message]], Awaitable[Any]],
    returns: Any = Message,
    **definition: Any,
) -> Workflow:
    """Define a pattern. Input from a program joins the transcript, as a user's does."""

    async def scoped(ctx: Context, input: list[Message]) -> Any:
        given = as_input(input)
        new = unseen(ctx, given) if any(message.position < 0 for message in given) else []
        given = [await ctx.append(m) if m in new else m for m in given]
        with scope(ctx, given) as here:
            try:
                return await run(ctx, given)
            except _Unreviewed:
                if here.in_pattern:
                    raise  # The pattern around this one must not go on with the draft either.
                return await ctx.say("Nobody gave a review in time, so the work has stopped.")

    scoped.__annotations__["return"] = returns
    return Workflow(scoped, **definition)


def result_of(replies: Replies) -> Message | Replies:
    return replies[0] if len(replies) == 1 else replies


def result_type(members: Iterable[Workflow]) -> Any:
    """What a pattern returns, if that is the reply of one of these."""
    several = (Replies, Message | Replies)
    return several[1] if any(member.output_type in several for member in members) else Message


async def turn(ctx: Context, member: Workflow, given: list[Message], *, quiet: bool) -> Replies:
    start = len(ctx.transcript)
    result = await ctx.call(member, input_for(member, given), quiet=quiet)
    return await replies_of(ctx, member.name, result, start, quiet=quiet)


async def replies_of(ctx: Context, author: str, result: Any, start: int, *, quiet: bool) -> Replies:
    results = result if is_messages(result) else [result]
    return [await reply_of(ctx, author, each, start, quiet=quiet) for each in results]


def input_for(member: Workflow, given: list[Message]) -> Any:
    """As when it is served, a participant's annotation picks messages, text, or parsed JSON."""
    takes = member.input_type
    if takes in (Any, object):
        return "\n".join(message.text for message in given)
    if takes_text(takes):
        return given
    try:
        return read_json(TypeAdapter(takes), given[0].text if given else "")
    except ValueError as error:
        raise PublicError(f"{member.name} takes JSON, which it was not given: {error}") from None


async def reply_of(
    ctx: Context, author: str, result: Any, start: int = 0, *, quiet: bool
) -> Message:
    """Put a result in the transcript, unless it is there. None stands for the last thing said."""
    if isinstance(result, Message) and result.origin:
        return result
    if result is None:
        for message in reversed(ctx.transcript[start:]):
            if message.author == author and message.text and within(message.origin, ctx.address):
                return message
        return Message("assistant", (), author)
    if isinstance(result, Message):
        reply = Message("assistant", result.content, result.author or author)
    else:
        reply = Message("assistant", as_text(result), author)
    if not quiet:
        return await ctx.say(reply)
    await ctx.note(reply.text)
    return await ctx.append(reply)


async def holds(ctx: Context, until: Until | None) -> bool:
    """Whether a pattern's `until` is met. It is a step, so it may be slow, impure or edited."""

    async def met() -> bool:
        return bool(await invoke(until, ctx.transcript)) if until else False

    return until is not None and await ctx.step(met, name="until")


async def objection(
    ctx: Context, reviewer: Reviewer, request: OutputReview | PlanReview
) -> Message | None:
    """Ask for a review. Unless it approves, its feedback joins the transcript and is returned."""
    try:
        review: Review = await reviewer.ask(ctx, request)
    except TimeoutError:
        raise _Unreviewed from None
    if (feedback := objection_of(review)) is None:
        return None
    return await ctx.append(Message("user", feedback, author="reviewer"))


@dataclass(frozen=True)
class Reviews:
    """Which participants' replies a person must approve."""

    names: Collection[str]
    reviewer: Reviewer

    @classmethod
    def of(
        cls,
        owner: str,
        review: bool | Iterable[str | Workflow],
        known: Collection[str],
        reviewer: Reviewer,
    ) -> Reviews:
        chosen = known if review is True else () if review is False else review
        names = named(owner, "review", chosen, known)
        return cls(names, reviewer.require(names, repr(owner), "review="))

    async def turn(
        self, ctx: Context, member: Workflow, given: list[Message], *, quiet: bool
    ) -> Replies:
        """A participant's turn, taken again until it is approved. Drafts are only ever notes."""
        if member.name not in self.names:
            return await turn(ctx, member, given, quiet=quiet)
        drafts: list[Message] = []
        while True:
            with scope(ctx, drafts):
                draft = await turn(ctx, member, given, quiet=True)
            request = OutputReview(agent=member.name, draft=as_text(draft))
            if (feedback := await objection(ctx, self.reviewer, request)) is None:
                return draft if quiet else [await ctx.say(reply) for reply in draft]
            given, drafts = [*given, feedback], [*drafts, *draft]
