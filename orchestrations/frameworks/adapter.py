"""What the loop and a framework's adapter say to each other.

A *leg* is one run of the framework: from new input or from answers, up to its next pause or its
end. The loop runs each leg as one long step.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from rejoinder.engine import Message, PublicError, Request

from ..agent.views import prompting
from ..models import ToolSpec
from ..schemas import read_json
from .attempt import Attempt, Manner
from .storage import Form

UNNAMED = "agent"


@dataclass(frozen=True)
class Custom:
    """A request of a kind that only the user's code knows."""

    kind: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Asked:
    """One thing that the framework waits for."""

    id: str
    """The adapter's own name for it, under which it gets the answer."""
    request: Request[Any] | Custom
    answer_type: Any = None
    """Where the request does not say."""
    call_id: str | None = None
    """The model's tool call that it is about, if it is about one."""
    group: str = ""
    """The framework goes on when all the requests of a group are answered, while others wait."""


@dataclass(frozen=True)
class Leg:
    attempt: Attempt
    state: Any
    """What the last leg left, or None at the start of a conversation."""
    tools: Sequence[ToolSpec]
    """Tools to offer the model. A call of one is asked as a `ClientTool`."""
    answers: Mapping[str, Any] = field(default_factory=dict)
    """By `Asked.id`, for whole groups of requests. With none, the leg begins a turn."""
    messages: Sequence[Message] = ()
    """What has been said that the state does not hold, ending with the turn's input."""
    input: Sequence[Message] = ()
    """The turn's input alone."""
    value: tuple[Any] | None = None
    """What the user's `input=` function made of that, if they gave one."""
    rewritten: bool = False
    """A message was deleted. `messages` is the whole conversation, to replace the state's."""

    @property
    def prompt(self) -> list[Message]:
        """`messages`, with an ending that any model will reply to."""
        return prompting(list(self.messages))

    @property
    def text(self) -> str:
        return "\n".join(message.text for message in self.input)


@dataclass(frozen=True)
class Outcome:
    state: Any
    asked: Sequence[Asked] = ()
    result: Any = None
    """What the run returned, if that is more than what it said. `Declined` is a refusal."""


@dataclass(frozen=True)
class Outline:
    """The nodes and edges to draw."""

    name: str
    parts: Sequence[Outline] = ()
    edges: Sequence[tuple[str, str, str]] = ()


class Adapter(ABC):
    """Runs one object of one framework. It holds no state of any run."""

    name: str | None = None
    description: str | None = None
    outline = Outline("")
    shape = ""
    """Changes when the code can no longer go on from a pause of the code before."""
    forms: Sequence[Form] = ()
    """How to store those of the framework's objects that the codec does not know."""
    classes: Iterable[type] = ()
    """The framework's dataclasses, models and enums that its state may hold."""
    code: Iterable[Any] = ()
    """The user's functions, classes and annotations, in which to look for their own."""
    signals: tuple[type[Exception], ...] = ()
    tool_names: frozenset[str] = frozenset()

    def __init__(self, output: Callable[[Any], Any] | None) -> None:
        self.output = output
        """Makes the result from what the framework returned. The rest is then said as notes."""

    @property
    def manner(self) -> Manner:
        return Manner(self.name or UNNAMED, self.output is not None, self.signals)

    @abstractmethod
    async def run(self, leg: Leg) -> Outcome: ...


def node_name(name: str) -> str:
    """A framework's name for a node, in a form that a workflow's name may have."""
    return " ".join(name.replace("/", " ").replace(":", " ").split()) or "node"


def named_arguments(text: str) -> dict[str, Any]:
    """A call's arguments as a dict, even if its tool takes free text."""
    try:
        arguments = json.loads(text)
    except ValueError:
        arguments = text
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def by_default(cls: Any) -> Any:
    """What stands in for `deps` if there are none: an object of the class that the code expects,
    provided that all of its fields have defaults."""
    try:
        return cls and cls()
    except (TypeError, ValueError):
        return None


def parse_input(text: str, annotation: Any) -> Any:
    """The input of a workflow that takes something other than text or messages."""
    try:
        return read_json(TypeAdapter(annotation), text)
    except ValueError as error:
        name = getattr(annotation, "__name__", str(annotation))
        raise PublicError(f"The input must be JSON for {name}. {error}.") from None
