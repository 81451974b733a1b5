"""What a host must know of a journal before it erases the text of a deleted message.

A turn's code sees as hidden only the messages that were deleted before it began, and its record
has their number. A message deleted later must therefore stay stored for as long as that turn could
read it in a replay. See `Environment.hide` for the rule.
"""

from __future__ import annotations

from ..codec import Json, refers_to
from .checkpoint import Checkpoint, rows_of
from .tree import Record, turn_of

_VALUES = ("input", "result", "error", "request", "answer", "found", "value")


def turn_values(record: Record) -> tuple[str, ...]:
    """The names of a record's fields that hold values of a turn. `ctx.state` outlives turns."""
    if record["kind"] == "value" and "depth" not in record and "node" not in record:
        return ()
    return tuple(name for name in _VALUES if name in record)


def replays(checkpoint: Checkpoint, position: int, number: int) -> bool:
    """Whether a replay could read the message at `position`, or an exact copy of its text.

    `number` is the index of its deletion. Turns that began after that see it emptied anyway.
    """
    rows, transcript = rows_of(checkpoint), checkpoint.transcript
    text = transcript[position].text if position < len(transcript) else ""
    earlier = {
        key for key, row in rows.items() if row["kind"] == "turn" and row.get("hidden", 0) <= number
    }
    for address, row in rows.items():
        if turn_of(address) not in earlier:
            continue
        if row["kind"] == "read" and row["name"] == "transcript" and row["found"][0] > position:
            return True
        values = [row[name] for name in turn_values(row)]
        if refers_to(values, (position,)) or (text and _has_text(values, text)):
            return True
    return False


def _has_text(values: list[Json], text: str) -> bool:
    todo = list(values)
    for each in todo:
        if type(each) is list:
            todo += each
        elif type(each) is dict:
            todo += each.values()
        elif each == text:
            return True
    return False
