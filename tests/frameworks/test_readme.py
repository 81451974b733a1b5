"""The README's graph, served by the README's command, answers the README's client."""

import re

from tests.test_docs import README, blocks


def test_the_readmes_graph_is_answered_after_a_kill(serve, store_url, tmp_path, capsys):
    page = README.read_text()
    [(name, graph)] = re.findall(r"^```py\n# (\S+)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    [target] = re.findall(r"^rejoinder serve (\S+)$", page, re.MULTILINE)
    (tmp_path / name).write_text(graph)
    server = serve(target, store=store_url, cwd=tmp_path)
    _, client = blocks(README)
    ask, answer = re.split(
        r"(?m)^(?=answer = )", client.replace("http://127.0.0.1:8000", server.url)
    )
    names = {}
    exec(ask, names)
    server.restart()
    exec(answer, names)
    assert capsys.readouterr().out == "Refunded order A17.\n"
