"""/events"""

from __future__ import annotations

import json
from functools import partial

from starlette.responses import Response as Reply

from rejoinder.engine.host import event_address

from ..errors import ApiError, quote
from ..http.body import parse_json
from ..http.endpoint import Handler, RequestContext, json_reply
from ..http.fields import identifier
from ..turns import events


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
    name, key = identifier(given.get("name"), "name"), given.get("key")
    data = json.dumps(given.get("data"), ensure_ascii=False, separators=(",", ":"))
    for param, address in (("name", (name, "")), ("key", (name, "" if key is None else key))):
        try:
            name, checked_key = event_address(*address)
        except ValueError as error:
            raise ApiError("invalid_request", str(error), param=param) from None
    if len(data.encode()) > events.MOST_BYTES:
        message = f"An event's data may take {events.MOST_BYTES:,} bytes. Send a reference instead."
        raise ApiError("request_too_large", message, param="data")
    return events.Post(name, checked_key, data)


ROUTES: list[tuple[str, str, Handler]] = [("POST", "/events", post_event)]
