"""Reading a request's items as a history: rounds of what the client sent and what it got back."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from rejoinder.engine import Message
from rejoinder.engine.host import dump_message

from ...errors import ApiError, quote, unknown_call
from ...ledger.format import ids
from ...ledger.format.items import REQUEST_INFO, Item
from ...ledger.format.records import Successor
from ...ledger.format.sealing import digest

_MOST_CLUES = 16
"""Each costs a read, and a client that stores nothing resends ids that all lead nowhere."""


@dataclass(slots=True)
class Round:
    sent: list[Item] = field(default_factory=list)
    reply: list[Item] = field(default_factory=list)


def rounds(items: Iterable[Item]) -> list[Round]:
    """The last round is what is new: it has no reply, and may be empty."""
    found = [Round()]
    for item in items:
        if item.kind != "output" and (item.message is None or item.message.role == "assistant"):
            found[-1].reply.append(item)
        elif found[-1].reply:
            found.append(Round([item]))
        else:
            found[-1].sent.append(item)
    return [*found, Round()] if found[-1].reply else found


def flat(history: Sequence[Round]) -> list[Item]:
    return [item for each in history for item in each.sent + each.reply]


def clues(history: Sequence[Round]) -> Iterator[tuple[ids.Id | str, int]]:
    """The ids of ours in resent replies, last first, each with the index of the round after it.

    An item's id gives its response. A call's id is given as it is.
    """
    found = (
        (clue, index)
        for index in reversed(range(1, len(history)))
        for clue in _clues_in(history[index - 1].reply)
    )
    return islice(found, _MOST_CLUES)


def _clues_in(reply: Sequence[Item]) -> list[ids.Id | str]:
    responses = [id for item in reversed(reply) if (id := ids.of_item(item.id))]
    return [*responses[:1], *calls_in(reply)]


def calls_in(reply: Sequence[Item]) -> list[str]:
    """The calls of ours that a resent reply names, as an item or by a ref, last first."""
    calls = [item.call_id or _ref_in(item) for item in reversed(reply)]
    return list(dict.fromkeys(call for call in calls if call and ids.of_call(call)))


def rest(history: Sequence[Round], start: int, pending: Collection[str]) -> list[Round]:
    """The rounds from `start` on, with the outputs for `pending` calls that were sent before it.

    Some clients put each output straight after its call, and so all but one before the last call.
    """
    first = history[start]
    given = {item.call_id for item in first.sent}
    early = {
        item.call_id: item
        for each in (history[:start] if pending else ())
        for item in each.sent
        if item.call_id in pending and item.call_id not in given
    }
    return [Round([*early.values(), *first.sent], first.reply), *history[start + 1 :]]


def _ref_in(item: Item) -> str | None:
    return ids.last_ref(item.message.text) if item.message else None


def sent_digest(items: Iterable[Item]) -> str:
    """Tells the children of one response apart by their input, as a client would resend it."""
    outputs, messages = [], []
    for item in items:
        if item.message is not None and item.kind == "output":
            outputs.append([item.call_id, dump_message(item.message)["content"]])
        elif item.message is not None and item.message.role == "user":
            messages.append(dump_message(item.message)["content"])
    return digest(sorted(outputs, key=lambda output: str(output[0])), messages)


NOTHING = sent_digest(())
"""The digest of an empty input."""


def outcome_of(successor: Successor, call_id: str) -> str | None:
    """How it settled a request. None where version 0.1.0 noted only that it sent no answer."""
    return successor.unanswered.get(call_id, None if successor.sent == NOTHING else "answered")


@dataclass(slots=True)
class NewInput:
    """What a request adds to the response that it continues."""

    answers: dict[str, Any] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    """The user's, after the last reply."""
    history: list[Message] = field(default_factory=list)
    """Earlier messages that the transcript lacks, and system messages."""
    items: list[Item] = field(default_factory=list)
    """All of the above, as sent."""


def read_input(history: Sequence[Round], pending: Collection[str] = ()) -> NewInput:
    """Sort rounds into answers, new user messages, and earlier items that join the transcript."""
    new = NewInput()
    foreign_calls: dict[str | None, str | None] = {}
    for each in history:
        last = each is history[-1]
        for item in each.sent + each.reply:
            if item.kind == "call":
                foreign_calls[item.call_id] = item.name
            elif item.kind == "output":
                name, minted = foreign_calls.get(item.call_id), ids.of_call(item.call_id)
                # An answer to a pause that is gone must be refused, not taken for a tool's output.
                to_a_pause = name is None or (name == REQUEST_INFO and minted)
                if item.call_id in pending or (last and to_a_pause):
                    _take_answer(new, item)
                elif name is None and minted:
                    continue  # it was given before
                elif name is None:
                    raise unknown_call(str(item.call_id))
            new.items.append(item)
    new.items = [i for i in new.items if i.kind != "call" or i.call_id not in new.answers]
    newest = {id(item) for item in history[-1].sent}
    for item in new.items:
        if item.message is not None and item.call_id not in new.answers:
            is_input = item.message.role == "user" and id(item) in newest
            (new.messages if is_input else new.history).append(item.message)
    return new


def attachments(new: NewInput) -> list[Message]:
    """An answer is text, so the images and files in an output reach the agents as a message."""
    outputs = [i.message for i in new.items if i.message and i.call_id in new.answers]
    parts = [part for output in outputs for part in output.content[1:]]
    return [Message("user", ["This came with the output that follows.", *parts])] if parts else []


def _take_answer(new: NewInput, item: Item) -> None:
    call_id = str(item.call_id)
    if new.answers.setdefault(call_id, item.output) != item.output:
        message = f"The call {quote(call_id)} has two different outputs in this request."
        raise ApiError("invalid_answer", message, param="input")


def is_unknown_tool_error(output: Any) -> bool:
    """Whether this is what a client answers, by itself, to a tool that it does not know.

    Each words that in its own way, but they name the tool, and a person never sees its name. Only
    the AI SDK may send the bare name of its error.
    """
    if type(output) is dict:
        return any(map(is_unknown_tool_error, output.values()))
    return type(output) is str and (REQUEST_INFO in output or output.startswith("AI_NoSuchTool"))
