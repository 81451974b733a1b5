"""What a `ctx` call returns until it is awaited."""

from __future__ import annotations

import inspect
from collections.abc import Coroutine, Generator
from typing import Any, NoReturn, TypeVar

from ..errors import UsageError

T = TypeVar("T")


class Promise(Coroutine[Any, Any, T]):
    """A bare coroutine is true, so with it `if ctx.ask(...)` would approve with nobody asked."""

    __slots__ = ("_name", "call")

    def __init__(self, call: Coroutine[Any, Any, T], name: str) -> None:
        self.call, self._name = call, name

    def __await__(self) -> Generator[Any, Any, T]:
        return self.call.__await__()

    def send(self, value: Any) -> Any:
        return self.call.send(value)

    def throw(self, *error: Any) -> Any:
        return self.call.throw(*error)

    def close(self) -> None:
        self.call.close()

    def __bool__(self) -> NoReturn:
        call = f"ctx.{self._name}(...)"
        raise UsageError(f"{call} was not awaited, so it has no result. Write await {call}.")

    def __eq__(self, other: object) -> bool:
        return self is other if inspect.isawaitable(other) else bool(self)

    __hash__ = object.__hash__


class Done(Coroutine[Any, Any, None]):
    """What a call returns that has already had its effect. A sync function need not await it."""

    __slots__ = ()

    def __await__(self) -> Generator[Any, Any, None]:
        yield from ()

    def send(self, value: Any) -> NoReturn:
        raise StopIteration

    def throw(self, error: Any, *more: Any) -> NoReturn:
        raise error

    def close(self) -> None:
        pass
