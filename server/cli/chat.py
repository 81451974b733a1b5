"""`rejoinder chat`: a client for a terminal or a pipe. Replies go to stdout, the rest to stderr."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import httpx
from rich.console import Console

from .mistakes import Mistake, printable
from .remote import Refused, check, client_options, unreachable

Json = dict[str, Any]


class Chat:
    def __init__(self, url: str | None, agent: str, api_key: str | None) -> None:
        options = client_options(url, api_key)
        self._url, self._agent = options["base_url"], agent
        self._http = httpx.Client(**options, timeout=httpx.Timeout(10, read=120))
        self._aside = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._interactive = sys.stdin.isatty()
        self._previous: str | None = None
        self._requests: list[Json] = []
        self._failed = False

    def run(self) -> bool:
        """Chat until the input ends. Returns whether the last turn went well."""
        with self._http:
            try:
                check(self._http.get(f"models/{self._agent}"))
                while (sent := self._next_input()) is not None:
                    self._turn(sent)
            except httpx.HTTPError as error:
                raise unreachable(self._url, error) from None
        return not self._failed

    def _next_input(self) -> str | list[Json] | None:
        """An answer to a pending request or, if all are skipped by an empty line, a message."""
        for request in self._requests:
            if request.get("kind") != "handoff_user_input":
                self._say_aside(f"? {request.get('prompt')}{_hint(request)}", "yellow")
                if (line := self._read("answer> ")) is None:
                    return None
                if line:
                    call_id = request["request_id"]
                    return [{"type": "function_call_output", "call_id": call_id, "output": line}]
        while (line := self._read("you> ")) == "":
            continue
        return line

    def _read(self, prompt: str) -> str | None:
        if self._interactive:
            self._aside.print(prompt, style="bold", end="")
        line = sys.stdin.buffer.readline().decode(errors="replace")
        return line.removeprefix("\ufeff").strip() if line else None

    def _turn(self, sent: str | list[Json]) -> None:
        body = {"model": self._agent, "input": sent, "previous_response_id": self._previous}
        try:
            for event in self._events(body):
                self._show(event)
        except Refused as refusal:
            if refusal.code not in ("invalid_answer", "invalid_request"):
                raise
            self._failed = True
            self._say_aside(refusal, "red")

    def _events(self, body: Json) -> Iterator[Json]:
        with self._http.stream("POST", "responses", json=body | {"stream": True}) as reply:
            check(reply)
            for line in reply.iter_lines():
                if line == "data: [DONE]":
                    return
                if line.startswith("data: "):
                    yield json.loads(line.removeprefix("data: "))
        raise Mistake("The stream broke off. The response goes on without this client.")

    def _show(self, event: Json) -> None:
        item = event.get("item", {})
        match event["type"], item.get("type"):
            case "response.output_item.added", "message" if self._interactive:
                self._aside.print(
                    printable(f"{item.get('agent', self._agent)}: "), style="cyan", end=""
                )
            case "response.output_text.delta" | "response.refusal.delta", _:
                print(printable(event["delta"]), end="", flush=True)
            case "response.output_item.done", "message":
                print(flush=True)
            case "response.reasoning_summary_text.done", _:
                self._say_aside(f"· {event['text']}", "dim")
            case "error", _:
                self._say_aside(event["message"], "red")
            case (("response.completed" | "response.incomplete" | "response.failed"), _):
                self._end(event["response"])

    def _end(self, response: Json) -> None:
        self._previous, self._failed = response["id"], response["status"] in ("failed", "cancelled")
        self._requests = []
        for wait in response.get("pending", ()):
            if wait["type"] != "request" or wait["to"]:
                self._say_aside(_waiting_for(wait), "dim")
        for item in response["output"]:
            if item["type"] == "function_call":
                self._requests.append(json.loads(item["arguments"]))
            elif item["type"] == "mcp_approval_request":
                prompt = f"Allow {item['name']} to run with {item['arguments']}?"
                self._requests.append(
                    {"request_id": item["id"], "kind": "tool_approval", "prompt": prompt}
                )

    def _say_aside(self, text: object, style: str) -> None:
        self._aside.print(printable(text), style=style)


def _waiting_for(wait: Json) -> str:
    what = {
        "timer": "Sleeping",
        "event": f"Waiting for the event {wait['kind']}",
        "request": f"Waiting for {wait['to']} to answer {wait['kind']}",
    }.get(wait["type"], "Waiting")
    if wait["expires_at"] is not None:
        what += time.strftime(" until %Y-%m-%d %H:%M:%S %Z", time.localtime(wait["expires_at"]))
    return f"… {what}."


def _hint(request: Json) -> str:
    schema = request.get("answer_schema", {})
    if schema.get("type") == "boolean" or request.get("kind") == "tool_approval":
        return " [yes/no]"
    if "enum" in schema:
        return f" [{'/'.join(map(str, schema['enum']))}]"
    if "properties" in schema and not str(request.get("kind")).endswith("_review"):
        return f" [JSON with {', '.join(schema['properties'])}]"
    return ""
