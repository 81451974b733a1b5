"""The inbox, the history of decisions, and an operator's runs."""

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import answer, api, begin, lose_the_reply


def click(row, name):
    row.get_by_role("button", name=name, exact=True).click()


def test_a_decision_is_named_at_once_and_stays_in_the_history(visit, keyed_server, gate):
    for parcel in (gate.name, f"other {gate.name[::-1]}"):
        begin(keyed_server, "shipping", parcel, "customer-key")
    manager = visit(f"{keyed_server.url}/#inbox", key="manager-key")
    row = manager.open_row(gate.name)
    click(row, "Approve")
    expect(row).to_contain_text("Your decision: Approved")
    expect(row).to_contain_text("The run is going on")
    expect(row.get_by_role("button", name="Deny")).to_have_count(0)
    expect(row.get_by_label("Reason for denying")).to_be_hidden()
    other = manager.open_row(gate.name[::-1])
    other.get_by_label("Reason for denying").fill("Not paid for")
    click(other, "Deny")
    expect(other).to_contain_text("Your decision: Denied")
    gate.with_name(f"{gate.name}-courier").touch()

    later = visit(f"{keyed_server.url}/#history", key="manager-key")
    expect(later.row(gate.name, "Decisions").locator(".status")).to_have_text("Approved")
    denied = later.open_row(gate.name[::-1], "Decisions")
    for words in ("Denied", "Answered by boss", "Not paid for"):
        expect(denied).to_contain_text(words)


@pytest.mark.parametrize("clicks", [True, False], ids=["clicked", "watched"])
def test_a_lost_race_says_what_won_and_closes_the_card(visit, keyed_server, gate, clicks):
    server = keyed_server
    taken, dropped = (begin(server, "shipping", f"{gate.name} {n}", "customer-key") for n in "ab")
    manager = visit(f"{server.url}/#inbox", key="manager-key")
    rows = [manager.open_row(f"{gate.name} {n}") for n in "ab"]
    expect(rows[0].get_by_role("button", name="Approve")).to_be_visible()
    height = rows[0].bounding_box()["height"]
    if clicks:
        manager.page.route("**/v1/requests?*", lambda route: None)  # The page hears nothing.
    answer(server, taken, "false", "deputy-key")
    api(server, "DELETE", f"requests/{dropped['pending'][0]['id']}", "customer-key")
    for row, words in zip(
        rows, ("Someone else answered this first.", "This was withdrawn."), strict=True
    ):
        if clicks:
            click(row, "Approve")
        expect(row.locator(".receipt")).to_have_text(words + " Your click did not count." * clicks)
        expect(row.get_by_role("button")).to_have_count(0)
    if not clicks:  # Nothing below it has moved.
        assert rows[0].bounding_box()["height"] == pytest.approx(height, abs=1)
    manager.excuse("40[09]")


def test_a_click_that_repeats_a_colleagues_answer_is_not_called_ones_own(visit, keyed_server, gate):
    paused = begin(keyed_server, "shipping", gate.name, "customer-key")
    manager = visit(f"{keyed_server.url}/#inbox", key="manager-key")
    row = manager.open_row(gate.name)
    manager.page.route("**/v1/requests?*", lambda route: None)  # The page hears nothing.
    answer(keyed_server, paused, "false", "deputy-key")
    click(row, "Deny")
    expect(row.locator(".receipt")).to_have_text(
        "Someone else answered this first. Your click did not count."
    )
    manager.excuse("40[09]")


def test_a_denial_after_an_approval_whose_reply_was_lost_says_approved(visit, keyed_server, gate):
    begin(keyed_server, "shipping", gate.name, "customer-key")
    gate.with_name(f"{gate.name}-courier").touch()
    manager = visit(f"{keyed_server.url}/#inbox", key="manager-key")
    row = manager.open_row(gate.name)
    manager.page.route("**/v1/requests?*", lambda route: None)  # The page hears nothing.
    manager.page.route("**/v1/responses", lose_the_reply, times=1)
    click(row, "Approve")
    expect(row).to_contain_text("The server cannot be reached.")
    click(row, "Deny")
    expect(row).to_contain_text("Your earlier decision: Approved Your click did not count.")
    manager.excuse("ERR_FAILED|409")


def test_a_request_whose_deadline_passes_says_so(visit, server, gate):
    paused = begin(server, "hasty", f"{gate.name} 2")
    # The list is shown as it was before the deadline, however slow this machine is.
    before = api(server, "GET", f"requests?q={gate.name}")
    assert [each["id"] for each in before["data"]] == [paused["pending"][0]["id"]]
    console = visit(server.url)
    console.page.route("**/v1/requests?order=asc*", lambda r: r.fulfill(json=before), times=1)
    console.go("Inbox")
    expect(console.row(gate.name)).to_contain_text("The deadline for this has passed.")


def test_an_approved_run_that_failed_is_listed_and_can_be_retried(visit, keyed_server, gate):
    gate.touch()
    paused = begin(keyed_server, "shipping", gate.name, "customer-key")
    manager = visit(f"{keyed_server.url}/#inbox", key="manager-key")
    click(manager.open_row(gate.name), "Approve")
    expect(manager.row(gate.name)).to_contain_text("The answer counts, but the run then failed.")

    manager.page.reload()
    row = manager.open_row(gate.name, "Runs that failed after your answer")
    gate.with_name(f"{gate.name}-courier").touch()
    click(row, "Retry")
    expect(row).to_contain_text("The run went on.")
    assert row.locator(".status").inner_text() == "Approved"
    chat = f"{keyed_server.url}/#agent=shipping&response={paused['id']}"
    visit(chat, key="customer-key").shows("Shipped.")


def test_one_request_among_many_is_found_by_search_and_withdrawn(visit, keyed_server):
    for number in range(150):
        begin(keyed_server, "hasty", f"parcel-{number}-x 600", "busy-key")
    console = visit(f"{keyed_server.url}/#inbox", key="busy-key")
    rows = console.row("")
    expect(rows).to_have_count(100)
    console.button("Show more").click()
    expect(rows).to_have_count(150)
    assert console.page.locator(".page").evaluate("page => page.scrollHeight") < 150 * 70

    console.page.get_by_label("Agent", exact=True).select_option("refund")
    expect(console.page.get_by_text("Nothing matches.")).to_be_visible()
    console.page.get_by_label("Agent", exact=True).select_option("hasty")
    console.page.get_by_label("Search").fill("parcel-137-")
    expect(rows).to_have_count(1)
    click(rows, "Withdraw")
    console.button("Withdraw it").click()
    expect(rows).to_contain_text("You withdrew this.")


def test_two_people_approve_a_call_that_the_first_has_edited(visit, keyed_server, gate):
    customer = visit(keyed_server.url, key="customer-key", agent="treasurer")
    customer.say(gate.name)
    row = visit(f"{keyed_server.url}/#inbox", key="ann-key").open_row(gate.name)
    expect(row).to_contain_text("2 different people must approve this.")
    row.get_by_text("Change the arguments").click()
    row.get_by_label("Amount").fill("500")
    click(row, "Approve")
    expect(row).to_contain_text("Your decision: Approved with changes")

    row = visit(f"{keyed_server.url}/#inbox", key="bob-key").open_row(gate.name)
    expect(row).to_contain_text("It now needs someone other than ann.")
    expect(row.locator("dd")).to_have_text([gate.name, "500"])
    click(row, "Approve")
    customer.shows(f"Sent 500 to {gate.name}.")


def test_an_answer_from_the_inbox_shows_in_the_chat_that_back_leads_to(visit, server, gate):
    console = visit(server.url, agent="slogan")
    console.say(gate.name)
    expect(console.forms).to_have_count(1)
    console.go("Inbox")
    row = console.open_row(gate.name)
    click(row, "Approve")
    expect(row).to_contain_text("The run went on.")
    expect(row.get_by_role("link", name="Open the chat")).to_be_visible()
    console.page.go_back()
    expect(console.turns.locator(".message")).to_contain_text("YOU WILL WONDER")
    expect(console.forms).to_have_count(0)


def test_an_operator_finds_a_failure_sees_its_cause_and_resumes_it(visit, keyed_server, gate):
    gate.touch()
    paused = begin(keyed_server, "shipping", gate.name, "customer-key")
    failed = answer(keyed_server, paused, "true", "deputy-key")
    operator = visit(keyed_server.url, key="operator-key")
    operator.go("Runs")
    row = operator.row("shipping", "Runs").first
    row.locator("summary").first.click()
    expect(row).to_contain_text(failed["id"])
    expect(row).to_contain_text("PublicError: The courier is away.")
    expect(row.get_by_label("call_courier: failed")).to_be_visible()
    expect(row).not_to_contain_text(gate.name)
    gate.with_name(f"{gate.name}-courier").touch()
    click(row, "Resume")
    expect(row).to_contain_text("It was resumed, and went on.")

    chat = f"{keyed_server.url}/#agent=shipping&response={paused['id']}"
    customer = visit(chat, key="customer-key")
    customer.shows("Shipped.")
    expect(customer.page.get_by_role("link", name="Runs")).to_be_hidden()
