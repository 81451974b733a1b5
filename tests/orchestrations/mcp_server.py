"""A real MCP server: over stdio, or over streamable HTTP if given a port."""

import os
import sys

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Audio, Context, Image

server = MCPServer("counter")
counted = []


@server.tool()
def count(by: int) -> int:
    """Add to the running total."""
    counted.append(by)
    return sum(counted)


@server.tool()
def crash() -> None:
    os._exit(1)


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
async def hang() -> None:
    await anyio.sleep_forever()


@server.tool()
def chart():
    return ["Sales", Image(data=b"png", format="png"), Audio(data=b"wav", format="wav")]


@server.tool()
async def unlock(ctx: Context) -> None:
    server.add_tool(lambda: "Open.", name="unlocked")
    await ctx.notify_tools_changed()


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
