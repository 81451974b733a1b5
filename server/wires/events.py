"""POST /events."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial

from starlette.responses import Response as Reply

from rejoinder.engine.host import event_key, event_name

from ..errors import ApiError, quote
from ..http.body import parse_json
from ..http.endpoint import Handler, RequestContext, json_reply
from ..http.fields import identifier
from ..turns.operations import events


async def post_event(context: RequestContext) -> Reply:
    replica, caller = context.replica, context.caller
    if caller.user is not None and events.ROLE not in caller.roles:
        message = f"Events are posted with a key that has no user, or the role {events.ROLE!r}."
        raise ApiError("not_allowed", message)
    sent = await context.parsed(partial(_parse, max_depth=replica.settings.max_depth))
    id = await events.post(replica, caller, sent, context.request.headers.get("idempotency-key"))
    return json_reply({"id": f"evt_{id}", "object": "event", "name": sent.name, "key": sent.key})


def _parse(body: bytes, max_depth: int) -> events.Post:
    given = parse_json(body, max_depth=max_depth)
    # A misspelt `key` or `data` would otherwise wake the wrong runs, or wake them with nothing.
    for unknown in sorted(given.keys() - {"name", "key", "data"}):
        message = f"An event has a 'name', a 'key' and 'data', but no {quote(unknown)}."
        raise ApiError("invalid_request", message, param=unknown)
    name, key = given.get("name"), given.get("key")
    name = _checked(event_name, identifier(name, "name"), "name")
    key = "" if key is None else _checked(event_key, key, "key")
    data = json.dumps(given.get("data"), ensure_ascii=False, separators=(",", ":"))
    if len(data.encode()) > events.MOST_BYTES:
        message = f"An event's data may take {events.MOST_BYTES:,} bytes. Send a reference instead."
        raise ApiError("request_too_large", message, param="data")
    return events.Post(name, key, data)


def _checked(read: Callable[[object], str], value: object, param: str) -> str:
    try:
        return read(value)
    except ValueError as error:
        raise ApiError("invalid_request", str(error), param=param) from None


ROUTES: list[tuple[str, str, Handler]] = [("POST", "/events", post_event)]
