"""All that a run has seen from outside the server, which is all that the checker gets."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Json = dict[str, Any]


class Execution(NamedTuple):
    step: str
    key: str
    mark: str
    saw: list[str]
    pid: int
    at: float


class Freeze(NamedTuple):
    pid: int
    began: float
    ended: float


class Told(NamedTuple):
    """An ended response, as a client got it."""

    response: Json
    at: float


@dataclass
class History:
    conversations: int = 0
    faults: list[str] = field(default_factory=list)
    freezes: list[Freeze] = field(default_factory=list)
    executions: list[Execution] = field(default_factory=list)

    acknowledged: set[str] = field(default_factory=set)
    """The id of every response that a client has heard of, running or ended."""
    told: list[Told] = field(default_factory=list)
    streams: list[list[Json]] = field(default_factory=list)
    """The events of each, put together from as many connections as it took."""
    resumed: int = 0
    given_up: int = 0
    """Turns that lost their process too often, and that their client resumed."""
    successors: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each conversation, the responses that answers to its approval were given."""
    approved: dict[str, bool] = field(default_factory=dict)
    """For each, the answer that was taken."""
    surprises: list[str] = field(default_factory=list)
    """Replies that no client should get, and conversations that never ended."""

    # Read once the faults are over.
    stored: dict[str, Json | None] = field(default_factory=dict)
    replays: dict[str, list[Json]] = field(default_factory=dict)
    leases: list[str] = field(default_factory=list)
