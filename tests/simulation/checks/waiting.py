"""Whatever waits can be found, answered and withdrawn, and every deadline fires."""

from ..history import managers_of, text_of
from . import check
from .facts import answers_in


def _left_waiting(facts, until):
    """The requests that a client saw pending, and that nobody can have settled by this time."""
    if any(facts.is_cut_short(*logged) for logged in facts.history.errors):
        return  # that may be the turn that asked, or the one that its deadline began
    completed = [r for r in facts.ended.values() if r["status"] == "completed"]
    for asked in facts.asked.values():
        if asked.at >= until or facts.deleted_from(asked.call_id) or _touched(facts, asked, until):
            continue
        if not any(asked.call_id in str(response["output"]) for response in completed):
            continue
        # While one branch of a turn is broken, the requests of the others are not pending.
        beside = [a for a in facts.asked.values() if a.number == asked.number and a is not asked]
        if all(
            any(f"[{other.ticket} has" in text_of(response) for response in completed)
            and other.booked[0].at < until
            for other in beside
            if other.tries or _touched(facts, other, until)
        ):
            yield asked


def _touched(facts, asked, until):
    return any(exchange.began < until for exchange in facts.settlers(asked))


def _listed(exchange):
    return [entry["call_id"] for entry in exchange.reply["data"]] if exchange.ok else []


@check
def what_waits_is_in_the_inbox(facts):
    for listing in facts.of("list_inboxes"):
        for asked in _left_waiting(facts, listing.ended):
            owner = facts.owner_of(asked)
            # Its time began before it was announced, and the clock may have jumped in between.
            sent = min(e.began for e in facts.turns if asked.number + " " in str(e.new))
            lapsed = asked.timeout and sent + asked.timeout <= listing.ended
            theirs = listing.who in (managers_of(owner) if asked.to else [owner])
            if theirs and not lapsed and asked.call_id not in _listed(listing):
                yield f"{asked.ticket} waits, but is not in the inbox of {listing.who}."


@check
def what_is_listed_can_be_answered_and_withdrawn(facts):
    """A request whose response was deleted need only be withdrawn."""
    for exchange in facts.of("empty_inboxes"):
        if exchange.method == "DELETE" and not exchange.ok:
            yield f"{exchange.path} is listed, but withdrawing it gets {exchange.code}."
        for call_id in answers_in(exchange):
            if not exchange.ok and not facts.deleted_from(call_id):
                yield f"{call_id} is listed, but answering it gets {exchange.code}."


@check
def what_is_settled_leaves_the_inbox(facts):
    listings = [e for e in facts.exchanges if e.path.startswith("/requests?limit")]
    for exchange in facts.exchanges:
        settled = [*answers_in(exchange)] if exchange.response else []
        if exchange.ok and exchange.method == "DELETE" and exchange.path.startswith("/requests/"):
            settled = [exchange.path.rpartition("/")[2]]
        for call_id in settled:
            if any(e.began > exchange.ended and call_id in _listed(e) for e in listings):
                yield f"{call_id} is still listed after it was settled."


@check
def every_deadline_fires(facts):
    """An addressed request with no timeout lapses before its conversation would expire."""
    if "expire" not in facts.history.snapshots:
        return
    for asked in _left_waiting(facts, facts.began["expire"]):
        if facts.cancelled_in(asked.call_id):
            continue
        fired = [effect.at for effect in asked.tries if effect.details["outcome"] == "timed out"]
        if asked.timeout and asked.at < facts.began["pass_deadlines"]:
            if not fired or fired[0] > facts.began["read_back"]:
                yield f"The deadline of {asked.ticket} passed, and nothing happened."
        elif asked.to and not fired:
            yield f"{asked.ticket} expired with its conversation, and never timed out."


@check
def no_deadline_fires_early(facts):
    for asked in facts.asked.values():
        for effect in asked.tries[:1]:
            if effect.details["outcome"] == "timed out":
                sent = min(e.began for e in facts.turns if asked.number + " " in str(e.new))
                due = sent + asked.timeout if asked.timeout else facts.began.get("expire")
                if due is None or effect.at < due:
                    yield f"{asked.ticket} timed out before its time."
