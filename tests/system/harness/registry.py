"""Debian's docker-registry on loopback, a token server for it, and a front that misbehaves."""

import base64
import http.client
import json
import os
import re
import shutil
import subprocess
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from .env import BUILD, PATIENCE, wait_until
from .images import tool

USER, PASSWORD, REFRESH_TOKEN = "ada", "pass: word", "refresh&me"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
# With bcrypt, at its lowest cost.
HTPASSWD = "ada:$2b$04$fFVNPH3aEq0Ie/TeBYTUrOie6bMQOarJkKZCWRFnvSufjkaevKXrS"


class Registry:
    """All in one folder share their storage."""

    def __init__(self, folder, name, auth=None, tls=None):
        config = {
            "version": "0.1",
            "log": {"accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "http": {"addr": "127.0.0.1:0", "secret": "none"} | ({"tls": tls} if tls else {}),
        } | ({"auth": auth} if auth else {})
        (folder / f"{name}.yml").write_text(json.dumps(config))
        path = f"{os.defpath}:{BUILD}/docker-registry/usr/bin"
        self.log = folder / f"{name}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [shutil.which("docker-registry", path=path), "serve", folder / f"{name}.yml"],
                stdout=log,
                stderr=log,
            )

    @property
    def host(self):
        def listening():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"listening on (127.0.0.1:\d+)", self.log.read_text())

        return wait_until(listening, "the registry to listen")[1]

    def close(self):
        self.process.kill()
        self.process.wait()


class Server(ThreadingHTTPServer):
    """Has `self.serve(request)` answer each request."""

    def __init__(self):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.server.seen.append((self.path, dict(self.headers)))
                self.server.serve(self)

            def do_POST(self):
                self.do_GET()

            def handle(self):
                # As a real server does, it answers a TLS greeting without waiting for a line's end.
                if self.rfile.peek(1).startswith(b"\x16"):
                    self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
                else:
                    super().handle()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.seen = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


def answer(request, status, body=b"", headers=None):
    request.send_response(status)
    for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(body)


def unpadded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class TokenServer(Server):
    """Lets anyone pull from `public/`, and one user from anywhere."""

    def __init__(self, key, certificate):
        super().__init__()
        self.key = key
        self.chain = ["".join(certificate.read_text().splitlines()[1:-1])]

    def serve(self, request):
        form = request.rfile.read(int(request.headers["Content-Length"] or 0)).decode()
        fields = {k: v[0] for k, v in parse_qs(form or urlsplit(request.path).query).items()}
        offered = request.headers["Authorization"] or fields.get("refresh_token")
        if offered not in {None, f"Basic {BASIC}", REFRESH_TOKEN}:
            return answer(request, 401)

        _, name, action = fields["scope"].split(":")
        actions = [action] if offered or name.startswith("public/") else []
        claims = {
            "iss": "tests",
            "aud": fields["service"],
            "exp": int(time.time()) + 3600,
            "access": [{"type": "repository", "name": name, "actions": actions}],
        }
        parts = [{"typ": "JWT", "alg": "RS256", "x5c": self.chain}, claims]
        signed = b".".join(unpadded(json.dumps(part).encode()) for part in parts)
        signature = tool("openssl", "dgst", "-sha256", "-sign", self.key, input=signed)
        token = (signed + b"." + unpadded(signature)).decode()
        return answer(
            request, 200, json.dumps({"access_token" if form else "token": token}).encode()
        )


class Front(Server):
    """Passes requests to a registry. `faults` has, for a path's end, what to do in turn instead."""

    def __init__(self, behind):
        super().__init__()
        self.behind = behind
        self.faults = {}

    def serve(self, request):
        plans = [plan for end, plan in self.faults.items() if request.path.endswith(end) and plan]
        (plans[0].pop(0) if plans else self.relay)(request)

    def relay(self, request, change=lambda body: body, without=()):
        headers = {k: v for k, v in request.headers.items() if k not in without}
        with closing(http.client.HTTPConnection(self.behind, timeout=PATIENCE)) as connection:
            connection.request("GET", request.path, headers=headers)
            response = connection.getresponse()
            answer(request, response.status, change(response.read()), dict(response.headers))
