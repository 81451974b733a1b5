"""Reading a request's items as a history: rounds of what the client sent and what it got back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from rejoinder.engine import Message
from rejoinder.engine.codec import dumps
from rejoinder.engine.messages import dump_message

from . import ids
from .errors import ApiError, quote
from .items import Item, is_unknown_tool_error
from .pauses import REQUEST_INFO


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


def clues(reply: Sequence[Item]) -> list[ids.Id | str]:
    """What a resent reply says of the response that made it, best first: its id, or a call's."""
    responses = [id for item in reversed(reply) if (id := ids.of_item(item.id))]
    calls = [item.call_id or _ref_in(item) for item in reversed(reply)]
    return [*responses[:1], *dict.fromkeys(call for call in calls if call and ids.of_call(call))]


def _ref_in(item: Item) -> str | None:
    return ids.last_ref(item.message.text) if item.message else None


def digest(*parts: Any) -> str:
    return blake2b(dumps(parts), digest_size=8).hexdigest()


def sent_digest(items: Iterable[Item]) -> str:
    """Tells the children of one response apart by their input, as a client would resend it."""
    outputs, messages = [], []
    for item in items:
        if item.message is not None and item.kind == "output":
            outputs.append([item.call_id, dump_message(item.message)["content"]])
        elif item.message is not None and item.message.role == "user":
            messages.append(dump_message(item.message)["content"])
    return digest(sorted(outputs, key=lambda output: str(output[0])), messages)


@dataclass(slots=True)
class News:
    """What a request adds to the response that it continues."""

    answers: dict[str, Any]
    messages: list[Message]
    history: list[Message]
    items: list[Item]
    """All of the above, as sent."""


def read_news(new: Sequence[Round], conversation: str | None) -> News:
    """Sort rounds into answers, new user messages, and earlier items that join the transcript.

    Items that this `conversation` minted are left out: its transcript has them already.
    """
    news = News({}, [], [], [])
    foreign_calls: dict[str | None, str | None] = {}
    for each in new:
        last = each is new[-1]
        for item in each.sent + each.reply:
            own = ids.of_item(item.id) or ids.of_call(item.call_id)
            ours = own is not None and own.conversation == conversation
            if item.kind == "output" and last and _answers(item, foreign_calls, ours):
                _take_answer(news, item)
            elif ours and not (last and item.kind == "message"):
                continue
            elif item.kind == "reference":
                message = f"Item {quote(str(item.id))} was not found in this conversation."
                raise ApiError("invalid_request", message, param="input")
            elif item.kind == "output" and item.call_id not in foreign_calls:
                raise unknown_call(str(item.call_id))
            elif item.message is not None:
                is_input = last and item.message.role == "user"
                (news.messages if is_input else news.history).append(item.message)
                if item.kind == "call":
                    foreign_calls[item.call_id] = item.name
            news.items.append(item)
    return news


def _answers(output: Item, foreign_calls: dict[str | None, str | None], ours: bool) -> bool:
    """An answer to a pause that is gone must be refused, not taken for a foreign tool's output."""
    name = foreign_calls.get(output.call_id)
    return ours or name is None or (name == REQUEST_INFO and bool(ids.of_call(output.call_id)))


def _take_answer(news: News, item: Item) -> None:
    call_id = str(item.call_id)
    if is_unknown_tool_error(item.output):
        raise ApiError(
            "invalid_answer",
            "This output is a client's automatic error for a tool that it does not know, not a "
            f"person's answer. Declare a tool named {REQUEST_INFO}, or use the model NAME:chat.",
            param="input",
        )
    if news.answers.setdefault(call_id, item.output) != item.output:
        message = f"The call {quote(call_id)} has two different outputs in this request."
        raise ApiError("invalid_answer", message, param="input")


def unknown_call(call_id: str) -> ApiError:
    return ApiError(
        "unknown_call_id",
        f"No call {quote(call_id)} is pending here. It may have been answered, or have expired.",
        param="input",
    )
