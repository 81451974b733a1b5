"""Participants under a manager who plans, delegates, and plans again when the work stalls."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from rejoinder.engine import Context, Message, Workflow

from ..agent.loop import Agent, at_least
from ..requests import Notify, PlanReview, Reviewer, Timeout
from ..scopes import scope
from .ledgers import PROMPTS, progress_form
from .managers import Manager
from .participants import named, objection, pattern, reply_of, roster, turn


def magentic(
    name: str,
    participants: Iterable[Workflow],
    *,
    manager: Agent,
    plan_review: bool = False,
    max_rounds: int = 20,
    max_stalls: int = 3,
    max_resets: int = 2,
    prompts: Mapping[str, str] | None = None,
    to: str | None = None,
    notify: Notify | None = None,
    timeout: Timeout | None = None,
    description: str | None = None,
    version: int = 1,
) -> Workflow:
    """The manager writes facts and a plan, directs one participant a round, and gives the answer.

    A round that goes nowhere adds one to the stall count, and any other takes one off. Past
    `max_stalls` the manager plans again and the team starts afresh, at most `max_resets` times. At
    either that limit or `max_rounds`, the manager answers with what there is. With `plan_review` a
    person approves each plan; `to`, `notify` and `timeout` apply to those requests. `prompts`
    replaces the manager's questions by name; in them, `{task}` and `{team}` are filled in.
    """
    at_least(1, name, max_rounds=max_rounds)
    at_least(0, name, max_stalls=max_stalls, max_resets=max_resets)
    members = roster(name, participants)
    chair = Manager(name, manager, list(members.values()))
    reviewer = Reviewer(to, notify, timeout).require(plan_review, repr(name), "plan_review=True")
    named(name, "prompts", prompts or (), PROMPTS)
    templates = {**PROMPTS, **(prompts or {})}
    form = progress_form(chair.member)

    async def run(ctx: Context, given: list[Message]) -> Message:
        fields = {"{task}": "\n".join(message.text for message in given), "{team}": chair.team}
        questions = {
            key: re.sub(r"\{task\}|\{team\}", lambda found: fields[found[0]], template)
            for key, template in templates.items()
        }
        before, rounds, resets = len(ctx.transcript), iter(range(max_rounds)), 0
        ledger = await plan(ctx, questions, stalled=False)
        while True:
            # Each attempt sees the conversation and the task ledger, and no earlier attempt.
            with scope(ctx, ledger, past=before):
                if not await stalls(ctx, questions, rounds) or resets == max_resets:
                    return await chair.answer(ctx, questions["answer"])
                resets += 1
                ledger = await plan(ctx, questions, stalled=True)

    async def plan(ctx: Context, questions: dict[str, str], stalled: bool) -> list[Message]:
        """Write the task ledger, and have it approved."""
        first, second = ("update_facts", "replan") if stalled else ("facts", "plan")
        facts = await chair.note(ctx, questions[first], first)
        steps = await chair.note(ctx, questions[second], second)
        while plan_review:
            request = PlanReview(facts=facts.text, plan=steps.text, stalled=stalled)
            if await objection(ctx, reviewer, request) is None:
                break
            steps = await chair.note(ctx, questions["revise"], "revise")
        return [facts, steps]

    async def stalls(ctx: Context, questions: dict[str, str], rounds: Iterator[int]) -> bool:
        """Work to the plan. True if it stalls; False if it is done, or out of rounds."""
        count = 0
        for _ in rounds:
            progress = await chair.decide(ctx, questions["progress"], "progress", form)
            if progress.is_request_satisfied.answer or not (who := progress.next_speaker.answer):
                return False
            count = count + 1 if progress.stalled else max(0, count - 1)
            if count > max_stalls:
                return True
            words = progress.instruction_or_question.answer or "Carry on with the plan."
            instruction = await reply_of(ctx, manager.name, words, quiet=True)
            await turn(ctx, members[who], [instruction], quiet=True)
        await ctx.note(f"{name} has used its {max_rounds} rounds.")
        return False

    return pattern(
        run,
        name=name,
        version=version,
        description=description,
        allow=[PlanReview],
        parts=[manager, *members.values()],
        edges=[(manager.name, member, "directs") for member in members],
    )
