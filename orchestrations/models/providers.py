"""Anthropic, Gemini, Bedrock and the rest, through pydantic-ai's direct API."""

from __future__ import annotations

import importlib.util
import re
from typing import TYPE_CHECKING, Any

from rejoinder.engine import File, Image

from . import Model, Prompt
from .draft import Draft
from .remote import RemoteModel, hashed_id

if TYPE_CHECKING:
    from pydantic_ai.models import Model as Provided

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_TIMEOUT = 600
"""Far more than for `OpenAIChat`: pydantic-ai does not pass on a stream's signs of life."""
_MAX_RETRIES = 2


def as_model(agent: str, model: Model | Provided | str) -> Model:
    """What an agent was given, as a `Model`."""
    given: Any = model
    if callable(getattr(given, "reply", None)):
        return given  # type: ignore[no-any-return]
    if hasattr(given, "request_stream") or (isinstance(given, str) and ":" in given):
        return ProviderModel(given)
    raise TypeError(
        f'The agent {agent!r} needs a model, such as OpenAIChat("model-name"), '
        'or a pydantic-ai model or its name, such as "anthropic:claude-sonnet-5-5".'
    )


class ProviderModel(RemoteModel["Provided"]):
    """A pydantic-ai model, or the name of one."""

    def __init__(self, model: Provided | str) -> None:
        if importlib.util.find_spec("pydantic_ai") is None:
            raise ImportError(
                f"The model {model!r} needs pydantic-ai: pip install 'rejoinder[pydantic-ai]'."
            )
        self.model = model
        self._name = model if isinstance(model, str) else f"{model.system}:{model.model_name}"
        super().__init__(f"pydantic-ai {self._name.partition(':')[2]}\n", _TIMEOUT, _MAX_RETRIES)

    def __repr__(self) -> str:
        return f"<Model {self._name}>"

    def _connect(self) -> Provided:
        from pydantic_ai.models import infer_model

        importlib.import_module(".provider_calls", __package__)
        return infer_model(self.model)

    def _call_id(self, call_id: str) -> str:
        return call_id if _CALL_ID.fullmatch(call_id) else hashed_id(call_id, 40)

    def _cannot_carry(self, part: Image | File) -> str | None:
        if part.url is None and (isinstance(part, Image) or part.data is None):
            return "This agent's model takes an image or a file inline or by URL, not by file_id."
        return None

    async def _attempt(self, client: Provided, prompt: Prompt, draft: Draft) -> None:
        from . import provider_calls

        messages = provider_calls.history(prompt, self._with_open_memos(prompt.messages))
        async with self._watched(draft):
            await provider_calls.call(client, prompt, messages, draft)
