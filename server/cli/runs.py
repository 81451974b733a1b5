"""`rejoinder runs` and `rejoinder resume`: an operator's client of a running server."""

from __future__ import annotations

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any

import httpx

from ..ledger.format import ids
from .mistakes import Mistake
from .progress import work_through
from .remote import Refused, body_of, client_options, unreachable
from .report import Report

Json = dict[str, Any]

_AT_ONCE = 8
_TRIES = 5
_LONGEST_WAIT = 60
_BUSY = ("response_in_progress", "conversation_locked")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def cutoff(since: str | None) -> float:
    """The time that `--since` stands for."""
    if since is None:
        return 0
    if not (match := re.fullmatch(r"([0-9]{1,9}) ?([smhd])", since.strip().lower())):
        raise Mistake(f"--since takes a span such as 90m, 12h or 7d, not {since!r}.")
    return time.time() - int(match[1]) * _SECONDS[match[2]]


def response_id(given: str) -> ids.Id:
    if (id := ids.of_response(given.strip())) is None:
        raise Mistake(f"{given!r} is not a whole response id: resp_ and 48 hex digits.")
    return id


class Operator:
    def __init__(self, url: str | None, api_key: str | None) -> None:
        self._options = client_options(url, api_key)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        # A resumed turn may take as long as any turn, and the server ends it at its limit.
        timeout = httpx.Timeout(10, read=None)
        async with httpx.AsyncClient(**self._options, timeout=timeout) as self._http:
            try:
                yield
            except httpx.HTTPError as error:
                raise unreachable(self._options["base_url"], error) from None

    async def _call(self, method: str, path: str, **query: str | int) -> Json:
        """All that is sent here is safe to repeat, so a refusal that may pass is waited out."""
        for _ in range(_TRIES):
            reply = await self._http.request(method, path, params=query)
            wait = reply.headers.get("retry-after", "")
            if not wait.isdecimal() or int(wait) > _LONGEST_WAIT:
                break
            await asyncio.sleep(int(wait))
        return body_of(reply)

    async def _listed(self, since: float, filters: dict[str, str | None]) -> list[Json]:
        query = {name: value for name, value in filters.items() if value is not None}
        found: dict[str, Json] = {}
        while True:
            page = await self._call("GET", "responses", limit=100, **query)
            recent = [entry for entry in page["data"] if entry["updated_at"] >= int(since)]
            found |= {entry["id"]: entry for entry in recent}
            if not page["has_more"] or len(recent) < len(page["data"]):
                return list(found.values())
            query["after"] = page["last_id"]

    async def runs(self, since: float, **filters: str | None) -> Report:
        async with self._connected():
            entries = await self._listed(since, filters)
        rows = [("RESPONSE", "STATUS", "SINCE (UTC)", "AGENT", "USER"), *map(_row, entries)]
        return Report(entries, _table(rows) if entries else ["There are none."])

    async def cause(self, id: str) -> Report:
        async with self._connected():
            events = (await self._call("GET", f"responses/{id}/trace"))["data"]
        failed = [event for event in events if "error" in event]
        lines = [
            line
            for event in failed
            for line in _explained(event, with_traceback=event is failed[0])
        ]
        return Report(failed, lines or [f"The trace of {id} has no error."])

    async def resume(self, chosen: Sequence[str]) -> Report:
        async with self._connected():
            return await self._resume(chosen)

    async def resume_all(self, since: float, repeatable: bool, **filters: str | None) -> Report:
        async with self._connected():
            listed = await self._listed(since, filters | {"status": "failed"})
            chosen = [entry["id"] for entry in listed if repeatable or not entry.get("repeatable")]
            report = await self._resume(chosen[::-1])
        if left := len(listed) - len(chosen):
            report.lines.append(
                f"Left out {left:,} that their clients may have sent again by themselves. "
                "Add --repeatable to resume those too."
            )
        return report

    async def _resume(self, chosen: Sequence[str]) -> Report:
        results: dict[str, Json] = {id: {"id": id} for id in chosen}
        # A conversation runs one turn at a time, so its failures are resumed one after another.
        turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

        async def resume(id: str) -> None:
            try:
                async with turns[response_id(id).conversation]:
                    made = await self._resume_when_free(id)
            except Refused as refusal:
                if refusal.code == "invalid_api_key":
                    raise
                results[id] |= {"status": "refused", "error": str(refusal)}
            else:
                results[id] |= {"status": made["status"], "next_response_id": made["id"]}

        await work_through(list(results), resume, "Resuming", at_once=_AT_ONCE)
        unfinished = [r for r in results.values() if r["status"] not in ("completed", "incomplete")]
        lines = [
            f"{r['id']}: " + (r.get("error") or f"{r['status']} again, as {r['next_response_id']}")
            for r in unfinished
        ]
        lines.append(f"Resumed {len(results) - len(unfinished):,} of {len(results):,}.")
        return Report(list(results.values()), lines, whole=not unfinished)

    async def _resume_when_free(self, id: str) -> Json:
        """The chat's own user, or another operator, may have a turn running there just now."""
        give_up = time.monotonic() + _LONGEST_WAIT
        while True:
            try:
                return await self._call("POST", f"responses/{id}/resume")
            except Refused as refusal:
                if refusal.code not in _BUSY or time.monotonic() > give_up:
                    raise
            await asyncio.sleep(1)


def _row(entry: Json) -> tuple[str, ...]:
    since = f"{datetime.fromtimestamp(entry['updated_at'], UTC):%Y-%m-%d %H:%M:%S}"
    user = entry.get("unreadable") or entry["user"] or "-"
    return entry["id"], entry["listed_as"], since, entry.get("agent", "?"), " ".join(user.split())


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _explained(event: Json, *, with_traceback: bool) -> Iterable[str]:
    error, what = event["error"], "The turn failed"
    if event["type"] == "step":
        attempts = f" after {event['attempts']} attempts" if event["attempts"] > 1 else ""
        what = f"The step {event['name']} of {event['path']} failed{attempts}"
    elif event["type"] == "call":
        what = f"The workflow {event['path']} failed"
    yield f"{what}: {error['type']}: {error['text']}".removesuffix(": ")
    if with_traceback and error["traceback"]:
        yield error["traceback"]
