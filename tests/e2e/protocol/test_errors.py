"""Each row of the table of errors that no other test meets."""

import asyncio
from contextlib import ExitStack

import pytest

from rejoinder.server.ledger.format import fields, ids
from rejoinder.server.stores import Key, Write, open_store
from tests.support.redis import RedisServer

from .wire import APP, Api, answers, at, calls, refusal, text, user, why

UNKNOWN = {"id": "resp_" + "0" * 48}

ASKS = """
from rejoinder import Context, workflow

@workflow(version={version})
async def asks(ctx: Context, text: str) -> str:
    return await ctx.ask({prompt!r}) if text == "ask" else text

agents = [asks]
"""


@pytest.mark.parametrize("who", ["bob", "else"])
def test_an_unknown_response_and_anothers_are_alike(api, who):
    stranger = api.as_(who)
    for response in (UNKNOWN, {"id": "nonsense"}, api.create("echo", "Hi")):
        reply = stranger.post("echo", "Hi", after=response, stream=True)
        assert refusal(reply) == (400, "previous_response_not_found")
        for method, more in (("GET", ""), ("POST", "/cancel"), ("DELETE", "")):
            assert refusal(stranger.http.request(method, at(response, more))) == (404, "not_found")


@pytest.mark.parametrize("model", ["nobody", "nobody:chat", "door", None])
def test_an_unknown_agent_is_refused_with_the_known_ones(api, model):
    reply = api.post(model, "Hi")

    assert refusal(reply) == (400, "model_not_found") and "echo" in why(reply)


def test_a_conversation_and_a_previous_response_exclude_each_other(api):
    reply = api.post("echo", "Hi", after=UNKNOWN, conversation="conv_1")

    assert refusal(reply) == (400, "mutually_exclusive_parameters")


@pytest.mark.parametrize("key", [None, "wrong"])
def test_a_missing_or_wrong_key_is_refused(api, key):
    assert refusal(api.as_(key).post("echo", "Hi")) == (401, "invalid_api_key")


def test_a_request_past_a_size_limit_is_refused_and_takes_no_pauses_place(other, job):
    paused = other.create("pay", job.name)

    for size in (60_000, 300_000):
        assert refusal(other.post("echo", "x" * size)) == (413, "request_too_large")
        assert refusal(other.post(None, "x" * size, after=paused)) == (413, "request_too_large")
    assert text(other.go_on(paused, answers(paused, "yes"))) == "Paid."


def test_a_stream_past_the_limit_is_refused_before_it_has_any_effect(other, job):
    paused = other.create("pay", job.name)
    with (job + "-a").held(), ExitStack() as streams:
        for _ in range(2):
            streams.enter_context(other.until_first_word("slow", f"{job.name}-a"))

        reply = other.post(None, answers(paused, "yes"), after=paused, stream=True)

        assert refusal(reply) == refusal(other.replay(paused)) == (429, "rate_limit_exceeded")
        assert reply.headers["retry-after"]
    assert text(other.go_on(paused, answers(paused, "no"))) == "Declined."


def test_a_changed_workflow_refuses_the_answer_until_its_request_is_withdrawn(
    serve, store_url, tmp_path
):
    def deploy(prompt, version):
        (app := tmp_path / f"app_{len(prompt)}_{version}.py").write_text(
            ASKS.format(prompt=prompt, version=version)
        )
        return serve(app, store=store_url)

    with deploy("When?", 2) as server, Api(server) as api:
        paused = api.create("asks", "ask")
    with deploy("When?", 1) as server, Api(server) as api:
        assert refusal(api.post(None, "Monday", after=paused)) == (503, "unavailable")
    with deploy("Where?", 2) as server, Api(server) as api:
        assert refusal(api.post(None, "Monday", after=paused)) == (409, "workflow_changed")

        assert api.http.delete(f"/requests/{calls(paused)[0]}").json()["deleted"]

        assert text(api.go_on(paused, "Hello")) == "Hello"


def damage(store_url, response, prefix, data):
    """Overwrite one of a response's fields or, with no data, remove it."""
    id = ids.of_response(response["id"])
    name = prefix + id.own

    async def write():
        store = open_store(store_url)
        await store.open()
        change = Write(put={name: data}) if data else Write(delete=[name])
        await store.write(Key("shop", id.conversation), change)
        await store.close()

    asyncio.run(write())


def test_damaged_state_is_an_error_and_can_still_be_deleted(serve, store_url, desk):
    env = desk.env | {"REJOINDER_API_KEYS": "shop/ann:ann,shop/bob:bob,shop:shop,else:else"}
    with serve(APP, store=store_url, env=env) as server, Api(server, "ann") as api:
        conversation = api.sdk.conversations.create().id
        head = api.create("recall", "one", conversation=conversation)
        garbled, linked = api.create("recall", "one"), api.create("recall", "one")
    damage(store_url, head, fields.RESPONSE, None)
    damage(store_url, garbled, fields.RESPONSE, b"garbage")
    damage(store_url, linked, fields.SUCCESSOR, b"garbage")

    with server, Api(server, "ann") as api:
        for reply in (
            api.post("recall", "two", conversation=conversation),
            api.post("recall", "two", after=garbled),
            api.post("recall", [*garbled["output"], user("two")]),
            api.http.get(at(linked)),
        ):
            assert refusal(reply) == (500, "checkpoint_unreadable")
        assert refusal(api.as_("bob").http.delete(at(linked))) == (404, "not_found")
        # Nothing says any more whose the garbled one is.
        assert refusal(api.http.delete(at(garbled))) == (404, "not_found")
        for response, key in ((garbled, "shop"), (linked, "ann")):
            assert refusal(api.as_("else").http.delete(at(response))) == (404, "not_found")
            assert api.as_(key).http.delete(at(response)).json()["deleted"]
            assert refusal(api.http.get(at(response))) == (404, "not_found")


def test_a_store_that_is_down_is_unavailable(serve, desk, tmp_path):
    with RedisServer(tmp_path) as redis, Api(serve(APP, store=redis.url, env=desk.env)) as api:
        redis.kill()

        assert refusal(api.post("echo", "Hi", stream=True)) == (503, "unavailable")
        assert api.http.get("/readyz").status_code == 503
        assert api.http.get("/healthz").status_code == 200
