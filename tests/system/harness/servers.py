"""The test hosts' servers for which no stock program will do. Run it in the site's folder."""

import asyncio
import hashlib
import json
import os
import socketserver
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import grpc
import websockets

from . import dns, site


class Liar(socketserver.BaseRequestHandler):
    """Answers a question for an A record with the message in lies/NAME."""

    def handle(self):
        query, server = self.request
        end = dns.skip_name(query, dns.HEADER.size)
        id, name, kind = query[:2], query[dns.HEADER.size : end], query[end : end + 2]
        reply = id + struct.pack("!5H", 0x8180, 1, 0, 0, 0) + query[dns.HEADER.size : end + 4]
        for lie in Path("lies").iterdir():
            if dns.encode(lie.name) == name.lower() and kind == struct.pack("!H", dns.A):
                reply = id + lie.read_bytes()[2:]
        server.sendto(reply, self.client_address)


class Application(BaseHTTPRequestHandler):
    """Git's smart protocol below /git. Anywhere else, a description of the request."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n")
        self.wfile.write(self.git(body) if self.path.startswith("/git/") else self.describe(body))

    do_POST = do_PUT = do_GET

    def describe(self, body):
        headers = {name.lower(): value for name, value in self.headers.items()}
        description = {"headers": headers, "sha256": hashlib.sha256(body).hexdigest()}
        return b"\r\n" + json.dumps(description).encode()

    def git(self, body):
        path, _, query = self.path.partition("?")
        cgi = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        return subprocess.check_output(["git", "http-backend"], input=body, env=cgi)


def start_grpc():
    def shout(requests, context):
        for request in requests:
            yield request.upper()
        context.abort(grpc.StatusCode.OUT_OF_RANGE, "hoarse")

    methods = {"Shout": grpc.stream_stream_rpc_method_handler(shout)}
    server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("t", methods)])
    identity = (Path("key.pem").read_bytes(), Path("good.pem").read_bytes())
    server.add_secure_port(f"{site.GRPC}:443", grpc.ssl_server_credentials([identity]))
    server.start()
    return server


async def serve_websockets():
    async def shout(connection):
        await connection.send("welcome")
        async for message in connection:
            await connection.send(message.upper())

    async with websockets.serve(shout, "127.0.0.1", site.WEBSOCKET_PORT, ping_interval=None):
        await asyncio.Future()


def main():
    for server in (
        socketserver.UDPServer(("127.0.0.1", site.LIAR_PORT), Liar),
        socketserver.ThreadingTCPServer(("127.0.0.1", site.APPLICATION_PORT), Application),
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    rpc = start_grpc()
    asyncio.run(serve_websockets())
    rpc.stop(None)


if __name__ == "__main__":
    main()
