"""Tools served over the Model Context Protocol, through the official SDK."""

from __future__ import annotations

import asyncio
import importlib
import importlib.util
import json
import logging
import math
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import TypeAdapter

from rejoinder.engine import Context, File, Image, PublicError

from ..models import ToolSpec
from ..parts import attachments, tool_names
from ..requests import Notify, Reviewer, Timeout
from ..schemas import as_text, read_json
from .functions import NeedsApproval, StepTool
from .mcp_link import Link

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import Tool

log = logging.getLogger("rejoinder.tools")

_MOST_PAGES = 1000
_MAX_MESSAGE_BYTES = 64 * 2**20
_INVALID_PARAMS = -32602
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
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}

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
        if (link := self._link()).tools is not None and not link.outdated:
            return link.tools
        async with self._connected() as link:
            return link.tools or []

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Link]:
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

    def _link(self) -> Link:
        loop = asyncio.get_running_loop()
        link = self._links.get(loop)
        if link is None or link.closing:
            self._links = {key: old for key, old in list(self._links.items()) if not old.closing}
            link = self._links[loop] = Link(repr(self), self._open, self._list)
        return link

    async def _open(self, stack: AsyncExitStack, changed: Callable[[], None]) -> Client:
        # The import is slow enough to hold up every other turn, if done on the loop.
        await asyncio.to_thread(importlib.import_module, "mcp")
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        target: Any
        if isinstance(self._server, str):
            http = httpx2.AsyncClient(
                headers=self._headers,
                timeout=httpx2.Timeout(30, read=None),
                # Each call holds a connection, so with a cap slow calls would block all others.
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            )
            target = streamable_http_client(
                self._server,
                http_client=await stack.enter_async_context(http),
                max_sse_event_size=_MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,  # Or one lost call would fail those of all runs.
            )
        else:
            command, *args = map(str, self._server)
            target = StdioServerParameters(command=command, args=args, env=self._env)

        async def hear(message: object) -> None:
            if getattr(message, "method", None) == "notifications/tools/list_changed":
                changed()

        client = Client(
            target,
            read_timeout_seconds=self._read_timeout,
            message_handler=hear,
            validate_tool_results=False,  # The call has taken effect, whatever shape its result is.
        )
        await stack.enter_async_context(client)
        follower = asyncio.create_task(self._follow_changes(client, changed))
        stack.callback(follower.cancel)
        return client

    async def _follow_changes(self, client: Client, changed: Callable[[], None]) -> None:
        """Since its version of 2026-07-28, the protocol tells of changes only those who ask."""
        from mcp.client.subscriptions import ListenNotSupportedError

        tools = client.server_capabilities.tools
        try:
            if tools is not None and tools.list_changed:
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        changed()
        except ListenNotSupportedError:
            pass
        except Exception as error:
            log.info("%r no longer tells of changes to its tools: %s", self, error)
            changed()

    async def _list(self, client: Client) -> list[StepTool]:
        listed: dict[str, Tool] = {}
        cursors: list[str | None] = [None]
        while True:
            page = await client.list_tools(cursor=cursors[-1], cache_mode="bypass")
            listed |= {found.name: found for found in page.tools}
            if not page.next_cursor:
                break
            if page.next_cursor in cursors or len(cursors) == _MOST_PAGES:
                raise ValueError("its list of tools has no last page")
            cursors.append(page.next_cursor)
        approval = self._approval
        named = approval if isinstance(approval, Collection) else ()
        # A misspelt name would otherwise leave a tool unguarded.
        if unknown := {*named, *(self._only or ())} - listed.keys():
            raise LookupError(f"it has no tool named {', '.join(sorted(unknown))}")
        tools: list[StepTool] = []
        names = tool_names(self._prefix + name for name in self._only or listed)
        for found in listed.values():
            if self._only is None or found.name in self._only:
                name = names[self._prefix + found.name]
                spec = ToolSpec(name, found.description or "", found.input_schema)
                needs = found.name in approval if isinstance(approval, Collection) else approval
                tools.append(_RemoteTool(self, found.name, spec, needs))
        return tools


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
                # The SDK's own timeout is for one request, and a call may be a series of them.
                async with asyncio.timeout(self._server._read_timeout):
                    result = await link.client.call_tool(self._remote_name, arguments)
            except Exception as error:
                if getattr(error, "code", None) == _INVALID_PARAMS:
                    raise PublicError(str(error)) from error
                # The call is not repeated, since it may have taken effect. Other runs share the
                # server and its state, so it is replaced only if it then fails a check.
                link.heard = -math.inf
                raise PublicError(
                    f"the tool's server gave no result ({type(error).__name__}). "
                    "The call may or may not have taken effect."
                ) from error
        parts = [_part(block) for block in result.content]
        texts = [part for part in parts if isinstance(part, str)]
        if (data := result.structured_content) is not None and not _says(texts, data):
            texts.append(as_text(data))
        text = "\n".join(texts)
        if result.is_error:  # The protocol means this text for the model.
            raise PublicError(text)
        return [text, *attachments(parts)] if attachments(parts) else text


def _says(texts: list[str], data: Any) -> bool:
    """Whether the text already holds the structured result, as the protocol advises."""
    read: list[Any] = []
    for text in texts:
        try:
            read.append(json.loads(text))
        except (ValueError, RecursionError):
            read.append(text)
    forms = [*read, *texts, read, texts]
    # The Python SDK wraps what is not an object, and gives each item of a list a text.
    return data in forms or any(data == {"result": form} for form in forms)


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
