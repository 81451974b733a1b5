"""What the turns and requests of one process share."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine, Iterable
from typing import TYPE_CHECKING, Any

from rejoinder.engine import Caller
from rejoinder.engine.host import Catalog

from ..auth import Auth
from ..ledger.checkpoints import Checkpoints
from ..ledger.reader import Ledger
from ..ledger.records import Response
from ..protocol import ids
from ..settings import Settings
from ..stores import Hint, Store
from ..telemetry.metrics import Metrics

if TYPE_CHECKING:
    from .turn import Turn

log = logging.getLogger("rejoinder")


class Replica:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        auth: Auth,
        metrics: Metrics,
        store: Store,
        deps: Any,
    ) -> None:
        self.settings, self.catalog, self.auth, self.metrics = settings, catalog, auth, metrics
        self.store, self.deps = store, deps
        self.name = ids.mint()
        self.ledger = Ledger(store)
        self.checkpoints = Checkpoints(store)
        self.turns: dict[ids.Id, Turn] = {}
        self.background_turns = 0
        self.streams = 0
        self.clients = 0
        """The requests that are being served."""
        self.started_at = int(store.now())
        self.draining = False
        """It takes no new turns."""
        self.leaving = False
        """It hands over every turn that it has, or still gets."""
        self.closing = False
        """It has no turns left, and its clients must go elsewhere."""
        self.stale: dict[str, set[str]] = {}
        """Index entries that are no longer needed, which the sweeper removes in batches."""
        self.declined: dict[str, float] = {}
        """What is due but cannot be served here, and when to look at each again."""
        self.refused: deque[Response] = deque()
        """Turns whose client was told that admission failed, though the store may have them."""
        self._tasks: set[asyncio.Task[None]] = set()

    def answerer(self, caller: Caller) -> Caller | None:
        """A caller as requests know it: None, if there is only one and it may answer them all."""
        return caller if self.auth.enabled else None

    def discard(self, hints: Iterable[Hint]) -> None:
        for hint in hints:
            self.stale.setdefault(hint.index, set()).add(hint.member)

    def decline(self, entry: Hint, seconds: float = 60) -> None:
        self.declined[entry.member] = self.store.now() + seconds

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
