"""Fixtures and rules that all suites share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import Server
from tests.support.redis import RedisServer

# These need more than `make test` installs. Each runs when it is named.
OPT_IN = {
    Path(__file__).parent / name for name in ("clients", "browser", "frameworks", "model", "fuzz")
}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "slow: left out of `make test`, run by `make test-slow`")


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    # pytest does not ask this about a path that was named, or about the folders above one.
    return collection_path in OPT_IN or None


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return reason.removeprefix("Skipped: ")


@pytest.hookimpl(wrapper=True, specname="pytest_make_collect_report")
def pytest_fail_skipped_module() -> Any:
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, specname="pytest_runtest_makereport")
def pytest_fail_skipped_test() -> Any:
    return _fail_if_skipped((yield))


def _fail_if_skipped(report: Any) -> Any:
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and os.environ.get("REJOINDER_NO_SKIPS") == "1":
        report.longrepr = f"Skipped, which REJOINDER_NO_SKIPS=1 forbids: {_skip_reason(report)}"
        report.outcome = "failed"
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reasons = [_skip_reason(report) for report in terminalreporter.stats.get("skipped", ())]
    if reasons:
        terminalreporter.section(f"{len(reasons)} TESTS DID NOT RUN", "!", yellow=True, bold=True)
        for reason in sorted(set(reasons)):
            terminalreporter.line(f"{reasons.count(reason):5} skipped: {reason}", yellow=True)


@pytest.fixture(scope="session")
def session_redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RedisServer]:
    """Shared by all tests. One that kills or reconfigures Redis starts a RedisServer of its own."""
    with RedisServer(tmp_path_factory.mktemp("redis"), "appendfsync no") as server:
        yield server


@pytest.fixture
def redis_url(session_redis: RedisServer) -> str:
    """An empty Redis."""
    session_redis.flush()
    return session_redis.url


@pytest.fixture
def sqlite_url(tmp_path: Path) -> str:
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request: pytest.FixtureRequest) -> str:
    """An empty store of each kind."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def serve(sqlite_url: str) -> Iterator[Callable[..., Server]]:
    """Starts a `Server`, on SQLite unless given `store=`, and kills it after the test."""
    with ExitStack() as stack:

        def start(*targets: str | Path, store: str = sqlite_url, **options: Any) -> Server:
            server = Server(*targets, store=store, **options)
            stack.callback(lambda: print(server.output()))  # Shown if the test fails.
            return stack.enter_context(server)

        yield start
