"""From AG-UI's `RunAgentInput` to a turn request."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rejoinder.engine import Caller, File, Image, Part, Text

from ...errors import ApiError, quote
from ...http.fields import (
    array,
    choice,
    identifier,
    mapping,
    optional,
    string,
    unsupported,
)
from ...ledger.format.items import (
    ROLES,
    Item,
    Json,
    message_item,
    output_item,
    output_item_of,
    reasoning_item,
)
from ...ledger.format.records import OWN_BY_CALLS
from ...settings import Settings
from ...turns.request import ByHistory, Cause, TurnRequest
from ..chat.parse import tool_calls
from ..parsing import parse_body, parse_content
from ..responses.items import check_count
from ..responses.options import parse_options
from .events import WIRE


@dataclass(slots=True)
class RunInput:
    thread: str
    run: str
    request: TurnRequest
    answers: list[Item]
    cancelled: list[str]

    @property
    def has_message(self) -> bool:
        """Whether the user has said something since the last reply."""
        return any(item.listed.get("role") == "user" for item in self.request.items[-1:])


def parse_run(body: bytes, agent: str, caller: Caller, settings: Settings) -> RunInput:
    raw = parse_body(body, settings)
    thread, run = (identifier(raw.get(name), name) for name in ("threadId", "runId"))
    messages = array(raw.get("messages"), "messages")
    resume = optional(array, raw.get("resume"), "resume") or []
    for name, entries in (("messages", messages), ("resume", resume)):
        check_count(entries, name, settings.max_items)
    items = [item for n, each in enumerate(messages) for item in _message(each, f"messages[{n}]")]
    answers, cancelled = _resume(resume)
    if resume:
        items = _with_answers(items, answers, cancelled)
    request = TurnRequest(
        Cause.CHAT,
        caller,
        ByHistory(thread),
        agent,
        items,
        parse_options({"tools": raw.get("tools") or None, "instructions": _context(raw)}),
        stream=True,
        wire=WIRE.name,
        manner=OWN_BY_CALLS,
        input_name="resume" if resume else "messages",
    )
    return RunInput(thread, run, request, answers, cancelled)


def _resume(entries: list[Any]) -> tuple[list[Item], list[str]]:
    answers, cancelled, seen = [], [], set()
    for index, entry in enumerate(entries):
        at = f"resume[{index}]"
        id = identifier(mapping(entry, at).get("interruptId"), f"{at}.interruptId")
        if id in seen:
            message = f"'resume' has two entries for the interrupt {quote(id)}. Give each one."
            raise ApiError("invalid_request", message, param=f"{at}.interruptId")
        seen.add(id)
        if choice(entry.get("status"), f"{at}.status", ("resolved", "cancelled")) == "cancelled":
            cancelled.append(id)
        else:
            answers.append(output_item(id, entry.get("payload")))
    return answers, cancelled


def _with_answers(items: list[Item], answers: list[Item], cancelled: list[str]) -> list[Item]:
    """The history with the answers at its end.

    If it lacks the interrupts' tool calls, only the answers are kept: its last user message could
    then be a new one, or the one that led to the interrupt, and must not run twice.
    """
    resumed = {*cancelled, *(answer.call_id for answer in answers)}
    if not any(item.kind == "call" and item.call_id in resumed for item in items):
        return answers
    return [
        item for item in items if item.kind != "output" or item.call_id not in resumed
    ] + answers


def _context(raw: Json) -> str | None:
    lines = []
    for index, entry in enumerate(optional(array, raw.get("context"), "context") or ()):
        at = f"context[{index}]"
        what = string(mapping(entry, at).get("description"), f"{at}.description")
        lines.append(f"{what}: {string(entry.get('value'), f'{at}.value')}")
    return "\n".join(lines) or None


def _message(raw: Any, at: str) -> list[Item]:
    roles = (*ROLES, "tool", "reasoning", "activity")
    match choice(mapping(raw, at).get("role"), f"{at}.role", roles):
        case "activity":  # the front end's own display
            return []
        case "reasoning":
            items = [reasoning_item([string(raw.get("content"), f"{at}.content")])]
        case "tool":
            id = identifier(raw.get("toolCallId"), f"{at}.toolCallId")
            error = optional(string, raw.get("error"), f"{at}.error")
            parts = parse_content(raw.get("content"), f"{at}.content", _part)
            return [output_item_of(id, [*parts, Text(f"\nError: {error}")] if error else parts)]
        case "assistant":
            text = optional(string, raw.get("content"), f"{at}.content")
            items = [message_item("assistant", [Text(text)])] if text else []
            items += tool_calls(raw.get("toolCalls"), f"{at}.toolCalls")
            items = items or [reasoning_item([])]  # it says nothing, but its id names a response
        case role:
            return [message_item(role, parse_content(raw.get("content"), f"{at}.content", _part))]
    for item in items[:1]:
        item.id = optional(string, raw.get("id"), f"{at}.id")
    return items


def _part(raw: Any, at: str) -> Part:
    kind = string(mapping(raw, at).get("type"), f"{at}.type")
    if kind == "text":
        return Text(string(raw.get("text"), f"{at}.text"))
    if kind not in ("image", "document"):
        way_out = "It takes text, image and document."
        raise unsupported(f"{at}.type", f"content of type {quote(kind)}", way_out)
    source, at = mapping(raw.get("source"), f"{at}.source"), f"{at}.source"
    value = identifier(source.get("value"), f"{at}.value")
    match choice(source.get("type"), f"{at}.type", ("data", "url", "file")):
        case "file":
            return Image(None, value) if kind == "image" else File(file_id=value)
        case "url":
            return Image(value) if kind == "image" else File(url=value)
    url = f"data:{identifier(source.get('mimeType'), f'{at}.mimeType')};base64,{value}"
    return Image(url) if kind == "image" else File(data=url)
