"""Every example, restored from bytes after every commit, does what it does live."""

import pytest

from rejoinder import Graph, tool
from rejoinder.orchestrations import concurrent, group_chat, handoff, magentic, sequential
from rejoinder.orchestrations.schemas import takes_text
from rejoinder.testing import check_restores, run_to_end

from .helpers import call, scripted, steady
from .test_magentic import DONE, STUCK, ledger
from .test_patterns import Score, shout


@pytest.fixture(scope="module")
def examples():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OPENAI_API_KEY", raising=False)
        patch.delenv("OPENAI_BASE_URL", raising=False)
        from rejoinder.examples.demo import agents
    return {agent.name: agent for agent in agents}


@pytest.mark.parametrize(
    ("name", "text", "answers", "last"),
    [
        ("delivery", "A parcel", ["Tuesday", []], "Delivery confirmed."),
        ("refund", "a17", [True, False], "Declined."),
        ("support", "Hello", ["Refund C03", False, []], "Declined, so the tool did not run"),
        ("slogan", "Soap", ["bubbles", True], "NOW WITH: BUBBLES"),
        ("panel", "Soap", ["Be bold", True], "Be bold"),
        ("debate", "Soap", ["Think again", True], "it fails"),
        ("research", "Soap", ["Be quick", True], "Two of the three sources agree."),
    ],
)
async def test_an_example_restores_as_it_runs(examples, name, text, answers, last):
    result = await check_restores(examples[name], text, answer=answers)
    assert (result.status, result.error) == ("idle", None)
    assert last in result.outputs[-1]


@pytest.mark.parametrize(
    "text", ["", "{", "progress ledger", "退款 B42 🙂", pytest.param("x" * 50_000, id="long")]
)
async def test_the_examples_take_any_text(examples, text):
    for example in (each for each in examples.values() if takes_text(each.input_type)):
        answers = {"handoff_user_input": [], "tool_approval": False}
        result = await run_to_end(example, text, answer=lambda p, a=answers: a.get(p.kind, True))
        assert (result.status, result.error) == ("idle", None)


async def test_all_five_patterns_nested_restore_as_they_run():
    paid = []
    pay = tool(name="pay", approval=True)(lambda: paid.append(1) or "Paid.")
    clerk = scripted("clerk", [call("pay"), call("shout", text="x")], "Done.", tools=[pay, shout])
    desk = handoff("desk", [scripted("door", call("handoff_to_clerk")), clerk])
    scorer = scripted("scorer", "Not JSON.", '{"points": 1}', output=Score)
    both = concurrent("both", [desk, scorer], review=[scorer])
    table = group_chat("table", [both, steady("guest")], max_rounds=2, until=lambda _: False)
    script = "F", "P", STUCK, "F", "P", ledger("table"), DONE, "Answer"
    boss = scripted("boss", *(line.replace("worker", "table") for line in script))
    project = magentic("project", [table], manager=boss, plan_review=True, max_stalls=0)
    line = sequential("line", [project, shout], sees="last")

    def answer(pending):
        return [] if pending.kind == "handoff_user_input" else True

    result = await check_restores(Graph("top", start=line).build(), "Go", answer=answer)
    assert (result.error, result.outputs, paid) == (None, ["Answer!"], [1])
