"""One server on Redis, one proxy and one process of each runtime serve all of these tests."""

from contextlib import ExitStack, closing
from functools import cache

import pytest

from tests.support.processes import Server
from tests.support.redis import RedisServer

from .programs import HERE, Driver
from .proxy import CheckingProxy


@pytest.fixture(scope="package")
def payments(tmp_path_factory):
    """A line for each time that the step which pays has run."""
    path = tmp_path_factory.mktemp("payments") / "orders"
    path.touch()
    return path


@pytest.fixture(scope="package")
def server(payments, tmp_path_factory):
    targets, env = (HERE / "app.py", "rejoinder.examples.demo"), {"PAYMENTS": str(payments)}
    with (
        RedisServer(tmp_path_factory.mktemp("redis"), "appendfsync no") as redis,
        Server(*targets, store=redis.url, env=env) as started,
    ):
        yield started


@pytest.fixture(scope="package")
def shared_proxy(server):
    with CheckingProxy(server.url) as started:
        yield started


@pytest.fixture
def proxy(shared_proxy, server):
    shared_proxy.exchanges.clear()
    before = len(server.output())
    yield shared_proxy
    for exchange in shared_proxy.exchanges:  # Shown if the test fails.
        print(exchange.status, exchange.request)
    print(server.output()[before:])
    shared_proxy.settle()


@pytest.fixture(scope="package")
def driver_of(shared_proxy):
    with ExitStack() as stack:

        @cache
        def driver_of(runtime):
            return stack.enter_context(closing(Driver(runtime, shared_proxy.server_port)))

        yield driver_of
