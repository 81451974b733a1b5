"""What a running turn has done since its last commit."""

from __future__ import annotations

from rejoinder.engine import PublicError
from rejoinder.engine.host import Run, dump_message, dumps, is_beyond_first_release, rows_of

from ...ledger.checkpoints import Base, checkpoint_bytes
from ...ledger.leases import Commit
from ..output.recorder import Recorder
from ..refusals import too_large

_LONGEST_TRACEPARENT = 128


class Progress:
    __slots__ = ("_asked", "_base", "_messages", "_newer_waits", "_recorder", "_run", "_size")

    def __init__(self, run: Run, recorder: Recorder, base: Base) -> None:
        self._run, self._recorder, self._base = run, recorder, base
        self._messages, self._asked = len(run.transcript), 0
        """How many of each have been committed."""
        self._newer_waits: bool | None = None
        self._size = checkpoint_bytes(base.parent) if base.parent else 0

    def take(self, traceparent: str | None) -> Commit:
        run, recorder = self._run, self._recorder
        progress = recorder.progress()
        if run.changed:
            progress["journal"] = run.drain()
        if len(run.transcript) > self._messages:
            progress["messages"] = [dump_message(m) for m in run.transcript[self._messages :]]
            self._messages = len(run.transcript)
        if traceparent:
            progress["traceparent"] = traceparent[:_LONGEST_TRACEPARENT]
        asked, self._asked = recorder.asked[self._asked :], len(recorder.asked)
        if not self._newer_waits:
            rows = run.journal.rows if self._newer_waits is None else progress.get("journal", {})
            self._newer_waits = any(row and is_beyond_first_release(row) for row in rows.values())
        timeline = recorder.timeline
        return Commit(progress, asked, timeline.take(), timeline.cursor(), self._newer_waits)

    def weigh(self, added: int, limit: int) -> None:
        """Stop the run if its checkpoint has outgrown the limit.

        Commits overstate a checkpoint's growth, so it is measured only when their sum passes that.
        """
        self._size += added
        if self._size > limit:
            parent, checkpoint = self._base.parent, self._run.checkpoint()
            new = checkpoint.transcript[len(self._base.checkpoint.transcript) :]
            own = len(dumps([rows_of(checkpoint), [*map(dump_message, new)]]))
            self._size = own + (parent.size if parent else 0)
            if self._size > limit:
                self._run.stop(PublicError(too_large(limit)))
