"""An ended response as a chat completion."""

from __future__ import annotations

from ...errors import ApiError
from ...ledger.items import Json
from ...ledger.records import Response
from ...turns.pauses import plain_calls
from ..responses.render import failure

GAP = "\n\n"
"""A completion has one text, so this stands between the messages of a response."""


class Failure(ApiError):
    """A completion has no status, so a response that failed or was cancelled is an error."""

    def __init__(self, response: Response) -> None:
        error = failure(response)
        super().__init__(error["code"], error["message"], response_id=response.id.response)


def heading(response: Response, kind: str) -> Json:
    id, created = response.id.response, response.created_at
    return {"id": id, "object": kind, "created": created, "model": response.model}


def render_completion(response: Response) -> Json:
    message: Json = {"role": "assistant", "content": _text(response, "message"), "refusal": None}
    if notes := _text(response, "reasoning"):
        message["reasoning_content"] = notes
    if calls := render_calls(response):
        message |= {"content": message["content"] or None, "tool_calls": calls}
    choice = {
        "index": 0,
        "message": message,
        "logprobs": None,
        "finish_reason": finish_reason(response),
    }
    return heading(response, "chat.completion") | {"choices": [choice], "usage": usage(response)}


def _text(response: Response, kind: str) -> str:
    texts = [item["text"] for item in response.output if item["type"] == kind and item.get("text")]
    return "".join([*texts[:1], *(GAP + text.removeprefix(GAP) for text in texts[1:])])


def render_calls(response: Response) -> list[Json]:
    return [
        {
            "id": call["call_id"],
            "type": "function",
            "function": {"name": call["name"], "arguments": call["arguments"]},
        }
        for call in plain_calls(response)
    ]


def finish_reason(response: Response) -> str:
    if plain_calls(response):
        return "tool_calls"
    return "length" if response.status == "incomplete" and not response.steered else "stop"


def usage(response: Response) -> Json:
    if (used := response.total_usage()) is None:
        return {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.input_tokens + used.output_tokens,
        "prompt_tokens_details": {"cached_tokens": used.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
    }
