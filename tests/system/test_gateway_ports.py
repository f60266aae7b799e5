"""The gateway as a proxy to servers in guests."""

import asyncio
import hashlib
import http.client
import json
from contextlib import contextmanager

import pytest
import websockets

from harness.env import PATIENCE, wait_until
from harness.gateway import ROLES, frames

# It describes each request, but for /raw, whose body it sends back as the whole response.
SERVER = r"""
import base64, hashlib, json, socketserver

class Handler(socketserver.StreamRequestHandler):
    def chunks(self):
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def handle(self):
        method, path, _ = self.rfile.readline().decode().split()
        lines = iter(self.rfile.readline, b"\r\n")
        headers = {k.lower(): v for k, v in (x.decode().strip().split(": ", 1) for x in lines)}
        if key := headers.get("sec-websocket-key"):
            return self.echo(key)
        body = self.rfile.read(int(headers.get("content-length", 0)))
        body += b"".join(self.chunks()) if "transfer-encoding" in headers else b""
        seen = json.dumps([method, path, headers, hashlib.md5(body).hexdigest()]).encode()
        self.wfile.write(body if path == "/raw" else b"HTTP/1.0 202 Fine\r\nX-A: b\r\n\r\n" + seen)

    def echo(self, key):
        proof = hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
        self.wfile.write(b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n\x81\x02hi" % base64.b64encode(proof))
        kind = 0
        while kind != 0x88:
            kind, size, *mask = self.rfile.read(6)
            data = bytes(x ^ mask[i % 4] for i, x in enumerate(self.rfile.read(size & 127)))
            self.wfile.write(bytes([kind, len(data)]) + data)

server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Handler)
print("ready", flush=True)
server.serve_forever()
"""


@pytest.fixture
def gateway(new_online_daemon, new_gateway):
    return new_gateway(new_online_daemon().start(ROLES)).start("--domain=sandbox.example.com")


def serve(gateway, **body):
    box = gateway.create(templateID="debian", **body)
    assert box.ask("POST", "/files?path=/server.py", SERVER).status == 200
    with box.start("exec python3 /server.py 2>/dev/null") as response:
        assert any("data" in message["event"] for message in frames(response))
    return box, {"Host": f"8000-{box.id}.{box.info['domain']}"}


def check_requests(gateway, box, host):
    body = hashlib.shake_128(b"body").digest(600_000)
    secrets = box.headers | {"X-API-Key": gateway.keys["acme"]}
    for sent in (body, iter([body[:5], body[5:]])):
        reply = gateway.ask("PUT", "/sandboxes?a=%zz", sent, host | secrets | {"Cookie": "c"})
        method, path, headers, digest = reply.json
        assert (reply.status, reply.headers["X-A"]) == (202, "b")
        assert (method, path, digest) == ("PUT", "/sandboxes?a=%zz", hashlib.md5(body).hexdigest())
        assert (headers["host"], headers["cookie"]) == (host["Host"], "c")
        assert not any(value in json.dumps(headers) for value in [*secrets.values()][1:])
    assert gateway.ask("GET", "/", None, host | {"X-API-Key": "its own"}).json[2]["x-api-key"]
    assert box.ask("HEAD", "/", None, {"E2b-Sandbox-Port": "8000"}).status == 202
    closed = box.ask("GET", "/", None, {"E2b-Sandbox-Port": "8001"})
    assert closed.status == 502 and "port is not open" in closed.json["message"]


def check_hostile_responses(gateway, host):
    def answer(raw):
        return gateway.ask("POST", "/raw", raw, host)

    ok = b"HTTP/1.1 200 OK\r\n"
    for raw in (b"", b"SSH-2.0\r\n", b"HTTP/1.1 101 Go\r\n\r\n", ok + b"A: b\rC: d\r\n\r\n"):
        assert answer(raw).status == 502
    assert answer(b"HTTP/1.1 103 Hint\r\n\r\n" + ok + b"\r\nlate").body == b"late"
    with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
        answer(ok + b"Transfer-Encoding: chunked\r\n\r\n5\r\nshort\r\n")


async def check_websocket(gateway, host):
    address = {"host": "127.0.0.1", "port": gateway.port, "open_timeout": PATIENCE}
    async with websockets.connect(f"ws://{host['Host']}/", **address, ping_interval=None) as socket:
        await socket.send("one")
        await socket.send(b"two")
        assert [await socket.recv() for _ in range(3)] == ["hi", "one", b"two"]


def test_requests_reach_a_server_in_the_guest(gateway):
    box, host = serve(gateway)
    descriptors = gateway.descriptors()
    check_requests(gateway, box, host)
    check_hostile_responses(gateway, host)
    asyncio.run(check_websocket(gateway, host))

    with gateway.dial() as peer:  # A second response is not the answer to a second request.
        raw = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\nHTTP/1.1 200 Forged\r\n\r\n"
        head = f"POST /raw HTTP/1.1\r\nHost: {host['Host']}\r\nContent-Length: {len(raw)}\r\n\r\n"
        peer.sendall(head.encode() + raw + b"GET /snapshots HTTP/1.0\r\n\r\n")
        lines = [line[:12] for line in peer.makefile("rb") if line.startswith(b"HTTP")]
    assert lines == [b"HTTP/1.1 200", b"HTTP/1.1 401"]
    wait_until(lambda: gateway.descriptors() <= descriptors, "the connections to close")


def test_ports_can_need_a_token(gateway):
    box, host = serve(gateway, network={"allowPublicTraffic": False})
    for token, status in [
        ("", 403),
        (box.info["envdAccessToken"], 403),
        (box.info["trafficAccessToken"], 202),
    ]:
        assert (
            gateway.ask("GET", "/", None, host | {"E2b-Traffic-Access-Token": token}).status
            == status
        )

    native = gateway.daemon.cli("--tenant=acme", "create").stdout.decode().strip()
    assert gateway.ask("GET", "/", None, {"Host": f"8000-{native}{box.id[16:]}.a"}).status == 403


def test_head_of_a_guests_response(gateway, limit):
    _, host = serve(gateway)
    for size, status in [(limit, 204), (limit + 1, 502)]:
        raw = b"HTTP/1.1 204 OK\r\nA: ".ljust(size - 4, b"a") + b"\r\n\r\n"
        assert gateway.ask("POST", "/raw", raw, host).status == status


def test_ports_have_their_own_share_of_connections(gateway):
    _, host = serve(gateway)
    gateway.stop()
    gateway.start("--domain=sandbox.example.com", "--clients=6", "--request-timeout=1h")

    @contextmanager
    def under_way(head):
        with gateway.dial() as peer:
            peer.sendall(f"{head}\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n".encode())
            assert peer.recv(100).startswith(b"HTTP/1.1 100")
            yield

    with under_way(f"GET /snapshots HTTP/1.1\r\nX-API-Key: {gateway.keys['acme']}"):
        with under_way(f"PUT / HTTP/1.1\r\nHost: {host['Host']}"):
            assert gateway.ask("GET", "/", None, host).status == 429
            assert gateway.api("GET", "/snapshots").status == 200
        wait_until(lambda: gateway.ask("GET", "/", None, host).status == 202, "the share to return")
