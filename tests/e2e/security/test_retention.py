"""Stored bytes follow the turns, and nothing outlasts its expiry or its deletion."""

import subprocess
import sys
import time

import pytest

from tests.support.processes import clean_environment, wait_until

from ..protocol.wire import at, calls, output, refusal, text, told, user
from .conftest import STORES
from .site import Site, fresh, inbox

RETENTION = 4


@pytest.fixture(scope="module", params=STORES)
def brief(request, tmp_path_factory):
    with Site(request.param, tmp_path_factory.mktemp("brief")) as site:
        yield site.start(
            retention_seconds=RETENTION,
            event_log_seconds=1,
            lease_seconds=2,
            tenant_concurrent_turns=10,
        )


def nothing_is_left(site, tenant):
    try:
        wait_until(lambda: not site.stored(tenant), "all to be gone", seconds=30)
    except TimeoutError:
        pytest.fail(f"Still stored: {site.stored(tenant)}")


def leave_traces(site, api, conversation=None, deadline=3600):
    """Responses that between them have made every kind of field, log and index entry."""
    into = {"conversation": conversation} if conversation else {}
    made = [api.create("refund", "Confidential.", stream=True, key=fresh(), **into)]
    for said in (f"refund {site.job().name} {deadline}", "More."):
        made.append(api.create("refund", said, **(into or {"after": made[-1]})))
    made.append(api.create("question", "Confidential.", after=made[0], background=True))
    api.ended(made[-1])
    made.append(api.create("hoard", "Confidential." * 300, after=made[0], key=fresh()))
    made.append(api.create("crash", "Oh.", after=made[0], stream=True))
    return made


@pytest.mark.parametrize("agent", ["chat", "desk", "hoard"])
def test_stored_bytes_grow_linearly_with_the_turns(site, tenant, ann, agent):
    last, sizes = None, [0]
    for _ in range(3):
        for _ in range(20):
            last = ann.create(agent, fresh() * 13, after=last)
        sizes.append(sum(map(len, site.stored(tenant))))
    first, third = sizes[1], sizes[3] - sizes[2]
    assert third < 1.3 * first and third / 20 < 4000


def test_an_active_conversation_keeps_its_early_turns_and_then_expires_as_one(brief, tenant):
    ann = brief.caller(tenant, "ann")
    first = last = ann.create("recall", "First.")
    branch, idle = ann.go_on(first, "Aside."), ann.create("recall", "Forgotten.")
    while ann.http.get(at(idle)).status_code == 200:
        last = ann.go_on(last, "More.")
        time.sleep(0.3)
    assert ann.read(first) == first
    assert told(ann.go_on(branch, "Back.")) == ["First.", "Aside.", "Back."]

    wait_until(lambda: ann.http.get(at(first)).status_code == 404, "the conversation to expire")
    for response in (last, branch):
        assert refusal(ann.post(None, "Hi.", after=response))[1] == "previous_response_not_found"
    nothing_is_left(brief, tenant)


def test_after_expiry_nothing_is_left(brief, tenant):
    ann = brief.caller(tenant, "ann")
    leave_traces(brief, ann, ann.http.post("/conversations", json={}).json()["id"], deadline="")
    ann.http.post("/conversations", json={"items": [user("Never run.")]})
    ann.create("echo", "Not stored.", store=False, key="once")
    assert len(inbox(ann)) == 1
    nothing_is_left(brief, tenant)
    assert inbox(ann) == []


def test_nothing_expires_before_a_pending_deadline(brief, tenant):
    ann, manager = brief.caller(tenant, "ann"), brief.caller(tenant, "max", "manager")
    job = brief.job()
    last = ann.go_on(ann.create("refund", f"refund {job.name} 3600"), "Later")
    idle = ann.create("echo", "Made after it.")
    wait_until(lambda: ann.http.get(at(idle)).status_code == 404, "the retention to pass")
    [entry] = inbox(manager)
    manager.create(None, [output(entry["id"], "yes")])
    assert text(ann.go_on(last, "Now")).startswith("Paid.")


def test_a_running_turn_does_not_expire(brief, tenant):
    ann, job = brief.caller(tenant, "ann"), brief.job()
    with job.held():
        running = ann.create("slow", job.name, background=True)
        for _ in range(2):
            idle = ann.create("echo", "Made after it.")
            wait_until(lambda id=idle: ann.http.get(at(id)).status_code == 404, "the retention")
    assert text(ann.ended(running)) == "Working. Done."
    assert ann.replay(running).status_code == 200


def test_an_event_log_goes_before_its_response(brief, tenant):
    ann = brief.caller(tenant, "ann")
    response = last = ann.create("echo", "Hello.", stream=True)
    while any(b":log:" in row for row in brief.stored(tenant)):
        last = ann.go_on(last, "Still here.")
        time.sleep(0.2)
    assert ann.replay(response, starting_after=1).status_code == 400
    assert "Hello." in ann.replay(response).text


def test_deleting_a_conversation_leaves_nothing(site, tenant, ann, manager, job):
    conversation = ann.http.post("/conversations", json={}).json()["id"]
    made = leave_traces(site, ann, conversation)
    with job.held():
        ann.create("slow", job.name, after=made[0], background=True)
        wait_until(lambda: job.effects, "the turn to begin")
        assert len(inbox(manager)) == 1
        backend = site.caller(tenant, replica=1)
        assert backend.http.delete(f"/conversations/{conversation}").status_code == 200
    nothing_is_left(site, tenant)
    assert {ann.http.get(at(response)).status_code for response in made} == {404}


@pytest.mark.parametrize("order", [list, reversed])
def test_deleting_every_response_leaves_nothing(site, tenant, ann, order):
    for response in order(leave_traces(site, ann)):
        assert ann.http.delete(at(response)).status_code == 200
    nothing_is_left(site, tenant)


def test_a_deleted_responses_words_go_once_nothing_is_built_on_them(site, tenant, ann):
    first = ann.create("recall", "Kept.")
    middle = ann.go_on(first, "Regretted.", stream=True)
    last = ann.go_on(middle, "Later.")
    ann.http.delete(at(middle))
    cold = site.caller(tenant, "ann", replica=1)
    after = cold.go_on(last, "On.")
    assert told(after) == ["Kept.", "Regretted.", "Later.", "On."]
    for response in (last, after):
        ann.http.delete(at(response))
    assert not any(b"Regretted" in row for row in site.stored(tenant))
    assert told(cold.go_on(first, "Anew.")) == ["Kept.", "Anew."]


def test_a_response_that_is_not_stored_leaves_nothing(site, tenant, ann, job):
    for how in ({}, {"stream": True}):
        assert text(ann.create("slow", job.name, store=False, **how)) == "Working. Done."
        assert ann.create("question", "Hello.", store=False, **how)["status"] == "failed"
    nothing_is_left(site, tenant)


def test_erasing_a_tenant_leaves_nothing_of_it_and_all_of_the_others(own_site):
    site = own_site.start(tenant_requests_per_minute=1000, tenant_concurrent_turns=10)
    doomed, job = f"{fresh()}*", site.job()
    ann, neighbour = site.caller(doomed, "ann"), site.caller(doomed[:-1] + "x", "ann")
    theirs = neighbour.create("question", "Delivery")
    leave_traces(site, ann, ann.http.post("/conversations", json={}).json()["id"])
    with job.held():
        ann.create("slow", job.name, background=True)
        site.servers[0].kill()
    command = [sys.executable, "-m", "rejoinder.server", "erase-tenant", doomed, "--yes"]
    subprocess.run([*command, "--store", site.url], env=clean_environment(), check=True)

    kept = b"".join(site.stored())
    assert doomed.encode() not in kept and doomed.replace("*", "%").encode() not in kept
    assert not any(b"Confidential" in file.read_bytes() for file in site.folder.glob("store.db*"))
    site.servers[0].start()
    assert [entry["id"] for entry in inbox(neighbour)] == calls(theirs)
    assert text(neighbour.go_on(theirs, "Tuesday")) == "Delivery: Tuesday"
