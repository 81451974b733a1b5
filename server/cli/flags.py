"""Settings as flags. Both come from one list, so no setting lacks its flag or its help."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from ..settings import Settings, load_settings

_COMMON = ("host", "port", "store", "lease_seconds", "workers", "reload")
# Anyone on the machine can read a command line.
SECRETS = ("api_keys", "gateway_secret", "encryption_keys", "webhook_url", "webhook_secret")

Url = Annotated[
    str | None,
    typer.Option(envvar="REJOINDER_URL", help="The server.", show_default="http://127.0.0.1:8000"),
]
ApiKey = Annotated[str | None, typer.Option(envvar="REJOINDER_API_KEY", help="A bearer key.")]


def default_of(name: str) -> str:
    default = Settings.model_fields[name].default
    return "" if default in (None, (), {}, "") else str(default)


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each of these settings, or for all, and pass it `settings`."""
    chosen = names or tuple(name for name in Settings.model_fields if name not in SECRETS)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**given: Any) -> None:
            command(settings=load_settings(**{name: given.pop(name) for name in chosen}), **given)

        signature = inspect.signature(command, eval_str=True)
        own = [each for each in signature.parameters.values() if each.name != "settings"]
        parameters = [*own, *map(_flag, chosen)]
        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _flag(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    is_switch, flag = field.annotation is bool, name.replace("_", "-")
    option = typer.Option(
        None,
        f"--{flag}/--no-{flag}" if is_switch and field.default else f"--{flag}",
        help=field.description,
        metavar=None if is_switch else "VALUE",
        show_default=not is_switch and default_of(name),
        rich_help_panel="Options" if name in _COMMON else "More settings",
    )
    annotation = bool | None if is_switch else str | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=annotation
    )
