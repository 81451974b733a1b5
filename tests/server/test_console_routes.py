"""What the API tells a client such as the console: branches, outcomes and the tools to approve."""

import pytest
from starlette.testclient import TestClient

from rejoinder import Context, workflow
from rejoinder.examples.refund import refund
from rejoinder.examples.support_desk import support
from rejoinder.server import create_app
from tests.support.processes import wait_until

KEYS = ["shop/ann:ann-key", "shop/max/manager:max-key", "shop/fay/finance:fay-key"]
KEYS += ["shop/mia/manager:mia-key", "shop:shop-key"]


@workflow
async def echo(ctx: Context, text: str) -> str:
    return text


@workflow
async def expectant(ctx: Context, seconds: float) -> str:
    return await ctx.wait_for("rang", str, timeout=seconds)


@pytest.fixture
def ask(sqlite_url):
    app = create_app([echo, expectant, refund, support], store=sqlite_url, api_keys=KEYS)
    with TestClient(app, base_url="http://localhost") as http:

        def send(user, method, path, **body):
            headers = {"authorization": f"Bearer {user}-key"}
            return http.request(method, path, headers=headers, json=body or None).json()

        yield send


def branches_of(response):
    return f"/conversations/conv_{response['id'][5:29]}/branches"


def test_branches_are_named_by_where_they_part_and_leave_out_what_is_deleted(ask):
    def say(text, after=None):
        previous = after and after["id"]
        return ask(
            "ann", "POST", "/responses", model="echo", input=text, previous_response_id=previous
        )

    def lines():
        listed = ask("ann", "GET", branches_of(root))["data"]
        return [(each["title"], [turn["id"] for turn in each["responses"]]) for each in listed]

    root = say("root")
    left, right = say("left", root), say("right", root)
    tip = say("tip", left)
    assert lines() == [
        ("left", [root["id"], left["id"], tip["id"]]),
        ("right", [root["id"], right["id"]]),
    ]
    ask("ann", "DELETE", f"/responses/{left['id']}")
    assert lines()[0] == ("tip", [root["id"], tip["id"]])


def test_a_denial_is_told_to_the_chat_the_history_and_the_other_approver(ask):
    paused = ask("ann", "POST", "/responses", model="refund", input="A17")
    manager, finance = (each["id"] for each in paused["pending"])
    assert ask("fay", "GET", f"/requests/{finance}")["outcome"] is None
    assert ask("fay", "GET", f"/requests/{manager}")["error"]["code"] == "not_found"

    no = {"type": "function_call_output", "call_id": manager, "output": "no"}
    ask("max", "POST", "/responses", input=[no], metadata={"reason": "Too late"})
    own, colleagues = (ask(user, "GET", f"/requests/{manager}") for user in ("max", "mia"))
    assert (own["outcome"], own["decision"]["answer"]) == ("answered", "no")
    assert (colleagues["outcome"], colleagues["decision"]) == ("answered", None)
    assert ask("fay", "GET", f"/requests/{finance}")["outcome"] == "withdrawn"
    (decision,) = ask("max", "GET", "/requests?status=settled&q=" + manager)["data"]
    assert (decision["reason"], decision["stalled"]) == ("Too late", False)
    first, second = ask("ann", "GET", branches_of(paused))["data"][0]["responses"]
    assert (first["held"], second["from_outside"]) == (True, True)
    assert second["settled"] == {manager: "answered"}


def test_a_tool_is_described_only_to_those_who_may_approve_it(ask):
    (tool,) = ask("max", "GET", "/models/support")["approvals"]
    assert (tool["name"], tool["description"]) == ("refund_order", "Refund an order in full.")
    assert ask("ann", "GET", "/models/support")["approvals"] == []


def test_an_approvers_reason_is_not_shown_to_the_chat(ask):
    paused = ask("ann", "POST", "/responses", model="refund", input="A17", metadata={"a": "b"})
    no = {"type": "function_call_output", "call_id": paused["pending"][0]["id"], "output": "no"}
    receipt = ask("max", "POST", "/responses", input=[no], metadata={"reason": "Looks like fraud"})
    shown = ask("ann", "GET", f"/responses/{receipt['id']}")
    assert shown["metadata"] == {"a": "b"} and "fraud" not in str(shown)


def test_the_first_yes_keeps_the_other_request_and_the_second_pays(ask):
    paused = ask("ann", "POST", "/responses", model="refund", input="B42")
    for user, wait in zip(("fay", "max"), reversed(paused["pending"]), strict=True):
        assert ask(user, "GET", f"/requests/{wait['id']}")["status"] == "open"
        yes = {"type": "function_call_output", "call_id": wait["id"], "output": "yes"}
        receipt = ask(user, "POST", "/responses", input=[yes])
    paid = ask("ann", "GET", f"/responses/{receipt['id']}")
    assert "refunded" in paid["output"][-1]["content"][0]["text"].lower() and not paid["pending"]


@pytest.mark.parametrize("outcome", ["answered", "withdrawn", "timed_out"])
def test_a_branch_says_how_a_wait_for_an_event_ended(ask, outcome):
    seconds = "0.1" if outcome == "timed_out" else "600"
    paused = ask("ann", "POST", "/responses", model="expectant", input=seconds)
    id = paused["pending"][0]["id"]
    if outcome == "answered":
        ask("shop", "POST", "/events", name="rang", data="Hello")
    elif outcome == "withdrawn":
        ask("ann", "DELETE", f"/requests/{id}")

    def settled():
        return ask("ann", "GET", branches_of(paused))["data"][0]["responses"][-1]["settled"]

    wait_until(settled, "the wait to end")
    assert settled() == {id: outcome}
