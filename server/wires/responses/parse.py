"""From the body of `POST /responses` to a turn request, or to an error that names the cause."""

from __future__ import annotations

from typing import Any

from rejoinder.engine import Caller

from ...errors import ApiError
from ...http.body import MAX_VALUES, parse_json
from ...http.fields import boolean, identifier, optional, string, unsupported
from ...turns.request import AfterResponse, ByHistory, Cause, InConversation, Target, TurnRequest
from .items import parse_items
from .options import parse_options


def parse_create(body: bytes, caller: Caller, *, max_depth: int, max_items: int) -> TurnRequest:
    raw = parse_json(body, max_depth=max_depth, max_values=max(MAX_VALUES, 50 * max_items))
    if not raw and b"{" not in body:
        message = 'The request has no body. Send JSON, such as {"input": "Hello"}.'
        raise ApiError("invalid_json", message)
    get = raw.get
    if get("messages") and get("input") is None:
        # Ignoring it, as other unknown fields are, would run the agent on nothing.
        raise unsupported("messages", "Chat Completions", "Send the messages as 'input'.")

    previous = optional(identifier, get("previous_response_id"), "previous_response_id")
    conversation = optional(_conversation, get("conversation"), "conversation")
    if previous and conversation:
        message = "Give either 'conversation' or 'previous_response_id', not both."
        raise ApiError("mutually_exclusive_parameters", message, param="conversation")

    background = optional(boolean, get("background"), "background") is True
    store = optional(boolean, get("store"), "store") is not False
    if background and not store:
        message = "A background response must be stored to be read. Leave out 'store': false."
        raise ApiError("invalid_request", message, param="store")

    target: Target = ByHistory()
    if previous or conversation:
        target = AfterResponse(previous) if previous else InConversation(str(conversation))
    return TurnRequest(
        Cause.CHAT,
        caller,
        target,
        optional(string, get("model"), "model") or None,
        parse_items(get("input"), param="input", max_items=max_items),
        parse_options(raw),
        store,
        optional(boolean, get("stream"), "stream") is True,
        background,
    )


def _conversation(value: Any, param: str) -> str:
    if type(value) is dict:
        return identifier(value.get("id"), f"{param}.id")
    return identifier(value, param)
