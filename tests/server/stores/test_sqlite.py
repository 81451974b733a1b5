"""The SQLite file: who may open it, and what stays in it."""

import asyncio
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from rejoinder.server.stores import Append, Key, LogEntry, StoreUnavailable, Write, open_store

from .counting import KEY, step

HOLDER = """
import asyncio, sys
from rejoinder.server.stores import Key, Write, open_store

async def main():
    store = open_store(sys.argv[1])
    await store.open()
    await store.write(Key("acme", "counter"), Write(put={"a": b"acknowledged"}))
    print("written", flush=True)
    sys.stdin.read()

asyncio.run(main())
"""
SECRET = b"a customer's secret"


def on_disk(folder):
    # In another process: closing a file here would drop the locks that SQLite holds on it.
    return subprocess.check_output(["cat", *folder.iterdir()])


async def test_a_second_process_is_refused_until_the_first_is_killed(sqlite_url, tmp_path, connect):
    command = [sys.executable, "-c", HOLDER, sqlite_url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"written\n"
        (tmp_path / "alias.db").symlink_to(tmp_path / "store.db")
        for url in (sqlite_url, f"sqlite:///{tmp_path}/alias.db"):
            with pytest.raises(StoreUnavailable, match="in use by another process"):
                await connect(url)
        reader = await connect(sqlite_url, readonly=True)
        assert await reader.read(KEY, ["a"]) == [b"acknowledged"]
        holder.kill()
    assert await (await connect(sqlite_url)).read(KEY, ["a"]) == [b"acknowledged"]


async def test_a_relative_path_is_a_private_file_in_the_working_folder(
    tmp_path, monkeypatch, connect
):
    monkeypatch.chdir(tmp_path)
    await connect("sqlite:///my 100% #1.db")
    assert (tmp_path / "my 100% #1.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize("kind", ["text", "database"])
async def test_a_file_that_is_not_ours_is_refused_and_untouched(
    sqlite_url, tmp_path, connect, kind, readonly
):
    file = tmp_path / "store.db"
    if kind == "text":
        file.write_text("Dear diary")
    else:
        with closing(sqlite3.connect(file)) as other:
            other.execute("CREATE TABLE customers (name)")
    before = file.read_bytes()
    with pytest.raises(StoreUnavailable, match="not a Rejoinder store"):
        await connect(sqlite_url, readonly=readonly)
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], before)


async def test_another_format_is_refused(sqlite_url, tmp_path, connect):
    await (await connect(sqlite_url)).close()
    with closing(sqlite3.connect(tmp_path / "store.db")) as later:
        later.execute("PRAGMA user_version = 2")
    with pytest.raises(StoreUnavailable, match="has format 2"):
        await connect(sqlite_url)


@pytest.mark.parametrize(
    ("name", "readonly", "cause"),
    [
        ("missing/store.db", False, "folder does not exist"),
        (".", False, "is a folder"),
        ("store.db", True, "no store at"),
    ],
)
async def test_a_path_that_cannot_be_used_says_why(tmp_path, name, readonly, cause):
    with pytest.raises(StoreUnavailable, match=cause):
        await open_store(f"sqlite:///{tmp_path}/{name}", readonly=readonly).open()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("how", ["erased", "deleted", "expired"])
async def test_what_is_gone_is_in_no_file(sqlite_url, tmp_path, connect, how):
    store = await connect(sqlite_url)
    ends = 1 if how == "expired" else 4e9
    append = None if how == "deleted" else Append("log", LogEntry(1, SECRET), ends)
    put = {"small": SECRET, "large": SECRET * 5000}
    await store.write(KEY, Write(put=put, append=append, keep_until=ends))
    assert SECRET in on_disk(tmp_path)
    if how == "erased":
        await store.erase(KEY, ["log"])
    else:
        if how == "deleted":
            await store.write(KEY, Write(delete=list(put)))
        await store.sweep()
    assert SECRET not in on_disk(tmp_path)


async def test_concurrent_writes_share_a_commit(sqlite_url, tmp_path, connect):
    store = await connect(sqlite_url)
    await asyncio.gather(*(store.write(Key("acme", str(n)), step(1)) for n in range(500)))
    # Each commit adds at least one page to the WAL file.
    assert (tmp_path / "store.db-wal").stat().st_size < 100 * 4096


async def test_a_write_that_sqlite_refuses_is_an_error_and_the_next_works(
    sqlite_url, tmp_path, connect
):
    store = await connect(sqlite_url)
    with closing(sqlite3.connect(tmp_path / "store.db")) as outsider:
        outsider.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="locked"):
            await store.write(KEY, step(1))
    assert await store.read(KEY, ["count"]) == [None]
    assert await store.write(KEY, step(1))


@pytest.mark.parametrize("seed", range(4))
async def test_a_purge_leaves_no_copy_of_a_moved_or_expired_row(
    sqlite_url, tmp_path, connect, seed
):
    """Where SQLite leaves a copy depends on its page layout. Most of these seeds lead to some."""
    store, dice, hers = await connect(sqlite_url), random.Random(seed), b"anns-words"
    chats = {Key("t", str(n)): b"bobs-words" if n % 3 else hers for n in range(100)}

    def change(words):
        put = {f"f{dice.randrange(8)}": words * dice.randrange(1, 90) for _ in range(3)}
        return Write(put=put, delete=[f"f{dice.randrange(8)}"])

    for _ in range(12):
        await asyncio.gather(*(store.write(key, change(words)) for key, words in chats.items()))
    await asyncio.gather(*(store.erase(key) for key, words in chats.items() if words == hers))
    await store.write(KEY, Write(put={"a": hers}, keep_until=1))

    await store.purge()

    assert hers not in on_disk(tmp_path)
    assert await store.fields(Key("t", "1"), "f") and await store.write(KEY, change(hers))


async def test_a_purge_that_a_reader_holds_up_says_so(sqlite_url, tmp_path, connect):
    await (store := await connect(sqlite_url)).write(KEY, Write(put={"a": SECRET}))
    with closing(sqlite3.connect(tmp_path / "store.db")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM fields").fetchall()
        with pytest.raises(StoreUnavailable, match="another process is reading"):
            await store.purge()
