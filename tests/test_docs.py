"""The manual's code runs, and its links lead somewhere. A block marked `py` is a fragment."""

import re
import subprocess
import sys

import pytest

from rejoinder.server.errors import CODES
from tests.support.processes import ROOT, clean_environment

README = ROOT / "README.md"
INDEX = ROOT / "docs/README.md"
PAGES = sorted(page for page in INDEX.parent.rglob("*.md") if page != INDEX)
OTHERS = [README, INDEX, ROOT / "CHANGELOG.md", ROOT / "deploy/README.md"]
RUN_AS_ONE_MODULE = """
import ast, asyncio, sys
code = compile(sys.stdin.read(), sys.argv[1], "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if (awaiting := eval(code, globals())) is not None:
    asyncio.run(awaiting)
"""


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def run(code, name, folder):
    done = subprocess.run(
        [sys.executable, "-c", RUN_AS_ONE_MODULE, name],
        input=code,
        text=True,
        capture_output=True,
        cwd=folder,
        env=clean_environment(),
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def anchors(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_a_pages_code_runs_in_order(page, tmp_path):
    run("\n".join(blocks(page)), page.name, tmp_path)


def test_the_readmes_client_answers_its_workflow(serve, store_url, tmp_path):
    app, client = blocks(README)
    (tmp_path / "app.py").write_text(app)
    server = serve("app.py", store=store_url, cwd=tmp_path)
    printed = run(client.replace("http://127.0.0.1:8000", server.url), "README.md", tmp_path)
    assert printed == "Refunded order A17.\n"


@pytest.mark.parametrize("page", [*OTHERS, *PAGES], ids=lambda p: str(p.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_index_lists_every_page():
    paths = [page.relative_to(INDEX.parent) for page in PAGES]
    assert [path for path in paths if f"({path})" not in INDEX.read_text()] == []


def test_the_api_page_lists_every_error_with_its_status():
    page = (ROOT / "docs/reference/protocol.md").read_text()
    listed = re.findall(r"^\| (\d{3}) \| `(\w+)` \|", page, re.MULTILINE)
    assert {code: int(status) for status, code in listed} == {
        code: kind.status for code, kind in CODES.items()
    }


def test_the_settings_page_is_current():
    written = subprocess.check_output(
        [sys.executable, ROOT / "scripts/settings_page.py"], text=True
    )
    assert written == (ROOT / "docs/reference/settings.md").read_text()
