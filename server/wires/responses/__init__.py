"""The Responses API, with its conversations and Rejoinder's inbox."""

from __future__ import annotations

from ...http.endpoint import Handler
from . import branches, compact, conversations, files, lists, requests, responses, steer
from .events import WIRE

__all__ = ["ROUTES", "WIRE"]

_CONVERSATION = "/conversations/{conversation_id}"

ROUTES: list[tuple[str, str, Handler]] = [
    ("POST", "/responses", responses.create),
    ("GET", "/responses", lists.list_responses),
    ("POST", "/responses/compact", compact.compact),
    ("POST", "/responses/{response_id}/steer", steer.steer),
    ("GET", "/responses/{response_id}", responses.retrieve),
    ("DELETE", "/responses/{response_id}", responses.delete),
    ("POST", "/responses/{response_id}/cancel", responses.cancel),
    ("POST", "/responses/{response_id}/resume", responses.resume),
    ("GET", "/responses/{response_id}/input_items", responses.input_items),
    ("GET", "/responses/{response_id}/trace", responses.trace),
    ("GET", "/files/{file_id}/content", files.content),
    ("POST", "/conversations", conversations.create),
    ("GET", "/conversations", lists.list_conversations),
    ("GET", _CONVERSATION, conversations.retrieve),
    ("POST", _CONVERSATION, conversations.update),
    ("DELETE", _CONVERSATION, conversations.delete),
    ("GET", f"{_CONVERSATION}/branches", branches.list_branches),
    ("GET", f"{_CONVERSATION}/items", conversations.list_items),
    ("POST", f"{_CONVERSATION}/items", conversations.add_items),
    ("GET", f"{_CONVERSATION}/items/{{item_id}}", conversations.retrieve_item),
    ("DELETE", f"{_CONVERSATION}/items/{{item_id}}", conversations.delete_item),
    ("GET", "/requests", requests.list_requests),
    ("GET", "/requests/{call_id}", requests.retrieve),
    ("DELETE", "/requests/{call_id}", requests.withdraw),
]
