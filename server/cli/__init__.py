"""The command line."""

import asyncio
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from rejoinder.engine.host import Refusal

from ..settings import Settings, SettingsError
from ..stores import StoreUnavailable
from . import operating
from .flags import ApiKey, Url, with_settings
from .mistakes import Mistake, printable
from .serve import serve as run_server
from .targets import load_targets

app = typer.Typer(
    name="rejoinder",
    help="Serve durable workflows and teams of agents behind the OpenAI Responses API.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

Targets = Annotated[
    list[str],
    typer.Argument(
        metavar="TARGET...",
        help="A file.py or module with an `agents` list, or either followed by `:name`.",
        show_default=False,
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("rejoinder"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


@app.command()
@with_settings()
def serve(targets: Targets, settings: Settings) -> None:
    """Serve workflows, as in `rejoinder serve app.py --store redis://localhost`.

    A target may also define `deps` and `authenticate`. Each flag is also a variable, such as
    REJOINDER_LEASE_SECONDS. Keys and secrets, such as REJOINDER_API_KEYS, are only variables.
    """
    run_server(targets, settings)


@app.command()
@with_settings()
def demo(settings: Settings) -> None:
    """Serve the example agents: on a scripted model, or a real one if OPENAI_API_KEY is set."""
    real = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
    model = "a real model" if real else "a scripted model; set OPENAI_API_KEY for a real one"

    def greet(url: str) -> None:
        body = '{"model": "delivery", "input": "Please book my delivery"}'
        print(f"\nThe example agents are running on {model}.")
        print(f"Open {url}/ in a browser, or try:\n" if settings.console else "Try:\n")
        print(
            f"  curl {url}/v1/responses -H 'content-type: application/json' -d '{body}'\n",
            flush=True,
        )

    run_server(["rejoinder.examples.demo"], settings, greet)


@app.command()
def chat(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The name of a served agent.")],
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Chat with an agent, a line at a time, from a terminal or a pipe.

    When it asks something, the next line is the answer; an empty line leaves the request pending.
    """
    from .chat import Chat

    if not Chat(url, agent, api_key).run():
        raise typer.Exit(1)


@app.command()
def graph(
    target: Annotated[str, typer.Argument(metavar="TARGET:name", help="The workflow to draw.")],
) -> None:
    """Print a workflow, with its sub-workflows, as a Mermaid flowchart."""
    agents = load_targets([target]).agents
    if len(agents) > 1:
        names = ", ".join(agent.name for agent in agents)
        raise Mistake(f"{target} has several workflows ({names}). Name one, as in {target}:NAME.")
    print(agents[0].to_mermaid(), end="")


@app.command()
@with_settings("store")
def inspect(
    response_id: Annotated[str, typer.Argument(metavar="RESPONSE_ID")],
    settings: Settings,
    tenant: Annotated[
        str | None, typer.Option(help="Its tenant, which saves a search of the store.")
    ] = None,
) -> None:
    """Show a response's checkpoint as a tree: its calls, steps, requests and state."""
    from rich.console import Console

    from . import stored

    width = None if sys.stdout.isatty() else 1000
    Console(width=width).print(asyncio.run(stored.inspect(settings, response_id, tenant)))


@app.command()
@with_settings("store")
def check(targets: Targets, settings: Settings) -> None:
    """Before a deploy, replay the stored pauses against new code. No step runs, nothing is written.

    Lists those that would not resume, and then exits with status 1.
    """
    from . import stored

    pauses, problems = asyncio.run(stored.check(settings, load_targets(targets)))
    for problem in problems:
        print(problem)
    print(f"Checked {pauses} paused {'response' if pauses == 1 else 'responses'}: ", end="")
    print(f"{len(problems)} would not resume." if problems else "all would resume.")
    if problems:
        raise typer.Exit(1)


app.add_typer(operating.commands)


def main() -> None:
    try:
        app(prog_name="rejoinder")
    except (Mistake, SettingsError, StoreUnavailable, Refusal) as mistake:
        sys.exit(f"rejoinder: {printable(mistake)}")
