"""The forms of requests, and what the chat shows of their answers."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import DEMO


def test_two_people_approve_a_refund_and_the_customer_sees_it_paid(visit, keyed_server):
    customer = visit(keyed_server.url, key="customer-key", agent="refund")
    customer.say("A17")
    customer.shows("waiting for an answer from manager and finance.")
    expect(customer.forms).to_have_count(0)
    expect(customer.turns).not_to_contain_text("[ref")

    for key, role in (("manager-key", "manager"), ("finance-key", "finance")):
        expect(customer.turns).not_to_contain_text("Refunded")
        approver = visit(keyed_server.url, key=key)
        approver.go("Inbox")
        row = approver.open_row("Order A17")
        expect(row).to_contain_text(f"for {role}")
        expect(row.locator("dd")).to_have_text(["A17", "40"])
        row.get_by_role("button", name="Approve").click()
        expect(row).to_contain_text("The run went on.")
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
    row = manager.open_row("Allow refund_order to run?")
    expect(row).to_contain_text("Asked by customer")
    expect(row).to_contain_text("Refund an order in full.")
    expect(row.locator("dd")).to_have_text(["C03", "900"])
    reason = row.get_by_label("Reason for denying")
    reason.fill("It is past the return date")
    row.get_by_role("button", name="Approve").click()
    expect(reason).to_have_accessible_description(re.compile("^Nothing was sent"))
    reason.press("Tab")
    manager.page.keyboard.press("Enter")
    expect(row).to_contain_text("Your decision: Denied")
    customer.shows("It is past the return date")


def test_with_no_keys_one_person_answers_for_both_roles(visit, server):
    console = visit(server.url, agent="refund")
    console.say("B42")
    console.forms.filter(has_text="for manager").get_by_role("button", name="Approve").click()
    expect(console.forms).to_have_count(1)
    console.forms.filter(has_text="for finance").get_by_role("button", name="Deny").click()
    console.shows("Denied refund Declined.")


def test_a_managers_denial_ends_the_refund_without_finance(visit, server):
    console = visit(server.url, agent="refund")
    console.say("B42")
    form = console.forms.filter(has_text="for manager")
    form.get_by_label("Reason for denying").fill("Too late")
    form.get_by_role("button", name="Deny").click()
    console.shows("Denied Too late refund Declined.")
    expect(console.forms).to_have_count(0)


def test_a_plan_is_sent_back_and_then_approved(visit, server):
    console = visit(server.url, agent="research")
    console.say("Is the bridge safe?")
    plan, feedback = console.forms.get_by_role("blockquote"), console.page.get_by_label("Feedback")
    expect(plan).to_contain_text("researcher gathers the figures.")
    expect(console.box).to_have_accessible_description(re.compile("is sent as feedback"))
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
    console.button("Add to Guests").click()
    form.get_by_label("Name").fill("A guest")
    form.get_by_label("Age").fill("-1")
    send.click()
    refused("Seats", "It must be at least 1 and at most 8.")
    refused("Age", "It must be at least 0.")

    form.get_by_label("Seats").fill("2")
    form.get_by_label("Age").fill("30")
    form.get_by_label("Name").fill("Nobody")
    send.click()
    refused("Name", re.compile("^Give a real name"))  # Only the server can tell.
    expect(form.locator('[aria-invalid="true"]')).to_have_count(1)

    form.get_by_label("Name").fill("A guest")
    form.get_by_label("Room").select_option(label="Garden")
    form.get_by_label("Voucher").fill(str(2**70 + 1))
    form.get_by_label("Extras").fill('{"cake": 1}')
    send.click()
    expect(form).to_have_count(0)
    expect(console.button("Copy as curl")).to_have_count(2)
    assert json.loads(console.turns.locator(".message .markdown").inner_text()) == {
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
        expect(console.turns.locator(".turn").last.locator(".message .markdown")).to_have_text(
            f"Got {value}"
        )


def test_a_decimal_is_checked_as_a_number_and_nested_values_have_labels(visit, server):
    console = visit(server.url, agent="typed")
    console.say("decimal")
    console.forms.get_by_label("Answer").fill("1,5")
    console.button("Send answer").click()
    expect(console.forms).to_contain_text("Enter a number, such as 0.5.")

    console.page.goto(f"{server.url}/#agent=hasty")
    console.say("Wait 600")
    expect(console.forms.locator("dd li")).to_have_text(
        "Item name Teapot Fragile Yes", use_inner_text=True
    )


def test_a_value_cannot_be_made_to_read_backwards(visit, server):
    console = visit(server.url, agent="treasurer")
    console.say("\u202e54321")
    expect(console.forms.locator("dd").first).to_have_text("<U+202E>54321")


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
    expect(count).not_to_have_attribute("aria-busy", re.compile("."))  # Enter sent nothing.
    count.get_by_role("button", name="Send answer").click()
    expect(console.turns.locator(".sent")).to_have_count(3)
    town.get_by_role("button", name="Send answer").click()
    console.shows("""['"Quoted" town', 7, False]""")


def test_what_a_deadline_brings_about_appears_by_itself(visit, server):
    console = visit(server.url, agent="impatient")
    console.say("Hello")
    console.shows("Nobody came.")
    expect(console.forms).to_have_count(0)


@pytest.mark.parametrize("mcp", ["false", "true"])
def test_a_tool_is_approved_in_the_chat_in_either_spelling(visit, serve, mcp):
    console = visit(serve(DEMO, env={"REJOINDER_MCP_APPROVALS": mcp}).url, agent="support")
    console.say("Please refund order B42")
    expect(console.forms.locator("dd")).to_have_text(["B42", "250"])
    console.button("Approve").click()
    console.shows("Approved billing Refunded 250 for order B42.")
