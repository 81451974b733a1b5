"""A moved clock reaches Python and Redis. If it did not, `make test-future` would prove nothing."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

from . import clock
from .processes import clean_environment
from .redis import RedisServer

DAY = 86400
WAIT_AND_TELL = """
import asyncio, threading, time
time.sleep(0.01), threading.Event().wait(0.01), asyncio.run(asyncio.sleep(0.01))
print(time.time())
"""


def pythons_time(env):
    command = [sys.executable, "-c", WAIT_AND_TELL]
    return float(subprocess.check_output(command, env=clean_environment(env), timeout=60))


def test_python_and_redis_start_at_a_given_moment(tmp_path):
    moment = datetime(2020, 2, 2, tzinfo=UTC)
    env = clock.starting_at(moment)
    with RedisServer(tmp_path, env=env) as redis:
        for seen in (pythons_time(env), redis.client.time()[0]):
            assert 0 <= seen - moment.timestamp() < 600


def test_python_and_redis_run_ahead(tmp_path):
    today, env = pythons_time(clock.ahead_by(timedelta())), clock.ahead_by(timedelta(days=730))
    with RedisServer(tmp_path, env=env) as redis:
        for seen in (pythons_time(env), redis.client.time()[0]):
            assert round((seen - today) / DAY) == 730
