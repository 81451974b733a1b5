"""One server on each store for all of the protocol's tests, which keep apart by fresh names."""

import pytest

from tests.support.model_server import ModelServer
from tests.support.processes import Server
from tests.support.redis import RedisServer

from .wire import APP, Api, Desk, Job

KEYS = "shop/ann:ann,shop/bob:bob,shop/max/manager:max,shop/opal/operator:opal,shop:shop,else:else"


@pytest.fixture(scope="package")
def desk(tmp_path_factory):
    with ModelServer([]) as model:
        yield Desk(tmp_path_factory.mktemp("desk"), model)


@pytest.fixture(scope="package", params=["sqlite", "redis"])
def server(request, desk, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    env = desk.env | {"REJOINDER_API_KEYS": KEYS, "REJOINDER_HEARTBEAT_SECONDS": "0.1"}
    if request.param == "sqlite":
        with Server(APP, store=f"sqlite:///{folder / 'store.db'}", env=env) as started:
            yield started
    else:
        with (
            RedisServer(folder, "appendfsync no") as redis,
            Server(APP, store=redis.url, env=env) as started,
        ):
            yield started


@pytest.fixture(scope="package")
def api(server):
    """Ann, who is chatting."""
    with Api(server, "ann") as client:
        yield client


@pytest.fixture(autouse=True)
def _show_the_log(request):
    server = request.getfixturevalue("server") if "server" in request.fixturenames else None
    before = len(server.output()) if server else 0
    yield
    print(server.output()[before:] if server else "")  # Shown if the test fails.


@pytest.fixture
def job(desk):
    return Job(desk.folder)


@pytest.fixture
def model(desk):
    desk.model.calls.clear()
    desk.model.script = []
    return desk.model
