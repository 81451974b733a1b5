"""The store that encrypts: what it hides, and that guards hold across a change of keys."""

import base64

import pytest

from rejoinder.engine import CheckpointUnreadable
from rejoinder.engine.host import LaterFormat
from rejoinder.server.ledger.encryption import EncryptedStore, blinded
from rejoinder.server.ledger.format.sealing import seal, unseal
from rejoinder.server.ledger.upkeep.resealing import Resealing
from rejoinder.server.settings import SettingsError, load_settings
from rejoinder.server.stores import Append, Expect, Key, LogEntry, Write
from tests.simulation.store import Data, MemoryStore

OLD, NEW = b"o" * 32, b"n" * 32
KEY, VALUE, BRANCH = Key("shop", "chat"), seal("Confidential."), "k:parent:digest"


@pytest.fixture
async def plain():
    await (store := MemoryStore(Data())).open()
    return store


async def test_values_logs_and_the_digests_in_names_are_hidden(plain):
    store = EncryptedStore(plain, [NEW])
    append = Append("log", LogEntry(1, VALUE), 4e9)
    await store.write(KEY, Write(put={"a": VALUE, BRANCH: VALUE}, append=append))

    stored = str([plain.data.records, plain.data.logs])
    assert "Confidential" not in stored and "digest" not in stored
    assert await store.read(KEY, ["a", BRANCH, "k:parent:other"]) == [VALUE, VALUE, None]
    assert await store.fields(KEY, "k:parent:d") == [BRANCH]
    assert await store.read_log(KEY, "log", 0) == [append.entry]


@pytest.mark.parametrize(
    ("key", "name"), [(KEY, "b"), (Key("shop", "x"), "a"), (Key("shopc", "hat"), "a")]
)
async def test_a_value_that_was_moved_is_damaged(plain, key, name):
    store = EncryptedStore(plain, [NEW])
    await store.write(KEY, Write(put={"a": VALUE}))
    await plain.write(key, Write(put={name: plain.data.records[KEY]["a"]}))
    with pytest.raises(CheckpointUnreadable) as raised:
        unseal(*await store.read(key, [name]))
    assert not isinstance(raised.value, LaterFormat)


async def test_a_missing_key_is_named_and_is_not_damage(plain):
    await (writer := EncryptedStore(plain, [OLD])).write(KEY, Write(put={"a": VALUE}))
    for reader in (plain, EncryptedStore(plain, [NEW])):
        with pytest.raises(LaterFormat, match=writer.first.fingerprint):
            unseal(*await reader.read(KEY, ["a"]))


@pytest.mark.parametrize("before", [OLD, None, NEW])
async def test_guards_and_proofs_go_by_the_payload_whatever_sealed_it(plain, before):
    first = Write({"a": Expect.ABSENT}, {"a": VALUE, BRANCH: VALUE}, proof="a")
    await EncryptedStore(plain, [before, NEW]).write(KEY, first)
    store = EncryptedStore(plain, [NEW, OLD])

    assert await store.write(KEY, first)
    assert not await store.write(KEY, Write({BRANCH: Expect.ABSENT}, {"b": VALUE}))
    assert not await store.write(KEY, Write({"a": seal("Other.")}, {"b": VALUE}))
    assert await store.write(KEY, Write({"a": VALUE}, {BRANCH: seal(2)}))
    assert len(plain.data.records[KEY]) == 2 and await store.read(KEY, [BRANCH]) == [seal(2)]
    assert await store.write(KEY, Write(delete=["a", BRANCH])) and not plain.data.records


@pytest.mark.parametrize(("before", "after"), [(OLD, NEW), (None, NEW), (OLD, None)])
async def test_resealing_keeps_the_expiry_and_counts_what_it_leaves(plain, before, after):
    old = EncryptedStore(plain, [before, OLD])
    put = dict.fromkeys(["r:one", BRANCH, "l:one"], VALUE)
    await old.write(
        KEY, Write(put=put, append=Append("one", LogEntry(1, VALUE), 4e9), keep_until=5e9)
    )
    await (lost := EncryptedStore(plain, [b"x" * 32])).write(KEY, Write(put={"i:one": VALUE}))

    await (resealing := Resealing(EncryptedStore(plain, [after, OLD]), 60)).record(KEY)

    was = old.first.fingerprint
    left = {(was, "running"): 1, (was, "log"): 1, (lost.first.fingerprint, "unreadable"): 1}
    assert (resealing.moved, resealing.left) == (2, left)
    assert await EncryptedStore(plain, [after, NEW]).read(KEY, ["r:one", BRANCH]) == [VALUE] * 2
    assert len(plain.data.records[KEY]) == 4 and plain.data.expiries[KEY] == 5e9


def test_keys_are_read_as_people_write_them():
    secret = b"\xfb\xff" * 16
    forms = base64.b64encode(secret), base64.urlsafe_b64encode(secret).rstrip(b"=")
    settings = load_settings(encryption_keys=f" clear, {forms[0].decode()},\n{forms[1].decode()}\n")
    assert settings.encryption_secrets == [None, secret, secret]
    assert forms[0].decode() not in repr(settings)


@pytest.mark.parametrize(
    "keys", ["", "clear", "hunter2", "ab" * 32, "A" * 43 + "=,hunter2", "é" * 43]
)
def test_a_malformed_key_is_refused_in_one_line_that_does_not_quote_it(keys):
    with pytest.raises(SettingsError, match="REJOINDER_ENCRYPTION_KEYS") as raised:
        load_settings(encryption_keys=keys)
    assert "\n" not in str(raised.value) and "hunter2" not in str(raised.value)


async def test_a_digest_in_a_records_name_depends_on_the_key(plain):
    new, old, clear = blinded(EncryptedStore(plain, [NEW, OLD]), "digest")
    assert len({new, old, clear}) == 3 and [clear] == blinded(plain, "digest")
    assert blinded(EncryptedStore(plain, [OLD]), "digest")[0] == old
