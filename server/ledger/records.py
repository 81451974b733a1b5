"""The stored forms of a response and of what ties responses together."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from itertools import compress
from operator import attrgetter, ne
from typing import Any, TypeVar

from rejoinder.engine import Caller, CheckpointUnreadable, Usage
from rejoinder.engine.host import seal, unseal

from ..protocol.ids import Id
from ..protocol.output import Stored, render_item
from ..protocol.pauses import CHAT, Waiting
from ..protocol.response import render_response
from ..stores import Key

T = TypeVar("T")
S = TypeVar("S", bound="_Record")

_UNSTORED = {"stored": False}

# A paused response holds its question several times: said, asked, listed and journalled. Below
# these sizes deflating saves too little, and above them it would hold up the event loop.
_DEFLATED = b"RZ1:"
_DEFLATE_FROM, _DEFLATE_UP_TO = 2048, 2**20


@dataclass(slots=True)
class _Record:
    """A field at its default is not stored, so names and defaults alike are part of the format."""

    newer: dict[str, Any] | None = field(default=None, kw_only=True, metadata=_UNSTORED)
    """Fields that a later release wrote. They are written back as they were."""


@cache
def _defaults(kind: type[Any]) -> dict[str, Any]:
    return {
        f.name: f.default if f.default_factory is MISSING else f.default_factory()
        for f in fields(kind)
        if f.metadata.get("stored", True)
    }


@cache
def _getter(kind: type[Any]) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*_defaults(kind))  # type: ignore[arg-type]


def _to_tree(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    defaults, values = _defaults(kind), _getter(kind)(value)
    differ = map(ne, values, defaults.values())
    return dict(compress(zip(defaults, values, strict=True), differ))


def _from_tree(kind: type[T], tree: Any, **unstored: Any) -> tuple[T, dict[str, Any] | None]:
    """The value, and the fields that this release does not know."""
    known, newer = _defaults(kind), None  # type: ignore[arg-type]
    try:
        if not tree.keys() <= known.keys():
            newer = {name: tree.pop(name) for name in tree.keys() - known.keys()}
        return kind(**tree, **unstored), newer
    except (AttributeError, TypeError):
        raise CheckpointUnreadable(f"A stored {kind.__name__.lower()} is incomplete.") from None


def dump(value: _Record) -> bytes:
    return seal(_to_tree(value) | (value.newer or {}))


def load(kind: type[S], data: bytes, **unstored: Any) -> S:
    value, newer = _from_tree(kind, unseal(data), **unstored)
    value.newer = newer
    return value


def _deflate(sealed: bytes) -> bytes:
    if _DEFLATE_FROM <= len(sealed) <= _DEFLATE_UP_TO:
        return _DEFLATED + zlib.compress(sealed, 1)
    return sealed


def _inflate(data: bytes) -> bytes:
    if not data.startswith(_DEFLATED):
        return data
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        sealed = inflater.decompress(data[len(_DEFLATED) :], _DEFLATE_UP_TO + 1)
        if inflater.eof and not inflater.unused_data:
            return sealed
    raise CheckpointUnreadable("The stored data is damaged or truncated: it cannot be inflated.")


def load_plain(kind: type[T], data: bytes) -> T:
    """A payload that is a bare list, dict or text."""
    if not isinstance(value := unseal(data), kind):
        raise CheckpointUnreadable("A stored piece is not of the kind that belongs in its place.")
    return value


@dataclass(slots=True)
class Response(_Record):
    """A turn as it was admitted and, once it has ended, what came of it."""

    tenant: str = field(metadata=_UNSTORED)
    id: Id = field(metadata=_UNSTORED)

    model: str
    version: int
    created_at: int
    status: str
    lines: list[list[Any]]
    """Where its ancestors' pieces are: `[line, first depth]`, for each line on the way here. In a
    list that was cut short, the first entry also names the ancestor that has the rest."""
    depth: int = 0
    parent: str | None = None
    """The response whose checkpoint it continues."""
    previous: str | None = None
    """The one that the client named, which an approver or a deadline may have continued since."""
    owner: str | None = None
    roles: list[str] = field(default_factory=list)
    reader: str | None = None
    """With `roles`, the caller in the chat, for whom its requests are rendered."""
    by: list[Any] | None = None
    """Set if it was made from outside the chat: `[user]` for an approver, `[]` for a deadline."""
    options: dict[str, Any] = field(default_factory=dict)
    background: bool = False
    logged: bool = False
    store: bool = True
    in_conversation: bool = False
    repeated: int = 0
    """How many of its first items were said by the responses that it followed."""
    misfit: str | None = None
    first_child: bool = True
    claim: str | None = None
    """The name of the record that ties an `Idempotency-Key` to it."""

    carries: bool = False
    """It went on past a broken turn and left that as it was, still to be resumed."""

    turns: list[str] = field(default_factory=list)
    """Those of a held checkpoint's turns that it set running."""

    completed_at: int | None = None
    output: list[Stored] = field(default_factory=list)
    closing: int = 0
    """How many of its last items stand for its pending requests."""
    events: int = 0
    usage: list[int] | None = None
    error: str | None = None
    waiting: list[Waiting] = field(default_factory=list)
    held: bool = False
    length: int = 0
    """Of its transcript."""
    size: int = 0
    """Of its transcript, in stored bytes."""
    journal: dict[str, Any] | None = None
    """Its whole journal, if that is small."""
    chain: list[int] | None = None
    """Otherwise `[depth of the last snapshot, bytes of changes since, bytes of the whole]`."""
    lost: bool = False
    """It was ended without its checkpoint, which could not be read."""
    deleted: bool = False

    _by_id: tuple[list[Waiting], dict[str, Waiting]] | None = field(
        default=None, repr=False, compare=False, metadata=_UNSTORED
    )
    """An index of `waiting`, with the list that it is of. That is replaced, never changed."""

    def dump(self) -> bytes:
        tree = _to_tree(self)
        if self.waiting:
            tree["waiting"] = [_to_tree(request) for request in self.waiting]
        return _deflate(seal(tree | self.newer if self.newer else tree))

    @classmethod
    def load(cls, tenant: str, id: Id, data: bytes) -> Response:
        response = load(cls, _inflate(data), tenant=tenant, id=id)
        response.waiting = [_from_tree(Waiting, each)[0] for each in response.waiting]
        return response

    def copy(self) -> Response:
        """As `dataclasses.replace`, in a fraction of its time."""
        return Response(*_positional(self), newer=self.newer)

    @property
    def key(self) -> Key:
        return Key(self.tenant, self.id.conversation)

    @property
    def agent(self) -> str:
        return self.model.removesuffix(CHAT)

    @property
    def running(self) -> bool:
        return self.status in ("queued", "in_progress")

    @property
    def broken(self) -> bool:
        return self.status in ("failed", "cancelled")

    @property
    def audience(self) -> Caller:
        return Caller(self.tenant, self.reader, frozenset(self.roles))

    def visible_to(self, caller: Caller) -> bool:
        """A key with no user speaks for its whole tenant."""
        return caller.user is None or caller.user == self.owner

    def request(self, call_id: str) -> Waiting | None:
        if self._by_id is None or self._by_id[0] is not self.waiting:
            self._by_id = self.waiting, {request.id: request for request in self.waiting}
        return self._by_id[1].get(call_id)

    def said(self) -> list[Stored]:
        """The messages that its own run made, without its word of what is pending."""
        made = self.output[self.repeated : len(self.output) - self.closing]
        return [item for item in made if item["type"] == "message" and "text" in item]

    def failure(self) -> dict[str, Any] | None:
        if not self.broken:
            return None
        message = self.error or "The response was cancelled."
        return {"code": "server_error", "type": "server_error", "message": message, "param": None}

    def render(self) -> dict[str, Any]:
        id = self.id
        return render_response(
            id=id.response,
            model=self.model,
            created_at=self.created_at,
            completed_at=self.completed_at,
            status=self.status,
            output=[render_item(item, id, index) for index, item in enumerate(self.output)],
            options=self.options,
            previous_response_id=self.previous and id.sibling(self.previous).response,
            conversation=f"conv_{id.conversation}" if self.in_conversation else None,
            background=self.background,
            store=self.store,
            usage=Usage(*self.usage[: len(Usage.__slots__)]) if self.usage else None,
            error=self.failure() if self.status == "failed" else None,
            incomplete_reason="max_output_tokens" if self.status == "incomplete" else None,
        )


_positional = attrgetter(*Response.__match_args__)


@dataclass(slots=True)
class Successor(_Record):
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


@dataclass(slots=True)
class Conversation(_Record):
    created_at: int
    owner: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    head: str | None = None
    """Its last response that was made from inside the chat."""
    added: list[dict[str, Any]] = field(default_factory=list)
    """Items, with their ids, that the next turn will take as the start of its input."""
    removed: list[str] = field(default_factory=list)
    """The ids of deleted items."""
    hidden: list[int] = field(default_factory=list)
    """The positions of their messages in the transcript."""


@dataclass(slots=True)
class Lease(_Record):
    """Who runs a turn. Each of its writes replaces this, if it is as the writer left it."""

    owner: str | None
    """A replica, or None for a turn that waits for one."""
    until: float
    writes: int
    """Makes every value new, so that it proves whether a write was applied."""
    attempt: int
    commits: int
    cursor: dict[str, Any]
