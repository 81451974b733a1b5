"""Reading a request's items as a history: rounds of what the client sent and what it got back."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import islice
from typing import Any

from rejoinder.engine import Message, ToolCall, ToolResult
from rejoinder.engine.host import dump_message, dumps

from . import ids
from .errors import ApiError, quote
from .items import Item, is_unknown_tool_error, parse_items
from .pauses import REQUEST_INFO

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
    calls = [item.call_id or _ref_in(item) for item in reversed(reply)]
    return [*responses[:1], *dict.fromkeys(call for call in calls if call and ids.of_call(call))]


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


def read_news(new: Sequence[Round], pending: Collection[str] = ()) -> News:
    """Sort rounds into answers, new user messages, and earlier items that join the transcript."""
    news = News({}, [], [], [])
    foreign_calls: dict[str | None, str | None] = {}
    for each in new:
        last = each is new[-1]
        for item in each.sent + each.reply:
            if item.kind == "call":
                foreign_calls[item.call_id] = item.name
            elif item.kind == "output":
                name, minted = foreign_calls.get(item.call_id), ids.of_call(item.call_id)
                # An answer to a pause that is gone must be refused, not taken for a tool's output.
                to_a_pause = name is None or (name == REQUEST_INFO and minted)
                if item.call_id in pending or (last and to_a_pause):
                    _take_answer(news, item)
                elif name is None and minted:
                    continue  # it was given before
                elif name is None:
                    raise unknown_call(str(item.call_id))
            news.items.append(item)
    news.items = [i for i in news.items if i.kind != "call" or i.call_id not in news.answers]
    newest = {id(item) for item in new[-1].sent}
    for item in news.items:
        if item.message is not None and item.call_id not in news.answers:
            is_input = item.message.role == "user" and id(item) in newest
            (news.messages if is_input else news.history).append(item.message)
    return news


def attachments(news: News) -> list[Message]:
    """An answer is text, so the images and files in an output reach the agents as a message."""
    outputs = [i.message for i in news.items if i.message and i.call_id in news.answers]
    parts = [part for output in outputs for part in output.content[1:]]
    return [Message("user", ["This came with the output that follows.", *parts])] if parts else []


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


def unknown_call(call_id: str, param: str = "input") -> ApiError:
    return ApiError(
        "unknown_call_id",
        f"No call {quote(call_id)} is pending here. It may have been answered, or have expired.",
        param=param,
    )


def answers_in(listed: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], str]:
    """What a response's input may have answered with: outputs by call id, and the user's words."""
    outputs = {i["call_id"]: i["output"] for i in listed if i["type"] == "function_call_output"}
    said = [item["content"] for item in listed if item.get("role") == "user"]
    return outputs, "\n".join("".join(part.get("text", "") for part in parts) for parts in said)


def position_of(
    item: dict[str, Any], among: list[dict[str, Any]], messages: Sequence[Message]
) -> int | None:
    """Where a listed item stands in the transcript, given all that its response added to both.

    An item that never joined it, as a request and its answer do not, has no position.
    """
    gists = [_listed_gist(each) for each in among[: among.index(item) + 1]]
    alike = [message.position for message in messages if gists[-1] in _gists(message)]
    return next(islice(alike, gists.count(gists[-1]) - 1, None), None)


def _listed_gist(item: dict[str, Any]) -> tuple[str, ...]:
    if item["type"] == "reasoning":
        return "assistant", "".join(part["text"] for part in item["summary"])
    if item["type"] == "message":
        role = "system" if item["role"] == "developer" else item["role"]
        return role, "".join(p.get("text", p.get("refusal", "")) for p in item["content"])
    [parsed] = parse_items([item], param="items", max_items=1 + len(item.get("output", ())))
    assert parsed.message is not None
    return _gists(parsed.message)[-1]


def _gists(message: Message) -> list[tuple[str, ...]]:
    """What tells a message's items from others. A call's id does not: a client sees another."""
    gists: list[tuple[str, ...]] = [(message.role, message.text)]
    for part in message.content:
        if isinstance(part, ToolCall):
            gists.append(("call", part.name, part.arguments))
        elif isinstance(part, ToolResult):
            gists.append(("output", part.output))
    return gists
