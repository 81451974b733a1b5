"""Where a turn request goes, and what it brings there.

A chat is often behind its run. While the customer was away, an approver or a timer may have
continued the last response that the customer saw:

    seen ── (an approver's answer) ── (a timer) ── at
              └──────────── missed ──────────────┘

The new turn continues `at`, and its reply begins with what the chat has missed.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..ledger.directory import Head
from ..ledger.format.items import OutputItem
from ..ledger.format.pending import PendingRequest
from ..ledger.format.records import Response
from ..ledger.format.sealing import digest
from ..ledger.reader import Link, StoredConversation
from .history.rounds import NewInput, sent_digest
from .request import BRINGS_INPUT, Cause


@dataclass(slots=True)
class Place:
    cause: Cause
    input: NewInput = field(default_factory=NewInput)
    at: Link | None = None
    """The response whose checkpoint it continues; None for a new run."""
    conversation: StoredConversation | None = None
    """The conversation that the request named, if it named one."""
    head: Head | None = None
    """If the client has a name for its chat: the pointer to that chat's latest response."""
    history: str | None = None
    """For a client that resends only text: the digest by which its next request finds this."""

    # What the chat knows.
    seen: Response | None = None
    """The last response that the chat has seen."""
    missed: list[OutputItem] = field(default_factory=list)
    """What the workflow has said between `seen` and `at`."""
    shown: Collection[str] = ()
    """The requests that the chat was shown. A plain message answers no other once-only request."""
    dormant: dict[str, PendingRequest] = field(default_factory=dict)
    """Requests of a broken turn that the input answers. `at` no longer lists them as pending."""

    # What is to happen besides the input. Turns are named by their number in the journal.
    withdraw: str | None = None
    time_out: Sequence[str] = ()
    give_up: Sequence[str] = ()
    """Stalled turns to end for good."""
    resume_only: Sequence[str] = ()
    """Which broken turns to resume. If it is empty, a resume takes all of them."""

    @property
    def parent(self) -> Response | None:
        return self.at.response if self.at else None

    @property
    def outside(self) -> bool:
        """Whether something other than the chat set the turn going."""
        return self.cause is not Cause.CHAT

    @property
    def resumes(self) -> bool:
        """Empty input after a failure or a cancel tries the broken turn again."""
        if self.at is None or self.input.items:
            return False
        return self.at.response.resumable and self.cause in BRINGS_INPUT

    @property
    def joins_conversation(self) -> bool:
        """Whether the new response becomes the head of a conversation that a client reads.

        It does even if the request named no conversation, when it takes the only place after a
        response of one. Otherwise that conversation could never go on.
        """
        if self.conversation is not None or (parent := self.parent) is None:
            return self.conversation is not None
        return parent.in_conversation and (parent.held or self.outside)

    def sent(self) -> str:
        """The digest that tells this request from others that continue the same response."""
        return digest("give up", self.give_up) if self.give_up else sent_digest(self.input.items)

    def request(self, call_id: str) -> PendingRequest | None:
        return (self.at.response.request(call_id) if self.at else None) or self.dormant.get(call_id)
