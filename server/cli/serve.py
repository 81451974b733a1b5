"""Running the server: in this process, or in workers that share one socket."""

from __future__ import annotations

import asyncio
import ctypes
import errno
import gc
import json
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from uvicorn.supervisors import ChangeReload, Multiprocess

from ..app import build_app
from ..http.auth import check_listen_address
from ..lifetime import Lifetime, refuse_data_loss
from ..settings import Settings, SettingsError, load_settings
from ..stores import StoreUnavailable, open_store, redact
from ..telemetry.logs import configure_logging
from ..telemetry.metrics import prepare_workers
from ..telemetry.spans import configure_tracing
from .flags import SECRETS
from .http import Protocol
from .mistakes import Mistake
from .targets import load_targets
from .websocket import SocketProtocol

_WORKER_PLAN = "_REJOINDER_WORKER"
_BACKLOG = 4096
_ACCEPTS_A_PASS = 16
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h

log = logging.getLogger("rejoinder")


def serve(
    targets: list[str], settings: Settings, greet: Callable[[str], None] | None = None
) -> None:
    """Whatever can be wrong is found before the first request, and raised as a `Mistake`."""
    if settings.reload and settings.workers > 1:
        raise Mistake("--reload runs one process. Leave out --workers.")
    app = _build(targets, settings)
    lifetime: Lifetime = app.state.lifetime
    check_listen_address(settings, lifetime.access.enabled)
    listener = _listen(settings)
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}{settings.root_path}"

    def announce() -> None:
        names = ", ".join(agent.name for agent in lifetime.catalog)
        log.info("Serving %s at %s, on %s.", names, url, redact(settings.store))
        if greet is not None:
            greet(url)

    with suppress(KeyboardInterrupt):
        if settings.reload or settings.workers > 1:
            asyncio.run(_try_store(lifetime))
            announce()
            _supervise(targets, settings, listener)
        else:
            config = _config(app, settings)
            with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
                runner.run(_serve_here(config, lifetime, listener, announce))


def worker_app() -> Starlette:
    """The app of a worker process, which gets its orders from the environment."""
    targets, flags = json.loads(os.environ[_WORKER_PLAN])
    try:
        return _build(targets, load_settings(**flags))
    except Mistake as mistake:  # an edit under --reload; the next one is tried again
        sys.exit(f"rejoinder: {mistake}")


def _build(targets: list[str], settings: Settings) -> Starlette:
    configure_logging(settings)
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    served = load_targets(targets)
    configure_tracing()
    app = build_app(served.agents, settings, served.deps, served.authenticate, served.schedules)
    _tune_process()
    return app


def _tune_process() -> None:
    # A turn makes many objects, which are freed without the collector.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    # Left to itself, glibc keeps freed blocks of up to 32 MiB, so a large request's copies add up.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)
    # Every open stream is a file descriptor.
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2**17 if hard == resource.RLIM_INFINITY else min(hard, 2**17)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _listen(settings: Settings) -> socket.socket:
    host, port = settings.host.strip("[]"), settings.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise Mistake(
                f"Port {port} on {host} is already in use. Choose another with --port or "
                "REJOINDER_PORT."
            ) from None
        raise Mistake(f"Cannot listen on {host}:{port}: {error.strerror or error}.") from None
    listener.set_inheritable(True)
    return listener


def _copies(listener: socket.socket) -> list[socket.socket]:
    """uvloop accepts one connection from each socket in a pass of the loop. With only one, the
    clients and probes of a busy replica would wait in the kernel's queue, and be told nothing."""
    return [listener, *(listener.dup() for _ in range(_ACCEPTS_A_PASS - 1))]


def _config(app: Starlette | str, settings: Settings, **more: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,  # the gateway layer applies trusted_proxies
        http=Protocol,
        ws=SocketProtocol,
        ws_max_size=settings.max_body_bytes,
        ws_per_message_deflate=False,
        ws_ping_interval=settings.heartbeat_seconds,
        ws_ping_timeout=None,  # a client may be too busy to answer, and an idle one is closed
        lifespan="on",
        backlog=_BACKLOG,
        timeout_keep_alive=75,  # longer than a gateway's, so that it is the one to close
        timeout_graceful_shutdown=3,  # by then the replica has drained
        **more,
    )


async def _serve_here(
    config: uvicorn.Config,
    lifetime: Lifetime,
    listener: socket.socket,
    announce: Callable[[], None],
) -> None:
    try:
        await lifetime.started()
    except (StoreUnavailable, SettingsError):
        raise
    except Exception as error:
        raise Mistake(f"`deps` could not be entered: {type(error).__name__}: {error}") from None
    listener.listen(_BACKLOG)
    announce()
    await uvicorn.Server(config).serve(_copies(listener))


async def _try_store(lifetime: Lifetime) -> None:
    settings = lifetime.settings
    store = open_store(
        settings.store, wait_replicas=settings.wait_replicas, wait_aof=settings.wait_aof
    )
    if settings.workers > 1 and not store.shared:
        raise Mistake(
            "--workers needs Redis: a SQLite store serves one process. Use --store redis://HOST."
        )
    try:
        refuse_data_loss(await store.open(), settings, lifetime.access)
    finally:
        await store.close()


def _supervise(targets: list[str], settings: Settings, listener: socket.socket) -> None:
    # Secrets are not among the flags: workers read them from the environment, as this process did.
    given = settings.model_fields_set - set(SECRETS)
    flags = settings.model_dump(mode="json", include=given)
    if settings.reload:
        flags["drain_seconds"] = 0
    os.environ[_WORKER_PLAN] = json.dumps([targets, flags])
    factory = f"{__name__}:{worker_app.__name__}"
    if settings.reload:
        files = [target.partition(".py")[0] for target in targets if ".py" in target]
        folders = [str(Path.cwd()), *(str(Path(file).resolve().parent) for file in files)]
        config = _config(factory, settings, factory=True, reload=True, reload_dirs=folders)
        ChangeReload(config, target=uvicorn.Server(config).run, sockets=[listener]).run()
    else:
        prepare_workers()
        config = _config(
            factory, settings, factory=True, workers=settings.workers, timeout_worker_healthcheck=60
        )
        Multiprocess(config, sockets=_copies(listener)).run()
