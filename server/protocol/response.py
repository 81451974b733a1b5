"""The response object and list pages, in one shape for OpenAI's SDKs and Open Responses."""

from __future__ import annotations

from typing import Any

from rejoinder.engine import Usage

# Open Responses lacks OpenAI's outermost efforts, so the nearest stands for each in the echo.
_NEAREST_EFFORT = {"minimal": "low", "max": "xhigh"}
_TOOL_DEFAULTS = {"description": None, "parameters": None, "strict": None}


def render_response(
    *,
    id: str,
    model: str,
    created_at: int,
    completed_at: int | None,
    status: str,
    output: list[dict[str, Any]],
    options: dict[str, Any],
    previous_response_id: str | None,
    conversation: str | None,
    background: bool,
    store: bool,
    usage: Usage | None,
    error: dict[str, Any] | None,
    incomplete_reason: str | None,
) -> dict[str, Any]:
    """`options` are those of a parsed request. The result shares `output` and their values."""
    get = options.get
    response = {
        "id": id,
        "object": "response",
        "created_at": created_at,
        "completed_at": completed_at,
        "status": status,
        "model": model,
        "output": output,
        "error": error,
        "incomplete_details": {"reason": incomplete_reason} if incomplete_reason else None,
        "usage": None if usage is None else _usage(usage),
        "previous_response_id": previous_response_id,
        "background": background,
        "store": store,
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
    }
    if conversation is not None:
        response["conversation"] = {"id": conversation}
    if "user" in options:
        response["user"] = options["user"]
    return response


def _usage(usage: Usage) -> dict[str, Any]:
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


def render_page(items: list[dict[str, Any]], has_more: bool) -> dict[str, Any]:
    """An empty page has empty ids, since OpenAI's types allow no null there."""
    return {
        "object": "list",
        "data": items,
        "first_id": items[0]["id"] if items else "",
        "last_id": items[-1]["id"] if items else "",
        "has_more": has_more,
    }
