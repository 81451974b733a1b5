"""From the body of `POST /responses` to a turn request, or to an error that names the cause."""

from __future__ import annotations

from typing import Any

from rejoinder.engine import Caller

from ...errors import ApiError
from ...http.fields import boolean, identifier, optional, string, unsupported
from ...ledger.format.items import Json
from ...ledger.format.records import BY_CALLS, IN_WORDS
from ...settings import Settings
from ...turns.request import AfterResponse, ByHistory, Cause, InConversation, Target, TurnRequest
from ..parsing import parse_body
from .items import parse_items
from .options import declares_request_info, parse_options


def parse_create(body: bytes, caller: Caller, settings: Settings) -> TurnRequest:
    return turn_request(parse_body(body, settings), caller, settings)


def turn_request(raw: Json, caller: Caller, settings: Settings) -> TurnRequest:
    get = raw.get
    if get("messages") and get("input") is None:
        # Ignoring it, as other unknown fields are, would run the agent on nothing.
        way_out = "Send them as 'input', or post to /chat/completions."
        raise unsupported("messages", "messages on this route", way_out)

    previous = optional(identifier, get("previous_response_id"), "previous_response_id")
    conversation = optional(_conversation, get("conversation"), "conversation")
    if previous and conversation:
        message = "Give either 'conversation' or 'previous_response_id', not both."
        raise ApiError("mutually_exclusive_parameters", message, param="conversation")

    background = optional(boolean, get("background"), "background") is True
    store = optional(boolean, get("store"), "store") is not False or settings.always_store
    if background and not store:
        message = "A background response must be stored to be read. Leave out 'store': false."
        raise ApiError("invalid_request", message, param="store")

    target: Target = ByHistory()
    if previous or conversation:
        target = AfterResponse(previous) if previous else InConversation(str(conversation))
    items = parse_items(get("input"), param="input", max_items=settings.max_items)
    options = parse_options(raw, ignore_hosted_tools=settings.ignore_hosted_tools)
    in_words = settings.ask_in_words and not declares_request_info(options)
    return TurnRequest(
        Cause.CHAT,
        caller,
        target,
        optional(string, get("model"), "model") or None,
        items,
        options,
        store,
        optional(boolean, get("stream"), "stream") is True,
        background,
        manner=IN_WORDS if in_words else BY_CALLS,
    )


def _conversation(value: Any, param: str) -> str:
    if type(value) is dict:
        return identifier(value.get("id"), f"{param}.id")
    return identifier(value, param)
