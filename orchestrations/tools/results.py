"""The message in which a model is told what came of a tool call."""

from __future__ import annotations

import json
import logging
from dataclasses import replace
from typing import Any

from rejoinder.engine import File, Image, Message, PublicError, ToolCall, ToolResult

from ..parts import abridged, attachments
from ..schemas import as_text

log = logging.getLogger("rejoinder.tools")

MAX_RESULT = 4_000_000
"""Characters. More would fit no model, and would count against the checkpoint for ever."""


def failure_message(owner: str, call: ToolCall, error: Exception) -> Message:
    """A model may repeat what it is told, and an exception's text may hold a secret."""
    log.warning("The tool %r of %r failed.", call.name, owner, exc_info=error)
    told = str(error) if isinstance(error, PublicError) else ""
    told = told or f"the tool failed with {type(error).__name__}."
    return result_message(owner, call, f"Error: {told}", error=True)


def result_message(owner: str, call: ToolCall, output: object, *, error: bool = False) -> Message:
    items = output if isinstance(output, list | tuple) else [output]
    if attached := attachments(items):
        text = "\n".join(as_text(item) for item in items if not isinstance(item, Image | File))
    else:
        text = as_text(output)
    told = ToolResult(call.id, abridged(text, MAX_RESULT), error)
    return Message("tool", [told, *attached], owner)


def saying_edited(message: Message, arguments: dict[str, Any] | None) -> Message:
    """Otherwise the model would report what it had asked for, and not what was done."""
    result, *attached = message.content
    assert isinstance(result, ToolResult)
    note = f"An approver changed the arguments to {json.dumps(arguments, ensure_ascii=False)}."
    told = replace(result, output=f"{note}\n{result.output}")
    return Message("tool", [told, *attached], message.author)
