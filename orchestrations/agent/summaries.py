"""How a summary of older messages is stored, and who may use it.

A summary is a round of the agent's loop like any other: a call of a built-in tool, whose
arguments say what it covers and whose result is its text. So it is recorded once, needs no kind of
record of its own, and the transcript loses nothing. Views show the text, and never the round.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from rejoinder.engine import Message, ToolCall, ToolResult, Transcript

ID_PREFIX = "compact_"
"""Marks the call. A model's own calls are never left with such an id."""


@dataclass(frozen=True, slots=True)
class Coverage:
    """A summary stands for the messages before position `cut`, except those that stay."""

    cut: int
    opening: Sequence[int]
    """The client's opening system messages and the first question, which are shown before it."""
    kept: Sequence[int]
    """The present question and the open calls, which are shown after it."""
    tokens: int
    """The size of prompt that it was made to fit."""
    shared: bool
    """Its writer saw every message before the cut, so it serves other agents and later turns."""
    trusted: bool
    """Its writer saw the client's system messages and tool outputs."""
    deleted: int
    """How many messages before the cut had been deleted. One more, and it may quote that one."""

    def as_call(self) -> ToolCall:
        return ToolCall(ID_PREFIX + secrets.token_hex(8), "compact", json.dumps(asdict(self)))

    @classmethod
    def of(cls, call: ToolCall) -> Coverage:
        return cls(**json.loads(call.arguments))

    def covers(self, position: int) -> bool:
        return 0 <= position < self.cut and position not in (*self.opening, *self.kept)


@dataclass(frozen=True, slots=True)
class Summary:
    coverage: Coverage
    text: str

    def as_message(self) -> Message:
        return Message("user", f"[Summary of the earlier conversation]\n{self.text}", "rejoinder")


def summary_part(message: Message) -> ToolCall | ToolResult | None:
    """The call or the result, if this is a message of such a round. A client's has no origin."""
    if message.role != "user" and message.origin and len(message.content) == 1:
        part = message.content[0]
        if type(part) is ToolCall and part.id.startswith(ID_PREFIX):
            return part
        if type(part) is ToolResult and part.call_id.startswith(ID_PREFIX):
            return part
    return None


def deleted_before(transcript: Transcript, cut: int) -> int:
    return sum(position < cut for position in transcript.deleted)
