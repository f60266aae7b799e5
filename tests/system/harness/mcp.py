"""`hutch mcp`, spoken to line by line."""

import itertools
import json
import subprocess

from .env import PATIENCE


class ToolError(Exception):
    pass


class Mcp:
    def __init__(self, daemon, *flags):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(daemon.cli_command("mcp", *flags), **pipes)
        self.ids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.process.kill()
        self.process.communicate(timeout=PATIENCE)

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def read(self):
        line = self.process.stdout.readline()
        if not line:
            raise ToolError("the server has ended")
        return json.loads(line)

    def send(self, method, **params):
        request = {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}
        self.write(json.dumps(request).encode())
        return request["id"]

    def start(self, tool, /, **arguments):
        return self.send("tools/call", name=tool, arguments=arguments)

    def cancel(self, request):
        notice = {"method": "notifications/cancelled", "params": {"requestId": request}}
        self.write(json.dumps({"jsonrpc": "2.0"} | notice).encode())

    def call(self, tool, /, **arguments):
        """Returns the texts of the result."""
        request, reply = self.start(tool, **arguments), self.read()
        assert reply["id"] == request, reply
        if "error" in reply:
            raise ToolError(reply["error"]["message"])
        texts = [block["text"] for block in reply["result"]["content"]]
        if reply["result"]["isError"]:
            raise ToolError(" ".join(texts))
        return texts
