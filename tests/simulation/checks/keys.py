"""An `Idempotency-Key` names one request and one response. Deleting that response frees it."""

from collections import defaultdict

from ..history import words_of
from . import check


def _by_key(facts):
    groups = defaultdict(list)
    for exchange in facts.turns:
        if exchange.key is not None:
            groups[exchange.who, exchange.key].append(exchange)
    return groups.items()


def _request(exchange):
    return {k: v for k, v in exchange.body.items() if k not in ("stream", "background")}


@check
def a_key_names_one_response(facts):
    for (who, key), exchanges in _by_key(facts):
        served = [e for e in exchanges if e.response is not None]
        if any(facts.may_be_deleted(e.response["id"]) for e in served):
            continue
        if len(ids := {e.response["id"] for e in served}) > 1:
            yield f"{key} of {who} got {' and '.join(sorted(ids))}."
        elif any(_request(e) != _request(served[0]) for e in served):
            yield f"{key} of {who} was accepted for two different requests."


@check
def a_key_is_refused_only_if_it_was_used(facts):
    """A request that was refused does not use up its key."""
    for (who, key), exchanges in _by_key(facts):
        for exchange in exchanges:
            if exchange.code != "idempotency_key_reused" or facts.deletions:
                continue
            others = [e for e in exchanges if _request(e) != _request(exchange)]
            # After a fault, a refused request may not have been able to free it.
            faults = facts.history.faults
            if not any(faults or not e.refused or e.ended > exchange.began for e in others):
                yield f"{key} of {who} was refused, though no other request had used it."


@check
def a_keyed_message_begins_one_turn(facts):
    """This sees a second turn even if no client got its reply."""
    for listing in facts.of("read_back"):
        if "/items" not in listing.path or not listing.ok or facts.deletions:
            continue
        listed = [words_of(item) for item in listing.reply["data"] if item.get("role") == "user"]
        for text in dict.fromkeys(text for text in listed if "#" in text):
            senders = [e for e in facts.turns if text in str(e.new) and not e.refused]
            if listed.count(text) > len({e.key or id(e) for e in senders}):
                yield f"{text!r} is in its conversation {listed.count(text)} times."
