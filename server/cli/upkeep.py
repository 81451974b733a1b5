"""The commands that change every record of a store or a tenant. Each is safe to stop and repeat."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rejoinder.engine import CheckpointUnreadable

from ..ledger import reindexing
from ..ledger.encryption import CLEAR, EncryptedStore
from ..ledger.people import UserErasure
from ..ledger.resealing import Resealing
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
        erasure = UserErasure(store, tenant, user)
        await work_through([key async for key in store.keys(tenant)], erasure.record, "Erasing")
        await erasure.finish()
    unreadable = [f"conv_{name}" for name in sorted(erasure.unreadable)]
    lines = [
        f"Erased {erasure.conversations:,} conversations, and {erasure.answers:,} answers in "
        "other people's."
    ]
    if unreadable:
        lines += [f"These may have more, but cannot be read. {_UNREADABLE}", *unreadable]
    counts = {"conversations": erasure.conversations, "answers": erasure.answers}
    return Report(counts | {"unreadable": unreadable}, lines, whole=not unreadable)


async def reindex(settings: Settings) -> Report:
    chats, unreadable = 0, []
    async with _existing(settings) as store:

        async def enter(key: Key) -> None:
            nonlocal chats
            try:
                is_chat = await reindexing.reindex(store, key, settings.retention_seconds)
                chats += is_chat
            except CheckpointUnreadable:
                unreadable.append(f"conv_{key.name} (tenant {key.tenant})")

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
        resealing = Resealing(store)
        await work_through([key async for key in store.keys(None)], resealing.record, "Resealing")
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


def _under(fingerprint: str) -> str:
    return "in the clear" if fingerprint == CLEAR else f"under the key {fingerprint}"
