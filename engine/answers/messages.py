"""Messages in an answer. Whoever answers speaks as the user, and as nobody else."""

from __future__ import annotations

from typing import Any

from ..errors import clip
from ..values.messages import File, Image, Message, Part, Text
from .spellings import read_json


def read_messages(value: Any) -> list[Message]:
    """User messages from text, `Message`s, or the JSON of the Responses API or Agent Framework.

    Text is one message, unless it is the JSON of a message or of a list of them. Raises ValueError.
    """
    if isinstance(value, str):
        try:
            data = read_json(value)
        except ValueError:
            data = None
        if not looks_like_messages(data):
            return [Message("user", value)]
        value = data
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(_is_part(item) for item in items):
        return [Message("user", [_part(item) for item in items])]
    return [_message(item) for item in items]


def looks_like_messages(data: Any) -> bool:
    return all(
        isinstance(item, dict)
        and ("role" in item or item.get("type") in ("message", "chat_message"))
        and not item.keys().isdisjoint(("content", "contents", "text"))
        for item in (data if isinstance(data, list) else [data])
    )


def is_from_user(message: Message) -> bool:
    plain = all(type(part) in (Text, Image, File) for part in message.content)
    return plain and message.role == "user" and message.author is None


def _is_part(item: Any) -> bool:
    return isinstance(item, dict) and str(item.get("type")).startswith("input_")


def _message(item: Any) -> Message:
    if isinstance(item, str):
        return Message("user", item)
    if isinstance(item, Message):
        if not is_from_user(item):
            raise ValueError(
                "an answer holds only user messages, with no author and no tool parts; "
                'make one with Message("user", text)'
            )
        return item
    if not isinstance(item, dict):
        raise ValueError(f"expected text or a message, not {clip(item)}")
    role = item.get("role", "user")
    if isinstance(role, dict):  # Agent Framework has also written {"type": "role", "value": ...}.
        role = role.get("value")
    if role != "user":
        raise ValueError(f"a message in an answer has the role 'user', not {clip(role)}")
    given = (item.get(key) for key in ("content", "contents", "text"))
    content = next((each for each in given if each is not None), None)
    if not isinstance(content, str | list):
        raise ValueError("a message needs 'content': text, or a list of content parts")
    return Message("user", content if isinstance(content, str) else map(_part, content))


def _part(item: Any) -> Part:
    match item:
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return Text(text)
        case {"type": "input_image"} if item.get("image_url") or item.get("file_id"):
            return Image(*_texts(item, "image_url", "file_id", "detail"))
        case {"type": "input_file"} if any(map(item.get, ("file_data", "file_url", "file_id"))):
            return File(*_texts(item, "file_data", "file_url", "file_id", "filename"))
        case {"type": "uri" | "data" as kind, "uri": str(uri)}:
            if str(item.get("media_type")).startswith("image/"):
                return Image(uri)
            return File(data=uri) if kind == "data" else File(url=uri)
    raise ValueError(f"a message in an answer holds text, images and files, not {clip(item)}")


def _texts(item: dict[str, Any], *keys: str) -> list[str | None]:
    for key in keys:
        if not isinstance(item.get(key), str | None):
            raise ValueError(f"a content part's {key!r} is text, not {clip(item[key])}")
    return [item.get(key) for key in keys]
