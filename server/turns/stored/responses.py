"""Finding, deleting and tracing a response, for the callers who may."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rejoinder.engine import Caller, CheckpointUnreadable
from rejoinder.engine.host import LaterFormat

from ...errors import ApiError, quote
from ...ledger.format import ids
from ...ledger.format.items import Json
from ...ledger.format.records import Response
from ...ledger.format.traces import render_trace, without_content
from ...ledger.reader import Ledger, Link
from ...ledger.upkeep.erasure import erase_response, erase_unreadable
from ...stores import Key
from ..replica import Replica
from ..run import recovery
from ..run.erasing import try_to_erase

May = Callable[[Caller, Response], bool]


def is_operator(caller: Caller) -> bool:
    """A key with no user counts as one."""
    return caller.user is None or "operator" in caller.roles


def may_read(caller: Caller, response: Response) -> bool:
    return response.store and response.visible_to(caller)


def may_retrieve(caller: Caller, response: Response) -> bool:
    """An approver may retrieve the response that their answer made, and gets its receipt."""
    return may_read(caller, response) or response.made_by(caller.user)


def may_cancel(caller: Caller, response: Response) -> bool:
    return response.visible_to(caller)


def may_inspect(caller: Caller, response: Response) -> bool:
    """An operator may trace and resume any response of the tenant, but not read it."""
    return response.store and (response.visible_to(caller) or is_operator(caller))


async def find(replica: Replica, caller: Caller, given: str, may: May = may_read) -> Link:
    """A response that the caller may not have is one that does not exist."""
    id = ids.of_response(given)
    link = await replica.ledger.link(caller.tenant, id) if id else None
    if link is None or link.response.deleted or not may(caller, link.response):
        raise _missing(given)
    return link


def _missing(given: str) -> ApiError:
    return ApiError("not_found", f"Response {quote(given)} was not found. It may have expired.")


async def delete(replica: Replica, caller: Caller, given: str) -> None:
    if (id := ids.of_response(given)) is None:
        raise _missing(given)
    key = Key(caller.tenant, id.conversation)
    try:
        link = await find(replica, caller, given)
        await erase_response(replica.store, await recovery.cancel(replica, link.response))
        if link.deletions.unerased:  # this may be the pause that needed them
            await try_to_erase(replica, key)
    except CheckpointUnreadable as unreadable:
        if not await _may_clear_away(replica, caller, id):
            raise _missing(given) from None
        if isinstance(unreadable, LaterFormat):
            raise
        await erase_unreadable(replica.store, caller.tenant, id)
    replica.checkpoints.forget(key)


async def _may_clear_away(replica: Replica, caller: Caller, id: ids.Id) -> bool:
    """Where the damage has taken the owner's name too, only an operator may delete the response."""
    try:
        response = await replica.ledger.stored_response(caller.tenant, id)
    except LaterFormat:
        raise
    except CheckpointUnreadable:
        return is_operator(caller)
    return response is not None and (response.visible_to(caller) or is_operator(caller))


async def trace(replica: Replica, caller: Caller, given: str) -> list[Json]:
    link = await find(replica, caller, given, may_inspect)
    response = link.response
    if not is_operator(caller):
        message = "A trace is for a key with no user, or with the role operator."
        raise ApiError("not_allowed", message)
    rows = await replica.ledger.trace(response)
    shows_content = response.visible_to(caller) and not link.deletions.unerased
    events = render_trace(response, rows if shows_content else without_content(rows))
    if answers := [event for event in events if event.get("outcome") == "answered"]:
        answer_to = await answers_in(replica.ledger, link)
        for event in answers:
            event["answer"] = answer_to(event["call_id"])
    return events


async def answers_in(ledger: Ledger, link: Link) -> Callable[[str], Any]:
    """What a response's input answered each call with: its output, or else the user's words."""
    deleted, items = link.deletions.ids, await ledger.input_items(link.response)
    listed = [item for item in items if item["id"] not in deleted]
    outputs = {i["call_id"]: i["output"] for i in listed if i["type"] == "function_call_output"}
    said = [item["content"] for item in listed if item.get("role") == "user"]
    words = "\n".join("".join(part.get("text", "") for part in parts) for parts in said)
    return lambda call_id: outputs.get(call_id, words)
