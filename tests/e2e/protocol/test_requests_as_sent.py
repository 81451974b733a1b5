"""Ordinary requests as people really send them, and the routes that describe the server."""

import gzip
import json

import httpx
import pytest

from tests.support.strict import checked_http, parse_sse

from .wire import APP, assistant, at, refusal, text, told, user, why

HI = '{"model": "echo", "input": "Hi"}'


def send(api, content, path="/responses", **headers):
    return api.http.post(path, content=content, headers=headers)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", [None, "text/plain", "application/x-www-form-urlencoded"])
def test_a_body_is_json_whatever_its_mark_or_content_type(api, encoding, kind):
    headers = {"content-type": kind} if kind else {}

    assert text(send(api, f"\r\n{HI}\r\n".encode(encoding), **headers).json()) == "Hi"


@pytest.mark.parametrize("path", ["/responses", "/responses/", "/v1/responses/", "/v1//responses"])
def test_a_route_answers_with_or_without_v1_and_a_trailing_slash(api, path):
    assert text(send(api, HI, api.server.url + path).json()) == "Hi"


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http2_is_passed_over_and_the_body_read(api, chunked):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": ""}
    headers = {"authorization": "Bearer ann", **offer}
    with httpx.Client(base_url=api.server.url, headers=headers, trust_env=False) as client:
        for _ in range(2):
            body = iter([HI.encode()]) if chunked else HI
            assert text(client.post("/responses", content=body).json()) == "Hi"


def test_nulls_and_unknown_fields_are_ignored(api):
    known = api.get("/openapi.json")["components"]["schemas"]["CreateResponse"]["properties"]
    extras = {"include": ["reasoning.encrypted_content"], "tools": [], "colour": {"a": 1}}
    item = {"type": None, "id": None, "status": None, "role": "user", "content": "Hi", "name": "Al"}
    body = dict.fromkeys(known) | extras | {"model": "echo", "input": [item]}

    assert text(api.http.post("/responses", json=body).json()) == "Hi"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("sent", "heard"),
    [
        ("שלום 你好 👩‍👩‍👧 e\u0301", None),
        ("a\u2028b\u2029c\x85d\r\n\ndata: [DONE]\n\n", None),
        ('\x00\x1b%d {} \\u0041 "', None),
        (" ", None),
        ("cut \ud83d", "cut \ufffd"),
    ],
)
def test_any_text_comes_back_as_it_was_sent(api, sent, heard, stream):
    body = {"model": "echo", "input": sent, "stream": stream, "metadata": {sent: sent}}

    reply = send(api, json.dumps(body), accept="application/json")

    response = parse_sse(reply.text)[-1]["response"] if stream else reply.json()
    assert text(response) == (heard or sent)
    assert api.read(response) == response
    assert api.get(at(response, "/input_items"))["data"][0]["content"][0]["text"] == (heard or sent)


def test_a_body_of_megabytes_is_read_like_any_other(api):
    words = "é" * 1_500_000

    assert text(api.create("echo", words, store=False)) == words
    assert refusal(send(api, json.dumps({"input": words})[:-1])) == (400, "invalid_json")


def test_our_reasoning_resent_as_think_text_is_dropped(api):
    history = [user("one"), assistant("<think>Gathering.</think>\nSo."), user("two")]

    assert told(api.create("recall", history))["heard"] == ["one", "So.", "two"]


def test_a_typed_input_is_parsed_from_json_text(api):
    assert told(api.create("order", '{"item": "tea", "count": 2}')) == {"item": "tea", "count": 2}
    reply = api.post("order", '{"item": "tea"}', stream=True)
    assert refusal(reply) == (400, "invalid_request") and "count" in why(reply)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no body"),
        (b"{'input': 'Hi'}", "line 1"),
        (b"[]", "object"),
        (b'{"input": "caf\xe9"}', "UTF-8"),
        (b'{"temperature": NaN}', "NaN"),
    ],
)
def test_a_body_that_is_no_json_object_is_refused_with_the_cause(api, content, cause):
    reply = send(api, content)

    assert refusal(reply) == (400, "invalid_json") and cause in why(reply)


def test_a_compressed_body_is_refused(api):
    reply = send(api, gzip.compress(HI.encode()), **{"content-encoding": "gzip"})

    assert refusal(reply) == (415, "unsupported_encoding")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"top_logprobs": 3}, "top_logprobs"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"moderation": {"model": "any"}}, "moderation"),
        ({"context_management": [{"type": "compaction"}]}, "context_management"),
    ],
)
def test_a_known_field_that_cannot_be_honoured_is_refused_by_name(api, fields, param):
    reply = api.post("echo", "Hi", **fields)

    assert refusal(reply) == (400, "unsupported_parameter")
    assert reply.json()["error"]["param"] == param


def test_a_wrong_route_or_method_is_an_error_of_the_usual_shape(api):
    assert refusal(api.http.put("/responses")) == (405, "method_not_allowed")
    assert "messages" in why(send(api, HI, "/chat/completions"))


def test_the_served_agents_are_the_models(api):
    assert {"echo", "desk"} <= {model.id for model in api.sdk.models.list()}
    assert api.sdk.models.retrieve("desk:chat").id == "desk:chat"
    assert refusal(api.http.get("/models/door")) == (404, "not_found")


def test_only_the_probes_need_no_key(server):
    for path in ("/healthz", "/readyz", "/readiness", "/v1/healthz"):
        assert httpx.get(server.url + path, trust_env=False).status_code == 200
    for path in ("/metrics", "/openapi.json", "/models"):
        assert httpx.get(server.url + path, trust_env=False).status_code == 401


def test_the_model_may_be_left_out_when_only_one_is_served(serve, desk):
    with checked_http(serve(f"{APP}:echo", env=desk.env).url) as http:
        assert text(http.post("/responses", json={"input": "Hi"}).json()) == "Hi"
