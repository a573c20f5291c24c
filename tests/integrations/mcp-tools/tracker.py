"""A server made with the official Python SDK: on stdio, or over HTTP on the listening socket that is its argument."""

import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("tracker")
comments = {}


class Found(BaseModel):
    issues: list[dict[str, int]]


@server.tool()
def search(label: str) -> Found:
    """Finds the issues that have a label."""
    return Found(issues=[{"id": number} for number in range(40 if label == "stale" else 0)])


@server.tool()
def comment(id: int, text: str) -> int:
    if id < 0:
        raise ToolError("there is no such issue")
    comments[id] = text
    return len(comments)


@server.tool()
async def revision(context: Context) -> str:
    await context.report_progress(1, 2)
    return context.protocol_version


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def wipe() -> None:
    comments.clear()


if len(sys.argv) == 1:
    server.run()
else:
    config = uvicorn.Config(server.streamable_http_app(), log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
