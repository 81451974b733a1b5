"""No wake-up is lost, and none comes twice: of timers, events, votes, schedules and webhooks."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ..history import EPOCH, LAST_FIRING, is_ended, stored_value
from . import check
from .facts import answers_in, numbers_in, record_of


@dataclass
class Wait:
    ticket: str
    at: float
    number: str
    what: str
    seconds: float
    committed: bool = False
    """The step that drew its ticket was recorded. Another is drawn if a crash came first."""
    endings: list = field(default_factory=list)

    @property
    def outcome(self):
        return self.endings[0].details["outcome"] if self.endings else None


def _waits(facts):
    waits = {}
    for effect in facts.history.effects:
        if effect.kind == "began":
            waits[effect.ticket] = Wait(effect.ticket, effect.at, **effect.details)
        elif effect.kind == "waits":
            waits[effect.ticket].committed = True
        elif effect.kind == "woke":
            waits[effect.ticket].endings.append(effect)
    return [wait for wait in waits.values() if wait.committed]


def _posts(facts):
    return [exchange for exchange in facts.exchanges if exchange.path == "/events"]


def _may_be_stopped(facts, tenant):
    """Whether a turn of this tenant may have been ended before it could act on what woke it."""
    stops = [
        *facts.attempts("POST", r"/responses/\w+/cancel"),
        *facts.attempts("DELETE", r"/(?:responses|conversations)/\w+"),
        # The server cancels a turn whose client was told that it could not be stored.
        *((turn,) for turn in facts.turns if turn.status_sent == 503),
    ]
    return any(exchange.who.tenant == tenant for exchange, *_ in stops) or any(
        facts.is_cut_short(*logged) for logged in facts.history.errors
    )


@check
def a_wait_ends_in_one_way_and_once(facts):
    for wait in _waits(facts):
        if len(outcomes := {str(each.details["outcome"]) for each in wait.endings}) > 1:
            yield f"{wait.ticket} ended as {' and as '.join(sorted(outcomes))}."
        # One more for a step that fails at first.
        most = 1 + len(facts.history.faults) + (wait.what == "listen")
        if len(wait.endings) > most and not _may_be_stopped(facts, facts.owner_of(wait).tenant):
            yield f"{wait.ticket} woke {len(wait.endings)} times."
        if wait.outcome == "time" and wait.endings[0].at < wait.at + wait.seconds:
            yield f"{wait.ticket} woke before its time."


@check
def every_wait_ends(facts):
    for wait in _waits(facts) if "read_back" in facts.began else ():
        late = not wait.endings or wait.endings[0].at > facts.began["read_back"]
        if late and not _may_be_stopped(facts, facts.owner_of(wait).tenant):
            yield f"{wait.ticket} never woke."


@check
def an_event_is_given_only_to_those_that_waited_together(facts):
    takers, tenants = defaultdict(list), {e.body["data"]: e.who.tenant for e in _posts(facts)}
    for wait in _waits(facts):
        if isinstance(wait.outcome, int):
            takers[wait.outcome].append(wait)
            if tenants.get(wait.outcome) != facts.owner_of(wait).tenant:
                yield f"{wait.ticket} took event {wait.outcome}, which its tenant never posted."
    for event, waits in takers.items():
        first = min(wait.endings[0].at for wait in waits)
        for wait in (wait for wait in waits if wait.at > first):
            yield f"Event {event} had been taken, and {wait.ticket} took it again."


@check
def no_event_is_lost(facts):
    """In the end, a run takes all that were kept."""
    taken = {wait.outcome for wait in _waits(facts)}
    for post in _posts(facts) if "read_back" in facts.began else ():
        lost = post.ok and post.body["data"] not in taken
        if lost and not _may_be_stopped(facts, post.who.tenant):
            yield f"Event {post.body['data']} was neither delivered nor kept."


@check
def an_event_reaches_every_run_that_waits(facts):
    for wait in _waits(facts):
        if wait.what != "listen" or wait.outcome != "time":
            continue
        senders = [e for e in facts.turns if wait.number in numbers_in(e) and not e.refused]
        [sent, *others] = senders
        if others or not (sent.response and sent.response["status"] == "completed"):
            continue
        for post in _posts(facts):
            in_time = sent.ended < post.began and post.ended < wait.at + wait.seconds
            # A repeat of an earlier post is no new event.
            first = all(p.began > sent.ended for p in _posts(facts) if p.body == post.body)
            if post.ok and in_time and first and post.who.tenant == sent.who.tenant:
                yield f"{wait.ticket} timed out, though event {post.body['data']} came in time."


@check
def a_quorum_is_of_different_people(facts):
    for wait in _waits(facts):
        if wait.outcome == "carried":
            ayes = {
                e.who
                for e in facts.turns
                if e.who.role and not e.refused and "yes" in answers_in(e).values()
            }
            if len({who for who in ayes if who.tenant == facts.owner_of(wait).tenant}) < 2:
                yield f"{wait.ticket} was carried by fewer than two people."


@check
def a_schedule_fires_once_each_time(facts):
    store = facts.history.snapshots.get("read_back")
    if store is None or not facts.history.has_services:
        return
    times = Counter(
        float(stored_value(value)["options"]["metadata"]["scheduled_at"])
        for name, record in store.records.items()
        if name.startswith("cron:")
        for field_name, value in record.items()
        if field_name.startswith("r:")
    )
    yield from (f"The firing at {time} was made twice." for time in times if times[time] > 1)
    # A schedule begins when a replica first notes it, which a fault may put off past its end.
    if (times or not facts.history.faults) and EPOCH + LAST_FIRING not in times:
        yield "The last firing was never made."


@check
def every_webhook_is_sent_and_true(facts):
    if not facts.history.has_services or "read_back" not in facts.began:
        return
    sent = defaultdict(set)
    for effect in facts.history.effects:
        if effect.kind == "webhook":
            sent[effect.details["data"]["id"]].add((effect.details["type"], effect.ticket))
    for exchange in facts.exchanges:
        response = exchange.response
        if not (response and is_ended(response)) or exchange.who.role:
            continue
        owed = {wait["id"]: "request.created" for wait in response["pending"] if wait["to"]}
        owed[response["id"]] = f"response.{response['status']}"
        for id, kind in owed.items():
            if {type for type, _ in sent[id]} - {kind}:
                yield f"A webhook says of {id} what is not so: {sent[id]}."
            if id == response["id"] and len(sent[id]) > 1:
                yield f"{id} was announced under two ids."
            due = response["background"] or id != response["id"]
            gone = any(record_of(each) == record_of(id) for _, each in facts.deletions)
            if due and not (sent[id] or gone):
                yield f"No webhook was sent for {id}."
