"""What the turns and requests of one process share."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine, Mapping
from typing import Any, Protocol

from rejoinder.engine import Caller, Workflow
from rejoinder.engine.host import Catalog

from ..ledger.budgets import Budgets
from ..ledger.checkpoints import Checkpoints
from ..ledger.format import ids
from ..ledger.format.records import Response
from ..ledger.janitor import Janitor
from ..ledger.leases import Leases
from ..ledger.quotas import Quotas
from ..ledger.reader import Ledger
from ..settings import Settings
from ..stores import IndexEntry, Store
from ..telemetry.metrics import Metrics
from .history.resent import Resent
from .output.recorder import Recorder
from .output.timeline import Encoder, Wire
from .pacing.beat import Beat
from .pacing.intake import Intake

log = logging.getLogger("rejoinder")

_BUSY_CLIENTS = 8


class Access(Protocol):
    """What turns need to know of authentication."""

    enabled: bool

    def may_use(self, caller: Caller, agent_name: str) -> bool: ...


class LocalTurn(Protocol):
    """A turn that runs in this process, as other parts of the process see it."""

    response: Response
    recorder: Recorder
    settled: asyncio.Event

    def cancel(self) -> None: ...
    def hand_over(self) -> None: ...
    def look_for_event(self, call_id: str) -> None: ...


class Replica:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        access: Access,
        wires: Mapping[str, Wire],
        metrics: Metrics,
        store: Store,
        deps: Any,
    ) -> None:
        self.settings, self.catalog, self.access, self.wires = settings, catalog, access, wires
        self.metrics, self.store, self.deps = metrics, store, deps
        self.name = ids.mint()
        self.started_at = int(store.now())

        self.ledger = Ledger(store)
        self.checkpoints = Checkpoints(store)
        self.janitor = Janitor(store, settings)
        self.leases = Leases(store, settings, self.janitor, self.name)
        self.quotas = Quotas(store)
        self.budgets = Budgets(store, self.name)
        self.resent = Resent(self.ledger)

        self.turns: dict[ids.Id, LocalTurn] = {}
        self.beat = Beat(self.turns)
        self.intake = Intake(self.turns)
        self.background_turns = 0
        self.compactions = 0
        """These call a model, and so count towards `max_turns`, but have no `Turn`."""
        self.streams = 0
        self.clients = 0
        """The requests that are being served."""

        # The three steps of shutting down.
        self.draining = False
        """First, the replica takes no new turns."""
        self.leaving = False
        """Then it hands every turn that still runs over to the other replicas."""
        self.closing = False
        """Last, with no turns left, it tells the clients that still wait to go elsewhere."""

        self.declined: dict[str, float] = {}
        """What is due but cannot be served here, and when to look at each again."""
        self.refused: deque[Response] = deque()
        """Turns whose client was told that admission failed, though the store may have them."""
        self._tasks: set[asyncio.Task[None]] = set()

    def answerer(self, caller: Caller) -> Caller | None:
        """Whose roles decide what may be answered. None with no authentication: anything may be."""
        return caller if self.access.enabled else None

    def served_to(self, caller: Caller) -> list[Workflow]:
        return [agent for agent in self.catalog if self.access.may_use(caller, agent.name)]

    @property
    def stand_in(self) -> Workflow:
        """Any workflow, for a run that only ends a turn whose own agent is no longer served."""
        return next(iter(self.catalog))

    def encoder_for(self, response: Response) -> Encoder | None:
        return self.wires[response.wire].encoder(response) if response.logged else None

    def decline(self, entry: IndexEntry, seconds: float = 60) -> None:
        self.declined[entry.member] = self.store.now() + seconds

    async def end_stage(self) -> None:
        """On a busy replica, let the other turns finish this stage before this one goes on.

        A whole turn runs more code than fits in a processor's caches, but a stage of it does not.
        So turns that pass through each stage together take about a tenth less CPU.
        """
        if self.clients >= _BUSY_CLIENTS:
            await asyncio.sleep(0)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something that no connection owns."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A task of the server failed.", exc_info=error)

    async def cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
