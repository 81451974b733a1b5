"""How a pending request is shown to a caller, and who may answer it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import orjson

from rejoinder.engine import Caller, Pending
from rejoinder.engine.host import dumps, to_plain

from . import ids
from .output import Stored, mend

CHAT = ":chat"
REQUEST_INFO = "request_info"
_CLIENT_TOOL = "client_tool"


def may_answer(caller: Caller | None, to: str | None, asked_by: str | None) -> bool:
    """Whether `caller`, who is in the conversation or has a role, may answer a request.

    None is the one caller of a server with no authentication. A request addressed to a role is
    never answered by whoever began its turn, nor by someone who cannot be told from them.
    """
    if to is None or caller is None:
        return True
    return to in caller.roles and caller.user not in (None, asked_by)


def may_answer_in_words(caller: Caller | None, to: str | None) -> bool:
    """Whether a plain message can be the answer. Nobody approves for a role by merely chatting."""
    return to is None or caller is None


@dataclass(slots=True)
class Waiting:
    """A pending request as plain data: enough to list it with none of the workflow's code."""

    id: str
    kind: str
    prompt: str
    request: dict[str, Any]
    answer_schema: dict[str, Any]
    path: str
    asked_at: float
    asked_by: str | None = None
    to: str | None = None
    deadline: float | None = None
    repeatable: bool = False
    takes_text: bool = False
    tracked: bool = False
    """This response is on the line that the bare call id leads to."""

    @classmethod
    def of(cls, pending: Pending) -> Waiting:
        shown: list[Any] = [pending.prompt, to_plain(pending.request), pending.path]
        try:
            orjson.dumps(shown)
        except orjson.JSONEncodeError:
            shown = _sendable(shown)
        return cls(
            pending.id,
            pending.kind,
            shown[0],
            shown[1],
            pending.answer_schema,
            shown[2],
            pending.asked_at,
            pending.caller.user,
            pending.to,
            pending.deadline,
            pending.repeatable,
            pending.takes_text,
        )

    @property
    def is_client_tool(self) -> bool:
        return self.kind == _CLIENT_TOOL and self.repeatable

    def answerable_by(self, caller: Caller | None) -> bool:
        return may_answer(caller, self.to, self.asked_by)

    def details(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "prompt": self.prompt,
            "request": self.request,
            "answer_schema": self.answer_schema,
            "path": self.path,
        }


def _sendable(value: Any) -> Any:
    """A value that orjson writes: whole characters, and integers past 64 bits as text."""
    if isinstance(value, dict):
        return {mend(key): _sendable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sendable(item) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return str(value)
    return mend(value) if isinstance(value, str) else value


def call_item(request: Waiting, *, mcp_approvals: bool) -> Stored:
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


def chat_question(waiting: list[Waiting], caller: Caller | None) -> Waiting | None:
    """The one request that `NAME:chat` puts to the user."""
    mine = (r for r in waiting if may_answer_in_words(caller, r.to) and not r.is_client_tool)
    return next(mine, None)


def closing_items(
    waiting: list[Waiting],
    caller: Caller | None,
    model: str,
    said: list[Stored],
    *,
    misfit: str | None,
    mcp_approvals: bool,
) -> list[Stored]:
    """What a paused response ends with: word of what waits for others, then the caller's requests.

    `misfit` says why the last answer in a chat was not taken.
    """
    agent, chat = model.removesuffix(CHAT), model.endswith(CHAT)
    texts = [item["text"] for item in said if item["type"] == "message" and item.get("text")]
    lines = []

    def is_mine(request: Waiting) -> bool:
        return may_answer_in_words(caller, request.to) if chat else request.answerable_by(caller)

    if others := [request for request in waiting if not is_mine(request)]:
        roles = " and ".join(dict.fromkeys(str(request.to) for request in others))
        lines.append(f"This is waiting for an answer from {roles}. {ids.ref(others[-1].id)}")
    calls = [r for r in waiting if is_mine(r) and (r.is_client_tool or not chat)]
    if chat and not calls and (question := chat_question(waiting, caller)):
        # A handoff's prompt is the reply that the user has just read.
        just_said = question.kind == "handoff_user_input" or question.prompt in texts[-1:]
        words = [misfit, None if just_said and texts else question.prompt + _hint(question)]
        lines.append(" ".join([*filter(None, words), ids.ref(question.id)]))
    items: list[Stored] = []
    if lines:
        # Clients join a response's messages with nothing in between.
        text = "\n\n".join(["", *lines] if texts else lines)
        items.append({"type": "message", "agent": agent, "text": mend(text)})
    return items + [call_item(request, mcp_approvals=mcp_approvals) for request in calls]


def _hint(request: Waiting) -> str:
    """What kind of reply a person should type, where the prompt may not say."""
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
