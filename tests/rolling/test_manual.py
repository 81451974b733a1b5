"""The programs of the released manual still run on this code."""

import pytest

from tests.test_docs import blocks, run

pytestmark = pytest.mark.slow


def test_each_pages_code_runs_in_order(release, tmp_path):
    pages = [page for page in sorted((release / "docs").glob("*.md")) if blocks(page)]
    assert {"agents.md", "workflows.md"} <= {page.name for page in pages}
    for page in pages:
        (folder := tmp_path / page.stem).mkdir()
        run("\n".join(blocks(page)), page.name, folder)


def test_the_readmes_client_answers_its_workflow(release, serve, store_url, tmp_path):
    app, client = blocks(release / "README.md")
    (tmp_path / "app.py").write_text(app)
    server = serve("app.py", store=store_url, cwd=tmp_path)
    printed = run(client.replace("http://127.0.0.1:8000", server.url), "README.md", tmp_path)
    assert printed == "Refunded order A17.\n"
