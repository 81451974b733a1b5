"""Picking parts out of messages, and naming them as providers require."""

from __future__ import annotations

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence

from rejoinder.engine import File, Image, Message, ToolCall

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def tool_calls(message: Message) -> list[ToolCall]:
    return [part for part in message.content if isinstance(part, ToolCall)]


def attachments(parts: Iterable[object]) -> list[Image | File]:
    return [part for part in parts if isinstance(part, Image | File)]


def question_at(messages: Sequence[Message]) -> int:
    """The index of the user's last message, or -1. What colleagues say has the user's role too."""
    places = reversed(range(len(messages)))
    return next((n for n in places if messages[n].role == "user" and not messages[n].author), -1)


def join(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def abridged(text: str, most: int) -> str:
    """The start and the end of a text, `most` characters in all, and how much lay between them."""
    if len(text) <= most:
        return text
    tail = most // 4
    gap = f"\n[… {len(text) - most:,} characters are left out …]\n"
    return text[: most - tail] + gap + text[len(text) - tail :]


def tool_name(name: str, *, distinct: bool = False) -> str:
    """The nearest name that providers accept.

    One that loses letters gains a checksum of them, and so does one that must be `distinct`
    because its nearest name is another tool's.
    """
    if TOOL_NAME.fullmatch(name):
        return name
    bare = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    nearest = re.sub(r"[^A-Za-z0-9_-]", "_", bare)
    if bare.isascii() and 0 < len(nearest) <= 64 and not distinct:
        return nearest
    return f"{nearest[:55]}_{zlib.crc32(name.encode(errors='replace')):08x}"


def tool_names(names: Iterable[str]) -> dict[str, str]:
    """A name that providers accept for each of these, and no two the same."""
    nearest = {name: tool_name(name) for name in names}
    wanted = Counter(nearest.values())
    return {name: tool_name(name, distinct=wanted[near] > 1) for name, near in nearest.items()}
