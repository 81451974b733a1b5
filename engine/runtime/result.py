"""How a run ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ..answers.requests import Pending
from ..journal.checkpoint import Checkpoint
from ..values.waits import Waiting

Status = Literal["idle", "paused", "failed", "cancelled"]


@dataclass(frozen=True, slots=True)
class Result:
    status: Status
    outputs: list[Any]
    """The text of each `say` of this run, then the top workflow's return value unless None."""
    pending: list[Pending]
    checkpoint: Checkpoint
    """Where to go on from, whatever the status."""
    error: Exception | None = None
    waiting: list[Waiting] = field(default_factory=list)
    """The sleeps and the waits for events, as `pending` has the requests."""
