"""A real Chromium, and servers for it. Any error in a page fails the test that opened it."""

import json
import re
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import Server, require_program

APP = Path(__file__).with_name("app.py")
DEMO = "rejoinder.examples.demo"
KEYS = (
    "shop/customer:customer-key,shop/boss/manager:manager-key,shop/clerk/finance:finance-key,"
    "shop/deputy/manager:deputy-key,shop/ann/senior:ann-key,shop/bob/senior:bob-key,"
    "shop/ops/operator:operator-key,busy:busy-key"
)
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}
PATIENCE_MS = 12_000
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
REPORT_VIOLATIONS = (
    "addEventListener('securitypolicyviolation', e => console.error('CSP', e.violatedDirective))"
)

expect.set_options(timeout=PATIENCE_MS)


class Console:
    """One person's tab."""

    def __init__(self, page):
        self.page, self.errors = page, []
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", self._logged)
        self.turns = page.get_by_role("list", name="Turns")
        self.box = page.get_by_role("textbox", name="Message")
        self.forms = page.locator("form.request")
        self.workflow = page.get_by_role("complementary", name="Workflow")

    def _logged(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(f"{message.text} at {message.location['url']}")

    def excuse(self, pattern):
        """The browser logs each request that fails, even one whose refusal is the test's point."""
        self.page.evaluate("0")  # Lets messages that are on their way arrive.
        self.errors[:] = [error for error in self.errors if not re.search(pattern, error)]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def go(self, place):
        self.page.get_by_role("navigation").get_by_role("link", name=place).click()

    def sign_in(self, key):
        self.page.get_by_label("API key").fill(key)
        self.button("Sign in").click()

    def pick(self, agent):
        self.page.get_by_role("list", name="Agents").get_by_text(agent, exact=True).click()

    def say(self, text):
        expect(self.button("Send")).to_be_enabled()
        self.box.fill(text)
        self.box.press("Enter")

    def shows(self, text):
        expect(self.turns).to_contain_text(text, use_inner_text=True)

    def row(self, text, among="Requests"):
        rows = self.page.get_by_role("list", name=among, exact=True).locator("> li")
        return rows.filter(has_text=text)

    def open_row(self, text, among="Requests"):
        row = self.row(text, among)
        if row.locator("> details").get_attribute("open") is None:
            row.locator("> details > summary").click()
        return row

    def node(self, label):
        return self.workflow.get_by_label(label, exact=True)


def api(server, method, path, key=None, **body):
    """What another client does meanwhile."""
    headers = {"authorization": f"Bearer {key}"} if key else {}
    data = json.dumps(body).encode() if body else None
    request = Request(f"{server.url}/{path}", data, headers, method=method)
    with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_MS / 1000) as reply:
        return json.load(reply)


def begin(server, agent, text, key=None):
    return api(server, "POST", "responses", key, model=agent, input=text)


def answer(server, paused, output, key=None):
    item = {"type": "function_call_output", "call_id": paused["pending"][0]["id"], "output": output}
    return api(server, "POST", "responses", key, input=[item])


def lose_the_reply(route):
    route.fetch()
    route.abort()


def address(server, response):
    return f"{server.url}/#agent={response['model']}&response={response['id']}"


@pytest.fixture(scope="package")
def browser():
    path = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu"])


@pytest.fixture(scope="package")
def gates(tmp_path_factory):
    return tmp_path_factory.mktemp("gates")


@pytest.fixture
def gate(gates):
    """A file that a workflow waits for. Tell the workflow its name; touch it to let it go on."""
    path = gates / uuid.uuid4().hex[:8]
    yield path
    path.touch()


@contextmanager
def serving(folder, gates, **env):
    store = f"sqlite:///{folder / 'store.db'}"
    with Server(APP, store=store, env={"GATES": str(gates), **env}) as server:
        yield server


@pytest.fixture(scope="package")
def server(tmp_path_factory, gates):
    # A reload must not end a turn even here.
    env = {"REJOINDER_CANCEL_ON_DISCONNECT": "true", "REJOINDER_TRACE_CONTENT": "true"}
    with serving(tmp_path_factory.mktemp("open"), gates, **env) as server:
        yield server


@pytest.fixture(scope="package")
def keyed_server(tmp_path_factory, gates):
    with serving(tmp_path_factory.mktemp("keyed"), gates, REJOINDER_API_KEYS=KEYS) as server:
        yield server


@pytest.fixture
def visit(browser, serve):
    """Opens a URL in a browser profile of its own. The options are those of Playwright's.

    It takes `serve` so that the pages close before their server dies, which they would report.
    """
    consoles = []

    def open_console(url, *, key=None, agent=None, **options):
        context = browser.new_context(reduced_motion="reduce", **options)  # Spinners cost CPU.
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(REPORT_VIOLATIONS)
        consoles.append(console := Console(context.new_page()))
        console.page.goto(url)
        if key:
            console.sign_in(key)
        if agent:
            console.pick(agent)
        return console

    yield open_console
    for console in consoles:
        console.page.context.close()
    assert [error for console in consoles for error in console.errors] == []
