"""Two servers on each store for all of the protocol's tests, which keep apart by fresh names."""

from contextlib import ExitStack, contextmanager

import pytest

from tests.support.model_server import ModelServer
from tests.support.processes import Server
from tests.support.redis import RedisServer

from .wire import APP, Api, Desk, Job

KEYS = (
    "shop/ann:ann,shop/bob:bob,shop/max/manager:max,shop/fay/finance:fay,shop/opal/operator:opal,"
    "shop:shop,else:else,else/eve/manager:eve"
)
UNUSUAL = {
    "REJOINDER_MCP_APPROVALS": "true",
    "REJOINDER_CANCEL_ON_DISCONNECT": "true",
    "REJOINDER_EVENT_LOG_SECONDS": "0.5",
    "REJOINDER_MAX_BODY_BYTES": "200000",
    "REJOINDER_MAX_CHECKPOINT_BYTES": "50000",
    "REJOINDER_MAX_STREAMS": "2",
}


@pytest.fixture(scope="package")
def desk(tmp_path_factory):
    with ModelServer([]) as model:
        yield Desk(tmp_path_factory.mktemp("desk"), model)


@pytest.fixture(scope="package", params=["sqlite", "redis"])
def kind_of_store(request):
    return request.param


@contextmanager
def _serving(kind_of_store, folder, env):
    with ExitStack() as stack:
        store = f"sqlite:///{folder / 'store.db'}"
        if kind_of_store == "redis":
            store = stack.enter_context(RedisServer(folder, "appendfsync no")).url
        yield stack.enter_context(Server(APP, store=store, env=env))


@pytest.fixture(scope="package")
def server(kind_of_store, desk, tmp_path_factory):
    env = desk.env | {"REJOINDER_API_KEYS": KEYS, "REJOINDER_HEARTBEAT_SECONDS": "0.1"}
    with _serving(kind_of_store, tmp_path_factory.mktemp("server"), env) as started:
        yield started


@pytest.fixture(scope="package")
def other_server(kind_of_store, desk, tmp_path_factory):
    with _serving(kind_of_store, tmp_path_factory.mktemp("other"), desk.env | UNUSUAL) as started:
        yield started


@pytest.fixture(scope="package")
def other(other_server):
    """The one caller of a server with no authentication and unusual settings."""
    with Api(other_server) as client:
        yield client


@pytest.fixture(scope="package")
def api(server):
    """Ann, who is chatting."""
    with Api(server, "ann") as client:
        yield client


@pytest.fixture(autouse=True)
def _show_the_log(request):
    names = {"server", "other_server"}.intersection(request.fixturenames)
    before = {server: len(server.output()) for server in map(request.getfixturevalue, names)}
    yield
    for server, length in before.items():
        print(server.output()[length:])  # Shown if the test fails.


@pytest.fixture
def conversation(api):
    return api.sdk.conversations.create().id


@pytest.fixture
def job(desk):
    return Job(desk.folder)


@pytest.fixture
def model(desk):
    desk.model.calls.clear()
    desk.model.script = []
    return desk.model
