"""Magentic: a manager plans, a person approves the plan, and a team carries it out."""

import json

from rejoinder.examples.models import model, this_turn, user_said
from rejoinder.orchestrations import Agent, Prompt, magentic

TEAM = ("researcher", "analyst")


def manager_script(prompt: Prompt) -> str:
    waiting = [name for name in TEAM if not this_turn(prompt, name)]
    if "progress ledger" in prompt.messages[-1].text:
        ledger = {
            "is_request_satisfied": not waiting,
            "is_in_loop": False,
            "is_progress_being_made": True,
            "next_speaker": next(iter(waiting), None),
            "instruction_or_question": "Do your step of the plan.",
        }
        return json.dumps({key: {"answer": value} for key, value in ledger.items()})
    if not waiting:
        return f"On '{user_said(prompt)}': {this_turn(prompt, 'analyst')[-1]}"
    if not this_turn(prompt, "manager")[1:]:  # The question itself is the only one so far.
        return f"We are asked about '{user_said(prompt)}'. The figures must be looked up."
    extra = "".join(f" Also: {wish}." for wish in this_turn(prompt, "reviewer"))
    return f"1. researcher gathers the figures.\n2. analyst compares them.{extra}"


researcher = Agent(
    "researcher",
    model(lambda prompt: "I found three sources."),
    description="Gathers facts and figures.",
    instructions="Report what is known, briefly.",
)
analyst = Agent(
    "analyst",
    model(lambda prompt: "Two of the three sources agree."),
    description="Compares figures and draws conclusions.",
    instructions="Draw a conclusion from the findings, briefly.",
)
research = magentic(
    "research",
    [researcher, analyst],
    manager=Agent("manager", model(manager_script), instructions="You lead a research team."),
    plan_review=True,
    description="Researches a question (Magentic).",
)

agents = [research]
