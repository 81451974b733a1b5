"""One connection to an MCP server, shared by all the runs of an event loop.

The SDK's connection must be opened and closed by one task, which no run may own. That task also
does every listing of the tools, and the listing doubles as the check that the server is alive.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from .functions import StepTool

if TYPE_CHECKING:
    from mcp import Client

log = logging.getLogger("rejoinder.tools")

Open = Callable[[AsyncExitStack, Callable[[], None]], Awaitable["Client"]]
"""Connects. It is given the function to call whenever the server says that its tools changed."""

_IDLE_SECONDS = 300
_TRUSTED_SECONDS = 1.0
"""A connection that has been silent for longer is checked before it is used."""


class Link:
    client: Client

    def __init__(
        self, name: str, open: Open, list_tools: Callable[[Client], Awaitable[list[StepTool]]]
    ) -> None:
        self.tools: list[StepTool] | None = None
        self.closing = False
        self.error: BaseException | None = None
        self.heard = -math.inf
        self._name, self._open, self._list_tools = name, open, list_tools
        self._users = self._changes = self._listed_changes = 0
        self._checked, self._stirred = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())

    @property
    def outdated(self) -> bool:
        """Whether the server has said that its tools changed, since they were listed."""
        return self._changes != self._listed_changes

    def _note_change(self) -> None:
        self._changes += 1

    @contextmanager
    def in_use(self) -> Iterator[Link]:
        self._users += 1
        try:
            yield self
        finally:
            self._users -= 1
            self._stirred.set()

    async def works(self) -> bool:
        """All who ask at once share one check, which also brings the list of tools up to date."""
        is_trusted = not self.outdated and time.monotonic() - self.heard <= _TRUSTED_SECONDS
        if not self.closing and not is_trusted:
            self._checked.clear()
            self._stirred.set()
            await self._checked.wait()
        return not self.closing

    async def _hold(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                self.client = await self._open(stack, self._note_change)
                try:
                    await self._serve()
                except Exception as error:
                    self._end(error)
                    while self._users:  # A server too busy to be checked may yet finish its calls.
                        await self._wait()
        except Exception as error:
            self._end(error)
        finally:
            self._end(ConnectionError("the connection was closed"))

    async def _serve(self) -> None:
        while True:
            if not self._checked.is_set():
                changes = self._changes
                self.tools = await self._list_tools(self.client)
                self._listed_changes = changes
                self.heard = time.monotonic()
                self._checked.set()
            if not await self._wait() and not self._users:
                self.closing = True
                return

    async def _wait(self) -> bool:
        """Whether anyone stirred before the connection became idle."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_SECONDS):
                await self._stirred.wait()
        stirred = self._stirred.is_set()
        self._stirred.clear()
        return stirred

    def _end(self, error: BaseException) -> None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if not self.closing:
            log.info("The connection to %s has ended: %s", self._name, error)
        self.closing, self.error = True, self.error or error
        self._checked.set()
