"""Stored data that a replica cannot use: damaged, linked in a circle, or of a later format."""

import json

import pytest

from tests.support.processes import wait_until

from ..protocol.wire import at, output, refusal, text, user
from ..security.site import fresh
from .chat import Chat, approve, waiting
from .venue import own, sealed


@pytest.mark.parametrize("entitled", [("opal", "operator"), ()], ids=["operator", "no user"])
def test_only_an_operator_or_a_key_with_no_user_deletes_a_damaged_response(
    venue, tenant, ann, manager, entitled
):
    damaged = ann.create("shop", "Hello")
    venue.overwrite(tenant, damaged, {f"r:{own(damaged)}": b"garbage"})
    before = venue.fields(tenant, damaged)
    strangers = venue.caller(fresh()), venue.caller(fresh(), "opal", "operator")
    for api in (ann, manager, venue.caller(tenant, "bob"), *strangers):
        assert api.http.delete(at(damaged)).status_code >= 400
        assert venue.fields(tenant, damaged) == before

    assert venue.caller(tenant, *entitled).http.delete(at(damaged)).json()["deleted"]
    assert refusal(ann.http.get(at(damaged))) == (404, "not_found")


@pytest.mark.parametrize("from_outside", [False, True])
def test_a_cycle_of_successors_spoils_only_its_own_conversation(own_venue, tenant, from_outside):
    venue = own_venue.start()
    ann, manager = venue.caller(tenant, "ann"), venue.caller(tenant, "max", "manager")
    for api in (ann, manager):
        api.http.timeout = 20  # An endless walk shows as a timeout.

    for back_to in (0, 1):
        chat = Chat(ann)
        made = [chat.say(f"claim {venue.job().name} manager 2"), chat.say("Hello")]
        stored = venue.fields(tenant, chat.last)
        [call] = (f"call_{chat.conversation[5:]}{name[2:]}" for name in stored if name[:2] == "q:")
        link = json.loads(stored[f"n:{own(made[0])}"].split(b":", 2)[2])
        circle = {
            f"n:{own(response)}": sealed(link | {"id": own(successor), "outside": from_outside})
            for response, successor in ((made[0], made[1]), (made[1], made[back_to]))
        }
        venue.overwrite(tenant, chat.last, circle)

        # Each gets a reply, whichever it is.
        ann.post(**chat.request("News?"))
        ann.post(None, "News?", after=made[0])
        ann.post("shop", [*chat.history, user("News?")])
        ann.http.get(f"/conversations/{chat.conversation}/items")
        ann.http.get(f"/conversations/{chat.conversation}/branches")
        manager.http.get(f"/requests/{call}")
        ann.http.get(at(made[0]))
        manager.post(None, [output(call, "yes")])
        manager.http.delete(f"/requests/{call}")

        before, sound, lapsing = set(waiting(manager)), venue.job(), venue.job()
        ann.create("shop", f"claim {sound.name} manager")
        approve(manager, *set(waiting(manager)) - before)
        ann.create("shop", f"claim {lapsing.name} manager 2")  # Due after the one in the cycle.
        wait_until(lambda job=lapsing: job.effects, "another deadline to fire", seconds=20)
        assert (sound.effects, lapsing.effects) == (["approved"], ["lapsed"])
        assert ann.http.delete(f"/conversations/{chat.conversation}").status_code == 200
        assert venue.fields(tenant, chat.last) == {}


def as_a_later_format(stored, prefix):
    later = {name: b"RJ2" + value[3:] for name, value in stored.items() if name.startswith(prefix)}
    assert later, f"Nothing is stored under {prefix}"
    return later


def test_a_running_turn_of_a_later_format_is_left_for_a_replica_that_reads_it(own_venue, tenant):
    venue = own_venue.start(lease_seconds=1)
    server, ann, job = venue.servers[0], venue.caller(tenant, "ann"), venue.job()
    turns = {}
    with job.held():
        for prefix in ("r:", "l:", "d:", "t:", "nothing"):
            chat = Chat(ann, "previous_response_id")
            chat.say("Hello")
            turns[prefix] = ann.create(**chat.request(f"work {job.name}"), background=True)
        wait_until(lambda: len(job.effects) == len(turns), "the turns to begin")
        server.kill()
    readable = turns.pop("nothing")
    originals = {prefix: venue.fields(tenant, turn) for prefix, turn in turns.items()}
    later = {prefix: as_a_later_format(stored, prefix) for prefix, stored in originals.items()}
    for prefix, turn in turns.items():
        venue.overwrite(tenant, turn, later[prefix])

    server.start()
    assert text(ann.ended(readable)) == "Worked."
    venue.let_the_sweepers_pass()
    for prefix, turn in turns.items():
        assert venue.fields(tenant, turn) == originals[prefix] | later[prefix], prefix

    server.kill()
    for prefix, turn in turns.items():
        venue.overwrite(tenant, turn, originals[prefix])
    server.start()
    assert [text(ann.ended(turn)) for turn in turns.values()] == ["Worked."] * len(turns)


def test_a_pause_of_a_later_format_keeps_its_place_in_the_inbox_and_its_deadline(own_venue, tenant):
    venue = own_venue.start()
    ann, manager = venue.caller(tenant, "ann"), venue.caller(tenant, "max", "manager")
    server, listed, lapsing = venue.servers[0], venue.job(), venue.job()
    pauses = [ann.create("shop", f"claim {listed.name} manager")]
    [call] = waiting(manager)
    pauses.append(ann.create("shop", f"claim {lapsing.name} manager 2"))
    server.kill()
    originals = [venue.fields(tenant, paused) for paused in pauses]
    for paused, stored in zip(pauses, originals, strict=True):
        venue.overwrite(tenant, paused, as_a_later_format(stored, "r:"))
    later = [venue.fields(tenant, paused) for paused in pauses]

    server.start()
    assert ann.post(None, "News?", after=pauses[0]).status_code >= 500
    assert manager.post(None, [output(call, "yes")]).status_code >= 500
    assert venue.caller(tenant, "bob").http.delete(at(pauses[0])).status_code >= 400
    waiting(manager)  # Listing clears away stale entries, which these are not.
    for _ in range(4):
        venue.let_the_sweepers_pass()
    assert [venue.fields(tenant, paused) for paused in pauses] == later

    server.kill()
    for paused, stored in zip(pauses, originals, strict=True):
        venue.overwrite(tenant, paused, stored)
    server.start()
    wait_until(lambda: lapsing.effects, "the deadline to fire", seconds=20)
    approve(manager, *waiting(manager))
    assert (listed.effects, lapsing.effects) == (["approved"], ["lapsed"])
