"""/responses/compact"""

from __future__ import annotations

from functools import partial

from starlette.responses import Response as Reply

from rejoinder.engine import Caller, Usage

from ...http.endpoint import RequestContext, json_reply
from ...http.fields import identifier
from ...ledger.format.items import message_item
from ...settings import Settings
from ...turns.operations import compacting
from ...turns.request import TurnRequest
from ..parsing import parse_body
from .items import pack
from .parse import turn_request
from .render import render_usage


async def compact(context: RequestContext) -> Reply:
    return await serve_compaction(context, await read_compaction(context))


async def read_compaction(context: RequestContext) -> TurnRequest:
    parse = partial(_parse, caller=context.caller, settings=context.replica.settings)
    return await context.parsed(parse)


async def serve_compaction(context: RequestContext, request: TurnRequest) -> Reply:
    response, messages = await compacting.compact(context.replica, request)
    content = pack([message_item(message.role, list(message.content)) for message in messages])
    item = {"type": "compaction", "id": f"cmp_{response.id.own}", "encrypted_content": content}
    return json_reply(
        {
            "id": response.id.response,
            "object": "response.compaction",
            "created_at": response.created_at,
            "output": [item],
            "usage": render_usage(response.total_usage() or Usage()),
        }
    )


def _parse(body: bytes, caller: Caller, settings: Settings) -> TurnRequest:
    raw = parse_body(body, settings)
    identifier(raw.get("model"), "model")
    wanted = {name: raw.get(name) for name in ("model", "input", "previous_response_id")}
    return turn_request(wanted, caller, settings)
