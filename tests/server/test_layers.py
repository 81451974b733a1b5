"""The one rule of the server's layers that import-linter cannot hold."""

import ast
from pathlib import Path

import rejoinder.server

SERVER = Path(rejoinder.server.__file__).parent
BUILDS_A_WRITE = {"Write", "Append", "LogEntry", "Expect", "seal", "seal_events"}


def builders():
    for path in SERVER.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and BUILDS_A_WRITE & {a.name for a in node.names}:
                yield path.relative_to(SERVER).parts[0]


def test_only_the_ledger_builds_a_write_or_seals_a_value():
    assert set(builders()) == {"ledger", "stores"}
