"""Messages, their parts, and the append-only transcript that holds each of them once.

The journal refers to a message by its position, so no message ever moves or leaves. One that a user
has deleted is *hidden*: a view shows an emptied message in its place (`RedactedTranscript`).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain, islice
from typing import Any, Literal, overload

Role = Literal["user", "assistant", "system", "tool"]


@dataclass(frozen=True, slots=True)
class Citation:
    """The source of `message.text[start:end]`: a web page, or a file at the model's provider."""

    start: int
    end: int
    title: str = ""
    url: str | None = None
    file_id: str | None = None


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    citations: tuple[Citation, ...] = field(default=(), compare=False, repr=False)
    """They reach the client when the text is said. The transcript does not keep them."""


@dataclass(frozen=True, slots=True)
class Declined:
    """A model's refusal to answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Image:
    """An image, by web or `data:` URL or by a provider's file id."""

    url: str | None = None
    file_id: str | None = None
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class File:
    """A file, inline (`data`), by URL or by a provider's file id."""

    data: str | None = None
    url: str | None = None
    file_id: str | None = None
    filename: str | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, exactly as the model wrote it."""
    client: bool = False
    """The client declared this tool, and runs it."""
    memo: str = field(default="", repr=False)
    """What the model needs back with this call, such as its encrypted reasoning. Opaque."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    output: str
    error: bool = False


Part = Text | Declined | Image | File | ToolCall | ToolResult

# These names are stored.
_PARTS: dict[str, type[Part]] = {
    "declined": Declined,
    "image": Image,
    "file": File,
    "tool_call": ToolCall,
    "tool_result": ToolResult,
}
_PART_NAMES = {kind: name for name, kind in _PARTS.items()}
_PART_DEFAULTS = {kind: [(f.name, f.default) for f in fields(kind)] for kind in _PART_NAMES}
_WORDS = (Text, Declined)
_ROLES = ("user", "assistant", "system", "tool")


@dataclass(frozen=True, slots=True, init=False)
class Message:
    """One entry of a transcript. `Message("user", "Hello")` makes a plain one."""

    role: Role
    content: tuple[Part, ...]
    author: str | None
    """The workflow or agent that wrote it; None for whatever came from the client."""
    truncated: bool
    """A token limit cut it short."""
    said: bool = field(compare=False, repr=False)
    """It reached the client as part of an answer, rather than as a note or not at all."""
    origin: str = field(compare=False, repr=False)
    """The `ctx.address` of the call that added it to the transcript; empty for a turn's input."""
    position: int = field(compare=False, repr=False)
    """Its index in the transcript, or -1."""

    def __init__(
        self,
        role: Role,
        content: str | Iterable[Part | str],
        author: str | None = None,
        truncated: bool = False,
        said: bool = False,
        origin: str = "",
        position: int = -1,
    ) -> None:
        if role not in _ROLES:
            raise ValueError(f"A message's role is one of {', '.join(_ROLES)}, not {role!r}.")
        put = object.__setattr__
        put(self, "role", role)
        put(self, "content", (Text(content),) if isinstance(content, str) else _parts(content))
        put(self, "author", author)
        put(self, "truncated", truncated)
        put(self, "said", said)
        put(self, "origin", origin)
        put(self, "position", position)

    def __str__(self) -> str:
        return self.text

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.content if isinstance(part, _WORDS)])


def _parts(content: Iterable[Part | str]) -> tuple[Part, ...]:
    parts: list[Part] = []
    for part in content:
        if isinstance(part, Part):
            parts.append(part)
        elif isinstance(part, str):
            parts.append(Text(part))
        else:
            raise TypeError(f"A message holds text and content parts, not {type(part).__name__}.")
    return tuple(parts)


def split_citations(message: Message) -> tuple[Message, tuple[Citation, ...]]:
    """A message as it would come back from the store, and the citations that it would lose."""
    found = tuple(each for part in message.content if type(part) is Text for each in part.citations)
    if not found:
        return message, found
    bare = (Text(part.text) if type(part) is Text else part for part in message.content)
    return replace(message, content=tuple(bare)), found


def emptied(message: Message) -> Message:
    """What is left of a deleted message. An agent's tool calls stay: results refer to them."""
    calls = [part for part in message.content if isinstance(part, ToolCall) and not part.client]
    return replace(message, content=tuple(calls), truncated=False)


def dump_message(message: Message) -> dict[str, Any]:
    """The stored form, which leaves out whatever has its default."""
    data: dict[str, Any] = {
        "role": message.role,
        "content": [part.text if type(part) is Text else _dump(part) for part in message.content],
    }
    if message.author:
        data["author"] = message.author
    if message.truncated:
        data["truncated"] = message.truncated
    if message.said:
        data["said"] = message.said
    if message.origin:
        data["origin"] = message.origin
    return data


def _dump(part: Part) -> dict[str, Any]:
    data = {"type": _PART_NAMES[type(part)]}
    for name, default in _PART_DEFAULTS[type(part)]:
        if (value := getattr(part, name)) != default:
            data[name] = value
    return data


def load_message(data: dict[str, Any], position: int = -1) -> Message:
    """The inverse of `dump_message`. Bad data raises KeyError, TypeError or ValueError."""
    content = [
        Text(part)
        if isinstance(part, str)
        else _PARTS[part["type"]](**{k: v for k, v in part.items() if k != "type"})
        for part in data["content"]
    ]
    return Message(**{**data, "content": content, "position": position})


class Transcript(Sequence[Message]):
    """The first `length` messages of a conversation, as a view that costs nothing to make.

    It reads two lists, both of which may grow behind it: `shared`, of which it takes the first
    `split`, and `own`, for the rest. Many runs can so build on one history without copying it.
    """

    __slots__ = ("_length", "_own", "_shared", "_split")

    def __init__(self, shared: Sequence[Message] = (), length: int | None = None) -> None:
        self._shared = shared
        self._split = self._length = len(shared) if length is None else length
        self._own: list[Message] = []

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return [self[n] for n in range(*index.indices(self._length))]
        at = index + self._length if index < 0 else index
        if not 0 <= at < self._length:
            raise IndexError(f"The transcript has {self._length} messages; there is no [{index}].")
        return self._shared[at] if at < self._split else self._own[at - self._split]

    def __iter__(self) -> Iterator[Message]:
        return islice(chain(islice(self._shared, self._split), self._own), self._length)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transcript | list) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<Transcript of {self._length} messages>"

    @property
    def deleted(self) -> frozenset[int]:
        """The positions of the messages that this view shows emptied."""
        return frozenset()

    def holds(self, message: Message) -> bool:
        """Whether this very message is here, so that its position can stand for it."""
        return 0 <= message.position < self._length and self[message.position] is message

    def has(self, message: Message) -> bool:
        """Whether it is here, or is what `ctx.say` made of one that is: the same but for `said`."""
        if not 0 <= message.position < self._length:
            return False
        own = self[message.position]
        return own is message or (own == message and own.origin == message.origin)

    def starts_with(self, view: Transcript) -> bool:
        return len(view) == 0 or self.holds(view[-1])

    def upto(self, length: int) -> Transcript:
        view = Transcript(self._shared, self._split)
        view._own, view._length = self._own, length
        return view


class OpenTranscript(Transcript):
    """The transcript of a run in progress: the only one that grows."""

    __slots__ = ("_emptied",)

    def __init__(self, earlier: Transcript) -> None:
        super().__init__(earlier._shared, min(earlier._split, len(earlier)))
        if len(earlier) > self._split:
            self._own = earlier._own
        self._length = len(earlier)
        self._emptied: dict[int, Message] = {}
        """By position, the one emptied message that all of its views show."""

    def holds(self, message: Message) -> bool:
        return super().holds(message) or self._emptied.get(message.position) is message

    def has(self, message: Message) -> bool:
        """An emptied message counts as the original, so that both are stored as one position."""
        if super().has(message):
            return True
        own = self._emptied.get(message.position)
        return own is not None and own == message and own.origin == message.origin

    def hiding(self, positions: frozenset[int]) -> Transcript:
        """The transcript with the messages at these positions emptied."""
        return RedactedTranscript(self, positions, self._length) if positions else self

    def emptied_at(self, position: int) -> Message:
        if position not in self._emptied:
            self._emptied[position] = emptied(self[position])
        return self._emptied[position]

    def add(self, message: Message, author: str | None, said: bool, origin: str) -> Message:
        """Append a message, and return the copy that now stands in the transcript."""
        role, content, truncated = message.role, message.content, message.truncated
        placed = Message(role, content, author, truncated, said, origin, self._length)
        # Runs from one checkpoint share a list. The first to go on extends it, and the rest copy.
        index = self._length - self._split
        if len(self._own) == index:
            self._own.append(placed)
        if self._own[index] is not placed:
            self._own = [*self._own[:index], placed]
        self._length += 1
        return placed


class RedactedTranscript(Transcript):
    """A view of a run's transcript in which some messages are emptied."""

    __slots__ = ("_hidden", "_whole")

    def __init__(self, whole: OpenTranscript, hidden: frozenset[int], length: int) -> None:
        super().__init__(whole, length)
        self._whole, self._hidden = whole, hidden

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        found = super().__getitem__(index)
        if isinstance(index, slice) or (at := index % self._length) not in self._hidden:
            return found
        return self._whole.emptied_at(at)

    def __iter__(self) -> Iterator[Message]:
        for at, message in enumerate(islice(self._whole, self._length)):
            yield self._whole.emptied_at(at) if at in self._hidden else message

    @property
    def deleted(self) -> frozenset[int]:
        return self._hidden

    def has(self, message: Message) -> bool:
        return message.position < self._length and self._whole.has(message)

    def upto(self, length: int) -> Transcript:
        return RedactedTranscript(self._whole, self._hidden, length)
