"""Clients that do what the docs tell them: repeat a request safely, and resume a stream."""

from __future__ import annotations

import asyncio
import json
import random
import time
from contextlib import suppress

import httpx

from .history import History, Json, Told

_RUNNING = ("queued", "in_progress")


class Surprise(Exception):
    pass


class _Again(Exception):
    """The server, or the way to it, is unavailable."""


class _Lost(Exception):
    """Another answer was taken."""


async def _require_success(reply: httpx.Response) -> None:
    if reply.status_code in (502, 503, 504):
        raise _Again
    if reply.status_code != 200:
        if b"already_continued" in await reply.aread():
            raise _Lost
        raise Surprise(f"{reply.request.url.path} gave {reply.status_code} {reply.text:.300}")


async def _pause() -> None:
    await asyncio.sleep(0.15)


async def retrieve(http: httpx.AsyncClient, id: str) -> Json | None:
    while True:
        with suppress(httpx.TransportError, _Again):
            if (reply := await http.get(f"/responses/{id}")).status_code == 404:
                return None
            await _require_success(reply)
            return reply.json()
        await _pause()


async def read_stream(
    http: httpx.AsyncClient, request: httpx.Request, history: History
) -> list[Json]:
    """A whole stream. The request is repeated until an event has named the response."""
    events: list[Json] = []
    while True:
        with suppress(httpx.TransportError, _Again):
            reply = await http.send(request, stream=True)
            try:
                await _require_success(reply)
                async for line in reply.aiter_lines():
                    if line == "data: [DONE]":
                        return events
                    if line.startswith("data: "):
                        event = json.loads(line.removeprefix("data: "))
                        if event["type"] == "error" and event["code"] == "unavailable":
                            break
                        events.append(event)
                        history.acknowledged.add(events[0]["response"]["id"])
            finally:
                await reply.aclose()
        if events:
            history.resumed += 1
            query = {"stream": "true", "starting_after": events[-1]["sequence_number"]}
            path = f"/responses/{events[0]['response']['id']}"
            request = http.build_request("GET", path, params=query)
        await _pause()


class Conversation:
    def __init__(self, http: httpx.AsyncClient, history: History, seed: int, number: int) -> None:
        self._http, self._history = http, history
        self._random = random.Random(f"{seed}/{number}")
        self._agent = self._random.choice(["refund", "desk", "story"])
        self.name = f"{self._agent}{number}"
        self._turns = 0

    async def hold(self) -> None:
        await getattr(self, f"_{self._agent}")()

    async def _story(self) -> None:
        told = await self._turn({"input": self.name}, stream=True)
        self._expect(told, "word5", times=3)

    async def _refund(self) -> None:
        told, approved = await self._approve(await self._turn({"input": self.name}))
        self._expect(told, "Paid" if approved else "Declined")

    async def _desk(self) -> None:
        told = await self._turn({"input": self.name})
        self._expect(told, "Which order")
        told, _ = await self._approve(await self._turn(_answer(told, "that order")))
        self._expect(told, "settled")

    async def _approve(self, paused: list[Json]) -> tuple[list[Json], bool]:
        """Answer once, twice alike, or both ways, and all at the same time."""
        answers = self._random.choice([["yes"], ["yes", "yes"], ["yes", "yes"], ["yes", "no"]])
        turns = [self._turn(_answer(paused, answer), keyed=False) for answer in answers]
        taken = []
        for answer, told in zip(answers, await asyncio.gather(*turns), strict=True):
            if told:
                taken.append((told, answer == "yes"))
                # After a failure the same answer resumes, and so names a later response.
                self._history.successors[self.name].add(told[-1]["id"])
        if not taken:
            raise Surprise("no answer to its approval was taken")
        self._history.approved[self.name] = taken[0][1]
        return taken[0]

    def _expect(self, told: list[Json], text: str, times: int = 1) -> None:
        items = [i for response in told for i in response["output"] if i["status"] == "completed"]
        said = " ".join(part["text"] for item in items for part in item.get("content", ()))
        if said.count(text) != times:
            raise Surprise(f"{told[-1]['id']} should say {text!r} {times} times: {said!r}")

    async def _turn(self, body: Json, *, keyed: bool = True, stream: bool = False) -> list[Json]:
        """The response, after any that were given up on the way. Empty if another answer won."""
        form = {"stream": stream or self._random.random() < 0.4, "model": self._agent}
        form["background"] = self._random.random() < 0.25
        told: list[Json] = []
        while not told or told[-1]["status"] != "completed":
            if told:
                if "max_attempts" not in str(told[-1]["error"]):
                    raise Surprise(f"{told[-1]['id']} is {told[-1]['status']}: {told[-1]['error']}")
                self._history.given_up += 1
                body, keyed = {"previous_response_id": told[-1]["id"], "input": []}, False
            # An answer to an approval is safe to repeat as it is.
            self._turns += 1
            headers = {"idempotency-key": f"{self.name}/{self._turns}"} if keyed else {}
            request = self._http.build_request(
                "POST", "/responses", json=body | form, headers=headers
            )
            try:
                told.append(await (self._streamed if form["stream"] else self._plain)(request))
            except _Lost:
                return []
            self._history.told.append(Told(told[-1], time.time()))
        return told

    async def _streamed(self, request: httpx.Request) -> Json:
        events = await read_stream(self._http, request, self._history)
        self._history.streams.append(events)
        if "response" not in events[-1]:
            raise Surprise(f"a stream ended with {events[-1]}")
        return events[-1]["response"]

    async def _plain(self, request: httpx.Request) -> Json:
        while True:
            with suppress(httpx.TransportError, _Again):
                await _require_success(reply := await self._http.send(request))
                break
            await _pause()
        response = reply.json()
        self._history.acknowledged.add(id := response["id"])
        while response["status"] in _RUNNING:
            await _pause()
            if (response := await retrieve(self._http, id)) is None:
                raise Surprise(f"{id} vanished")
        return response


def _answer(paused: list[Json], text: str) -> Json:
    calls = [item for item in paused[-1]["output"] if item["type"] == "function_call"]
    if len(calls) != 1:
        raise Surprise(f"{paused[-1]['id']} should ask one thing: {paused[-1]['output']}")
    answer = {"type": "function_call_output", "call_id": calls[0]["call_id"], "output": text}
    return {"previous_response_id": paused[-1]["id"], "input": [answer]}
