"""An ended response as a chat completion."""

from __future__ import annotations

from ...errors import ApiError
from ...ledger.format.items import Json, OutputItem
from ...ledger.format.records import Response
from ...turns.output.pauses import plain_calls
from ..responses.render import failure, pending

FIELDS = ("content", "refusal", "reasoning_content")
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
    texts = {field: _joined(_items(response, field)) for field in FIELDS}
    message: Json = {"role": "assistant", "content": "", "refusal": None} | attached(response)
    message |= {field: text for field, text in texts.items() if text}
    if calls := render_calls(response):
        message |= {"content": message["content"] or None, "tool_calls": calls}
    choice = {
        "index": 0,
        "message": message,
        "logprobs": None,
        "finish_reason": finish_reason(response),
    }
    whole = {"choices": [choice], "usage": usage(response), "pending": pending(response)}
    return heading(response, "chat.completion") | whole


def field_of(item: OutputItem) -> str | None:
    """The field of a completion's message that has this item's text."""
    if item["type"] == "message":
        return "refusal" if "refusal" in item else "content"
    return "reasoning_content" if item["type"] == "reasoning" else None


def _items(response: Response, field: str) -> list[OutputItem]:
    return [item for item in response.output if field_of(item) == field]


def _joined(items: list[OutputItem]) -> str:
    texts = [item["text"] for item in items if item.get("text")]
    return "".join([*texts[:1], *(GAP + text.removeprefix(GAP) for text in texts[1:])])


def attached(response: Response) -> Json:
    """The reply's citations, placed in the joined text, and its files, which have no such form."""
    cited, files, end = [], [], 0
    for item in _items(response, "content"):
        if text := item.get("text", ""):
            end += len(GAP + text.removeprefix(GAP) if end else text)
        for note in item.get("annotations", ()):
            if note["type"] != "url_citation":
                files.append({"file_id": note["file_id"], "filename": note["filename"]})
                continue
            span = {name: note[name] + end - len(text) for name in ("start_index", "end_index")}
            citation = {"url": note["url"], "title": note["title"], **span}
            cited.append({"type": "url_citation", "url_citation": citation})
    return {name: each for name, each in (("annotations", cited), ("files", files)) if each}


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
