"""What has become of a failure.

Other turns may run on a failed response's line and leave its broken calls as they were. The first
that does not has either resumed them or given them up:

    failed ── carries it ── carries it ── resumes it, or gives it up
                                ▲
                        where it can be resumed
"""

from __future__ import annotations

from dataclasses import dataclass

from .format.records import Response
from .reader import Ledger, Link


@dataclass(slots=True)
class Fate:
    at: Link
    """The last response whose checkpoint has the failure as it was."""
    resumed_by: Response | None = None

    @property
    def is_open(self) -> bool:
        """It has been neither resumed nor given up."""
        return self.at.successor is None and self.at.response.can_go_on


def broken_calls(failed: Response) -> list[str]:
    """The workflow calls that broke in this response, and not in an earlier one.

    Empty if it does not store their numbers, which means that it ran only one.
    """
    return [n for n in failed.turns if n in failed.stalled_turns] or failed.turns


async def fate_of(ledger: Ledger, link: Link) -> Fate:
    calls = set(broken_calls(link.response))
    while (following := await ledger.next(link)) is not None:
        later = following.response
        if calls.intersection(later.gave_up) if calls else later.gave_up:
            break
        if not later.carries or calls.intersection(later.turns):
            return Fate(link, later)
        link = following
    return Fate(link)
