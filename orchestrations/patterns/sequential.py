"""Participants in a line."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

from rejoinder.engine import Context, Message, Workflow

from ..requests import Notify, OutputReview, Reviewer, Timeout
from ..scopes import scope
from .participants import Replies, Reviews, pattern, result_of, result_type, roster


def sequential(
    name: str,
    participants: Iterable[Workflow],
    *,
    sees: Literal["conversation", "last"] = "conversation",
    review: bool | Iterable[str | Workflow] = False,
    to: str | None = None,
    notify: Notify | None = None,
    timeout: Timeout | None = None,
    description: str | None = None,
    version: int = 1,
) -> Workflow:
    """Each participant replies in turn. The last reply is the answer; the others are notes.

    With `sees="last"`, each after the first sees only the reply before its own. `review` chooses
    whose replies a person must approve; `to`, `notify` and `timeout` apply to those requests.
    """
    if sees not in ("conversation", "last"):
        raise ValueError(f'{name!r} has sees={sees!r}; give "conversation" or "last".')
    line = list(participants)
    members = roster(name, [one for n, one in enumerate(line) if one not in line[:n]])
    reviews = Reviews.of(name, review, members, Reviewer(to, notify, timeout))

    async def run(ctx: Context, given: list[Message]) -> Message | Replies:
        for place, member in enumerate(line, 1):
            with scope(ctx, given, past=place == 1 or sees == "conversation"):
                given = await reviews.turn(ctx, member, given, quiet=place < len(line))
        return result_of(given)

    return pattern(
        run,
        returns=result_type(line[-1:]),
        name=name,
        version=version,
        description=description,
        allow=[OutputReview],
        parts=list(members.values()),
        edges=[(before.name, after.name, "") for before, after in pairwise(line)],
    )
