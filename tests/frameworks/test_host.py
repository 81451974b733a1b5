"""What `host` and the command line take, and what they say of anything else."""

import json
import re
import sys
import tomllib
from importlib import metadata

import pytest
from agents import Runner

from rejoinder import UsageError, workflow
from rejoinder.orchestrations import host, hosted_context
from rejoinder.orchestrations.frameworks.host import FRAMEWORKS
from rejoinder.server.cli.mistakes import Mistake
from rejoinder.server.cli.targets import load_targets
from tests.e2e.protocol.wire import Api, text
from tests.support.processes import ROOT

from .chat import Chat, on_one_loop
from .model import do, use

GUIDE = re.findall(
    r"^```py\n# (\w+\.py)\n(.*?)^```$", (ROOT / "docs/guides/hosting.md").read_text(), re.S | re.M
)
GRAPH = """
import os
from langgraph.graph import START, MessagesState, StateGraph
from .words import REPLY

def reply(state):
    return {"messages": [("ai", REPLY + os.environ["GREETED"])]}

graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()

async def make(config):
    return graph
"""


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@on_one_loop
@pytest.mark.parametrize("n", range(4))
async def test_the_guides_programs_are_served_as_they_are(n, model, tmp_path):
    name, code = GUIDE[n]
    (tmp_path / name).write_text(code)
    [desk] = load_targets([f"{tmp_path / name}:desk"]).agents
    chat = Chat(desk)
    await chat.say(do(use("refund", order="A17")))
    assert (desk.name, chat.asked) == (
        "desk",
        [("tool_approval", {"tool": "refund", "arguments": {"order": "A17"}})],
    )
    assert await chat.answer("yes") == ["Done: Refunded A17."]


def test_a_langgraph_json_gives_its_graphs_their_names_and_environment(tmp_path, serve):
    (package := tmp_path / "src" / "greeter").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "words.py").write_text('REPLY = "Hello, "')
    (package / "graph.py").write_text(GRAPH)
    (tmp_path / ".env").write_text("# A comment.\nGREETED='world'\n")
    graphs = {
        "one": "./src/greeter/graph.py:graph",
        "two": {"path": "greeter.graph:make", "description": "Greets."},
    }
    described = {"dependencies": [".", "langchain_openai"], "graphs": graphs, "env": ".env"}
    (tmp_path / "langgraph.json").write_text(json.dumps(described))
    with Api(serve(tmp_path / "langgraph.json")) as api:
        assert [text(api.create(name, "hi")) for name in graphs] == ["Hello, world"] * 2


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("{", "is not a langgraph.json: Invalid JSON"),
        ("{}", "graphs: Field required"),
        ('{"graphs": {}}', "has no graphs"),
        ('{"graphs": {"a": "./gone.py:graph"}}', "There is no file"),
        ('{"graphs": {"a": "./a.py:graph"}, "auth": {"path": "./a.py:auth"}}', 'sets "auth"'),
    ],
)
def test_a_bad_langgraph_json_gets_one_line(tmp_path, content, told):
    (tmp_path / "langgraph.json").write_text(content)
    with pytest.raises(Mistake, match=told) as raised:
        load_targets([str(tmp_path / "langgraph.json")])
    assert "\n" not in str(raised.value)


def test_an_env_file_that_is_not_utf_8_is_named(tmp_path):
    (tmp_path / ".env").write_text("GREETING=Hello\n", "utf-16")  # as Windows PowerShell saves it
    (tmp_path / "langgraph.json").write_text('{"graphs": {"a": "./a.py:graph"}, "env": ".env"}')
    with pytest.raises(Mistake, match=r"\.env cannot be read: 'utf-8' codec"):
        load_targets([str(tmp_path / "langgraph.json")])


@workflow
async def own(ctx): ...


async def later(): ...


@pytest.mark.parametrize(
    ("target", "told"),
    [
        ("a graph", "does not know a str. Give it a compiled LangGraph graph"),
        (lambda: 3, "does not know a function that returns a int"),
        (lambda request: None, "takes arguments"),
        (later, "later is async"),
        (own, "a Rejoinder workflow already"),
    ],
)
def test_an_unknown_object_gets_one_line(target, told):
    with pytest.raises(TypeError, match=told) as raised:
        host(target)
    assert "\n" not in str(raised.value)


def test_an_object_of_a_framework_that_is_no_agent_is_unknown(desk_of):
    with pytest.raises(TypeError, match="does not know a FunctionTool"):
        host(desk_of("openai_agents").tools[0])


@pytest.mark.parametrize(
    ("installed", "told"),
    [(None, "needs"), ("0.0.1", "0.0.1 cannot be hosted"), ("99.0", "99.0 cannot")],
)
def test_a_missing_extra_or_another_version_gets_one_line(
    desk_of, framework, monkeypatch, installed, told
):
    def version(name):
        if installed is None:
            raise metadata.PackageNotFoundError(name)
        return installed

    desk = desk_of(framework)
    monkeypatch.setattr(metadata, "version", version)
    extra = framework.replace("_", "-")
    with pytest.raises(ImportError, match=rf"^[^\n]*{told}.*pip install 'rejoinder\[{extra}\]'$"):
        host(desk)


def test_each_extra_installs_a_version_that_can_be_hosted():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for each in FRAMEWORKS:
        assert extras[each.extra][0].startswith(f"{each.distribution}>={each.least}")
        assert metadata.version(each.distribution).startswith(each.least)


def test_hosted_context_says_where_it_works():
    with pytest.raises(UsageError, match="only in code that a hosted agent is running"):
        hosted_context()


@on_one_loop
async def test_a_framework_works_as_ever_outside_a_hosted_run(desk_of, job):
    desks = [desk_of(each.extra.replace("-", "_")) for each in FRAMEWORKS]
    for desk in desks:
        host(desk)
    said = [
        (await desks[0].run("hi")).text,
        (await desks[1].ainvoke({"messages": "hi"}))["messages"][-1].text,
        (await Runner.run(desks[2], "hi")).final_output,
        (await desks[3].run("hi")).output,
    ]
    assert said == ["Heard: hi"] * 4
