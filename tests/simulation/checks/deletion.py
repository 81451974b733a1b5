"""Nothing deleted comes back, and in the end nothing is left."""

import re
import zlib

from ..history import words_of
from . import check
from .facts import greetings, numbers_in, record_of


@check
def what_is_deleted_stays_gone(facts):
    for deletion, id in facts.deletions:
        # All ids in a conversation have its digits.
        digits = id.partition("_")[2]
        for later in facts.exchanges if deletion.ok else ():
            if later.began < deletion.ended or not later.ok:
                continue
            named = [later.path, (later.response or {}).get("id", "")]
            if id.startswith("conv_") and later.path.startswith("/requests?"):
                named += [entry["call_id"] for entry in later.reply["data"]]
            elif "/items?" in later.path:
                named += [item["id"] for item in later.reply["data"]]
            if any(digits in name for name in named):
                yield f"{id} was deleted, and {later.method} {later.path} still finds it."


def _deleted_items(facts):
    return [(deletion, item) for deletion, item in facts.deleted_items if deletion.ok]


def _sent_once(facts, item):
    """The number of a customer's message, unless there may be other copies of it."""
    found = re.search(r"#\d+", words_of(item)) if item.get("role") == "user" else None
    senders = [e for e in facts.turns if found and found[0] in numbers_in(e) and not e.refused]
    return found[0] if len(senders) == 1 else None


@check
def a_deleted_item_is_neither_listed_nor_heard(facts):
    for deletion, item in _deleted_items(facts):
        number = _sent_once(facts, item)
        for later in facts.exchanges:
            if later.began < deletion.ended or not later.ok:
                continue
            if "/items?" in later.path and any(i["id"] == item["id"] for i in later.reply["data"]):
                yield f"{item['id']} was deleted, and is listed again."
            response = later.response and facts.ended.get(later.response["id"])
            for greeting in greetings(response) if response and later.is_turn else ():
                senders = [e for e in facts.turns if greeting.number in numbers_in(e)]
                if number in greeting.heard and all(e.began > deletion.ended for e in senders):
                    yield f"{number} was deleted, and the turn of {greeting.number} heard it."


def _plain(value):
    return zlib.decompress(value[4:]) if value.startswith(b"RZ1:") else value


@check
def what_is_deleted_leaves_the_store(facts):
    """An item may stay while a turn that waits or is broken may have to replay it."""
    if (store := facts.history.snapshots.get("read_back")) is None:
        return
    for deletion, id in facts.deletions:
        kinds = {"record": store.records, "log": store.logs} if id.startswith("conv_") else {}
        for kind, names in kinds.items():
            if deletion.ok and any(record_of(id) in name for name in names):
                yield f"{id} was deleted, and a {kind} of it is still stored."
        if deletion.ok and not kinds and any(name.endswith(id[-24:]) for name in store.logs):
            yield f"{id} was deleted, and its log is still stored."
    for _, item in _deleted_items(facts):
        if (number := _sent_once(facts, item)) and _all_turns_finished(facts):
            word = f"secret{number[1:]}.".encode()
            for name, record in store.records.items():
                if fields := [field for field, value in record.items() if word in _plain(value)]:
                    yield f"{number} was deleted, and its text is still in {fields} of {name}."


def _all_turns_finished(facts):
    broken = any(response["status"] != "completed" for response in facts.ended.values())
    unseen = any(not e.refused and not e.response for e in facts.turns)
    failed = any(effect.kind == "failed" for effect in facts.history.effects)
    repeatable = any("choose" in str(e.new) for e in facts.turns)
    emptied = "empty_inboxes" in facts.began and not facts.deletions
    return emptied and not (broken or unseen or failed or repeatable)


@check
def no_key_is_left_over(facts):
    if store := facts.history.snapshots.get("expire"):
        for name in [*store.records, *store.logs]:
            yield f"{name} never expires."
        for index, members in store.indexes.items():
            if kept := [id for id in members if not _was_killed_unlisting(facts, index, id)]:
                yield f"The index {index} keeps {kept} for ever."


def _was_killed_unlisting(facts, index, id):
    """An id may then stay in a list's index until a reader meets it, as storage.md says."""
    kills = [fault.at for fault in facts.history.faults if "is killed" in fault.text]
    return index.partition("/")[0] in ("chats", "running", "waiting", "failed", "settled") and any(
        record_of(deleted) == record_of(id) and deletion.began <= at and deletion.status is None
        for deletion, deleted in facts.deletions
        for at in kills
    )
