"""python -m tests.mcp.server [PORT]: an MCP server made with the official SDK, on stdio or on HTTP."""

import asyncio
import os
import sys

from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

PNG = b"\x89PNG\r\n\x1a\n"


class Paged(MCPServer):
    async def _handle_list_tools(self, context, params):
        tools, start = (await super()._handle_list_tools(context, params)).tools, int((params and params.cursor) or 0)
        more = str(start + 3) if start + 3 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 3], next_cursor=more)


server, events = Paged("test", log_level="CRITICAL"), []


class Weather(BaseModel):
    degrees: int


@server.tool()
def weather(city: str) -> Weather:
    """The weather in a city."""
    return Weather(degrees=len(city))


@server.tool(name="disk.wipe")
def wipe(dry_run: bool = True) -> str:
    events.extend([] if dry_run else ["wiped"])
    return "ok"


@server.tool()
def screenshot():
    return ["The page:", Image(data=PNG, format="png")]


@server.tool()
def fail():
    raise ToolError("No such order.")


@server.tool()
def repeat(times: int) -> str:
    return "x" * times


@server.tool()
async def work(context: Context) -> str:
    await context.report_progress(1, 2, "Half way")
    events.append("started")
    try:
        while "release" not in events:
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        events.append("cancelled")
        raise
    return "Worked"


@server.tool()
def note(event: str = "") -> list[str]:
    """Gives the events so far. Any event but "release" starts them anew."""
    events[:] = [*events, event] if event == "release" else [event] if event else events
    return events


@server.tool()
def die():
    os._exit(1)


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
