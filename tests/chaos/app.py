"""The agents of a chaos run. Each execution of a step leaves a line in the file $EXECUTIONS.

An execution returns a mark that no other has, and lists the marks in its input. Since a step is
committed before anything that depends on it begins, a mark that turns up anywhere proves a commit,
with no help from the server's own records.
"""

import asyncio
import json
import os
import re
import secrets
import time

from rejoinder import Agent, Context, Request, step_key, tool, workflow
from rejoinder.orchestrations import handoff
from rejoinder.server.ledger.leases import Fence
from rejoinder.testing import ScriptedModel

_file = os.open(os.environ["EXECUTIONS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def executed(step: str, given: str = "") -> str:
    mark = f"#{secrets.token_hex(6)}"
    saw = re.findall(r"#[0-9a-f]{12}", given)
    line = {"step": step, "key": step_key(), "mark": mark, "saw": saw}
    os.write(_file, json.dumps(line | {"pid": os.getpid(), "at": time.time()}).encode() + b"\n")
    return mark


async def work(step: str, given: str = "") -> str:
    mark = executed(step, given)
    await asyncio.sleep(0.15)
    return mark


class Approve(Request[bool], name="approve"):
    order: str


@workflow
async def refund(ctx: Context, order: str) -> str:
    found = await ctx.step(work, f"{order}/look_up")
    checks = await ctx.gather(*(ctx.step(work, f"{order}/check{n}", found) for n in range(2)))
    if not await ctx.ask(Approve(order=order)):
        return f"Declined {' '.join(checks)}"
    paid = await ctx.step(work, f"{order}/pay", " ".join(checks))
    return f"Paid {paid} {await ctx.step(work, f'{order}/receipt', paid)}"


@workflow
async def story(ctx: Context, title: str) -> None:
    async def chapter(number, before):
        yield executed(f"{title}/chapter{number}", before)
        for word in range(6):
            await asyncio.sleep(0.04)
            yield f" word{word}"

    before = await ctx.step(work, f"{title}/outline")
    for number in range(3):
        before = (await ctx.say(chapter(number, before))).text


@tool(approval=True)
async def pay(order: str, because: str) -> str:
    """Pay a refund."""
    return await work(f"{order}/pay", because)


def script(prompt):
    """Triage hands off; billing asks which order it is, pays once approved, and says so."""
    said = [message.text for message in prompt.messages if message.role == "user"]
    name, last = re.search(r"desk\d+", said[0])[0], prompt.messages[-1]
    mark = executed(f"{name}/{prompt.agent}{len(prompt.messages)}", repr(prompt.messages))
    if prompt.agent == "triage":
        return [f"{mark} One moment.", ScriptedModel.call("handoff_to_billing")]
    if "that order" not in said:
        return f"{mark} Which order is it about?"
    if last.role == "user":
        return ScriptedModel.call("pay", order=name, because=mark)
    return f"{mark} That is settled now."


model = ScriptedModel(script, delay=0.04, keep=1)
desk = handoff("desk", [Agent("triage", model), Agent("billing", model, tools=[pay])])

agents = [refund, story, desk]


if os.environ.get("UNFENCED"):  # to show that the checker notices

    async def write_whoever_has_the_lease(fence, write, watches):
        await fence._store.write(fence._response.key, write)

    assert callable(Fence._renew)
    Fence._renew = write_whoever_has_the_lease
