"""Approval by several different people."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from functools import partial
from typing import Any, NoReturn

from rejoinder.engine import Context, Request, UsageError

from .requests import Notify, Timeout


def quorum(
    ctx: Context,
    request: Request[Any] | str,
    *,
    need: int,
    to: str | None = None,
    exclude: str | Iterable[str | None] | None = None,
    notify: Notify | None = None,
    timeout: Timeout | None = None,
    waiting: str | None = None,
) -> Awaitable[bool]:
    """Ask until `need` different users have said yes, or one says no.

    The request's answer is a `bool`, or has a field `approved`; one that takes text is asked as a
    yes or no. It is asked of one person at a time, with the options of `ctx.ask` each time. With no
    authentication, nobody has a name, and each answer counts as another user's.
    """
    check_need(need, "quorum")
    asked = (request, bool) if getattr(request, "__answer_type__", str) is str else (request,)
    ask = partial(
        ctx.ask, *asked, to=to, notify=notify, timeout=timeout, waiting=waiting, signed=True
    )

    async def vote() -> bool:
        voted = [exclude] if isinstance(exclude, str) else list(exclude or ())
        for _ in range(need):
            answer = await ask(exclude=voted)
            if not _says_yes(answer.value):
                return False
            voted.append(answer.user)
        return True

    return _Verdict(vote)


def check_need(need: object, owner: str) -> None:
    if type(need) is not int or need < 1:
        raise ValueError(f"{owner} has need={need!r}. Give a number of people, from 1.")


def _says_yes(answer: object) -> bool:
    if not isinstance(approved := getattr(answer, "approved", answer), bool):
        raise UsageError(
            f"quorum got a {type(answer).__name__}, which is neither a yes nor a no. "
            "Its request's answer must be a bool, or have a field `approved` that is one."
        )
    return approved


class _Verdict:
    """A bare coroutine is true, so with it `if quorum(...)` would approve with nobody asked."""

    def __init__(self, vote: Callable[[], Coroutine[Any, Any, bool]]) -> None:
        self._vote = vote

    def __await__(self) -> Generator[Any, Any, bool]:
        return self._vote().__await__()

    def __bool__(self) -> NoReturn:
        raise UsageError("quorum(...) was not awaited, so it has no result. Write await before it.")
