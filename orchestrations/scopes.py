"""Which messages of the one transcript an agent may see, given where it was called from.

A pattern, or an agent calling a tool, opens a scope around the workflows that it calls. Scopes
travel in a context variable, so they reach agents at any depth, even through workflows that know
nothing of them. They are not stored: a replay opens them again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain, takewhile

from rejoinder.engine import Context, Message, Transcript, UsageError, step_key

PRIVATE = "rejoinder.handoff"
"""The author of what a pattern passes to itself when it restarts. No agent sees it."""

_current: ContextVar[Scope | None] = ContextVar("rejoinder.scope", default=None)


@dataclass(frozen=True, slots=True)
class Scope:
    outer: Scope | None
    address: str
    """The call that opened it. What that call and its descendants add from `start` on is seen."""
    start: int
    past: int | None
    """How much of the transcript before `start` is seen, through `outer`. None is nothing."""
    given: Sequence[Message]
    """Seen whatever else is, whether or not they are in the transcript."""
    apart: bool
    """The calls made in it do not see each other."""
    in_tool: bool
    by_agent: bool
    """An agent opened it, around a tool."""
    host: str | None
    """The key of the step that started its run, if another run's step did."""

    @property
    def in_pattern(self) -> bool:
        """Whether the call that opened it was made by a pattern, with no workflow in between."""
        outer, parent = self.outer, self.address.rpartition("/")[0]
        return bool(outer and not outer.by_agent and outer.address == parent)

    def _admits(self, message: Message, viewer: str) -> bool:
        own = _child(self.address, viewer) if self.apart else self.address
        if within(message.origin, own):
            return True
        # The conversation may have gone on, in another turn, while this one was waiting.
        return self._hears_other_turns() and not within(message.origin, _child("", viewer))

    def _inherits(self, message: Message) -> bool:
        """Whether a scope around this one was given the same input, and so shows it already."""
        if self.past is None or self.outer is None:
            return False
        return message in self.outer.given or self.outer._inherits(message)

    def _hears_other_turns(self) -> bool:
        return self.past is not None and (self.outer is None or self.outer._hears_other_turns())


@contextmanager
def scope(
    ctx: Context,
    given: Sequence[Message] = (),
    *,
    past: bool | int = True,
    apart: bool = False,
    tool: bool = False,
) -> Iterator[Scope]:
    """Open a scope. `past` is all of the conversation so far, none of it, or its first messages."""
    outer, start, host = _current.get(), len(ctx.transcript), _host()
    if outer is not None and outer.host != host:
        outer = None  # It belongs to another run, one of whose steps started this one.
    seen = start if past is True else None if past is False else past
    in_tool = tool or (outer is not None and outer.in_tool)
    opened = Scope(outer, ctx.address, start, seen, given, apart, in_tool, tool, host)
    token = _current.set(opened)
    try:
        yield opened
    finally:
        _current.reset(token)


def current() -> Scope:
    """The innermost scope, for the steps of whatever opened it."""
    opened = _current.get()
    assert opened is not None
    return opened


def _host() -> str | None:
    try:
        return step_key()
    except UsageError:
        return None


def within(origin: str, address: str) -> bool:
    """Whether `origin` is the call at `address`, or one of its descendants."""
    return origin.startswith(address) and origin[len(address) : len(address) + 1] in ("", "/")


def ancestors(address: str) -> Iterator[str]:
    while address := address.rpartition("/")[0]:
        yield address


def _child(parent: str, descendant: str) -> str:
    end = descendant.find("/", len(parent) + 1)
    return descendant if end < 0 else descendant[:end]


def newest_first(transcript: Transcript, inner: Scope, viewer: str) -> Iterator[Message]:
    """What the call at `viewer` sees. It is lazy, so reading the end of it costs only that end."""

    def placed(message: Message) -> bool:
        """If so, the transcript's copy is shown, which is emptied once the message is deleted."""
        at = message.position
        return 0 <= at < len(transcript) and (transcript.has(message) or transcript[at] == message)

    def walk(scope: Scope | None, end: int, given: frozenset[int]) -> Iterator[Message]:
        if scope is None:
            return map(transcript.__getitem__, reversed(range(end)))
        given |= {message.position for message in scope.given if placed(message)}
        since = (
            transcript[n]
            for n in reversed(range(scope.start, end))
            if n in given or scope._admits(transcript[n], viewer)
        )
        loose = [message for message in scope.given if not placed(message)]
        earlier: Iterator[Message]
        hidden = sorted((n for n in given if (scope.past or 0) <= n < scope.start), reverse=True)
        earlier = (transcript[n] for n in hidden)
        if scope.past is not None:
            earlier = chain(earlier, walk(scope.outer, scope.past, given))
            loose = [m for m in loose if not (m.author == PRIVATE or scope._inherits(m))]
        return chain(since, _after(earlier, loose) if loose else earlier)

    return walk(inner, len(transcript), frozenset())


def unseen(ctx: Context, given: Sequence[Message]) -> list[Message]:
    """The input that agents here would see only by being given it."""
    with scope(ctx, given) as here:
        seen = newest_first(ctx.transcript, here, here.address)
        loose = list(takewhile(lambda message: message.position < 0, seen))
    return [message for message in given if any(message is other for other in loose)]


def _after(earlier: Iterator[Message], loose: list[Message]) -> Iterator[Message]:
    """Put input that is not in the transcript after `earlier`, unless it repeats what ends that.

    A workflow that takes `str` and passes it on to an agent hands over a copy of the user's words.
    """
    recent: list[Message] = []
    asked: list[Message] = []
    for message in earlier:
        recent.append(message)
        if message.role == "user":
            asked.insert(0, message)
        elif asked:
            break
    spoken = [message for message in recent if message.text]  # A handoff's call has no text.
    known = {_words([message]) for message in spoken[:1] + asked} | {_words(asked)}
    for message in reversed(loose):
        copied = message == Message(message.role, message.text) and _words([message]) in known
        if not copied and message not in recent:
            yield message
    yield from recent
    yield from earlier


def _words(messages: list[Message]) -> tuple[str, ...]:
    return tuple(word for message in messages for word in message.text.split())
