"""The procedures of docs/guides/redis.md."""

import sqlite3
import subprocess
from contextlib import closing

from tests.support.processes import require_program, wait_until
from tests.support.redis import RedisServer

from .counting import KEY, step


async def test_a_redis_snapshot_is_restored(redis_url, session_redis, tmp_path, connect):
    await (await connect(redis_url)).write(KEY, step(1))
    command = [require_program("redis-cli"), "-p", str(session_redis.port), "--rdb", "dump.rdb"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    with RedisServer(tmp_path, "appendonly no") as first:
        first.client.config_set("appendonly", "yes")
        wait_until(lambda: not first.client.info()["aof_rewrite_in_progress"], "the rewrite")
    with RedisServer(tmp_path) as usual:
        restored = await connect(usual.url)
        assert await restored.write(KEY, step(2))
        assert len(await restored.read_log(KEY, "log", 0)) == 2


async def test_sqlite_is_copied_beside_a_running_store(sqlite_url, tmp_path, connect):
    await (await connect(sqlite_url)).write(KEY, step(1))
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        database.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
    restored = await connect(f"sqlite:///{tmp_path}/backup.db")
    assert await restored.write(KEY, step(2))
