"""Sequential: a writer drafts, a person reviews the draft, and an editor finishes it."""

from rejoinder.examples.models import model, this_turn, user_said
from rejoinder.orchestrations import Agent, Prompt, sequential


def writer_script(prompt: Prompt) -> str:
    changes = "".join(f" Now with: {wish}." for wish in this_turn(prompt, "reviewer"))
    return f"{user_said(prompt)}: you will wonder how you managed.{changes}"


writer = Agent("writer", model(writer_script), instructions="Write one slogan for the product.")
editor = Agent(
    "editor",
    model(lambda prompt: "".join(this_turn(prompt, "writer")[-1:]).upper()),
    instructions="Tighten the writer's latest slogan. Reply with the slogan alone.",
)
slogan = sequential(
    "slogan", [writer, editor], review=[writer], description="Writes a slogan (sequential)."
)

agents = [slogan]
