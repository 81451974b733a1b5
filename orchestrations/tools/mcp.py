"""Tools served over the Model Context Protocol, through the official SDK."""

from __future__ import annotations

import asyncio
import contextvars
import importlib
import importlib.util
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import TypeAdapter

from rejoinder.engine import Context, File, Image

from ..models import ToolSpec
from ..parts import attachments
from ..requests import Notify, Reviewer, Timeout
from ..schemas import read_json
from .functions import NeedsApproval, StepTool, tool_name

if TYPE_CHECKING:
    from mcp import Client

log = logging.getLogger("rejoinder.tools")

_IDLE_SECONDS = 300
_TRUSTED_SECONDS = 1.0
"""A connection that has been silent for longer is checked before it is used."""
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_OBJECT = TypeAdapter(dict[str, Any])


class MCP:
    """The tools of an MCP server, to put among an agent's `tools`.

    `server` is a URL (streamable HTTP) or a command as a list (stdio). One connection is opened on
    first use and shared by all runs; it is opened again if it has died or been idle.
    `approval` is True, the names of the tools that need it, or a predicate on the arguments.
    """

    def __init__(
        self,
        server: str | Sequence[str],
        *,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        only: Collection[str] | None = None,
        prefix: str = "",
        read_timeout: float = 60,
        approval: NeedsApproval | Collection[str] = False,
        to: str | None = None,
        notify: Notify | None = None,
        timeout: Timeout | None = None,
    ) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise ImportError("MCP tools need the mcp package: pip install 'rejoinder[mcp]'.")
        if not server or (isinstance(server, str) and not server.startswith(("http:", "https:"))):
            raise ValueError('An MCP server is a URL, or a command as a list: ["python", "x.py"].')
        if isinstance(only, str) or isinstance(approval, str):
            raise TypeError("An MCP server's only= and approval= take a list of names, not text.")
        self._server = server
        self._headers = dict(headers or {})
        self._env = dict(env or {})
        self._only = only
        self._prefix = prefix
        self._read_timeout = read_timeout
        self._approval = approval
        self._reviewer = Reviewer(to, notify, timeout).require(approval, repr(self), "approval=")
        self._links: dict[asyncio.AbstractEventLoop, _Link] = {}

    def __repr__(self) -> str:
        # The rest of a URL or of a command may hold a secret.
        server = self._server
        return f"MCP({urlsplit(server).hostname if isinstance(server, str) else server[0]!r})"

    async def aclose(self) -> None:
        """Close this event loop's connection now, and end the process behind it."""
        if link := self._links.pop(asyncio.get_running_loop(), None):
            link.task.cancel()
            await asyncio.wait([link.task])

    async def _tools(self) -> list[StepTool]:
        # No check here: a server that is busy with one run must not hold up another's model call.
        if (known := self._link().tools) is not None:
            return known
        async with self._connected() as link:
            return link.tools or []

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[_Link]:
        """A connection that has just been heard from, so that no call is lost on a dead one."""
        for _ in range(2):
            with self._link().in_use() as link:
                was_open = link.tools is not None
                if await link.works():
                    yield link
                    return
            if not was_open:
                break
        raise ConnectionError(f"{self!r} cannot be used: {link.error}") from link.error

    def _link(self) -> _Link:
        loop = asyncio.get_running_loop()
        link = self._links.get(loop)
        if link is None or link.closing:
            self._links = {key: old for key, old in list(self._links.items()) if not old.closing}
            link = self._links[loop] = _Link(self)
        return link

    async def _open(self, stack: AsyncExitStack) -> Client:
        # The import is slow enough to hold up every other turn, if done on the loop.
        await asyncio.to_thread(importlib.import_module, "mcp")
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        target: Any
        if isinstance(self._server, str):
            http = httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(30, read=None))
            await stack.enter_async_context(http)
            target = streamable_http_client(self._server, http_client=http)
        else:
            command, *args = map(str, self._server)
            target = StdioServerParameters(command=command, args=args, env=self._env)
        client = Client(target, read_timeout_seconds=self._read_timeout)
        return await stack.enter_async_context(client)

    async def _list(self, client: Client) -> list[StepTool]:
        page = await client.list_tools(cache_mode="bypass")
        listed = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor, cache_mode="bypass")
            listed += page.tools
        approval = self._approval
        named = approval if isinstance(approval, Collection) else ()
        # A misspelt name would otherwise leave a tool unguarded.
        if unknown := {*named, *(self._only or ())} - {found.name for found in listed}:
            raise LookupError(f"it has no tool named {', '.join(sorted(unknown))}")
        tools: list[StepTool] = []
        for found in listed:
            if self._only is None or found.name in self._only:
                name = tool_name(self._prefix + found.name)
                spec = ToolSpec(name, found.description or "", found.input_schema)
                needs = found.name in approval if isinstance(approval, Collection) else approval
                tools.append(_RemoteTool(self, found.name, spec, needs))
        return tools


class _Link:
    """One connection. The SDK's must be opened and closed by one task, which no run may own."""

    client: Client

    def __init__(self, server: MCP) -> None:
        self.tools: list[StepTool] | None = None
        self.closing = False
        self.error: BaseException | None = None
        self.heard = -math.inf
        self._server = server
        self._users = 0
        self._checked, self._stirred = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())

    @contextmanager
    def in_use(self) -> Iterator[_Link]:
        self._users += 1
        try:
            yield self
        finally:
            self._users -= 1
            self._stirred.set()

    async def works(self) -> bool:
        """All who ask at once share one check, which also brings the list of tools up to date."""
        if not self.closing and time.monotonic() - self.heard > _TRUSTED_SECONDS:
            self._checked.clear()
            self._stirred.set()
            await self._checked.wait()
        return not self.closing

    async def _hold(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                self.client = await self._server._open(stack)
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
                self.tools = await self._server._list(self.client)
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
            log.info("The connection to %r has ended: %s", self._server, error)
        self.closing, self.error = True, self.error or error
        self._checked.set()


class _RemoteTool(StepTool):
    def __init__(
        self,
        server: MCP,
        remote_name: str,
        spec: ToolSpec,
        approval: bool | Callable[[dict[str, Any]], Any],
    ) -> None:
        super().__init__(spec, approval, server._reviewer if approval else Reviewer())
        self._server = server
        self._remote_name = remote_name

    def parse(self, arguments: str) -> dict[str, Any]:
        return dict(read_json(_OBJECT, arguments))  # The server checks them against its schema.

    async def run(self, ctx: Context, arguments: dict[str, Any]) -> object:
        async with self._server._connected() as link:
            try:
                result = await link.client.call_tool(self._remote_name, arguments)
            except Exception:
                # The call is not repeated, since it may have taken effect. Other runs share the
                # server and its state, so it is replaced only if it then fails a check.
                link.heard = -math.inf
                raise
        parts = [_part(block) for block in result.content]
        text = "\n".join(part for part in parts if isinstance(part, str))
        if result.is_error:
            raise RuntimeError(text)
        shown = text if text or result.structured_content is None else result.structured_content
        attached = attachments(parts)
        return [shown, *attached] if attached else shown


def _part(block: Any) -> str | Image | File:
    source = getattr(block, "resource", block)
    text: str | None = getattr(source, "text", None)
    if text is not None:
        return text
    kind, uri = getattr(source, "mime_type", None), getattr(source, "uri", None)
    data = getattr(source, "data", None) or getattr(source, "blob", None)
    if data and kind in _IMAGE_TYPES:
        return Image(f"data:{kind};base64,{data}")
    if data and kind == "application/pdf":
        return File(f"data:{kind};base64,{data}", filename=str(uri).rpartition("/")[2])
    return f"[{block.type}: {uri or f'{kind}, which a model cannot take'}]"
