"""Concurrent: two advisers look at an idea at once, and a person reviews the chair's verdict."""

from rejoinder.examples.models import model, this_turn, user_said
from rejoinder.orchestrations import Agent, Prompt, concurrent


def chair_script(prompt: Prompt) -> str:
    views = [text for who in ("optimist", "sceptic", "reviewer") for text in this_turn(prompt, who)]
    return f"Try it on a small scale. I weighed this: {' '.join(views)}"


optimist = Agent(
    "optimist",
    model(lambda prompt: f"People will love '{user_said(prompt)}'."),
    instructions="Give the best reason to pursue the idea, in one sentence.",
)
sceptic = Agent(
    "sceptic",
    model(lambda prompt: "It will cost twice what you expect."),
    instructions="Give the best reason to drop the idea, in one sentence.",
)
chair = Agent("chair", model(chair_script), instructions="Weigh the advice and give a verdict.")
panel = concurrent(
    "panel",
    [optimist, sceptic],
    aggregator=chair,
    review=[chair],
    description="Judges an idea (concurrent).",
)

agents = [panel]
