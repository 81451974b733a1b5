"""The events of a Responses stream, from servers that send all of them or only the last."""

from __future__ import annotations

import json

from rejoinder.engine import Image

from .draft import Draft, Json, Stop
from .endpoint import present, read_annotation, read_usage
from .faults import stream_fault


class ResponsesStream:
    """With `answer_only`, commentary is left out: it would spoil a reply that must be JSON."""

    def __init__(self, draft: Draft, *, answer_only: bool) -> None:
        self._draft = draft
        self._answer_only = answer_only
        self._streamed = False
        """Whether any of the present message has come as deltas."""
        self._index: int | None = None
        """Of that message. Some servers send no event between one message and the next."""
        self._muted = self._has_cited = False
        self._taken: set[str] = set()
        """The types of the items that have come in events of their own."""
        self._arguments: dict[str | None, list[str]] = {}

    def read(self, event: Json) -> None:
        draft = self._draft
        match kind := event.get("type"):
            case "response.output_text.delta":
                if (index := event.get("output_index")) != self._index:
                    self._index, self._streamed = index, False
                if not self._streamed:
                    self._begin_text()
                if (text := event.get("delta")) and not self._muted:
                    draft.add(text)
            case "response.refusal.delta":
                self._begin_text()
                draft.refuse(event.get("delta") or "")
            case "response.function_call_arguments.delta":
                self._arguments.setdefault(event.get("item_id"), []).append(event["delta"])
                draft.count(event["delta"])
            case "response.output_item.added" if event["item"].get("type") == "message":
                self._muted, self._streamed = self._is_muted(event["item"]), False
            case "response.output_item.done":
                self._take(event["item"])
                self._taken.add(event["item"].get("type"))
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(kind.removeprefix("response."), event.get("response") or {})
            case "error":
                raise stream_fault(event | {"type": None})
            case None if event.get("object") == "response":  # The server does not stream.
                self._end("completed", event)
            case _ if isinstance(delta := event.get("delta"), str):
                draft.count(delta)

    def _is_muted(self, item: Json) -> bool:
        return self._answer_only and item.get("phase") == "commentary"

    def _begin_text(self) -> None:
        if not self._streamed and not self._muted:
            self._draft.begin_paragraph()
        self._streamed = True
        self._taken.add("message")

    def _end(self, status: str, response: Json) -> None:
        draft = self._draft
        if status == "completed":
            status = response.get("status") or status
        if status in ("failed", "cancelled") or response.get("error"):
            raise stream_fault(response.get("error") or f"The response's status is {status}.")
        for item in response.get("output") or ():
            if item.get("type") not in self._taken:
                self._take(item)
            elif item.get("type") == "message" and not self._has_cited:
                self._cite(item)
        if usage := response.get("usage"):
            draft.usage = read_usage(usage, "input_tokens", "output_tokens")
        reason = (response.get("incomplete_details") or {}).get("reason")
        cut = Stop.FILTER if reason == "content_filter" else Stop.LENGTH
        draft.stop, draft.ended = cut if status == "incomplete" else Stop.FINISHED, True

    def _take(self, item: Json) -> None:
        """Add a finished item to the draft."""
        draft = self._draft
        match item.get("type"):
            case "function_call":
                streamed = "".join(self._arguments.pop(item.get("id"), ()))
                call_id, name = str(item.get("call_id") or ""), str(item.get("name") or "")
                call = draft.begin_call(call_id, name, item.get("arguments") or streamed)
                call.memo |= present(extra=item.get("extra_content"))
            # Nothing is stored at the provider, so an item that is only an id cannot be sent back.
            case "reasoning" if item.get("encrypted_content") or item.get("content"):
                draft.memo.setdefault("reasoning", []).append(present(**item | {"status": None}))
                draft.count(json.dumps(item))
            case "image_generation_call" if data := item.get("result"):
                kind = item.get("output_format") or "png"
                draft.files.append(Image(f"data:image/{kind};base64,{data}"))
                draft.count(data)
            case "message":
                if not self._is_muted(item):
                    self._take_message(item)
                self._streamed = False

    def _cite(self, item: Json) -> bool:
        """Take a message's citations, and say whether it has any."""
        found = [
            (citation, part.get("text") or "")
            for part in item.get("content") or ()
            for citation in map(read_annotation, part.get("annotations") or ())
            if citation is not None
        ]
        for citation, text in found:
            self._draft.cite(citation, text)
        return bool(found)

    def _take_message(self, item: Json) -> None:
        draft = self._draft
        draft.memo |= present(phase=item.get("phase"))
        self._has_cited |= self._cite(item)
        if not self._streamed:
            draft.begin_paragraph()
            for part in item.get("content") or ():
                if text := part.get("text"):
                    draft.add(text)
                if refusal := part.get("refusal"):
                    draft.refuse(refusal)
