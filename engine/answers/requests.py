"""What a workflow asks of a person."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic import BaseModel, ConfigDict

from ..values.caller import Caller
from .parse import answer_schema, takes_text
from .plain import to_json_text

A = TypeVar("A")


class Request(BaseModel, Generic[A]):
    """Subclass `Request[AnswerType]`, with the fields that a person needs in order to answer.

        class Approve(Request[bool], name="approve"):
            order: str

    `name` is the stable name on the wire and in checkpoints; the class's name by default. A field
    or property called `prompt` is the sentence shown to a person. `takes_text=True` lets a plain
    user message answer it, as one does when the answer type is `str` or messages.
    """

    model_config = ConfigDict(frozen=True)

    # Dunder names leave every ordinary one free for a subclass's fields.
    __wire_name__: ClassVar[str]
    __answer_type__: ClassVar[Any] = str
    __takes_text__: ClassVar[bool] = False

    def __init_subclass__(
        cls, name: str | None = None, takes_text: bool | None = None, **options: Any
    ) -> None:
        super().__init_subclass__(**options)
        if name is not None:
            cls.__wire_name__ = name
        if takes_text is not None:
            cls.__takes_text__ = takes_text

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        generic = cls.__pydantic_generic_metadata__
        if (origin := generic["origin"]) is None:
            return
        bound = dict(zip(origin.__pydantic_generic_metadata__["parameters"], generic["args"]))  # noqa: B905
        answer: Any = A if origin is Request else cast(Any, origin).__answer_type__  # type: ignore[misc]
        if isinstance(answer, TypeVar):
            cls.__answer_type__ = bound.get(answer, answer)
        elif parameters := getattr(answer, "__parameters__", ()):
            cls.__answer_type__ = answer[tuple(bound.get(p, p) for p in parameters)]


class Question(Request[str], name="question"):
    """What `ctx.ask("Which date?")` asks."""

    prompt: str


def kind_of(request: type[Request[Any]]) -> str:
    declared = request.__pydantic_generic_metadata__["origin"] or request
    return str(vars(declared).get("__wire_name__", declared.__name__))


@dataclass(frozen=True, slots=True)
class Pending:
    """A request that waits for its answer."""

    id: str
    path: str
    request: Any
    answer_type: Any
    to: str | None
    """The role that must answer; None for whoever is chatting."""
    repeatable: bool
    caller: Caller
    """Who began the turn that asked."""
    asked_at: float
    deadline: float | None
    exclude: tuple[str, ...] | None = None
    """The users who may not answer it. If this is set, whoever does must have a name."""
    waiting: str | None = None
    """What the chat is told while it waits for someone else. None is the usual sentence."""

    @property
    def kind(self) -> str:
        return kind_of(type(self.request))

    @property
    def prompt(self) -> str:
        """A sentence for a person: the request's own, or one made from its docstring and fields."""
        if isinstance(prompt := getattr(self.request, "prompt", None), str):
            return prompt
        doc = inspect.cleandoc(vars(type(self.request)).get("__doc__") or "").partition("\n")[0]
        title = doc or self.kind.replace("_", " ").capitalize()
        details = ", ".join(f"{k}: {to_json_text(v)}" for k, v in self.request)
        return f"{title} ({details})" if details else title

    @property
    def answer_schema(self) -> dict[str, Any]:
        return answer_schema(self.answer_type)

    @property
    def takes_text(self) -> bool:
        return bool(self.request.__takes_text__) or takes_text(self.answer_type)
