"""How a response shows its pending requests, and which of them a plain message can answer."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rejoinder.engine import Caller, Pending
from rejoinder.engine.host import dumps

from ...ledger.format import ids
from ...ledger.format.items import REQUEST_INFO, OutputItem, mend
from ...ledger.format.pending import CLIENT_TOOL, PendingRequest
from ...ledger.format.records import Response


def _may_answer_in_words(caller: Caller | None, request: Pending | PendingRequest) -> bool:
    """Nobody approves for a role by merely chatting."""
    if caller is None:
        return True
    excluded = request.exclude is not None and caller.user in (None, *request.exclude)
    return request.to is None and not excluded


def answered_by_message(
    pending: Sequence[Pending], caller: Caller | None, shown: Collection[str]
) -> Pending | None:
    """The request that a plain message answers: the caller's only one that takes text.

    A once-only request counts only if the sender has been `shown` it. Otherwise "yes" or "any
    news?" could be spent on a question that was asked while they were typing.
    """
    found = [
        each
        for each in pending
        if each.takes_text
        and each.kind != CLIENT_TOOL
        and _may_answer_in_words(caller, each)
        and (each.repeatable or each.id in shown)
    ]
    return found[0] if len(found) == 1 else None


def question_in_words(response: Response, caller: Caller | None) -> PendingRequest | None:
    """The one request that a response puts to a client that is asked in words."""
    if not response.asks_in_words:
        return None
    mine = [request for request in response.requests if _may_answer_in_words(caller, request)]
    return None if any(request.is_client_tool for request in mine) else next(iter(mine), None)


def requests_shown(response: Response, caller: Caller | None) -> list[str]:
    """The requests that the end of a paused response puts to its reader."""
    if question := question_in_words(response, caller):
        return [question.id]
    return [request.id for request in _shown_as_calls(response, caller)]


def _shown_as_calls(response: Response, caller: Caller | None) -> list[PendingRequest]:
    if response.asks_in_words:
        mine = (request for request in response.requests if _may_answer_in_words(caller, request))
        return [request for request in mine if request.is_client_tool]
    return [request for request in response.requests if request.answerable_by(caller)]


def closing_items(
    response: Response, caller: Caller | None, said: list[OutputItem], *, mcp_approvals: bool
) -> list[OutputItem]:
    """The end of a paused response: word of what waits for others, then the caller's requests."""

    def is_mine(request: PendingRequest) -> bool:
        if response.asks_in_words:
            return _may_answer_in_words(caller, request)
        return request.answerable_by(caller)

    texts = [item["text"] for item in said if item["type"] == "message" and item.get("text")]
    lines = []
    if others := [request for request in response.requests if not is_mine(request)]:
        words = _waiting_words(others)
        if words or response.asks_in_words:  # such a client finds its run again by the ref
            lines.append(" ".join([*words, ids.ref(others[-1].id)]))
    if question := question_in_words(response, caller):
        # A handoff's prompt is the reply that the user has just read.
        just_said = question.kind == "handoff_user_input" or question.prompt in texts[-1:]
        prompt = None if just_said and texts else question.prompt + _kind_of_reply(question)
        lines.append(" ".join([*filter(None, [response.misfit, prompt]), ids.ref(question.id)]))
    items: list[OutputItem] = []
    if lines:
        # Clients join a response's messages with nothing in between.
        text = "\n\n".join(["", *lines] if texts else lines)
        items.append({"type": "message", "agent": response.agent, "text": mend(text)})
    calls = _shown_as_calls(response, caller)
    return items + [as_call(request, mcp_approvals=mcp_approvals) for request in calls]


def _waiting_words(requests: Sequence[PendingRequest]) -> list[str]:
    words = [each.waiting for each in requests if each.waiting]
    if roles := [each.to or "someone else" for each in requests if each.waiting is None]:
        words.append(f"This is waiting for an answer from {' and '.join(dict.fromkeys(roles))}.")
    return list(dict.fromkeys(words))


def as_call(request: PendingRequest, *, mcp_approvals: bool) -> OutputItem:
    if request.is_client_tool:
        name, arguments = request.request["name"], request.request["arguments"]
    elif mcp_approvals and request.kind == "tool_approval":
        return {
            "type": "mcp_approval_request",
            "id": request.id,
            "server_label": request.path.partition("/")[0],
            "name": request.request["tool"],
            "arguments": dumps(request.request["arguments"]).decode(),
        }
    else:
        name = REQUEST_INFO
        arguments = dumps({"request_id": request.id, **request.details()}).decode()
    return {"type": "function_call", "call_id": request.id, "name": name, "arguments": arguments}


def plain_calls(response: Response) -> list[OutputItem]:
    """The calls that an ended response shows, for a wire that has no form for an approval."""
    shown = (item.get("call_id") or item.get("id") for item in response.output)
    requests = (response.request(id) for id in shown if id is not None)
    return [as_call(request, mcp_approvals=False) for request in requests if request is not None]


def _kind_of_reply(request: PendingRequest) -> str:
    """What a person should type, where the prompt may not say."""
    schema = request.answer_schema
    if request.takes_text:
        return ""
    if schema.get("type") == "boolean" or request.kind == "tool_approval":
        return " (yes or no)"
    if "enum" in schema:
        return f" ({', '.join(map(str, schema['enum']))})"
    if fields := schema.get("properties"):
        return f" (as JSON with {', '.join(fields)})"
    return ""
