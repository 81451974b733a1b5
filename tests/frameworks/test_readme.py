"""The README's graph, served by the README's command, answers the README's client."""

import re

from tests.test_docs import README, blocks, run


def test_the_readmes_graph_pauses_and_is_answered(serve, store_url, tmp_path):
    page = README.read_text()
    [(name, graph)] = re.findall(r"^```py\n# (\S+)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    [target] = re.findall(r"^rejoinder serve (\S+)$", page, re.MULTILINE)
    (tmp_path / name).write_text(graph)
    server = serve(target, store=store_url, cwd=tmp_path)
    _, client = blocks(README)
    printed = run(client.replace("http://127.0.0.1:8000", server.url), "README.md", tmp_path)
    assert printed == "Refunded order A17.\n"
