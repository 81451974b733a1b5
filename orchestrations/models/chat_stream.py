"""The chunks of a Chat Completions stream, in the shapes that servers really send them."""

from __future__ import annotations

import json
import re
from typing import Any

from rejoinder.engine import Image, clip

from .draft import CallDraft, Draft, Json, Stop
from .endpoint import read_annotation, read_usage
from .faults import Interrupted, stream_fault

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
"""DeepSeek and llama.cpp use the first; vLLM, Ollama and OpenRouter the second."""

_STOPS = (
    (re.compile("length|max_tokens|context_window"), Stop.LENGTH),
    (re.compile("filter|safety|recitation|sensitive|prohibited|blocklist|refusal"), Stop.FILTER),
)
_FAILED = re.compile("error|abort|cancel|fail|malformed|insufficient|timeout|unexpected")


class ChatStream:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._at_index: dict[Any, CallDraft] = {}
        self._by_id: dict[str, CallDraft] = {}

    def read(self, event: Json) -> None:
        draft = self._draft
        if usage := event.get("usage"):
            draft.usage = read_usage(usage, "prompt_tokens", "completion_tokens")
        # Azure's filter results and the closing usage come in chunks with no choice.
        if not (choices := event.get("choices")):
            if event.get("object") == "error":  # vLLM's, before it nested them.
                raise stream_fault(event)
            return
        choice = choices[0]
        if delta := choice.get("delta"):
            if len(delta) == 1 and type(text := delta.get("content")) is str:
                if text:
                    draft.add(text)
            else:
                self._read_delta(delta)
        elif (whole := choice.get("message")) and not (draft.written or draft.calls):
            self._read_delta(whole)
        if reason := choice.get("finish_reason"):
            self._finish(reason.lower(), choice.get("error"))

    def _finish(self, reason: str, error: Any) -> None:
        if _FAILED.search(reason):
            self._draft.stop = None
            fault = Interrupted(f"it was cut short, with the finish_reason {clip(reason)}")
            raise stream_fault(error) if error else fault
        # A later chunk may say "stop" only to close the stream.
        if self._draft.stop in (None, Stop.FINISHED):
            stops = (stop for words, stop in _STOPS if words.search(reason))
            self._draft.stop = next(stops, Stop.FINISHED)

    def _read_delta(self, delta: Json) -> None:
        draft = self._draft
        for field in REASONING_FIELDS:
            if (thought := delta.get(field)) and isinstance(thought, str):
                draft.memo.setdefault("field", field)
                draft.memo.setdefault("reasoning", []).append(thought)
                draft.count(thought)
                break  # Some servers send it under two names.
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        if content := delta.get("content"):
            for part in content if isinstance(content, list) else [content]:
                self._read_part(part)
        for image in delta.get("images") or ():
            self._read_part(image)
        for citation in filter(None, map(read_annotation, delta.get("annotations") or ())):
            draft.cite(citation)
        if refusal := delta.get("refusal"):
            draft.refuse(refusal)
        pieces = delta.get("tool_calls") or ()
        for piece in [pieces] if isinstance(pieces, dict) else pieces:
            self._read_call(piece)
        if function := delta.get("function_call"):
            self._read_call({"function": function})

    def _read_part(self, part: str | Json) -> None:
        """Mistral's content is a list of typed parts, its reasoning among them."""
        match part:
            case str(text) | {"type": "text" | "output_text", "text": str(text)}:
                if text:
                    self._draft.add(text)
            case {"type": "refusal", "refusal": str(text)}:
                self._draft.refuse(text)
            case {"type": "image_url", "image_url": {"url": str(url)}}:
                self._draft.files.append(Image(url))
                self._draft.count(url)
            case dict():
                self._draft.count(json.dumps(part))
            case _:
                raise TypeError("Content is text or parts.")

    def _read_detail(self, detail: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
        details: list[Json] = self._draft.memo.setdefault("details", [])
        last = details[-1] if details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        self._draft.count(json.dumps(detail))
        if key and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            words = (last.get(key) or "") + (detail.get(key) or "")
            last |= {name: value for name, value in detail.items() if value} | {key: words}
        else:
            details.append(detail)

    def _read_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call_id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments")
        call = self._call_of(piece.get("index"), call_id, name)
        call.id = call.id or call_id
        self._by_id.setdefault(call.id, call)
        if name != call.name:  # It may come in pieces, or whole with each piece of the arguments.
            call.name += name
            self._draft.count(name)
        if not _starts_afresh(call, arguments):
            self._draft.add_arguments(call, arguments)
        elif arguments != "{}":  # They follow a first "{}", or are repeated whole at the end.
            call.arguments.clear()
            self._draft.add_arguments(call, arguments)
        if extra := piece.get("extra_content"):
            call.memo["extra"] = extra

    def _call_of(self, index: Any, call_id: str, name: str) -> CallDraft:
        """The call that a piece belongs to. Some servers give all calls one index, or none."""
        call = self._at_index.get(index)
        if call is None and index is None and self._draft.calls:
            call = self._draft.calls[-1]
        if call is not None and call_id and call_id != call.id:
            call = self._by_id.get(call_id, call)
        if call is not None and name and call.name:
            is_repeat = call_id and name == call.name
            if (call_id and call.id and call_id != call.id) or (not is_repeat and _is_whole(call)):
                call = None
        call = self._at_index[index] = call or self._draft.begin_call()
        return call


def _starts_afresh(call: CallDraft, arguments: Any) -> bool:
    opens = arguments.startswith("{") if isinstance(arguments, str) else bool(arguments)
    return opens and _is_whole(call)


def _is_whole(call: CallDraft) -> bool:
    if not call.arguments or not call.arguments[-1].rstrip().endswith("}"):
        return False
    try:
        json.loads("".join(call.arguments))
    except (ValueError, RecursionError):
        return False
    return True
