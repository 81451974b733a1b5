"""GET /conversations/{id}/branches"""

from __future__ import annotations

from starlette.responses import Response as Reply

from ...http.endpoint import RequestContext, json_reply
from ...http.paging import page_of, parse_page
from ...ledger.format.items import Json
from ...turns.stored.branches import Node, branches_of, title
from ...turns.stored.listing import find_conversation


async def list_branches(context: RequestContext) -> Reply:
    replica, caller = context.replica, context.caller
    page = parse_page(context.request.query_params)
    conversation = await find_conversation(replica, caller, context.path("conversation_id"))
    found = await branches_of(replica, caller, conversation)
    by_id = {branch.end.link.response.id.response: branch for branch in found}
    listed = page_of([{"id": id, "object": "branch"} for id in reversed(by_id)], page)
    for entry in listed["data"]:
        branch = by_id[entry["id"]]
        entry["title"] = await title(replica, branch)
        entry["updated_at"] = int(branch.end.link.response.listed_at)
        entry["responses"] = [_response(node) for node in branch.end.path()]
    return json_reply(listed)


def _response(node: Node) -> Json:
    response = node.link.response
    return {
        "id": response.id.response,
        "held": bool(response.held),
        "from_outside": response.from_outside,
        "settled": node.settled,
    }
