"""The application: agents behind the Responses API."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware

from rejoinder.engine import Workflow
from rejoinder.engine.host import Catalog

from . import console
from .background.schedule import Schedule
from .background.schedules import checked
from .http import gateway
from .http.auth import Auth, Authenticate, is_loopback
from .http.endpoint import HANDLERS
from .http.shortcut import Shortcut
from .lifetime import Lifetime
from .settings import Settings, SettingsError, load_settings
from .stores import open_store
from .wires import WIRES, routes


def create_app(
    agents: Iterable[Workflow],
    *,
    deps: Any = None,
    authenticate: Authenticate | None = None,
    schedules: Iterable[Schedule] = (),
    **settings: Any,
) -> Starlette:
    """Serve these workflows. The app works by itself, or mounted in another.

    `deps` reaches them as `ctx.deps`; an async context manager is entered once per process.
    `authenticate(request)` returns a `Caller`, or None to refuse. Any other keyword is a setting,
    such as `store="redis://..."`, and wins over its `REJOINDER_*` variable.
    """
    return build_app(agents, load_settings(**settings), deps, authenticate, schedules)


def build_app(
    agents: Iterable[Workflow],
    settings: Settings,
    deps: Any,
    authenticate: Authenticate | None,
    schedules: Iterable[Schedule] = (),
) -> Starlette:
    served = [agents] if isinstance(agents, Workflow) else list(agents)
    for agent in served:
        if not isinstance(agent, Workflow):
            raise TypeError(
                f"Only workflows can be served, not {agent!r}. Decorate a function with @workflow, "
                "and finish a Graph with .build()."
            )
    if not served:
        raise ValueError("There are no agents to serve.")
    try:
        open_store(settings.store, wait_replicas=settings.wait_replicas, wait_aof=settings.wait_aof)
    except ValueError as error:
        raise SettingsError(str(error)) from None
    auth = Auth(settings, authenticate)
    catalog = Catalog(served)
    lifetime = Lifetime(settings, catalog, auth, WIRES, deps, checked(schedules, catalog, auth))
    table = routes(lifetime, auth, foundry=settings.foundry)
    # On loopback no gateway stands in front, so a page in the operator's browser could be anybody.
    authenticated = auth.enabled and not (auth.by_foundry and is_loopback(settings.host))
    if settings.console:
        # A gateway or `authenticate` may know the browser by other means, such as a cookie.
        keys_only = auth.enabled and settings.gateway_secret is None and authenticate is None
        table += console.routes(needs_key=keys_only and not auth.by_foundry)
    app = Starlette(
        routes=table,
        middleware=[
            Middleware(gateway.wrap, settings=settings, authenticated=authenticated),
            Middleware(Shortcut, routes=table),
        ],
        exception_handlers=HANDLERS,
        lifespan=lifetime.lifespan,
    )
    app.router.redirect_slashes = False
    app.state.lifetime = lifetime
    return app
