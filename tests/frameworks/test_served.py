"""Each framework's own file, served by two replicas on Redis, with the model behind HTTP."""

import json
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import median

import pytest

from tests.e2e.protocol.wire import Api, answers, asked, at, at_once, text
from tests.support.model_server import Say, calls
from tests.support.processes import ROOT, Server, wait_until
from tests.support.redis import RedisServer

from .apps.effects import marks
from .conftest import grouped
from .model import do, obey, use
from .test_agent_framework import plan_and_finish

APPS = Path(__file__).parent / "apps"
CASES = {
    "agent_framework": ("delivery", "research", "nested", "twice", "pipeline", "diarist", "gates"),
    "langgraph": ("pipeline",),
}
BYTES_IN_HASHES = """
local total = 0
for _, key in ipairs(redis.call('KEYS', '*')) do
    if redis.call('TYPE', key).ok == 'hash' then
        for _, field in ipairs(redis.call('HKEYS', key)) do
            total = total + redis.call('HSTRLEN', key, field)
        end
    end
end
return total
"""


def only(*frameworks):
    return pytest.mark.parametrize("framework", grouped(*frameworks), indirect=True)


@pytest.fixture(scope="module")
def site_of(session_model, tmp_path_factory):
    """Gives a framework's Redis and two replicas, which all of its tests share."""

    @cache
    def site(framework):
        redis = stack.enter_context(RedisServer(tmp_path_factory.mktemp("redis"), "appendfsync no"))
        targets = [f"{APPS}/{framework}_desk.py:desk"]
        targets += [f"{APPS}/{framework}_cases.py:{name}" for name in CASES.get(framework, ())]
        env = {**session_model.env, "REJOINDER_LEASE_SECONDS": "2"}
        servers = [Server(*targets, store=redis.url, env=env, cwd=ROOT) for _ in range(2)]
        return redis, [stack.enter_context(server.start(wait=False)) for server in servers]

    with ExitStack() as stack:
        yield site


@pytest.fixture
def pair(site_of, framework, model):
    """Clients of both replicas. One that an earlier test killed is started again."""
    _, servers = site_of(framework)
    for server in servers:
        (server if server.running else server.start(wait=False)).wait_ready()
    with Api(servers[0]) as one, Api(servers[1]) as two:
        yield one, two
    print(*(server.output()[-4000:] for server in servers))  # Shown if the test fails.


def done(job):
    return [what for what, _ in marks(job)]


def test_fifty_identical_approvals_at_once_run_the_tool_once(pair, job):
    paused = pair[0].create("desk", do(use("pay", job=job, amount=5)))
    replies = at_once(50, lambda n: pair[n % 2].go_on(paused, answers(paused, "yes")))
    assert {(reply["id"], text(reply)) for reply in replies} == {(replies[0]["id"], "Done: paid 5")}
    assert done(job) == ["pay5"]


def test_two_branches_see_nothing_of_each_other(pair):
    one, two = pair
    root = one.create("desk", "root")
    left, right = one.go_on(root, "left"), two.go_on(root, "right")
    assert text(two.go_on(left, "end", stream=True)) == "Heard: root | left | end"
    assert text(one.go_on(right, "end")) == "Heard: root | right | end"


def test_a_message_during_a_pause_gets_the_request_again_and_runs_later(pair, job):
    first = do(use("pay", job=job, amount=5))
    paused = pair[0].create("desk", first)
    assert paused["usage"]["input_tokens"] == 11
    again = pair[1].go_on(paused, "hello?")
    assert (text(again), asked(again)) == ("", asked(paused))
    assert (
        text(pair[0].go_on(again, answers(again, "yes"))) == f"Done: paid 5Heard: {first} | hello?"
    )


def test_an_approved_turn_that_failed_is_resumed_on_another_replica(pair, model, job):
    one, two = pair
    paused = one.create("desk", do(use("pay", job=job, amount=5)))
    model.reset([Say("Down.", status=400)])
    failed = one.go_on(paused, answers(paused, "yes"))
    assert failed["status"] == "failed"
    model.reset()
    assert text(two.go_on(failed, [])) == "Done: paid 5"
    assert (done(job), len(model.calls)) == (["pay5"], 1)


def test_stored_bytes_grow_linearly_over_200_turns(pair, model, site_of, framework, job):
    """Every tenth turn pauses, which is when the frameworks copy their whole history."""
    model.reset(
        lambda call: obey(call) if call.last[1].startswith("do ") else "A reply. ".ljust(200, "x")
    )
    redis, _ = site_of(framework)
    redis.flush()
    sizes, last = [0], None
    for turn in range(200):
        said = do(use("pay", job=job, amount=turn)) if turn % 10 == 0 else f"message {turn}"
        last = pair[0].create("desk", said, after=last)
        if asked(last):
            last = pair[0].go_on(last, answers(last, "yes"))
        assert text(last).startswith("A reply."), last
        sizes.append(redis.client.eval(BYTES_IN_HASHES, 0))
    assert len(model.calls[-1].messages) > 400
    added = [after - before for before, after in pairwise(sizes)]
    print("The turns that added most:", sorted((n, turn) for turn, n in enumerate(added))[-8:])
    # The store writes a snapshot each time that the changes have outgrown the last. Totals depend
    # on where those few fall, so compare typical turns. One that stored its history again would
    # add seven times as much in the last quarter as in the first.
    for turns in (added, added[::10]):
        quarter = len(turns) // 4
        assert median(turns[-quarter:]) < 1.5 * median(turns[:quarter])
    assert sizes[-1] < 3 * (180 * median(added) + 20 * median(added[::10]))


def test_a_pause_and_a_running_turn_both_survive_a_kill(pair, model, tmp_path):
    """One kill serves both, as a framework takes seconds to load."""
    (one, two), (paying, working) = pair, (tmp_path / "paying", tmp_path / "working")
    paying.mkdir(), working.mkdir()
    paused = one.create("desk", do(use("pay", job=str(paying), amount=5)))
    model.reset(
        lambda call: Say("Looking. ", say.tools) if isinstance(say := obey(call), Say) else say
    )
    look, wait = (
        (use("look", job=str(working), order=order) for order in ("A1", "A2")),
        use("wait", job=str(working)),
    )
    script = do(next(look), [next(look), wait])
    running = one.create("desk", script, background=True)
    wait_until(
        lambda: "wait" in done(working) and finished(one, running).count("tool:look") == 2,
        "both looks",
    )
    one.server.kill()
    (working / "open").touch()

    ended = two.ended(running)
    assert text(ended) == "Looking. Looking. Done: found A1 | found A2 | waited"
    assert sorted(done(working)) == ["A1", "A2", "wait", "wait"]
    assert len({key for what, key in marks(working) if what == "wait"}) == 1
    assert len(model.calls) == 3
    assert ended["usage"]["input_tokens"] == 33

    assert text(two.go_on(paused, answers(paused, "yes"))) == "Done: paid 5"
    assert done(paying) == ["pay5"]


def finished(api, response):
    """The steps and nodes whose end has been committed."""
    rows = api.get(at(response, "/trace"))["data"]
    return [row.get("name") or row["path"] for row in rows if row.get("phase") == "finished"]


@only("agent_framework", "langgraph")
def test_a_kill_repeats_no_finished_node_even_in_a_sub_workflow(pair, job, model, framework):
    one, two = pair
    running = one.create("pipeline", job, background=True)
    wait_until(
        lambda: "wait" in done(job) and "pipeline/rest/quick" in finished(one, running), "quick"
    )
    one.server.kill()
    Path(job, "open").touch()
    said = text(two.ended(running))
    if framework == "langgraph":
        assert json.loads(said) == {"job": job, "ran": ["inner", "quick", "slow"]}
        assert sorted(done(job)) == ["A1", "first", "inner", "quick", "wait", "wait"]
        assert len(model.calls) == 1
    else:
        assert said == "Begun.quick ran 1 time."
        assert sorted(done(job)) == ["first", "inner", "quick", "slow", "wait", "wait"]
    assert len({key for _, key in marks(job)}) == 5 - (framework != "langgraph")


@only("agent_framework")
def test_a_handoff_a_plan_review_and_sub_workflows_go_on_after_a_kill(pair, model):
    one, two = pair
    model.reset([calls("handoff_to_calendar"), "Which delivery date should I record?"])
    handed = one.create("delivery", "Book a delivery.")
    assert text(handed) == "Which delivery date should I record?"
    model.reset(plan_and_finish)
    planned, forked = one.create("research", "Find out."), one.create("nested", "go")
    counted = one.create("twice", "go")
    counted = one.go_on(counted, answers(counted, "one"))
    assert [[each["kind"] for each in asked(r)] for r in (handed, planned, forked, counted)] == [
        ["handoff_user_input"], ["plan_review"], ["Number", "Number"], ["question"]
    ]  # fmt: skip
    one.server.kill()

    assert text(two.go_on(planned, answers(planned, "yes"))) == "The final answer."
    joined = two.go_on(forked, answers(forked, "1", "2"))
    assert [each["request"] for each in asked(joined)] == [{"name": "c"}]
    assert json.loads(text(two.go_on(joined, answers(joined, "3")))) == {"a": 1, "b": 2, "c": 3}
    assert text(two.go_on(counted, answers(counted, "two"))) == "one and two"
    model.reset(lambda call: "Delivery confirmed.")
    assert text(two.go_on(handed, answers(handed, "Tuesday"))) == "Delivery confirmed."
    assert (model.calls[0].instructions, model.calls[0].last) == (
        "You are calendar.",
        ("user", "Tuesday"),
    )
    # The user's turn may be taken again, by a plain message too.
    assert text(two.go_on(handed, "Friday")) == "Delivery confirmed."
    assert "Tuesday" not in json.dumps(model.calls[1].body)


@only("agent_framework")
def test_a_replica_that_never_wrote_a_sessions_model_reads_it(pair, model):
    one, two = pair
    first = one.create("diarist", "Monday")
    one.server.kill()
    for day in ("Tuesday", "Friday"):
        assert text(two.go_on(first, day)).endswith(day)
        assert "So far: ['Monday']" in json.dumps(model.calls[-1].body)


@only("agent_framework")
def test_a_branch_that_went_on_alone_is_killed_while_another_waits(pair, job):
    one, two = pair
    paused = one.create("gates", job)
    prompts = [each["request"]["prompt"] for each in asked(paused)]
    by_prompt = dict(zip(prompts, answers(paused, "yes", "yes", "yes"), strict=True))
    quick, slow, last = (by_prompt[f"{name} {job}"] for name in ("quick", "slow", "last"))
    first = two.go_on(paused, [quick])
    assert (text(first), len(asked(first))) == ("quick True. ", 2)
    running = one.go_on(first, [slow], background=True)
    wait_until(lambda: "wait" in done(job), "the slow branch")
    one.server.kill()
    Path(job, "open").touch()
    second = two.ended(running)
    assert (text(second), len(asked(second))) == ("slow True. ", 1)
    assert text(two.go_on(second, [last])) == "last True. "
    assert done(job) == ["quick", "slow", "wait", "slow", "wait", "last"]
