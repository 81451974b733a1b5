"""Turning the messages that an agent may see into a conversation that a model will accept.

With no window, every message passes through every stage here on every model call. So each stage
lets a message of plain text through with a test or two, and builds nothing for it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from rejoinder.engine import File, Image, Message, Part, Text, ToolCall, ToolResult, Transcript

from ..parts import attachments, tool_calls
from ..scopes import Scope, ancestors, newest_first
from .summaries import Coverage, Summary, deleted_before, summary_part

NO_RESULT = (
    "No result yet: this call is awaiting approval or an answer, or it was interrupted. "
    "Do not assume that it took effect. If it completes, its result will follow."
)
GO_ON = "Continue."

_Call = tuple[ToolCall, ToolResult, Sequence[Image | File]]
_Entry = tuple[Message, Sequence[Part], Sequence[_Call]]
"""A message, its other parts, and its calls with their results. A window keeps it whole."""


class View:
    """The conversation as `agent`, working in `scope`, is shown it."""

    def __init__(
        self,
        transcript: Transcript,
        scope: Scope,
        agent: str,
        *,
        history: int | None = None,
        trust_client: bool = True,
    ) -> None:
        self.transcript, self.scope, self.trust_client = transcript, scope, trust_client
        self.shares = history is None
        """Whether it may share summaries with other calls, which one with a window cannot."""
        self.summary: Summary | None = None
        self.sources: list[Message] = []
        """The messages that the entries are made from, oldest first."""
        self._agent, self._history = agent, history
        seen = _without_inner_work(newest_first(transcript, scope, scope.address), scope.address)
        entries = _paired(self._noted(self._unsummarised(seen)))
        self.entries = (list(entries) if history is None else _window(entries, history))[::-1]
        self.sources.reverse()

    def messages(self) -> list[Message]:
        entries = self.entries
        if self.summary is not None:
            before, note = (-1, *self.summary.coverage.opening), self.summary.as_message()
            at = len(list(takewhile(lambda entry: entry[0].position in before, entries)))
            entries = [*entries[:at], (note, note.content, ()), *entries[at:]]
        messages = _render(entries, self._agent)
        if self._history is not None and self.trust_client and not self.scope.in_tool:
            # Clients put their standing instructions first, where a window would soon lose them.
            standing = takewhile(lambda message: message.role == "system", self.transcript)
            messages[:0] = [m for m in standing if m.text and m not in messages]
        return messages

    def _noted(self, messages: Iterable[Message]) -> Iterator[Message]:
        for message in messages if self.trust_client else map(_distrust, messages):
            self.sources.append(message)
            yield message

    def _unsummarised(self, messages: Iterator[Message]) -> Iterator[Message]:
        """Find the newest summary that is of use here, and leave out what it stands for."""
        texts: dict[str, str] = {}
        for message in messages:
            if message.truncated and message.said and message.origin == self.scope.address:
                continue  # This call was cancelled as it spoke, and now says it all afresh.
            if (part := summary_part(message)) is None:
                yield message
            elif isinstance(part, ToolResult):
                if not part.error:
                    texts[part.call_id] = part.output
            elif part.id in texts and self._can_use(coverage := Coverage.of(part), message):
                self.summary = Summary(coverage, texts[part.id])
                yield from self._uncovered(messages, coverage, message.origin)
                return

    def _can_use(self, coverage: Coverage, call: Message) -> bool:
        return (
            (call.origin == self.scope.address or (coverage.shared and self.shares))
            and coverage.trusted == self.trust_client
            and coverage.deleted == deleted_before(self.transcript, coverage.cut)
        )

    def _uncovered(
        self, messages: Iterator[Message], coverage: Coverage, writer: str
    ) -> Iterator[Message]:
        """It reads no further back than the cut, or than the start of this call if that is older.

        A call that waited while another turn wrote the summary still needs its own work.
        """
        here, oldest = self.scope.address, min(coverage.cut, self.scope.start)
        for message in takewhile(lambda message: not 0 <= message.position < oldest, messages):
            is_needed = not coverage.covers(message.position) or message.origin == here != writer
            if is_needed and summary_part(message) is None:
                yield message
        staying = sorted((*coverage.opening, *coverage.kept), reverse=True)
        yield from (self.transcript[at] for at in staying if at < oldest)


def prompting(messages: list[Message]) -> list[Message]:
    """Many servers take a closing assistant message for the start of the reply, or refuse it."""
    if not messages or messages[-1].role in ("assistant", "system"):
        return [*messages, Message("user", GO_ON, author="rejoinder")]
    return messages


def _is_plain(message: Message) -> bool:
    content = message.content
    return len(content) == 1 and type(part := content[0]) is Text and part.text != ""


def _uses_tools(message: Message) -> bool:
    return message.role == "tool" or (not _is_plain(message) and bool(tool_calls(message)))


def _without_inner_work(messages: Iterable[Message], viewer: str) -> Iterator[Message]:
    """Leave out what was said inside a tool: its result stands for all of that."""
    held: list[Message] = []
    callers: set[str] = set()
    around = set(ancestors(viewer))

    def is_outside(message: Message) -> bool:
        address = message.origin
        while address := address.rpartition("/")[0]:
            if address in callers:
                return False
        return True

    for message in messages:
        held.append(message)
        # A tool that has not finished is known only by its call, which is further back.
        if message.role == "user":
            yield from filter(is_outside, held) if callers else held
            held.clear()
        elif _uses_tools(message) and message.origin and message.origin not in around:
            callers.add(message.origin)
    yield from filter(is_outside, held)


def _distrust(message: Message) -> Message:
    if message.origin or message.position < 0:  # A workflow wrote it.
        return message
    if message.role in ("system", "tool"):
        return replace(message, content=())
    if _is_plain(message):
        return message
    parts = (part for part in message.content if not isinstance(part, ToolCall | ToolResult))
    return replace(message, content=tuple(parts))


def _paired(messages: Iterable[Message]) -> Iterator[_Entry]:
    """Newest first, each call with its result. A result with no call is dropped.

    A result that came after the user spoke again takes its call along to where it arrived, so
    that the model meets it as news.
    """
    waiting: dict[tuple[str, str], tuple[ToolResult, list[Image | File], list[_Call], int]] = {}
    held: list[_Entry] = []
    user_turns = 0
    for message in messages:
        if message.role == "user":
            user_turns += 1
        if not waiting and message.role != "tool" and _is_plain(message):
            yield message, message.content, ()
            continue
        parts: list[Part] = []
        calls: list[_Call] = []
        held.append((message, parts, calls))
        attached = attachments(message.content) if message.role == "tool" else []
        for part in message.content:
            if isinstance(part, ToolResult):
                waiting[message.origin, part.call_id] = part, attached, calls, user_turns
                attached = []
            elif isinstance(part, ToolCall):
                found = waiting.pop((message.origin, part.id), None)
                if found is None:
                    calls.append((part, ToolResult(part.id, NO_RESULT), ()))
                else:
                    result, extras, arrived, then = found
                    (calls if then == user_turns else arrived).append((part, result, extras))
            elif message.role != "tool" and (not isinstance(part, Text) or part.text):
                parts.append(part)
        if not waiting:
            yield from _filled(held)
            held.clear()
    yield from _filled(held)


def _filled(entries: list[_Entry]) -> list[_Entry]:
    return [(source, parts, calls) for source, parts, calls in entries if parts or calls]


def _window(entries: Iterable[_Entry], size: int) -> list[_Entry]:
    """The newest entries that fit, and always the newest of all and the user's last message."""
    kept: list[_Entry] = []
    asked = False
    for entry in entries:
        source, _, calls = entry
        size -= 1 + len(calls)
        asking = source.role == "user"
        if size >= 0 or not kept or (asking and not asked):
            kept.append(entry)
        asked |= asking
        if size <= 0 and asked:
            break
    return kept


def _render(entries: list[_Entry], agent: str) -> list[Message]:
    messages: list[Message] = []
    ids: set[str] = set()
    places = reversed(range(len(entries)))
    last_user = next((n for n in places if entries[n][0].role == "user"), -1)
    for n, (source, parts, paired) in enumerate(entries):
        author = source.author
        if paired:
            calls, results = [], []
            for call, result, attached in paired:
                if call.id in ids:  # Some models number their calls afresh in each reply.
                    call = replace(call, id=f"{call.id}_{len(ids)}")
                    result = replace(result, call_id=call.id)
                ids.add(call.id)
                calls.append(call)
                results.append(Message("tool", [result, *attached], author))
            messages += [Message("assistant", [*parts, *calls], author), *results]
        elif (
            source.role == "assistant"
            and not (source.said and n < last_user)
            and author not in (None, agent)
        ):
            # What the user was told earlier is the team's one voice. The rest is a colleague's
            # contribution, which the model should answer and not take for its own words.
            messages.append(Message("user", [f"[{author}] ", *parts], author))
        elif len(parts) == len(source.content):
            messages.append(source)
        else:
            messages.append(Message(source.role, parts, author))
    return messages
