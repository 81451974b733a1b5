"""Reading the input items of a Responses request."""

from __future__ import annotations

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

from rejoinder.engine import Declined, File, Image, Part, Text
from rejoinder.engine.host import dumps

from ...errors import ApiError, quote
from ...http.body import parse_json
from ...http.fields import (
    array,
    boolean,
    choice,
    identifier,
    invalid,
    mapping,
    optional,
    string,
    unsupported,
)
from ...ledger.format.items import (
    REQUEST_INFO,
    ROLES,
    Item,
    call_item,
    message_item,
    output_item,
    output_item_of,
    reasoning_item,
)
from ..parsing import parse_content
from .tools import flat_name

_Object = dict[str, Any]

_PACKED = "rejoinder.1."
_PARTS_PER_ITEM = 5  # on average, in a request with as many items as are allowed


def parse_items(raw: Any, *, param: str, max_items: int) -> list[Item]:
    """Read a list of items, or a string, which stands for one user message."""
    if raw is None or raw == "":
        return []
    if type(raw) is str:
        return [message_item("user", [Text(raw)])]
    if type(raw) is not list:
        raise invalid(param, "a string or a list of items", raw)
    check_count(raw, param, max_items)
    items: list[Item] = []
    for index, entry in enumerate(raw):
        if type(entry) is dict and entry.get("type") == "compaction":
            items += _unpack(entry, f"{param}[{index}]", max_items - len(items))
        else:
            items.append(_item(entry, f"{param}[{index}]"))
    return items


def pack(messages: list[Item]) -> str:
    """The content of a compaction item. It is only encoded, and is read back as any input is."""
    return _PACKED + b64encode(dumps({"input": [item.listed for item in messages]})).decode()


def _unpack(raw: _Object, at: str, max_items: int) -> list[Item]:
    content = string(raw.get("encrypted_content"), at := f"{at}.encrypted_content")
    try:
        data = b64decode(content.removeprefix(_PACKED), validate=True)
        messages = parse_json(data, max_depth=8)["input"] if content.startswith(_PACKED) else None
    except (ValueError, KeyError, ApiError):
        messages = None
    if type(messages) is not list:
        message = f"'{at}' is damaged, or did not come from this server's /responses/compact."
        raise ApiError("invalid_request", message, param=at)
    check_count(messages, at, max_items)
    return [_message(mapping(message, at), at) for message in messages]


def check_count(raw: list[Any], param: str, max_items: int) -> None:
    for what, count, limit in (
        ("items", len(raw), max_items),
        ("content parts", sum(map(_count_parts, raw)), max_items * _PARTS_PER_ITEM),
    ):
        if count > limit:
            raise ApiError(
                "request_too_large",
                f"'{param}' has {count:,} {what}, and the limit is {limit:,}. Continue by "
                "previous_response_id, or raise REJOINDER_MAX_ITEMS on the server.",
                param=param,
            )


def _count_parts(raw: Any) -> int:
    if type(raw) is not dict:
        return 0
    count = 0
    for name in ("content", "summary", "output", "tool_calls", "toolCalls"):
        if type(parts := raw.get(name)) is list and (name != "output" or _are_parts(parts)):
            count += len(parts)
    return count


def _item(raw: Any, at: str) -> Item:
    if type(raw) is not dict:
        raise invalid(at, 'an item, such as {"role": "user", "content": "Hello"}', raw)
    kind = raw.get("type")
    if kind is None:
        if raw.get("role") is not None or raw.get("content") is not None:
            kind = "message"
        elif raw.get("id") is not None and raw.get("call_id") is None:
            kind = "item_reference"
    read = _READERS.get(string(kind, f"{at}.type"))
    if read is None:
        way_out = f"It takes {', '.join(_READERS)}."
        raise unsupported(f"{at}.type", f"items of type {quote(str(kind))}", way_out)
    item = read(raw, at)
    item.id = optional(string, raw.get("id"), f"{at}.id") or None
    return item


def _message(raw: _Object, at: str) -> Item:
    role = choice(raw.get("role"), f"{at}.role", tuple(ROLES))
    parts = parse_content(raw.get("content"), f"{at}.content", parse_part)
    if role != "assistant":
        return message_item(role, parts)

    parts, thoughts = without_thoughts(parts)
    if thoughts and not parts:
        return reasoning_item(thoughts)
    item = message_item(role, parts)
    if raw.get("phase") in ("commentary", "final_answer"):
        item.listed["phase"] = raw["phase"]
    if raw.get("status") == "incomplete":
        item.listed["status"] = "incomplete"
    return item


_THOUGHTS = re.compile(r"(?:\s*+<think>.*?</think>)++\s*", re.DOTALL)


def without_thoughts(parts: list[Part]) -> tuple[list[Part], list[str]]:
    """Take off the reasoning that some clients resend as `<think>` text before a reply."""
    kept: list[Part] = []
    thoughts: list[str] = []
    for part in parts:
        if type(part) is Text and (match := _THOUGHTS.match(part.text)):
            thoughts.append(match[0].replace("<think>", "").replace("</think>", "").strip())
            if rest := part.text[match.end() :]:
                kept.append(Text(rest))
        else:
            kept.append(part)
    return kept, thoughts


def _reasoning(raw: _Object, at: str) -> Item:
    texts = []
    for index, part in enumerate(optional(array, raw.get("summary"), f"{at}.summary") or ()):
        where = f"{at}.summary[{index}]"
        texts.append(string(mapping(part, where).get("text"), f"{where}.text"))
    return reasoning_item(texts)


def _reference(raw: _Object, at: str) -> Item:
    identifier(raw.get("id"), f"{at}.id")
    return Item("reference", {"type": "item_reference"})


def _function_call(raw: _Object, at: str) -> Item:
    call_id = identifier(raw.get("call_id"), f"{at}.call_id")
    return call_item(call_id, flat_name(raw, at), raw.get("arguments"))


def _custom_call(raw: _Object, at: str) -> Item:
    arguments = {"input": string(raw.get("input"), f"{at}.input")}
    return _function_call(raw | {"arguments": arguments}, at)


def _approval_request(raw: _Object, at: str) -> Item:
    return call_item(identifier(raw.get("id"), f"{at}.id"), REQUEST_INFO, raw.get("arguments"))


def _function_output(raw: _Object, at: str) -> Item:
    call_id = identifier(raw.get("call_id"), f"{at}.call_id")
    if "output" not in raw:
        raise invalid(f"{at}.output", "the answer or the tool's result", None)
    output = raw["output"]
    if not (type(output) is list and _are_parts(output)):
        return output_item(call_id, output)
    return output_item_of(call_id, parse_content(output, f"{at}.output", parse_part))


def _approval_response(raw: _Object, at: str) -> Item:
    call_id = identifier(raw.get("approval_request_id"), f"{at}.approval_request_id")
    approved = boolean(raw.get("approve"), f"{at}.approve")
    reason = optional(string, raw.get("reason"), f"{at}.reason")
    return output_item(call_id, {"approved": approved, "reason": reason})


_READERS: dict[str, Callable[[_Object, str], Item]] = {
    "message": _message,
    "function_call": _function_call,
    "function_call_output": _function_output,
    "custom_tool_call": _custom_call,
    "custom_tool_call_output": _function_output,
    "item_reference": _reference,
    "reasoning": _reasoning,
    "mcp_approval_request": _approval_request,
    "mcp_approval_response": _approval_response,
}


def _are_parts(output: list[Any]) -> bool:
    return bool(output) and all(map(_is_part, output))


def _is_part(value: Any) -> bool:
    """Whether an entry of an output is a content part, rather than data that has a `type`."""
    if type(value) is not dict:
        return False
    kind = value.get("type")
    if kind == "text":
        return type(value.get("text")) is str
    return kind in ("input_text", "output_text", "input_image", "input_file", "input_video")


def parse_part(raw: Any, at: str) -> Part:
    if type(raw) is str:
        return Text(raw)
    match string(mapping(raw, at).get("type"), f"{at}.type"):
        case "input_text" | "output_text" | "text":
            return Text(string(raw.get("text"), f"{at}.text"))
        case "refusal":
            return Declined(string(raw.get("refusal"), f"{at}.refusal"))
        case "input_image" | "image_url":
            if type(nested := raw.get("image_url")) is dict:  # as Chat Completions spells it
                raw = {**raw, **nested, "image_url": nested.get("url")}
            url, file_id, detail = _strings(raw, at, "image_url", "file_id", "detail")
            if not (url or file_id):
                raise invalid(f"{at}.image_url", "a URL, unless file_id is given", url)
            if detail is not None:
                choice(detail, f"{at}.detail", ("auto", "low", "high", "original"))
            return Image(url, file_id, detail)
        case "input_file":
            file = File(*_strings(raw, at, "file_data", "file_url", "file_id", "filename"))
            if not (file.data or file.url or file.file_id):
                expected = "the file's content, unless file_url or file_id is given"
                raise invalid(f"{at}.file_data", expected, file.data)
            return file
        case other:
            way_out = "It takes input_text, input_image, input_file, output_text and refusal."
            raise unsupported(f"{at}.type", f"content of type {quote(other)}", way_out)


def _strings(raw: _Object, at: str, *names: str) -> list[str | None]:
    return [optional(string, raw.get(name), f"{at}.{name}") for name in names]
