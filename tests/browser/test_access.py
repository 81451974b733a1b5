"""Reaching the console: by key, under a prefix, by keyboard, on a phone and in the dark."""

import sys

import pytest
from playwright.sync_api import expect

from tests.browser.app import MARKED_NAME
from tests.browser.conftest import DEMO, PHONE, answer, begin
from tests.support.processes import Process, free_port

MOUNTED = """
import sys, uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from rejoinder import Caller
from rejoinder.examples.delivery import agents
from rejoinder.server import create_app

def by_cookie(request):
    return Caller("shop", "cookie-user") if request.cookies.get("session") == "ours" else None

inner = create_app(agents, store=sys.argv[2], authenticate=by_cookie)
uvicorn.run(Starlette(routes=[Mount("/team/agents", inner)]), port=int(sys.argv[1]))
"""


def book_a_delivery(console, base):
    asked = []
    console.page.on("request", lambda request: asked.append(request.url))
    console.page.reload()
    console.pick("delivery")
    console.say("Hello")
    console.shows("Which delivery date")
    expect(console.button("Send")).to_be_enabled()
    assert asked and all(url.startswith(f"{base}/") for url in asked)


def test_it_works_under_a_path_prefix_with_and_without_a_slash(visit, serve):
    base = serve(DEMO, env={"REJOINDER_ROOT_PATH": "/team/agents"}).url + "/team/agents"
    for url in (base, f"{base}/"):
        book_a_delivery(visit(url), base)


def test_it_works_mounted_in_an_app_that_knows_people_by_cookie(visit, sqlite_url):
    port = free_port()
    base = f"http://127.0.0.1:{port}/team/agents"
    cookie = {"name": "session", "value": "ours", "domain": "127.0.0.1", "path": "/"}
    with Process([sys.executable, "-c", MOUNTED, str(port), sqlite_url], port):
        for url in (base, f"{base}/"):
            console = visit(url, storage_state={"cookies": [cookie]})
            expect(console.page.get_by_role("banner")).to_contain_text("cookie-user")
            book_a_delivery(console, base)
            console.page.goto("about:blank")


def test_a_wrong_key_is_explained_and_signing_out_forgets_everything(visit, keyed_server):
    console = visit(keyed_server.url, key="wrong-key")
    field = console.page.get_by_label("API key")
    expect(field).to_have_accessible_description("The API key is not valid.")
    console.excuse("401")

    console.sign_in("customer-key")
    console.pick("recall")
    console.say("a secret")
    console.shows("Heard: a secret")
    console.box.fill("a secret draft")
    console.button("Sign out").click()
    console.page.reload()
    expect(field).to_be_visible()
    kept = console.page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")
    assert "customer-key" not in kept and "secret" not in kept


def test_an_address_that_leads_nowhere_says_so(visit, server):
    console = visit(f"{server.url}/#agent=nobody")
    alert = console.page.get_by_role("alert").first
    expect(alert).to_have_text('There is no agent "nobody".')
    console.page.goto(f"{server.url}/#agent=recall&response=resp_gone")
    expect(alert).to_contain_text("was not found")
    console.page.get_by_role("link", name="New chat").click()
    console.say("one")
    console.shows("Heard: one")
    console.excuse("404")


def test_a_plan_is_reviewed_by_keyboard_alone(visit, keyed_server):
    console = visit(keyed_server.url)
    page, keys = console.page, console.page.keyboard

    def tab_to(target, key="Tab"):
        expect(target).to_be_visible()
        for _ in range(40):
            keys.press(key)
            if target.evaluate("element => element.matches(':focus-visible')"):
                return
        pytest.fail(f"{key} does not reach {target}.")

    expect(page.get_by_label("API key")).to_be_focused()
    keys.type("customer-key\n")
    tab_to(page.get_by_role("list", name="Agents").get_by_role("link", name="research"))
    keys.press("Enter")
    expect(console.box).to_be_focused()
    keys.type("Why?\n")
    tab_to(page.get_by_label("Feedback"), "Shift+Tab")
    keys.type("be brief")
    tab_to(console.button("Request changes"))
    keys.press("Enter")
    expect(console.forms).to_contain_text("Also: be brief.")
    expect(console.box).to_be_focused()
    tab_to(console.button("Approve"), "Shift+Tab")
    keys.press("Space")
    console.shows("On 'Why?'")

    expect(console.button("Copy as curl")).to_have_count(3)
    tab_to(console.button("Copy as curl").last, "Shift+Tab")
    keys.press("Enter")
    expect(console.button("Close")).to_be_focused()
    keys.press("Escape")
    expect(console.button("Copy as curl").last).to_be_focused()


SCROLLING_SIDEWAYS = """() =>
  [...document.querySelectorAll("html, body, .page, .scroller, .workflow")]
  .filter((each) => each.scrollWidth > Math.min(each.clientWidth, 320))
  .map((each) => each.className || each.tagName)"""


@pytest.mark.parametrize("agent", ["booking", "order", MARKED_NAME], ids=["form", "graph", "long"])
def test_nothing_scrolls_sideways_on_a_phone(visit, server, gate, agent):
    console = visit(server.url, **PHONE)

    def fits(sign):
        expect(sign.first).to_be_visible()
        assert console.page.evaluate(SCROLLING_SIDEWAYS) == []

    fits(console.page.get_by_role("list", name="Agents"))
    console.pick(agent)
    gate.touch()
    console.say(gate.name if agent == "order" else "unbroken" * 40)
    fits(console.forms)
    expect(console.box).to_be_in_viewport()
    console.button("Workflow").click()
    fits(console.workflow.locator(".timeline"))
    console.go("Inbox")
    expect(console.row("").first).to_be_visible()
    console.row("").last.locator("> details").evaluate("row => row.open = true")
    fits(console.forms)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_list_fits_a_phone_and_is_legible(visit, server, gate, scheme):
    gate.touch()
    answer(server, begin(server, "shipping", gate.name), "true")
    console = visit(server.url, color_scheme=scheme, **PHONE)
    lists = {
        "#history": "Decisions",
        "#runs": "Runs",
        "#inbox": "Runs that failed after your answer",
    }
    for place, name in lists.items():
        console.page.goto(f"{server.url}/{place}")
        rows = console.page.get_by_role("list", name=name, exact=True)
        if rows.locator("details").first.get_attribute("open") is None:
            rows.locator("summary").first.click()
        expect(rows.locator(".error").first).to_be_visible()
        assert console.page.evaluate(SCROLLING_SIDEWAYS) == []
        assert console.page.evaluate(LOWEST_CONTRAST)[0] >= 4.5


# The lowest ratio of any visible text to the nearest background behind it, as WCAG defines it.
LOWEST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const ratios = [...document.body.querySelectorAll("*")]
    .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.data?.trim()))
    .map((e) => luminance([getComputedStyle(e).color]) / luminance(behind(e)));
  return [Math.min(...ratios.map((r) => Math.max(r, 1 / r))), luminance(behind(document.body))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_legible_in_light_and_in_dark(visit, server, scheme):
    console = visit(server.url, agent="support", color_scheme=scheme)
    console.say("Hello")
    console.shows("I can help")
    console.say("Please refund order C03")
    expect(console.forms).to_contain_text("for manager")
    contrast, background = console.page.evaluate(LOWEST_CONTRAST)
    assert contrast >= 4.5
    assert (background > 0.5) == (scheme == "light")
