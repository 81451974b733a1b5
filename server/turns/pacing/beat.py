"""The beat on which a busy replica writes its turns' text.

A write, and the packet to the client after it, cost several times what reading a delta does. So
when many turns run, a delta that is not a turn's first waits for the next beat. All turns then
share one trip to the store, and a fast model's deltas go several to a write. Nothing else waits,
and whatever is written sooner takes the deltas along.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sized
from typing import Protocol

_SECONDS_A_TURN = 0.00175
_FEWEST_TURNS = 4
_LONGEST_SECONDS = 0.1


class Follower(Protocol):
    def kick(self) -> None: ...


class Beat:
    def __init__(self, turns: Sized) -> None:
        self._turns = turns
        self._waiting: dict[Follower, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def join(self, follower: Follower) -> None:
        """Kick it on the next beat, or now if the replica has little to do."""
        if self._timer is None:
            if len(self._turns) < _FEWEST_TURNS:
                return follower.kick()
            seconds = min(len(self._turns) * _SECONDS_A_TURN, _LONGEST_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._strike)
        self._waiting[follower] = None

    def leave(self, follower: Follower) -> None:
        self._waiting.pop(follower, None)

    def _strike(self) -> None:
        waiting, self._waiting, self._timer = self._waiting, {}, None
        for follower in waiting:
            follower.kick()
