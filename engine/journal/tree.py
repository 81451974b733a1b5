"""The journal: all state of a run, as one tree of records addressed by path.

Records are never changed in place, only replaced, so a checkpoint is a shallow copy of `rows` and a
commit is the few rows that were touched since the last one. docs/reference/checkpoint-format.md
lists them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

Record = dict[str, Any]
Changes = dict[str, Record | None]
"""New records by address; None for one that is gone."""

Outcome = Literal["answered", "timed_out", "withdrawn"]
"""How a wait ended."""

WAITS = ("ask", "timer", "event")

STATE = "$"
"""Starts the key of a `ctx.state` value, which lives beside the calls of its workflow."""
_NUMBER = re.compile(r"\d+")


class Entry:
    __slots__ = ("address", "children", "key", "parent", "record")

    def __init__(self, parent: Entry | None, key: str, record: Record) -> None:
        self.parent = parent
        self.key = key
        self.address: str = key if parent is None or not parent.key else f"{parent.address}/{key}"
        self.record = record
        self.children: dict[str, Entry] = {}


class Journal:
    def __init__(self, rows: Mapping[str, Record]) -> None:
        self.root = Entry(None, "", {})
        self.rows = dict(rows)
        # Whether each touched address had a row at the last drain. What comes and goes between two
        # commits leaves no trace, so pure code costs the store nothing.
        self._touched: dict[str, bool] = {}
        entries = {"": self.root}
        for address in sorted(rows):  # a parent sorts before its children
            above, _, key = address.rpartition("/")
            parent = entries[above]
            entries[address] = parent.children[key] = Entry(parent, key, rows[address])

    def add(self, parent: Entry, key: str, record: Record) -> Entry:
        """Make an entry, or replace the record of the one that has this key."""
        if parent is not self.root and self.rows.get(parent.address) is not parent.record:
            return Entry(parent, key, record)  # a step that lost a race has outlasted its call
        entry = parent.children.get(key)
        if entry is None:
            entry = parent.children[key] = Entry(parent, key, record)
        self._touched.setdefault(entry.address, entry.address in self.rows)
        self.rows[entry.address] = entry.record = record
        return entry

    def find(self, address: str) -> Entry | None:
        entry: Entry | None = self.root
        for key in address.split("/"):
            entry = entry and entry.children.get(key)
        return entry

    def put(self, entry: Entry, record: Record) -> None:
        """Replace the record of an entry, if it is still there."""
        if entry.parent is not None and entry.parent.children.get(entry.key) is entry:
            self.add(entry.parent, entry.key, record)

    def amend(self, entry: Entry, **fields: Any) -> None:
        """Change some fields of a record; None removes one."""
        record = entry.record | fields
        for name, value in fields.items():
            if value is None:
                del record[name]
        self.put(entry, record)

    def remove(self, entry: Entry) -> None:
        """Remove an entry with all that is below it, if it is still there."""
        if entry.parent is None or self.rows.get(entry.address) is not entry.record:
            return
        del entry.parent.children[entry.key]
        removed, rows, touched = [entry], self.rows, self._touched
        for below in removed:
            del rows[below.address]
            if not touched.setdefault(below.address, True):
                del touched[below.address]
            if below.children:
                removed += below.children.values()
                below.children.clear()  # with no cycle left, they are freed at once

    def clear(self, entry: Entry, *, keep_state: bool = False) -> None:
        for child in list(entry.children.values()):
            if not (keep_state and child.key.startswith(STATE)):
                self.remove(child)

    def release(self) -> None:
        """Take the tree apart, leaving its rows."""
        entries = [self.root]
        for entry in entries:
            if entry.children:
                entries += entry.children.values()
                entry.children.clear()

    @property
    def changed(self) -> bool:
        return bool(self._touched)

    def drain(self) -> Changes:
        touched, self._touched = self._touched, {}
        return {address: self.rows.get(address) for address in touched}


def apply_changes(rows: dict[str, Record], changes: Changes) -> None:
    for address, record in changes.items():
        if record is None:
            rows.pop(address, None)
        else:
            rows[address] = record


def state_key(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A key of ctx.state is text, not {type(name).__name__}.")
    return STATE + name.replace("%", "%25").replace("/", "%2F")


def is_open(record: Record) -> bool:
    """Whether this is a wait that has not ended."""
    return record["kind"] in WAITS and "outcome" not in record and "dropped" not in record


def turn_of(address: str) -> str:
    """The key of the turn that an address lies in."""
    return address.partition("/")[0]


def written_order(address: str) -> list[int]:
    """A sort key that puts calls in the order in which the code makes them."""
    return [int(digits) for digits in _NUMBER.findall(address)]
