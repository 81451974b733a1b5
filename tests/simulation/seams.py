"""Every reach past the server's public face: its store, its clocks, its randomness and its log.

`install` changes the process for good, so histories run in processes of their own.
"""

import asyncio
import gc
import json
import logging
import math
import os
import random
import sys
import time

from rejoinder import Caller
from rejoinder.server import Schedule, create_app
from rejoinder.server.background.webhooks import Webhooks
from rejoinder.server.ledger.upkeep.people import UserErasure
from rejoinder.server.stores import StoreUnavailable

from .agents import counter, desk
from .history import EPOCH, LAST_FIRING, PEOPLE
from .store import Data, MemoryStore

LEASE_SECONDS = 0.6
RETENTION_SECONDS = 30 * 86400
MOST_STARTS = 8
"""How many replicas one history can start."""

apps = {False: [], True: []}
"""Without a schedule and webhooks, and with them.

Built once: an app whose lifespan has ended starts afresh, and building one costs a history.
"""
_scene = None


def install():
    for name in [name for name in os.environ if name.startswith("REJOINDER_")]:
        del os.environ[name]
    users = [
        module
        for name, module in sys.modules.items()
        if name.startswith("rejoinder.server.") and hasattr(module, "open_store")
    ]
    assert users, "The server no longer gets its store from open_store."
    for module in users:
        module.open_store = _open_store
    apps[False] += [_build_app() for _ in range(MOST_STARTS)]
    services = {
        "schedules": [_EndingSchedule(desk, every=0.5, input="tick", caller=Caller("cron"))],
        "webhook_url": "http://127.0.0.1:9",
        "webhook_secret": "whsec_" + "A" * 32,
    }
    apps[True] += [_build_app(**services) for _ in range(MOST_STARTS)]
    Webhooks._post = _receive_webhook

    time.time = lambda: EPOCH + _scene.world.now
    time.monotonic = lambda: _scene.world.now
    os.urandom = random._urandom = lambda size: _scene.ids.randbytes(size)  # `secrets` too

    logging.disable(logging.WARNING)
    logging.root.handlers = [_ErrorLog()]
    gc.freeze()
    gc.disable()  # it would run finalizers at moments that no seed decides


def enter(scene):
    """Tie the clocks and all randomness to this history."""
    global _scene
    _scene = scene
    random.seed(scene.plan.seed)


class _EndingSchedule(Schedule):
    """One that went on for ever would keep the store from emptying."""

    def _next_after(self, time):
        following = super()._next_after(time)
        return following if following <= EPOCH + LAST_FIRING else math.inf


async def _receive_webhook(sender, body, headers):
    """Until the closing, the receiver turns some away."""
    await asyncio.sleep(0.002)
    if not _scene.history.notes and _scene.world.random.random() < 0.3:
        return "its receiver said 500"
    event = json.loads(body)
    _scene.outside.record("webhook", event["id"], type=event["type"], data=event["data"])
    return None


def _build_app(**more):
    return create_app(
        [desk, counter],
        api_keys=[f"{person.entry}:{person.key}" for person in PEOPLE],
        lease_seconds=LEASE_SECONDS,
        retention_seconds=RETENTION_SECONDS,
        drain_seconds=0.05,
        console=False,
        **more,
    )


def _open_store(url, **options):
    if _scene is None:  # create_app opens one only to check the URL
        return MemoryStore(Data())
    return asyncio.get_running_loop().host.store


class _ErrorLog(logging.Handler):
    def emit(self, record):
        if not _scene.world.over:
            error = record.exc_info[1] if record.exc_info else None
            _scene.history.errors.append((record.getMessage(), error))


async def erase_user(store, who, on_keys):
    """As `rejoinder erase-user` does. False if the store failed it."""
    try:
        erasure, keys = (
            UserErasure(store, who.tenant, who.user),
            [k async for k in store.keys(who.tenant)],
        )
        on_keys(keys)
        for key in keys:
            await erasure.record(key)
        await erasure.finish()
    except StoreUnavailable:
        return False
    return True


def has_running_turn(data):
    """By the leases of docs/reference/storage.md. It only tells the clients how long to wait."""
    return any(name.startswith("l:") for record in data.records.values() for name in record)
