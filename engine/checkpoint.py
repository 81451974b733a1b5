"""A run at rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .codec import seal, unseal
from .errors import CheckpointUnreadable, clip
from .journal import Record
from .messages import Transcript, dump_message, load_message
from .records import checked

__all__ = ["Checkpoint", "assemble", "checked", "is_held", "rows_of"]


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
