"""What a run reports as it goes. A restored run reports only what is new.

`path` names the calls that lead to the event (`outer/inner/node`), and may repeat. `address` is the
place in the journal, which tells apart two calls of one workflow, or two rounds of a loop.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..answers.requests import Pending
from ..journal.tree import Outcome
from ..values.messages import Citation, Message
from ..values.usage import Usage
from ..values.waits import Waiting
from .result import Result, Status

Phase = Literal["started", "finished", "failed"]


@dataclass(slots=True)
class Event:
    path: str
    address: str


@dataclass(slots=True)
class CallEvent(Event):
    """A workflow, a sub-workflow or a graph's node; `path` ends with its name."""

    phase: Phase


@dataclass(slots=True)
class StepEvent(Event):
    name: str
    phase: Phase


@dataclass(slots=True)
class DeltaEvent(Event):
    """The next piece of the message at `address`. Parallel speakers interleave."""

    text: str
    author: str
    quiet: bool
    """It is shown as a note, outside the final answer."""
    declined: bool = False
    """It is the whole of a refusal."""


@dataclass(slots=True)
class MessageEvent(Event):
    """The end of the message at `address`, whose text is the sum of its deltas (there may be none).

    `message` is None if a failure cut it off.
    """

    message: Message | None
    author: str
    quiet: bool
    retried: bool = False
    """It was cut off, and is about to be said again from its start."""
    citations: tuple[Citation, ...] = ()


@dataclass(slots=True)
class NoteEvent(Event):
    text: str


@dataclass(slots=True)
class UsageEvent(Event):
    usage: Usage


@dataclass(slots=True)
class RequestEvent(Event):
    """A request was asked."""

    pending: Pending


@dataclass(slots=True)
class WaitEvent(Event):
    """A sleep, or a wait for an event, has begun."""

    waiting: Waiting


@dataclass(slots=True)
class AnswerEvent(Event):
    """A request, a sleep or a wait for an event has ended. A sleep ends by timing out."""

    request_id: str
    outcome: Outcome
    by_caller: bool = True
    """The run's caller ended it, and not the time, an event or a race."""


@dataclass(slots=True)
class StatusEvent(Event):
    """The last event of `stream()`."""

    status: Status
    result: Result
