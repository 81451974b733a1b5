"""The names under which things are stored: the fields of a conversation's record, and indexes."""

from __future__ import annotations

from functools import lru_cache
from urllib.parse import quote

from rejoinder.engine.host import seal

CONVERSATION = "c"
"""Present if the conversation was made through /conversations."""

RESPONSE = "r:"
INPUT = "i:"
TRACE = "e:"
SUCCESSOR = "n:"
"""The first response that continued this one."""
BRANCH = "k:"
"""A later one, by the digest of its input."""
CALL = "q:"
"""The last response on its line in which a request is pending."""
DELETED = "g:"
"""Marks a deleted response, so that a turn that was planned on it before is not admitted."""

# These exist only while a turn runs.
LEASE = "l:"
COMMIT = "d:"
CANCEL = "x:"

OF_RESPONSE = (RESPONSE, INPUT, TRACE, SUCCESSOR, BRANCH, DELETED)
"""The lasting fields whose name goes on with a response's own part of its id."""

FLAG = seal(True)
"""The value of a field that says something merely by being there."""

MESSAGES = "t:"
JOURNAL = "j:"

CLAIM = "claim"
"""The one field of the record of an `Idempotency-Key`: `[digest of the request, response id]`."""

EXPIRY = "expiry"
"""The index of entries in other indexes, by when to ask whether they are still needed."""


def commit(response: str, number: int) -> str:
    return f"{COMMIT}{response}:{number}"


@lru_cache(maxsize=4096)
def _index(*parts: str) -> str:
    return "/".join([quote(part, safe="", errors="surrogatepass") for part in parts])


def due(agent: str) -> str:
    """Its turns by when their lease lapses, and its requests by deadline."""
    return _index("due", agent)


def cancels(replica: str) -> str:
    return _index("cancel", replica)


def inbox(tenant: str, *, user: str | None = None, role: str | None = None) -> str:
    """A tenant's once-only requests: all, those of one user, or those addressed to one role."""
    if role is not None:
        return _index("inbox", tenant, "role", role)
    return _index("inbox", tenant) if user is None else _index("inbox", tenant, "user", user)


def quota(tenant: str, kind: str) -> str:
    return _index("quota", tenant, kind)
