import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import clean_environment

from ..security.site import Site, fresh

APP = Path(__file__).parents[1] / "apps" / "operated.py"
OLD, NEW = (base64.b64encode(letter * 32).decode() for letter in (b"o", b"n"))
OPERATOR = {"REJOINDER_API_KEYS": "shop/olga/operator:key-of-olga"}


def command(*words, **settings):
    env = {f"REJOINDER_{name.upper()}": value for name, value in settings.items()}
    line = [sys.executable, "-m", "rejoinder.server", *words]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(line, env=clean_environment() | env, text=True, **pipes)


def run(*words, status=0, **settings):
    """What the command printed, parsed if that is JSON."""
    out, err = (process := command(*words, **settings)).communicate("", timeout=120)
    assert process.returncode == status, out + err
    return json.loads(out) if "--json" in words else out + err


def dump(site):
    """Every stored byte. Of SQLite that is the files themselves, free pages included."""
    if site.redis:
        return b"\n".join(site.stored())
    return b"".join(file.read_bytes() for file in site.folder.glob("store.db*"))


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """Two replicas on Redis, with encryption and every setting that these tests need."""
    with Site("redis", tmp_path_factory.mktemp("operated"), APP, OPERATOR) as site:
        yield site.start(
            replicas=2, encryption_keys=OLD, trace_content=True, tenant_tokens_per_day=100
        )


@pytest.fixture(params=["sqlite", "redis"])
def own_site(request, tmp_path):
    """A store with no server yet."""
    with Site(request.param, tmp_path, APP) as site:
        yield site
        print(site.output()[-5_000:])  # Shown if the test fails.


@pytest.fixture
def tenant():
    return fresh()
