"""The snippets in docs/guides/clients.md, run as they stand against the demo's agents."""

import re

import pytest

from tests.support.processes import ROOT

from .programs import RUNTIMES, run

DEMO_URL = "http://127.0.0.1:8000/v1"
PAGE = (ROOT / "docs/guides/clients.md").read_text()
SNIPPETS = [
    pytest.param(runtime, source, id=f"{runtime}-{section.splitlines()[0]}")
    for section in PAGE.split("\n## ")
    for language, source in re.findall(r"^```(py|js)\n(.*?)^```", section, re.M | re.S)
    for runtime in RUNTIMES
    if (runtime == "python") == (language == "py")
]


def test_each_client_has_a_snippet():
    assert len({source for _, source in (snippet.values for snippet in SNIPPETS)}) == 8


@pytest.mark.parametrize(("runtime", "source"), SNIPPETS)
def test_a_snippet_answers_its_pause(runtime, source, proxy):
    assert source.count(DEMO_URL) == 1
    status, printed, complaints = run(
        runtime, source.replace(DEMO_URL, proxy.url), proxy.server_port
    )
    assert status == 0, complaints
    assert [exchange.status for exchange in proxy.exchanges] == [200, 200]
    # The demo pays for an order once, whichever snippet comes first.
    outcomes = "Refunded 40 for order A17|Order A17 has been refunded already|Delivery confirmed"
    assert re.search(outcomes, printed)
