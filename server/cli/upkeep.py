"""The commands that change every record of a store or a tenant. Each is safe to stop and repeat."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from rejoinder.engine import CheckpointUnreadable

from ..ledger.ciphers import CLEAR
from ..ledger.encryption import EncryptedStore
from ..ledger.format import ids
from ..ledger.upkeep import erasure, reindexing, unlisting
from ..ledger.upkeep.people import UserErasure
from ..ledger.upkeep.resealing import Resealing
from ..settings import Settings
from ..stores import Key, Store
from .mistakes import Mistake
from .progress import work_through
from .report import Report
from .stored import opened

_LEFT = {
    "running": "of running turns, which go when those end",
    "log": "event logs, which go event_log_seconds after their responses end",
    "changing": "that kept changing; run this again",
    "unreadable": "that no key here opens; add that key to REJOINDER_ENCRYPTION_KEYS",
}
_UNREADABLE = "They are damaged, or under a key that REJOINDER_ENCRYPTION_KEYS lacks."


@asynccontextmanager
async def _existing(settings: Settings) -> AsyncIterator[Store]:
    """A mistyped path must not become a new store, in which there is nothing to do."""
    async with opened(settings):
        pass
    async with opened(settings, readonly=False) as store:
        yield store


async def erase_user(settings: Settings, tenant: str, user: str) -> Report:
    async with _existing(settings) as store:
        done = UserErasure(store, tenant, user)
        keys = [key async for key in store.keys(tenant)]
        await work_through(keys, done.record, "Erasing")
        await done.finish()
    counts = {"conversations": done.conversations, "answers": done.answers, "events": done.events}
    in_use, unreadable = sorted(map(_shown, done.in_use)), sorted(map(_shown, done.unreadable))
    lines = [
        f"Erased {done.conversations:,} conversations, {done.answers:,} answers in other "
        f"people's, and {done.events:,} kept events."
    ]
    if not (any(counts.values()) or in_use or unreadable):
        lines.append(
            f"None of the {len(keys):,} records of tenant {tenant!r} is from {user!r}. "
            "If that is a surprise, check both names: they must match exactly."
        )
    if in_use:
        lines += ["In these, an answer is hidden now, and goes when its run ends:", *in_use]
    if unreadable:
        lines += [f"These records may have more, but cannot be read. {_UNREADABLE}", *unreadable]
    data = counts | {"in_use": in_use, "unreadable": unreadable}
    return Report(data, lines, whole=not unreadable)


async def erase_tenant(settings: Settings, tenant: str) -> Report:
    async with _existing(settings) as store:
        keys = [key async for key in store.keys(tenant)]
        await work_through(keys, partial(erasure.erase_record, store), "Erasing")
        await unlisting.unlist_tenant(store, tenant)
        await store.purge()
    return Report({"records": len(keys)}, [f"Erased {len(keys)} records."])


async def reindex(settings: Settings) -> Report:
    chats, unreadable = 0, []
    async with _existing(settings) as store:

        async def enter(key: Key) -> None:
            nonlocal chats
            try:
                is_chat = await reindexing.reindex(store, key, settings.retention_seconds)
                chats += is_chat
            except CheckpointUnreadable:
                unreadable.append(f"{_shown(key.name)} (tenant {key.tenant})")

        await work_through([key async for key in store.keys(None)], enter, "Indexing")
    lines = [f"Indexed {chats:,} conversations."]
    if unreadable:
        lines += [f"These cannot be read. {_UNREADABLE}", *sorted(unreadable)]
    data = {"conversations": chats, "unreadable": sorted(unreadable)}
    return Report(data, lines, whole=not unreadable)


async def reseal(settings: Settings) -> Report:
    if not settings.encryption_keys:
        raise Mistake("Set REJOINDER_ENCRYPTION_KEYS as the servers have it: the first key seals.")
    async with _existing(settings) as store:
        assert isinstance(store, EncryptedStore)
        resealing = Resealing(store, settings.retention_seconds)
        await work_through([key async for key in store.keys(None)], resealing.record, "Resealing")
        await store.purge()
    first, left = store.first.fingerprint, sorted(resealing.left.items())
    lines = [f"Resealed {resealing.moved:,} values, which are now {_under(first)}."]
    lines += [f"Still {_under(key)}: {count:,} {_LEFT[what]}." for (key, what), count in left]
    if not left:
        lines.append("Nothing is left under any other key.")
    still = [{"key": key, "what": what, "count": count} for (key, what), count in left]
    stuck = any(what in ("changing", "unreadable") for (_, what), _ in left)
    return Report(
        {"key": first, "resealed": resealing.moved, "left": still}, lines, whole=not stuck
    )


def _shown(record: str) -> str:
    """A conversation's record is shown by its id, and any other by its name."""
    return f"conv_{record}" if ids.of_conversation(f"conv_{record}") else record


def _under(fingerprint: str) -> str:
    return "in the clear" if fingerprint == CLEAR else f"under the key {fingerprint}"
