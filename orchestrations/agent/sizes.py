"""Guessing the tokens of a prompt, and cutting one down with no model's help.

No tokenizer fits every model, so the guess is by length. A provider's own refusal corrects it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

from rejoinder.engine import Declined, File, Image, Message, Part, Text, ToolCall, ToolResult

from ..models import Prompt
from ..parts import abridged, attachments, join, question_at

CHARACTERS_A_TOKEN = 4
_ATTACHMENT_TOKENS = 1500
_MESSAGE_TOKENS = 4
_SHORTEST_TEXT = 40
_LEFT_OUT = Message("user", "[Earlier messages are left out.]", "rejoinder")


def text_tokens(text: str) -> int:
    if text.isascii():
        return len(text) // CHARACTERS_A_TOKEN
    return len(text.encode(errors="replace")) // 3  # Other scripts take up to a token a character.


def tokens(parts: Iterable[Part]) -> int:
    """Of one message with these parts."""
    total = _MESSAGE_TOKENS
    for part in parts:
        if isinstance(part, Text | Declined):
            total += text_tokens(part.text)
        elif isinstance(part, ToolCall):
            total += text_tokens(part.name) + text_tokens(part.arguments) + _MESSAGE_TOKENS
        elif isinstance(part, ToolResult):
            total += text_tokens(part.output) + _MESSAGE_TOKENS
        else:
            total += _ATTACHMENT_TOKENS
    return total


def total_tokens(messages: Iterable[Message]) -> int:
    return sum(tokens(message.content) for message in messages)


def prompt_tokens(prompt: Prompt) -> int:
    return fixed_tokens(prompt) + total_tokens(prompt.messages)


def fixed_tokens(prompt: Prompt) -> int:
    """Of the instructions and the tools, which no shortening touches."""
    tools = [(tool.name, tool.description, dict(tool.parameters)) for tool in prompt.tools]
    return text_tokens(prompt.instructions) + (text_tokens(json.dumps(tools)) if tools else 0)


def shortened(prompt: Prompt, budget: int) -> Prompt:
    """Nearer to `budget` tokens: long texts are abridged, and then the oldest messages go.

    The user's last message stays whole, since an answer to part of it would be wrong.
    """
    messages, at = list(prompt.messages), question_at(prompt.messages)
    question = messages[at] if at >= 0 else None
    room = max(budget - fixed_tokens(prompt), budget // 4 + total_tokens(messages[at:][:1]))
    messages = _abridged(messages, question, room, room * CHARACTERS_A_TOKEN // 8)
    messages = _without_oldest(messages, question, room)
    return replace(prompt, messages=_abridged(messages, question, room, _SHORTEST_TEXT))


def _abridged(
    messages: list[Message], question: Message | None, room: int, shortest: int
) -> list[Message]:
    """With the highest limit on each text that lets them fit, down to `shortest` characters."""
    fitted, most = messages, room * CHARACTERS_A_TOKEN
    while total_tokens(fitted) > room and most >= max(shortest, _SHORTEST_TEXT):
        fitted = [m if m is question else _abridged_message(m, most) for m in messages]
        most = most * 3 // 4
    return fitted


def _abridged_message(message: Message, most: int) -> Message:
    if tokens(message.content) * CHARACTERS_A_TOKEN <= most:
        return message
    attached = len(attachments(message.content))
    detach = attached * _ATTACHMENT_TOKENS * CHARACTERS_A_TOKEN > most
    note = "[Attachments are left out.]" if detach else ""
    parts: list[Part] = []
    for part in message.content:
        if isinstance(part, ToolResult):
            part, note = replace(part, output=join(abridged(part.output, most), note)), ""
        elif isinstance(part, ToolCall) and len(part.arguments) > most:
            part = replace(part, arguments=json.dumps({"abridged": abridged(part.arguments, most)}))
        elif isinstance(part, Text):
            part = Text(abridged(part.text, most))
        elif detach and isinstance(part, Image | File):
            continue
        parts.append(part)
    return Message(message.role, [*parts, *filter(None, [note])], message.author)


def _without_oldest(messages: list[Message], question: Message | None, room: int) -> list[Message]:
    """A call and its results go together. The first message, the question and the newest stay."""
    groups: list[list[Message]] = []
    for message in messages:
        if message.role != "tool" or not groups:
            groups.append([])
        groups[-1].append(message)
    excess, kept = total_tokens(messages) - room, []
    for group in groups[1:-1]:
        if excess > 0 and group[0] is not question and group[0].role != "system":
            excess -= total_tokens(group)
        else:
            kept.append(group)
    if len(kept) >= len(groups) - 2:
        return messages
    return [*groups[0], _LEFT_OUT, *(message for group in kept for message in group), *groups[-1]]
