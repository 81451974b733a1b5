"""A pending request as plain data, and who may answer it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import orjson

from rejoinder.engine import Caller, Pending
from rejoinder.engine.host import to_plain

from .items import mend

CLIENT_TOOL = "client_tool"


@dataclass(slots=True)
class PendingRequest:
    """Enough of a request to list it with none of the workflow's code."""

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
    """The response that lists it is on the line to which its bare call id leads."""

    @classmethod
    def of(cls, pending: Pending) -> PendingRequest:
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
        return self.kind == CLIENT_TOOL and self.repeatable

    @property
    def waits_for_ever(self) -> bool:
        """It is addressed to a role and has no timeout, so only expiry would end the wait."""
        return self.to is not None and self.deadline is None

    def answerable_by(self, caller: Caller | None) -> bool:
        """Whether a caller who is in the conversation, or has a role, may answer it.

        None is the one caller of a server with no authentication. A request addressed to a role is
        never answered by whoever began its turn, nor by someone who cannot be told from them.
        """
        if self.to is None or caller is None:
            return True
        return self.to in caller.roles and caller.user not in (None, self.asked_by)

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
