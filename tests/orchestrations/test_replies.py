"""Files, citations, refusals and a tool's notes, as a client gets them."""

import json
from pathlib import Path

import pytest

from tests.e2e.protocol.wire import at, text
from tests.e2e.security.site import Site, fresh

each_way = pytest.mark.parametrize("how", [{}, {"stream": True}], ids=str)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    app = Path(__file__).with_name("replies_app.py")
    with Site("redis", tmp_path_factory.mktemp("replies"), app) as site:
        yield site.start(replicas=2)


@pytest.fixture
def tenant():
    return fresh()


@pytest.fixture
def ann(site, tenant):
    return site.caller(tenant, "ann")


def annotations(response):
    return response["output"][-1]["content"][0]["annotations"]


def fetch(api, annotation):
    return api.http.get(f"/files/{annotation['file_id']}/content")


@each_way
def test_citations_and_files_are_annotations_and_any_replica_serves_the_files(
    site, tenant, ann, how
):
    response = ann.create("artist", "rich", **how)
    page, picture, file, linked = annotations(response)
    span = {"start_index": 0, "end_index": 5}
    assert page == {
        "type": "url_citation",
        "url": "https://example.com/tea",
        "title": "Tea",
        **span,
    }
    assert (picture["filename"], linked["url"]) == ("image.png", "https://example.com/a")
    elsewhere = site.caller(tenant, "ann", replica=1)
    assert annotations(elsewhere.read(response)) == annotations(response)
    assert fetch(elsewhere, picture).content == b"a picture"
    served = fetch(elsewhere, file)
    assert (served.content, served.headers["content-security-policy"]) == (b"<b>", "sandbox")
    assert served.headers["content-disposition"] == "attachment; filename*=UTF-8''a%22%0D%0Ab.html"


def test_the_sdk_streams_an_annotation_and_downloads_its_file(ann):
    with ann.sdk.with_options(default_headers=dict(ann.http.headers)) as sdk:
        with sdk.responses.stream(model="artist", input="picture") as stream:
            (added,) = [e for e in stream if e.type == "response.output_text.annotation.added"]
            (annotation,) = stream.get_final_response().output[0].content[0].annotations
        assert added.annotation_index == 0
        assert sdk.files.content(annotation.file_id).read() == b"a picture"


def test_a_tools_note_is_shown_and_its_own_file_is_not(ann):
    response = ann.create("artist", "look", stream=True)
    assert response["output"][0]["summary"][0]["text"] == "Looking."
    (picture,) = annotations(response)
    assert picture["file_id"].endswith("3p0")
    assert fetch(ann, {"file_id": picture["file_id"][:-3] + "2p1"}).status_code == 404


def test_a_file_goes_with_its_item_or_its_response(site, tenant, ann):
    conversation = ann.http.post("/conversations", json={}).json()["id"]
    first = ann.create("artist", "look", conversation=conversation)
    ann.http.delete(f"/conversations/{conversation}/items/{first['output'][-1]['id']}")
    later = text(ann.create("artist", "What did you draw?", conversation=conversation))
    assert "YSBwaWN0dXJl" not in later and "c2VjcmV0" in later
    ann.http.delete(at(second := ann.create("artist", "picture")))
    assert [fetch(ann, *annotations(each)).status_code for each in (first, second)] == [404, 404]


def test_with_nothing_stored_a_file_comes_inline(ann):
    (picture,) = annotations(ann.create("artist", "picture", store=False))
    assert picture["url"] == "data:image/png;base64,YSBwaWN0dXJl"


def test_a_file_of_bad_data_is_named(ann):
    reply = fetch(ann, *annotations(ann.create("artist", "broken")))
    assert reply.status_code == 404 and "base64" in reply.json()["error"]["message"]


def test_a_running_turns_file_can_be_fetched_and_its_cancelled_text_is_remembered(ann):
    body = {"model": "unfinished", "input": "Go", "stream": True}
    with ann.http.stream("POST", "/responses", json=body) as stream:
        events = (
            json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data: {")
        )
        response = next(events)["response"]
        annotation = next(event["annotation"] for event in events if "annotation" in event)
        next(event for event in events if event.get("delta") == "Take the train.")
        assert fetch(ann, annotation).content == b"a picture"
        assert ann.http.post(f"{at(response)}/cancel").json()["status"] == "cancelled"
    assert text(ann.go_on(response, "What was that?")) == "Take the train."


@each_way
@pytest.mark.parametrize("agent", ["artist", "guarded"])
def test_a_models_or_a_guards_refusal_is_a_refusal_part(ann, agent, how):
    response = ann.create(agent, "refuse", **how)
    assert (response["status"], response["error"]) == ("completed", None)
    assert response["output"][0]["content"] == [{"type": "refusal", "refusal": "I cannot."}]
    assert ann.replay(response).text.count("event: response.refusal.delta") == 1
