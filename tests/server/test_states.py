"""What must hold of the table of a turn's phases, whatever rows are added to it."""

import pytest

from rejoinder.server.turns.run.states import TRANSITIONS, Move, Phase, after


def reachable(start, without=None):
    found = [start]
    for phase in found:
        moves = TRANSITIONS[phase].items()
        found += {to for move, to in moves if move is not without and to not in found}
    return set(found)


@pytest.mark.parametrize("phase", Phase)
def test_every_phase_leads_to_the_end(phase):
    assert Phase.GONE in reachable(phase)


def test_a_new_turn_holds_no_lease_before_a_write_has_succeeded():
    assert Phase.RUNNING in reachable(Phase.PLANNED)
    assert Phase.RUNNING not in reachable(Phase.PLANNED, without=Move.COMMIT)


@pytest.mark.parametrize("phase", [Phase.LEAVING, Phase.ENDING, Phase.GONE])
def test_a_turn_that_has_stopped_never_runs_here_again(phase):
    assert reachable(phase).isdisjoint({Phase.UNADMITTED, Phase.RUNNING})


def test_a_move_that_the_table_lacks_is_named():
    with pytest.raises(RuntimeError, match="GONE cannot COMMIT"):
        after(Phase.GONE, Move.COMMIT)
