"""A quick batch of histories, and proof that the simulation can fail and can replay."""

import ast
from pathlib import Path

import pytest

from . import batch


@pytest.fixture(scope="module")
def pool():
    with batch.workers(1) as pool:
        yield pool


def test_a_seed_replays_exactly_in_another_process_whatever_ran_before_it(pool):
    seeds = list(range(30))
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
