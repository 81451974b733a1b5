"""Models behind the Chat Completions API."""

from __future__ import annotations

from hashlib import sha256

from rejoinder.engine import File, Image, Message, Part, PublicError, ToolCall, ToolResult

from .endpoint import Draft, Endpoint, Json, present, read_usage
from .models import Prompt

_MAX_CALL_ID = 40


class OpenAIChat(Endpoint):
    """A model at OpenAI, Azure OpenAI or any server that speaks `/chat/completions`."""

    _path = "/chat/completions"

    def _request(self, prompt: Prompt) -> Json:
        system = [{"role": "system", "content": prompt.instructions}] if prompt.instructions else []
        tools = [
            present(
                name=tool.name,
                description=tool.description or None,
                parameters=tool.parameters,
                strict=tool.strict or None,
            )
            for tool in prompt.tools
        ]
        return _settings(dict(prompt.settings)) | present(
            messages=system + [_message(message) for message in prompt.messages],
            tools=[{"type": "function", "function": tool} for tool in tools] or None,
            stream_options={"include_usage": True},
        )

    def _read(self, event: Json, draft: Draft) -> None:
        if usage := event.get("usage"):
            draft.usage = read_usage(usage, "prompt_tokens", "completion_tokens")
        # Azure's filter results and the closing usage come in chunks with no choice.
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            draft.add(delta.get("content"))
            draft.add(delta.get("refusal"), refusal=True)
            for piece in delta.get("tool_calls") or ():
                call, function = _call_of(piece, draft), piece.get("function") or {}
                call["name"] = call["name"] or function.get("name") or ""
                call["arguments"] += function.get("arguments") or ""
            draft.stop = choice.get("finish_reason") or draft.stop


def _call_of(piece: Json, draft: Draft) -> Json:
    """The call that a piece belongs to. Some servers give every call the same index, or none."""
    index, call_id = piece.get("index"), piece.get("id")
    named = (piece.get("function") or {}).get("name")
    call = draft.slots.get(index)
    if call is None or (named and call_id and call_id != call["id"]):
        call = draft.slots[index] = {"id": call_id or "", "name": "", "arguments": ""}
        draft.calls.append(call)
    return call


def _settings(settings: Json) -> Json:
    text = settings.pop("text", None) or {}
    form = dict(text.get("format") or {"type": "text"})
    if form["type"] == "json_schema":
        form = {"type": form.pop("type"), "json_schema": present(**form)}
    choice = settings.pop("tool_choice", None)
    if isinstance(choice, dict):
        choice = {"type": "function", "function": {"name": choice["name"]}}
    renamed = present(
        tool_choice=choice,
        response_format=None if form["type"] == "text" else form,
        verbosity=text.get("verbosity"),
        max_completion_tokens=settings.pop("max_output_tokens", None),
        reasoning_effort=(settings.pop("reasoning", None) or {}).get("effort"),
    )
    return settings | renamed


def _message(message: Message) -> Json:
    parts = message.content
    if parts and isinstance(result := parts[0], ToolResult):
        return {"role": "tool", "tool_call_id": _call_id(result.call_id), "content": result.output}
    calls = [
        {
            "id": _call_id(call.id),
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for call in parts
        if isinstance(call, ToolCall)
    ]
    if calls:
        return {"role": "assistant", "content": message.text or None, "tool_calls": calls}
    if message.role == "user" and any(isinstance(part, Image | File) for part in parts):
        return {"role": "user", "content": [_part(part) for part in parts]}
    return {"role": message.role, "content": message.text}


def _part(part: Part) -> Json:
    if isinstance(part, Image):
        if part.url is None:
            raise PublicError("This agent's model takes an image by image_url, not by file_id.")
        return {"type": "image_url", "image_url": present(url=part.url, detail=part.detail)}
    if isinstance(part, File):
        if part.data is None and part.file_id is None:
            raise PublicError(
                "This agent's model takes a file by file_data or file_id, not by URL."
            )
        file = present(file_data=part.data, file_id=part.file_id, filename=part.filename)
        return {"type": "file", "file": file}
    return {"type": "text", "text": Message("user", [part]).text}


def _call_id(call_id: str) -> str:
    """Ids from a client's history may be longer than this API allows."""
    if len(call_id) <= _MAX_CALL_ID:
        return call_id
    return sha256(call_id.encode(errors="replace")).hexdigest()[:_MAX_CALL_ID]
