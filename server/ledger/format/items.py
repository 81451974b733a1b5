"""Items: the units of a request's input and of a response's output.

An input item is stored in the form in which it is *listed* back to clients, whichever wire brought
it. Every wire builds its input with the functions here. An output item is stored in a shorter
form, from which `listed_output` makes the listed one.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from rejoinder.engine import Declined, File, Image, Message, Part, Text, ToolCall, ToolResult

from .ids import Id

Json = dict[str, Any]
OutputItem = dict[str, Any]
"""A finished item of output, lacking its id and all that is the same for every item of its type."""

REQUEST_INFO = "request_info"
"""The name of the tool call that stands for a request."""

ROLES: dict[str, Literal["user", "assistant", "system"]] = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
}

_SURROGATE = re.compile("[\ud800-\udfff]")


def mend(text: str) -> str:
    """Replace half a surrogate pair, which cannot be sent as UTF-8."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


@dataclass(slots=True)
class Item:
    """An item of input."""

    kind: Literal["message", "call", "output", "reference", "reasoning"]
    listed: Json
    """The item as it is stored and listed, lacking only its id."""
    id: str | None = None
    """As the client sent it; for a reference, its target."""
    call_id: str | None = None
    name: str | None = None
    message: Message | None = None
    """What joins the transcript; None for a reference and for reasoning."""
    output: Any = None
    """An output's answer: its text, or else the bare JSON value."""


def message_item(role: str, parts: list[Part]) -> Item:
    if role == "assistant":  # its listed content has no form for an image or a file
        content = [_said(part) for part in parts if isinstance(part, Text | Declined)]
    else:
        content = [_sent(part) for part in parts]
    listed = {"type": "message", "status": "completed", "role": role, "content": content}
    return Item("message", listed, message=Message(ROLES[role], parts))


def reasoning_item(texts: list[str]) -> Item:
    summary = [text_part("reasoning", text) for text in texts]
    return Item("reasoning", {"type": "reasoning", "status": "completed", "summary": summary})


def call_item(call_id: str, name: str, arguments: Any) -> Item:
    text = "{}" if arguments is None else _as_text(arguments)
    listed = {
        "type": "function_call",
        "status": "completed",
        "call_id": call_id,
        "name": name,
        "arguments": text,
    }
    message = Message("assistant", [ToolCall(call_id, name, text, client=True)])
    return Item("call", listed, call_id=call_id, name=name, message=message)


def output_item(call_id: str, output: Any, *attachments: Part) -> Item:
    """An answer, or the result of a client's tool."""
    text = _as_text(output)
    listed = {
        "type": "function_call_output",
        "status": "completed",
        "call_id": call_id,
        "output": text,
    }
    message = Message("tool", [ToolResult(call_id, text), *attachments])
    return Item("output", listed, call_id=call_id, message=message, output=output)


def output_item_of(call_id: str, parts: list[Part]) -> Item:
    """An output that was sent as content parts."""
    text = "".join([part.text for part in parts if isinstance(part, Text | Declined)])
    item = output_item(call_id, text, *(part for part in parts if isinstance(part, Image | File)))
    item.listed["output"] = [_sent(part) for part in parts]
    return item


def from_listed(listed: Json) -> Item:
    """A stored item, of input or of output, as input once more."""
    match listed["type"]:
        case "message":
            item = message_item(listed["role"], [_part(each) for each in listed["content"]])
            item.listed |= {name: listed[name] for name in ("status", "phase") if name in listed}
        case "reasoning":
            item = reasoning_item([each["text"] for each in listed["summary"]])
        case "function_call":
            item = call_item(listed["call_id"], listed["name"], listed["arguments"])
        case "mcp_approval_request":
            item = call_item(listed["id"], REQUEST_INFO, listed["arguments"])
        case _ if type(listed["output"]) is list:
            item = output_item_of(listed["call_id"], [_part(each) for each in listed["output"]])
        case _:
            item = output_item(listed["call_id"], listed["output"])
    item.id = listed.get("id")
    return item


def listed_output(item: OutputItem, response: Id, index: int) -> Json:
    kind, status = item["type"], item.get("status", "completed")
    if kind == "mcp_approval_request":
        return item
    listed = {"type": kind, "id": response.item(kind, index), "status": status}
    if kind == "function_call":
        return listed | item
    parts = [output_part(item)] if "text" in item else []
    if kind == "reasoning":
        return listed | {"summary": parts, "agent": item["agent"]}
    return listed | {"role": "assistant", "content": parts, "agent": item["agent"]}


def listed_input(item: Json, response: Id, index: int) -> Json:
    return {"id": response.item(item["type"], f"i{index}"), **item}


def without_content(item: Json) -> Json:
    """A listed item or an output item with all that was said in it removed."""
    empty = {"text": "", "content": [], "summary": [], "arguments": "{}", "output": ""}
    empty["annotations"] = []
    return {name: empty.get(name, value) for name, value in item.items()}


def output_part(item: OutputItem) -> Json:
    """The one listed part of an output item that has text."""
    if "refusal" in item:
        return _said(Declined(item["text"]))
    part = text_part(item["type"], item["text"])
    return part | {"annotations": item["annotations"]} if "annotations" in item else part


def text_part(kind: str, text: str) -> Json:
    """The listed part that holds the text of a message or of reasoning."""
    if kind == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _said(part: Text | Declined) -> Json:
    if isinstance(part, Declined):
        return {"type": "refusal", "refusal": part.text}
    return text_part("message", part.text)


def _sent(part: Part) -> Json:
    if isinstance(part, Text | Declined):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        # Open Responses knows no "original".
        detail = "high" if part.detail == "original" else part.detail or "auto"
        listed = {"type": "input_image", "image_url": part.url, "detail": detail}
        return {**listed, "file_id": part.file_id} if part.file_id else listed
    assert isinstance(part, File)
    given = {
        "file_data": part.data,
        "file_url": part.url,
        "file_id": part.file_id,
        "filename": part.filename,
    }
    return {"type": "input_file"} | {k: v for k, v in given.items() if v is not None}


def _part(listed: Json) -> Part:
    get = listed.get
    match listed["type"]:
        case "refusal":
            return Declined(listed["refusal"])
        case "input_image":
            return Image(get("image_url"), get("file_id"), get("detail"))
        case "input_file":
            return File(get("file_data"), get("file_url"), get("file_id"), get("filename"))
    return Text(listed["text"])


def _as_text(value: Any) -> str:
    return value if type(value) is str else json.dumps(value, ensure_ascii=False)
