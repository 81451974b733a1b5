"""The stored forms of a response and of what ties responses together.

The names and defaults of these fields are the stored format. docs/architecture.md explains the
words: line, successor, hold, broken and stalled.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from rejoinder.engine import Caller, Usage

from ...stores import Key
from .forms import UNSTORED, Form, dump, from_tree, load, to_tree
from .ids import Id
from .items import Json, OutputItem, listed_output
from .pending import PendingRequest
from .sealing import deflate, inflate

CHAT = ":chat"
"""Ends the `model` of a client that is asked in words, one request at a time."""

RESPONSES_WIRE = "responses"

APPROVERS_REASON = "approvers_reason"
"""The option that holds the reason sent with an answer from outside. The chat is not shown it."""

# The manners in which a response puts its requests to its client.
BY_CALLS = "calls"
IN_WORDS = "words"
"""As if its model ended in `:chat`."""
OWN_BY_CALLS = "own"
"""As calls, but none that is addressed to a role: this client cannot go on past an open call."""


@dataclass(slots=True)
class Response(Form):
    """A turn as it was admitted and, once it has ended, what came of it."""

    tenant: str = field(metadata=UNSTORED)
    id: Id = field(metadata=UNSTORED)

    model: str
    version: int
    created_at: int
    status: str

    # Its place in the conversation's tree.
    lines: list[list[Any]]
    """Where its ancestors' pieces are: `[line, first depth]`, for each line on the way here. In a
    list that was cut short, the first entry also names the ancestor that has the rest."""
    depth: int = 0
    parent: str | None = None
    """The response whose checkpoint it continues."""
    previous: str | None = None
    """The one that the client named, which an approver or a deadline may have continued since."""
    first_child: bool = True
    branch: str | None = None
    """If it is not a first child, or resumes one that was not: the field that lists that child."""
    in_conversation: bool = False

    # Whose it is.
    owner: str | None = None
    reader: str | None = None
    roles: list[str] = field(default_factory=list)
    """With `reader`, the caller in the chat, for whom its requests are rendered."""
    by: list[Any] | None = None
    """The stored form of `from_outside` and `made_by`: `[user]`, or `[]` if nobody made it."""
    resumed: bool = False
    """Its maker resumed a failure from beside the chat, and answered nothing."""

    # What its request asked for.
    options: dict[str, Any] = field(default_factory=dict)
    background: bool = False
    store: bool = True
    logged: bool = False
    wire: str = RESPONSES_WIRE
    """The format of its event log."""
    manner: str = BY_CALLS
    echo: dict[str, Any] = field(default_factory=dict)
    """Fields that its wire shows as the request gave them, in place of its own."""
    history: str | None = None
    """For a client that may resend only text: the digest of all that it sent, and once the response
    has ended, of that with the reply. See directory.py."""
    claim: str | None = None
    """The name of the record that ties an `Idempotency-Key` to it."""
    shown: list[str] = field(default_factory=list)
    """While a message waits for its answers to run: the requests that its sender had been shown."""
    misfit: str | None = None
    """Why the message that began it was not taken as an answer."""

    # What it did to the workflow calls at the top of its checkpoint, each named by its number.
    turns: list[str] = field(default_factory=list)
    """The calls that it began or resumed. An approver's retry resumes only these."""
    carries: bool = False
    """It went on past a broken call and left that as it was, still to be resumed."""
    stalled: list[str] = field(default_factory=list)
    """The calls that failed after an approver or a deadline set them going. A message does not end
    them. While it runs, this lists those that would be stalled if they failed."""
    woken_by: list[str] = field(default_factory=list)
    """The waits of its parent that the time or an event ended, perhaps only while it ran."""
    gave_up: list[str] = field(default_factory=list)
    """The broken calls that it ended for good."""

    # What came of it.
    since: float | None = None
    """When it got its status, if it is running, waiting or failed."""
    completed_at: int | None = None
    output: list[OutputItem] = field(default_factory=list)
    repeated: int = 0
    """How many of its first items were said by the responses that it followed."""
    closing: int = 0
    """How many of its last items stand for its pending requests."""
    events: int = 0
    steered: bool = False
    """It ended early, to make way for messages that were sent while it ran."""
    usage: list[int] | None = None
    error: str | None = None
    waiting: list[PendingRequest] = field(default_factory=list)
    """Its requests, timers and waits for events."""
    lapses_at: float | None = None
    """When its requests that would wait for ever time out, if nothing continues it by then."""

    # Its checkpoint.
    held: bool = False
    length: int = 0
    """Of its transcript, in messages."""
    size: int = 0
    """Of its transcript, in stored bytes."""
    journal: dict[str, Any] | None = None
    """Its whole journal, if that is small."""
    chain: list[int] | None = None
    """Otherwise `[depth of the last snapshot, bytes of changes since, bytes of the whole]`."""
    lost: bool = False
    """It was ended without its checkpoint, which could not be read."""
    deleted: bool = False

    _by_id: tuple[list[PendingRequest], dict[str, PendingRequest]] | None = field(
        default=None, repr=False, compare=False, metadata=UNSTORED
    )
    """An index of `waiting`, with the list that it is of. That is replaced, never changed."""

    def dump(self) -> bytes:
        if self.waiting:
            return deflate(dump(self, waiting=[to_tree(request) for request in self.waiting]))
        return deflate(dump(self))

    @classmethod
    def load(cls, tenant: str, id: Id, data: bytes) -> Response:
        response = load(cls, inflate(data), tenant=tenant, id=id)
        response.waiting = [from_tree(PendingRequest, each)[0] for each in response.waiting]
        return response

    def copy(self) -> Response:
        """As `dataclasses.replace`, in a fraction of its time."""
        return Response(*_positional(self), newer=self.newer)

    @property
    def has_newer_waits(self) -> bool:
        return any(each.exclude is not None or not each.is_request for each in self.waiting)

    @property
    def requests(self) -> list[PendingRequest]:
        return [each for each in self.waiting if each.is_request]

    @property
    def key(self) -> Key:
        return Key(self.tenant, self.id.conversation)

    @property
    def line(self) -> str:
        return str(self.lines[-1][0])

    @property
    def agent(self) -> str:
        return self.model.removesuffix(CHAT)

    @property
    def asks_in_words(self) -> bool:
        return self.manner == IN_WORDS or self.model.endswith(CHAT)

    @property
    def running(self) -> bool:
        return self.status in ("queued", "in_progress")

    @property
    def broken(self) -> bool:
        return self.status in ("failed", "cancelled")

    @property
    def resumable(self) -> bool:
        return self.carries or self.broken

    @property
    def stalled_turns(self) -> list[str]:
        # Version 0.1.0 stores no `stalled`, so for its failures the same is worked out here.
        failed_outside = self.status == "failed" and self.from_outside
        return self.stalled or (self.turns if failed_outside else [])

    @property
    def can_go_on(self) -> bool:
        """A deleted response is continued only as a part of its conversation."""
        return not self.deleted or self.in_conversation

    @property
    def from_outside(self) -> bool:
        """It was not made by the chat, but by an approver, a withdrawal or a deadline."""
        return self.by is not None

    @property
    def unattended(self) -> bool:
        """No client's request made it."""
        return self.by == []

    def made_by(self, user: str | None) -> bool:
        """Whether this user made it from outside the chat."""
        return self.by == [user]

    @property
    def maker(self) -> str | None:
        """The user whose request made it."""
        return self.by[0] if self.by else self.reader

    @property
    def listed_at(self) -> float:
        """Version 0.1.0 stores no `since`."""
        return self.since or self.completed_at or self.created_at

    @property
    def audience(self) -> Caller:
        return Caller(self.tenant, self.reader, frozenset(self.roles))

    def visible_to(self, caller: Caller) -> bool:
        """A key with no user speaks for its whole tenant."""
        return caller.user is None or caller.user == self.owner

    def request(self, call_id: str) -> PendingRequest | None:
        if self._by_id is None or self._by_id[0] is not self.waiting:
            self._by_id = self.waiting, {request.id: request for request in self.waiting}
        return self._by_id[1].get(call_id)

    def listed_output(self) -> list[Json]:
        return [listed_output(item, self.id, index) for index, item in enumerate(self.output)]

    def total_usage(self) -> Usage | None:
        return usage_of(self.usage) if self.usage else None


_positional = attrgetter(*Response.__match_args__)


def usage_row(usage: Usage) -> list[int]:
    return [getattr(usage, name) for name in Usage.__slots__]


def usage_of(row: list[int]) -> Usage:
    """A later release may count more kinds of token. Those are left out."""
    return Usage(*row[: len(Usage.__slots__)])


@dataclass(slots=True)
class Successor(Form):
    """That a response has been continued. It outlives the deletion of either."""

    id: str
    sent: str
    """A digest of the input as it was sent."""
    meant: str | None = None
    """A digest of the caller, the parsed answers and the new messages. Only a held one needs it."""
    user: str | None = None
    settles: list[str] = field(default_factory=list)
    """The requests that it answered, withdrew or timed out."""
    outside: bool = False
    unanswered: dict[str, str] = field(default_factory=dict)
    """Of those that it settles, the ones that were `withdrawn` or `timed_out`."""


@dataclass(slots=True)
class Conversation(Form):
    """What a conversation that was made through /conversations has besides its responses."""

    created_at: int
    owner: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    head: str | None = None
    """Its last response that was made from inside the chat."""
    added: list[Json] = field(default_factory=list)
    """Items, with their ids, that the next turn will take as the start of its input."""
    removed: list[str] = field(default_factory=list)
    """The ids of deleted items."""
    hidden: list[int] = field(default_factory=list)
    """The positions of their messages in the transcript. Version 0.1.0 knows only these."""
    adopted: bool = False
    """It began as a chain of responses, so its head is wherever its client last spoke."""


@dataclass(slots=True)
class DeletedItem:
    id: str
    response: str
    line: str
    depth: int
    """With `line`, the place of its response. All that descends from there shares the item."""
    position: int | None = None
    """Of its message in the transcript. A request and its answer have none."""
    erased: bool = False


@dataclass(slots=True)
class Deletions(Form):
    """What has been deleted in a conversation. A turn's writes expect it to be unchanged."""

    items: list[DeletedItem] = field(default_factory=list)
    """In the order of their deletion, which a turn's journal relies on."""
    closing: bool = False
    """The whole conversation is being erased, and admits no more turns."""
    stored: bytes | None = field(default=None, metadata=UNSTORED)

    def dump(self) -> bytes:
        return dump(self, items=[to_tree(item) for item in self.items])

    @classmethod
    def load(cls, data: bytes | None) -> Deletions:
        if data is None:
            return NO_DELETIONS
        deletions = load(cls, data, stored=data)
        stored: list[Any] = deletions.items
        deletions.items = [from_tree(DeletedItem, each)[0] for each in stored]
        return deletions

    @property
    def ids(self) -> set[str]:
        return {item.id for item in self.items}

    @property
    def unerased(self) -> bool:
        return not all(item.erased for item in self.items)


NO_DELETIONS = Deletions()


@dataclass(slots=True)
class Lease(Form):
    """Who runs a turn. Each of its writes replaces this, if it is as the writer left it."""

    owner: str | None
    """A replica, or None for a turn that waits for one."""
    until: float
    writes: int
    """Makes every value new, so that it proves whether a write was applied."""
    attempt: int
    commits: int
    cursor: dict[str, Any]
    """How far the turn's stream has got."""
    nonce: str | None = None
    """Tells apart the first writes of requests that share an `Idempotency-Key`, and so an id."""
    newer_waits: bool = False

    @property
    def has_newer_waits(self) -> bool:
        return self.newer_waits
