"""What a reply can hold: Markdown, citations, files and refusals."""

from pathlib import Path

from playwright.sync_api import expect

from tests.browser.conftest import PHONE, address, begin
from tests.browser.test_access import SCROLLING_SIDEWAYS

FORMATTED = f"""\
| Tea | Cups |
|---|--:|
| **Green** | {"7" * 80} |

```python
print("<b>" * {"1" * 80})
```

- [x] See [the menu](https://tea.example/menu).
"""
UNWELCOME = """\
![pixel](https://tea.example/pixel.png) ![own](console/icon.svg)
[run](javascript:window.ran=1) [data](data:text/html,x) [here](#inbox) [there](//tea.example)

<style>body { display: none }</style>

<iframe src="https://tea.example"></iframe> <pre><img src=x onerror="window.ran=1">

![<img src=x onerror=window.ran=1>](x" "a")
"""


def test_a_table_code_and_a_link_are_formatted_and_the_code_can_be_copied(visit, server):
    url = address(server, begin(server, "parrot", FORMATTED))
    console = visit(url, permissions=["clipboard-read", "clipboard-write"], **PHONE)
    reply = console.turns.locator(".message")
    expect(reply.get_by_role("cell").locator("strong")).to_have_text("Green")
    expect(reply.get_by_role("link")).to_have_attribute("href", "https://tea.example/menu")
    expect(reply.get_by_role("link")).to_have_attribute("rel", "noopener noreferrer")
    console.button("Copy code").click()
    expect(reply).to_contain_text("Copied.")
    assert console.page.evaluate("navigator.clipboard.readText()").startswith('print("<b>" * 1')
    assert console.page.evaluate(SCROLLING_SIDEWAYS) == []
    expect(console.turns.locator(".sent")).to_contain_text("**Green**")


def test_markdown_runs_nothing_and_loads_nothing(visit, server):
    console, asked = visit(server.url, agent="parrot"), []
    console.page.on("request", lambda request: asked.append(request.url))
    console.say(UNWELCOME)
    reply = console.turns.locator(".message")
    expect(reply).to_contain_text("<style>body { display: none }</style>")
    expect(reply.locator("img, style, iframe")).to_have_count(0)
    expect(reply.get_by_role("link").first).to_have_text("Image: pixel")
    expect(reply.locator('a:not([href^="https://tea.example"])')).to_have_count(0)
    assert console.page.evaluate("window.ran") is None
    assert all(url.startswith(f"{server.url}/") for url in asked)


def test_text_that_cannot_be_formatted_is_shown_whole_and_says_why(visit, server):
    for text, why in (("*a " * 20_000, "too long"), (">" * 20_000, "could not be formatted")):
        console = visit(address(server, begin(server, "parrot", text)))
        expect(console.turns.locator(".message .hint")).to_contain_text(why)
        assert console.turns.locator(".message .text").text_content().strip() == text.strip()


def test_citations_files_and_a_refusal_are_shown(visit, keyed_server):
    console = visit(keyed_server.url, key="customer-key", agent="report")
    console.say("Tea?")
    sources = console.turns.get_by_role("list", name="Sources")
    expect(sources.get_by_role("link")).to_have_text(["Tea", "image"])
    expect(sources).to_contain_text("A trick")
    expect(console.turns.locator("img")).to_have_js_property("naturalWidth", 1)
    expect(console.turns.locator(".refusal")).to_contain_text("I cannot say more.")
    with console.page.expect_download() as download:
        console.button("Download notes.html").click()
    assert Path(download.value.path()).read_bytes() == b"<b>"
