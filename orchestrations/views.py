"""Turning the messages that an agent may see into a conversation that a model will accept."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from rejoinder.engine import Message, Part, Text, ToolCall, ToolResult

from .scopes import Scope, ancestors, newest_first

NO_RESULT = (
    "No result yet: this call is awaiting approval or an answer, or it was interrupted. "
    "Do not assume that it took effect. If it completes, its result will follow."
)
GO_ON = "Continue."


@dataclass(slots=True)
class _Entry:
    """A message with the results of its calls, which a window keeps or drops as one."""

    source: Message
    parts: list[Part] = field(default_factory=list)
    calls: list[tuple[ToolCall, ToolResult]] = field(default_factory=list)


def view(
    transcript: Sequence[Message],
    scope: Scope,
    agent: str,
    *,
    history: int | None = None,
    trust_client: bool = True,
) -> list[Message]:
    """The conversation as `agent`, working in `scope`, is shown it."""
    seen = _without_inner_work(newest_first(transcript, scope, scope.address), scope.address)
    if not trust_client:
        seen = map(_distrust, seen)
    entries = (entry for entry in _paired(seen) if entry.parts or entry.calls)
    kept = list(entries) if history is None else _window(entries, history)
    messages = _render(kept[::-1], agent)
    if history is not None and trust_client and not scope.in_tool:
        # Clients put their standing instructions first, where a window would soon lose them.
        standing = takewhile(lambda message: message.role == "system", transcript)
        messages[:0] = [m for m in standing if m.text and m not in messages]
    return messages


def prompting(messages: list[Message]) -> list[Message]:
    """Many servers take a closing assistant message for the start of the reply, or refuse it."""
    if not messages or messages[-1].role in ("assistant", "system"):
        return [*messages, Message("user", GO_ON, author="rejoinder")]
    return messages


def tool_calls(message: Message) -> list[ToolCall]:
    return [part for part in message.content if isinstance(part, ToolCall)]


def _without_inner_work(messages: Iterable[Message], viewer: str) -> Iterator[Message]:
    """Leave out what was said inside a tool: its result stands for all of that."""
    held: list[Message] = []
    callers: set[str] = set()
    around = set(ancestors(viewer))

    def is_outside(message: Message) -> bool:
        return not callers or callers.isdisjoint(ancestors(message.origin))

    for message in messages:
        uses_tools = message.role != "user" and (message.role == "tool" or tool_calls(message))
        if uses_tools and message.origin and message.origin not in around:
            callers.add(message.origin)
        held.append(message)
        # A tool that has not finished is known only by its call, which is further back.
        if message.role == "user":
            yield from filter(is_outside, held)
            held.clear()
    yield from filter(is_outside, held)


def _distrust(message: Message) -> Message:
    if message.origin or message.position < 0:  # A workflow wrote it.
        return message
    if message.role == "system":
        return replace(message, content=())
    parts = (part for part in message.content if not isinstance(part, ToolCall | ToolResult))
    return replace(message, content=tuple(parts))


def _paired(messages: Iterable[Message]) -> Iterator[_Entry]:
    """Newest first, each call with its result. A result with no call is dropped.

    A result that came after the user spoke again takes its call along to where it arrived, so
    that the model meets it as news.
    """
    waiting: dict[tuple[str, str], tuple[ToolResult, _Entry, int]] = {}
    held: list[_Entry] = []
    user_turns = 0
    for message in messages:
        entry = _Entry(message)
        held.append(entry)
        user_turns += message.role == "user"
        for part in message.content:
            if isinstance(part, ToolResult):
                waiting[message.origin, part.call_id] = part, entry, user_turns
            elif isinstance(part, ToolCall):
                none = ToolResult(part.id, NO_RESULT), entry, user_turns
                result, arrived, then = waiting.pop((message.origin, part.id), none)
                (entry if then == user_turns else arrived).calls.append((part, result))
            elif not isinstance(part, Text) or part.text:
                entry.parts.append(part)
        if not waiting:
            yield from held
            held.clear()
    yield from held


def _window(entries: Iterable[_Entry], size: int) -> list[_Entry]:
    """The newest entries that fit, and always the newest of all and the user's last message."""
    kept: list[_Entry] = []
    asked = False
    for entry in entries:
        size -= 1 + len(entry.calls)
        asking = entry.source.role == "user"
        if size >= 0 or not kept or (asking and not asked):
            kept.append(entry)
        asked |= asking
        if size <= 0 and asked:
            break
    return kept


def _render(entries: list[_Entry], agent: str) -> list[Message]:
    messages: list[Message] = []
    ids: set[str] = set()
    roles = [entry.source.role for entry in entries]
    last_user = max((n for n, role in enumerate(roles) if role == "user"), default=-1)
    for n, entry in enumerate(entries):
        source = entry.source
        if entry.calls:
            calls, results = [], []
            for call, result in entry.calls:
                # Some models number their calls afresh in each reply.
                unique = call.id if call.id not in ids else f"{call.id}_{len(ids)}"
                ids.add(unique)
                calls.append(replace(call, id=unique))
                results.append(Message("tool", [replace(result, call_id=unique)], source.author))
            messages += [Message("assistant", [*entry.parts, *calls], source.author), *results]
        elif _is_colleagues(source, agent) and not (source.said and n < last_user):
            # What the user was told earlier is the team's one voice. The rest is a colleague's
            # contribution, which the model should answer and not take for its own words.
            messages.append(Message("user", [f"[{source.author}] ", *entry.parts], source.author))
        elif source.role != "tool":
            whole = len(entry.parts) == len(source.content)
            messages.append(source if whole else Message(source.role, entry.parts, source.author))
    return messages


def _is_colleagues(message: Message, agent: str) -> bool:
    return message.role == "assistant" and message.author not in (None, agent)
