"""The entries of the indexes. Each is written before its commit, and checked when it is read."""

from __future__ import annotations

from typing import Any

from rejoinder.engine.host import dumps, loads

from ..protocol.pauses import Waiting
from ..stores import Hint
from . import fields
from .records import Response


def member(*parts: str | None) -> str:
    return dumps(parts).decode(errors="replace")


def parts(text: str) -> list[Any]:
    return list(loads(text.encode()))


def turn(response: Response, due: float) -> Hint:
    """That a turn is running, and when to look whether it still is."""
    return Hint(fields.due(response.agent), member(response.tenant, response.id.response), due)


def inboxes(tenant: str, owner: str | None, to: str | None) -> list[str]:
    names = [fields.inbox(tenant)]
    if to is not None or owner is not None:
        names.append(fields.inbox(tenant, user=owner, role=to))
    return names


def request(response: Response, waiting: Waiting, expires: float) -> list[Hint]:
    """Where a pending request is listed, when it times out, and when to clear both away."""
    tenant, owner = response.tenant, response.owner
    names = [] if waiting.repeatable else inboxes(tenant, owner, waiting.to)
    hints = [Hint(name, waiting.id, waiting.asked_at) for name in names]
    if waiting.deadline is not None:
        hints.append(Hint(fields.due(response.agent), member(tenant, waiting.id), waiting.deadline))
    if hints:
        entry = member("request", tenant, waiting.id, response.agent, owner, waiting.to)
        hints.append(Hint(fields.EXPIRY, entry, expires))
    return hints


def of_request_entry(entry: Hint, tenant: str, prefix: str) -> list[Hint]:
    """An entry of EXPIRY with all that it stands for, if it is of such a request of this tenant."""
    match parts(entry.member):
        case ["request", whose, call_id, agent, owner, to, *_] if whose == tenant:
            if call_id.startswith(prefix):
                listed = [Hint(index, call_id, 0) for index in inboxes(tenant, owner, to)]
                return [*listed, Hint(fields.due(agent), member(tenant, call_id), 0), entry]
    return []


def quota_expiry(index: str, when: float) -> Hint:
    """When to clear a quota of what has lapsed."""
    return Hint(fields.EXPIRY, member("quota", index), when)


def cancel_expiry(index: str, when: float) -> Hint:
    """When to clear a replica's orders to stop of those that have lapsed."""
    return Hint(fields.EXPIRY, member("cancel", index), when)
