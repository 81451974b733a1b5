"""An approval is spent once, by someone who meant to, and is then not lost."""

import re
from collections import defaultdict

from ..history import text_of
from . import check
from .facts import answers_in, numbers_in, record_of


@check
def a_request_has_one_outcome(facts):
    for asked in facts.asked.values():
        if len(outcomes := {effect.details["outcome"] for effect in asked.tries}) > 1:
            yield f"{asked.ticket} was acted on as {' and as '.join(sorted(outcomes))}."
        taken = {
            answers_in(e)[asked.call_id]
            for e in facts.turns
            if e.ok and asked.call_id in answers_in(e)
        }
        if len(taken) > 1:
            yield f"Both {' and '.join(sorted(taken))} were accepted for {asked.ticket}."


@check
def an_approval_is_spent_once(facts):
    """A step runs again only if its turn was interrupted, and only one result is ever shown."""
    shown = defaultdict(set)
    for response in facts.ended.values():
        for ticket, receipt in re.findall(r"\[(t\d+) has receipt (r\d+)\]", text_of(response)):
            shown[ticket].add(receipt)
    for ticket, receipts in shown.items():
        if len(receipts) > 1:
            yield f"{ticket} has the receipts {' and '.join(sorted(receipts))}."
    for asked in facts.asked.values():
        stopped = facts.cancelled_in(asked.call_id) or facts.deleted_from(asked.call_id)
        if len(asked.booked) > 1 + len(facts.history.faults) and not stopped:
            yield f"{asked.ticket} was booked {len(asked.booked)} times."


@check
def only_its_answerer_settles_a_request(facts):
    for asked in facts.asked.values():
        for effect in asked.tries[:1]:
            outcome = effect.details["outcome"]
            settlers = [e for e in facts.settlers(asked) if e.began < effect.at]
            if outcome == "withdrawn":
                settlers = [e for e in settlers if e.method == "DELETE"]
            else:
                settlers = [e for e in settlers if e.is_turn and e.who.role == (asked.to or "")]
            if outcome != "timed out" and not settlers:
                yield f"{asked.ticket} was settled as {outcome!r} by nobody who may do that."


@check
def a_message_answers_only_what_its_sender_was_shown(facts):
    for asked in facts.asked.values():
        if not (asked.takes_text and asked.tries):
            continue
        number = asked.tries[0].details["outcome"].rpartition(" ")[2]
        senders = [e for e in facts.turns if number in numbers_in(e) and not e.refused]
        if senders and not any(_may_have_seen(facts, sender, asked) for sender in senders):
            yield f"Message {number} was taken as the answer to {asked.ticket}, unseen."


def _may_have_seen(facts, sender, asked):
    """The server cannot know whether a reply arrived, so any that it sent the sender counts."""
    if asked.call_id in str(sender.body):
        return True
    ids = [sender.continues] if sender.continues else []
    if "conversation" in sender.body:
        for other in facts.exchanges:
            if other.who == sender.who and other.began < sender.ended and other is not sender:
                if other.is_turn and not other.refused and other.response is None:
                    return True
                if other.is_turn and other.response:
                    ids.append(other.response["id"])
        ids = [id for id in ids if not sender.response or id != sender.response["id"]]
    for id in ids:  # a broken response shows no request, so its sender still sees the one before
        if id in facts.ended and facts.ended[id]["status"] in ("failed", "cancelled"):
            ids += filter(None, [facts.ended[id]["previous_response_id"]])
    return any(id not in facts.ended or asked.call_id in str(facts.ended[id]) for id in ids)


def _approved(facts):
    """The addressed requests whose answer was accepted, in turns that nobody stopped."""
    for asked in facts.asked.values():
        call_id = asked.call_id
        if not asked.to or facts.cancelled_in(call_id) or facts.deleted_from(call_id):
            continue
        if _is_given_up_by_a_sibling(facts, asked):
            continue
        settlers = [e for e in facts.settlers(asked) if e.purpose != "empty_inboxes"]
        if any(e.ok and e.is_turn for e in settlers) and all(e.is_turn for e in settlers):
            yield asked


def _is_given_up_by_a_sibling(facts, asked):
    """Deleting a request that was already settled gives up the stalled turn that it belongs to."""
    siblings = {each.call_id: each for each in facts.asked.values() if each.number == asked.number}
    return any(
        deletion.ok and any(tried.at < deletion.began for tried in siblings[call_id].tries)
        for deletion, call_id in facts.attempts("DELETE", r"/requests/(\w+)")
        if call_id in siblings
    )


@check
def an_approved_payment_is_not_lost(facts):
    for asked in _approved(facts):
        if not asked.booked and "read_back" in facts.began:
            yield f"The answer to {asked.ticket} was accepted, and can no longer be acted on."


@check
def an_approvers_outcome_reaches_the_chat(facts):
    """Judged where the chat is one line, all of which its owner has seen."""
    said = "".join(map(text_of, facts.ended.values()))
    for news in facts.of("ask_for_news"):
        if not (news.is_turn and news.response):
            continue
        own = [e for e in facts.turns if e.who == news.who and e.chat == news.chat]
        if any(not e.refused and not e.response for e in own) or facts.deleted_items:
            continue
        line = _line_of(facts, news)
        for asked in _approved(facts):
            same = record_of(asked.call_id) == record_of(news.response["id"])
            waited = same and any(asked.call_id in str(response) for response in line)
            if waited and asked.booked and f"[{asked.ticket} has" not in said:
                yield f"The chat never heard the outcome of {asked.ticket}."


def _line_of(facts, news):
    """The responses that a request followed, as far as they are known."""
    if conversation := news.body.get("conversation"):
        made = [e for e in facts.turns if e.body.get("conversation") == conversation and e.response]
        return [facts.ended.get(e.response["id"]) for e in made]
    line, id = [], news.continues
    while id in facts.ended:
        line.append(facts.ended[id])
        id = line[-1]["previous_response_id"]
    return line
