"""Chatting: streams, reloads, stops, branches and curl."""

import json
import subprocess

from playwright.sync_api import expect

from tests.browser.app import MARKED_NAME, MARKUP
from tests.browser.conftest import APP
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
    reply = console.turns.locator(".message .text")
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
    console.shows("Once upon a time.")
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
    expect(console.turns.locator(".message:visible .text")).to_have_text("Once upon a time.")
    expect(trouble).to_be_hidden()
    console.excuse("net::ERR_")


def test_a_message_that_was_not_taken_goes_back_into_the_box(visit, server):
    console = visit(server.url, agent="recall")
    console.page.context.set_offline(True)
    console.say("one")
    expect(console.page.get_by_text("The server cannot be reached.")).to_be_visible()
    expect(console.box).to_have_value("one")
    console.page.context.set_offline(False)
    console.box.press("Enter")
    console.shows("Heard: one")
    console.excuse("ERR_INTERNET_DISCONNECTED")


def test_a_branch_forgets_what_came_later_and_both_lines_stay(visit, server):
    console = visit(server.url, agent="recall")
    console.say("one")
    console.shows("Heard: one")
    console.say("two")
    console.shows("Heard: one, two")

    console.button("Branch from here").click()
    expect(console.turns).not_to_contain_text("two")
    console.say("three")
    console.shows("Heard: one, three")

    console.go("Agents")
    recent = console.page.get_by_role("list", name="Recent chats").get_by_role("link")
    expect(recent).to_have_count(2)
    recent.last.click()
    console.shows("Heard: one, two")


def test_a_branch_cannot_spend_an_approval_twice(visit, server):
    console = visit(server.url, agent="research")
    console.say("Why?")
    console.button("Approve").click()
    console.button("Branch from here").click()
    console.page.get_by_label("Feedback").fill("Be brief")
    console.button("Request changes").click()
    console.page.get_by_role("link", name="See what came of it").click()
    console.shows("Two of the three sources agree.")
    console.excuse("409")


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
    console.shows(f"Heard: one, {awkward}")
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
    for place in (".sent .text", ".message .text", ".reasoning .text", "h2", "dd", ".hint"):
        expect(console.turns.locator(place)).to_have_text(MARKUP)
    expect(console.turns.locator(".speaker")).to_have_text([MARKED_NAME] * 2)
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKED_NAME)
    expect(console.node(f"{MARKED_NAME}: waiting")).to_be_visible()
    nothing_became_an_element()

    console.go("Inbox")
    expect(page.locator(".inbox").get_by_role("form", name=MARKUP).locator("dd")).to_have_text(
        MARKUP
    )
    nothing_became_an_element()

    page.go_back()
    console.forms.get_by_role("textbox", name=MARKUP).fill(MARKUP)
    console.button("Send answer").click()
    expect(console.turns.locator(".ending").last).to_have_text(MARKUP)
    console.button("Copy as curl").first.click()
    nothing_became_an_element()

    page.keyboard.press("Escape")
    console.go("Agents")
    expect(page.get_by_role("list", name="Agents")).to_contain_text(MARKUP)
    nothing_became_an_element()
