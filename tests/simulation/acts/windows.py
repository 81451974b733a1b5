"""Chat windows, which speak Chat Completions and keep nothing but text.

They have few words, so that the histories of different windows and people are often the same.
"""

import asyncio
import re
from dataclasses import dataclass, field

from ..history import CUSTOMERS, Exchange, Person
from . import act


@dataclass(eq=False)
class Window:
    who: Person
    name: str | None
    messages: list[dict] = field(default_factory=list)


@act(0.8)
async def chat_in_windows(client):
    dice = client.dice
    people = dice.sample(CUSTOMERS, 2) if client.chance(0.7) else [dice.choice(CUSTOMERS)] * 2
    windows = [Window(who, dice.choice((None, None, "n"))) for who in people]
    for _ in range(dice.randint(2, 4)):
        for window, other in (windows, windows[::-1]):
            _meddle(dice, window, other)
        await asyncio.gather(*(_say(client, window) for window in windows))


def _meddle(dice, window, other):
    """What a window, or its user, does to the history between two messages."""
    match dice.choice(("keep", "keep", "hide refs", "hide refs", "go back", "paste", "forget")):
        case "hide refs":
            hide = re.compile(r"\[ref \w+\]").sub
            window.messages = [m | {"content": hide("", m["content"])} for m in window.messages]
        case "go back":
            window.messages = window.messages[:-2]
        case "paste":
            window.messages = other.messages
        case "forget":
            window.messages = []


async def _say(client, window):
    # Whatever could be taken for an answer is unique, so that a check can tell who sent it.
    was_asked = window.name or "Which account?" in str(window.messages)
    other = f"word{next(client.scene.message_numbers)}" if was_asked else "hi"
    sent = [*window.messages, client.words("ask" if client.chance(0.5) else other)]
    body = {"model": "counter", "messages": sent, "stream": client.chance(0.3)}
    exchange = Exchange(window.who, "POST", "/chat/completions", body, name=window.name)
    if not (await client.exchange(exchange)).ok:
        assert exchange.code != "model_not_found", "The windows would test nothing."
        return
    if body["stream"]:
        parts = [
            choice["delta"] for event in exchange.events for choice in event.get("choices", ())
        ]
    else:
        parts = [exchange.reply["choices"][0]["message"]]
    said = "".join(part.get("content", "") for part in parts)
    window.messages = [*sent, {"role": "assistant", "content": said}]
