"""The commands of an operator. docs/guides/runbook.md says when to use which."""

import asyncio
from typing import Annotated

import typer

from ..settings import Settings
from .flags import ApiKey, Url, with_settings
from .mistakes import Mistake

commands = typer.Typer()

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Agent = Annotated[str | None, typer.Option(help="Only those of this agent.")]
User = Annotated[str | None, typer.Option(help="Only those of this user.")]
Tenant = Annotated[str, typer.Argument(metavar="TENANT")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
Since = Annotated[
    str | None, typer.Option(metavar="SPAN", help="Only those of the last 90m, 12h or 7d.")
]


@commands.command()
def runs(
    response_id: Annotated[
        str | None, typer.Argument(metavar="[RESPONSE_ID]", help="Show why this one failed.")
    ] = None,
    status: Annotated[
        str | None, typer.Option(help="queued, in_progress, waiting or failed.")
    ] = None,
    agent: Agent = None,
    user: User = None,
    since: Since = None,
    url: Url = None,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """List a tenant's unfinished and failed responses, or show the cause of one."""
    from . import runs

    operator = runs.Operator(url, api_key)
    if response_id is None:
        work = operator.runs(runs.cutoff(since), status=status, agent=agent, user=user)
    else:
        work = operator.cause(runs.response_id(response_id).response)
    asyncio.run(work).show(as_json=as_json)


@commands.command()
def resume(
    response_ids: Annotated[list[str] | None, typer.Argument(metavar="[RESPONSE_ID]...")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every failure that only a resume can finish.")
    ] = False,
    repeatable: Annotated[
        bool, typer.Option("--repeatable", help="Also those that a client may have sent again.")
    ] = False,
    agent: Agent = None,
    user: User = None,
    since: Since = None,
    url: Url = None,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Resume failed responses from their last finished step, and wait for them to end."""
    from . import runs

    operator = runs.Operator(url, api_key)
    if everything and not response_ids:
        work = operator.resume_all(runs.cutoff(since), repeatable, agent=agent, user=user)
    elif response_ids and not (everything or repeatable or agent or user or since):
        work = operator.resume([runs.response_id(each).response for each in response_ids])
    else:
        raise Mistake("Either name the responses to resume, or give --all with any filters.")
    asyncio.run(work).show(as_json=as_json)


@commands.command()
@with_settings("store")
def erase_user(
    tenant: Tenant,
    user: Annotated[str, typer.Argument(metavar="USER")],
    settings: Settings,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase a user's conversations and answers for good. On SQLite, stop the server first."""
    from . import upkeep

    if not yes:
        typer.confirm(f"Erase all of user {user!r} of tenant {tenant!r}?", abort=True, err=True)
    asyncio.run(upkeep.erase_user(settings, tenant, user)).show(as_json=as_json)


@commands.command()
@with_settings("store")
def erase_tenant(
    tenant: Tenant, settings: Settings, yes: Yes = False, as_json: AsJson = False
) -> None:
    """Erase all of a tenant's conversations for good. On SQLite, stop the server first."""
    from . import upkeep

    if not yes:
        typer.confirm(f"Erase every conversation of tenant {tenant!r}?", abort=True, err=True)
    asyncio.run(upkeep.erase_tenant(settings, tenant)).show(as_json=as_json)


@commands.command()
@with_settings("store", "retention_seconds")
def reindex(settings: Settings, as_json: AsJson = False) -> None:
    """Rebuild the indexes, after an upgrade or a restore. On SQLite, stop the server first."""
    from . import upkeep

    asyncio.run(upkeep.reindex(settings)).show(as_json=as_json)


@commands.command()
@with_settings("store", "retention_seconds")
def reseal(settings: Settings, as_json: AsJson = False) -> None:
    """Move all that is stored to the first of REJOINDER_ENCRYPTION_KEYS, and say what is left.

    On SQLite, stop the server first.
    """
    from . import upkeep

    asyncio.run(upkeep.reseal(settings)).show(as_json=as_json)
