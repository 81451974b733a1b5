"""Quorums, and approvals of tools by several people or with edits."""

import pytest

from rejoinder import Caller, InvalidAnswer, Request, UsageError, tool, workflow
from rejoinder.orchestrations import quorum
from rejoinder.testing import Rehearsal

from .helpers import call, using


@workflow
async def board(ctx):
    return await quorum(ctx, "Merge?", to="senior", need=2)


async def started(definition, *input):
    run = Rehearsal(definition, caller=Caller(user="cleo"))
    await run.send(*input)
    return run


@pytest.mark.parametrize(
    ("votes", "verdict"), [([True, True], True), ([True, False], False), ([False], False)]
)
@pytest.mark.parametrize("users", [["ann", "bob"], [None, None]])
async def test_a_quorum_needs_every_yes_and_one_no(votes, verdict, users):
    run = await started(board)
    for vote, user in zip(votes, users, strict=False):
        await run.answer(vote, user=user, roles="senior")
    assert (run.outputs, run.pending) == ([verdict], [])


async def test_a_quorum_asks_any_request_for_a_yes_and_may_exclude_a_nameless_caller():
    class Merge(Request):
        company: str

    @workflow
    async def merger(ctx):
        request = Merge(company="Acme")
        return await quorum(ctx, request, need=1, exclude=ctx.caller.user, waiting="Soon.")

    run = Rehearsal(merger)
    await run.send()
    assert [(each.answer_type, each.waiting) for each in run.pending] == [(bool, "Soon.")]
    assert (await run.answer(False)).outputs == [False]


async def test_nobody_votes_twice():
    run = await started(board)
    await run.answer(True, user="ann", roles="senior")
    again = {"answers": {run.pending[0].id: True}, "caller": Caller(user="ann")}
    with pytest.raises(InvalidAnswer, match="'ann' may not answer"):
        await board.run(checkpoint=run.result.checkpoint, **again)


async def test_a_quorum_that_is_not_awaited_approves_nothing():
    @workflow
    async def careless(ctx):
        return bool(quorum(ctx, "Merge?", need=2))

    with pytest.raises(UsageError, match="not awaited"):
        await started(careless)


async def payer(**options):
    paid = []

    @tool(approval=True, to="senior", **options)
    async def pay(amount: int, currency: str = "EUR") -> str:
        paid.append((amount, currency))
        return "Paid."

    return await started(using("clerk", call("pay", amount=900), tools=[pay]), "Pay."), paid


async def test_a_tool_runs_after_its_last_vote():
    run, paid = await payer(need=2)
    await run.answer("yes", user="ann", roles="senior")
    assert (paid, run.pending[0].exclude) == ([], ("ann",))
    with pytest.raises(InvalidAnswer, match="arguments"):
        await run.answer({"approved": True, "arguments": {"amount": 1}}, user="bob", roles="senior")
    await run.answer("yes", user="bob", roles="senior")
    assert (paid, run.outputs) == ([(900, "EUR")], ["Paid."])


async def test_an_edit_is_validated_and_voids_earlier_votes_and_the_model_is_told():
    run, paid = await payer(need=2, editable=True)
    await run.answer("yes", user="ann", roles="senior")
    with pytest.raises(InvalidAnswer, match=r"bad arguments for pay.*amount"):
        await run.answer(
            {"approved": True, "arguments": {"amount": "x"}}, user="bob", roles="senior"
        )
    await run.answer({"approved": True, "arguments": {"amount": 50}}, user="bob", roles="senior")
    [again] = run.pending
    edited = {"amount": 50, "currency": "EUR"}
    assert (paid, again.request.arguments, again.exclude) == ([], edited, ("bob",))
    await run.answer({"approved": True, "arguments": edited}, user="ann", roles="senior")
    assert paid == [(50, "EUR")]
    assert run.outputs == [
        'An approver changed the arguments to {"amount": 50, "currency": "EUR"}.\nPaid.'
    ]


@pytest.mark.parametrize(
    "options", [{"need": 2}, {"editable": True}, {"approval": True, "need": 0}]
)
def test_options_that_would_guard_nothing_are_refused(options):
    def pay() -> None: ...

    with pytest.raises(ValueError, match="need="):
        tool(**options)(pay)
