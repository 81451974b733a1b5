"""A reply as it streams in, whichever API it comes by."""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from rejoinder.engine import Citation, Declined, File, Image, Message, Part, Text, ToolCall, Usage

from . import ModelError, Reply
from .faults import Interrupted

Json = dict[str, Any]

MAX_CHARACTERS = 64_000_000
MAX_CALLS = 1024
FILTERED = "The model's provider withheld this reply."
_THOUGHT_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}


class Stop(Enum):
    FINISHED = auto()
    LENGTH = auto()
    FILTER = auto()


@dataclass(slots=True)
class CallDraft:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    memo: Json = field(default_factory=dict)
    """What the model needs back with this call."""


class Draft:
    """Text is passed to `write` as it comes. A refusal is not, so that it can be sent as one."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self.calls: list[CallDraft] = []
        self.files: list[Image | File] = []
        self.memo: Json = {}
        """What the model needs back with its calls, such as its reasoning."""
        self.usage: Usage | None = None
        self.stop: Stop | None = None
        """Why the model stopped; None until it has."""
        self.ended = False
        """Nothing more is to be read from the stream."""
        self.written = 0
        """Characters passed to `write`."""
        self.unwritten = 0
        """Characters of everything else: reasoning, arguments, files."""
        self.reads = 0
        """How often the stream has shown a sign of life."""
        self._write = write
        self._text = io.StringIO(newline="")  # A list of pieces would take ten times the memory.
        self._paragraphs: list[str] = []
        self._refusal: list[str] = []
        self._opening: _Opening | None = _Opening()
        self._half = ""
        self._citations: list[tuple[str, Citation]] = []

    def add(self, text: str) -> None:
        if self._opening is not None:
            if not (shown := self._opening.read(text)):
                return self.count(text)
            text, self._opening = shown, None
        if not text.isascii() and not (text := self._whole_characters(text)):
            return
        self.written += self._text.write(text)
        self._write(text)

    def _whole_characters(self, text: str) -> str:
        """Some servers split a surrogate pair between two deltas."""
        if self._half:
            text, self._half = mend(self._half + text), ""
        elif "\ud800" <= text[-1] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        return text

    def begin_paragraph(self) -> None:
        """What follows is another message of the same reply, and becomes a part of its own."""
        if self._text.tell():
            self.add("\n\n")
            self._paragraphs.append(self._text.getvalue())
            self._text = io.StringIO(newline="")

    def cite(self, citation: Citation, within: str = "") -> None:
        """Its positions count from the start of `within`, which is a stretch of the text."""
        self._citations.append((_checked(within), citation))
        self.count(repr(citation))

    def _placed_citations(self, text: str) -> tuple[Citation, ...]:
        placed, searched, at = [], "", 0
        for within, each in self._citations:
            if within is not searched:
                searched, at = within, max(text.find(within, at), at)
            start, end = (min(at + max(n, 0), len(text)) for n in (each.start, each.end))
            placed.append(replace(each, start=start, end=max(start, end)))
        return tuple(dict.fromkeys(placed))

    def refuse(self, text: str) -> None:
        self._refusal.append(_checked(text))
        self.count(text)

    def count(self, text: str) -> None:
        self.unwritten += len(text)

    def begin_call(self, id: str = "", name: str = "", arguments: Any = None) -> CallDraft:
        if len(self.calls) == MAX_CALLS:
            raise ModelError(f"it made more than {MAX_CALLS:,} tool calls in one reply")
        self.calls.append(call := CallDraft(id, name))
        self.add_arguments(call, arguments)
        return call

    def add_arguments(self, call: CallDraft, piece: Any) -> None:
        """Arguments are JSON text, but some servers send the object itself."""
        if piece:
            call.arguments.append(piece if isinstance(piece, str) else json.dumps(piece))
            self.count(call.arguments[-1])

    def check_size(self) -> None:
        if self.written + self.unwritten > MAX_CHARACTERS:
            raise ModelError(f"its reply is longer than {MAX_CHARACTERS:,} characters")

    def reply(self, signature: str) -> Reply:
        """The finished reply. Its memos start with `signature`, which says whose they are."""
        if self.stop is None:
            raise Interrupted("it was cut short: the stream ended before the reply did")
        unsent = self._opening.rest() if self._opening else ""
        texts = [*self._paragraphs, self._text.getvalue() + unsent]
        parts: list[Part] = [*(Text(text) for text in texts if text), *self.files]
        if self._citations and parts and isinstance(first := parts[0], Text):
            parts[0] = Text(first.text, self._placed_citations("".join(texts)))
        if self._refusal or (self.stop is Stop.FILTER and not parts):
            parts.append(Declined("".join(self._refusal) or FILTERED))
            return Reply(Message("assistant", parts), self.usage)
        # The calls of a reply that was cut off may be half written, or half of a plan.
        if self.stop is not Stop.FINISHED:
            return Reply(Message("assistant", parts, truncated=True), self.usage)
        for n, call in enumerate(self.calls):
            kept = call.memo if n else self.memo | call.memo
            memo = signature + json.dumps(kept) if kept else ""
            parts.append(ToolCall(call.id, call.name, "".join(call.arguments), memo=memo))
        if not parts:
            raise Interrupted("its reply was empty")
        return Reply(Message("assistant", parts), self.usage)


class _Opening:
    """The start of the text, held back until it is clear that it is not reasoning between tags."""

    def __init__(self) -> None:
        self._held = ""
        self._closing_tag = ""
        self._has_thought = False

    def read(self, text: str) -> str:
        """Nothing while that is unclear, and then all of the answer so far."""
        held = self._held + text
        while True:
            if self._closing_tag:
                _, closed, after = held.partition(self._closing_tag)
                if not closed:
                    self._held = held[-len(self._closing_tag) :]
                    return ""
                held, self._closing_tag, self._has_thought = after, "", True
            start = held.lstrip()
            if tag := next(filter(start.startswith, _THOUGHT_TAGS), None):
                held, self._closing_tag = start.removeprefix(tag), _THOUGHT_TAGS[tag]
            elif any(tag.startswith(start) for tag in _THOUGHT_TAGS):
                self._held = held[-1000:]  # A model can be stuck on blanks.
                return ""
            else:
                return start if self._has_thought else held

    def rest(self) -> str:
        """An answer so short that it ended while it could still have become a tag."""
        return "" if self._closing_tag else self._held.strip()


def _checked(text: object) -> str:
    """Raising now, and not when the reply is put together, lets the reader quote the event."""
    if not isinstance(text, str):
        raise TypeError("That is not text.")
    return text


def mend(text: str) -> str:
    """Join the halves of surrogate pairs, and replace any half that is alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
