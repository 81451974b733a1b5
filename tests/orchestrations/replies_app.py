"""Agents whose replies hold more than text."""

import asyncio
import base64

from rejoinder import Agent, Context, Message, PublicError, workflow
from rejoinder.engine import Citation, Declined, File, Image, Text
from rejoinder.testing import ScriptedModel

PICTURE = Image(f"data:image/png;base64,{base64.b64encode(b'a picture').decode()}")
CITED = Text("Seven cups.", (Citation(0, 5, "Tea", "https://example.com/tea"),))
REPLIES = {
    "rich": [CITED, PICTURE, File("PGI+", filename='a"\r\nb.html'), Image("https://example.com/a")],
    "picture": [PICTURE],
    "broken": [File("not base64!")],
    "refuse": [Declined("I cannot.")],
}


def look(ctx: Context) -> Image:
    ctx.note("Looking.")
    return Image("data:image/png;base64,c2VjcmV0")


def script(prompt):
    if prompt.messages[-1].role == "tool":
        return Message("assistant", REPLIES["picture"])
    if (asked := prompt.messages[-1].text) == "look":
        return ScriptedModel.call("look")
    return Message("assistant", REPLIES[asked]) if asked in REPLIES else str(prompt.messages)


async def guard(ctx, prompt, call_next):
    raise PublicError("I cannot.")


@workflow
async def unfinished(ctx: Context, text: str) -> None:
    async def start(write):
        write("Take the train.")
        await asyncio.Event().wait()

    if text == "Go":
        await ctx.say(Message("assistant", [PICTURE]))
        await ctx.produce(start)
    await ctx.say(ctx.transcript[-2].text)


agents = [
    Agent("artist", ScriptedModel(script), tools=[look]),
    Agent("guarded", ScriptedModel(script), around_model=guard),
    unfinished,
]
