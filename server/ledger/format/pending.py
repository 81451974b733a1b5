"""A pending request, timer or wait for an event as plain data, and who may answer it."""

from __future__ import annotations

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import orjson

from rejoinder.engine import Caller, Pending, Waiting
from rejoinder.engine.host import dumps, to_plain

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
    type: str = "request"
    """Or `timer` or `event`. Nobody answers those, but they are tracked and withdrawn alike."""
    mailbox: str | None = None
    exclude: list[str] | None = None
    waiting: str | None = None
    """What the chat is told while someone else must answer, if not the usual sentence."""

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
            exclude=None if pending.exclude is None else list(pending.exclude),
            waiting=pending.waiting,
        )

    @classmethod
    def of_waiting(cls, wait: Waiting) -> PendingRequest:
        return cls(
            wait.id,
            mend(wait.kind),
            "",
            {},
            {},
            mend(wait.path),
            wait.since,
            wait.caller.user,
            deadline=wait.deadline,
            type=wait.type,
            mailbox=None if wait.key is None else mailbox_address(wait.kind, wait.key),
        )

    @property
    def is_request(self) -> bool:
        return self.type == "request"

    @property
    def is_client_tool(self) -> bool:
        return self.kind == CLIENT_TOOL and self.repeatable

    @property
    def waits_for_ever(self) -> bool:
        """It waits for a role or an event and has no timeout, so only expiry would end the wait."""
        return (self.to is not None or not self.is_request) and self.deadline is None

    def answerable_by(self, caller: Caller | None) -> bool:
        """Whether a caller who is in the conversation, or has a role, may answer it.

        None is the one caller of a server with no authentication. A request addressed to a role is
        never answered by whoever began its turn, nor by someone who cannot be told from them.
        """
        if caller is None or not self.is_request:
            return self.is_request
        if self.exclude is not None and caller.user in (None, *self.exclude):
            return False
        if self.to is None:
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


def mailbox_address(name: str, key: str) -> str:
    """Where the events of one name and key go. The names of records and indexes hold no content."""
    return blake2b(dumps([name, key]), digest_size=16).hexdigest()


def _sendable(value: Any) -> Any:
    """A value that orjson writes: whole characters, and integers past 64 bits as text."""
    if isinstance(value, dict):
        return {mend(key): _sendable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sendable(item) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return str(value)
    return mend(value) if isinstance(value, str) else value
