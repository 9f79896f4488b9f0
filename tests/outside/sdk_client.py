"""Lists and calls tools with the official Python SDK, and prints what it saw.

Usage: sdk_client.py MODE stdio COMMAND... | MODE http|sse URL TOKEN
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent


def open_client(mode: str, transport: str, target: list[str]) -> Client:
    if transport == "stdio":
        return Client(StdioServerParameters(command=target[0], args=target[1:]), mode=mode)
    url, token = target
    headers = {"Authorization": f"Bearer {token}"}
    if transport == "sse":
        return Client(sse_client(url, headers=headers), mode=mode)
    http = httpx2.AsyncClient(headers=headers)
    return Client(streamable_http_client(url, http_client=http), mode=mode)


async def main(mode: str, transport: str, *target: str) -> None:
    async with open_client(mode, transport, list(target)) as client:
        tools = await client.list_tools()
        result = await client.call_tool("run_sql", {"query": "SELECT sum(x) FROM t"})
    (block,) = result.content
    assert isinstance(block, TextContent)
    print(json.dumps({"tools": [tool.name for tool in tools.tools], "text": block.text}))


asyncio.run(main(*sys.argv[1:]))
