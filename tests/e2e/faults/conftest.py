from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.redis import RedisServer

from .scene import Job, replicas


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path / "job")


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(50)
    yield pool
    pool.shutdown(wait=False, cancel_futures=True)


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    with (
        RedisServer(tmp_path_factory.mktemp("redis")) as redis,
        replicas(redis.url, {}, {}) as servers,
    ):
        yield redis, servers


@pytest.fixture
def redis(_shared):
    """Empty. The turns that an earlier test left running stop at their next write."""
    server = _shared[0]
    if not server.running:
        server.start()
    server.command("CONFIG", "SET", "maxmemory", 0)
    server.flush()
    return server


@pytest.fixture
def pair(_shared, redis):
    """Two replicas that all tests share. Whichever a test kills is started again for the next."""
    servers = _shared[1]
    before = [len(server.output()) for server in servers]
    for server in servers:
        if not server.running:
            server.start(wait=False)
    yield [server.wait_ready() for server in servers]
    for server, length in zip(servers, before, strict=True):
        server.thaw()
        print(server.output()[length:][-6000:])  # Shown if the test fails.
