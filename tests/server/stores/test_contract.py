"""What every store must do, on every kind of store."""

import asyncio
import math
import time
from contextlib import ExitStack

import pytest

from rejoinder.server.stores import (
    Append,
    Expect,
    IndexEntry,
    Key,
    LogEntry,
    StoreUnavailable,
    Write,
)
from tests.support.redis import RedisCluster, RedisSentinel, RedisServer

KEY = Key("acme", "conversation")
FOREVER = 4e9
SLOW_SETUPS = {
    "cluster": RedisCluster,
    "sentinel": lambda folder: RedisSentinel(folder, password="sesame", down_after_ms=60_000),
    "tls": lambda folder: RedisServer(folder, password="sesame", tls=True),
    "valkey": lambda folder: RedisServer(folder, program="valkey-server"),
}
AWKWARD = ["", "a", "a:b", "%3A", ":", "*", "?", "[a]", "\\", "{", "}", "{a}", "é", "\0", "\ud800"]


@pytest.fixture(scope="module")
def setups(tmp_path_factory):
    started = {}
    with ExitStack() as stack:

        def emptied(name):
            if name not in started:
                setup = SLOW_SETUPS[name](tmp_path_factory.mktemp(name))
                started[name] = stack.enter_context(setup)
            started[name].flush()
            return started[name]

        yield emptied


@pytest.fixture(
    params=[
        "sqlite",
        "redis",
        "memory",
        *(pytest.param(s, marks=pytest.mark.slow) for s in SLOW_SETUPS),
    ]
)
def url(request, setups):
    name = request.param
    return setups(name).url if name in SLOW_SETUPS else request.getfixturevalue(f"{name}_url")


@pytest.fixture
async def store(url, connect):
    return await connect(url)


def entry(position, data=b"event", *, log="log", expires_at=FOREVER):
    return Append(log, LogEntry(position, data), expires_at)


async def all_keys(store, tenant=None):
    return sorted([key async for key in store.keys(tenant)])


async def gone(store, key):
    async with asyncio.timeout(30):
        while await store.fields(key, ""):
            await asyncio.sleep(0.02)


async def test_fields_come_back_exactly_and_in_the_order_asked(store):
    values = {"empty": b"", "binary": bytes(range(256)), "number": b"18446744073709551617"}
    assert await store.write(KEY, Write(put=values))
    assert await store.read(KEY, ["number", "missing", "empty", "binary", "empty"]) == [
        values["number"],
        None,
        b"",
        values["binary"],
        b"",
    ]
    assert await store.read(KEY, []) == []
    assert await store.read(Key("acme", "other"), ["empty"]) == [None]


@pytest.mark.parametrize(
    ("expect", "holds"),
    [
        ({"set": b"present"}, True),
        ({"set": b"other"}, False),
        ({"set": Expect.PRESENT, "unset": Expect.ABSENT, "empty": b""}, True),
        ({"set": Expect.PRESENT, "empty": Expect.ABSENT}, False),
        ({"unset": Expect.PRESENT}, False),
        ({"unset": b""}, False),
        ({"unset": b"absent"}, False),
    ],
)
async def test_a_write_applies_whole_if_its_guards_hold_and_otherwise_not_at_all(
    store, expect, holds
):
    await store.write(KEY, Write(put={"set": b"present", "empty": b""}))
    write = Write(expect, put={"new": b"1"}, delete=["empty"], append=entry(1))
    assert await store.write(KEY, write) is holds
    assert await store.read(KEY, ["new", "empty"]) == ([b"1", None] if holds else [None, b""])
    assert len(await store.read_log(KEY, "log", 0)) == holds


async def test_one_of_many_racing_writers_wins(store):
    writes = [Write({"owner": Expect.ABSENT}, {"owner": b"%d" % n}) for n in range(50)]
    won = await asyncio.gather(*(store.write(KEY, write) for write in writes))
    assert sum(won) == 1
    assert await store.read(KEY, ["owner"]) == [b"%d" % won.index(True)]


async def test_a_write_that_its_proof_shows_applied_succeeds_and_changes_nothing(store):
    first = Write({"id": Expect.ABSENT}, {"id": b"1", "n": b"1"}, append=entry(1), proof="id")
    assert await store.write(KEY, first)
    await store.write(KEY, Write(put={"n": b"2"}))
    assert await store.write(KEY, first)
    assert await store.read(KEY, ["n"]) == [b"2"]
    assert len(await store.read_log(KEY, "log", 0)) == 1
    assert not await store.write(KEY, Write({"id": Expect.ABSENT}, {"id": b"2"}, proof="id"))


async def test_a_field_both_deleted_and_put_is_put(store):
    await store.write(KEY, Write(put={"a": b"old", "b": b"old"}))
    await store.write(KEY, Write(put={"a": b"new"}, delete=["a", "b"]))
    assert await store.read(KEY, ["a", "b"]) == [b"new", None]


async def test_a_record_goes_with_its_last_field(store):
    await store.write(KEY, Write(put={"a": b"1"}, keep_until=FOREVER))
    await store.write(KEY, Write(delete=["a", "never there"]))
    assert await store.write(Key("acme", "empty"), Write(keep_until=FOREVER))
    assert await all_keys(store) == []


async def test_one_write_takes_tens_of_thousands_of_fields(store):
    put = {f"field{n}": b"%d" % n for n in range(20_001)}
    assert await store.write(KEY, Write(dict.fromkeys(put, Expect.ABSENT), put))
    assert await store.read(KEY, list(put)) == list(put.values())
    assert await store.write(KEY, Write(put, delete=list(put)[1:]))
    assert await store.fields(KEY, "") == ["field0"]


async def test_a_value_of_32_mib_is_kept(store):
    value = bytes(range(256)) * (32 * 4096)
    assert await store.write(KEY, Write(put={"big": value}, append=entry(1, value)))
    # Compared apart, or a failure would print all of it.
    intact = await store.read(KEY, ["big"]) == [value]
    logged = await store.read_log(KEY, "log", 0) == [LogEntry(1, value)]
    assert intact and logged


async def test_no_text_in_a_key_reaches_another_key(store):
    keys = [Key(tenant, name) for tenant in AWKWARD for name in [*AWKWARD, "b", "}:log:log"]]
    writes = [Write(put={"n": b"%d" % n}, append=entry(n + 1)) for n in range(len(keys))]
    await asyncio.gather(*map(store.write, keys, writes))
    for n, key in enumerate(keys):
        assert await store.read(key, ["n"]) == [b"%d" % n]
        assert await store.read_log(key, "log", 0) == [LogEntry(n + 1, b"event")]
    assert await all_keys(store) == sorted(keys)
    for tenant in AWKWARD:
        assert await all_keys(store, tenant) == sorted(k for k in keys if k.tenant == tenant)


async def test_any_text_names_a_field_a_log_an_index_or_a_member(store):
    for n, text in enumerate(AWKWARD, 1):
        write = Write(
            put={text: b""}, append=entry(n, log=text), index_entries=[IndexEntry(text, text, n)]
        )
        await store.write(KEY, write)
    for n, text in enumerate(AWKWARD, 1):
        expected = sorted(name for name in AWKWARD if name.startswith(text))
        assert sorted(await store.fields(KEY, text)) == expected
        assert await store.read_log(KEY, text, 0) == [LogEntry(n, b"event")]
        assert await store.read_index(text, 0, math.inf, limit=9) == [IndexEntry(text, text, n)]


async def test_keys_lists_each_of_many_records_once(store):
    keys = sorted(Key("acme", str(n)) for n in range(2500))
    await asyncio.gather(*(store.write(key, Write(put={"a": b""})) for key in keys))
    assert await all_keys(store, "acme") == keys


async def test_an_expiry_only_moves_later(store):
    soon = store.now() + 0.3
    kept, extended, short = (Key("acme", name) for name in ("kept", "extended", "short"))
    await asyncio.gather(
        store.write(kept, Write(put={"a": b""}, keep_until=math.inf)),
        store.write(extended, Write(put={"a": b""}, keep_until=soon)),
        store.write(extended, Write(put={"b": b""}, keep_until=FOREVER)),
        store.write(short, Write(put={"a": b""})),
    )
    await store.write(kept, Write(keep_until=soon))
    await store.write(short, Write(keep_until=soon))
    await gone(store, short)
    assert await all_keys(store) == [extended, kept]


async def test_what_has_expired_is_invisible_and_can_be_made_anew(store):
    past = store.now() - 1
    await store.write(
        KEY, Write(put={"a": b"1"}, append=entry(5, expires_at=past), keep_until=past)
    )
    assert await store.read(KEY, ["a"]) == [None]
    assert await store.read_log(KEY, "log", 0) == []
    assert await all_keys(store) == []
    assert await store.write(KEY, Write({"a": Expect.ABSENT}, {"b": b"2"}, append=entry(1)))
    await store.sweep()
    assert await store.fields(KEY, "") == ["b"]
    assert await store.read_log(KEY, "log", 0) == [LogEntry(1, b"event")]


async def test_a_log_expires_whole_when_its_last_append_says(store):
    await store.write(KEY, Write(put={"a": b"1"}, append=entry(1)))
    await store.write(KEY, Write(append=entry(2, expires_at=store.now() - 1)))
    assert await store.read_log(KEY, "log", 0) == []
    assert await store.read(KEY, ["a"]) == [b"1"]


async def test_a_log_is_read_from_any_position(store):
    for position in (1, 2, 10, 2**60):
        await store.write(KEY, Write(append=entry(position)))

    async def positions(after, **options):
        return [each.position for each in await store.read_log(KEY, "log", after, **options)]

    assert await positions(0) == await positions(-5) == [1, 2, 10, 2**60]
    assert await positions(1, limit=2) == [2, 10]
    assert await positions(5) == [10, 2**60]
    assert await positions(2**60) == await positions(10**30, wait=0.05) == []


async def test_a_position_that_does_not_rise_is_refused_and_harms_no_other_write(store):
    await store.write(KEY, Write(append=entry(2)))
    refused, applied = await asyncio.gather(
        store.write(KEY, Write(put={"a": b"1"}, append=entry(2))),
        store.write(KEY, Write(put={"b": b"1"})),
        return_exceptions=True,
    )
    assert isinstance(refused, ValueError) and "not past the end" in str(refused)
    assert applied is True
    assert await store.fields(KEY, "") == ["b"]


async def test_waiting_readers_each_get_what_is_appended_to_their_log(store, url, connect):
    writer = await connect(url) if store.shared else store
    keys = [Key("acme", str(n)) for n in range(600)]
    readers = [asyncio.create_task(store.read_log(key, "log", 0, wait=600)) for key in keys]
    ahead = asyncio.create_task(store.read_log(keys[0], "log", 1, wait=600))
    assert await store.read_log(KEY, "log", 0, wait=0.1) == []
    assert not any(reader.done() for reader in readers)

    await asyncio.gather(*(writer.write(k, Write(append=entry(1, k.name.encode()))) for k in keys))
    assert await asyncio.gather(*readers) == [[LogEntry(1, key.name.encode())] for key in keys]
    await writer.write(keys[0], Write(append=entry(2)))
    assert await ahead == [LogEntry(2, b"event")]


async def test_erasing_removes_only_what_is_named(store):
    for log in ("one", "two", "three"):
        await store.write(KEY, Write(put={"a": b"1"}, append=entry(1, log=log)))
    await store.erase(KEY, record=False)
    await store.erase(KEY, ["one"], record=False)
    assert await store.read(KEY, ["a"]) == [b"1"]
    await store.erase(KEY, ["two", "never there"])
    assert await all_keys(store) == []
    assert [len(await store.read_log(KEY, log, 0)) for log in ("one", "two", "three")] == [0, 0, 1]


async def test_an_index_is_ordered_by_score_and_then_by_member(store):
    late = 1_800_000_000.123456
    a, b, c, d = (
        IndexEntry("i", "a", 2),
        IndexEntry("i", "b", 2),
        IndexEntry("i", "c", -1),
        IndexEntry("i", "d", late),
    )
    await store.add_entries([b, a, IndexEntry("i", "c", 9), d, IndexEntry("other", "x", 2)])
    await store.add_entries([c])
    await store.add_entries([])
    assert await store.read_index("i", -math.inf, math.inf, limit=9) == [c, a, b, d]
    assert await store.read_index("i", 2, late, limit=2, offset=1) == [b, d]
    assert await store.read_index("i", 2, late, limit=0) == []
    assert await store.read_index("i", -math.inf, math.inf, limit=9, descending=True) == [
        d,
        b,
        a,
        c,
    ]
    assert await store.read_index("i", 0, late, limit=1, offset=1, descending=True) == [b]
    assert [await store.score("i", member) for member in "cdx"] == [-1, late, None]
    assert await store.count("i", -1, 2) == 3
    await store.remove_entries("i", ["a", "never there"])
    await store.remove_entries("i", [])
    assert await store.read_index("i", 2, 2, limit=9) == [b]


async def test_index_entries_are_set_even_if_a_guard_fails(store):
    entries = [IndexEntry("due", "x", 1), IndexEntry("inbox", "y", 2)]
    assert not await store.write(
        KEY, Write({"a": Expect.PRESENT}, append=entry(1), index_entries=entries)
    )
    assert [(await store.read_index(h.index, 0, 9, limit=9))[0] for h in entries] == entries


async def test_cancelled_callers_disturb_nobody(store):
    async def use(n):
        key = Key("acme", str(n))
        for round in range(5):
            value = b"%d.%d" % (n, round)
            assert await store.write(key, Write(put={"a": value}))
            assert await store.read(key, ["a"]) == [value]
        await store.read_log(key, "log", 0, wait=0.01)

    tasks = [asyncio.create_task(use(n)) for n in range(100)]
    for task in tasks[::2]:
        await asyncio.sleep(0)
        task.cancel()
    await asyncio.gather(*tasks[1::2])


async def test_the_clock_tells_the_time(store):
    before = time.time()
    assert before - 1 < store.now() < time.time() + 1


async def test_a_readonly_store_reads_beside_a_writer_and_cannot_write(store, url, connect):
    reader = await connect(url, readonly=True)
    await store.write(KEY, Write(put={"a": b"1"}))
    for change in (reader.write(KEY, Write(delete=["a"])), reader.erase(KEY)):
        with pytest.raises(StoreUnavailable, match="read-only"):
            await change
    assert await reader.read(KEY, ["a"]) == [b"1"]


async def test_closing_ends_waits_and_keeps_the_data(url, make_store, connect):
    store = make_store(url)
    assert await store.open() == []
    await store.write(KEY, Write(put={"a": b"1"}))
    waiting = asyncio.create_task(store.read_log(KEY, "log", 0, wait=600))
    await store.read_log(KEY, "log", 0, wait=0.01)
    await store.close()
    for call in (waiting, store.ping(), store.write(KEY, Write())):
        with pytest.raises(StoreUnavailable, match="not open"):
            await call
    assert await (await connect(url)).read(KEY, ["a"]) == [b"1"]
