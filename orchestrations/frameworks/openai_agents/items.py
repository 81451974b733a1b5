"""Our messages as the SDK's input items."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rejoinder.engine import File, Image, Message, Part, ToolCall, ToolResult

from ...schemas import as_text


def user_items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [{"role": "user", "content": as_text(value)}]


def to_items(messages: Iterable[Message]) -> Iterator[dict[str, Any]]:
    for message in messages:
        if (
            any(isinstance(part, Image | File) for part in message.content)
            and message.role == "user"
        ):
            yield {"role": "user", "content": [_content(part) for part in message.content]}
        elif message.text:
            yield {"role": message.role, "content": message.text}
        for part in message.content:
            if isinstance(part, ToolCall):
                call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
                yield {"type": "function_call", **call}
            elif isinstance(part, ToolResult):
                yield {
                    "type": "function_call_output",
                    "call_id": part.call_id,
                    "output": part.output,
                }


def _content(part: Part) -> dict[str, Any]:
    fields: dict[str, Any]
    if isinstance(part, Image):
        fields = {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    elif isinstance(part, File):
        fields = {"type": "input_file", "file_data": part.data, "file_url": part.url}
        fields["filename"] = part.filename
    else:
        return {"type": "input_text", "text": getattr(part, "text", "")}
    return {name: value for name, value in {**fields, "file_id": part.file_id}.items() if value}
