"""From "what failed?" to its cause, and to its mending."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import wait_until

from ..protocol.wire import Job, at, output, ref, refusal, text, why
from ..security.site import Site, inbox
from .conftest import APP, OPERATOR, command, run


def trace(api, response):
    return api.get(at(response, "/trace"))["data"]


def ended(events, name):
    return [event for event in events if event.get("name") == name and event["phase"] != "started"]


def test_payouts_that_failed_in_an_outage_are_listed_explained_and_resumed(site):
    job, orders = site.job(), [f"order{n}" for n in range(200)]
    customers = [site.caller("shop", name, replica=n) for n, name in enumerate(("ann", "bob"))]
    manager = site.caller("shop", "max", "manager")
    as_operator = {"url": site.servers[1].url, "api_key": "key-of-olga"}

    def approved(number):
        asked = customers[number % 2].create("payout", f"{job.name} {orders[number]}")
        assert manager.create(None, [output(ref(asked), "yes")])["status"] == "failed"
        return asked

    with job.broken(), ThreadPoolExecutor(4) as pool:
        chats = list(pool.map(approved, range(200)))
        own_failure = customers[0].create("careless", "Oh.")
        listed = run("runs", "--status", "failed", "--since", "12h", "--json", **as_operator)
        assert len(listed) == 201
        assert "failed again" in run("resume", listed[1]["id"], status=1, **as_operator)

    cause = run("runs", listed[2]["id"], **as_operator)
    assert "transfer of payout failed after 2 attempts: RuntimeError: the secret cause" in cause
    assert "in passage" in cause
    said = run("resume", "--all", **as_operator)
    assert "Resumed 200 of 200." in said and "Left out 1 " in said

    assert sorted(job.effects) == sorted(orders)
    [header, row] = run("runs", **as_operator).splitlines()
    assert row.split()[:2] == [own_failure["id"], "failed"] and header.startswith("RESPONSE")
    for number, asked in enumerate(chats):
        news = text(customers[number % 2].go_on(asked, []))
        assert news == f"Paid {('ann', 'bob')[number % 2]}: receipt-{orders[number]}."


def test_the_failures_of_one_chat_are_all_resumed_even_while_it_is_busy(site):
    job, busy, orders = site.job(), site.job(), [f"order{n}" for n in range(9)]
    cy, manager = site.caller("shop", "cy"), site.caller("shop", "max", "manager")
    chat = {"conversation": cy.http.post("/conversations", json={}).json()["id"]}
    with job.broken():
        for order in orders:
            cy.create("payout", f"{job.name} {order}", **chat)
            manager.create(None, [output(inbox(manager)[0]["id"], "yes")])

    as_operator = {"url": site.servers[1].url, "api_key": "key-of-olga"}
    with busy.held():
        cy.create("payout", f"{busy.name} last", **chat)
        manager.create(None, [output(inbox(manager)[0]["id"], "yes")], background=True)
        resuming = command("resume", "--all", "--user", "cy", **as_operator)
        with pytest.raises(subprocess.TimeoutExpired):
            resuming.communicate(timeout=4)

    assert resuming.communicate(timeout=120)[0] == "Resumed 9 of 9.\n"
    assert job.effects == orders


def test_a_schedules_failure_is_resumed_with_the_rest(tmp_path):
    with Site("sqlite", tmp_path, APP, OPERATOR | {"NIGHTLY": "nightly"}) as site:
        with Job(tmp_path, "nightly").broken():
            backend = site.start().caller("shop")
            failed = wait_until(lambda: backend.get("/responses", status="failed")["data"], "one")
        said = run("resume", "--all", url=site.servers[0].url, api_key="key-of-olga")
        assert "Left out" not in said and "next_response_id" in backend.read(failed[0])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["runs", "--since", "yesterday"], "such as 90m"),
        (["runs", "--api-key", "wrong"], "not valid"),
        (["runs", "--api-key", "kéy"], "not valid"),
        (["runs", "--api-key", "two\nlines"], "line break"),
        (["runs", "--url", "127.0.0.1:port"], "not a URL"),
        (["resume"], "--all"),
    ],
)
def test_a_mistake_gets_one_line(site, words, message):
    said = run(*words, status=1, url=site.servers[0].url)
    assert message in said and len(said.splitlines()) == 1


def test_an_operator_sees_a_steps_error_and_only_a_reader_its_content(site, tenant):
    job, backend = site.job(), site.caller(tenant)
    asked = site.caller(tenant, "ann").create("payout", f"{job.name} B42")
    with job.broken():
        failed = site.caller(tenant, "max", "manager").create(None, [output(ref(asked), "yes")])

    events = trace(site.caller(tenant, "olga", "operator"), failed)
    [step] = ended(events, "transfer")
    brief = {"type": "RuntimeError", "text": "the secret cause"}
    assert (step["phase"], step["attempts"], step["retried"]) == ("failed", 2, [brief])
    assert brief.items() < step["error"].items() and "in transfer" in step["error"]["traceback"]
    assert [event["type"] for event in events if "error" in event] == ["step", "failure"]
    assert "B42" not in str(events)

    assert ended(trace(backend, failed), "transfer")[0]["arguments"] == [job.name, "B42", "<deps>"]
    [step] = ended(trace(backend, backend.http.post(at(failed, "/resume")).json()), "transfer")
    assert (step["result"], step["attempts"]) == ("receipt-B42", 1)


def test_a_workflows_own_error_is_in_the_trace(site, tenant):
    backend = site.caller(tenant)
    events = trace(backend, backend.create("careless", "x" * 50_000))
    call, failure = (event["error"] for event in events if "error" in event)
    assert call["text"] == failure["text"] and call["text"].startswith("no good")
    assert len(call["text"]) < 2_100 and len(call["traceback"]) < 8_100


def test_each_part_of_a_long_step_has_its_own_cause(site, tenant):
    backend = site.caller(tenant)
    events = trace(backend, backend.create("staged", "Go."))
    [first], [second] = ended(events, "first"), ended(events, "second")
    assert (first["phase"], first["error"]["type"], first["sent"]) == ("failed", "KeyError", "Go.")
    assert (second["phase"], second["error"]["text"]) == ("failed", "not handled")


def test_a_tool_that_raised_is_failed_and_prompts_go_with_a_deleted_item(site, tenant):
    backend = site.caller(tenant)
    events = trace(backend, response := backend.create("clerk", "Where is my secret-parcel?"))
    [tool], [first, second] = ended(events, "tool:look_up"), ended(events, "model")
    assert (tool["phase"], tool["error"]["text"]) == ("failed", "the database is away")
    assert "B42" in tool["arguments"] and "Sorry." in str(second["result"])
    [prompt] = first["prompts"]
    assert (prompt["instructions"], prompt["tools"][0]["name"]) == ("Be brief.", "look_up")
    assert "secret-parcel" in str(prompt["messages"]) and "B42" in str(second["prompts"])

    items = f"/conversations/conv_{response['id'][5:29]}/items"
    backend.http.delete(f"{items}/{backend.get(items)['last_id']}")
    events = trace(backend, response)
    assert "secret-parcel" not in str(events)
    assert ended(events, "tool:look_up")[0]["error"] == {
        "type": "ConnectionError",
        "text": "",
        "traceback": None,
    }


def test_a_tenants_tokens_are_counted_across_replicas(site, tenant):
    here, there = (site.caller(tenant, "ann", replica=n) for n in range(2))
    asked = here.create("review", "Look.")
    here.create("spend", "60")
    there.create("spend", "39")
    here.create("spend", "1")
    for api in (here, there):
        reply = api.post("spend", "1")
        assert refusal(reply) == (429, "rate_limit_exceeded")
        assert "tenant_tokens_per_day" in why(reply) and int(reply.headers["retry-after"]) <= 86400
    assert here.http.delete(f"/requests/{ref(asked)}").status_code == 200
    assert text(site.caller("other" + tenant).create("spend", "1")) == "Spent."
