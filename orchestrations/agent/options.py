"""How the fields of a client's request join an agent's own instructions, tools and settings."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from rejoinder.engine import PublicError, clip

from ..models import Prompt, ToolSpec
from ..parts import join, tool_calls

_SAMPLING = (
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "max_output_tokens",
    "parallel_tool_calls",
    "reasoning",
    "text",
)
"""The fields that any client may set. Others, such as the billing tier, never reach a provider."""
_STEERING = ("instructions", "tools", "tool_choice")
"""And those that a trusted client may."""


class Declared(ToolSpec):
    """A tool that the client declared, and runs."""


def with_options(prompt: Prompt, options: Mapping[str, Any], *, trusted: bool) -> Prompt:
    allowed = _SAMPLING + _STEERING if trusted else _SAMPLING
    asked = {k: v for k, v in options.items() if v is not None and k in allowed}
    instructions = join(prompt.instructions, asked.pop("instructions", ""))
    own = [tool.name for tool in prompt.tools]
    tools = [*prompt.tools, *(declared_tool(tool, own) for tool in asked.pop("tools", ()))]
    settings = {**prompt.settings, **asked}
    if "max_output_tokens" in prompt.settings:  # The agent's own limit is a ceiling.
        limits = settings["max_output_tokens"], prompt.settings["max_output_tokens"]
        settings["max_output_tokens"] = min(limits)
    return replace(prompt, instructions=instructions, tools=tools, settings=settings)


def with_tool_choice(prompt: Prompt, *, last_round: bool) -> Prompt:
    """Leave a `tool_choice` that fits these tools, and that lets the agent's loop end."""
    settings, tools = dict(prompt.settings), prompt.tools
    choice = settings.pop("tool_choice", None)
    if isinstance(choice, Mapping) and choice.get("type") == "allowed_tools":
        allowed = {tool.get("name") for tool in choice.get("tools", ())}
        tools, choice = [tool for tool in tools if tool.name in allowed], choice.get("mode")
    if isinstance(choice, Mapping) and all(tool.name != choice.get("name") for tool in tools):
        choice = None  # It names another agent's tool.
    if choice != "none" and _just_used_a_tool(prompt):
        choice = None
    if last_round or choice:
        settings["tool_choice"] = "none" if last_round else choice
    return replace(prompt, tools=tools, settings=settings)


def with_format(prompt: Prompt, schema: Mapping[str, Any]) -> Prompt:
    """Ask for JSON twice over, since some servers ignore the setting."""
    form = {"type": "json_schema", "name": "reply", "schema": schema, "strict": False}
    if schema.get("type") != "object":  # OpenAI takes no other at the top.
        form = {"type": "text"}
    text = {**prompt.settings.get("text", {}), "format": form}
    described = json.dumps(schema, ensure_ascii=False)
    instructions = join(prompt.instructions, f"Reply with only JSON in this schema: {described}")
    return replace(prompt, instructions=instructions, settings={**prompt.settings, "text": text})


def declared_tool(tool: Mapping[str, Any], own_names: Collection[str]) -> ToolSpec:
    if (name := tool["name"]) in own_names:
        raise PublicError(f"The agent has a tool named {clip(name)} already; rename yours.")
    parameters = tool.get("parameters") or {"type": "object", "properties": {}}
    return Declared(name, tool.get("description") or "", parameters, bool(tool.get("strict")))


def _just_used_a_tool(prompt: Prompt) -> bool:
    """Whether the prompt ends with the results of a server-side tool of this agent."""
    last = next((m for m in reversed(prompt.messages) if m.role != "tool"), None)
    if last is None or last.author != prompt.agent:
        return False
    return any(not call.client for call in tool_calls(last))
