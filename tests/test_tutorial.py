"""Follows docs/tutorial.md: saves its files, types its commands, and compares what they print.

The install is left out, as tests/e2e/test_installed.py covers it. Only the ports are changed.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.processes import ROOT, Process, free_port, require_program

PAGE = ROOT / "docs/tutorial.md"
NEXT_COMMAND = "--- next command ---"


def commands_and_outputs(page):
    shown = "".join(re.findall(r"^```console\n(.*?)^```$", page, re.DOTALL | re.MULTILINE))
    return [part.split("\n", 1) for part in re.split(r"^\$ ", shown, flags=re.MULTILINE)[1:]]


def matches(shown, printed):
    pattern = ".*".join(map(re.escape, shown.strip().split("…")))
    return re.fullmatch(pattern, printed.strip())


@pytest.mark.timeout(400)  # It starts a dozen Python programs, one after another.
def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    ports = {port: str(free_port()) for port in ("8000", "8001", "8002", "6390")}
    page = re.sub("|".join(ports), lambda found: ports[found[0]], PAGE.read_text())
    for name, code in re.findall(r"^```py\n# (\S+)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE):
        (tmp_path / name).write_text(code)

    steps = commands_and_outputs(page)
    script = "".join(f"{command}\necho {NEXT_COMMAND}\n" for command, _ in steps)
    programs = (sys.executable, require_program("redis-server"), require_program("curl"))
    path = os.pathsep.join([*(str(Path(each).parent) for each in programs), os.environ["PATH"]])
    env = {"PATH": path, "REJOINDER_PORT": ports["8000"]}
    shell = Process(["bash", "-c", script], port=0, env=env, cwd=tmp_path)
    with shell.start(wait=False):
        try:
            shell.wait(360)
        finally:
            print((tmp_path / "server.log").read_text())  # Shown if the test fails.

    *outputs, _ = shell.output().split(NEXT_COMMAND)
    for (command, shown), printed in zip(steps, outputs, strict=True):
        assert matches(shown, printed), f"$ {command}\n{printed}"
    assert "Refunded 40 for order C3." in shell.output()
