"""The calls that put something in front of the client or into the transcript."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..errors import UsageError
from ..journal.tree import Entry
from ..values.growing import GrowingText
from ..values.messages import Declined, File, Image, Message, split_citations
from .events import DeltaEvent, MessageEvent, NoteEvent
from .frames import Frame, Scope, begin
from .steps import Step


class Speech:
    """One message on its way out, piece by piece."""

    __slots__ = ("address", "author", "frame", "pieces", "quiet")

    def __init__(self, frame: Frame, address: str, quiet: bool, author: str | None = None) -> None:
        self.frame, self.address, self.quiet = frame, address, quiet or frame.quiet
        self.author = author or frame.workflow.name
        self.pieces = GrowingText()

    def write(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"A message is made of text, not of {type(text).__name__}.")
        if text:
            self.pieces.add(text)
            frame = self.frame
            if emit := frame.run.emit:
                emit(DeltaEvent(frame.path, self.address, text, self.author, self.quiet))

    def end(self, message: Message, *, even_if_empty: bool) -> Message:
        """Finish with the whole message, and return it as it stands in the transcript."""
        frame, run = self.frame, self.frame.run
        message, citations = split_citations(message)
        written, text = "".join(self.pieces), message.text if message.role == "assistant" else ""
        if not text.startswith(written):
            raise UsageError("The message that a step returns must begin with what it wrote.")
        self.pieces = GrowingText()
        heard = bool(text) or even_if_empty or message.truncated or _has_files(message)
        said, author = heard and not self.quiet, message.author or self.author
        if run.transcript.has(message):
            placed = replace(message, said=said)
        else:
            placed = run.transcript.add(message, author, said, frame.entry.address)
        if heard and run.emit:
            if rest := text[len(written) :]:
                declined = not written and any(type(part) is Declined for part in message.content)
                run.emit(DeltaEvent(frame.path, self.address, rest, author, self.quiet, declined))
            run.emit(
                MessageEvent(frame.path, self.address, placed, author, self.quiet, False, citations)
            )
        return placed

    def cut_off(self, *, retried: bool) -> None:
        frame, name = self.frame, self.author
        if self.pieces and frame.run.emit:
            frame.run.emit(MessageEvent(frame.path, self.address, None, name, self.quiet, retried))
        self.pieces = GrowingText()

    def keep_heard(self) -> None:
        """The user stopped it. Their next message may well refer to what they have read of it."""
        frame = self.frame
        if self.pieces and not self.quiet:
            heard = Message("assistant", "".join(self.pieces), truncated=True)
            frame.run.transcript.add(heard, self.author, True, frame.entry.address)


def _has_files(message: Message) -> bool:
    return message.role == "assistant" and any(type(p) in (Image, File) for p in message.content)


def _keep(speech: Speech, message: Message, *, even_if_empty: bool) -> Any:
    placed = speech.end(message, even_if_empty=even_if_empty)
    if placed.said:
        speech.frame.run.outputs.append(placed.text)
    return speech.frame.encode(placed, f"a message of {speech.frame.path}")


class Produce(Step):
    """A step that streams a message, which joins the transcript in the step's own commit."""

    quiet = False
    author: str | None = None

    @cached_property
    def speech(self) -> Speech:
        return Speech(self.scope.frame, self.address, self.quiet, self.author)

    def is_async(self) -> bool:
        return True

    async def attempt(self) -> Message:
        try:
            message = await self.bound(self.speech.write)()
        except asyncio.CancelledError:
            if self.scope.frame.run.is_cancelled:
                self.speech.keep_heard()
            raise
        if not isinstance(message, Message):
            raise TypeError(
                f"Step {self.name} must return a Message, not {type(message).__name__}."
            )
        return message

    def keep(self, result: Message) -> Any:
        return _keep(self.speech, result, even_if_empty=self.kind == "say")

    def give_up(self, *, retried: bool) -> None:
        self.speech.cut_off(retried=retried)


class SayStream(Produce):
    """Iterating is an effect, most often a model's, so it is treated as a step is."""

    kind = "say"

    def __init__(self, scope: Scope, pieces: AsyncIterable[str]) -> None:
        super().__init__(scope, scope.claim(), self._relay, (), name="")
        self.pieces = pieces

    async def _relay(self, write: Callable[[str], None]) -> Message:
        scheduler = self.scope.frame.run.scheduler
        try:
            async for piece in self.pieces:
                write(piece)
                if scheduler.should_yield():
                    await asyncio.sleep(0)
        finally:
            if close := getattr(self.pieces, "aclose", None):
                await close()
        return Message("assistant", "".join(self.speech.pieces))


async def say(scope: Scope, key: str, entry: Entry | None, message: Message) -> Message:
    await begin(scope, entry)
    if entry is None:
        speech = Speech(scope.frame, scope.address(key), quiet=False)
        entry = scope.record(key, "say", result=_keep(speech, message, even_if_empty=True))
    said: Message = scope.frame.decode(entry.record.get("result"))
    return said


async def append(scope: Scope, key: str, entry: Entry | None, message: Message) -> Message:
    await begin(scope, entry)
    frame = scope.frame
    if entry is None:
        if not frame.run.transcript.has(message):
            message = frame.run.transcript.add(message, message.author, False, frame.entry.address)
        entry = scope.record(key, "append", result=frame.encode(message, "a message"))
    placed: Message = frame.decode(entry.record.get("result"))
    return placed


async def note(scope: Scope, key: str, entry: Entry | None, text: str) -> None:
    await begin(scope, entry)
    if entry is None:
        scope.record(key, "note")
        if emit := scope.frame.run.emit:
            emit(NoteEvent(scope.frame.path, scope.address(key), text))


def as_reply(content: str | Message) -> Message:
    if isinstance(content, str):
        return Message("assistant", content)
    return content if content.role == "assistant" else Message("assistant", content.text)
