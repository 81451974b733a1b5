"""A prompt, made into one that the strictest provider or chat template accepts.

Whatever a model once wrote is sent back in every later prompt of its chat. So one call that a
provider cannot parse would fail them all, and nothing here trusts the history.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

import orjson

from rejoinder.engine import File, Image, Message, Part, Text, ToolCall, ToolResult

from ..parts import attachments, join, question_at, tool_name
from . import Prompt, ToolSpec

_OPENING = Message("user", "(The conversation is under way.)")
_NO_REPLY = Message("assistant", "(I have not replied to that.)")


def conformed(prompt: Prompt, names: Mapping[str, str], call_id: Callable[[str], str]) -> Prompt:
    """One system message, then user and assistant in turn, with calls that any server can parse.

    `names` gives the name under which each tool is offered, and `call_id` an id that the API takes.
    """
    system = [message for message in prompt.messages if message.role == "system"]
    # Only a user's message can carry what was attached to a system message.
    messages = [Message("user", found) for m in system if (found := attachments(m.content))]
    for message in prompt.messages:
        if message.role == "system":
            continue
        if message.role != "user" and not _is_text(message):
            parts = [_readable(part, message, names, call_id) for part in message.content]
            message = Message(message.role, parts, message.author)
        messages.append(message)
    settings = dict(prompt.settings)
    if isinstance(choice := settings.get("tool_choice"), Mapping) and choice.get("name") in names:
        settings["tool_choice"] = {**choice, "name": names[choice["name"]]}
    return Prompt(
        join(prompt.instructions, *(message.text for message in system)),
        list(_in_turn(messages, opens=any(message.role == "user" for message in messages))),
        [_described(tool, names[tool.name]) for tool in prompt.tools],
        settings,
        prompt.agent,
    )


def wants_json(prompt: Prompt) -> bool:
    form = (prompt.settings.get("text") or {}).get("format") or {}
    return bool(form.get("type", "text") != "text")


def without_attachments(prompt: Prompt, why_not: Callable[[Image | File], str | None]) -> Prompt:
    """With a placeholder for each image or file that `why_not` objects to.

    The user's last message stays whole: an answer that ignored part of it would be wrong.
    """
    messages, question = list(prompt.messages), question_at(prompt.messages)
    for n, message in enumerate(messages):
        if n == question or _is_text(message):
            continue
        reasons = {part: why for part in attachments(message.content) if (why := why_not(part))}
        if not reasons:
            continue
        parts: list[Part] = [part for part in message.content if part not in reasons]
        note = " ".join(f"[An attachment is left out. {why}]" for why in reasons.values())
        if parts and isinstance(result := parts[0], ToolResult):
            parts[0] = replace(result, output=join(result.output, note))
        else:
            parts.append(Text(note))
        messages[n] = replace(message, content=tuple(parts))
    return replace(prompt, messages=messages)


def with_memos(prompt: Prompt, memo_of: Callable[[ToolCall], str]) -> Prompt:
    """With another memo on each tool call."""

    def changed(message: Message) -> Message:
        parts = (
            replace(part, memo=memo_of(part)) if isinstance(part, ToolCall) else part
            for part in message.content
        )
        return replace(message, content=tuple(parts))

    return replace(prompt, messages=[changed(message) for message in prompt.messages])


def _is_text(message: Message) -> bool:
    return len(message.content) == 1 and type(message.content[0]) is Text


def _readable(
    part: Part, message: Message, names: Mapping[str, str], call_id: Callable[[str], str]
) -> Part:
    if isinstance(part, ToolCall):
        name = names.get(part.name) or tool_name(part.name)
        arguments = part.arguments if _is_object(part.arguments) else "{}"
        return ToolCall(call_id(part.id), name, arguments, part.client, part.memo)
    if isinstance(part, ToolResult):
        return ToolResult(call_id(part.call_id), part.output, part.error)
    if isinstance(part, Image | File) and message.role == "assistant":
        what = part.filename if isinstance(part, File) else "an image"
        return Text(f"[Attached: {what or 'a file'}]")
    return part


def _is_object(arguments: str) -> bool:
    try:
        return isinstance(orjson.loads(arguments), dict)
    except orjson.JSONDecodeError:
        return False


def _described(tool: ToolSpec, name: str) -> ToolSpec:
    """MCP lets a tool with no arguments leave out `properties`, which OpenAI requires."""
    properties = tool.parameters.get("properties") or {}
    schema = {"type": "object", **tool.parameters, "properties": properties}
    return ToolSpec(name, tool.description, schema, tool.strict)


def _in_turn(messages: Iterable[Message], *, opens: bool) -> Iterator[Message]:
    last = None
    for role, group in groupby(messages, lambda message: message.role):
        if last is None and role == "assistant" and opens:
            yield _OPENING
        elif last == "tool" and role == "user":
            yield _NO_REPLY
        run, last = list(group), role
        if role == "tool" or len(run) == 1:
            yield from run
        else:
            yield _merged(run)


def _merged(run: list[Message]) -> Message:
    """It has no author if any of them is the user's own, and so still ends a model's turn."""
    parts = list(run[0].content)
    for message in run[1:]:
        if message.text:
            parts.append(Text("\n\n"))
        parts += message.content
    author = run[-1].author if all(message.author for message in run) else None
    return Message(run[0].role, parts, author)
