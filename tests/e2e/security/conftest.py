import pytest

from .site import Site, fresh

STORES = ["sqlite", "redis"]


@pytest.fixture(scope="package", params=STORES)
def site(request, tmp_path_factory):
    """Default limits, and on Redis two replicas."""
    with Site(request.param, tmp_path_factory.mktemp("site")) as site:
        yield site.start(
            replicas=2,
            tenant_agents="narrow:echo+question",
            log_level="debug",
            metrics_tenant="ops",
        )


@pytest.fixture(params=STORES)
def own_site(request, tmp_path):
    """A store with no server yet."""
    with Site(request.param, tmp_path) as site:
        yield site
        print(site.output())  # Shown if the test fails.


@pytest.fixture(autouse=True)
def _show_the_log(request):
    servers = request.getfixturevalue("site").servers if "site" in request.fixturenames else []
    before = [len(server.output()) for server in servers]
    yield
    for server, start in zip(servers, before, strict=True):
        print(server.output()[start:][-20_000:])


@pytest.fixture
def tenant():
    return fresh()


@pytest.fixture
def ann(site, tenant):
    """The customer."""
    return site.caller(tenant, "ann")


@pytest.fixture
def manager(site, tenant):
    """Calls another replica, where there is one."""
    return site.caller(tenant, "max", "manager", replica=1)


@pytest.fixture
def job(site):
    return site.job()
