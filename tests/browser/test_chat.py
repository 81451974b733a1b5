"""Chatting: streams, reloads, stops, branches and curl."""

import json
import re
import subprocess

from playwright.sync_api import expect

from tests.browser.app import MARKED_NAME, MARKUP
from tests.browser.conftest import APP, address, answer, api, begin, lose_the_reply
from tests.support.processes import clean_environment, require_program


def test_a_handoff_shows_who_speaks_and_goes_on_after_a_reload(visit, server):
    console = visit(server.url, agent="delivery")
    console.say("Please book my delivery")
    console.shows("calendar Which delivery date should I record?")
    expect(console.box).to_have_attribute("placeholder", "Reply to calendar")

    console.page.reload()
    console.shows("Please book my delivery")
    console.say("Tuesday")
    console.shows("calendar Delivery confirmed.")
    expect(console.node("dispatch: finished")).to_be_visible()
    expect(console.page.locator("#announcer")).to_contain_text("calendar: Delivery confirmed.")


def test_a_reload_in_the_middle_of_a_reply_picks_the_stream_up(visit, server, gate):
    console = visit(server.url, agent="story")
    console.say(gate.name)
    reply = console.turns.locator(".message .markdown")
    expect(reply).to_have_text("Once upon")

    console.page.reload()
    expect(reply).to_have_text("Once upon")
    expect(console.button("Stop")).to_be_visible()
    gate.touch()
    expect(reply).to_have_text("Once upon a time.")
    expect(console.button("Send")).to_be_visible()


def test_notes_are_folded_away_and_stay_open_while_the_reply_grows(visit, server, gate):
    console = visit(server.url, agent="story")
    console.say(gate.name)
    console.shows("Once upon")
    note = console.turns.get_by_text("Thinking of a story.")
    expect(note).to_be_hidden()
    console.turns.get_by_text("1 note").click()
    gate.touch()
    expect(console.button("Copy as curl")).to_be_visible()
    expect(note).to_be_visible()


def test_stop_keeps_what_was_said_and_the_turn_can_be_resumed(visit, server, gate):
    console = visit(server.url, agent="story")
    console.say(gate.name)
    console.shows("Once upon")
    console.button("Stop").click()
    console.shows("Once upon Stopped.")
    expect(console.node("story: stopped")).to_be_visible()

    gate.touch()
    console.button("Resume").click()
    expect(console.turns.locator(".message:visible .markdown")).to_have_text(["Once upon a time."])
    expect(console.node("story: finished")).to_be_visible()


def test_a_stream_goes_on_by_itself_after_the_server_is_killed(visit, serve, gate):
    server = serve(APP, env={"GATES": str(gate.parent)}, args=["--lease-seconds", "2"])
    console = visit(server.url, agent="story")
    console.say(gate.name)
    console.shows("Once upon")
    server.kill()
    trouble = console.page.get_by_text("Trying again")
    expect(trouble).to_be_visible()

    gate.touch()
    server.start()
    expect(console.turns.locator(".message:visible .markdown")).to_have_text("Once upon a time.")
    expect(trouble).to_be_hidden()
    console.excuse("net::ERR_")


def test_a_message_that_was_not_taken_goes_back_into_the_box(visit, server):
    console = visit(server.url, agent="recall")
    console.page.context.set_offline(True)
    console.say("one")
    expect(console.page.get_by_text("The server cannot be reached.")).to_be_visible()
    expect(console.box).to_have_value("one")
    console.page.context.set_offline(False)
    expect(console.page.get_by_text("The server cannot be reached.")).to_be_hidden()
    console.box.press("Enter")
    console.shows("Heard: one")
    console.excuse("ERR_INTERNET_DISCONNECTED")


def test_chats_and_their_branches_are_found_again_in_another_session(visit, keyed_server, gate):
    console = visit(keyed_server.url, key="customer-key", agent="recall")
    console.say(gate.name)
    console.shows(f"Heard: {gate.name}")
    console.say("two")
    console.shows(", two")
    console.button("Branch from here").click()
    expect(console.turns).not_to_contain_text("two")
    console.say("three")
    console.shows(f"Heard: {gate.name}, three")
    expect(console.page.get_by_label("Branch").get_by_role("option")).to_have_count(2)

    later = visit(keyed_server.url, key="customer-key")
    row = later.row(gate.name, "Chats")
    expect(row).to_contain_text(re.compile(r"recall · .*\d:\d\d"))
    row.get_by_role("button", name="Branches").click()
    branches = row.get_by_role("list").locator("strong")
    expect(branches).to_have_text(["three", "two"])
    branches.last.click()
    later.shows(f"Heard: {gate.name}, two")
    later.page.get_by_label("Branch").select_option(index=0)
    later.shows(f"Heard: {gate.name}, three")


def test_an_answered_review_offers_no_branch_but_the_first_message_can_be_edited(visit, server):
    console = visit(server.url, agent="research")
    console.say("Why?")
    console.button("Approve").click()
    console.shows("Two of the three sources agree.")
    console.say("And so?")
    expect(console.button("Edit message")).to_have_count(2)
    expect(console.turns.locator(".turn").first.get_by_text("Branch from here")).to_be_hidden()
    console.button("Edit message").first.click()
    expect(console.box).to_have_value("Why?")
    expect(console.turns.locator(".turn")).to_have_count(0)


def test_a_double_click_on_send_makes_one_turn_and_stops_nothing(visit, server, gate):
    console = visit(server.url, agent="story")
    console.box.fill(gate.name)
    console.button("Send").click()
    console.shows("Once upon")
    console.page.mouse.down()
    console.page.mouse.up()
    gate.touch()
    console.shows("Once upon a time.")
    expect(console.turns.locator(".turn")).to_have_attribute("data-status", "completed")


def test_a_message_sent_again_after_its_reply_was_lost_runs_once(visit, server, gate):
    console = visit(server.url, agent="recall")
    for text in (gate.name, "two"):
        console.page.route("**/v1/responses", lose_the_reply, times=1)
        console.say(text)
        expect(console.box).to_have_value(text)
        console.box.press("Enter")
        expect(console.turns.locator(".message").last).to_contain_text(text)
    console.page.reload()
    expect(console.turns.locator(".sent .text")).to_have_text([gate.name, "two"])
    (chat,) = (c for c in api(server, "GET", "conversations")["data"] if c["title"] == gate.name)
    assert len(api(server, "GET", f"conversations/{chat['id']}/branches")["data"]) == 1
    console.excuse("ERR_FAILED")


def test_an_old_address_and_a_stale_tab_both_go_on_from_the_latest_turn(visit, server):
    first = begin(server, "recall", "one")
    second = api(server, "POST", "responses", previous_response_id=first["id"], input="two")
    console = visit(address(server, first))
    console.shows("Heard: one, two")
    api(server, "POST", "responses", previous_response_id=second["id"], input="three")
    console.say("four")
    console.shows("Heard: one, two, three, four")


def test_a_message_is_not_spent_on_a_question_that_came_while_it_was_written(visit, server):
    paused = begin(server, "interview", "Hello")
    console = visit(address(server, paused))
    expect(console.box).to_have_accessible_description("A message here answers: Your name?")
    console.box.fill("Bob")
    # It is answered elsewhere just as the message sets out.
    console.page.route("**include=summary", lambda route: None)
    console.box.press("Enter")
    expect(console.box).to_have_value("")
    answer(server, paused, "Ann")
    console.page.unroute("**include=summary")
    expect(console.page.get_by_text("This chat has moved on")).to_be_visible()
    expect(console.forms).to_contain_text("Your town?")
    expect(console.box).to_have_value("Bob")


def test_a_chat_opened_offline_loads_when_the_network_is_back(visit, server):
    console, response = visit(server.url), begin(server, "recall", "one")
    expect(console.page.get_by_role("list", name="Agents")).to_be_visible()
    console.page.context.set_offline(True)
    console.page.evaluate("to => location.href = to", address(server, response))
    trouble = console.page.get_by_text("The server cannot be reached.")
    expect(console.page.get_by_text("Trying again")).to_be_visible()
    console.page.context.set_offline(False)
    console.shows("Heard: one")
    expect(trouble).to_have_count(0)
    console.excuse("ERR_INTERNET_DISCONNECTED")


def test_a_message_and_a_half_filled_form_outlast_a_reload_and_the_inbox(visit, server):
    console = visit(server.url, agent="booking")
    console.say("A table")
    console.forms.get_by_label("Seats").fill("a few")
    console.button("Add to Guests").click()
    console.forms.get_by_label("Name").fill("A guest")
    console.box.fill("Also")
    console.go("Inbox")
    console.page.go_back()
    console.page.reload()
    expect(console.forms.get_by_label("Seats")).to_have_value("a few")
    expect(console.forms.get_by_label("Name")).to_have_value("A guest")
    expect(console.box).to_have_value("Also")


def test_the_chat_says_whether_a_request_was_withdrawn_or_timed_out(visit, server):
    console = visit(server.url, agent="hasty")
    console.say("Wait 600")
    console.button("Withdraw").click()
    console.button("Withdraw it").click()
    expect(console.turns.locator(".aside:visible")).to_have_text("The request was withdrawn")
    console.say("Wait 0.5")
    expect(console.turns.locator(".aside:visible").last).to_have_text("The request timed out")
    expect(console.turns).not_to_contain_text("The workflow failed")


def test_events_and_timers_are_shown_and_an_event_can_be_sent(visit, server, gate):
    console = visit(server.url, agent="patient")
    console.say(gate.name)
    console.shows('Waiting for the event "parcels"')
    console.button("Send event").click()
    dialog = console.page.get_by_role("dialog")
    dialog.get_by_label("Key").fill(gate.name)
    dialog.get_by_label("Data").fill("3")
    dialog.get_by_role("button", name="Send").click()
    for words in ('The event "parcels" came', "The timer ran out", "3 came.", "Sleeping until"):
        console.shows(words)
    for label in ("wait for parcels: finished", "sleep: finished", "sleep: waiting"):
        expect(console.node(label)).to_be_visible()


def test_history_that_another_client_sent_is_labelled_and_cannot_be_edited(visit, server):
    roles = ["user", "assistant"] * 55 + ["user"]
    history = [{"role": role, "content": f"m{number}"} for number, role in enumerate(roles)]
    console = visit(address(server, begin(server, "parrot", history)))
    expect(console.turns.locator(".sent")).to_have_count(111)
    expect(console.turns.locator(".sent").nth(1)).to_contain_text("Sent as assistant")
    expect(console.button("Edit message")).to_have_count(0)


def test_a_long_chat_opens_at_its_end_and_reads_the_rest_when_asked(visit, server):
    console, last = visit(server.url), None
    for number in range(27):
        body = {"model": "recall", "input": f"n{number}", "previous_response_id": last}
        last = console.page.request.post(f"{server.url}/responses", data=body).json()["id"]
    console.page.goto(f"{server.url}/#agent=recall&response={last}")
    sent = console.turns.locator(".sent .text")
    expect(sent).to_have_count(25)
    expect(sent.last).to_be_in_viewport()
    console.button("Show earlier turns").click()
    expect(sent).to_have_text([f"n{number}" for number in range(27)])


def test_a_copied_turn_runs_in_a_shell_and_holds_no_key(visit, keyed_server):
    permissions = ["clipboard-read", "clipboard-write"]
    console = visit(keyed_server.url, key="customer-key", agent="recall", permissions=permissions)
    awkward = 'it\'s $HOME `pwd` \\ "quoted"'
    console.say("one")
    console.shows("Heard: one")
    console.say(awkward)
    console.shows("Heard: one, it's")
    console.page.reload()
    expect(console.button("Copy as curl")).to_have_count(2)
    console.button("Copy as curl").last.click()
    expect(console.page.get_by_role("dialog")).to_contain_text("Copied.")

    command = console.page.evaluate("navigator.clipboard.readText()")
    assert "customer-key" not in command + console.page.content() + console.page.url
    require_program("curl")
    env = clean_environment({"REJOINDER_API_KEY": "customer-key", "no_proxy": "*"})
    reply = subprocess.run(["sh", "-c", command], env=env, capture_output=True, check=True)
    assert json.loads(reply.stdout)["output"][0]["content"][0]["text"] == f"Heard: one, {awkward}"


def test_markup_stays_text_wherever_it_is_shown(visit, server):
    console = visit(server.url, agent=MARKED_NAME)
    page = console.page

    def nothing_became_an_element():
        expect(page.locator("main :is(script, img, b), dialog :is(script, img, b)")).to_have_count(
            0
        )
        assert page.evaluate("window.ran") is None

    console.say(MARKUP)
    for place in (".sent .text", "h2", "dd", ".hint"):
        expect(console.turns.locator(place)).to_have_text(MARKUP)
    # In Markdown, an entity stands for its character.
    expect(console.turns.locator(".markdown")).to_have_text([MARKUP.replace("&amp;", "&")] * 2)
    expect(console.turns.locator(".speaker")).to_have_text([MARKED_NAME] * 2)
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKED_NAME)
    expect(console.node(f"{MARKED_NAME}: waiting")).to_be_visible()
    nothing_became_an_element()

    console.go("Inbox")
    expect(console.open_row(MARKUP).locator("dd")).to_have_text(MARKUP)
    nothing_became_an_element()

    page.go_back()
    console.forms.get_by_role("textbox", name=MARKUP).fill(MARKUP)
    console.button("Send answer").click()
    expect(console.turns.locator(".ending").last).to_have_text(MARKUP)
    console.button("Copy as curl").first.click()
    nothing_became_an_element()

    page.keyboard.press("Escape")
    console.go("Chats")
    expect(page.get_by_role("list", name="Agents")).to_contain_text(MARKUP)
    expect(console.row(MARKED_NAME, "Chats")).to_be_visible()
    nothing_became_an_element()

    console.go("Runs")
    expect(console.open_row(MARKED_NAME, "Runs").locator(".error").first).to_contain_text(MARKUP)
    nothing_became_an_element()
