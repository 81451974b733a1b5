"""Handoff: dispatch passes the customer to the calendar, which asks for a date."""

from rejoinder.examples.models import call, model, tool_said
from rejoinder.orchestrations import Agent, Prompt, handoff


def calendar_script(prompt: Prompt) -> str:
    just_arrived = tool_said(prompt)
    return "Which delivery date should I record?" if just_arrived else "Delivery confirmed."


dispatch = Agent(
    "dispatch",
    model(lambda prompt: call("handoff_to_calendar")),
    instructions="You are dispatch. Hand anything about a delivery to the calendar.",
)
calendar = Agent(
    "calendar",
    model(calendar_script),
    description="Books delivery dates.",
    instructions="You keep the calendar. Ask which delivery date to record, then confirm it.",
)
delivery = handoff("delivery", [dispatch, calendar], description="Books a delivery (handoff).")

agents = [delivery]
