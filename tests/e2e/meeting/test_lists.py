"""Finding chats, failures and decisions, and resuming a failure by its id."""

import pytest

from ..protocol.wire import at, at_once, calls, output, refusal, text, texts
from .chat import Chat, approve, every_place, waiting, withdraw
from .venue import own


@pytest.fixture
def operator(venue, tenant):
    return venue.caller(tenant, "olga", "operator", replica=1)


def chats(api, **query):
    return api.get("/conversations", **query)["data"]


def runs(api, status=None, **query):
    return api.get("/responses", **({"status": status} if status else {}), **query)["data"]


def settled(api, **query):
    return api.get("/requests", status="settled", **query)["data"]


def ids(entries):
    return [entry["id"] for entry in entries]


def conversation_of(response):
    return f"conv_{response['id'][5:29]}"


def resume(api, response, **body):
    return api.http.post(at(response, "/resume"), json=body or None)


def failed_claim(chat, manager, job):
    chat.say(f"claim {job.name} manager")
    with job.broken():
        failed = approve(manager, waiting(manager)[0])
    assert failed["status"] == "failed"
    return failed


def test_chats_are_listed_by_their_latest_activity(venue, tenant, ann):
    first = ann.create("shop", "  Where is\nmy parcel? " + "x" * 200)
    made = Chat(ann, model="clerk")
    made.say("Hello")
    empty = ann.http.post("/conversations", json={"metadata": {"title": "Plans"}}).json()
    ann.create("shop", "Not kept", store=False)
    bobs = venue.caller(tenant, "bob").create("shop", "Mine")
    latest = ann.go_on(first, "Again")

    listed = chats(ann)
    assert ids(listed) == [conversation_of(first), empty["id"], made.conversation]
    assert [chat["title"] for chat in listed] == [
        f"Where is my parcel? {'x' * 59}…",
        "Plans",
        "Hello",
    ]
    assert [chat["agent"] for chat in listed] == ["shop", None, "clerk"]
    assert [chat["last_response_id"] for chat in listed] == [latest["id"], None, made.last["id"]]
    assert listed[0]["user"] == "ann" and listed[0]["updated_at"] == latest["created_at"]
    assert ann.get(f"/conversations/{listed[0]['id']}", include="summary") == listed[0]
    assert chats(ann, order="asc") == listed[::-1]
    assert chats(ann, limit=1, after=listed[0]["id"]) == listed[1:2]
    assert chats(ann, agent="clerk") == listed[2:]
    assert chats(ann, user="bob") == chats(venue.caller("other" + tenant)) == []

    backend = venue.caller(tenant)
    assert len(chats(backend)) == 4
    assert ids(chats(backend, user="bob")) == [conversation_of(bobs)]
    assert ids(chats(backend, agent="shop")) == [conversation_of(first), conversation_of(bobs)]


def test_the_id_of_any_chat_works_as_a_conversation(venue, tenant, ann):
    second = ann.go_on(ann.create("shop", "secret-one"), "two")
    id, path = conversation_of(second), f"/conversations/{conversation_of(second)}"
    assert refusal(venue.caller(tenant, "bob").http.get(path)) == (404, "not_found")
    assert ann.http.post(path, json={"metadata": {"a": "b"}}).json()["metadata"] == {"a": "b"}

    third = ann.go_on(second, "three")
    seen = ann.create("shop", "look", conversation=id)
    items = ann.get(f"{path}/items", order="asc")["data"]
    assert texts(items)[::2] == ["secret-one", "two", "three", "look"]
    assert text(seen) == "Secrets seen: 1."

    assert chats(ann)[0]["title"] == "secret-one"
    ann.http.delete(f"{path}/items/{items[0]['id']}")
    assert chats(ann)[0]["title"] is None
    assert text(ann.go_on(third, "look")) == "Secrets seen: 0."
    assert not venue.holds(tenant, "secret-one")
    assert ann.http.delete(path).status_code == 200
    assert chats(ann) == [] and refusal(ann.http.get(at(second))) == (404, "not_found")


def test_a_chat_follows_the_deletion_of_its_responses(venue, tenant, ann):
    second = ann.go_on(first := ann.create("shop", "one"), "two")
    ann.http.delete(at(second))
    assert [chat["last_response_id"] for chat in chats(ann)] == [first["id"]]
    ann.http.delete(at(first))
    assert venue.stored(tenant) == []


@pytest.mark.parametrize(
    "path",
    [
        "/conversations?usr=ann",
        "/conversations?after=conv_" + "0" * 24,
        "/conversations?after=%00",
        "/responses?status=completed",
        "/responses?state=failed",
        "/responses?status=failed&status=waiting",
        "/responses?after=resp_" + "0" * 48,
        "/requests?status=closed",
        "/requests?search=x",
        "/requests?status=settled&after=call_" + "0" * 48,
    ],
)
def test_an_unknown_filter_or_cursor_is_refused(operator, path):
    assert refusal(operator.http.get(path)) == (400, "invalid_request")


def test_an_operator_lists_unfinished_responses_without_their_content(
    venue, tenant, ann, operator, job
):
    paused = ann.create("shop", f"claim {job.name} me\nsecret-text", metadata={"a": "secret-text"})
    with job.broken():
        failed = ann.create("shop", f"work {job.name}")
    with job.held():
        running = ann.create("shop", f"work {job.name}", background=True)
        listed = runs(operator)
        assert ids(listed) == ids([running, failed, paused])
        assert [run["listed_as"] for run in listed] == ["in_progress", "failed", "waiting"]
        assert ids(runs(operator, "in_progress")) == [running["id"]]
        assert (
            runs(operator, "queued")
            == runs(operator, user="bob")
            == runs(operator, agent="x")
            == []
        )
    assert {(run["agent"], run["user"]) for run in listed} == {("shop", "ann")}
    assert "secret-text" not in str(listed) and not any(run["output"] for run in listed)
    assert runs(venue.caller(tenant), "waiting")[0]["output"] == paused["output"]
    assert refusal(ann.http.get("/responses")) == (403, "not_allowed")
    assert runs(venue.caller("other" + tenant)) == []

    ann.ended(running)
    ann.go_on(paused, [output(calls(paused)[0], "yes")])
    assert ids(runs(operator, after=running["id"])) == [failed["id"]]
    ann.go_on(failed, "Never mind.")
    assert runs(operator) == []
    assert refusal(resume(operator, failed)) == (409, "already_continued")


@every_place
@pytest.mark.parametrize("chats_on", [False, True])
def test_an_operator_resumes_a_failure_and_the_chat_hears(
    ann, manager, operator, job, way, chats_on
):
    chat = Chat(ann, way)
    failed = failed_claim(chat, manager, job)
    if chats_on:
        chat.say("Any news?")
    assert [(run["id"], run["repeatable"]) for run in runs(operator, "failed")] == [
        (failed["id"], False)
    ]

    with job.broken():
        again = resume(operator, failed).json()
    assert (
        ids(runs(operator, "failed")) == [again["id"]]
        and "failed again" in again["error"]["message"]
    )
    receipts = [reply.json() for reply in at_once(3, lambda _: resume(operator, again))]

    assert len(set(ids(receipts))) == 1 and text(receipts[0]) == "The run was resumed."
    assert job.effects == ["approved"] and runs(operator, "failed") == []
    assert ann.read(failed)["next_response_id"] == again["id"]
    assert "The claim is approved." in text(chat.say("And now?"))
    assert settled(manager)[0]["response_status"] == "completed"


def test_only_the_owner_and_operators_resume_and_only_a_failure(venue, tenant, ann, manager, job):
    failed = failed_claim(Chat(ann), manager, job)
    strangers = venue.caller(tenant, "bob"), manager, venue.caller("other" + tenant)
    assert {refusal(resume(stranger, failed)) for stranger in strangers} == {(404, "not_found")}
    assert refusal(resume(ann, failed, background="yes")) == (400, "invalid_request")
    done = ann.ended(resume(ann, failed, background=True).json())
    assert text(done) == "The claim is approved."
    assert refusal(resume(ann, done)) == (400, "invalid_request")


def test_a_withdrawal_takes_a_failure_off_the_list(ann, manager, operator, job):
    chat = Chat(ann)
    failed = failed_claim(chat, manager, job)
    chat.say("Any news?")
    withdraw(manager, settled(manager)[0]["call_id"])
    assert runs(operator, "failed") == []
    assert refusal(resume(operator, failed)) == (409, "already_continued")
    assert job.effects == []


def test_a_caller_lists_what_they_decided(venue, tenant, ann, manager, job):
    for _ in range(3):
        ann.create("shop", f"claim {job.name} manager")
    open_, taken_back, denied = waiting(manager)
    made = manager.create(None, [output(denied, "no")])
    withdraw(manager, taken_back)

    listed = settled(manager)
    assert [(e["call_id"], e["outcome"], e["answer"]) for e in listed] == [
        (taken_back, "withdrawn", None),
        (denied, "answered", "no"),
    ]
    assert listed[1]["response_id"] == made["id"] and listed[1]["settled_at"] == made["created_at"]
    assert (listed[1]["asked_by"], listed[1]["settled_by"]) == ("ann", "max")
    assert settled(manager, after=taken_back) == listed[1:]
    assert settled(venue.caller(tenant)) == listed
    colleague = venue.caller(tenant, "meg", "manager")
    assert settled(colleague) == settled(ann) == []
    assert refusal(colleague.http.get(f"/requests?status=settled&after={denied}"))[0] == 400

    assert ids(manager.get("/requests", q="AGREED ann")["data"]) == [open_]
    assert manager.get("/requests", q="agreed bob")["data"] == []
    for call_id, reason in ((denied, "answered"), (taken_back, "withdrawn")):
        assert colleague.post(None, [output(call_id, "yes")]).json()["error"]["reason"] == reason


def test_a_late_answer_is_told_of_the_deadline(venue, ann, job):
    paused = ann.create("shop", f"claim {job.name} me 0.1")
    venue.let_the_sweepers_pass()
    assert (
        ann.post(None, [output(calls(paused)[0], "yes")]).json()["error"]["reason"] == "timed_out"
    )
    assert settled(ann) == []


def test_a_damaged_chat_is_listed_as_such_and_closes_no_list(venue, tenant, ann, operator, job):
    sound, damaged = (ann.create("shop", f"claim {job.name} me") for _ in range(2))
    venue.overwrite(tenant, damaged, {f"r:{own(damaged)}": b"RJ1:broken"})
    for listed in (chats(ann), runs(operator)):
        assert ["unreadable" in entry for entry in listed] == [True, False]
    assert ids(runs(operator, after=damaged["id"])) == [sound["id"]]
