"""A rolling deploy and a rollback: chats pass between the release and this code, on one Redis.

Each test runs twice, so that each of the two is once the replica `one` and once the `other`.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.e2e.protocol.wire import (
    Api,
    Job,
    answers,
    asked,
    at,
    events_in,
    output,
    refusal,
    text,
    texts,
)
from tests.support.processes import ROOT, Server, wait_until
from tests.support.redis import RedisServer
from tests.support.strict import check_events, parse_sse

pytestmark = pytest.mark.slow

APP = Path(__file__).with_name("app.py")
SETTINGS = {
    "REJOINDER_API_KEYS": "shop/ann:ann,shop/max/manager:max",
    "REJOINDER_LEASE_SECONDS": "2",
}


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return tmp_path_factory.mktemp("desk")


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), "appendfsync no") as server:
        yield server


@pytest.fixture(scope="module")
def servers(release, redis, desk):
    def serving(source):
        paths = [str(source / "src"), str(ROOT / "tests/e2e/apps"), os.environ.get("PYTHONPATH")]
        env = {**SETTINGS, "DESK": str(desk), "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        return Server(APP, store=redis.url, env=env, cwd=desk)

    with serving(release) as old, serving(ROOT) as new:
        yield old, new


@pytest.fixture(params=[list, reversed], ids=["release first", "release second"])
def pair(request, servers, redis):
    """Ann's client for each replica. Whichever a test kills is started again for the next."""
    redis.flush()
    with ExitStack() as stack:
        for server in servers:
            if not server.running:
                server.start()
            stack.callback(lambda server=server: print(server.output()[-4000:]))
            stack.callback(server.thaw)
        yield [stack.enter_context(Api(server, "ann")) for server in request.param(servers)]


@pytest.fixture
def job(desk):
    return Job(desk)


def as_released(response):
    return {name: value for name, value in response.items() if name != "pending"}


def inbox(api):
    return [entry["call_id"] for entry in api.as_("max").get("/requests")["data"]]


def approve(api, call):
    return api.as_("max").create(None, [output(call, "yes")])


def test_the_two_replicas_run_different_code(servers, release):
    for server, source in zip(servers, (release, ROOT), strict=True):
        with Api(server, "ann") as api:
            assert Path(text(api.create("whence", "?"))).is_relative_to(source)


@pytest.mark.parametrize("in_conversation", [False, True])
def test_one_chat_passes_to_and_fro(pair, job, in_conversation):
    one, other = pair
    conversation = one.sdk.conversations.create().id if in_conversation else None
    made = []

    def say(api, input, **how):
        after = made[-1] if made and not conversation else None
        made.append(api.create("shop", input, conversation=conversation, after=after, **how))
        assert as_released(one.read(made[-1])) == as_released(other.read(made[-1]))
        return text(made[-1])

    assert say(one, "Hello") == "Turn 1: Hello"
    assert say(other, "Again", stream=True) == "Turn 2: Again"
    say(one, "date")
    assert say(other, answers(made[-1], "Monday")) == "Booked Monday."
    say(other, "date", stream=True)
    assert say(one, "Tuesday") == "Booked Tuesday."
    say(one, f"refund {job.name}")
    assert say(other, "Well?").startswith("Turn 6: Well?")
    approve(one, *inbox(other))
    assert say(other, "Now?") == "Paid.Turn 7: Now?"
    assert say(one, "Bye") == "Turn 8: Bye"
    assert job.effects == ["priced", "paid"]
    if conversation:
        items = f"/conversations/{conversation}/items"
        assert one.get(items, limit=100) == other.get(items, limit=100)


def test_an_approval_is_spent_once(pair, job):
    one, other = pair
    paused = one.create("shop", f"refund {job.name}")
    [call] = inbox(other)
    receipt = approve(other, call)
    assert approve(one, call)["id"] == receipt["id"] == one.read(paused)["next_response_id"]
    assert refusal(one.as_("max").post(None, [output(call, "no")])) == (409, "already_continued")
    assert (inbox(one), job.effects) == ([], ["priced", "paid"])


def test_a_request_is_withdrawn(pair, job):
    one, other = pair
    paused = one.create("shop", f"refund {job.name}")
    assert other.http.delete(f"/requests/{inbox(one)[0]}").status_code == 200
    assert text(one.go_on(paused, "Hello")).endswith("Hello")
    assert (inbox(one), job.effects) == ([], ["priced"])


def test_a_deadline_that_one_set_fires_on_the_other(pair, job):
    one, other = pair
    paused = one.create("shop", f"refund {job.name} 2")
    one.server.freeze()
    lapsed = wait_until(lambda: other.read(paused).get("next_response_id"), "the deadline")
    other.ended({"id": lapsed})
    one.server.thaw()
    assert text(one.go_on(paused, "Well?")) == "Lapsed.Turn 2: Well?"
    assert job.effects == ["priced", "lapsed"]


def test_an_idempotency_key_holds_on_both(pair, job):
    one, other = pair
    first, retried = (api.create("shop", f"ship {job.name}", key="once") for api in (one, other))
    assert (as_released(retried), job.effects) == (as_released(first), ["packed", "shipped"])
    assert refusal(other.post("shop", "Else", key="once")) == (400, "idempotency_key_reused")


def test_a_deleted_item_stays_deleted(pair):
    one, other = pair
    conversation = one.sdk.conversations.create().id
    items = f"/conversations/{conversation}/items"

    def messages_heard(api, words):
        return int(text(api.create("parrot", words, conversation=conversation)))

    assert [messages_heard(other, "Regretted"), messages_heard(one, "Kept")] == [1, 2]
    regretted = other.get(items, order="asc")["data"][0]
    assert one.http.delete(f"{items}/{regretted['id']}").status_code == 200
    assert [messages_heard(other, "More"), messages_heard(one, "Last")] == [2, 3]
    for api in pair:
        listed = texts(api.get(items, order="asc")["data"])
        assert listed == ["1", "Kept", "2", "More", "2", "Last", "3"]


def test_a_handoff_goes_on_through_a_tools_approval(pair, job):
    one, other = pair
    greeted = one.create("bank", "Hello")
    paused = other.go_on(greeted, f"close {job.name}")
    assert [request["kind"] for request in asked(paused)] == ["tool_approval"]
    closed = one.go_on(paused, answers(paused, "yes"))
    assert text(closed) == "That is dealt with."
    assert other.go_on(paused, answers(paused, "yes"))["id"] == closed["id"]
    assert (text(other.go_on(closed, "Thanks")), job.effects) == ("Accounts here.", ["closed"])


def test_a_failed_turn_is_resumed(pair, job):
    one, other = pair
    with job.broken():
        failed = one.create("shop", f"ship {job.name}")
    assert failed["status"] == "failed"
    resumed = other.go_on(failed, [])
    assert (text(resumed), job.effects) == ("Shipped.", ["packed", "shipped"])
    assert text(one.go_on(resumed, "Thanks")) == "Turn 2: Thanks"


def test_an_approval_whose_payment_failed_is_resumed(pair, job):
    one, other = pair
    paused = other.create("shop", f"refund {job.name}")
    [call] = inbox(one)
    with job.broken():
        assert approve(one, call)["status"] == "failed"
    assert approve(other, call)["status"] == "completed"
    assert (text(one.go_on(paused, [])), job.effects) == ("Paid.", ["priced", "paid"])


def test_a_turn_is_cancelled_from_the_other(pair, job):
    one, other = pair
    with job.held():
        running = one.create("shop", f"ship {job.name}", background=True)
        wait_until(lambda: job.effects, "the turn to begin")
        assert other.http.post(at(running, "/cancel")).json()["status"] == "cancelled"
    assert (one.read(running)["status"], job.effects) == ("cancelled", ["packed"])


def test_a_streamed_turn_is_taken_over_after_kill_9(pair, job):
    one, other = pair
    with job.held(), one.until_first_word("shop", f"speak {job.name}") as (running, lines, _):
        one.server.kill()
    seen = events_in(lines)
    rest = other.replay(running, starting_after=seen[-1]["sequence_number"])
    events = seen + parse_sse(rest.text, partial=True)
    check_events(events)
    ended = events[-1]["response"]
    assert (text(ended), job.effects) == ("One two. Done.", ["before", "after"])
    one.server.start()
    assert parse_sse(one.replay(running).text) == events
    assert text(one.go_on(ended, "Thanks")) == "Turn 2: Thanks"
