"""The response object, in one shape for OpenAI's SDKs and Open Responses."""

from __future__ import annotations

import math
from typing import Any

from rejoinder.engine import Usage

from ...ledger.format.records import Response
from .tools import FORMS, as_declared

# Open Responses lacks OpenAI's outermost efforts, so the nearest stands for each in the echo.
_NEAREST_EFFORT = {"minimal": "low", "max": "xhigh"}
_TOOL_DEFAULTS = {"description": None, "parameters": None, "strict": None}


def failure(response: Response) -> dict[str, Any]:
    """The error of a response that failed or was cancelled."""
    message = response.error or "The response was cancelled."
    return {"code": "server_error", "type": "server_error", "message": message, "param": None}


def pending(response: Response) -> list[dict[str, Any]]:
    """What a response waited for when it ended."""
    return [
        {
            "id": wait.id,
            "type": wait.type,
            "kind": wait.kind,
            "to": wait.to,
            "expires_at": wait.deadline and math.ceil(wait.deadline),
        }
        for wait in response.waiting
    ]


def render_response(response: Response) -> dict[str, Any]:
    """The result shares values with the response's options."""
    id, status, options = response.id, response.status, response.options
    get, usage = options.get, response.total_usage()
    rendered = {
        "id": id.response,
        "object": "response",
        "created_at": response.created_at,
        "completed_at": response.completed_at,
        "status": status,
        "model": response.model,
        "output": response.listed_output(),
        "error": failure(response) if status == "failed" else None,
        "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
        "usage": None if usage is None else render_usage(usage),
        "previous_response_id": response.previous and id.sibling(response.previous).response,
        "background": response.background,
        "store": response.store,
        "instructions": get("instructions"),
        "tools": [_TOOL_DEFAULTS | tool for tool in options["tools"]] if get("tools") else [],
        "tool_choice": get("tool_choice", "auto"),
        "parallel_tool_calls": get("parallel_tool_calls", True),
        "text": _text(options["text"]) if "text" in options else {"format": {"type": "text"}},
        "reasoning": _reasoning(options["reasoning"]) if "reasoning" in options else None,
        "temperature": get("temperature", 1.0),
        "top_p": get("top_p", 1.0),
        "presence_penalty": get("presence_penalty", 0.0),
        "frequency_penalty": get("frequency_penalty", 0.0),
        "top_logprobs": 0,
        "max_output_tokens": get("max_output_tokens"),
        "max_tool_calls": get("max_tool_calls"),
        "truncation": get("truncation", "disabled"),
        "service_tier": "default",  # the tier that was used, whichever was asked for
        "metadata": get("metadata", {}),
        "safety_identifier": get("safety_identifier"),
        "prompt_cache_key": get("prompt_cache_key"),
        "pending": pending(response),
    }
    if response.in_conversation:
        rendered["conversation"] = {"id": f"conv_{id.conversation}"}
    if "user" in options:
        rendered["user"] = options["user"]
    if FORMS in options:
        rendered["output"] = [as_declared(item, options) for item in response.listed_output()]
    if response.steered:
        rendered["incomplete_details"] = {"reason": "steered"}
    return rendered | response.echo if response.echo else rendered


def render_usage(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def _text(text: dict[str, Any]) -> dict[str, Any]:
    form = text.get("format", {"type": "text"})
    if form["type"] == "json_schema":
        # No value suits both here: Open Responses allows only a null `schema`, and OpenAI's types
        # only an object. Clients are written against OpenAI.
        form = {"description": None, "strict": False} | form
    return text | {"format": form}


def _reasoning(reasoning: dict[str, Any]) -> dict[str, Any]:
    effort = reasoning.get("effort")
    return {
        "effort": _NEAREST_EFFORT.get(effort or "", effort),
        "summary": reasoning.get("summary"),
    }
