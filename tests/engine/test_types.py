"""mypy and pyright refuse each line of typed.py that is marked as wrong, and no other."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import ROOT, clean_environment

# With a cold cache mypy reads every SDK, which takes minutes on a busy machine.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PROGRAM = Path(__file__).with_name("typed.py")
COMMANDS = {
    "mypy": ["mypy"],  # The project's settings are strict, and share the cache of `make lint`.
    "pyright": ["pyright", "--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", COMMANDS)
def test_a_checker_finds_each_mistake_and_knows_each_result(checker):
    env = clean_environment({"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"})  # No check for updates.
    command = [sys.executable, "-m", *COMMANDS[checker], PROGRAM]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    refused = {int(n) for n in re.findall(r"typed\.py:(\d+)(?::\d+ -|:) error", done.stdout)}
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    assert refused == {n for n, line in lines if line.endswith("# wrong")}, (
        done.stdout + done.stderr
    )
