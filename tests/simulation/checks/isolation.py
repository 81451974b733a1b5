"""Nothing crosses from one tenant, user or chat to another."""

import re

import orjson

from . import check


@check
def another_persons_id_is_unknown(facts):
    for exchange in facts.of("stray"):
        if exchange.ok:
            yield f"{exchange.who} was let through to {exchange.method} {exchange.path}."
        owner = facts.history.owners[exchange.chat]
        if exchange.status in (403, 409) and exchange.who.tenant != owner.tenant:
            yield f"{exchange.who} can tell that an id of another tenant exists: {exchange.code}."


@check
def nobody_sees_anothers_words(facts):
    """An approver sees the tickets of their tenant, and no message at all."""
    for exchange in facts.exchanges:
        if not exchange.ok:
            continue
        who, seen = exchange.who, orjson.dumps([exchange.reply, exchange.events]).decode()
        for number in dict.fromkeys(re.findall(r"#\d+", seen)):
            if facts.history.owners[facts.chat_of[number]] != who:
                yield f"{who} was shown message {number}, which is someone else's."
        for asked in facts.asked.values():
            owner = facts.owner_of(asked)
            roles = (asked.to, "operator")  # an operator sees what each run waits for
            entitled = who == owner or (who.tenant == owner.tenant and who.role in roles)
            if not entitled and asked.call_id in seen:
                yield f"{who} was shown the request {asked.ticket}, which is not for them."
