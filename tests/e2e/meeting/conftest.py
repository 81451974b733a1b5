"""Servers on each store that these tests share, keeping apart by a tenant for each test."""

import pytest

from tests.support.model_server import ModelServer

from ..security.site import fresh
from .venue import Venue


@pytest.fixture(scope="package")
def provider():
    with ModelServer(lambda call: "Hello.") as server:
        yield server


@pytest.fixture(scope="package", params=["sqlite", "redis"])
def kind_of_store(request):
    return request.param


@pytest.fixture(scope="package")
def venue(kind_of_store, provider, tmp_path_factory):
    with Venue(kind_of_store, tmp_path_factory.mktemp("venue"), provider) as venue:
        yield venue.start_for_races(max_checkpoint_bytes=50_000)


@pytest.fixture
def own_venue(kind_of_store, provider, tmp_path):
    """A store with no server yet."""
    with Venue(kind_of_store, tmp_path, provider) as venue:
        yield venue
        print(venue.output()[-20_000:])  # Shown if the test fails.


@pytest.fixture(autouse=True)
def _show_the_log(request):
    servers = request.getfixturevalue("venue").servers if "venue" in request.fixturenames else []
    before = [len(server.output()) for server in servers]
    yield
    for server, start in zip(servers, before, strict=True):
        print(server.output()[start:][-20_000:])


@pytest.fixture
def tenant():
    return fresh()


@pytest.fixture
def ann(venue, tenant):
    """The customer."""
    return venue.caller(tenant, "ann")


@pytest.fixture
def ann_elsewhere(venue, tenant):
    """The same customer on another replica, where there is one."""
    return venue.caller(tenant, "ann", replica=1)


@pytest.fixture
def manager(venue, tenant):
    return venue.caller(tenant, "max", "manager", replica=1)


@pytest.fixture
def job(venue):
    return venue.job()
