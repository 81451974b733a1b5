"""Group chat: two sides take turns, and a person reviews the judge's ruling."""

from rejoinder.examples.models import model, this_turn, user_said
from rejoinder.orchestrations import Agent, group_chat

proposer = Agent(
    "proposer",
    model(lambda prompt: f"I am for '{user_said(prompt)}': it saves time."),
    instructions="Argue for the motion in two sentences.",
)
opposer = Agent(
    "opposer",
    model(lambda prompt: "I am against: the time saved goes on meetings about it."),
    instructions="Answer the proposer in two sentences.",
)
judge = Agent(
    "judge",
    model(lambda p: "On reflection, it fails." if this_turn(p, "reviewer") else "It carries."),
    instructions="Say which side won the debate, and why.",
)
debate = group_chat(
    "debate",
    [proposer, opposer, judge],
    max_rounds=3,
    review=[judge],
    description="Debates a motion (group chat).",
)

agents = [debate]
