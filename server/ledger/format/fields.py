"""The names under which things are stored: the fields of a conversation's record, and indexes."""

from __future__ import annotations

from functools import lru_cache
from urllib.parse import quote

from .sealing import seal

CONVERSATION = "c"
"""Present if the conversation was made through /conversations."""

DELETIONS = "h"
"""Present once an item has been deleted, or while the whole record is being erased."""

RESERVED = "o"
"""Present if the record was begun for a request with an `Idempotency-Key`: see claims.py. In the
key's own record, it is a copy of the claim for which that was done."""

FIRST = "f"
LATEST = "a"
"""The first response of a chat, and the latest that its own client made."""
AGENT = "a:"
"""Names an agent that a chat has changed to, in whose index it may outlast that turn."""

RESPONSE = "r:"
INPUT = "i:"
TRACE = "e:"
SUCCESSOR = "n:"
"""The first response that continued this one."""
BRANCH = "k:"
"""A later one, by the digest of its input and, once it has ended, of its reply too."""
CALL = "q:"
"""The last response on its line in which a request is pending."""
DELETED = "g:"
"""Marks an id as ended: no turn that was planned on it, or with it, is admitted any more."""
JOINED = "y:"
"""Names the record of an `Idempotency-Key` whose request joined a response that was there."""

STEERING = "steer:"
"""The messages that were sent to a response while it ran. Its continuations begin with them."""

RECEIPT = "u:"
"""The id of the event that a wait has taken."""
WEBHOOK = "wh:"
"""A webhook that has yet to be accepted."""

# These exist only while a turn runs.
LEASE = "l:"
COMMIT = "d:"
CANCEL = "x:"

OF_RESPONSE = (RESPONSE, INPUT, TRACE, SUCCESSOR, BRANCH, DELETED, JOINED, STEERING)
"""The lasting fields whose name goes on with a response's own part of its id."""

FLAG = seal(True)
"""The value of a field that says something merely by being there."""

MESSAGES = "t:"
JOURNAL = "j:"

CLAIM = "claim"
"""In the record of an `Idempotency-Key`: `[digest of the request, response id]`."""

ENDS_AT, AMBIGUOUS = "at", "also"
"""The fields of a history's record: its response, and one of another conversation that it fits."""

EXPIRY = "expiry"
"""The index of things to clear away, by when to look whether their time has come."""


CHATS, RUNNING, WAITING, FAILED, SETTLED = "chats", "running", "waiting", "failed", "settled"
"""The lists. Each has an index for a whole tenant, one for each agent, and one for each user."""

EVENTS, WEBHOOKS = "events", "webhooks"
"""The indexes of what any replica attends to, whichever agents it serves, by when that is due."""


def receipt(call_id: str) -> str:
    return RECEIPT + call_id[-24:]


def call(call_id: str) -> str:
    return CALL + call_id[-24:]


def branch(parent: str, sent: str) -> str:
    return f"{BRANCH}{parent}:{sent}"


def split_branch(name: str) -> tuple[str, str]:
    """A branch's field name up to its digests, and those."""
    parent, _, digests = name.removeprefix(BRANCH).partition(":")
    return branch(parent, ""), digests


def commit(response: str, number: int) -> str:
    return f"{COMMIT}{response}:{number}"


@lru_cache(maxsize=4096)
def _index(*parts: str) -> str:
    return "/".join([quote(part, safe="", errors="surrogatepass") for part in parts])


def due(agent: str) -> str:
    """Its turns by when their lease lapses, and its requests by deadline."""
    return _index("due", agent)


def wake(agent: str) -> str:
    """As `due`, for its timers and events. Version 0.1.0 would drop those from `due`."""
    return _index("wake", agent)


def awaited(tenant: str, mailbox: str) -> str:
    """The waits for events of one name and key."""
    return _index("awaited", tenant, mailbox)


def posted(tenant: str, mailbox: str) -> str:
    """The events of one name and key."""
    return _index("posted", tenant, mailbox)


def cancels(replica: str) -> str:
    return _index("cancel", replica)


def inbox(tenant: str, *, user: str | None = None, role: str | None = None) -> str:
    """A tenant's once-only requests: all, those of one user, or those addressed to one role."""
    if role is not None:
        return _index("inbox", tenant, "role", role)
    return _index("inbox", tenant) if user is None else _index("inbox", tenant, "user", user)


@lru_cache(maxsize=4096)
def listing(name: str, tenant: str, agent: str | None = None, user: str | None = None) -> str:
    """The narrowest of a list's indexes that has all the entries of this agent and user."""
    if user is not None:
        return _index(name, tenant, "user", user)
    return _index(name, tenant) if agent is None else _index(name, tenant, "agent", agent)


def quota(tenant: str, kind: str) -> str:
    return _index("quota", tenant, kind)
