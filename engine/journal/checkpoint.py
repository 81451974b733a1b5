"""A checkpoint: the journal and the transcript of a run that is not running."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..codec import seal, unseal
from ..errors import CheckpointUnreadable, clip
from ..values.messages import Transcript, dump_message, load_message
from .records import checked
from .tree import Record, is_open, turn_of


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


def open_requests(checkpoint: Checkpoint) -> dict[str, tuple[str, str]]:
    """By id, each request that has no outcome yet, with the key and the status of its turn."""
    rows = checkpoint._rows
    turns = {row["id"]: turn_of(address) for address, row in rows.items() if is_open(row)}
    return {id: (turn, rows[turn]["status"]) for id, turn in turns.items()}


def broken_turns(checkpoint: Checkpoint) -> list[str]:
    """The keys of the turns that failed or were cancelled, oldest first."""
    rows = checkpoint._rows.items()
    return sorted((key for key, row in rows if row.get("status") == "broken"), key=int)


def break_running(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with its running turns marked broken, for a run whose code cannot go on."""
    rows = {
        address: row | {"status": "broken"} if row.get("status") == "running" else row
        for address, row in checkpoint._rows.items()
    }
    return assemble(rows, checkpoint.transcript)
