"""A workflow that does what its input lists, and leaves a line in its job's folder for each effect.

An action is "VERB NAME", or a list of lists of actions to do at once. A *held* effect begins, and
then waits until the test has made the file NAME. $VERSION and $CHILD_VERSION set the versions.
"""

import asyncio
import json
import logging
import os
import signal
import time
from pathlib import Path

from rejoinder import Agent, Context, PublicError, step_key, tool, workflow
from rejoinder.testing import ScriptedModel


def effect(job: str, name: str) -> None:
    with open(Path(job, "effects"), "a") as file:
        print(json.dumps([name, os.getpid(), step_key()]), file=file)


async def hold(job: str, name: str) -> None:
    effect(job, name)
    while not Path(job, name).exists():
        await asyncio.sleep(0.02)


def hold_thread(job: str, name: str) -> None:
    effect(job, name)
    while not Path(job, name).exists():
        time.sleep(0.02)


async def die(job: str, name: str) -> None:
    effect(job, name)
    await asyncio.sleep(0.3)  # long enough for its neighbours to be under way
    os.kill(os.getpid(), signal.SIGKILL)


def fail(job: str, name: str) -> None:
    effect(job, name)
    raise PublicError(f"{name} failed.")


def log(job: str, name: str) -> None:
    logging.getLogger("shop").warning("A step's own line.")


STEPS = {step.__name__: step for step in (effect, hold, hold_thread, die, fail, log)}


async def drip(job: str, name: str):
    yield "one "
    await hold(job, name)
    yield "two"


async def flood(count: int):
    for _ in range(count):
        yield "x" * 1000
        await asyncio.sleep(0)


async def perform(ctx: Context, given: list) -> None:
    job, *actions = given
    for action in actions:
        if isinstance(action, list):
            await ctx.gather(*(ctx.call(branch, [job, *each]) for each in action))
            continue
        match action.split(" ", 1):
            case ["say", text]:
                await ctx.say(text)
            case ["drip", name]:
                await ctx.say(drip(job, name))
            case ["flood", count]:
                await ctx.say(flood(int(count)))
            case ["ask", prompt]:
                await ctx.ask(prompt, bool)
            case ["ask_role", role]:
                await ctx.ask("May I?", bool, to=role)
            case ["ask_briefly", seconds]:
                try:
                    await ctx.ask("Quick?", bool, timeout=float(seconds))
                except TimeoutError:
                    await ctx.say("Too late.")
            case [verb, name]:
                await ctx.step(STEPS[verb], job, name)


branch = workflow(name="branch", version=int(os.environ.get("CHILD_VERSION", 1)))(perform)
script = workflow(name="script", version=int(os.environ.get("VERSION", 1)))(perform)


@tool
async def look_up(job: str) -> str:
    """Look something up."""
    await hold(job, "tool")
    return "found"


def reply(prompt):
    job, called = prompt.messages[0].text, len(prompt.messages) > 1
    effect(job, "second model call" if called else "first model call")
    return "It was found." if called else ["Looking. ", ScriptedModel.call("look_up", job=job)]


clerk = Agent("clerk", ScriptedModel(reply), tools=[look_up])


@workflow
async def office(ctx: Context, job: str) -> None:
    await ctx.step(log, job, "")
    await ctx.call(clerk, job)


agents = [script, clerk, office]
