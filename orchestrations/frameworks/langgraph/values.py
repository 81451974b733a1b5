"""LangChain's messages and LangGraph's interrupts as ours, and their objects as stored values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal

from langchain_core import messages as lc
from langchain_core.documents import Document
from langchain_core.messages.base import TextAccessor
from langgraph import types
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from pydantic import TypeAdapter

from rejoinder.engine import Declined, File, Image, Message, Part, Text, ToolCall, ToolResult, Usage

from ...requests import Approval, ToolApproval
from ..adapter import Asked, Custom, named_arguments
from ..storage import Form, as_json

CLASSES = (types.Command, types.Interrupt, types.Overwrite, types.TimeoutPolicy, _DeltaSnapshot)

_JSON_TYPES = {
    **{"boolean": bool, "integer": int, "number": float, "string": str},
    **{"array": list[Any], "object": dict[str, Any]},
}

_MODELS = (
    *(lc.HumanMessage, lc.AIMessage, lc.AIMessageChunk, lc.SystemMessage, lc.ToolMessage),
    *(lc.ChatMessage, lc.FunctionMessage, lc.RemoveMessage, Document),
)


def _filled(model: Any) -> dict[str, Any]:
    """A message's fields, but for the many that are empty."""
    fields = {**vars(model), **(model.model_extra or {})}
    return {name: value for name, value in fields.items() if value or name.endswith("content")}


def _make(cls: Any, fields: dict[str, Any]) -> Any:
    return cls.model_construct(**fields)


FORMS = (
    *(Form(cls, _filled, partial(_make, cls)) for cls in _MODELS),
    Form(TextAccessor, str, TextAccessor),  # what `message.text` gives
    Form(
        types.Send,
        lambda send: [send.node, send.arg, send.timeout],
        lambda data: types.Send(data[0], data[1], timeout=data[2]),
    ),
)


def to_messages(messages: Iterable[Message]) -> Iterator[Any]:
    for message in messages:
        parts = [_block(p) for p in message.content if not isinstance(p, ToolCall | ToolResult)]
        content = parts if any(part["type"] != "text" for part in parts) else message.text
        if message.role == "assistant":
            calls = [_call(part) for part in message.content if isinstance(part, ToolCall)]
            yield lc.AIMessage(content, tool_calls=calls)
        elif message.role == "tool":
            results = (part for part in message.content if isinstance(part, ToolResult))
            yield from (lc.ToolMessage(r.output, tool_call_id=r.call_id) for r in results)
        else:
            yield (lc.HumanMessage if message.role == "user" else lc.SystemMessage)(content)


def _block(part: Part) -> dict[str, Any]:
    match part:
        case Image(url=str(url)):
            detail = {"detail": part.detail} if part.detail else {}
            return {"type": "image_url", "image_url": {"url": url, **detail}}
        case Image():
            return {"type": "image", "file_id": part.file_id}
        case File(url=str(url)):
            return {"type": "file", "url": url}
        case File():
            given = {"file_data": part.data, "file_id": part.file_id, "filename": part.filename}
            return {"type": "file", "file": {name: value for name, value in given.items() if value}}
    assert isinstance(part, Text | Declined)
    return {"type": "text", "text": part.text}


def _call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "args": named_arguments(call.arguments)}


def to_usage(message: Any) -> Usage | None:
    if not (usage := getattr(message, "usage_metadata", None)):
        return None
    given, made = usage.get("input_token_details") or {}, usage.get("output_token_details") or {}
    details = given.get("cache_read"), given.get("cache_creation"), made.get("reasoning")
    return Usage(usage["input_tokens"], usage["output_tokens"], *(n or 0 for n in details))


def to_asked(interrupt: Any, classes: Iterable[type]) -> list[Asked]:
    """What to ask for an interrupt. LangChain's approval middleware may put several in one."""
    id, value = interrupt.id, interrupt.value
    if (actions := _actions(value)) is None:
        answer_type = _type_of(interrupt.response_schema or {}, classes)
        return [Asked(id, Custom("interrupt", {"value": as_json(value)}), answer_type)]
    return [
        Asked(
            f"{id} {n}",
            ToolApproval(tool=action["name"], arguments=as_json(action["args"])),
            call_id=action.get("tool_call_id"),
        )
        for n, action in enumerate(actions)
    ]


def _type_of(schema: dict[str, Any], classes: Iterable[type]) -> Any:
    """The type behind an interrupt's `response_schema`, of which LangGraph keeps only the JSON.

    An answer that does not fit is then refused, and does not spend the request and fail the node.
    """
    for cls in classes:
        if cls.__name__ == schema.get("title") and TypeAdapter(cls).json_schema() == schema:
            return cls
    if choices := schema.get("enum"):
        return Literal[tuple(choices)]
    return _JSON_TYPES.get(str(schema.get("type")))


def to_resume(interrupt: Any, answers: Mapping[str, Any]) -> Any:
    """The answers to `to_asked(interrupt)`, as the value that `interrupt()` is to return."""
    value = interrupt.value
    if (actions := _actions(value)) is None:
        return answers[interrupt.id]
    decisions = [_decision(answers[f"{interrupt.id} {n}"]) for n in range(len(actions))]
    return {"decisions": decisions} if "action_requests" in value else decisions[0]


def _actions(value: Any) -> list[dict[str, Any]] | None:
    match value:
        case {"type": "tool_approval", "tool_call_id": str(), "name": str(), "args": dict()}:
            return [value]
        case {"action_requests": [*actions], "review_configs": [*reviews]}:
            # One that may not be both approved and rejected needs LangChain's own kind of answer.
            allowed = (set(review.get("allowed_decisions", ())) for review in reviews)
            return actions if all(each >= {"approve", "reject"} for each in allowed) else None
    return None


def _decision(answer: Approval) -> dict[str, Any]:
    return {"type": "approve"} if answer.approved else {"type": "reject", "message": answer.reason}
