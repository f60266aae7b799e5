"""The official MCP client, against the server whose command line it is given."""

import asyncio
import base64
import os
import sys

from mcp import Client, StdioServerParameters

TOOLS = {"run", "read", "write", "snapshot", "rollback", "fork", "list", "delete"}


def connect(mode):
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    return Client(server, mode=mode)


async def call(client, tool, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == fails, result
    return [block.text for block in result.content]


async def work(client):
    assert await call(client, "run", command="cat; echo é >&2; exit 3", stdin="in") == [
        "Exit code 3.",
        "stdout:\nin",
        "stderr:\né\n",
    ]
    blob = base64.b64encode(bytes(range(256))).decode()
    await call(client, "write", path="/a/b", content=blob, base64=True)
    assert (await call(client, "read", path="/a/b", base64=True))[1] == blob
    assert "not text" in (await call(client, "read", path="/a/b"))[0]
    assert "not_found" in (await call(client, "read", fails=True, path="/nothing"))[0]
    assert "ran out" in (await call(client, "run", fails=True, command="sleep 99", timeout_s=1))[0]

    await call(client, "write", path="/dev/shm/f", content="before")
    await call(client, "snapshot", name="safe")
    await call(client, "write", path="/dev/shm/f", content=", after", append=True)
    await call(client, "fork", name="other")
    await call(client, "rollback", snapshot="safe")
    reads = (call(client, "read", path="/dev/shm/f", sandbox=name) for name in ("main", "other"))
    assert [texts[1] for texts in await asyncio.gather(*reads)] == ["before", "before, after"]
    await call(client, "delete", sandbox="other")
    assert await call(client, "list") == ["Sandboxes: main", "Snapshots: safe"]


async def main():
    async with connect("legacy") as client:
        old = client.protocol_version
        assert {tool.name for tool in (await client.list_tools()).tools} == TOOLS
        assert await call(client, "list") == ["Sandboxes: (none)", "Snapshots: (none)"]
    async with connect("auto") as client:
        assert client.protocol_version > old and client.server_info.name == "hutch"
        assert {tool.name for tool in (await client.list_tools()).tools} == TOOLS
        await work(client)
    print("passed")


asyncio.run(main())
