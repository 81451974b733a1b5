"""Sequential, concurrent and group chat, and the review that they share."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from rejoinder import Context, Graph, InvalidAnswer, workflow
from rejoinder.orchestrations import concurrent, group_chat, sequential

from .helpers import answer, call, kinds, run, scripted, shown, steady, using

SHORTER = [{"role": "user", "contents": [{"type": "text", "text": "Shorter"}]}]


class Score(BaseModel):
    points: int


@workflow
async def shout(ctx: Context, text: str) -> str:
    return f"{text}!"


async def test_in_a_sequence_each_sees_all_before_it_and_the_last_answers():
    c = steady("c")
    assert (await run(sequential("s", [steady("a"), shout, c]), "Hi")).outputs == ["C"]
    assert shown(c) == ["user: Hi", "user: [a] A", "user: [shout] A!"]


async def test_a_participant_may_come_twice_in_a_sequence():
    assert (await run(sequential("s", [shout, steady("a"), shout]), "Hi")).outputs == ["A!"]


async def test_seeing_only_the_last_reply_holds_inside_a_nested_pattern():
    b, c = steady("b"), steady("c")
    await run(sequential("s", [steady("a"), sequential("inner", [b, c])], sees="last"), "Hi")
    assert (shown(b), shown(c)) == (["user: [a] A"], ["user: [a] A", "user: [b] B"])


async def test_typed_participants_are_given_parsed_json():
    @workflow
    async def double(ctx: Context, score: Score) -> Score:
        return Score(points=2 * score.points)

    line = sequential("s", [scripted("a", '{"points": 2}', output=Score), double])
    assert (await run(line, "Hi")).outputs == ['{"points":4}']
    assert "double takes JSON" in str((await sequential("s", [double]).run("Hi")).error)


async def test_a_participant_that_only_says_is_heard_by_the_next():
    @workflow
    async def talker(ctx: Context, text: str) -> None:
        await ctx.say("Said")

    assert (await run(sequential("s", [talker, shout]), "Hi")).outputs == ["Said!"]


@pytest.mark.parametrize("pattern", [sequential, concurrent, group_chat])
@pytest.mark.parametrize(
    ("revise", "approve"),
    [
        ("Shorter", "yes"),
        ({"messages": SHORTER}, {"messages": []}),
        ({"approved": False, "feedback": "Shorter"}, True),
    ],
)
async def test_a_draft_is_not_the_answer_until_it_is_approved(pattern, revise, approve):
    writer = scripted("writer", "Long", "Brief")
    options = {"max_rounds": 1} if pattern is group_chat else {}
    team = pattern("team", [writer], review=True, **options)
    first = await run(team, "Write")
    second = await answer(team, first, revise)
    assert [r.pending[0].request.draft for r in (first, second)] == ["Long", "Brief"]
    assert first.outputs == second.outputs == []
    assert shown(writer) == ["user: Write", "assistant: Long", "user: Shorter"]
    assert (await answer(team, second, approve)).outputs == ["Brief"]


@pytest.mark.parametrize("unclear", ["", " ", {}, {"review": None}, {"aproved": True}, None])
async def test_an_empty_or_misspelt_review_is_refused(unclear):
    team = sequential("s", [steady("a")], review=True)
    with pytest.raises(InvalidAnswer):
        await answer(team, await run(team, "Hi"), unclear)


async def test_a_review_that_times_out_stops_the_work():
    b = steady("b")
    team = sequential("s", [steady("a"), b], review=["a"], to="editor", timeout=0)
    paused = await run(team, "Hi")
    assert paused.pending[0].to == "editor"
    (said,) = (await run(team, after=paused)).outputs
    assert "in time" in said and not b.model.calls


async def test_concurrent_replies_come_in_declared_order_and_unseen_by_each_other():
    finished = asyncio.Event()

    async def slow(prompt):
        await finished.wait()
        return "SLOW"

    late = scripted("late", lambda _: finished.set() or "LATE")
    inner = sequential("inner", [steady("early"), late])
    result = await run(concurrent("c", [scripted("slow", slow), shout, inner]), "Hi")
    assert result.outputs == ["SLOW", "Hi!", "LATE"]
    assert shown(late) == ["user: Hi", "user: [early] EARLY"]


async def test_feedback_reaches_only_the_reviewed_participant():
    a, b = steady("a"), steady("b")
    team = concurrent("c", [a, b], review=True)
    result = await run(team, "Hi")
    for pending in result.pending:
        result = await run(team, after=result, answers={pending.id: f"Fix {pending.request.agent}"})
    assert shown(b) == ["user: Hi", "assistant: B", "user: Fix b"]


async def test_an_aggregator_is_a_function_or_an_agent():
    members, chair = [steady("a"), steady("b")], steady("chair")
    joined = concurrent("c", members, aggregator=lambda replies: [m.author for m in replies])
    assert (await run(joined, "Hi")).outputs == ['["a","b"]']
    assert (await run(concurrent("c", members, aggregator=chair), "Hi")).outputs == ["CHAIR"]
    assert sorted(shown(chair)) == ["user: Hi", "user: [a] A", "user: [b] B"]


@pytest.mark.parametrize(
    ("sees", "expected"),
    [
        ("conversation", ["user: Hi", "user: [a] A", "user: [b] B"]),
        ("last", ["user: [a] A", "user: [b] B"]),
    ],
)
async def test_concurrent_replies_reach_the_next_participant_once(sees, expected):
    last = steady("last")
    await run(sequential("s", [concurrent("c", [steady("a"), steady("b")]), last], sees=sees), "Hi")
    assert sorted(shown(last)) == expected


async def test_a_pattern_is_a_tool():
    b = steady("b")
    outer = using("outer", call("s", input="Task"), tools=[sequential("s", [steady("a"), b])])
    assert (await run(outer, "Hi")).outputs == ["B"]
    assert shown(b) == ["user: Task", "user: [a] A"]
    assert shown(outer) == ["user: Hi", "assistant: s()", "tool: B"]


async def test_a_group_goes_round_robin_and_counts_rounds_afresh_each_turn():
    a = steady("a")
    chat = group_chat("g", [a, steady("b")], max_rounds=3)
    first = await run(chat, "Hi")
    assert shown(a) == ["user: Hi", "assistant: A", "user: [b] B"]
    assert first.outputs == (await run(chat, "More", after=first)).outputs == ["A", "B", "A"]


async def test_a_group_is_bounded_by_default_and_stops_at_until():
    assert len((await run(group_chat("g", [steady("a")]), "Hi")).outputs) == 10
    chat = group_chat("g", [steady("a"), steady("b")], until=lambda said: said[-1].text == "B")
    assert (await run(chat, "Hi")).outputs == ["A", "B"]


async def test_a_selector_names_each_speaker():
    order = {"Hi": "b", "B": "a", "Oops": "nobody"}
    chat = group_chat("g", [steady("a"), steady("b")], selector=lambda t: order.get(t[-1].text))
    assert (await run(chat, "Hi")).outputs == ["B", "A"]
    assert "'nobody', which is not one of a, b" in str((await chat.run("Oops")).error)


@pytest.mark.parametrize("bad", ["Let me think.", "{}", '{"next_speaker": "zed"}'])
async def test_a_manager_that_names_nobody_is_asked_again_a_few_times(bad):
    b, pick = steady("b"), json.dumps({"next_speaker": " B"})
    manager = scripted("m", bad, bad, pick, bad, '{"finished": true}')
    assert (await run(group_chat("g", [steady("a"), b], manager=manager), "Hi")).outputs == ["B"]
    assert shown(b) == ["user: Hi"]

    stubborn = scripted("m", lambda _: bad)
    result = await group_chat("g", [b], manager=stubborn).run("Hi")
    assert (result.status, len(stubborn.model.calls), kinds(result)) == ("failed", 3, [])


@pytest.mark.parametrize(
    ("define", "told"),
    [
        (lambda: sequential("s", []), "no participants"),
        (lambda: sequential("s", [shout, steady("shout")]), "two participants named 'shout'"),
        (lambda: sequential("s", [print]), "give agents or workflows"),
        (lambda: sequential("s", [shout], review=["shuot"]), "'shuot'"),
        (lambda: concurrent("s", [shout], to="editor"), "set review="),
        (lambda: group_chat("s", [shout], max_rounds=0), "max_rounds=0"),
        (lambda: group_chat("s", [shout], manager=shout), "must be an Agent"),
    ],
)
def test_a_wrong_definition_is_refused(define, told):
    with pytest.raises((TypeError, ValueError), match=told):
        define()


async def test_a_review_that_times_out_stops_the_patterns_around_it():
    publisher = steady("publisher")
    draft = sequential("draft", [steady("writer")], review=True, to="editor", timeout=0)
    team = sequential("team", [concurrent("both", [draft, steady("other")]), publisher])
    (said,) = (await run(team, after=await run(team, "Hi"))).outputs
    assert "in time" in said and not publisher.model.calls


async def test_a_review_that_times_out_in_a_tool_is_its_result():
    draft = sequential("draft", [steady("writer")], review=True, timeout=0)
    team = sequential("team", [using("a", call("draft", input="Go"), tools=[draft])])
    (said,) = (await run(team, after=await run(team, "Hi"))).outputs
    assert said.startswith("Nobody gave a review")


async def test_a_reply_that_is_reviewed_twice_is_in_the_transcript_once():
    writer = steady("writer")
    team = sequential("outer", [sequential("inner", [writer], review=True)], review=True)
    done = await answer(team, await answer(team, await run(team, "Hi"), "yes"), "yes")
    assert done.outputs == ["WRITER"]
    await run(team, "More", after=done)
    assert shown(writer) == ["user: Hi", "assistant: WRITER", "user: More"]


async def test_reviewed_concurrent_replies_are_said_and_passed_on_each_once():
    a = steady("a")
    team = sequential("s", [concurrent("c", [a, steady("b")])], review=True)
    graph = Graph("g", start=team).chain(team, shout).build()
    paused = await run(graph, "Hi")
    assert paused.pending[0].request.draft == "A\n\nB"
    done = await answer(graph, paused, "yes")
    assert done.outputs == ["A", "B", "A\nB!"]
    await run(graph, "More", after=done)
    assert sum("B" in line for line in shown(a)) == 2, "As b said it, and in the graph's result."
