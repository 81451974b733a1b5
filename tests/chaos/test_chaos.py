"""Short runs, and that each of the checker's promises can be seen to break."""

import copy

import pytest

from .checker import by_step, check
from .history import Execution, Freeze, History, Told
from .run import Plan, run


def broken(history):
    return {promise for promise, violations in check(history).items() if violations}


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_every_promise_holds_under_every_kind_of_fault(tmp_path):
    history = await run(Plan(conversations=150, faults=8), tmp_path)
    assert {promise: found for promise, found in check(history).items() if found} == {}
    assert any(len(runs) > 1 for runs in by_step(history).values()), "no fault hit a step"


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_without_fencing_the_checker_fails(tmp_path):
    plan = Plan(conversations=200, faults=3, kinds=["freeze"], clients=48, fenced=False)
    assert "no committed step run again" in broken(await run(plan, tmp_path))


A, B = "#" + "a" * 12, "#" + "b" * 12


@pytest.fixture
def history():
    """One streamed response, whose payment ran twice because it was in flight."""
    item = {"id": "msg", "status": "completed", "content": [{"text": B}]}
    response = {"id": "resp", "status": "completed", "output": [item]}
    events = [
        {"type": "response.created", "response": {"id": "resp"}},
        {"type": "response.output_text.delta", "item_id": "msg", "delta": B},
        {"type": "response.completed", "response": response},
    ]
    events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    history = History(
        executions=[Execution("o/pay", "key", A, [], 1, 1), Execution("o/pay", "key", B, [], 2, 2)],
        acknowledged={"resp"},
        told=[Told(response, 3)],
        streams=[events],
        successors={"o": {"resp"}},
        approved={"o": True},
        stored={"resp": copy.deepcopy(response)},
        replays={"resp": copy.deepcopy(events)},
    )
    assert not broken(history)
    return history


LATE = Execution("o/pay", "key", "#late", [], 7, 9)
HARMS = {
    "lost": (lambda h: h.stored.clear(), "response"),
    "changed": (lambda h: h.stored["resp"].update(output=[]), "response"),
    "run after its commit": (lambda h: h.executions.append(LATE), "step"),
    "committed twice": (lambda h: h.executions.append(Execution("s", "k", "", [A], 1, 5)), "step"),
    "another key": (lambda h: h.executions.append(LATE._replace(key="new", at=0)), "step"),
    "two successors": (lambda h: h.successors["o"].add("other"), "approval"),
    "paid though refused": (lambda h: h.approved.update(o=False), "approval"),
    "running": (lambda h: h.stored.update(other={"status": "in_progress"}), "running"),
    "leased": (lambda h: h.leases.append("l:"), "running"),
    "gap": (lambda h: h.streams[0].pop(1), "gap"),
    "unended": (lambda h: h.streams[0].pop(), "gap"),
    "another replay": (lambda h: h.replays["resp"][1].update(delta=A), "gap"),
}


@pytest.mark.parametrize(("harm", "word"), HARMS.values(), ids=HARMS)
def test_the_checker_notices(history, harm, word):
    harm(history)
    assert any(word in promise for promise in broken(history))


def test_a_step_that_was_cleared_before_a_freeze_may_begin_at_the_thaw(history):
    history.executions.append(LATE)
    history.freezes.append(Freeze(LATE.pid, 0.5, LATE.at - 0.01))
    assert not broken(history)
