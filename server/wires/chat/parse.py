"""From the body of `POST /chat/completions` to a turn request."""

from __future__ import annotations

from typing import Any

from rejoinder.engine import Caller, Declined, Part

from ...errors import ApiError
from ...http.fields import (
    array,
    boolean,
    choice,
    identifier,
    integer,
    invalid,
    mapping,
    optional,
    string,
    unsupported,
)
from ...ledger.format.items import ROLES, Item, Json, call_item, message_item, output_item_of
from ...ledger.format.records import BY_CALLS, IN_WORDS
from ...settings import Settings
from ...turns.request import ByHistory, Cause, TurnRequest
from ..parsing import parse_body, parse_content
from ..responses.items import check_count, parse_part, without_thoughts
from ..responses.options import declares_request_info, parse_options
from .chunks import WIRE

_SAME_OPTIONS = (
    "tools",
    "parallel_tool_calls",
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "top_logprobs",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "user",
)
_UNSUPPORTED = {
    "logprobs": ("log probabilities", "Leave it out."),
    "audio": ("audio output", "Leave it out."),
    "functions": ("the older form of tools", "Declare them in 'tools'."),
}


def parse_completion(body: bytes, caller: Caller, settings: Settings) -> tuple[TurnRequest, bool]:
    """The request, and whether its stream is to end with the usage."""
    raw = parse_body(body, settings)
    for name, (what, way_out) in _UNSUPPORTED.items():
        if raw.get(name):
            raise unsupported(name, what, way_out)
    if raw.get("n") is not None and integer(raw["n"], "n", 1) > 1:
        raise unsupported("n", "several choices", "Send the request once for each.")
    items = _messages(raw.get("messages"), settings.max_items)
    options = _options(raw, settings)
    streaming = optional(mapping, raw.get("stream_options"), "stream_options") or {}
    wants_usage = optional(boolean, streaming.get("include_usage"), "stream_options.include_usage")
    request = TurnRequest(
        Cause.CHAT,
        caller,
        ByHistory(),
        optional(string, raw.get("model"), "model") or None,
        items,
        options,
        stream=optional(boolean, raw.get("stream"), "stream") is True,
        wire=WIRE.name,
        manner=BY_CALLS if declares_request_info(options) else IN_WORDS,
        input_name="messages",
    )
    return request, wants_usage is True


def _options(raw: Json, settings: Settings) -> Json:
    """As the Responses API spells them, and checked by its rules."""
    given = {name: raw.get(name) for name in _SAME_OPTIONS}
    spelt: dict[str, str] = {}
    for name in ("max_tokens", "max_completion_tokens"):
        if raw.get(name) is not None:
            given["max_output_tokens"], spelt["max_output_tokens"] = raw[name], name
    if raw.get("reasoning_effort") is not None:
        given["reasoning"] = {"effort": raw["reasoning_effort"]}
    text = {"format": _unnested(raw.get("response_format")), "verbosity": raw.get("verbosity")}
    if any(value is not None for value in text.values()):
        given["text"] = text
    given["tool_choice"] = _unnested(raw.get("tool_choice"))
    if type(given["tools"]) is list:
        given["tools"] = [_unnested(tool) for tool in given["tools"]]
        if any(type(tool) is dict and tool.get("type") == "custom" for tool in given["tools"]):
            raise unsupported("tools", "custom tools in Chat Completions", "Declare a function.")
    try:
        return parse_options(given, ignore_hosted_tools=settings.ignore_hosted_tools)
    except ApiError as error:
        spelt |= {"text.format": "response_format", "reasoning.effort": "reasoning_effort"}
        raise error.naming(spelt | {"text.verbosity": "verbosity"}) from None


def _unnested(value: Any) -> Any:
    """Chat Completions puts the fields of a typed object under the name of its type."""
    if type(value) is dict and type(kind := value.get("type")) is str:
        return inner | {"type": kind} if type(inner := value.get(kind)) is dict else value
    return value


def _messages(raw: Any, max_items: int) -> list[Item]:
    if type(raw) is not list or not raw:
        raise invalid("messages", 'a list such as [{"role": "user", "content": "Hello"}]', raw)
    check_count(raw, "messages", max_items)
    return [item for n, each in enumerate(raw) for item in _message(each, f"messages[{n}]")]


def _message(raw: Any, at: str) -> list[Item]:
    role = choice(mapping(raw, at).get("role"), f"{at}.role", (*ROLES, "tool"))
    if role == "assistant":
        return _reply(raw, at)
    parts = parse_content(raw.get("content"), f"{at}.content", _part)
    if role != "tool":
        return [message_item(role, parts)]
    return [output_item_of(identifier(raw.get("tool_call_id"), f"{at}.tool_call_id"), parts)]


def _reply(raw: Json, at: str) -> list[Item]:
    parts, _ = without_thoughts(parse_content(raw.get("content") or [], f"{at}.content", _part))
    if refusal := optional(string, raw.get("refusal"), f"{at}.refusal"):
        parts.append(Declined(refusal))
    calls = tool_calls(raw.get("tool_calls"), f"{at}.tool_calls")
    return [message_item("assistant", parts), *calls] if parts or not calls else calls


def tool_calls(raw: Any, at: str) -> list[Item]:
    calls = []
    for index, call in enumerate(optional(array, raw, at) or ()):
        where = f"{at}[{index}]"
        id = identifier(mapping(call, where).get("id"), f"{where}.id")
        function = mapping(call.get("function"), f"{where}.function")
        name = identifier(function.get("name"), f"{where}.function.name")
        calls.append(call_item(id, name, function.get("arguments")))
    return calls


def _part(raw: Any, at: str) -> Part:
    if type(raw) is not dict or raw.get("type") != "file":
        return parse_part(raw, at)
    return parse_part(mapping(raw.get("file"), f"{at}.file") | {"type": "input_file"}, f"{at}.file")
