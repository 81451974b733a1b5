"""A conversation with a workflow in this process, restored from bytes at every turn."""

import pytest

from rejoinder import Checkpoint
from rejoinder.engine import DeltaEvent, MessageEvent
from rejoinder.engine.answers import Typed

# The frameworks keep their connections between runs, so all tests share one event loop.
on_one_loop = pytest.mark.asyncio(loop_scope="session")


class Chat:
    def __init__(self, workflow, **options):
        self.workflow, self.options, self.stored = workflow, options, None

    async def say(self, input, **options):
        return await self.run(input, **options)

    async def answer(self, *answers, **options):
        """Answer the first of the pending requests. Text counts as typed by a person."""
        answers = [Typed(each) if isinstance(each, str) else each for each in answers]
        given = dict(zip((each.id for each in self.pending), answers, strict=False))
        return await self.run(answers=given, **options)

    async def run(self, *input, fails=False, **options):
        """Returns what was said. The rest of the result is kept in attributes."""
        checkpoint = self.stored and Checkpoint.loads(self.stored)
        options = {**self.options, "checkpoint": checkpoint, **options}
        self.events = [event async for event in self.workflow.stream(*input, **options)]
        result = self.events[-1].result
        self.stored, self.pending, self.error = (
            result.checkpoint.dumps(),
            result.pending,
            result.error,
        )
        if result.error is not None and not fails:
            raise result.error
        assert fails == (result.status == "failed")
        return result.outputs

    @property
    def asked(self):
        return [(each.kind, dict(each.request)) for each in self.pending]

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def speakers(self):
        return [event.author for event in self.of(MessageEvent) if not event.quiet]

    @property
    def notes(self):
        return [e.message.text for e in self.of(MessageEvent) if e.quiet and e.message]

    @property
    def deltas(self):
        return [event.text for event in self.of(DeltaEvent) if not event.quiet]
