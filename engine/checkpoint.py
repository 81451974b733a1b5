"""A run at rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .codec import seal, unseal
from .errors import CheckpointUnreadable, clip
from .journal import Record
from .messages import Transcript, dump_message, load_message

_NAMED: dict[str, type] = {"name": str, "print": str}
_FIELDS: dict[str, dict[str, type]] = {
    "turns": {"count": int},
    "input": {"seed": str, "caller": dict, "history": list, "messages": list},
    "turn": {"name": str, "version": int, "caller": dict, "status": str, "input": object},
    "call": {**_NAMED, "version": int},
    "node": {"name": str, "version": int, "input": object, "lane": str, "depth": int},
    "join": {"name": str, "lane": str, "expects": list, "firings": dict},
    "step": _NAMED,
    "say": _NAMED,
    "note": _NAMED,
    "append": _NAMED,
    "read": _NAMED,
    "write": _NAMED,
    "ask": {**_NAMED, "id": str, "path": str, "at": float},
    "value": {"value": object},
}


class Checkpoint:
    """Everything that a run needs in order to go on. It never changes."""

    __slots__ = ("_rows", "_transcript")

    def __init__(self) -> None:
        """The checkpoint of a conversation that has not begun."""
        self._rows: Mapping[str, Record] = {}
        self._transcript = Transcript()

    @property
    def transcript(self) -> Transcript:
        return self._transcript

    def dumps(self) -> bytes:
        journal = dict(sorted(self._rows.items()))
        return seal({"journal": journal, "transcript": [dump_message(m) for m in self._transcript]})

    @classmethod
    def loads(cls, data: bytes) -> Checkpoint:
        """Read what `dumps` wrote, or raise `CheckpointUnreadable`."""
        tree: Any = unseal(data)
        try:
            rows, stored = tree["journal"], tree["transcript"]
            messages = [load_message(message, n) for n, message in enumerate(stored)]
        except (KeyError, TypeError, ValueError) as error:
            raise CheckpointUnreadable(f"These bytes hold no checkpoint: {clip(error)}.") from error
        return assemble(checked(rows), Transcript(messages))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Checkpoint):
            return NotImplemented
        return self._rows == other._rows and self._transcript == other._transcript

    def __repr__(self) -> str:
        return f"<Checkpoint: {len(self._rows)} records, {len(self._transcript)} messages>"


def assemble(rows: Mapping[str, Record], transcript: Transcript) -> Checkpoint:
    """A checkpoint from its two parts, which a host stores apart."""
    checkpoint = Checkpoint()
    checkpoint._rows, checkpoint._transcript = rows, transcript
    return checkpoint


def rows_of(checkpoint: Checkpoint) -> Mapping[str, Record]:
    return checkpoint._rows


def is_held(rows: Mapping[str, Record]) -> bool:
    """Whether a once-only request has been asked by a turn that has not yet returned."""
    return any("held" in record for record in rows.values())


def checked(rows: Any) -> dict[str, Record]:
    """Stored rows, once they are known to form a tree of records that this release knows."""
    if not isinstance(rows, dict):
        raise CheckpointUnreadable("The checkpoint's journal is not a map of records.")
    for address, record in rows.items():
        kind = record.get("kind") if isinstance(record, dict) else None
        if not isinstance(kind, str) or kind not in _FIELDS or not address:
            raise CheckpointUnreadable(f"The record at {clip(address)} is of no known kind.")
        for name, expected in _FIELDS[kind].items():
            if name not in record or not isinstance(record[name], expected):
                raise CheckpointUnreadable(f"The {kind} at {clip(address)} has no valid {name}.")
        above, slash, _ = address.rpartition("/")
        if slash and above not in rows:
            raise CheckpointUnreadable(f"The record at {clip(address)} has lost its parent.")
    return rows
