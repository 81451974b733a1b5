"""The life of a turn in one process, as a table, and the ways in which its run can end.

    PLANNED ──▶ UNADMITTED ──▶ RUNNING ──▶ ENDING ──▶ GONE
                    │           ▲   │        ▲
    CLAIMED ────────│───────────┘   ▼        │
                    └─────────▶ LEAVING ─────┘

There is no I/O here. turn.py makes the moves, and one that the table lacks is a bug.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto

from rejoinder.engine import Checkpoint

from ...ledger.format.pending import PendingRequest


class Phase(StrEnum):
    PLANNED = auto()
    """A request has made the turn. It has not started, and is not in the store."""
    CLAIMED = auto()
    """This replica has taken the turn over from the store, and has not started it yet."""
    UNADMITTED = auto()
    """Its code runs, but nothing is stored. So it may take no step, and show nothing."""
    RUNNING = auto()
    """It is stored, and this replica holds its lease."""
    LEAVING = auto()
    """It takes no more steps here, and will be left for another replica."""
    ENDING = auto()
    """Its run is over, and its last write is under way."""
    GONE = auto()


class Move(StrEnum):
    START = auto()
    COMMIT = auto()
    """One of its writes has succeeded."""
    HAND_OVER = auto()
    STOP = auto()
    """Its run has an outcome."""
    LEAVE = auto()
    """Its last write is made, or cannot be made."""


# fmt: off
TRANSITIONS: dict[Phase, dict[Move, Phase]] = {
    Phase.PLANNED: {
        Move.START:     Phase.UNADMITTED,
    },
    Phase.CLAIMED: {
        Move.START:     Phase.RUNNING,
    },
    Phase.UNADMITTED: {
        Move.COMMIT:    Phase.RUNNING,
        Move.HAND_OVER: Phase.LEAVING,
        Move.STOP:      Phase.ENDING,     # one write both admits and ends it
        Move.LEAVE:     Phase.GONE,
    },
    Phase.RUNNING: {
        Move.COMMIT:    Phase.RUNNING,
        Move.HAND_OVER: Phase.LEAVING,
        Move.STOP:      Phase.ENDING,
        Move.LEAVE:     Phase.GONE,
    },
    Phase.LEAVING: {
        Move.COMMIT:    Phase.LEAVING,
        Move.HAND_OVER: Phase.LEAVING,
        Move.STOP:      Phase.ENDING,
        Move.LEAVE:     Phase.GONE,
    },
    Phase.ENDING: {
        Move.COMMIT:    Phase.ENDING,
        Move.HAND_OVER: Phase.ENDING,     # too late: it is quicker to finish
        Move.LEAVE:     Phase.GONE,
    },
    Phase.GONE: {},
}
# fmt: on


def after(phase: Phase, move: Move) -> Phase:
    try:
        return TRANSITIONS[phase][move]
    except KeyError:
        raise RuntimeError(f"A turn that is {phase.name} cannot {move.name}.") from None


@dataclass(slots=True)
class Finished:
    """Every workflow call has returned or is paused."""

    checkpoint: Checkpoint
    waiting: list[PendingRequest]


@dataclass(slots=True)
class Failed:
    checkpoint: Checkpoint
    waiting: list[PendingRequest]
    error: BaseException


@dataclass(slots=True)
class Cancelled:
    checkpoint: Checkpoint
    waiting: list[PendingRequest]


@dataclass(slots=True)
class HandedOver:
    """It has not ended: another replica goes on from its last commit."""


Ended = Finished | Failed | Cancelled
Outcome = Ended | HandedOver
