"""The stored forms, and what reading a checkpoint costs."""

import itertools

import pytest

from rejoinder.engine import Checkpoint, CheckpointUnreadable
from rejoinder.engine.host import seal, unseal
from rejoinder.server.ledger import checkpoints, janitor
from rejoinder.server.ledger.checkpoints import Checkpoints
from rejoinder.server.ledger.format import fields
from rejoinder.server.ledger.format.forms import dump, load
from rejoinder.server.ledger.format.records import Conversation, Response
from rejoinder.server.ledger.format.sealing import seal_events, unseal_events
from rejoinder.server.ledger.reader import Ledger
from rejoinder.server.ledger.upkeep import erasure
from rejoinder.server.stores import Append, IndexEntry, Key, LogEntry, StoreUnavailable, Write

from .chats import chat, response_after, turn


def count_reads(store, monkeypatch):
    reads, read = [], store.read
    monkeypatch.setattr(store, "read", lambda *args: reads.append(args) or read(*args))
    return reads


def words(checkpoint: Checkpoint):
    return [message.text for message in checkpoint.transcript]


async def test_a_checkpoint_takes_one_read_when_cold_and_none_when_warm(store, monkeypatch):
    last = (await chat(store, warm := Checkpoints(store), 200))[-1]
    reads = count_reads(store, monkeypatch)
    assert words(await warm.load(last)) == [str(n) for n in range(200)] and not reads
    assert words(await Checkpoints(store).load(last)) == [str(n) for n in range(200)]
    assert len(reads) == 1


async def test_a_chat_that_branches_at_every_turn_stays_small_and_whole(store, monkeypatch):
    made = await chat(store, cache := Checkpoints(store), 100, first=False)
    assert max(len(response.dump()) for response in made) < 700
    aside, ledger = await turn(store, cache, made[3], "aside"), Ledger(store)
    assert all([await ledger.descends(made[-1], ancestor) for ancestor in made])
    assert not await ledger.descends(made[-1], aside)
    assert not await ledger.descends(made[3], made[-1])
    reads = count_reads(store, monkeypatch)
    assert words(await Checkpoints(store).load(made[-1])) == [str(n) for n in range(100)]
    assert len(reads) == 1 + 100 // 16


@pytest.mark.parametrize(("bound", "size"), [("_CACHE_LINES", 3), ("_CACHE_BYTES", 4500)])
async def test_the_cache_keeps_only_the_latest(store, monkeypatch, bound, size):
    monkeypatch.setattr(checkpoints, bound, size)
    cache = Checkpoints(store)
    made = [await turn(store, cache, None, str(n) * 1000) for n in range(10)]
    reads = count_reads(store, monkeypatch)
    for n in reversed(range(10)):
        assert words(await cache.load(made[n])) == [str(n) * 1000]
        assert len(reads) == max(0, 7 - n)


async def test_a_child_admitted_while_its_parent_is_being_deleted_keeps_its_past(
    store, monkeypatch
):
    root, parent = await chat(store, cache := Checkpoints(store), 2)
    aside, children, names = await turn(store, cache, root, "aside", first=False), [], store.fields

    async def overtaken(*args):
        found = await names(*args)
        monkeypatch.undo()
        children.append(await turn(store, cache, parent, "child"))
        await erasure.erase_response(store, parent)
        return found

    monkeypatch.setattr(store, "fields", overtaken)
    await erasure.erase_response(store, aside)
    assert words(await Checkpoints(store).load(children[0])) == ["0", "1", "child"]


async def test_deleting_a_response_spares_its_key_if_that_is_now_anothers(store):
    old, new = [await turn(store, Checkpoints(store), None, "", claim="key") for _ in range(2)]
    key, claim = Key("shop", "key"), seal(["digest", new.id.response])
    await store.write(key, Write(put={fields.CLAIM: claim}))
    await erasure.erase_response(store, old)
    assert await store.read(key, [fields.CLAIM]) == [claim]
    await erasure.erase_response(store, new)
    assert [key async for key in store.keys("shop")] == []


async def test_a_damaged_conversation_can_still_be_erased(store):
    *_, last = await chat(store, Checkpoints(store), 3)
    await store.write(last.key, Write(put={fields.RESPONSE + last.id.own: b"damaged"}))
    await erasure.erase_conversation(store, last.key)
    assert [key async for key in store.keys("shop")] == []


async def test_a_turn_admitted_after_a_close_that_failed_leaves_no_log(store, monkeypatch):
    first = await turn(store, Checkpoints(store), None, "")
    write, erase, late = store.write, store.erase, []

    async def refuse_to_close(key, change):
        if fields.DELETIONS in change.put:
            raise StoreUnavailable("The store is full.")
        return await write(key, change)

    async def admit_and_erase(*args, **options):
        if not late:
            late.append((await turn(store, Checkpoints(store), first, "late")).id.own)
            await write(first.key, Write(append=Append(late[0], LogEntry(1, b"said"), 4e9)))
        await erase(*args, **options)

    monkeypatch.setattr(store, "write", refuse_to_close)
    monkeypatch.setattr(store, "erase", admit_and_erase)
    await erasure.erase_conversation(store, first.key)
    assert await store.read_log(first.key, late[0], 0) == []
    assert [key async for key in store.keys("shop")] == []


@pytest.mark.parametrize("removals", range(3))
async def test_entries_added_again_during_their_removal_can_still_expire(
    store, monkeypatch, removals
):
    entries = [IndexEntry(index, "call", 1) for index in ("inbox/a", "inbox/b", fields.EXPIRY)]
    remove_entries, count = store.remove_entries, itertools.count()

    async def remove_entries_and_add(*args):
        await remove_entries(*args)
        if next(count) == removals:
            await store.add_entries(entries)

    await store.add_entries(entries)
    monkeypatch.setattr(store, "remove_entries", remove_entries_and_add)
    await janitor.remove(store, entries)
    left = [entry.index for entry in entries if await store.count(entry.index, 0, 9)]
    assert not left or fields.EXPIRY in left


def test_fields_of_a_later_release_are_written_back():
    stored = seal({"created_at": 1, "later": [1]})
    assert dump(load(Conversation, stored)) == stored
    response = response_after()
    tree = unseal(response.dump()) | {"later": [1]}
    assert unseal(Response.load("shop", response.id, seal(tree)).dump()) == tree


@pytest.mark.parametrize(("size", "mark"), [(10, b"RJ1:"), (5000, b"RZ1:"), (2**20, b"RJ1:")])
def test_a_response_is_read_back_whole_or_not_at_all(size, mark):
    response = response_after(options={"instructions": "x" * size})
    data = response.dump()
    assert data.startswith(mark) and Response.load("shop", response.id, data) == response
    flipped = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
    for damaged in (data[:-1], data + b" ", flipped, data[:4], data.replace(b"1:", b"2:", 1)):
        with pytest.raises(CheckpointUnreadable):
            Response.load("shop", response.id, damaged)


def test_a_log_entry_is_read_back_whole_or_not_at_all():
    data = seal_events(frames := b"event: x\ndata: {}\n\n")
    assert unseal_events(data) == frames
    for damaged in (data[:-1], frames, data.replace(b"RE1", b"RE2")):
        with pytest.raises(CheckpointUnreadable):
            unseal_events(damaged)
