"""A turn request: what a wire, a withdrawal or a deadline asks the server to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from rejoinder.engine import Caller

from ..ledger.format.ids import Id
from ..ledger.format.items import Item
from ..ledger.format.records import BY_CALLS, CHAT, RESPONSES_WIRE


class Cause(StrEnum):
    """Why a turn begins. A wire says CHAT, and locating may find that it is another."""

    CHAT = auto()
    APPROVER = auto()
    OPERATOR = auto()
    """A failure is resumed by its id, and not from its chat."""
    WITHDRAWAL = auto()
    DEADLINE = auto()
    """A wait's timeout, or the end of a sleep."""
    EVENT = auto()


BRINGS_INPUT = frozenset({Cause.CHAT, Cause.APPROVER, Cause.OPERATOR})
"""These causes carry answers or messages, and a retry of theirs resumes a failure."""

UNATTENDED = frozenset({Cause.DEADLINE, Cause.EVENT})
"""No client waits for a turn of these causes, so no tenant's limit refuses it."""


@dataclass(frozen=True, slots=True)
class ByHistory:
    """Wherever the request's own items lead, or else a new run. chats.py has the rules."""

    name: str | None = None
    """The client's own name for the chat."""


@dataclass(frozen=True, slots=True)
class InConversation:
    id: str


@dataclass(frozen=True, slots=True)
class AfterResponse:
    id: str


@dataclass(frozen=True, slots=True)
class Withdrawing:
    """Where this request is pending, or where the turn that it set going has stalled."""

    call_id: str


@dataclass(frozen=True, slots=True)
class Resuming:
    """Wherever this failed response can be resumed."""

    id: str


@dataclass(frozen=True, slots=True)
class Lapsed:
    """A response whose wait is over, provided that nothing has continued it."""

    id: Id
    time_out: Sequence[str] = ()
    """Requests that time out now although they have no deadline."""


@dataclass(frozen=True, slots=True)
class Steered:
    """An ended response with messages queued, provided that nothing has continued it."""

    id: Id


Target = Steered | ByHistory | InConversation | AfterResponse | Withdrawing | Resuming | Lapsed


@dataclass(slots=True)
class TurnRequest:
    cause: Cause
    caller: Caller
    """For an unattended turn, the caller in the chat that it belongs to."""
    target: Target
    model: str | None = None
    """The agent, perhaps followed by `:chat`. None is the one that is being continued."""
    items: Sequence[Item] = ()
    options: dict[str, Any] = field(default_factory=dict)
    """Instructions, tools and sampling fields, under their names in docs/reference/protocol.md."""
    store: bool = True
    stream: bool = False
    background: bool = False
    wire: str = RESPONSES_WIRE
    manner: str = BY_CALLS
    """How a pause reaches the client: as function calls, or in words."""
    echo: dict[str, Any] = field(default_factory=dict)
    """Fields of the response to show as the client gave them, such as a gateway's own ids."""
    input_name: str = "input"
    """What its wire calls the items, for errors."""
    idempotency_key: str | None = None
    alias: str | None = None
    """An id that a gateway has given the response. It is claimed as an `Idempotency-Key` is."""
    traceparent: str | None = None

    @property
    def resends_text(self) -> bool:
        """Whether its client may keep none of our ids."""
        by_calls = self.wire == RESPONSES_WIRE and self.manner == BY_CALLS
        return not by_calls or (self.model or "").endswith(CHAT)
