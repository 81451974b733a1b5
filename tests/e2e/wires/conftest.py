"""Two sites on Redis that these tests share, keeping apart by a tenant for each test."""

from pathlib import Path

import pytest

from ..security.site import Site, fresh

APP = Path(__file__).parents[1] / "apps" / "wires.py"


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    with Site("redis", tmp_path_factory.mktemp("site"), APP) as site:
        yield site.start(replicas=2)


@pytest.fixture(scope="package")
def lenient(tmp_path_factory):
    """A server on SQLite with no authentication, set up for clients that cannot be changed."""
    settings = {"always_store": True, "ignore_hosted_tools": True, "ask_in_words": True}
    with Site("sqlite", tmp_path_factory.mktemp("lenient"), APP) as site:
        yield site.start(gateway_secret=None, **settings)


@pytest.fixture(autouse=True)
def _show_the_log(request):
    servers = request.getfixturevalue("site").servers if "site" in request.fixturenames else []
    before = [len(server.output()) for server in servers]
    yield
    for server, start in zip(servers, before, strict=True):
        print(said := server.output()[start:][-20_000:])
        assert "A request failed" not in said
        assert "A task of the server failed" not in said


@pytest.fixture
def tenant():
    return fresh()


@pytest.fixture
def ann(site, tenant):
    return site.caller(tenant, "ann")


@pytest.fixture
def ann_elsewhere(site, tenant):
    return site.caller(tenant, "ann", replica=1)


@pytest.fixture
def bob(site, tenant):
    return site.caller(tenant, "bob")


@pytest.fixture
def manager(site, tenant):
    return site.caller(tenant, "max", "manager", replica=1)


@pytest.fixture
def job(site):
    return site.job()
