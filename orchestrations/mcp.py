"""Tools served over the Model Context Protocol, through the official SDK."""

from __future__ import annotations

import asyncio
import contextvars
import importlib
import importlib.util
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import TypeAdapter

from rejoinder.engine import Context

from .models import ToolSpec
from .requests import Notify, Reviewer, Timeout
from .schemas import as_text, read_json
from .tools import NeedsApproval, StepTool, tool_name

if TYPE_CHECKING:
    from mcp import Client

_IDLE_SECONDS = 300
_OBJECT = TypeAdapter(dict[str, Any])


class MCP:
    """The tools of an MCP server, to put among an agent's `tools`.

    `server` is a URL (streamable HTTP) or a command as a list (stdio). One connection is opened on
    first use and shared by all runs; it is opened again if it breaks or has been idle.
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
        async with self._connected() as link:
            return link.tools

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[_Link]:
        loop = asyncio.get_running_loop()
        link = self._links.get(loop)
        if link is None or link.closing:
            self._links = {key: old for key, old in list(self._links.items()) if not old.closing}
            link = self._links[loop] = _Link(self)
        link.users += 1
        try:
            await link.ready.wait()
            if link.error is not None:
                raise ConnectionError(f"{self!r} cannot be used: {link.error}") from link.error
            yield link
        finally:
            link.users -= 1
            link.used.set()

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
        page = await client.list_tools()
        listed = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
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
    tools: list[StepTool]

    def __init__(self, server: MCP) -> None:
        self.users = 0
        self.closing = False
        self.error: BaseException | None = None
        self.ready, self.used = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._hold(server), context=contextvars.Context())

    async def _hold(self, server: MCP) -> None:
        try:
            async with AsyncExitStack() as stack:
                self.client = await server._open(stack)
                self.tools = await server._list(self.client)
                self.ready.set()
                while self.users or (self.used.is_set() and not self.closing):
                    self.used.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_IDLE_SECONDS):
                            await self.used.wait()
                self.closing = True
        except Exception as error:
            self.error = error
            while isinstance(self.error, ExceptionGroup):
                self.error = self.error.exceptions[0]
        finally:
            self.closing = True
            self.error = self.error or ConnectionError("the connection was closed")
            self.ready.set()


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

    async def run(self, ctx: Context, arguments: dict[str, Any]) -> str:
        async with self._server._connected() as link:
            try:
                result = await link.client.call_tool(self._remote_name, arguments)
            except Exception as error:
                from mcp.types import CONNECTION_CLOSED, INVALID_PARAMS

                # The call is not repeated, since it may have taken effect; the next starts afresh.
                link.closing |= getattr(error, "code", CONNECTION_CLOSED) != INVALID_PARAMS
                raise
        text = "\n".join(_text(block) for block in result.content)
        if result.is_error:
            raise RuntimeError(text)
        if not text and result.structured_content is not None:
            return as_text(result.structured_content)
        return text


def _text(block: Any) -> str:
    source = getattr(block, "resource", block)
    text: str | None = getattr(source, "text", None)
    if text is not None:
        return text
    return f"[{block.type}: {getattr(source, 'uri', 'not text, so it is left out')}]"
