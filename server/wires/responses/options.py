"""The fields of a request that reach the agents or are echoed in the response."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson

from ...errors import ApiError, quote
from ...http.fields import (
    array,
    boolean,
    choice,
    identifier,
    integer,
    invalid,
    mapping,
    number,
    optional,
    string,
    unsupported,
)
from ...ledger.format.items import REQUEST_INFO
from .tools import CLIENT_TYPES, FORMS, as_functions, flat_name

_Object = dict[str, Any]
_Check = Callable[[Any, str], Any]

TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
MAX_TOOLS = 2048
TOOL_MODES = ("auto", "none", "required")
VERBOSITIES = ("low", "medium", "high")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
SUMMARIES = ("auto", "concise", "detailed")


def parse_options(request: _Object, *, ignore_hosted_tools: bool = False) -> _Object:
    """The options that were given and are not null, in one spelling."""
    options: _Object = {}
    if ignore_hosted_tools and _is_hosted(request.get("tool_choice"), "allowed_tools"):
        request = request | {"tool_choice": None}
    for name, value in request.items():
        if value is None:
            continue
        if name == "tools":
            options |= _tools(value, name, ignore_hosted_tools)
        elif check := _OPTIONS.get(name):
            options[name] = check(value, name)
        elif value and name in _UNSUPPORTED:
            raise unsupported(name, *_UNSUPPORTED[name])
    if type(chosen := options.get("tool_choice")) is dict:
        declared = {tool["name"] for tool in options.get("tools", ())}
        for tool in chosen.get("tools", (chosen,)):
            if tool["name"] not in declared:
                message = f"'tool_choice' names {quote(tool['name'])}, which is not in 'tools'."
                raise ApiError("invalid_request", message, param="tool_choice")
    return options


def declares_request_info(options: _Object) -> bool:
    return any(tool["name"] == REQUEST_INFO for tool in options.get("tools", ()))


def parse_metadata(raw: Any, param: str = "metadata") -> dict[str, str]:
    """Metadata within OpenAI's bounds. A null value is left out."""
    if raw is None:
        return {}
    metadata = {key: value for key, value in mapping(raw, param).items() if value is not None}
    if len(metadata) > 16:
        message = f"'{param}' has {len(metadata)} keys, and the limit is 16."
        raise ApiError("invalid_request", message, param=param)
    for key, value in metadata.items():
        if len(key) > 64:
            message = f"The key {quote(key)} of '{param}' is longer than 64 characters."
            raise ApiError("invalid_request", message, param=param)
        if type(value) is not str or len(value) > 512:
            raise invalid(f"{param}.{key}", "a string of at most 512 characters", value)
    return metadata


def _given(raw: _Object, at: str, **checks: _Check) -> _Object:
    return {
        name: check(raw[name], f"{at}.{name}")
        for name, check in checks.items()
        if raw.get(name) is not None
    }


def _name(value: Any, at: str) -> str:
    if type(value) is not str or not TOOL_NAME.fullmatch(value):
        raise invalid(at, "1 to 128 letters, digits, underscores, dots or hyphens", value)
    return value


def _schema(value: Any, at: str) -> Any:
    try:
        orjson.dumps(mapping(value, at))
    except orjson.JSONEncodeError:
        return _narrowed(value, at)
    return value


def _narrowed(value: Any, at: str) -> Any:
    """Integers beyond 64 bits become floats: JavaScript writes the bound 1e20 as one."""
    if type(value) is dict:
        return {key: _narrowed(entry, at) for key, entry in value.items()}
    if type(value) is list:
        return [_narrowed(entry, at) for entry in value]
    if type(value) is int and not -(2**63) <= value < 2**64:
        if abs(value) > sys.float_info.max:
            raise ApiError("invalid_request", f"'{at}' holds a number beyond 1e308.", param=at)
        return float(value)
    return value


def _function(raw: Any, at: str) -> _Object:
    """A function tool or a choice of one, also in the nested spelling of Chat Completions."""
    tool = mapping(raw, at)
    kind = optional(string, tool.get("type"), f"{at}.type") or "function"
    if kind != "function":
        way_out = (
            "Declare a function tool, give the tool to the agent on the server, "
            "or set REJOINDER_IGNORE_HOSTED_TOOLS there."
        )
        raise unsupported(f"{at}.type", f"tools of type {quote(kind)}", way_out)
    return nested if type(nested := tool.get("function")) is dict else tool


def _named(raw: Any, at: str) -> _Object:
    return {"type": "function", "name": _name(_function(raw, at).get("name"), f"{at}.name")}


def _tool_list(value: Any, at: str) -> list[Any]:
    if len(tools := array(value, at)) > MAX_TOOLS:
        message = f"'{at}' has {len(tools):,} tools, and the limit is {MAX_TOOLS:,}."
        raise ApiError("request_too_large", message, param=at)
    return tools


def _is_hosted(tool: Any, *other_types: str) -> bool:
    return type(tool) is dict and tool.get("type") not in (*CLIENT_TYPES, *other_types)


def _tools(value: Any, param: str, ignore_hosted: bool) -> _Object:
    """The options `tools` and, if there are any, `tool_forms`."""
    tools: dict[str, _Object] = {}
    forms = {}
    declared = [
        function
        for index, raw in enumerate(_tool_list(value, param))
        if not (ignore_hosted and _is_hosted(raw))
        for function in as_functions(raw, f"{param}[{index}]")
    ]
    for raw, at, form in _tool_list(declared, param):
        tool = _named(raw, at) | _given(
            _function(raw, at), at, description=string, parameters=_schema, strict=boolean
        )
        if tools.setdefault(tool["name"], tool) is not tool:
            message = f"Two tools are named {quote(tool['name'])}. Give each its own name."
            raise ApiError("invalid_request", message, param=f"{at}.name")
        if form is not None:
            forms[tool["name"]] = form
    return {"tools": list(tools.values())} | ({FORMS: forms} if forms else {})


def _chosen(raw: Any, at: str) -> _Object:
    if mapping(raw, at).get("type") == "custom" or raw.get("namespace"):
        raw = {"name": flat_name(raw, at)}
    return _named(raw, at)


def _tool_choice(value: Any, at: str) -> str | _Object:
    if type(value) is not dict:
        return choice(value, at, TOOL_MODES)
    if value.get("type") != "allowed_tools":
        return _chosen(value, at)
    mode = choice(value.get("mode") or "auto", f"{at}.mode", TOOL_MODES)
    listed = _tool_list(value.get("tools"), f"{at}.tools")
    tools = [_chosen(raw, f"{at}.tools[{index}]") for index, raw in enumerate(listed)]
    return "none" if mode == "none" else {"type": "allowed_tools", "mode": mode, "tools": tools}


def _format(value: Any, at: str) -> _Object:
    raw = mapping(value, at)
    kind = raw.get("type") or ("json_schema" if "schema" in raw else None)
    if choice(kind, f"{at}.type", ("text", "json_object", "json_schema")) != "json_schema":
        return {"type": kind}
    schema = _schema(raw.get("schema"), f"{at}.schema")
    given = _given(raw, at, name=identifier, description=string, strict=boolean)
    return {"type": kind, "name": "response", "schema": schema} | given


def _one_of(*among: str) -> _Check:
    return partial(choice, among=among)


def _text(value: Any, at: str) -> _Object:
    return _given(mapping(value, at), at, format=_format, verbosity=_one_of(*VERBOSITIES))


def _reasoning(value: Any, at: str) -> _Object:
    return _given(mapping(value, at), at, effort=_one_of(*EFFORTS), summary=_one_of(*SUMMARIES))


def _top_logprobs(value: Any, at: str) -> int:
    if integer(value, at, 0, 20):
        raise unsupported(at, "log probabilities", "Leave it out.")
    return 0


_OPTIONS: dict[str, _Check] = {
    "instructions": string,
    "tool_choice": _tool_choice,
    "parallel_tool_calls": boolean,
    "text": _text,
    "reasoning": _reasoning,
    "temperature": partial(number, low=0, high=2),
    "top_p": partial(number, low=0, high=1),
    "presence_penalty": partial(number, low=-2, high=2),
    "frequency_penalty": partial(number, low=-2, high=2),
    "max_output_tokens": partial(integer, low=1),
    "max_tool_calls": partial(integer, low=1),
    "top_logprobs": _top_logprobs,
    "truncation": _one_of("auto", "disabled"),
    "service_tier": identifier,
    "metadata": parse_metadata,
    "safety_identifier": string,
    "prompt_cache_key": string,
    "user": string,
}

_UNSUPPORTED = {
    "prompt": ("prompt templates", "Send the text in 'input' or 'instructions'."),
    "context_management": ("compaction", "Leave it out."),
    "moderation": ("moderation", "Leave it out, and moderate in the workflow."),
}
