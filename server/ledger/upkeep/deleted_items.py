"""Erasing the text of a deleted item.

An item is hidden from the moment that it is deleted. But a turn that was open by then may have to
read it again in a replay, so the text is erased only once no such turn is left on any branch. Then
one write empties it wherever the server has put it:

- its response's input or output, that response's piece of the transcript, and its event log;
- the steering queue that it came from, and the reason that an approver sent with it;
- the later responses that repeated it to the chat;
- the content and the errors' texts in their traces, where a prompt or a message would repeat it;
- exact copies in the journals and requests of pauses that have since been continued.

What a workflow has made of it, and whatever is in `ctx.state`, stays.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from rejoinder.engine import CheckpointUnreadable, Text, ToolResult
from rejoinder.engine.host import (
    Record,
    dump_message,
    dumps,
    emptied,
    load_message,
    loads,
    replays,
    rows_of,
    turn_values,
)

from ...stores import Expect, Key, Store, Write
from ..checkpoints import Checkpoints, own_piece
from ..format import fields, traces
from ..format.items import (
    REQUEST_INFO,
    Json,
    OutputItem,
    from_listed,
    listed_input,
    without_content,
)
from ..format.records import APPROVERS_REASON, DeletedItem, Deletions, Response
from ..format.sealing import seal, unseal_as
from ..reader import Ledger, Outdated
from ..survey import Survey, survey


class Erased(Enum):
    ALL = auto()
    NOT_YET = auto()
    """A turn is running, or a write came in between. Try again soon."""
    UNTIL_RESUMED = auto()
    """A paused or broken turn needs an item. Try again when a turn has ended."""


async def erase_items(store: Store, key: Key, deletions: Deletions) -> Erased:
    """Erase those of a conversation's deleted items that no turn needs any more."""
    found = await survey(store, key)
    if found.unreadable:
        raise CheckpointUnreadable("A response that may hold a deleted item cannot be read.")
    erasure, outcome, items = _Erasure(store, key, found), Erased.ALL, list(deletions.items)
    for number, item in enumerate(items):
        if not item.erased:
            try:
                kept = await erasure.add(item, number)
            except Outdated:
                return Erased.NOT_YET
            if kept is Erased.ALL:
                items[number] = replace(item, erased=True)
            elif outcome is not Erased.NOT_YET:
                outcome = kept
    if items != deletions.items and not await erasure.apply(deletions, items):
        return Erased.NOT_YET
    return outcome


class _Erasure:
    """Gathers the changes for several items into one write."""

    def __init__(self, store: Store, key: Key, found: Survey) -> None:
        self._store, self._key, self._found = store, key, found
        self._checkpoints = Checkpoints(store)
        self._read: dict[str, Any] = {}
        """The fields other than responses that have been read, as they are to become."""
        self._changed: set[str] = set()
        self._responses: dict[str, Response] = {}
        self._logs: set[str] = set()

    async def add(self, item: DeletedItem, number: int) -> Erased:
        if (home := self._found.responses.get(item.response)) is None:
            return Erased.ALL  # its response has been deleted since, with all that was built on it
        ledger = Ledger(self._store)
        family = [
            each for each in self._found.responses.values() if await ledger.descends(each, home)
        ]
        if any(response.running for response in family):
            return Erased.NOT_YET
        texts = await self._texts(home, item)
        continued = {response.parent for response in family if response.in_conversation}
        for response in family:
            own = response.id.own
            if response.in_conversation:  # it goes on from its own end, whatever branches there are
                is_last = own not in continued
            else:
                is_last = fields.SUCCESSOR + own not in self._found.names
            if is_last and await self._needs(response, item, number, texts):
                return Erased.UNTIL_RESUMED
        await self._empty_at_home(home, item)
        for response in family:
            await self._empty_copies(response, texts)
        return Erased.ALL

    async def apply(self, deletions: Deletions, items: list[DeletedItem]) -> bool:
        assert deletions.stored is not None
        expect: dict[str, bytes | Expect] = {fields.DELETIONS: deletions.stored}
        put = {fields.DELETIONS: replace(deletions, items=items).dump()}
        for name in self._changed:
            expect[name], put[name] = Expect.PRESENT, seal(self._read[name])
        for own, response in self._responses.items():
            name = fields.RESPONSE + own
            expect[name], put[name] = self._found.stored[own], response.dump()
        # The logs go first: once the write is made, nothing says that they are still to be erased.
        await self._store.erase(self._key, sorted(self._logs), record=False)
        return await self._store.write(self._key, Write(expect, put, proof=fields.DELETIONS))

    async def _needs(
        self, response: Response, item: DeletedItem, number: int, texts: set[str]
    ) -> bool:
        """Whether an open turn of this response could read the item, or has a copy of its text."""
        if response.lost or not response.can_go_on:
            return False
        checkpoint = await self._checkpoints.load(response)
        if item.position is not None and replays(checkpoint, item.position, number):
            return True
        rows = rows_of(checkpoint)
        return _blank_rows(rows, texts) != rows

    async def _texts(self, home: Response, item: DeletedItem) -> set[str]:
        """The item's text, whole and in its parts."""
        inputs = await self._field(fields.INPUT + home.id.own, list) or ()
        listed = [listed_input(each, home.id, n) for n, each in enumerate(inputs)]
        found = next(
            (each for each in listed + home.listed_output() if each["id"] == item.id), None
        )
        message = found and from_listed(found).message
        if not message:
            return set()
        parts = [part.text for part in message.content if isinstance(part, Text)]
        results = [part.output for part in message.content if isinstance(part, ToolResult)]
        is_answer = item.position is None  # the output of a client's tool is in the transcript
        parsed = [text for result in results if is_answer for text in _texts_in_answer(result)]
        return {message.text, *parts, *results, *parsed} - {""}

    async def _empty_at_home(self, home: Response, item: DeletedItem) -> None:
        own = home.id.own
        inputs: list[Json] = await self._field(fields.INPUT + own, list) or []
        for index, each in enumerate(inputs):
            if listed_input(each, home.id, index)["id"] == item.id:
                inputs[index] = without_content(each)
                self._changed.add(fields.INPUT + own)
                await self._unqueue(home, each)
                if home.options.pop(APPROVERS_REASON, None):
                    self._responses[own] = home
        for index, each in enumerate(home.listed_output()):
            if each["id"] == item.id:
                self._set_output(home, index, without_content(home.output[index]))
        if item.position is not None:
            name = fields.MESSAGES + own_piece(home)
            piece = await self._piece(home, name, list)
            index = item.position - (home.length - len(piece))
            piece[index] = dump_message(emptied(load_message(piece[index])))
            self._changed.add(name)

    async def _unqueue(self, home: Response, item: Json) -> None:
        """A message that was sent while the parent ran is still in that response's queue."""
        name = f"{fields.STEERING}{home.parent}"
        for entry in await self._field(name, list) or ():
            if item in entry["items"]:
                entry["items"].remove(item)
                self._changed.add(name)
                return

    async def _empty_copies(self, response: Response, texts: set[str]) -> None:
        for index, item in enumerate(response.output):
            if index < response.repeated and item.get("text") in texts:
                self._set_output(response, index, without_content(item))
            elif item.get("name") == REQUEST_INFO:
                arguments = loads(item["arguments"].encode())
                if (blank := _blank(arguments, texts)) != arguments:
                    self._set_output(response, index, item | {"arguments": dumps(blank).decode()})
        waiting = [
            replace(each, prompt=_blank(each.prompt, texts), request=_blank(each.request, texts))
            for each in response.waiting
        ]
        journal = response.journal and _blank_rows(response.journal, texts)
        if (waiting, journal) != (response.waiting, response.journal):
            response.waiting, response.journal = waiting, journal
            self._responses[response.id.own] = response
        trace = await self._field(name := fields.TRACE + response.id.own, list)
        if trace and (bare := traces.without_words(trace)) != trace:
            self._read[name] = bare
            self._changed.add(name)
        if response.chain is not None:
            name = fields.JOURNAL + own_piece(response)
            rows = await self._piece(response, name, dict)
            if (blank := _blank_rows(rows, texts)) != rows:
                self._read[name] = blank
                self._changed.add(name)

    def _set_output(self, response: Response, index: int, item: OutputItem) -> None:
        response.output[index] = item
        self._responses[response.id.own] = response
        self._logs.add(response.id.own)

    async def _piece(self, response: Response, name: str, kind: type[Any]) -> Any:
        """A part of a checkpoint. Its response may have been deleted since the survey."""
        if (piece := await self._field(name, kind)) is None:
            raise await Ledger(self._store).missing(response, "One of its pieces is missing.")
        return piece

    async def _field(self, name: str, kind: type[Any]) -> Any:
        if name not in self._read:
            [data] = await self._store.read(self._key, [name])
            self._read[name] = data and unseal_as(kind, data)
        return self._read[name]


def _texts_in_answer(output: str) -> Iterator[str]:
    """A journal has an answer as it was parsed: trimmed, or as the fields of an object."""
    yield output.strip()
    try:
        values = [json.loads(output)]
    except (ValueError, RecursionError):
        return
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value


def _blank_rows(rows: Mapping[str, Record | None], texts: Collection[str]) -> dict[str, Any]:
    """A journal, or changes to one, with the copies of these texts in its turns' values emptied."""
    return {
        address: row and row | {n: _blank(row[n], texts) for n in turn_values(row) if n in row}
        for address, row in rows.items()
    }


_TAGS = frozenset({"$", "type", "role", "kind"})
"""Keys whose values say what a stored value is. They are no copies, whatever an item said."""


def _blank(value: Any, texts: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: each if key in _TAGS else _blank(each, texts) for key, each in value.items()}
    if isinstance(value, list):
        return [_blank(each, texts) for each in value]
    return "" if isinstance(value, str) and value in texts else value
