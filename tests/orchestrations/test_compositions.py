"""Random teams of nested patterns, whose every prompt must be a sound conversation."""

import itertools
import json
import random

import pytest

from rejoinder import Agent, Context, tool, workflow
from rejoinder.engine import ToolCall, ToolResult
from rejoinder.orchestrations import concurrent, group_chat, handoff, magentic, sequential
from rejoinder.testing import ScriptedModel, check_restores, run_to_end

from .helpers import call, shown
from .test_magentic import DONE, STUCK, ledger


class Team:
    """Every reply and tool output is unique, so none may come twice in a prompt."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.serial = itertools.count()
        self.agents, self.ran, self.turns = [], [], 0
        self.top = self.member(depth=3)

    def name(self, kind):
        return f"{kind}{next(self.serial)}"

    def member(self, depth):
        if depth == 0 or (depth < 3 and self.random.random() < 0.4):
            return self.agent(depth)
        members = [self.member(depth - 1) for _ in range(self.random.randint(1, 2))]
        review = self.random.random() < 0.3
        match self.random.randrange(6):
            case 0:
                sees = self.random.choice(["conversation", "last"])
                return sequential(self.name("line"), members, sees=sees, review=review)
            case 1:
                merger = self.random.choice([None, self.agent(0)])
                return concurrent(self.name("panel"), members, aggregator=merger, review=review)
            case 2:
                return group_chat(self.name("table"), members, max_rounds=2, review=review)
            case 3:
                return handoff(self.name("desk"), [self.agent(0), *members])
            case 4:
                return self.project(members, review)
            case _:
                return self.relay(members[0])

    def relay(self, member):
        async def relay(ctx: Context, text: str) -> None:
            await ctx.call(member, text)

        return workflow(name=self.name("relay"))(relay)

    def project(self, members, review):
        names = [member.name for member in members]
        ledgers = itertools.cycle([STUCK, *map(ledger, names), DONE])

        def script(prompt):
            if "text" not in prompt.settings:
                return self.name("thought")
            line = json.loads(next(ledgers).replace("worker", names[0]))
            return json.dumps(line | {"instruction_or_question": self.name("order")})

        self.agents.append(boss := Agent(self.name("boss"), ScriptedModel(script)))
        options = {"plan_review": review, "max_stalls": 0, "max_resets": 1}
        return magentic(self.name("project"), members, manager=boss, **options)

    def agent(self, depth):
        async def work(input: str) -> str:
            self.ran.append(input)
            return f"did {input}"

        tools = [tool(name="free")(work), tool(name="guarded", approval=True)(work)]
        if depth and self.random.random() < 0.5:
            tools.append(self.member(depth - 1).as_tool(name="inner"))
        chance = random.Random(self.random.random())

        def script(prompt):
            if prompt.messages[-1].role == "tool" or chance.random() < 0.4:
                return self.name("reply")
            chosen = chance.sample(prompt.tools, 2)
            keys = [list(spec.parameters["properties"]) for spec in chosen]
            return [
                call(spec.name, **{key: self.name("job") for key in names})
                for spec, names in zip(chosen, keys, strict=True)
            ]

        history = self.random.choice([None, None, 4])
        agent = Agent(self.name("agent"), ScriptedModel(script), tools=tools, history=history)
        self.agents.append(agent)
        return agent

    def answer(self, pending):
        self.turns += 1
        content = self.turns > 4 or self.turns % 2 == 0
        if pending.kind == "handoff_user_input":
            return [] if content else self.name("more")
        return content if pending.kind == "tool_approval" else content or self.name("feedback")

    def check(self):
        assert len(self.ran) == len(set(self.ran))
        for agent in self.agents:
            for n, prompt in enumerate(agent.model.calls):
                lines = shown(agent, n)
                texts = [m.text.rpartition("] ")[2] for m in prompt.messages if m.text]
                assert len(texts) == len(set(texts)), lines
                parts = [part for message in prompt.messages for part in message.content]
                calls = [part.id for part in parts if isinstance(part, ToolCall)]
                assert len(calls) == len(set(calls)), lines
                results = [part.output for part in parts if isinstance(part, ToolResult)]
                assert not any("No result yet" in result for result in results), lines


# The single seeds draw nested reviews, and a reply that is passed on as text after a handoff.
@pytest.mark.parametrize("seed", [*range(40), 82, 145, 160, 224, 231, 252, 254, 293, 295, 876])
async def test_each_message_reaches_each_model_once_and_each_call_has_its_result(seed):
    team = Team(seed)
    first = await (check_restores if seed < 8 else run_to_end)(
        team.top, "First", answer=team.answer
    )
    assert (first.status, first.error) == ("idle", None)
    second = await run_to_end(team.top, "Second", answer=team.answer, checkpoint=first.checkpoint)
    assert (second.status, second.error) == ("idle", None)
    team.check()
