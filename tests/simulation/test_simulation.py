"""A quick batch of histories, and proof that the simulation can fail and can replay."""

import ast
from pathlib import Path

import pytest

from . import batch
from .plants import PLANTS


@pytest.fixture(scope="module")
def pool():
    with batch.workers(1) as pool:
        yield pool


def test_a_batch_of_histories_passes(pool):
    tally = pool.submit(batch.run, range(150)).result()
    assert not tally.failures, pool.submit(batch.explain, *tally.failures[0]).result()
    assert {"completed", "failed", "cancelled", "already_continued", "no reply"} <= {*tally.counts}


@pytest.mark.parametrize("name", PLANTS)
def test_a_planted_fault_is_found_in_a_history_that_passes_without_it(pool, name):
    check, focus = PLANTS[name].check, PLANTS[name].focus.split()
    seed = pool.submit(batch.first_to_fail, range(2000), check, name, focus).result()
    assert seed is not None
    assert pool.submit(batch.run, [seed], None, focus).result().failures == []


def test_a_failure_is_shrunk_to_the_acts_that_it_takes(pool):
    name = "a_message_gives_up_an_approved_turn"
    check, focus = PLANTS[name].check, PLANTS[name].focus.split()
    seed = pool.submit(batch.first_to_fail, range(2000), check, name, focus).result()
    story = pool.submit(batch.explain, seed, check, name, focus).result()
    assert story.splitlines()[0].endswith(": send, approve, send.")
    assert f"BROKEN {check}" in story


def test_a_seed_replays_exactly_in_another_process_whatever_ran_before_it(pool):
    seeds = list(range(20))
    here = pool.submit(batch.fingerprints, seeds)
    with batch.workers(1) as other:
        there = other.submit(batch.fingerprints, seeds[::-1]).result()
    assert here.result() == there[::-1]
    assert len(set(there)) == len(seeds)


def test_the_checks_share_no_code_with_the_server():
    here = Path(__file__).parent
    for path in [here / "history.py", *here.glob("checks/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == 2:
                assert node.module == "history", path
            elif isinstance(node, ast.Import | ast.ImportFrom):
                assert not any(name in ast.unparse(node) for name in ("rejoinder", "tests")), path
