"""An agent whose model answers at once, and refuses a prompt of over 4,000 characters."""

from collections.abc import Callable

from rejoinder import Agent, Message
from rejoinder.orchestrations import ModelError, Prompt, Reply


class Small:
    async def reply(self, prompt: Prompt, write: Callable[[str], None]) -> Reply:
        if sum(len(message.text) for message in prompt.messages) > 4000:
            raise ModelError("The prompt is too long.")
        return Reply(Message("assistant", "x" * 200))


agents = [Agent("small", Small())]
