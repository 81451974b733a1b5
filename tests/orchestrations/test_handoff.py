"""Turn-taking in a handoff."""

import pytest

from rejoinder import Context, workflow
from rejoinder.orchestrations import Transfer, handoff, sequential, tool

from .helpers import answer, call, kinds, run, scripted, shown, steady

ASKED = ["handoff_user_input"]


@pytest.mark.parametrize(
    "reply", ["Tuesday", [{"role": "user", "contents": [{"type": "text", "text": "Tuesday"}]}]]
)
async def test_the_users_answer_goes_to_whoever_spoke_last(reply):
    dispatch = scripted("dispatch", call("handoff_to_calendar"))
    calendar = scripted("calendar", "Which date?", "Confirmed.")
    team = handoff("team", [dispatch, calendar])
    paused = await run(team, "Deliver")
    assert (paused.outputs, paused.pending[0].prompt) == (["Which date?"], "Which date?")
    again = await answer(team, paused, reply)
    assert (again.outputs, kinds(again)) == (["Confirmed."], ASKED)
    assert shown(calendar) == [
        "user: Deliver",
        "assistant: handoff_to_calendar()",
        "tool: Transferred to calendar.",
        "assistant: Which date?",
        "user: Tuesday",
    ]
    ended = await answer(team, again, [])
    assert (ended.outputs, ended.pending) == ([], [])


async def test_until_ends_the_turn_and_the_next_goes_to_the_last_speaker():
    team = handoff(
        "team",
        [scripted("a", call("handoff_to_b")), steady("b")],
        until=lambda transcript: transcript[-1].text == "B",
    )
    first = await run(team, "Hi")
    assert (first.pending, (await run(team, "Again", after=first)).outputs) == ([], ["B"])


async def test_a_tool_settles_before_a_handoff_in_the_same_reply_and_one_of_two_is_taken():
    pay = tool(name="pay", approval=True)(lambda: "Paid.")
    a = scripted("a", [call("handoff_to_b"), call("pay"), call("handoff_to_c")], tools=[pay])
    b, c = steady("b"), steady("c")
    team = handoff("team", [a, b, c])
    paused = await run(team, "Hi")
    assert (kinds(paused), b.model.calls) == (["tool_approval"], [])
    assert ((await answer(team, paused, "yes")).outputs, c.model.calls) == (["B"], [])
    assert shown(b)[2:] == [
        "tool: Transferred to b.",
        "tool: Paid.",
        "tool: Not taken: already going to b.",
    ]


async def test_routes_limit_the_tools_and_leave_the_agents_as_they_were():
    a, b, c = scripted("a", call("handoff_to_c"), call("handoff_to_b")), steady("b"), steady("c")
    assert (await run(handoff("team", [a, b, c], routes={a: ["b"]}), "Hi")).outputs == ["B"]
    assert [tool.name for tool in a.model.calls[0].tools] == ["handoff_to_b"]
    assert (list(b.model.calls[0].tools), a.tool_names) == ([], frozenset())
    with pytest.raises(ValueError, match="'d', which is not one of a, b"):
        handoff("team", [a, b], routes={"a": ["d"]})


async def test_agents_that_only_hand_off_are_stopped():
    a, b = (scripted(x, lambda _, y=y: call(f"handoff_to_{y}")) for x, y in ("ab", "ba"))
    assert "4 times" in str((await handoff("team", [a, b], max_turns=4).run("Hi")).error)


async def test_the_autonomous_limit_counts_afresh_each_turn():
    a = steady("a")
    team = handoff("team", [a], autonomous=True, max_turns=3)
    paused = await run(team, "Go")
    assert paused.outputs == (await answer(team, paused, "More")).outputs == ["A"] * 3
    assert shown(a, 1) == ["user: Go", "assistant: A", "user: Continue."]


async def test_any_workflow_takes_part():
    @workflow
    async def menu(ctx: Context, text: str) -> str | Transfer:
        return Transfer("b") if text == "b" else f"No {text} here."

    team = handoff("team", [menu, steady("b")])
    paused = await run(team, "x")
    assert paused.outputs + (await answer(team, paused, "b")).outputs == ["No x here.", "B"]


async def test_a_customer_chats_on_while_a_tool_waits_for_approval():
    pay = tool(name="pay", approval=True, to="manager")(lambda: "Paid.")
    billing = scripted(
        "billing", call("pay"), "Waiting.", "Still.", "It is paid.", "Bye.", tools=[pay]
    )
    team = handoff("team", [scripted("triage", call("handoff_to_billing")), billing])
    result = await run(team, "News?", after=await run(team, "Refund"))
    assert "awaiting approval" in shown(billing)[-2]
    result = await answer(team, result, "Now?", ASKED[0])
    assert sorted(kinds(result)) == [*ASKED, "tool_approval"]

    result = await answer(team, result, "yes", "tool_approval")
    assert (result.outputs, kinds(result)) == (["It is paid."], ASKED)
    await answer(team, result, "Thanks")
    assert shown(billing)[3:] == [
        "user: News?",
        "assistant: Waiting.",
        "user: Now?",
        "assistant: Still.",
        "assistant: pay()",
        "tool: Paid.",
        "assistant: It is paid.",
        "user: Thanks",
    ]
    assert shown(billing, -2) == shown(billing)[:-2]


async def test_an_approval_and_a_user_turn_together_leave_one_user_request():
    pay = tool(name="pay", approval=True)(lambda: "Paid.")
    team = handoff("team", [scripted("a", call("pay"), "1", "2", "3", tools=[pay])])
    both = await run(team, "News?", after=await run(team, "Pay"))
    assert kinds(await run(team, after=both, answers={p.id: "yes" for p in both.pending})) == ASKED


async def test_a_turn_that_broke_leaves_its_results_paired():
    a = scripted(
        "a", call("look"), RuntimeError("down"), "Back.", tools=[tool(name="look")(lambda: "Seen.")]
    )
    team = handoff("team", [a])
    await run(team, "Hello?", after=await team.run("Hi"))
    assert shown(a) == ["user: Hi", "assistant: look()", "tool: Seen.", "user: Hello?"]


async def test_a_newer_version_takes_the_users_turn_even_without_the_last_speaker():
    old = handoff("team", [scripted("a", call("handoff_to_b")), steady("b")])
    new = handoff("team", [steady("c")], version=2)
    assert (await answer(new, await run(old, "Hi"), "More", versions=[old])).outputs == ["C"]


async def test_a_nested_handoff_keeps_its_input_and_returns_its_last_reply():
    a, last = steady("a"), steady("last")
    line = sequential("line", [handoff("team", [a]), last], sees="last")

    @workflow
    async def front(ctx: Context, text: str) -> None:
        await ctx.call(line, "Brief")

    result = await answer(front, await run(front, "Hi"), "More")
    assert shown(a) == ["user: Hi", "user: Brief", "assistant: A", "user: More"]
    assert (await answer(front, result, [])).outputs == ["LAST"]
    assert shown(last) == ["user: [a] A"]


async def test_agents_with_names_in_any_script_can_be_handed_to():
    def to_the_last(prompt):
        return call(prompt.tools[-1].name)

    front = scripted("front", to_the_last)
    team = handoff("team", [front, steady("Café bar"), steady("销售"), steady("客服")])
    assert (await run(team, "Hi")).outputs == ["客服"]
    names = [spec.name for spec in front.model.calls[0].tools]
    assert names[0] == "handoff_to_Cafe_bar"
    assert len(set(names)) == 3


@pytest.mark.parametrize(("routes", "tools"), [({}, 0), ({"a": ["b", "b"]}, 1)])
async def test_routes_that_are_empty_or_repeated_mean_what_they_say(routes, tools):
    a = steady("a")
    await run(handoff("team", [a, steady("b")], routes=routes), "Hi")
    assert len(a.model.calls[0].tools) == tools
