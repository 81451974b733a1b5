"""Checkpoints in the store, at a cost per turn that follows what is new.

Responses form a tree. A first child extends its parent's *line*, and any other child begins a new
one, so a few `(line, depth)` ranges name all of a response's ancestors. Each ancestor left one
immutable piece of transcript, and a cold replica fetches them all in a single read. A chat that
branches at every turn would make that list as long as itself, so a long one is cut short, and names
the ancestor that has the rest.

A small journal is kept in the response. A large one is kept as the changes to its parent's, with a
fresh snapshot whenever the changes have outgrown it.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rejoinder.engine import Checkpoint, CheckpointUnreadable, Message, Transcript
from rejoinder.engine.host import (
    Record,
    apply_changes,
    assemble,
    checked,
    dump_message,
    dumps,
    emptied,
    is_held,
    load_message,
    rows_of,
)

from ..stores import Key, Store
from .format import fields
from .format.records import NO_DELETIONS, Deletions, Response
from .format.sealing import seal, unseal_as
from .reader import Ledger, Link, StoredConversation, Unfinished, check_deletions

_INLINE_BYTES = 2048
_MOST_LINES = 16
_CACHE_LINES = 2048
_CACHE_BYTES = 64 * 2**20


@dataclass(slots=True)
class _Line:
    """The transcript along a line, its ancestors' part included. It only ever grows."""

    messages: list[Message] = field(default_factory=list)
    pieces: int = 0
    size: int = 0


@dataclass(slots=True)
class Base:
    """What a turn starts from."""

    parent: Response | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    deletions: Deletions = field(default_factory=lambda: NO_DELETIONS)
    hidden: Sequence[int | None] = ()
    """The positions of the deleted items' messages, for the engine to hide."""


def place_after(parent: Response | None, own: str, *, first: bool) -> tuple[list[list[Any]], int]:
    """The `lines` and `depth` of a new response."""
    if parent is None:
        return [[own[:12], 0]], 0
    depth = parent.depth + 1
    if first:
        return parent.lines, depth
    if len(parent.lines) >= _MOST_LINES:
        return [[own[:12], depth, parent.id.own]], depth
    return [*parent.lines, [own[:12], depth]], depth


def _pieces(lines: list[list[Any]], start: int, last: int) -> Iterator[str]:
    ends = [line[1] for line in lines[1:]] + [last + 1]
    for (line, first), end in zip(lines, ends, strict=True):
        for depth in range(max(first, start), end):
            yield f"{line}:{depth}"


def own_piece(response: Response) -> str:
    return f"{response.line}:{response.depth}"


def _read_messages(piece: object, start: int) -> list[Message]:
    try:
        return [load_message(stored, start + n) for n, stored in enumerate(piece)]  # type: ignore[arg-type, var-annotated]
    except (KeyError, TypeError, ValueError) as error:
        raise CheckpointUnreadable("A stored piece of the transcript is damaged.") from error


def _changes(before: Mapping[str, Record], rows: Mapping[str, Record]) -> dict[str, Record | None]:
    changes: dict[str, Record | None] = dict.fromkeys(before.keys() - rows.keys())
    for address, row in rows.items():
        old = before.get(address)
        # A turn that pauses again has its old row back, input and all. `==` takes 1 for True.
        if row is not old and (old is None or dumps(row) != dumps(old)):
            changes[address] = row
    return changes


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self._store, self._ledger = store, Ledger(store)
        self._lines: OrderedDict[tuple[Key, str], _Line] = OrderedDict()
        self._size = 0

    async def base(
        self, turn: Response, parent: Link | None, conversation: StoredConversation | None = None
    ) -> Base:
        """What a turn starts from. `conversation` only saves a read."""
        if parent is None:
            return Base()
        response, deletions = parent.response, parent.deletions
        hidden = await self._ledger.hidden(response, deletions)
        # Another replica may have erased a message that this one still has in its cache.
        gone = [at for at, item in zip(hidden, deletions.items, strict=True) if item.erased]
        if turn.in_conversation:
            # Version 0.1.0 noted only the position of a deleted item, and hid it from every turn.
            conversation = conversation or await self._ledger.conversation(response.key)
            gone += set(conversation.value.hidden if conversation else ()).difference(hidden)
        checkpoint = await self.load(response, [at for at in gone if at is not None], deletions)
        return Base(response, checkpoint, deletions, hidden)

    async def load(
        self, response: Response | None, gone: Sequence[int] = (), as_of: Deletions | None = None
    ) -> Checkpoint:
        """The checkpoint that an ended response names, with the `gone` messages emptied.

        Raises `Outdated` if the conversation's deletions are no longer `as_of` those given, for
        then its pieces may no longer fit the response as it was read.
        """
        if response is None:
            return Checkpoint()
        if response.lost:
            raise CheckpointUnreadable("This response was ended because its state was damaged.")
        line = self._lines.get((response.key, response.line)) or _Line()
        known, snapshot = line.pieces, response.chain[0] if response.chain else response.depth + 1
        lines = await self._ledger.lines(response, min(known, snapshot))
        wanted = [fields.MESSAGES + piece for piece in _pieces(lines, known, response.depth)]
        chain = [fields.JOURNAL + piece for piece in _pieces(lines, snapshot, response.depth)]
        found = await self._read(response, wanted + chain, as_of)
        for number, data in enumerate(found[: len(wanted)], known):
            if number == line.pieces:  # unless another turn has added it meanwhile
                line.messages += _read_messages(unseal_as(list, data), len(line.messages))
                line.pieces += 1
        if len(line.messages) < response.length:
            raise CheckpointUnreadable("The stored transcript is shorter than its response says.")
        self._remember(response, line)

        rows: dict[str, Record] = dict(response.journal or {})
        for data in found[len(wanted) :]:
            apply_changes(rows, unseal_as(dict, data))
        messages = line.messages
        if gone:
            messages = messages[: response.length]
            for at in (at for at in gone if at < response.length):
                messages[at] = emptied(messages[at])
        return assemble(checked(rows), Transcript(messages, response.length))

    async def _read(
        self, response: Response, names: list[str], as_of: Deletions | None
    ) -> list[bytes]:
        if not names:
            return []
        deletions, *found = await self._store.read(response.key, [fields.DELETIONS, *names])
        if as_of is not None:
            check_deletions(as_of, deletions)
        present = [data for data in found if data is not None]
        if len(present) < len(found):
            count = len(found) - len(present)
            raise await self._ledger.missing(response, f"{count} of its pieces are missing.")
        return present

    def pack(self, response: Response, checkpoint: Checkpoint, base: Base) -> dict[str, bytes]:
        """Note the checkpoint in an ending response, and return the fields to write with it."""
        rows, piece, parent = rows_of(checkpoint), own_piece(response), base.parent
        new = checkpoint.transcript[len(base.checkpoint.transcript) :]
        messages = seal([dump_message(message) for message in new])
        put = {fields.MESSAGES + piece: messages}
        response.length, response.held = len(checkpoint.transcript), is_held(rows)
        response.size = (parent.size if parent else 0) + len(messages)
        response.journal = response.chain = None
        whole = len(dumps(rows))
        if whole <= _INLINE_BYTES:
            response.journal = dict(rows)
            return put
        if parent is not None and parent.chain is not None:
            data = seal(_changes(rows_of(base.checkpoint), rows))
            if parent.chain[1] + len(data) <= whole:
                response.chain = [parent.chain[0], parent.chain[1] + len(data), whole]
                return put | {fields.JOURNAL + piece: data}
        response.chain = [response.depth, 0, whole]
        return put | {fields.JOURNAL + piece: seal(rows)}

    def committed(self, response: Response, checkpoint: Checkpoint) -> None:
        """Keep a piece that is now stored, so that the next turn need not read it back."""
        line = self._lines.get((response.key, response.line)) or _Line()
        if not line.pieces and not response.in_conversation:  # there, messages may be emptied
            line.pieces = response.depth
        if line.pieces == response.depth and not response.lost:
            line.messages += checkpoint.transcript[len(line.messages) :]
            line.pieces += 1
            self._remember(response, line)

    def forget(self, key: Key) -> None:
        for name in [name for name in self._lines if name[0] == key]:
            self._size -= self._lines.pop(name).size

    def _remember(self, response: Response, line: _Line) -> None:
        name = response.key, response.line
        if (old := self._lines.pop(name, None)) is not None:
            self._size -= old.size
        # As objects, short messages take a few times what they take stored.
        line.size = max(line.size, response.size + 300 * response.length)
        if line.size > _CACHE_BYTES:
            return  # it would push out all the others, and then itself
        self._lines[name] = line
        self._size += line.size
        while len(self._lines) > _CACHE_LINES or self._size > _CACHE_BYTES:
            self._size -= self._lines.popitem(last=False)[1].size


def at_last_commit(base: Checkpoint, unfinished: Unfinished) -> Checkpoint:
    """The checkpoint of a running turn: its parent's, with all that it has committed since."""
    rows, messages = dict(rows_of(base)), list(base.transcript)
    for commit in unfinished.commits:
        apply_changes(rows, commit.get("journal", {}))
        messages += _read_messages(commit.get("messages", ()), len(messages))
    return assemble(checked(rows), Transcript(messages))


def checkpoint_bytes(response: Response) -> int:
    return response.size + (response.chain[2] if response.chain else 0)
