"""What happened, as plain data: all that the checks are given. Times are virtual seconds."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

EPOCH = 1_800_000_000


class Person(NamedTuple):
    tenant: str
    user: str
    role: str = ""

    def __str__(self):
        return f"{self.user}@{self.tenant}"

    @property
    def entry(self):
        return "/".join(filter(None, self))

    @property
    def key(self):
        return f"key-of-{self.user}-at-{self.tenant}"


# The tenants have users of the same names, so that a key that leaves out the tenant collides.
CUSTOMERS = [Person("shop", "ann"), Person("mill", "ann"), Person("shop", "bob")]
MANAGERS = [Person(t, user, "manager") for t in ("shop", "mill") for user in ("max", "meg")]
OPERATORS = [Person(tenant, "olga", "operator") for tenant in ("shop", "mill")]
BANKS = [Person(tenant, "bank", "events") for tenant in ("shop", "mill")]
PEOPLE = CUSTOMERS + MANAGERS + OPERATORS + BANKS

LAST_FIRING = 1.5
"""A schedule fires every half second until this time."""


def bank_of(person):
    return next(bank for bank in BANKS if bank.tenant == person.tenant)


def operator_of(person):
    return next(operator for operator in OPERATORS if operator.tenant == person.tenant)


def managers_of(person):
    return [manager for manager in MANAGERS if manager.tenant == person.tenant]


@dataclass(slots=True, eq=False)
class Exchange:
    """One HTTP request, with as much of its reply as the client got."""

    who: Person
    method: str
    path: str
    body: dict | None = None
    key: str | None = None
    name: str | None = field(default=None, kw_only=True)
    """Its `X-Rejoinder-Chat`."""

    # What the client meant by it.
    chat: int | None = None
    purpose: str = ""
    """The act, or the part of the closing, that sent it."""
    new: list[dict] = field(default_factory=list)
    """The input items that are not resent history."""
    continues: str | None = None
    """The id of the response that it is meant to continue."""

    replica: str = ""
    began: float = 0
    ended: float = 0
    status: int | None = None
    """None if no reply came."""
    status_sent: int | None = field(default=None, kw_only=True)
    """What the server answered, whether or not that arrived."""
    reply: Any = None
    events: list[dict] = field(default_factory=list)
    response: dict | None = None
    """The last response object in the reply or the stream."""

    @property
    def ok(self):
        return self.status == 200

    @property
    def code(self):
        return self.reply["error"]["code"] if self.status not in (None, 200) else None

    @property
    def refused(self):
        """It is certain to have changed nothing. A 404 can be of a turn that was deleted."""
        if self.status == 404:
            return not (self.is_turn or "was deleted" in self.reply["error"]["message"])
        return self.status in (400, 403, 409)

    @property
    def is_turn(self):
        return self.method == "POST" and self.path == "/responses"


class Effect(NamedTuple):
    """What a workflow's step did to the world outside the server."""

    at: float
    kind: str
    ticket: str
    details: dict


class Note(NamedTuple):
    at: float
    text: str


class Snapshot(NamedTuple):
    """The store's contents, each under a name that has its key in it."""

    at: float
    records: dict[str, dict[str, bytes]]
    logs: dict[str, list[bytes]]
    indexes: dict[str, list[str]]


@dataclass
class History:
    owners: list[Person]
    """Whose each chat is."""
    has_services: bool = False
    """Its replicas have a schedule, and send webhooks."""
    exchanges: list[Exchange] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    faults: list[Note] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    """Where each part of the closing began."""
    errors: list[tuple[str, BaseException | None]] = field(default_factory=list)
    """What the server logged as an error."""
    errors_before_expiry: int = 0
    """How many of those came before the closing's last leaps of the clock."""
    snapshots: dict[str, Snapshot] = field(default_factory=dict)


def stored_value(data):
    """What a field holds, under any of the marks of docs/reference/storage.md."""
    _, deflated, rest = data[:8].partition(b"RZ1:")
    data = zlib.decompress(rest + data[8:]) if deflated else data
    return json.loads(data.partition(b"RJ1:")[2][9:])


def is_ended(response):
    return response["status"] not in ("queued", "in_progress")


def words_of(item):
    """The text of a message. Any other item has none."""
    return "".join(part["text"] for part in item["content"]) if item["type"] == "message" else ""


def text_of(response):
    return "".join(map(words_of, response["output"]))
