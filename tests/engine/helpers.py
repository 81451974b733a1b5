"""What the tests of the engine's behaviour share."""

import asyncio

from rejoinder import Checkpoint, Workflow
from rejoinder.engine import Caller
from rejoinder.engine.host import Catalog, Input, Run


def stored(result):
    """Its checkpoint, as another process would find it."""
    return Checkpoint.loads(result.checkpoint.dumps())


def prompts(result):
    return [pending.prompt for pending in result.pending]


def by_prompt(result, answers):
    ids = {pending.prompt: pending.id for pending in result.pending}
    return {ids[prompt]: given for prompt, given in answers.items()}


async def answer(workflow, result, answers, **options):
    """Restore from bytes, and answer the requests that have these prompts."""
    return await workflow.run(
        checkpoint=stored(result), answers=by_prompt(result, answers), **options
    )


async def resume(workflow, result, **options):
    return await workflow.run(checkpoint=stored(result), **options)


async def events_of(workflow, *input, **options):
    return [event async for event in workflow.stream(*input, **options)]


def node(name, fn=lambda value: value):
    async def body(ctx, value):
        return fn(value)

    return Workflow(body, name=name)


def asker(name):
    async def body(ctx, value):
        return await ctx.ask(name, int)

    return Workflow(body, name=name)


class World:
    """What steps act on. `do(name)` is noted, and fails for as long as `name` is broken."""

    def __init__(self, *broken):
        self.done, self.broken = [], set(broken)

    async def do(self, name):
        await asyncio.sleep(0)
        self.done.append(name)
        if name in self.broken:
            raise ConnectionError(f"{name} is down")
        return name


async def hosted(
    workflow, before=None, text=None, *, answers=None, hidden=(), time_out=(), **restore
):
    """One run as a server drives it, from the stored checkpoint of an earlier result."""
    checkpoint = stored(before) if before else Checkpoint()
    given = by_prompt(before, answers) if answers else {}
    catalog = Catalog([workflow])
    run = Run(workflow, checkpoint, catalog, caller=Caller(), options={}, hidden=hidden)
    try:
        await run.restore(new_turn=text is not None, answering=given, **restore)
        run.accept(run.read(given), None if text is None else Input.of(text), time_out)
        return await run.finish()
    finally:
        await run.close()
