"""Agents on a real model, at OPENAI_BASE_URL."""

import os
from typing import Literal

from pydantic import BaseModel

from rejoinder import Agent, OpenAIChat, tool
from rejoinder.orchestrations import OpenAIResponses

model = OpenAIChat("smol")
settings = {"temperature": 0, "max_output_tokens": 60}


class Mood(BaseModel):
    mood: Literal["happy", "sad"]
    certain: bool


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    with open(os.environ["EFFECTS"], "a") as effects:
        print(city, file=effects)
    return "Sunny."


agents = [
    Agent("chat", model, settings=settings),
    Agent("responses", OpenAIResponses("smol"), settings=settings),
    Agent("mood", model, output=Mood, settings=settings),
    Agent("weather", model, tools=[get_weather], settings=settings),
    Agent("guarded", model, tools=[tool(approval=True)(get_weather)], settings=settings),
]
