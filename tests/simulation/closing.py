"""How every history ends: the faults stop, and the clients collect all that they are owed.

The checks cannot wait for anything, so whatever must happen *in the end* is given its chance here.
Each exchange has the name of its part as its `purpose`.
"""

import asyncio
from random import Random

from .acts.answering import addressed
from .agents import LATER
from .clients import Client
from .history import Exchange, Note, Snapshot, managers_of, operator_of, text_of
from .seams import RETENTION_SECONDS, has_running_turn

_SWEEP_SECONDS = 0.32
"""Time enough for every replica to look once for what is due."""
_EXPIRY_SWEEPS = 6
"""In this many, it has also cleared away what has expired."""
_MOST_ROUNDS = 12


async def close(scene):
    dice = Random(scene.plan.seed)
    parts = [calm, list_inboxes, approve_again, pass_deadlines, ask_for_news, empty_inboxes]
    if dice.random() < 0.2:
        parts[2:2] = [read_lists, resume_the_listed]
    parts.insert(-1, end_waits)
    if dice.random() < 0.2:  # what still waits is left to expire
        parts.remove(empty_inboxes)
    for part in [*parts, finish_erasures, read_back, expire]:
        scene.history.notes.append(Note(scene.world.now, part.__name__))
        await part(scene, [Client(scene, chat, dice, part.__name__) for chat in scene.chats])


async def _turns_ended(scene):
    """Wait while any turn runs, skipping the time in which one waits for its lease to lapse."""
    data = scene.cluster.data
    for _ in range(_MOST_ROUNDS * 4):
        if not has_running_turn(data):
            return
        writes = data.writes
        await asyncio.sleep(0.1)
        if data.writes == writes:
            scene.world.now += 2


async def _quiet_after(scene, seconds):
    """Let this much time pass at once, and then wait until the replicas have nothing more to do."""
    data = scene.cluster.data
    scene.world.now += seconds
    for _ in range(_MOST_ROUNDS):
        writes = data.writes
        await asyncio.sleep(_SWEEP_SECONDS)
        await _turns_ended(scene)
        if data.writes == writes:
            return


def _effects(scene, kind):
    return {
        effect.ticket: effect.details for effect in scene.history.effects if effect.kind == kind
    }


def _clock_has_jumped(scene):
    return any("jumps" in fault.text for fault in scene.history.faults)


def _answerers(scene, clients):
    """A client for each inbox that may have something in it, the managers' first."""
    asked, booked = _effects(scene, "asked"), _effects(scene, "booked")
    done = {asked[ticket]["call_id"] for ticket in asked.keys() & booked.keys()}
    managers, customers = {}, {}
    for client in clients:
        chat = client.chat
        unsure = any(not (sent.refused or sent.response) for sent in chat.sent)
        calls = chat.calls.keys() - done
        if unsure or calls or asked.keys() - booked.keys():
            customers[chat.owner] = client
        if unsure or calls & {*addressed(chat)} or any(about["to"] for about in asked.values()):
            managers[managers_of(chat.owner)[0]] = client
    return managers | customers


def _plain(who, body):
    return Exchange(who, "POST", "/responses", body, new=body["input"])


async def calm(scene, clients):
    cluster = scene.cluster
    cluster.traps.clear()
    cluster.lag = 0
    scene.connection_traps.clear()
    if scene.history.faults:
        await asyncio.sleep(0.1)  # for requests whose clients have gone
    while cluster.starts < scene.plan.replicas + scene.replaced or any(
        replica.loop.suspended for replica in cluster.replicas
    ):
        await asyncio.sleep(0.1)
    if scene.history.faults:
        await asyncio.sleep(0.1)  # for what a frozen replica had been sent
    await _turns_ended(scene)
    if any(
        asked["timeout"] and asked["timeout"] < LATER for asked in _effects(scene, "asked").values()
    ) or _clock_has_jumped(scene):
        await _quiet_after(scene, 3)


async def list_inboxes(scene, clients):
    if _effects(scene, "asked").keys() - _effects(scene, "booked").keys():
        if _effects(scene, "failed").keys() & _effects(scene, "booked").keys():
            await asyncio.sleep(1)  # Just after a resume, the turn's requests may be unlisted.
        for who, client in _answerers(scene, clients).items():
            await client.inbox(who)


async def read_lists(scene, clients):
    """They are compared with the records only if nothing was written while they were read."""
    data, paths = scene.cluster.data, {}
    for owner in (client.chat.owner for client in clients):
        paths[owner] = "/conversations?"
        paths[operator_of(owner)] = "/responses?"
        if _effects(scene, "asked"):
            paths[managers_of(owner)[0]] = "/requests?status=settled&"
    writes = data.writes
    for who, path in paths.items():
        await clients[0].call("GET", f"{path}limit=100", who=who)
    if data.writes == writes and not has_running_turn(data):
        _photograph(scene, "read_lists")


async def resume_the_listed(scene, clients):
    """One of each list, as resuming one may resume another."""
    for listing in list(scene.history.exchanges):
        if listing.purpose == "read_lists" and listing.ok:
            failed = [e["id"] for e in listing.reply["data"] if e.get("listed_as") == "failed"]
            if failed:
                path = f"/responses/{clients[0].dice.choice(failed)}/resume"
                await clients[0].call("POST", path, who=listing.who)


async def approve_again(scene, clients):
    """An approver whose answer met a failure sends it again, as the receipt tells them to."""
    # After a jump of the clock, a turn may reach its time limit even once it has booked.
    booked = {} if _clock_has_jumped(scene) else _effects(scene, "booked")
    unpaid = {
        asked["call_id"]
        for ticket, asked in _effects(scene, "asked").items()
        if asked["to"] and ticket not in booked
    }
    for client in clients:
        for sent in list(client.chat.sent):
            if sent.ok and sent.who.role and (call_id := sent.new[0]["call_id"]) in unpaid:
                unpaid.remove(call_id)
                for _ in range(4):  # the bank turns away the first try that reaches it
                    again = await client.post(_plain(sent.who, {"input": sent.new}))
                    if again.code == "response_in_progress":  # a timer has woken another turn
                        await asyncio.sleep(0.5)
                    elif not again.ok or again.response["status"] != "failed":
                        break


async def pass_deadlines(scene, clients):
    def waits():
        asked, booked = _effects(scene, "asked"), _effects(scene, "booked")
        return any(asked[ticket]["timeout"] for ticket in asked.keys() - booked.keys())

    for _ in range(2):  # a replica may have put one off, after a fault
        if waits():
            await _quiet_after(scene, LATER + 1)


async def ask_for_news(scene, clients):
    """A customer who has not heard how an approver decided says something, and should then hear."""
    asked, booked = _effects(scene, "asked"), _effects(scene, "booked")
    for client in clients:
        chat = client.chat
        said, calls = "".join(text_of(turn.response) for turn in chat.turns.values()), chat.calls
        if any(
            ticket in booked and about["to"] and about["call_id"] in calls
            for ticket, about in asked.items()
            if f"[{ticket} has" not in said
        ):
            style = "conversation" if chat.conversation else "previous"
            await client.post(client.draft([client.message("chat")], chat.tip, style=style))


async def empty_inboxes(scene, clients):
    """Answer or withdraw one entry at a time, since settling one may end another."""
    tried = set()
    for who, client in _answerers(scene, clients).items():
        while entries := [e for e in await client.inbox(who) if e["call_id"] not in tried]:
            tried.add(call_id := entries[0]["call_id"])
            if client.chance(0.5):
                items = [client.answer(call_id, entries[0]["kind"] == "account")]
                if (await client.post(_plain(who, {"input": items}))).ok:
                    continue
            await client.call("DELETE", f"/requests/{call_id}", who=who)
            await _turns_ended(scene)


async def end_waits(scene, clients):
    """Every timer and timeout comes, and then a new run takes the events that are kept."""
    if scene.history.has_services:
        await _quiet_after(scene, 20)
    await _turns_ended(scene)  # one that has just woken may be about to wait again
    for _ in range(5):
        if _effects(scene, "waits").keys() - _effects(scene, "woke").keys():
            await _quiet_after(scene, LATER + 1)
    for client in {client.chat.owner.tenant: client for client in clients}.values():
        owner, taken = client.chat.owner, [e["outcome"] for e in _effects(scene, "woke").values()]
        posts = (e for e in scene.history.exchanges if e.path == "/events" and e.ok)
        if any(e.who.tenant == owner.tenant and e.body["data"] not in taken for e in posts):
            await _quiet_after(scene, 0)  # a turn that ran across the leap would reach its limit
            scene.world.now += 3601  # an offer that nobody took is kept again within this
            await asyncio.sleep(_EXPIRY_SWEEPS * _SWEEP_SECONDS)
            await client.post(_plain(owner, {"model": "desk", "input": [client.message("drain")]}))


async def finish_erasures(scene, clients):
    """What a deletion could not erase is left to a sweep: within an hour after a fault, and within
    a second if a turn had just woken."""
    deletes = (e for e in scene.history.exchanges if e.method == "DELETE")
    hindered = scene.history.faults or _effects(scene, "woke")
    if hindered and any(e.path.startswith("/conversations") for e in deletes):
        scene.world.now += 3601 if scene.history.faults else 1
        await asyncio.sleep(_EXPIRY_SWEEPS * _SWEEP_SECONDS)


async def read_back(scene, clients):
    await _turns_ended(scene)
    for client in clients:
        chat = client.chat
        for id in list(chat.turns):
            await client.call("GET", f"/responses/{id}" + "?stream=true" * client.chance(0.15))
        if chat.conversation:
            await client.call(
                "GET", f"/conversations/{chat.conversation}/items?limit=100&order=asc"
            )
    _photograph(scene, "read_back")


async def expire(scene, clients):
    """A request that times out when its conversation would expire keeps that for another term."""
    data = scene.cluster.data
    scene.history.errors_before_expiry = len(scene.history.errors)
    for replica in scene.cluster.replicas[1:]:
        replica.kill()  # one is enough to clear up, and the others' polling would cost time
    for _ in range(_MOST_ROUNDS):
        scene.world.now += RETENTION_SECONDS + 1
        for _ in range(_EXPIRY_SWEEPS):
            data.sweep()
            if not (data.records or data.logs or data.indexes):
                return _photograph(scene, "expire")
            await asyncio.sleep(_SWEEP_SECONDS)
    _photograph(scene, "expire")


def _photograph(scene, name):
    data = scene.cluster.data
    data.sweep()
    scene.history.snapshots[name] = Snapshot(
        scene.world.now,
        {":".join(key): dict(fields) for key, fields in data.records.items()},
        {":".join([*key, log]): [e.data for e in es] for (key, log), es in data.logs.items()},
        {index: list(scores) for index, scores in data.indexes.items()},
    )
