"""A replica of the release, with the program as it was before, leaves the newer waits alone."""

import os
import time

import pytest

from tests.e2e.meeting.chat import continued
from tests.e2e.protocol.wire import Api, output, text
from tests.support.processes import ROOT, Server

pytestmark = pytest.mark.slow

PROGRAM = """
from rejoinder import workflow

@workflow
async def leave(ctx):
    {}

agents = [leave]
"""
BEFORE = 'return await ctx.ask("Agreed?", bool, to="manager")'
AFTER = """agreed = await ctx.ask("Agreed?", bool, to="manager", exclude=["max"])
    await ctx.sleep(1)
    return agreed"""
KEYS = "shop/ann:ann,shop/max/manager:max,shop/meg/manager:meg"


def test_the_release_neither_admits_an_excluded_user_nor_drops_a_timer(
    release, redis_url, tmp_path
):
    def serving(source, name, code):
        (app := tmp_path / name).write_text(PROGRAM.format(code))
        paths = filter(None, [str(source / "src"), os.environ.get("PYTHONPATH")])
        env = {"PYTHONPATH": os.pathsep.join(paths), "REJOINDER_API_KEYS": KEYS}
        return Server(app, store=redis_url, env=env | {"REJOINDER_LEASE_SECONDS": "1"})

    with (
        serving(release, "before.py", BEFORE) as old,
        serving(ROOT, "after.py", AFTER) as new,
        Api(old, "max") as excluded,
        Api(new, "ann") as ann,
    ):
        asking = ann.create("leave", "Tomorrow.")
        yes = [output(asking["pending"][0]["id"], "yes")]
        assert excluded.post(None, yes).status_code != 200
        ann.as_("meg").create(None, yes)
        sleeping = continued(ann, asking)
        new.kill()
        time.sleep(3)  # past the timer, and past the time for which a stale entry is spared
        new.start()
        assert text(continued(ann, sleeping)) == "true"
