"""Steps that save their progress."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rejoinder import Checkpoint, Retry, step_key, workflow
from rejoinder.engine import (
    Caller,
    CallEvent,
    CheckpointUnreadable,
    DeltaEvent,
    MessageEvent,
    NotStorable,
    StepEvent,
    Usage,
    UsageError,
    UsageEvent,
)
from rejoinder.engine.codec import seal, unseal
from rejoinder.engine.host import Catalog, Input, Run
from rejoinder.testing import check_restores

from .helpers import World, answer, events_of, hosted, resume, stored


def journal(result):
    return unseal(result.checkpoint.dumps())["journal"]


async def test_a_resumed_failure_goes_on_from_what_was_saved():
    world = World("c")

    async def copy(progress, names):
        for name in names[progress.get("copied", 0) :]:
            said = progress.message()
            said.write(f"Copying {name}.")
            await world.do(name)
            said.end()
            progress["copied"] = names.index(name) + 1
            await progress.commit()
        return len(names)

    @workflow
    async def backup(ctx):
        return await ctx.long_step(copy, ["a", "b", "c"])

    failed = await backup.run()
    assert (failed.status, failed.outputs) == ("failed", ["Copying a.", "Copying b."])
    world.broken.clear()
    done = await resume(backup, failed)
    assert (done.outputs, world.done) == (["Copying c.", 3], ["a", "b", "c", "c"])
    assert journal(done).keys() == {"turns"}


async def test_what_a_task_commits_is_stored_when_commit_returns():
    commits = []

    async def work(progress):
        async def part(n):
            progress[f"part {n}"] = n
            await progress.commit()
            assert f"part {n}" in json.dumps(commits)

        await asyncio.gather(*map(part, range(3)))
        return list(progress.values())

    @workflow
    async def flow(ctx):
        return await ctx.long_step(work)

    async def store():
        changes = run.journal.drain()
        await asyncio.sleep(0)
        commits.append(changes)

    run = Run(flow, Checkpoint(), Catalog([flow]), caller=Caller(), options={})
    run.on_commit = store
    await run.restore(new_turn=True)
    run.accept({}, Input.of("go"))
    assert (await run.finish()).outputs == [[0, 1, 2]]
    await run.close()


async def test_a_retry_keeps_its_progress_and_its_parts_keys_and_takes_back_its_words():
    keys = []

    async def work(progress):
        progress.message().write("Trying.")
        for name in "ab":
            with progress.step("pay", name):
                keys.append(step_key())
        progress["tries"] = progress.get("tries", 0) + 1
        assert progress["tries"] == 2
        keys.append(step_key())

    @workflow
    async def flow(ctx):
        await ctx.long_step(work, retry=Retry(1, delay=0))

    events = await events_of(flow)
    assert keys[:2] == keys[2:4]
    assert len(set(keys)) == 3
    assert [e.retried for e in events if isinstance(e, MessageEvent)] == [True, False]
    assert events[-1].result.outputs == ["Trying."]


async def test_two_steps_at_once_see_only_their_own_progress():
    async def count(progress, times):
        for _ in range(times):
            progress["n"] = progress.get("n", 0) + 1
            await asyncio.sleep(0)
        return progress["n"]

    @workflow
    async def flow(ctx):
        return await ctx.gather(ctx.long_step(count, 2), ctx.long_step(count, 3))

    assert (await flow.run()).outputs == [[2, 3]]


@workflow
async def panel(ctx):
    async def talk(progress):
        with progress.node("room", "1"), progress.step("model", "2"):
            ann, bob, aside = progress.message("ann"), progress.message("bob"), progress.note()
            for writer, text in ((ann, "A"), (bob, "B"), (aside, "Hm."), (ann, "a")):
                writer.write(text)
            ctx.report(Usage(3, 4))
            aside.end()
            progress.message().end()
            return bob.end()

    said = await ctx.long_step(talk)
    return f"{said.author}: {await ctx.ask('Agreed?')}"


async def test_it_speaks_for_several_authors_and_shows_its_parts():
    events = await events_of(panel)
    deltas = [(e.author, e.text, e.quiet) for e in events if isinstance(e, DeltaEvent)]
    assert deltas == [
        *(("ann", "A", False), ("bob", "B", False), ("panel", "Hm.", True), ("ann", "a", False))
    ]
    transcript = events[-1].result.checkpoint.transcript
    assert [(m.author, m.text) for m in transcript] == [("bob", "B"), ("ann", "Aa")]
    _, step, room, model = (e for e in events if getattr(e, "phase", "") == "started")
    assert (type(room), room.path, type(model), model.path) == (
        *(CallEvent, "panel/room", StepEvent, "panel/room"),
    )
    assert model.address.startswith(room.address) and room.address.startswith(step.address)
    assert [e.address for e in events if isinstance(e, UsageEvent)] == [model.address]


async def test_check_restores_plays_its_messages_again():
    assert (await check_restores(panel, answer=["yes"])).outputs == ["B", "Aa", "bob: yes"]


@workflow
async def diary(ctx, text: str):
    async def add(progress, name):
        book = progress.fetch(name) if name else {"entries": [], "text": "", "index": {}}
        book["entries"].append({"entry": text.ljust(300, ".")})
        book["text"] += text.ljust(300, "-")
        book["index"][text] = len(book["entries"])
        book["again"] = ["The same entries, elsewhere.", book["entries"]]
        progress["draft"] = book
        return progress.keep(book), len(book["entries"])

    name, count = await ctx.long_step(add, ctx.state.get("book"))
    ctx.state.set("book", name)
    return count


async def test_a_kept_value_stores_only_what_is_new():
    result, rows, added = None, {}, []
    for n in range(200):
        result = await diary.run(f"day {n}", checkpoint=result and result.checkpoint)
        before, rows = rows, dict(result.checkpoint._rows)
        added.append(sum(len(json.dumps(row)) for at, row in rows.items() if before.get(at) != row))
    assert (await diary.run("more", checkpoint=stored(result))).outputs == [201]
    assert sum(added[100:]) < 1.3 * sum(added[:100])
    assert len(json.dumps(rows)) < 1.5 * 200 * 600  # No older copy of the book is left.


async def test_a_value_lives_as_long_as_a_result_names_it():
    async def keep(progress, n):
        return progress.keep([f"{n} {line}".ljust(200) for line in range(50)])

    async def first_line(progress, name):
        return progress.fetch(name)[0].strip()

    @workflow
    async def flow(ctx):
        names = await ctx.gather(*(ctx.long_step(keep, n) for n in range(5)))
        await ctx.ask("Go on?")
        await ctx.long_step(keep, 9)
        return [await ctx.long_step(first_line, name) for name in names]

    done = await answer(flow, await flow.run(), {"Go on?": "yes"})
    assert done.outputs == [[f"{n} 0" for n in range(5)]]


async def test_a_missing_piece_is_damage():
    tree = unseal((await diary.run("day")).checkpoint.dumps())
    piece = next(at for at, row in tree["journal"].items() if "....." in json.dumps(row))
    del tree["journal"][piece]
    with pytest.raises(CheckpointUnreadable, match="A saved value is damaged"):
        await diary.run("next", checkpoint=Checkpoint.loads(seal(tree)))


_KEYS = st.sampled_from(["$", "v", "joined", "piece:", "k" * 2000]) | st.text(max_size=3)
_LEAVES = st.none() | st.integers() | _KEYS | st.integers(0, 3000).map(lambda n: "é🙂x" * n)
_VALUES = st.recursive(
    _LEAVES,
    lambda inner: (
        st.lists(inner).map(lambda items: items * 20)
        | st.tuples(inner, inner)
        | st.dictionaries(_KEYS, inner)
    ),
    max_leaves=6,
)


@given(_VALUES)
def test_any_value_comes_back_equal_from_its_pieces(value):
    async def both(progress):
        progress["it"] = value
        return [progress["it"], progress.fetch(progress.keep(value))] == [value, value]

    @workflow
    async def flow(ctx):
        return await ctx.long_step(both)

    assert asyncio.run(flow.run()).outputs == [True]


async def test_a_saved_message_that_is_deleted_comes_back_emptied():
    world = World("read")

    @workflow
    async def flow(ctx, text: str):
        async def work(progress):
            progress.setdefault("first", ctx.transcript[0])
            await world.do("read")
            return f"[{progress['first'].text}]"

        return await ctx.long_step(work)

    failed = await flow.run("a secret")
    world.broken.clear()
    assert (await hosted(flow, failed, resume=True, hidden=[0])).outputs == ["[]"]


def _set(progress, key, value):
    progress[key] = value


def _write_after_the_end(progress):
    (writer := progress.message()).end()
    writer.write("more")


@pytest.mark.parametrize(
    ("mistake", "error", "told"),
    [
        (lambda p: _set(p, "lock", asyncio.Lock()), NotStorable, "progress['lock'] in step work"),
        (lambda p: _set(p, 1, 1), TypeError, "is text, not int"),
        (lambda p: p.fetch("piece:unknown"), UsageError, "keeps no value named"),
        (_write_after_the_end, UsageError, "This message has ended"),
    ],
)
async def test_a_mistake_is_named(mistake, error, told):
    async def work(progress):
        mistake(progress)

    @workflow
    async def flow(ctx):
        await ctx.long_step(work)

    failed = await flow.run()
    assert isinstance(failed.error, error)
    assert told in str(failed.error)


async def test_progress_ends_with_its_step_and_a_sync_function_is_refused():
    leaked = []

    async def work(progress):
        leaked.append(progress)

    @workflow
    async def flow(ctx):
        await ctx.long_step(work)
        with pytest.raises(UsageError, match="Step work has ended"):
            leaked[0]["late"] = 1
        with pytest.raises(TypeError, match="async def"):
            await ctx.long_step(lambda progress: None)
        return "checked"

    assert (await flow.run()).outputs == ["checked"]


async def test_one_that_loses_a_race_stops_at_its_next_commit():
    world, decided = World(), asyncio.Event()

    async def work(progress):
        for name in "ab":
            progress.message().write(name)
            await decided.wait()
            progress[name] = await world.do(name)
            await progress.commit()

    @workflow
    async def flow(ctx):
        index, _ = await ctx.race(ctx.long_step(work), ctx.step(world.do, "quick"))
        decided.set()
        return index

    result = await flow.run()
    assert (result.status, result.outputs, world.done) == ("idle", [1], ["quick", "a"])


async def test_what_the_user_read_before_a_cancel_stays_in_the_transcript():
    cancel = asyncio.Event()

    async def work(progress):
        progress.message("ann").write("Once upon")
        cancel.set()
        await asyncio.Event().wait()

    @workflow
    async def flow(ctx):
        await ctx.long_step(work)

    [heard] = (await flow.run(cancel=cancel)).checkpoint.transcript
    assert (heard.author, heard.text, heard.truncated) == ("ann", "Once upon", True)
