"""Erasing a person, encrypting a store and rotating its keys."""

import re
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.processes import wait_until

from ..protocol.wire import answers, assistant, at, output, ref, refusal, text, user, why
from ..security.site import Site, inbox
from .conftest import APP, NEW, OLD, command, dump, run


def in_the_clear(site):
    """The dump, with all that is deflated in it inflated."""
    stored = dump(site)
    for start in re.finditer(b"RZ1:", stored):
        with suppress(zlib.error):
            stored += zlib.decompressobj().decompress(stored[start.end() :])
    return stored


def leave_words(api, word):
    """In every kind of field and log. Returns a pause."""
    made = api.http.post("/conversations", json={"items": [user(word)], "metadata": {"a": word}})
    api.create("clerk", word, conversation=made.json()["id"], stream=True, key=word)
    api.create("careless", word, instructions=word)
    api.create("expecting", word)
    assert api.create("draw", word)["status"] == "completed"
    for headers in ({}, {"x-rejoinder-chat": word}):
        body = {"model": "clerk", "messages": [user(word)]}
        assert api.http.post("/chat/completions", json=body, headers=headers).is_success
    first = api.create("clerk", word)
    for _ in range(2):
        api.go_on(first, word)
    return api.create("notes", f"{word} {'x' * 3000}", stream=True)


def post_event(site, key):
    event = {"name": "arrived", "key": key, "data": "anns-words"}
    return site.caller("shop").http.post("/events", json=event)


def stop(site):
    while site.servers:
        site.servers.pop().stop()


def test_after_erasing_a_user_none_of_their_words_are_stored(own_site):
    site = own_site.start(trace_content=True)
    ann, bob = site.caller("shop", "ann", "manager"), site.caller("shop", "bob")
    hers, his = leave_words(ann, "anns-words"), leave_words(bob, "bobs-words")
    namesakes = leave_words(site.caller("mill", "ann"), "mill-words")
    reviewed = bob.create("review", "Please look.")
    ann.create(None, [output(ref(reviewed), "anns-words")])
    for name in ("ann", "bob"):
        event = {"name": "arrived", "key": name, "data": f"{name}s-words"}
        assert site.caller("shop", name, "events").http.post("/events", json=event).is_success
    stop(site)
    assert b"anns-words" in in_the_clear(site)

    assert "Aborted" in run("erase-user", "shop", "ann", status=1, store=site.url)
    done = run("erase-user", "shop", "ann", "--yes", "--json", store=site.url)

    assert done == {"conversations": 8, "answers": 1, "events": 1, "in_use": [], "unreadable": []}
    assert b"anns-words" not in in_the_clear(site)
    assert not [row for row in site.stored("shop") if re.search(rb'user/ann|"listed".*"ann"', row)]
    site.start()
    ann, bob = site.caller("shop", "ann"), site.caller("shop", "bob")
    assert ann.get("/conversations")["data"] == [] and ann.http.get(at(hers)).status_code == 404
    assert text(bob.go_on(his, answers(his, "yes"))).startswith("bobs-words")
    assert text(bob.go_on(reviewed, [])) == "Reviewed."
    assert text(bob.create("expecting", "bob")) == "bob: bobs-words"
    assert bob.create("expecting", "ann")["pending"]
    namesake = site.caller("mill", "ann").go_on(namesakes, answers(namesakes, "yes"))
    assert text(namesake).startswith("mill-words")


def test_erasing_needs_the_keys_and_finishes_after_being_killed(site, tenant):
    ann = site.caller(tenant, "ann")
    for _ in range(100):
        ann.create("review", "Hers.")
    words = "erase-user", tenant, "ann", "--yes"
    assert "lacks" in run(*words, status=1, store=site.url)

    def records():
        return len(site.redis.client.keys(f"rejoinder:{{{tenant}:*"))

    assert records() == 100
    with command(*words, store=site.url, encryption_keys=OLD) as process:
        while records() == 100 and process.poll() is None:
            pass
        process.kill()
    run(*words, store=site.url, encryption_keys=OLD)
    assert records() == 0
    wait_until(lambda: b"ann" not in b"".join(site.stored(tenant)), "a sweep to take her name")


def test_an_erased_approvers_answer_goes_as_soon_as_no_run_needs_it(own_site):
    site = own_site.start(trace_content=True)

    def approve(name, role, answer, **metadata):
        api = site.caller("shop", name, role)
        api.create(None, [output(inbox(api)[0]["id"], answer)], metadata=metadata)

    def answered(comment):
        asked = site.caller("shop", "bob").create("countersigned", "Mine.")
        approve("max", "manager", f'{{"agreed": true, "comment": "{comment}"}}', reason=comment)
        return asked

    answered("first-words")
    approve("fay", "finance", "yes")
    paused = answered("second-words")
    stop(site)

    done = run("erase-user", "shop", "max", "--yes", "--json", store=site.url)

    assert (done["answers"], done["in_use"]) == (2, [f"conv_{paused['id'][5:29]}"])
    assert b"first-words" not in in_the_clear(site)
    backend = site.start().caller("shop")
    [waiting] = backend.get("/responses", status="waiting")["data"]
    assert "second-words" not in str(backend.get(at(waiting, "/trace")))
    assert "second-words" not in str(backend.get("/requests", status="settled"))
    approve("fay", "finance", "no")
    assert text(site.caller("shop", "bob").go_on(paused, [])) == "True, False."
    wait_until(lambda: b"second-words" not in b"".join(site.stored()), "the answer to go")


def test_a_deleted_message_leaves_the_queue_by_which_it_was_steered(own_site):
    ann, job = own_site.start().caller("shop", "ann"), own_site.job()
    with job.held():
        running = ann.create("slow", job.name, background=True)
        assert ann.http.post(at(running, "/steer"), json={"input": "anns-words"}).is_success
    ann.ended({"id": wait_until(lambda: ann.read(running).get("next_response_id"), "its turn")})
    items = f"/conversations/conv_{running['id'][5:29]}/items"
    [item] = [each for each in ann.get(items)["data"] if "anns-words" in str(each)]
    assert ann.http.delete(f"{items}/{item['id']}").is_success
    assert b"anns-words" not in b"".join(own_site.stored())


@pytest.mark.parametrize("words", [["erase-user", "shop", "ann"], ["erase-tenant", "shop"]])
def test_a_mistyped_store_is_not_reported_as_erased(tmp_path, words):
    said = run(*words, "--yes", status=1, store=f"sqlite:///{tmp_path}/no.db")
    assert "There is no store" in said


def test_a_mistyped_user_is_pointed_out(site, tenant):
    site.caller(tenant, "ann").create("count", "Hers.")
    said = run("erase-user", tenant, "Ann", "--yes", store=site.url, encryption_keys=OLD)
    assert "check both names" in said


def test_a_chat_that_resends_only_text_keeps_its_run_through_each_change_of_keys(own_site):
    site, history = own_site, []

    def say(keys):
        ann = site.start(encryption_keys=keys).caller("shop", "ann")
        history.append(user("One more."))
        reply = ann.http.post("/chat/completions", json={"model": "count", "messages": history})
        history.append(assistant(reply.json()["choices"][0]["message"]["content"]))
        stop(site)
        return history[-1]["content"]

    def histories():
        return set(re.findall(rb"history-\w+", b" ".join(site.stored())))

    assert [say(None), say(f"{OLD},clear")] == ["1", "2"]
    before = histories()
    run("reseal", store=site.url, encryption_keys=f"{NEW},{OLD}")
    assert len(histories()) == len(before) == 2 and not histories() & before
    assert not re.search(rb"RJ1:|One more", dump(site))
    if site.redis:
        assert all(site.redis.client.ttl(k) > 0 for k in site.redis.client.keys("rejoinder:{*"))
    assert say(NEW) == "3"


def test_with_keys_no_content_is_in_the_clear_and_without_them_it_is_left_alone(own_site):
    site = own_site.start(encryption_keys=OLD, trace_content=True)
    paused = leave_words(site.caller("shop", "ann"), "anns-words")
    assert post_event(site, "later").is_success
    stop(site)
    assert not re.search(rb"anns-words|RJ1:|RZ1:|RE1:|k:\w{24}:\w{16}", dump(site))

    before = [row for row in site.stored() if b"RK1:" in row]
    ann = site.start(encryption_keys=NEW).caller("shop", "ann")
    for reply in (ann.post(None, answers(paused, "yes")), ann.http.delete(at(paused))):
        assert refusal(reply) == (503, "unavailable") and "ENCRYPTION_KEYS" in why(reply)
    assert all(
        "ENCRYPTION_KEYS" in chat["unreadable"] for chat in ann.get("/conversations")["data"]
    )
    stop(site)
    assert [row for row in site.stored() if b"RK1:" in row] == before

    ann = site.start(encryption_keys=f"{NEW},{OLD}").caller("shop", "ann")
    assert len(ann.get("/conversations")["data"]) == 8
    assert text(ann.create("expecting", "later")) == "later: anns-words"
    assert post_event(site, "anns-words").is_success
    backend = site.caller("shop")
    wait_until(lambda: not backend.get("/responses", agent="expecting")["data"], "it to wake")
    assert "anns-words" in ann.replay(paused, starting_after=1).text
    assert text(ann.go_on(paused, answers(paused, "yes"))).startswith("anns-words")


def test_a_rotation_under_load_loses_nothing(tmp_path):
    with Site("redis", tmp_path, APP) as site:
        # Half way through a rolling change: each replica seals with another key.
        site.start(encryption_keys=f"{OLD},{NEW}", event_log_seconds=0.1)
        site.start(encryption_keys=f"{NEW},{OLD}", event_log_seconds=0.1)
        replicas, enough = (
            [site.caller("shop", "ann", replica=n) for n in range(2)],
            threading.Event(),
        )
        rotation = {"store": site.url, "encryption_keys": f"{NEW},{OLD}"}

        def chat(_):
            conversation, said = replicas[0].http.post("/conversations", json={}).json()["id"], []
            while not enough.wait(0.1):
                said.append(f"note{len(said)}")
                asked = replicas[len(said) % 2].create("notes", said[-1], conversation=conversation)
                kept = replicas[0].create(None, answers(asked, "yes"), conversation=conversation)
                assert text(kept) == " ".join(said)
            return conversation, said

        def connections():
            """Closed ones too, since the command may be done between two looks."""
            return site.redis.client.info("stats")["total_connections_received"]

        with ThreadPoolExecutor(4) as pool:
            chats, before = pool.map(chat, range(4)), connections()
            try:
                with command("reseal", **rotation) as killed:
                    wait_until(lambda: connections() > before, "it to connect")
                    killed.kill()
                command("reseal", **rotation).communicate(timeout=120)
            finally:
                enough.set()
            chats = list(chats)
        stop(site)
        assert run("reseal", "--json", **rotation)["left"] == []

        ann = site.start(encryption_keys=NEW).caller("shop", "ann")
        for conversation, said in chats:
            asked = ann.create("notes", "last", conversation=conversation)
            assert text(ann.go_on(asked, answers(asked, "yes"))) == " ".join([*said, "last"])
