"""What a client that resends only text may, and may not, bring about."""

from . import check
from .facts import answers_in, record_of


def _details(facts, kind):
    return [e.details for e in facts.history.effects if e.kind == f"window {kind}"]


def _may_answer(exchange, call_id, answer):
    """By a message under a reply that shows the request, or, as the closing does, by its id."""
    if exchange.path != "/chat/completions":
        return call_id in answers_in(exchange)
    *history, message = exchange.body["messages"]
    return message["content"] == answer and call_id in str(history)


@check
def a_resent_history_answers_only_what_it_shows(facts):
    asked = {each["number"]: each for each in _details(facts, "asked")}
    for answered in _details(facts, "answered"):
        request, answer = asked[answered["number"]], answered["answer"]
        own = (e for e in facts.exchanges if str(e.who) == request["who"] and not e.refused)
        if not any(_may_answer(exchange, request["call_id"], answer) for exchange in own):
            yield f"{answer!r} answered {request['call_id']}, which its sender was not shown."


@check
def a_resent_history_joins_nobody_elses_run(facts):
    """All responses of one run have ids that begin alike."""
    first = {}
    for exchange in facts.exchanges:
        if exchange.path == "/chat/completions" and exchange.ok:
            parts = [exchange.reply] if exchange.reply else exchange.events
            for run in {record_of(part["id"]) for part in parts if "id" in part}:
                if first.setdefault(run, exchange.who) != exchange.who:
                    yield f"{exchange.who} took a turn in a run of {first[run]}."
