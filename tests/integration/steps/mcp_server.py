"""An MCP server for the tests to launch."""

import os

import anyio
from mcp.server import MCPServer

server = MCPServer("examples")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool(structured_output=False)
async def behave(how: str) -> str:
    if how == "raise":
        raise ValueError("no")
    if how == "hang":
        await anyio.sleep_forever()
    if how == "die":
        os._exit(1)
    return how


if __name__ == "__main__":
    server.run()
