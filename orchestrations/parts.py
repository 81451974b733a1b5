"""Picking parts out of messages."""

from __future__ import annotations

from collections.abc import Iterable

from rejoinder.engine import File, Image, Message, ToolCall


def tool_calls(message: Message) -> list[ToolCall]:
    return [part for part in message.content if isinstance(part, ToolCall)]


def attachments(parts: Iterable[object]) -> list[Image | File]:
    return [part for part in parts if isinstance(part, Image | File)]
