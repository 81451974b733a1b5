"""Starting a replica, and stopping it without losing a turn."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import signal
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from types import FrameType
from typing import Any

from rejoinder.engine.host import Catalog

from .background.schedule import Schedule
from .background.sweeper import Sweeper
from .ledger.encryption import encrypted
from .settings import Settings, SettingsError
from .stores import Risk, StoreUnavailable, open_store
from .telemetry.metrics import Metrics
from .telemetry.spans import flush_spans
from .turns.output.timeline import Wire
from .turns.pacing.in_flight import BytesInFlight
from .turns.replica import Access, Replica, log

_LAST_WRITES_SECONDS = 5


class Lifetime:
    """The replica starts with the app's lifespan or, where an outer app runs none, on first use."""

    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        access: Access,
        wires: Mapping[str, Wire],
        deps: Any,
        schedules: Sequence[Schedule] = (),
    ) -> None:
        self.settings, self.catalog, self.access = settings, catalog, access
        self._wires, self._deps, self._schedules = wires, deps, schedules
        self.metrics = Metrics()
        self.in_flight = BytesInFlight(settings.max_bytes_in_flight)
        self.replica: Replica | None = None
        self._task: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[Replica]

    async def started(self) -> Replica:
        if self.replica is not None:
            return self.replica
        if self._task is None or self._task.done():
            self._ready = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._live(), context=contextvars.Context())
        return await asyncio.shield(self._ready)

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        replica = await self.started()
        restore_signal = _drain_on_sigterm(replica)
        try:
            yield
        finally:
            restore_signal()
            await drain(replica)
            assert self._task is not None
            self._task.cancel()
            await asyncio.wait([self._task])
            await asyncio.to_thread(flush_spans)

    async def _live(self) -> None:
        """One task enters and leaves all contexts, as some `deps` require."""
        settings = self.settings
        try:
            async with AsyncExitStack() as stack:
                store = open_store(
                    settings.store, wait_replicas=settings.wait_replicas, wait_aof=settings.wait_aof
                )
                store = encrypted(store, settings.encryption_secrets)
                stack.push_async_callback(store.close)
                risks = await store.open()
                refuse_data_loss(risks, settings, self.access)
                for risk in risks:
                    log.warning(risk.text)
                deps = await enter_deps(self._deps, stack)
                replica = Replica(
                    settings, self.catalog, self.access, self._wires, self.metrics, store, deps
                )
                sweeper = Sweeper(replica, self._schedules)
                stack.push_async_callback(sweeper.close)
                stack.push_async_callback(_tidy, replica)
                stack.push_async_callback(replica.cancel_tasks)
                self.replica = replica
                self._ready.set_result(replica)
                await sweeper.run()
        except Exception as error:
            if self._ready.done():
                log.exception("The replica did not stop cleanly.")
            else:
                self._ready.set_exception(error)
        finally:
            self.replica = None


def refuse_data_loss(risks: list[Risk], settings: Settings, access: Access) -> None:
    """A trial is let through: with no authentication, the gateway answers only on loopback."""
    trial = not (access.enabled or settings.allow_unauthenticated)
    grave = [risk.text for risk in risks if risk.grave]
    if grave and not (trial or settings.allow_data_loss):
        raise SettingsError(f"{' '.join(grave[:2])} Or set REJOINDER_ALLOW_DATA_LOSS=true.")


async def enter_deps(deps: Any, stack: AsyncExitStack) -> Any:
    if inspect.isfunction(deps) and inspect.isasyncgenfunction(inspect.unwrap(deps)):
        # What @asynccontextmanager makes, or a bare generator meant as such.
        deps = asynccontextmanager(deps)() if inspect.isasyncgenfunction(deps) else deps()
    if inspect.isasyncgen(gen := getattr(deps, "gen", None)) and gen.ag_frame is None:
        raise RuntimeError(
            "`deps` has been entered and left, and this app is starting again. Pass the "
            "@asynccontextmanager function without calling it, so that each start makes its own."
        )
    if isinstance(deps, AbstractAsyncContextManager):
        return await stack.enter_async_context(deps)
    return deps


async def _tidy(replica: Replica) -> None:
    with suppress(StoreUnavailable):  # whoever finds these entries stale removes them
        await replica.janitor.flush()


async def drain(replica: Replica) -> None:
    """Take no new turns, let running ones finish for a while, and hand over the rest."""
    settings = replica.settings
    patience, replica.draining = 0 if replica.draining else settings.drain_seconds, True
    await _until(lambda: not replica.turns, patience)
    replica.leaving = True
    for turn in list(replica.turns.values()):
        turn.hand_over()
    await _until(lambda: not replica.turns, _LAST_WRITES_SECONDS)
    if replica.store.shared:  # clients that are still here follow their turns to another replica
        await _until(lambda: not replica.clients, patience)
    replica.closing = True


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = asyncio.get_running_loop().time() + seconds
    while not condition() and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(0.02)


def _drain_on_sigterm(replica: Replica) -> Callable[[], object]:
    """Drain before the HTTP server hears of SIGTERM: it would stop listening, and then wait for
    every stream to end. Meanwhile /readyz fails. Returns what puts the old handler back."""
    previous = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        return lambda: None
    loop = asyncio.get_running_loop()

    async def drain_then_exit() -> None:
        await drain(replica)
        previous(signal.SIGTERM, None)

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(lambda: replica.spawn(drain_then_exit()))

    signal.signal(signal.SIGTERM, handle)
    return lambda: signal.signal(signal.SIGTERM, previous)
