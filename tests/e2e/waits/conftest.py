"""One site on each store, shared by these tests. Its webhooks go to a receiver of theirs."""

from pathlib import Path

import pytest

from ..security.site import Site, fresh
from .receiver import SECRET, Receiver

APP = Path(__file__).parents[1] / "apps" / "waits.py"


@pytest.fixture(scope="package")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="package", params=["sqlite", "redis"])
def site(request, receiver, tmp_path_factory):
    with Site(request.param, tmp_path_factory.mktemp("waits"), APP) as site:
        hooks = {"webhook_url": receiver.url, "webhook_secret": SECRET}
        yield site.start(replicas=2, tenant_kept_events=3, **hooks)


@pytest.fixture(autouse=True)
def _show_the_log(request):
    site = request.getfixturevalue("site") if "site" in request.fixturenames else None
    yield
    print(site and site.output()[-6000:])


@pytest.fixture
def tenant():
    return fresh()


@pytest.fixture
def ann(site, tenant):
    return site.caller(tenant, "ann")


@pytest.fixture
def bank(site, tenant):
    """A key with no user, on another replica where there is one."""
    return site.caller(tenant, replica=1)


@pytest.fixture
def job(site):
    return site.job()
