"""A real hutch-gateway, and a plain HTTP client for it."""

import base64
import http.client
import json
import os
import re
import signal
import socket
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .cgroups import Cgroup
from .env import BUILD, PATIENCE, wait_until
from .limits import memory_cap

ROLES = {"roles.gateway": "nogroup"}
PROGRAM = BUILD / "hutch-gateway"


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def frame(message, flags=0):
    text = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flags, len(text)) + text


def frames(response):
    """The messages of a Connect stream, as they come. The last is its end."""
    while head := response.read(5):
        yield json.loads(response.read(struct.unpack(">BI", head)[1]))


def output_of(messages):
    data = (message.get("event", {}).get("data", {}) for message in messages)
    return b"".join(base64.b64decode(each.get("stdout", "")) for each in data)


class Gateway:
    def __init__(self, daemon):
        self.daemon = daemon
        self.keys_path = daemon.folder / "gateway.keys"
        self.log_path = daemon.folder / "gateway.log"
        self.keys = {tenant: self.new_key(tenant) for tenant in ("acme", "zenith")}
        self.cgroup = Cgroup(daemon.folder.name.replace("hutch", "gateway"))
        self.process = None
        self.port = 0

    def new_key(self, tenant):
        command = [PROGRAM, f"--keys={self.keys_path}", "--new-key", tenant]
        return subprocess.check_output(command, text=True).strip()

    def command(self, *flags):
        paths = {"keys": self.keys_path, "secret": self.daemon.folder / "gateway.secret"}
        settings = paths | {"socket": self.daemon.socket, "listen": f"127.0.0.1:{self.port}"}
        return [PROGRAM, *(f"--{key}={value}" for key, value in settings.items()), *flags]

    def start(self, *flags):
        """A second start has the first one's port."""

        def port():
            assert self.process.poll() is None, self.log()
            return re.search(r"msg=ready port=(\d+)", self.log()[before:])

        with self.log_path.open("ab") as log:
            before = log.tell()
            self.process = subprocess.Popen(
                self.command("--user=nobody", *flags),
                stderr=log,
                preexec_fn=self.cgroup.join,
            )
        self.port = int(wait_until(port, "the gateway to listen")[1])
        memory_cap.admit(self)
        return self

    def stop(self, how=signal.SIGTERM):
        process, self.process = self.process, None
        process.send_signal(how)
        assert process.wait(PATIENCE) == (-how if how == signal.SIGKILL else 0), self.log()

    def reload(self):
        before = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        return wait_until(lambda: re.search("keys .*reloaded.*", self.log()[before:]), "it")[0]

    def finish(self):
        """Under the sanitizers, a clean stop also shows that it has leaked no memory."""
        print(self.log()[-3000:])
        try:
            if self.process:
                self.stop()
        finally:
            self.cgroup.remove()

    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def memory_kib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0])

    def settings(self, tenant="acme"):
        """All that a user of an SDK changes."""
        url = f"http://127.0.0.1:{self.port}"
        return {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": self.keys[tenant]}

    def dial(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def open(self, method, path, body=None, headers=None):
        """Returns the response, whose closing closes its connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, headers or {})
        with connection.sock:
            return connection.getresponse()

    def ask(self, *request, **more):
        with self.open(*request, **more) as response:
            return Reply(response.status, dict(response.headers), response.read())

    def api(self, method, path, body=None, tenant="acme", headers=None):
        return self.ask(method, path, body, {"X-API-Key": self.keys[tenant]} | (headers or {}))

    def create(self, tenant="acme", **body):
        reply = self.api("POST", "/v2/sandboxes", {"timeout": 86400} | body, tenant)
        assert reply.status == 201, reply
        return Remote(self, reply.json)


class Remote:
    """A sandbox, as envd's routes reach it."""

    def __init__(self, gateway, info):
        self.gateway, self.info, self.id = gateway, info, info["sandboxID"]
        self.headers = {"E2b-Sandbox-Id": self.id, "X-Access-Token": info["envdAccessToken"]}

    def ask(self, method, path, body=None, headers=None):
        return self.gateway.ask(method, path, body, self.headers | (headers or {}))

    def call(self, name, message):
        return self.ask("POST", f"/{name}", message, {"Content-Type": "application/json"})

    def stream(self, name, body):
        headers = self.headers | {"Content-Type": "application/connect+json"}
        return self.gateway.open("POST", f"/{name}", body, headers)

    def start(self, script, **more):
        message = {"process": {"cmd": "sh", "args": ["-c", script]}, "stdin": False} | more
        return self.stream("process.Process/Start", frame(message))

    def sh(self, script):
        with self.start(script) as response:
            messages = list(frames(response))
        assert messages[-1] == {} and messages[-2]["event"]["end"]["exitCode"] == 0, messages
        return output_of(messages).decode()

    def head(self, request_line, *headers):
        lines = (request_line + " HTTP/1.1", *map(": ".join, self.headers.items()), *headers)
        return "\r\n".join([*lines, "", ""]).encode()
