"""Chat Completions."""

from __future__ import annotations

from functools import partial

from starlette.responses import Response as Reply

from ...http.endpoint import Handler, RequestContext, json_reply
from ...http.replies import serve_turn
from ...ledger.format.records import Response
from .chunks import WIRE, without_usage
from .parse import parse_completion
from .render import Failure, render_completion

__all__ = ["ROUTES", "WIRE"]


async def complete(context: RequestContext) -> Reply:
    parse = partial(parse_completion, caller=context.caller, settings=context.replica.settings)
    request, wants_usage = await context.parsed(parse)
    return await serve_turn(context, request, _reply, None if wants_usage else without_usage)


def _reply(response: Response) -> Reply:
    if response.broken:
        raise Failure(response)
    return json_reply(render_completion(response))


ROUTES: list[tuple[str, str, Handler]] = [("POST", "/chat/completions", complete)]
