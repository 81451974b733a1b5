"""The commands that work on the store itself, beside a running server or without one."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

from rich.text import Text
from rich.tree import Tree

from rejoinder.engine import Checkpoint
from rejoinder.engine.host import (
    STATE,
    Catalog,
    Record,
    Refusal,
    Run,
    dumps,
    is_open,
    rows_of,
    written_order,
)

from ..ledger.checkpoints import Base, Checkpoints
from ..ledger.encryption import encrypted
from ..ledger.format import ids
from ..ledger.format.records import Response
from ..ledger.reader import Ledger
from ..lifetime import enter_deps
from ..settings import Settings
from ..stores import Key, Store, open_store, redact
from .mistakes import Mistake, printable
from .progress import work_through
from .targets import Served

_REPLAY_SECONDS = 60


@asynccontextmanager
async def opened(settings: Settings, *, readonly: bool = True) -> AsyncIterator[Store]:
    try:
        store = open_store(settings.store, readonly=readonly)
    except ValueError as error:
        raise Mistake(str(error)) from None
    try:
        await store.open()
        yield encrypted(store, settings.encryption_secrets)
    finally:
        await store.close()


async def inspect(settings: Settings, response_id: str, tenant: str | None) -> Tree:
    id = ids.of_response(response_id.strip())
    if id is None:
        raise Mistake(f"{response_id!r} is not a whole response id: resp_ and 48 hex digits.")
    async with opened(settings) as store:
        ledger = Ledger(store)
        link = await ledger.link(tenant or "default", id)
        if link is None and tenant is None:
            async for key in store.keys():
                if key.name == id.conversation:
                    link = await ledger.link(key.tenant, id)
                    break
        if link is None or link.response.deleted:
            raise Mistake(f"There is no response {id.response} in {redact(settings.store)}.")
        response = link.response
        if response.running:
            raise Mistake(f"{id.response} is still running, and has no checkpoint until it ends.")
        return _tree(response, await Checkpoints(store).load(response))


def _tree(response: Response, checkpoint: Checkpoint) -> Tree:
    made = datetime.fromtimestamp(response.created_at, UTC).isoformat()
    about = f"{response.model}, {response.status}, tenant {response.tenant}, {made}"
    root = Tree(_label(response.id.response, about))
    nodes, rows = {"": root}, rows_of(checkpoint)
    for address in sorted(rows, key=lambda at: (at.count("/"), written_order(at), at)):
        above, _, key = address.rpartition("/")
        # The pieces of large values are many, and say nothing one by one.
        if rows[address]["kind"] != "turns" and not key.startswith(f"{STATE}%piece:"):
            nodes[address] = nodes[above].add(_describe(key, rows[address]))
    transcript = checkpoint.transcript
    talk = root.add(_label("transcript", f"{len(transcript)} messages"))
    for message in transcript[-10:]:
        talk.add(
            _label(message.author or message.role, _short(message.text or repr(message.content)))
        )
    return root


def _describe(key: str, record: Record) -> Text:
    if key.startswith(STATE):
        return _label(f"state {key.removeprefix(STATE)}", _short(record["value"]))
    details = [
        f"{name} {record[name]}" for name in ("version", "status", "to", "id") if name in record
    ]
    shown = ("input", "request", "outcome", "answer", "result", "error", "value")
    details += [f"{name} {_short(record[name])}" for name in shown if name in record]
    label = _label(f"{record['kind']} {record.get('name', '')}".strip(), ", ".join(details))
    return Text.assemble(("PENDING ", "bold yellow"), label) if is_open(record) else label


def _short(value: object) -> str:
    text = dumps(value).decode(errors="replace")
    return text if len(text) <= 200 else f"{text[:200]}…"


def _label(title: str, detail: str) -> Text:
    return Text.assemble((printable(title), "bold"), "  ", printable(detail))


async def check(settings: Settings, served: Served) -> tuple[int, list[str]]:
    """Replay every stored pause with effects off. Returns their number, and what went wrong."""
    catalog, pauses, problems = Catalog(served.agents), 0, []
    async with opened(settings) as store, AsyncExitStack() as stack:
        deps = await enter_deps(served.deps, stack)
        ledger, checkpoints = Ledger(store), Checkpoints(store)

        async def check_conversation(key: Key) -> None:
            nonlocal pauses
            for id in await ledger.response_ids(key):
                try:
                    link = await ledger.link(key.tenant, id)
                    if (
                        link
                        and link.response.waiting
                        and not (link.successor or link.response.deleted)
                    ):
                        pauses += 1
                        base = await checkpoints.base(link.response, link)
                        await _replay(link.response, base, catalog, deps)
                except (Refusal, TimeoutError) as error:
                    why = str(error) or f"Replaying it takes more than {_REPLAY_SECONDS} seconds."
                    problems.append(printable(f"{id.response} (tenant {key.tenant}): {why}"))

        keys = [key async for key in store.keys(None)]
        await work_through(keys, check_conversation, "Replaying conversations")
    return pauses, sorted(problems)


async def _replay(response: Response, base: Base, catalog: Catalog, deps: object) -> None:
    workflow = catalog.latest(response.agent) or catalog.exactly(response.agent, response.version)
    run = Run(
        workflow,
        base.checkpoint,
        catalog,
        caller=response.audience,
        deps=deps,
        options={},
        hidden=base.hidden,
    )
    try:
        async with asyncio.timeout(_REPLAY_SECONDS):
            await run.restore()
    finally:
        await run.close()
