"""A response's life: streams, background, cancel, delete, its input, and not being stored."""

import asyncio

import pytest

from rejoinder.server.stores import open_store
from tests.support.processes import wait_until
from tests.support.strict import parse_sse

from .wire import (
    APP,
    Api,
    answers,
    assistant,
    at,
    at_once,
    events_in,
    refusal,
    text,
    texts,
    told,
    user,
    why,
)


def kinds(events):
    return [event["type"].removeprefix("response.") for event in events]


def gist(response):
    output = [item | {"id": None} for item in response["output"]]
    return response | {"id": None, "created_at": 0, "completed_at": 0, "output": output}


def test_plain_streamed_and_retrieved_forms_agree(api):
    plain, streamed = api.create("voices", "Hi"), api.create("voices", "Hi", stream=True)

    assert gist(plain) == gist(streamed)
    assert (api.read(plain), api.read(streamed)) == (plain, streamed)
    assert texts(plain["output"]) == ["a0 a1 a2 ", "b0 b1 b2 "]
    assert plain["output"][0]["summary"] == [{"type": "summary_text", "text": "Gathering."}]
    assert {item["agent"] for item in plain["output"]} == {"voices"}
    assert plain["usage"] is None


def test_a_replay_is_identical_to_the_live_stream_from_any_point(api):
    live = parse_sse(api.post("voices", "Hi", stream=True).text)
    response = live[0]["response"]

    assert parse_sse(api.replay(response).text) == live
    for after in range(len(live) + 1):
        assert parse_sse(api.replay(response, starting_after=after).text) == live[after + 1 :]
    with api.sdk.responses.stream(response_id=response["id"]) as stream:
        assert stream.get_final_response().output_text == text(live[-1]["response"])


def test_a_response_with_no_log_is_replayed_from_its_start_only(api, other):
    plain, expired = api.create("voices", "Hi"), other.create("voices", "Hi", stream=True)

    def is_refused():
        """The body stays unread, since the log may expire while it is sent."""
        query = {"stream": "true", "starting_after": 2}
        with other.http.stream("GET", at(expired), params=query) as reply:
            return reply.status_code == 400

    wait_until(is_refused, "the log to expire")

    for client, response in ((api, plain), (other, expired)):
        assert parse_sse(client.replay(response).text)[-1]["response"] == response
        assert refusal(client.replay(response, starting_after=2)) == (400, "invalid_request")


def test_a_dropped_stream_goes_on_and_is_resumed_with_no_gap_or_repeat(api, job):
    with job.held():
        with api.until_first_word("slow", job.name) as (response, read, _):
            seen = events_in(read)
        assert api.read(response)["status"] == "in_progress"
        query = {"stream": "true", "starting_after": seen[-1]["sequence_number"]}
        resumed = api.http.send(
            api.http.build_request("GET", at(response), params=query), stream=True
        )

    assert seen + parse_sse(resumed.read()) == parse_sse(api.replay(response).text)
    assert text(api.read(response)) == "One two. Done."


def test_a_setting_makes_a_disconnect_cancel_the_turn(other, job):
    with job.held():
        with other.until_first_word("slow", job.name) as (response, _, _):
            pass

        assert other.ended(response)["status"] == "cancelled"


def test_a_silent_stream_sends_comments(api, job):
    with job.held(), api.until_first_word("slow", job.name) as (_, _, lines):
        assert next(lines).startswith(":")


@pytest.mark.parametrize("stream", [False, True])
def test_a_background_response_is_queued_then_polled_or_streamed(api, job, stream):
    body = {"model": "slow", "input": job.name, "background": True, "stream": stream}
    with job.held():
        reply = api.http.send(api.http.build_request("POST", "/responses", json=body), stream=True)
        wait_until(lambda: job.effects, "the first step")
    if stream:
        events = parse_sse(reply.read())
    else:
        reply.read()
        assert (reply.json()["status"], reply.json()["output"]) == ("queued", [])
        events = parse_sse(api.replay(reply.json()).text)

    assert kinds(events[:3]) == ["created", "queued", "in_progress"]
    done = api.ended(events[0]["response"])
    assert (done, done["background"], text(done)) == (
        events[-1]["response"],
        True,
        "One two. Done.",
    )


@pytest.mark.parametrize("fields", [{}, {"background": True}, {"store": False}], ids=str)
def test_a_cancel_keeps_the_partial_output_and_ends_the_stream(api, job, fields):
    with job.held(), api.until_first_word("slow", job.name, **fields) as (response, read, lines):
        cancelled = api.http.post(at(response, "/cancel")).json()
        events = events_in([*read, *lines])

    assert (cancelled["status"], text(cancelled)) == ("cancelled", "One ")
    assert cancelled["output"][0]["status"] == "incomplete"
    assert kinds(events[-2:]) == ["error", "failed"] and events[-1]["response"] == cancelled
    assert job.effects == ["before"]
    if response["store"]:
        assert api.http.post(at(response, "/cancel")).json() == api.read(response) == cancelled


def test_cancelling_an_ended_response_returns_it(api):
    done = api.create("echo", "Hi")

    assert api.http.post(at(done, "/cancel")).json() == done


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_mid_message_closes_it_and_shows_nothing_of_the_exception(api, job, stream):
    with job.broken():
        reply = api.post("slow", job.name, stream=stream)
    failed = parse_sse(reply.text)[-1]["response"] if stream else reply.json()

    assert (reply.status_code, failed["status"], text(failed)) == (200, "failed", "One ")
    assert failed["output"][0]["status"] == "incomplete"
    assert "secret" not in reply.text
    wait_until(lambda: "the secret cause" in api.server.output(), "the log to have the cause")


def test_a_public_error_is_shown(api):
    assert api.create("odd", "public", stream=True)["error"]["message"] == "The shop is closed."


@pytest.mark.parametrize(("what", "said"), [("empty", [""]), ("nothing", [])])
def test_empty_output_is_a_whole_stream(api, what, said):
    for response in (api.create("odd", what, stream=True), api.create("odd", what)):
        assert (response["status"], texts(response["output"])) == ("completed", said)
        assert parse_sse(api.replay(response).text)[-1]["response"] == response


def test_a_deleted_response_is_neither_read_nor_continued_but_its_descendants_work(api):
    first = api.create("recall", "one", stream=True)
    second = api.go_on(first, "two")

    assert api.http.delete(at(first)).json()["deleted"]

    for reply in (
        *(api.http.get(at(first, more)) for more in ("", "/input_items", "?stream=true")),
        api.http.post(at(first, "/cancel")),
        api.http.delete(at(first)),
    ):
        assert refusal(reply) == (404, "not_found")
    assert refusal(api.post(None, "again", after=first)) == (400, "previous_response_not_found")
    assert told(api.create("recall", [*first["output"], user("again")]))["turn"] == 1
    assert told(api.go_on(second, "three"))["heard"] == ["one", "two", "three"]


@pytest.mark.parametrize("continued", [False, True])
def test_the_requests_of_a_deleted_response_cannot_be_answered(api, continued):
    paused = api.create("chat", "Hi")
    if continued:
        api.go_on(paused, "Monday")
    api.sdk.responses.delete(paused["id"])

    for sent in (answers(paused, "Friday"), [*paused["output"], *answers(paused, "Friday")]):
        assert refusal(api.post("chat", sent)) == (400, "unknown_call_id")


def test_deleting_a_running_response_stops_it(api, job):
    with job.held():
        running = api.create("slow", job.name, background=True)
        wait_until(lambda: job.effects, "the first step")
        api.sdk.responses.delete(running["id"])

    assert refusal(api.http.get(at(running))) == (404, "not_found")
    assert job.effects == ["before"]


def test_a_turn_that_races_a_delete_is_refused_or_whole(api):
    for _ in range(10):
        first = api.create("recall", "one")
        acts = [lambda r: api.post(None, "two", after=r), lambda r: api.http.delete(at(r))]
        second, _ = at_once(2, lambda n, acts=acts, first=first: acts[n](first))

        if second.is_error:
            assert refusal(second) == (400, "previous_response_not_found")
        else:
            assert told(api.go_on(second.json(), "three"))["heard"] == ["one", "two", "three"]


def test_input_items_are_paged_newest_first(api):
    words = [str(n) for n in range(25)]
    response = api.create("echo", [*map(assistant, words[:-1]), user(words[-1])])
    path = at(response, "/input_items")

    page = api.get(path)

    assert (texts(page["data"]), page["has_more"]) == (words[:4:-1], True)
    assert texts(api.get(path, after=page["last_id"])["data"]) == words[4::-1]
    paged = api.sdk.responses.input_items.list(response["id"], limit=7, order="asc")
    assert texts(item.to_dict() for item in paged) == words
    for query in ("limit=0", "limit=101", "limit=x", "order=up", "after=msg_1"):
        assert refusal(api.http.get(f"{path}?{query}")) == (400, "invalid_request")


@pytest.mark.parametrize("stream", [False, True])
def test_an_unstored_response_is_gone_once_it_ends(api, job, stream):
    response = api.create("slow", job.name, store=False, stream=stream)

    assert (text(response), response["store"]) == ("One two. Done.", False)
    assert refusal(api.http.get(at(response))) == (404, "not_found")
    assert refusal(api.post(None, "Hi", after=response)) == (400, "previous_response_not_found")
    resent = api.create("recall", [user("one"), *response["output"], user("two")], store=False)
    assert told(resent)["heard"] == ["one", "One two.", " Done.", "two"]


@pytest.mark.parametrize("stream", [False, True])
def test_an_unstored_pause_fails_and_says_why(api, job, stream):
    failed = api.create("pay", job.name, store=False, stream=stream)

    assert (failed["status"], failed["output"]) == ("failed", [])
    assert "'store': false" in failed["error"]["message"]


def test_an_unstored_response_leaves_no_record(serve, store_url, desk, job):
    async def records():
        store = open_store(store_url, readonly=True)
        await store.open()
        found = [key async for key in store.keys(None)]
        await store.close()
        return found

    with Api(serve(APP, store=store_url, env=desk.env)) as api:
        for model in ("echo", "slow", "pay"):
            api.create(model, job.name, store=False, stream=True)
        assert asyncio.run(records()) == []
        api.create("echo", "Hi")
        assert len(asyncio.run(records())) == 1


def test_what_must_be_stored_is_refused_with_store_false(api, job):
    paused = api.create("pair", job.name)

    for reply in (
        api.post("echo", "Hi", store=False, background=True),
        api.post("echo", "Hi", store=False, conversation=api.sdk.conversations.create().id),
        api.post(None, answers(paused, "1"), store=False, after=paused),
    ):
        assert refusal(reply) == (400, "invalid_request") and "store" in why(reply)
