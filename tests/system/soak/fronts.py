"""Visits through the gateway and through `hutch mcp`, in a tenant of their own, one at a time.

Each makes a sandbox and a fork of it, and checks that they have parted. It may fail only if a
daemon or a VMM was killed meanwhile, and may never give a wrong answer.
"""

import http.client
import random
import signal
import threading
import traceback
from contextlib import suppress

from harness.env import wait_until
from harness.gateway import Remote, frames, output_of
from harness.mcp import Mcp, ToolError

from .audit import Reading
from .door import Cut, Refused, SocketDoor
from .model import Span, Wrong, require

TENANT = "acme"


class Failed(Exception):
    pass


def succeeded(reply):
    if reply.status >= 300:
        raise Failed(reply)
    return reply


class Fronts:
    def __init__(self, gateway, killer, seed, report):
        self.gateway, self.killer, self.report = gateway, killer, report
        self.chance = random.Random(f"{seed} fronts")
        self.lock = threading.Lock()
        self.made = 0

    def tempt(self):
        self.killer.tempt("vmm", "daemon", within_s=0.5)

    def by_gateway(self, word):
        def api(method, path, **body):
            return succeeded(gateway.api(method, path, body or None))

        def contents(box):
            with box.start("cat /dev/shm/f") as response:
                messages = list(frames(response))
            if messages[-1]:
                raise Failed(messages)
            return output_of(messages)

        gateway = self.gateway
        box = Remote(gateway, api("POST", "/v2/sandboxes", timeout=86400).json)
        succeeded(box.ask("POST", "/files?path=/dev/shm/f", word))
        if "daemon" in self.killer.gaps and self.chance.random() < 0.5:
            with box.start("sleep 999"):
                gateway.stop(signal.SIGKILL)
            gateway.start()
        self.tempt()
        child = Remote(gateway, api("POST", f"/sandboxes/{box.id}/fork").json[0]["sandbox"])
        succeeded(box.ask("POST", "/files?path=/dev/shm/f", b"changed"))
        require("a fork's file", contents(child), word)
        api("DELETE", f"/sandboxes/{child.id}")
        require(
            "a stranger's", gateway.api("GET", f"/sandboxes/{box.id}", None, "zenith").status, 404
        )
        require("its file", succeeded(box.ask("GET", "/files?path=/dev/shm/f")).body, b"changed")
        api("DELETE", f"/sandboxes/{box.id}")
        self.made += 2

    def by_mcp(self, word):
        """It is killed, so what it has made is the daemon's to clear up."""
        with Mcp(self.gateway.daemon, "--tenant", TENANT) as mcp:
            mcp.call("write", path="/dev/shm/f", content=word.decode())
            self.tempt()
            mcp.call("snapshot", name="kept")
            mcp.call("fork", name="copy")
            mcp.call("run", command="echo changed >/dev/shm/f")
            require(
                "a fork's file",
                mcp.call("read", path="/dev/shm/f", sandbox="copy")[1],
                word.decode(),
            )
            mcp.process.kill()

    def clear_up(self):
        door = SocketDoor(self.gateway.daemon, TENANT)
        with suppress(Cut, Refused):
            left = door.call("sandbox.list", {"labels": {"e2b.template": "base"}})["sandboxes"]
            for each in left:
                door.call("sandbox.destroy", {"sandbox": each["id"]})
            door.close()
            return not left
        door.close()

    def visit(self, counts, calmly=False):
        """When nothing is being killed, it makes both, and they must succeed."""
        both = [self.by_gateway, self.by_mcp]
        with self.lock:
            for way in both if calmly else [self.chance.choice(both)]:
                counts[way.__name__] += 1
                span = Span()
                try:
                    way(b"%d" % self.chance.getrandbits(64))
                except (Failed, ToolError, OSError, http.client.HTTPException, Wrong) as error:
                    if isinstance(error, Wrong) or not self.killer.during(span, "daemon", "vmm"):
                        self.report(f"{way.__name__}: {traceback.format_exc()}")
                    wait_until(self.clear_up, "the gateway's sandboxes to go")

    def read(self):
        return Reading(self.made, self.gateway.memory_kib(), self.gateway.descriptors())

    def check_growth(self, early, slack_kib):
        """A connection to the daemon, and a client's that has just closed, may come and go."""
        late = self.read()
        if (
            late.memory_kib > early.memory_kib + slack_kib
            or late.descriptors > early.descriptors + 2
        ):
            self.report(f"the gateway grew from {early} to {late}")
        return late
