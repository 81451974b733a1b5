"""The server fails only when it is given a reason to."""

from . import check

_EXPECTED = ("BankAway", "StoreUnavailable")


@check
def nothing_breaks_inside_the_server(facts):
    for number, (message, error) in enumerate(facts.history.errors):
        if number >= facts.history.errors_before_expiry and "max_turn_seconds" in str(error):
            continue  # an event had just woken its turn when months passed
        if type(error).__name__ not in _EXPECTED and not facts.is_cut_short(message, error):
            yield f"{message} {error!r}" if error else message
    for exchange in facts.exchanges:
        jammed = exchange.code == "workflow_changed" and not _branches_off_erased(facts, exchange)
        if jammed or exchange.status == 500:
            yield f"{exchange.method} {exchange.path} got {exchange.code}."


def _branches_off_erased(facts, exchange):
    """Erasing an item may spoil a pause that its conversation had already gone on from."""
    if not exchange.is_turn or "conversation" in exchange.body:
        return False
    earlier = [e for e in facts.turns if e.chat == exchange.chat and e.began < exchange.ended]
    return (
        exchange.purpose != "empty_inboxes"
        and sum(not e.refused for e in earlier) > 1
        and any(deletion.chat == exchange.chat for deletion, _ in facts.deleted_items)
    )


@check
def without_faults_every_request_is_served(facts):
    for exchange in facts.exchanges if not facts.history.faults else ():
        if exchange.status in (None, 503):
            yield f"{exchange.method} {exchange.path} got {exchange.code or 'no reply'}."
