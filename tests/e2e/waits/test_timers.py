"""Sleeps, and timers in races."""

import time

import pytest

from tests.support.processes import wait_until

from ..meeting.chat import Chat, withdraw
from ..protocol.wire import output, refusal, text
from ..security.site import Site, inbox
from ..wires.window import Window
from .acts import continued, kinds
from .conftest import APP


@pytest.mark.parametrize("way", ["conversation", "previous_response_id, stream"])
def test_a_sleep_ends_its_response_in_silence_and_its_outcome_reaches_the_chat(ann, job, way):
    chat = Chat(ann, way, model="nap")
    paused = chat.say(f"{job.name} 1")
    assert (paused["status"], paused["output"]) == ("completed", [])
    assert kinds(paused) == [("timer", "sleep")]
    assert 0 <= paused["pending"][0]["expires_at"] - paused["created_at"] - 1 < 5
    woken = continued(ann, paused)
    assert (text(woken), woken["pending"], job.effects) == ("Awake.", [], ["woke"])
    assert text(chat.say(f"{job.name}-2 0")) == "Awake.Awake."


def test_a_resent_history_goes_on_from_a_silent_sleep_and_does_not_begin_it_again(ann, job):
    chat = Chat(ann, "resent items", model="nap")
    chat.say(f"{job.name}-1 0")
    continued(ann, chat.say(f"{job.name} 0.2"))
    assert text(chat.say(f"{job.name}-2 0")) == "Awake.Awake."
    assert (job.effects, (job + "-2").effects) == (["woke"], ["woke"])


@pytest.mark.parametrize("name", [None, "a name"])
@pytest.mark.parametrize("keeps_an_empty_reply", [True, False])
def test_a_chat_window_goes_on_from_a_first_turn_that_slept_in_silence(
    ann, job, name, keeps_an_empty_reply
):
    window = Window(ann, "nap", name)
    assert not window.say(f"{job.name} 0.2")
    if not keeps_an_empty_reply:
        del window.messages[-1]
    wait_until(lambda: job.effects, "the sleep to end")
    assert window.say(f"{job.name}-2 0") == "Awake.\n\nAwake."
    assert window.say(f"{job.name}-3 0") == "Awake."
    assert job.effects == ["woke"]
    assert len(ann.get("/conversations")["data"]) == 1


def test_a_sleep_is_no_request_but_its_owner_can_withdraw_it(site, tenant, ann, job):
    paused = ann.create("nap", f"{job.name} 9999")
    id = paused["pending"][0]["id"]
    assert inbox(ann) == []
    assert refusal(ann.post(None, [output(id, "wake")], after=paused)) == (400, "unknown_call_id")
    assert site.caller(tenant, "bob").http.delete(f"/requests/{id}").status_code == 404
    withdraw(ann, id)
    assert (text(continued(ann, paused)), job.effects) == ("The wait was withdrawn.", [])


def test_a_sleeping_response_has_one_successor(ann, job):
    paused = ann.create("nap", f"{job.name} 9999")
    assert kinds(ann.go_on(paused, f"{job.name} 0")) == [("timer", "sleep")]
    assert refusal(ann.post(None, f"{job.name} 1", after=paused)) == (409, "already_continued")


def test_a_sleep_that_is_not_to_be_stored_fails_and_says_why(ann, job):
    assert "'store': false" in ann.create("nap", f"{job.name} 9", store=False)["error"]["message"]


def test_a_timer_reaches_a_running_turn(ann, job):
    with job.held():
        running = ann.create("busy", f"{job.name} 0.2", background=True)
        wait_until(lambda: "won-1" in job.effects, "the timer to win")
    assert (ann.ended(running)["pending"], job.effects) == ([], ["begun", "won-1", "late"])


def test_a_failure_after_a_timer_outlasts_the_chat_and_is_resumed(ann, job):
    with job.broken():
        paused = ann.create("nap", f"{job.name} 0.2")
        failed = continued(ann, paused)
    ann.go_on(paused, f"{job.name}-2 0")
    assert text(ann.http.post(f"/responses/{failed['id']}/resume").json()) == "Awake."
    assert job.effects == ["woke"]


def test_an_uncaught_timeout_tells_the_chat_just_that(ann, job):
    failed = continued(ann, ann.create("impatient", job.name))
    assert failed["error"]["message"] == "The event paid did not reach impatient in time."
    assert text(failed) == "What this was waiting for did not happen in time."


def test_a_request_rewords_or_hides_its_waiting(ann):
    assert text(ann.create("worded", "One moment")).startswith("One moment [ref call_")
    hidden = ann.create("worded", ".")
    assert (hidden["output"], hidden["pending"][0]["to"]) == ([], "boss")


def test_a_quorum_takes_different_users_and_none_that_is_excluded(site, tenant, job):
    cleo, eve, bob, sue = (site.caller(tenant, n, "senior") for n in ("cleo", "eve", "bob", "sue"))
    paused = cleo.create("board", job.name)
    for voter, barred in ((bob, [cleo, eve]), (sue, [cleo, eve, bob])):
        [asked] = inbox(voter)
        for other in barred:
            assert inbox(other) == []
            assert refusal(other.post(None, [output(asked["id"], "yes")])) == (403, "not_allowed")
        voter.create(None, [output(asked["id"], "yes")])
        paused = continued(cleo, paused)
    assert text(paused) == "true"


def test_a_conversation_outlasts_its_retention_while_it_sleeps(tmp_path):
    with Site("sqlite", tmp_path, APP) as site:
        ann, job = site.start(retention_seconds=1).caller("acme", "ann"), site.job()
        began = time.monotonic()
        ann.create("nap", f"{job.name} 2.5")
        wait_until(lambda: job.effects, "the run to wake", seconds=20)
        assert time.monotonic() - began >= 2.5
