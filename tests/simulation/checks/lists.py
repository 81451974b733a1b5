"""The lists agree with the records, read here as docs/reference/storage.md describes them."""

from ..history import stored_value
from . import check


def _records(store, tenant):
    """Each open conversation of a tenant: its name, its `c`, its responses and their successors."""
    for key, fields in store.records.items():
        owner, _, name = key.partition(":")
        if owner == tenant and not ("h" in fields and stored_value(fields["h"]).get("closing")):
            responses, successors = (
                {n[2:]: stored_value(v) for n, v in fields.items() if n.startswith(prefix)}
                for prefix in ("r:", "n:")
            )
            yield name, fields.get("c") and stored_value(fields["c"]), responses, successors


def _chats(store, who):
    for name, conversation, responses, _ in _records(store, who.tenant):
        kept = [r for r in responses.values() if not r.get("deleted") or r.get("in_conversation")]
        if any(each.get("owner") == who.user for each in (*kept, conversation or {})):
            yield f"conv_{name}", True


def _runs(store, who):
    """Whether a failure that later turns have carried is still open, only its resuming shows."""
    for name, _, responses, successors in _records(store, who.tenant):
        for own, response in responses.items():
            failed, successor = response["status"] == "failed", successors.get(own)
            if response.get("deleted") or not (failed or response.get("waiting")):
                continue
            if successor is None:
                yield f"resp_{name}{own}", True
            elif failed and responses.get(successor["id"], {}).get("carries"):
                yield f"resp_{name}{own}", False


def _decisions(store, who):
    for _, _, responses, successors in _records(store, who.tenant):
        for own, successor in successors.items():
            made = responses.get(successor["id"], {"deleted": True})
            if made.get("by") == [who.user] and not made.get("deleted") and own in responses:
                pending = {request["id"] for request in responses[own].get("waiting", ())}
                for call_id in pending.intersection(successor.get("settles", ())):
                    if successor.get("unanswered", {}).get(call_id) != "timed_out":
                        yield call_id, True


_EXPECTED = {"/conversations": _chats, "/responses": _runs, "/requests": _decisions}


@check
def the_lists_agree_with_the_records(facts):
    store = facts.history.snapshots.get("read_lists")
    for listing in facts.of("read_lists") if store else ():
        expected = dict(_EXPECTED[listing.path.partition("?")[0]](store, listing.who))
        listed = [entry["id"] for entry in listing.reply["data"]] if listing.ok else []
        for id in {id for id, must in expected.items() if must}.difference(listed):
            yield f"{id} is stored, but {listing.path} does not have it for {listing.who}."
        for id in (id for id in listed if id not in expected or listed.count(id) > 1):
            yield f"{listing.path} has {id} for {listing.who}, which the records do not bear out."


@check
def what_is_listed_as_failed_can_be_resumed(facts):
    for exchange in facts.of("resume_the_listed"):
        if exchange.code == "response_in_progress":
            continue  # A timer or an event has just woken another turn of its chat.
        if not exchange.ok and not facts.deleted_from(exchange.path.rpartition("/resume")[0][11:]):
            yield f"{exchange.path} is for a listed failure, but gets {exchange.code}."
