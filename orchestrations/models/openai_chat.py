"""Models behind the Chat Completions API."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rejoinder.engine import File, Image, Message, Part, PublicError, Text, ToolCall, ToolResult

from ..parts import attachments, tool_calls
from . import Prompt
from .endpoint import Draft, Endpoint, Json, present, read_usage, short_id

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
            messages=[*system, *_messages(prompt.messages, self._memos(prompt))],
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
            if thought := delta.get("reasoning_content"):
                draft.reasoning.append(thought)
            for piece in delta.get("tool_calls") or ():
                call, function = _call_of(piece, draft), piece.get("function") or {}
                call["name"] = call["name"] or function.get("name") or ""
                call["arguments"] += function.get("arguments") or ""
                call["extra"] = piece.get("extra_content") or call.get("extra")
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


def _messages(messages: Sequence[Message], memos: dict[str, Json]) -> Iterator[Json]:
    asking = next((m for m in reversed(messages) if m.role == "user" and m.author is None), None)
    returned: list[Image | File] = []
    for n, message in enumerate(messages, 1):
        role, parts = message.role, message.content
        if len(parts) == 1 and isinstance(parts[0], Text):
            yield {"role": role, "content": parts[0].text}
        elif parts and isinstance(result := parts[0], ToolResult):
            call_id = short_id(result.call_id, _MAX_CALL_ID)
            yield {"role": "tool", "tool_call_id": call_id, "content": result.output}
            # A tool's message holds only text here, and nothing may come between two of them.
            returned += attachments(parts)
            if returned and (n == len(messages) or messages[n].role != "tool"):
                yield _user([Text("The tools also returned:"), *returned], refuse=False)
                returned = []
        elif calls := tool_calls(message):
            thoughts = memos.get(calls[0].id, {}).get("reasoning")
            yield {
                "role": "assistant",
                "content": message.text or None,
                "tool_calls": [_call(call, memos.get(call.id, {})) for call in calls],
            } | present(reasoning_content="".join(thoughts) if thoughts else None)
        elif role == "user" and attachments(parts):
            yield _user(parts, refuse=message is asking)
        else:
            yield {"role": role, "content": message.text}


def _call(call: ToolCall, memo: Json) -> Json:
    return present(
        id=short_id(call.id, _MAX_CALL_ID),
        type="function",
        function={"name": call.name, "arguments": call.arguments},
        extra_content=memo.get("extra"),
    )


def _user(parts: Sequence[Part], *, refuse: bool) -> Json:
    """Only a new message is refused: an old one would otherwise fail every later turn."""
    content = []
    for part in parts:
        try:
            content.append(_part(part))
        except PublicError as error:
            if refuse:
                raise
            content.append(_part(Text(f"[An attachment is left out. {error}]")))
    return {"role": "user", "content": content}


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
