"""The manager's ledgers, limits and plan review."""

import json

import pytest

from rejoinder.orchestrations import magentic

from .helpers import answer, run, scripted, shown, steady


def ledger(speaker="worker", done=False, looping=False):
    lines = {
        "is_request_satisfied": done,
        "is_in_loop": looping,
        "is_progress_being_made": not looping,
        "next_speaker": speaker,
        "instruction_or_question": "Dig.",
    }
    return json.dumps({key: {"reason": "So.", "answer": value} for key, value in lines.items()})


DONE, STUCK = ledger("nobody", done=True), ledger(looping=True)


def team(*lines, **options):
    manager, worker = scripted("boss", *lines), steady("worker", description="Digs.")
    return magentic("m", [worker], manager=manager, **options), manager, worker


async def test_the_manager_plans_directs_and_alone_answers():
    workflow, manager, worker = team("Facts", "Plan", ledger(), DONE, "Answer")
    assert (await run(workflow, "Task")).outputs == ["Answer"]
    assert shown(worker) == [
        "user: Task",
        *(f"user: [boss] {x}" for x in ("Facts", "Plan", "Dig.")),
    ]
    assert "- worker: Digs." in shown(manager, 1)[-1]
    assert "user: [worker] WORKER" in shown(manager)


@pytest.mark.parametrize(
    ("revise", "approve"),
    [
        ("Cheaper", "approve"),
        (
            {"review": [{"role": "user", "contents": [{"type": "text", "text": "Cheaper"}]}]},
            {"review": []},
        ),
    ],
)
async def test_a_plan_is_revised_until_approved_even_if_the_prompts_change(revise, approve):
    workflow, manager, _ = team("Facts", "Plan", "Plan 2", plan_review=True)
    revised = await answer(workflow, await run(workflow, "Task"), revise)
    assert (revised.pending[0].request.plan, revised.outputs) == ("Plan 2", [])
    assert shown(manager)[-2] == "user: Cheaper"

    prompts = {"plan": "Other.", "answer": "Sum up {task} as {json}."}
    edited, manager, worker = team(ledger(), DONE, "Answer", plan_review=True, prompts=prompts)
    assert (await answer(edited, revised, approve)).outputs == ["Answer"]
    assert shown(manager)[-1] == "user: Sum up Task as {json}."
    assert "user: [boss] Plan" not in shown(worker)


async def test_a_stall_brings_a_new_plan_a_new_review_and_a_fresh_start():
    script = "Facts", "Plan", STUCK, STUCK, "Facts 2", "Plan 2", ledger(), DONE, "Answer"
    workflow, manager, worker = team(*script, plan_review=True, max_stalls=1)
    again = await answer(workflow, await run(workflow, "Task"), "yes")
    assert (again.pending[0].request.plan, again.pending[0].request.stalled) == ("Plan 2", True)
    assert "user: [worker] WORKER" in shown(manager)
    assert (await answer(workflow, again, "yes")).outputs == ["Answer"]
    assert shown(worker)[1:] == [f"user: [boss] {x}" for x in ("Facts 2", "Plan 2", "Dig.")]


async def test_progress_takes_a_stall_off_the_count():
    workflow, _, worker = team("F", "P", STUCK, ledger(), STUCK, DONE, "Answer", max_stalls=1)
    assert ((await run(workflow, "Task")).outputs, len(worker.model.calls)) == (["Answer"], 3)


async def test_at_the_reset_limit_the_manager_answers():
    workflow, _, _ = team(*["F", "P", STUCK] * 2, "Partial", max_stalls=0, max_resets=1)
    assert (await run(workflow, "Task")).outputs == ["Partial"]


async def test_the_round_limit_counts_afresh_each_turn():
    workflow, _, worker = team(*["F", "P", ledger(), ledger(), "Partial"] * 2, max_rounds=2)
    second = await run(workflow, "Again", after=await run(workflow, "Task"))
    assert (second.outputs, len(worker.model.calls)) == (["Partial"], 4)


@pytest.mark.parametrize("bad", ["{", ledger("stranger"), ledger(None)])
async def test_a_bad_ledger_is_asked_for_again_a_few_times(bad):
    workflow, manager, _ = team("F", "P", bad, bad, bad, DONE, "Answer")
    failed = await workflow.run("Task")
    assert (failed.status, len(manager.model.calls)) == ("failed", 5)
    assert (await run(workflow, after=failed)).outputs == ["Answer"]


def test_an_unknown_prompt_is_refused():
    with pytest.raises(ValueError, match="'fcts', which is not one of facts"):
        team(prompts={"fcts": ""})
