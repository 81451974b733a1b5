"""Where a turn request goes, and what it brings there."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..ledger.directory import Head
from ..ledger.items import OutputItem
from ..ledger.pending import PendingRequest
from ..ledger.reader import Link, StoredConversation
from ..ledger.records import Response
from ..ledger.sealing import digest
from .history import NewInput, sent_digest
from .request import BRINGS_INPUT, Cause


@dataclass(slots=True)
class Place:
    cause: Cause
    input: NewInput = field(default_factory=NewInput)
    at: Link | None = None
    """The response whose checkpoint it continues; None for a new run."""
    conversation: StoredConversation | None = None
    """Set if the request named one."""
    head: Head | None = None
    """Set if the request gave its chat a name, whose head the turn is to become."""
    history: str | None = None
    """The digest of the request's items, if its reply is to be found by them."""

    # What the chat knows.
    seen: Response | None = None
    """The last response that it has seen. That is not `at` if others have continued it since."""
    missed: list[OutputItem] = field(default_factory=list)
    """What was said meanwhile."""
    shown: Collection[str] = ()
    """The requests that it has been shown. A plain message answers no other once-only request."""
    dormant: dict[str, PendingRequest] = field(default_factory=dict)
    """Answered requests of a broken turn, which `at` no longer lists. They resume that turn."""

    # What is to happen besides the input. Turns are named by their number in the journal.
    withdraw: str | None = None
    time_out: Sequence[str] = ()
    give_up: Sequence[str] = ()
    """Stalled turns to end for good."""
    resume_only: Sequence[str] = ()
    """If it resumes, the turns to resume. Empty is all that are broken."""

    @property
    def parent(self) -> Response | None:
        return self.at.response if self.at else None

    @property
    def outside(self) -> bool:
        """It does not come from the chat."""
        return self.cause is not Cause.CHAT

    @property
    def resumes(self) -> bool:
        """Empty input after a failure or a cancel tries the broken turn again."""
        if self.at is None or self.input.items:
            return False
        return self.at.response.resumable and self.cause in BRINGS_INPUT

    @property
    def joins_conversation(self) -> bool:
        """A conversation goes on through the one successor of a hold, however that is made."""
        if self.conversation is not None or (parent := self.parent) is None:
            return self.conversation is not None
        return parent.in_conversation and (parent.held or self.outside)

    def sent(self) -> str:
        """The digest that tells this request from others that continue the same response."""
        return digest("give up", self.give_up) if self.give_up else sent_digest(self.input.items)

    def request(self, call_id: str) -> PendingRequest | None:
        return (self.at.response.request(call_id) if self.at else None) or self.dormant.get(call_id)
