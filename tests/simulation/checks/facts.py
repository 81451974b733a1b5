"""What several checks need to know of a history, worked out once."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..history import is_ended, text_of


class Greeting(NamedTuple):
    """What a turn said that it could see, as it began."""

    number: str
    mark: str
    after: str
    heard: list[str]


@dataclass
class Asked:
    """A once-only request, as its workflow announced it."""

    ticket: str
    at: float
    call_id: str
    number: str
    to: str | None
    timeout: float | None
    takes_text: bool
    tries: list = field(default_factory=list)
    """The effects of acting on its outcome, failed ones included."""

    @property
    def booked(self):
        return [effect for effect in self.tries if effect.kind == "booked"]


def record_of(id):
    """The digits that all ids of one conversation share."""
    return id.partition("_")[2][:24]


def greetings(response):
    found = re.findall(r"\[(#\d+) is (\S+), after (\S+), hearing ([^\]]*)\]", text_of(response))
    return [Greeting(number, mark, after, heard.split()) for number, mark, after, heard in found]


def words_in(exchange):
    return [item["content"] for item in exchange.new if "role" in item]


def numbers_in(exchange):
    return re.findall(r"#\d+", " ".join(words_in(exchange)))


def answers_in(exchange):
    return {item["call_id"]: item["output"] for item in exchange.new if "call_id" in item}


class Facts:
    def __init__(self, history):
        self.history, self.exchanges = history, history.exchanges
        self.turns = [e for e in self.exchanges if e.is_turn and e.purpose != "stray"]
        """The requests for a turn."""
        self.began = {note.text: note.at for note in history.notes}
        """When each part of the closing began."""

    def of(self, purpose):
        return [exchange for exchange in self.exchanges if exchange.purpose == purpose]

    @cached_property
    def views(self):
        """The exchanges in which a response was seen, by its id and who saw it."""
        views = defaultdict(list)
        for exchange in self.exchanges:
            if exchange.response is not None:
                views[exchange.response["id"], exchange.who].append(exchange)
        return dict(views)

    @cached_property
    def ended(self):
        """Each response as a customer first saw it ended, by its id."""
        latest_first = sorted(self.exchanges, key=lambda exchange: -exchange.ended)
        seen = (e.response for e in latest_first if e.response and not e.who.role)
        return {response["id"]: response for response in seen if is_ended(response)}

    @cached_property
    def chat_of(self):
        """The chat in which each message was written, by its number."""
        return {number: e.chat for e in self.turns for number in numbers_in(e)}

    def owner_of(self, asked):
        return self.history.owners[self.chat_of[asked.number]]

    @cached_property
    def asked(self):
        """By ticket."""
        asked = {}
        for effect in self.history.effects:
            if effect.kind == "asked":
                asked.setdefault(effect.ticket, Asked(effect.ticket, effect.at, **effect.details))
            elif effect.ticket in asked:
                asked[effect.ticket].tries.append(effect)
        return asked

    def attempts(self, method, pattern):
        """The exchanges that may have had an effect, each with the ids in its path."""
        for exchange in self.exchanges:
            match = exchange.method == method and re.fullmatch(pattern, exchange.path)
            if match and not exchange.refused:
                yield exchange, *match.groups()

    @cached_property
    def deletions(self):
        """Of responses and conversations, each with its id."""
        return list(self.attempts("DELETE", r"/(?:responses|conversations)/(\w+)"))

    @cached_property
    def deleted_items(self):
        """Each attempt to delete an item, with the item as it had been listed."""
        listings = (e for e in reversed(self.exchanges) if "/items?" in e.path and e.ok)
        items = {item["id"]: item for listing in listings for item in listing.reply["data"]}
        attempts = self.attempts("DELETE", r"/conversations/\w+/items/(\w+)")
        return [(deletion, items[id]) for deletion, id in attempts]

    def may_be_deleted(self, id):
        """Whether anyone tried to delete this response, or its whole conversation."""
        return any(gone in (id, f"conv_{record_of(id)}") for _, gone in self.deletions)

    def deleted_from(self, id):
        """Whether anyone tried to delete this id's conversation, or any response in it."""
        return any(record_of(gone) == record_of(id) for _, gone in self.deletions)

    def cancelled_in(self, id):
        """Whether a cancel may have stopped any turn in this id's conversation."""
        return any(
            record_of(target) == record_of(id) and (e.response or {}).get("status") != "completed"
            for e, target in self.attempts("POST", r"/responses/(\w+)/cancel")
        )

    def is_cut_short(self, message, error):
        """Whether a logged error is of a turn that the faults took past one of its limits."""
        limits = ("max_attempts", "max_turn_seconds")
        return bool(self.history.faults) and any(name in f"{message} {error}" for name in limits)

    def settlers(self, asked):
        """The exchanges that may have answered or withdrawn a request."""
        for exchange in self.turns:
            over = exchange.response is not None and is_ended(exchange.response)
            if exchange.refused or (over and exchange.ended < asked.at):
                continue
            words = words_in(exchange) if exchange.chat == self.chat_of[asked.number] else []
            fits = not asked.to and any(asked.takes_text or w in ("yes", "no") for w in words)
            if fits or any(item.get("call_id") == asked.call_id for item in exchange.new):
                yield exchange
        withdrawals = self.attempts("DELETE", r"/requests/(\w+)")
        yield from (exchange for exchange, call_id in withdrawals if call_id == asked.call_id)
