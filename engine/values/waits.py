"""What a run waits for besides a person, and what a race and a signed request give back."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Literal, NamedTuple, NoReturn, TypeVar

from ..errors import UsageError
from .caller import Caller

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Waiting:
    """A `ctx.sleep` or a `ctx.wait_for` that has not ended."""

    id: str
    type: Literal["timer", "event"]
    kind: str
    """The event's name, or `sleep`."""
    key: str | None
    path: str
    caller: Caller
    """Who began the turn that waits."""
    since: float
    deadline: float | None


@dataclass(frozen=True, slots=True)
class Signed(Generic[T_co]):
    """An answer, with who gave it and when. `user` is None if authentication named nobody."""

    value: T_co
    user: str | None
    roles: frozenset[str]
    at: datetime

    def __bool__(self) -> NoReturn:
        raise UsageError("A signed answer is neither true nor false. Test its .value.")


class Winner(NamedTuple):
    """The branch that won a race, by its position, and what it returned."""

    index: int  # type: ignore[assignment]  # hides tuple.index
    value: Any

    def __bool__(self) -> NoReturn:
        raise UsageError(
            "The result of a race is neither true nor false. "
            "Write index, value = await ctx.race(...), and test those."
        )
