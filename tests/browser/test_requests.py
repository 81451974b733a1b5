"""Answering requests, in the chat and in the inbox."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import APP


def test_two_people_approve_a_refund_and_the_customer_sees_it_paid(visit, keyed_server):
    customer = visit(keyed_server.url, key="customer-key", agent="refund")
    customer.say("A17")
    customer.shows("waiting for an answer from manager and finance.")
    expect(customer.forms).to_have_count(0)
    expect(customer.turns).not_to_contain_text("[ref")

    for key, role in (("manager-key", "manager"), ("finance-key", "finance")):
        expect(customer.turns).not_to_contain_text("Refunded")
        approver = visit(keyed_server.url, key=key)
        approver.go("Inbox 1")
        expect(approver.forms).to_contain_text(f"for {role}")
        expect(approver.forms.locator("dd")).to_have_text(["A17", "40"])
        approver.button("Approve").click()
        expect(approver.forms).to_contain_text("Your answer was recorded.")
        expect(approver.page.get_by_role("link", name="Inbox", exact=True)).to_be_visible()
        expect(approver.page.locator("main")).not_to_contain_text("Refunded")

    customer.shows("Refunded 40 for order A17.")
    customer.page.reload()
    expect(customer.turns.get_by_text("Refunded 40 for order A17.")).to_have_count(1)


def test_a_customer_chats_on_while_a_manager_denies_a_tool(visit, keyed_server):
    customer = visit(keyed_server.url, key="customer-key", agent="support")
    customer.say("Please refund order C03")
    customer.shows("waiting for an answer from manager.")
    customer.say("Any news?")
    customer.shows("still waiting")

    manager = visit(f"{keyed_server.url}/#inbox", key="manager-key")
    expect(manager.forms).to_contain_text("Allow refund_order to run?")
    manager.page.get_by_label("Reason for denying").fill("It is past the return date")
    manager.button("Deny").click()
    customer.shows("It is past the return date")


def test_with_no_keys_one_person_answers_for_both_roles(visit, server):
    console = visit(server.url, agent="refund")
    console.say("B42")
    console.forms.filter(has_text="for manager").get_by_text("Approve", exact=True).last.click()
    expect(console.forms).to_have_count(1)
    console.forms.filter(has_text="for finance").get_by_role("button", name="Deny").click()
    console.shows("Denied refund Declined.")


def test_a_plan_is_sent_back_and_then_approved(visit, server):
    console = visit(server.url, agent="research")
    console.say("Is the bridge safe?")
    plan, feedback = console.forms.get_by_role("blockquote"), console.page.get_by_label("Feedback")
    expect(plan).to_contain_text("1. researcher gathers the figures.")
    console.button("Request changes").click()
    expect(feedback).to_have_accessible_description("Say what to change.")

    feedback.fill("cite the sources")
    console.button("Approve").click()
    expect(feedback).to_have_accessible_description(
        "Approving would drop this. Clear it, or request changes."
    )
    console.button("Request changes").click()
    expect(plan).to_contain_text("Also: cite the sources.")
    console.button("Approve").click()
    console.shows("On 'Is the bridge safe?': Two of the three sources agree.")
    expect(console.forms).to_have_count(0)
    expect(console.node("research: finished")).to_be_visible()


def test_a_models_errors_show_beside_their_fields_and_lose_nothing_typed(visit, server):
    console = visit(server.url, agent="booking")
    console.say("A table, please")
    form, send = console.forms, console.button("Send answer")

    def refused(label, words):
        control = form.get_by_label(label, exact=True)
        expect(control).to_have_attribute("aria-invalid", "true")
        expect(control.locator("+ .error")).to_contain_text(words)

    expect(form.locator("dd")).to_have_text(str(2**62 + 1))
    form.get_by_label("Seats").fill("a few")
    send.click()
    refused("Day", "This is required.")
    refused("Seats", "Enter a whole number")
    expect(form.get_by_label("Day")).to_be_focused()

    form.get_by_label("Day").fill("2030-01-31")
    form.get_by_label("Seats").fill("9")
    send.click()
    refused("Seats", "8")  # Only the server checks the range.

    form.get_by_label("Seats").fill("2")
    console.button("Add to Guests").click()
    form.get_by_label("Name").fill("A guest")
    form.get_by_label("Age").fill("-1")
    send.click()
    refused("Age", "0")
    expect(form.locator('[aria-invalid="true"]')).to_have_count(1)

    form.get_by_label("Age").fill("30")
    form.get_by_label("Room").select_option(label="garden")
    form.get_by_label("Voucher").fill(str(2**70 + 1))
    form.get_by_label("Extras").fill('{"cake": 1}')
    send.click()
    expect(form).to_have_count(0)
    expect(console.button("Copy as curl")).to_have_count(2)
    assert json.loads(console.turns.locator(".message .text").inner_text()) == {
        "day": "2030-01-31",
        "seats": 2,
        "room": "garden",
        "vegan": False,
        "guests": [{"name": "A guest", "age": 30}],
        "voucher": 2**70 + 1,
        "extras": {"cake": 1},
    }
    console.excuse("400")


TYPED = [
    ("decimal", {"Answer": "0.10"}, "Decimal('0.10')"),
    ("float", {"Answer": "-1.5e3"}, "-1500.0"),
    ("moment", {"Answer": "2030-01-31T09:30:00"}, "datetime.datetime(2030, 1, 31, 9, 30)"),
    ("time", {"Answer": "09:30"}, "datetime.time(9, 30)"),
    ("enum", {"Answer": ["2"]}, "<Size.LARGE: 2>"),
    ("literal", {"Answer": ["1"]}, "'1'"),
    ("no number", {}, "None"),
    ("no text", {}, "None"),
    ("list", {}, "[]"),
    ("tuple", {"Answer": '[1, "a"]'}, "(1, 'a')"),
    (
        "recursive",
        {"Name": "box", "Inside": '{"name": "lid"}'},
        "Part(name='box', inside=Part(name='lid', inside=None))",
    ),
    (
        "defaults",
        {"Remark": ""},
        "Seat(holder=Guest(name='A guest', age=30), companion=None, remark=None, tags=['window'])",
    ),
]


def test_each_kind_of_schema_gives_the_workflow_the_value_that_was_entered(visit, server):
    console = visit(server.url, agent="typed")
    for name, entries, value in TYPED:
        console.say(name)
        for label, entry in entries.items():
            control = console.forms.get_by_label(label)
            if isinstance(entry, list):
                control.select_option(label=entry)
            else:
                control.fill(entry)
        console.button("Send answer").click()
        expect(console.turns.locator(".turn").last.locator(".message .text")).to_have_text(
            f"Got {value}"
        )


def test_the_second_half_of_a_double_click_answers_nothing(visit, server):
    console = visit(server.url, agent="refund")
    console.say("C03")
    console.button("Approve").first.click()
    expect(console.button("Approve")).to_have_count(1)
    console.button("Approve").hover()
    console.page.mouse.down(click_count=2)
    console.page.mouse.up(click_count=2)
    console.button("Deny").click()
    console.shows("Declined.")


def test_answering_one_question_keeps_what_is_typed_into_another(visit, server):
    console = visit(server.url, agent="survey")
    console.say("Ask away")
    town, count = (console.page.get_by_role("form", name=n) for n in ("Which town?", "How many?"))
    town.get_by_label("Answer").fill('"Quoted" town')
    console.button("No").click()
    expect(console.turns.locator(".sent")).to_have_count(2)
    count.get_by_label("Answer").fill("007")
    count.get_by_label("Answer").press("Enter")
    expect(console.turns.locator(".sent")).to_have_count(3)
    town.get_by_role("button").click()
    console.shows("""['"Quoted" town', 7, False]""")


def test_what_a_deadline_brings_about_appears_by_itself(visit, server):
    console = visit(server.url, agent="impatient")
    console.say("Hello")
    console.shows("Nobody came.")
    expect(console.forms).to_have_count(0)


def test_a_request_answered_elsewhere_closes_in_its_place(visit, server):
    chat = visit(server.url, agent="slogan")
    chat.say("Teapots")
    expect(chat.forms).to_have_count(1)
    form = visit(f"{server.url}/#inbox").forms.filter(has_text="Teapots")
    expect(form.get_by_role("button", name="Approve")).to_be_visible()
    chat.button("Approve").click()
    expect(form).to_contain_text("This is no longer waiting for you.")
    expect(form.get_by_role("button")).to_have_count(0)


def test_an_answer_from_the_inbox_leads_to_the_chat_that_it_continued(visit, server):
    console = visit(server.url, agent="slogan")
    console.say("Kettles")
    expect(console.forms).to_have_count(1)
    console.go("Inbox")
    form = console.page.get_by_role("list", name="Requests").locator("form", has_text="Kettles")
    form.get_by_role("button", name="Approve").click()
    form.locator(".receipt").get_by_role("link", name="Open the chat").click()
    console.shows("KETTLES: YOU WILL WONDER")


@pytest.mark.parametrize("mcp", ["false", "true"])
def test_a_tool_is_approved_in_the_chat_in_either_spelling(visit, serve, mcp):
    console = visit(serve(APP, env={"REJOINDER_MCP_APPROVALS": mcp}).url, agent="support")
    console.say("Please refund order B42")
    expect(console.forms.locator("dd")).to_have_text("B42")
    console.button("Approve").click()
    console.shows("Approved billing Refunded 250 for order B42.")
