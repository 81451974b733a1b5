"""A deleted message is hidden from every later step and turn, and never breaks a replay."""

from dataclasses import dataclass
from functools import partial

import pytest

from rejoinder import Checkpoint, Message, WorkflowChanged, workflow
from rejoinder.engine import ToolCall
from rejoinder.engine.host import assemble, emptied, replays, rows_of, turn_values

from .helpers import hosted


def texts(messages):
    return [message.text for message in messages]


@workflow
async def refund(ctx, messages: list[Message]):
    """Its calls depend on what its code sees of the messages."""
    seen = await ctx.step(str, texts([*ctx.transcript, *messages]))
    await ctx.ask("Go on?")
    return seen


async def test_a_turn_replays_what_was_deleted_after_it_began():
    paused = await hosted(refund, None, "secret")
    done = await hosted(refund, paused, answers={"Go on?": "yes"}, hidden=[0])
    assert done.outputs == ["['secret', 'secret']"]
    assert done.checkpoint.transcript[0].text == "secret"


async def test_a_new_turn_never_sees_what_was_deleted_before_it_began():
    first = await hosted(refund, None, "secret")
    second = await hosted(refund, first, "hello", hidden=[None, 0])
    done = await hosted(refund, second, answers={"Go on?": "yes"}, hidden=[None, 0, 1])
    assert done.outputs == ["['', 'hello', 'hello']"]


async def test_a_turn_that_the_first_release_began_after_a_deletion_resumes():
    paused = await hosted(refund, await hosted(refund, None, "secret"), "hello", hidden=[0])
    rows = {
        address: {name: value for name, value in row.items() if name != "hidden"}
        for address, row in rows_of(paused.checkpoint).items()
    }
    object.__setattr__(paused, "checkpoint", assemble(rows, paused.checkpoint.transcript))
    done = await hosted(refund, paused, answers={"Go on?": "yes"}, hidden=[0])
    assert done.outputs == ["['', 'hello', 'hello']"]


async def test_changed_code_is_still_refused():
    @workflow(name="refund")
    async def changed(ctx, messages: list[Message]):
        await ctx.ask("Go on?")

    with pytest.raises(WorkflowChanged):
        await hosted(changed, await hosted(refund, None, "secret"), hidden=[0])


@dataclass
class Parcel:
    message: Message


async def test_a_step_sees_every_deleted_message_emptied_however_it_gets_it():
    live = object()

    @workflow
    async def chat(ctx, messages: list[Message]):
        async def look(one, many, view, parcel: Parcel, mixed, *, keyword):
            assert mixed["live"] is live
            given = [one, *many, *view, parcel.message, *mixed["messages"], keyword]
            return texts([*given, *ctx.transcript, ctx.state.get("kept")])

        async def produce(write, message):
            return Message("assistant", f"<{message.text}>")

        [first], view = messages, ctx.transcript
        ctx.state.set("kept", first)
        await ctx.ask("Go on?")
        mixed = {"live": live, "messages": (first,)}
        fn = partial(look, keyword=first)
        seen = await ctx.step(fn, first, messages, view, Parcel(first), mixed)
        seen.append(await ctx.step(str, first))
        await ctx.produce(produce, first)
        await ctx.ask("And again?")
        return seen

    paused = await hosted(chat, None, "secret")
    paused = await hosted(chat, paused, answers={"Go on?": "yes"}, hidden=[0])
    assert paused.outputs == ["<>"]
    done = await hosted(chat, paused, answers={"And again?": "yes"}, hidden=[0])
    assert done.outputs == [[""] * 9]


async def test_a_restart_lets_go_of_deleted_messages():
    @workflow
    async def endless(ctx, messages: list[Message]):
        await ctx.ask(f"After {messages[0].text!r}?")
        await ctx.restart(messages)

    paused = await hosted(endless, None, "secret")
    assert replays(paused.checkpoint, 0, 0)
    for prompt in ("After 'secret'?", "After ''?"):
        paused = await hosted(endless, paused, answers={prompt: "yes"}, hidden=[0])
        assert [pending.prompt for pending in paused.pending] == ["After ''?"]
        assert not replays(paused.checkpoint, 0, 0)


async def test_a_message_is_needed_only_while_an_open_turn_could_read_it():
    @workflow
    async def chat(ctx, text: str):
        if text == "read":
            len(ctx.transcript)
        if text != "hello":
            await ctx.ask(text)

    paused = await hosted(chat, await hosted(chat, None, "hello"), "wait")
    assert [replays(paused.checkpoint, at, 0) for at in (0, 1, 2)] == [False, True, False]
    reading = await hosted(chat, paused, "read", hidden=[None])
    assert [replays(reading.checkpoint, 0, number) for number in (0, 1)] == [False, True]
    assert not replays(Checkpoint(), 0, 0)


async def test_the_values_of_a_turn_leave_out_its_state():
    @workflow
    async def chat(ctx, text: str):
        ctx.state.set("kept", await ctx.step(str, text))
        await ctx.ask("Go on?")

    rows = rows_of((await hosted(chat, None, "hello")).checkpoint)
    values = {address: found for address, row in rows.items() if (found := turn_values(row))}
    assert values == {"1": ("input",), "1/0": ("result",), "1/2": ("request",)}


def test_an_emptied_message_keeps_its_place_and_the_agents_own_tool_calls():
    ours, clients = ToolCall("1", "pay", "{}"), ToolCall("2", "show", "{}", client=True)
    left = emptied(Message("assistant", ["Wait.", ours, clients], "clerk", False, True, "1", 3))
    assert left == Message("assistant", [ours], "clerk")
    assert (left.said, left.origin, left.position) == (True, "1", 3)
