"""Waits, long steps, summaries, files, chats, schedules, webhooks, lists and encrypted data.

Each sample is opened two hours after it was made, so that what was due meanwhile comes about.
"""

import json
import re
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.e2e.protocol.wire import Api, answers, assistant, at, output, text, user
from tests.support.processes import wait_until

from .serving import ENCRYPTION_KEY, HERE, STORES, WEBHOOK_SECRET, opened

LATER = timedelta(hours=2)
both = pytest.mark.parametrize(("prefix", "word"), [("", "plain"), ("encrypted ", "sealed")])


class Receiver(BaseHTTPRequestHandler):
    """The SDK would refuse these webhooks for their date, so it does not check signatures."""

    def do_POST(self):
        self.server.got.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module", params=STORES)
def stored(request, tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.got = []
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        settings = {
            "REJOINDER_ENCRYPTION_KEYS": ENCRYPTION_KEY,
            "REJOINDER_WEBHOOK_URL": f"http://127.0.0.1:{receiver.server_port}",
            "REJOINDER_WEBHOOK_SECRET": WEBHOOK_SECRET,
        }
        copy = tmp_path_factory.mktemp("stored")
        with opened("format-2", request.param, copy, after=LATER, **settings) as sample:
            sample.webhooks = receiver.got
            yield sample
        receiver.shutdown()


@pytest.fixture
def api(stored):
    with Api(stored.served, "customer") as api:
        yield api


def continued(api, response):
    """The response in which the time, an event or steering went on from this one."""
    id = wait_until(lambda: api.read(response).get("next_response_id"), "it to be continued")
    return api.ended({"id": id})


def approve(approver):
    [request] = approver.get("/requests")["data"]
    approver.create(None, [output(request["id"], "yes")])


def effects(stored, word):
    return [effect for effect in stored.effects() if effect.startswith(word)]


def test_each_ended_response_reads_as_it_did(stored, api):
    for then in (each for name, each in stored.responses.items() if name != "killed"):
        now = api.read(then)
        assert {field: now[field] for field in then} == then


def test_the_lists_need_no_reindex(stored, api):
    made, backend = stored.responses, api.as_("backend")
    titles = {chat["id"]: chat["title"] for chat in api.get("/conversations", limit=100)["data"]}
    assert titles.keys() > {f"conv_{each['id'][5:29]}" for each in made.values()}
    assert titles[f"conv_{made['encrypted root']['id'][5:29]}"] == "sealed"
    assert made["long nap"]["id"] in str(backend.get("/responses", status="waiting", agent="nap"))
    [decision] = api.as_("sam").get("/requests", status="settled")["data"]
    assert (decision["prompt"], decision["answer"]) == ("Propose it?", "yes")
    assert decision["reason"] == "It pays."


def test_a_sleep_ends_at_its_time_and_not_before(stored, api):
    assert text(continued(api, stored.responses["short nap"])) == "Awake."
    assert "next_response_id" not in api.read(stored.responses["long nap"])
    assert effects(stored, "nap") == []


@both
def test_a_wait_gets_its_event(stored, api, prefix, word):
    event = {"name": "paid", "key": word, "data": {"amount": 40}}
    assert api.as_("backend").http.post("/events", json=event).is_success
    assert text(continued(api, stored.responses[f"{prefix}invoice"])) == f"{word}: 40"


@both
def test_a_kept_event_is_taken_and_its_key_is_still_bound(api, prefix, word):
    assert text(api.create("invoice", f"{word}-early")) == f"{word}-early: 7"
    other, once = {"name": "other"}, {"idempotency-key": word}
    assert api.as_("backend").http.post("/events", json=other, headers=once).is_client_error


def test_a_race_keeps_its_winner_and_an_open_one_is_decided(stored, api):
    approve(api.as_("finance"))
    assert text(api.go_on(stored.responses["leave"], [])) == "1, 1, True"
    assert effects(stored, "leave") == []


def test_a_quorum_keeps_its_votes_and_a_signed_answer_its_signer(stored, api):
    assert [api.as_(name).get("/requests")["data"] for name in ("sam", "sue")] == [[], []]
    approve(api.as_("sid"))
    assert text(api.go_on(stored.responses["merger"], [])).endswith("sam ['senior']: True")


def test_a_failed_long_step_is_listed_with_its_cause_and_goes_on_from_its_progress(stored, api):
    backend = api.as_("backend")
    [failed] = backend.get("/responses", status="failed")["data"]
    [step] = [e for e in backend.get(at(failed, "/trace"))["data"] if e.get("attempts")]
    assert (step["error"]["text"], step["arguments"][-1]) == ("no courier", "fail")
    assert text(backend.http.post(at(failed, "/resume")).json()) == "Mailed."
    assert effects(stored, "fail") == ["fail bo"]


def test_a_killed_long_step_is_taken_over_and_its_steering_follows(stored, api):
    assert text(continued(api, stored.responses["killed"])) == "800 lines"
    assert effects(stored, "hang") == ["hang bo"]


def test_a_summary_is_not_written_again_and_an_approval_can_be_edited(stored, api):
    paused, edit = stored.responses["talker"], {"approved": True, "arguments": {"amount": 7}}
    assert text(api.go_on(paused, answers(paused, json.dumps(edit)))) == "True, True"
    assert (effects(stored, "summary"), effects(stored, "pay")) == ([], ["pay 7"])


def test_a_file_is_served(stored, api):
    [cited] = stored.responses["report"]["output"][0]["content"][0]["annotations"]
    assert api.http.get(f"/files/{cited['file_id']}/content").content == b"hi"


@both
def test_a_chat_is_found_by_its_history_and_by_its_name(api, prefix, word):
    for earlier, headers in (([user(word), assistant(word)], {}), ([], {"x-rejoinder-chat": word})):
        body = {"model": "tally", "messages": [*earlier, user("more")]}
        reply = api.http.post("/chat/completions", json=body, headers=headers).json()
        assert reply["choices"][0]["message"]["content"] == f"{word} more"


@both
def test_a_branch_goes_on_and_a_log_is_replayed(stored, api, prefix, word):
    assert text(api.go_on(stored.responses[f"{prefix}branch"], "end")) == f"{word} right end"
    replay = api.replay(stored.responses[f"{prefix}root"], starting_after=2)
    assert '"sequence_number":3' in replay.text and word in replay.text


def test_a_schedule_makes_up_the_firing_that_it_missed(stored, api):
    def made_up():
        chats = api.as_("cron").get("/conversations")["data"]
        firings = [api.as_("cron").read({"id": chat["last_response_id"]}) for chat in chats]
        since = [float(each["metadata"]["scheduled_at"]) - stored.made_at for each in firings]
        return [seconds for seconds in since if 3600 < seconds <= LATER.total_seconds()]

    assert len(wait_until(made_up, "the missed firing")) == 1


def test_a_queued_webhook_is_sent(stored):
    def announced():
        return [each["data"].get("response_id") for each in stored.webhooks]

    wait_until(lambda: stored.responses["leave"]["id"] in announced(), "request.created")


def test_erasing_its_user_leaves_nothing_of_theirs_in_the_file(tmp_path):
    assert b"customer" in (HERE / "format-2" / "store.sqlite").read_bytes()
    erase, keys = "erase-user shop customer --yes", {"REJOINDER_ENCRYPTION_KEYS": ENCRYPTION_KEY}
    with opened("format-2", "sqlite", tmp_path, [erase], **keys) as stored:
        stored.served.stop()
    left = b"".join(file.read_bytes() for file in tmp_path.glob("store.sqlite*"))
    assert not re.search(rb"customer|plain|word word|ann 399|request\.created|history-", left)
