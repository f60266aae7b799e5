"""Just enough of the protocol, and of the agent's link, to time one call after another."""

import os
import select
import socket
import struct
import time
from pathlib import Path
from typing import Any

import msgpack  # type: ignore[import-not-found,import-untyped,unused-ignore]

TIMEOUT_S = 120
HELLO_EVERY_S = 0.005


class Connection:
    """MessagePack-RPC on the daemon's socket."""

    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(TIMEOUT_S)
        self.unpacker = msgpack.Unpacker()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def receive(self) -> bytes:
        if data := self.socket.recv(65536):
            return data
        raise ConnectionError("the other side hung up")

    def call(self, method: str, **params: object) -> dict[str, Any]:
        self.send(msgpack.packb([0, 1, method, [params]]))
        return self.result(method)

    def time(self, method: str, **params: object) -> float:
        """The seconds until the reply begins, which leave out this client's own work."""
        request = msgpack.packb([0, 1, method, [params]])
        start = time.perf_counter()
        self.send(request)
        first = self.receive()
        elapsed = time.perf_counter() - start
        self.unpacker.feed(first)
        self.result(method)
        return elapsed

    def result(self, method: str) -> dict[str, Any]:
        while (reply := next(self.unpacker, None)) is None:
            self.unpacker.feed(self.receive())
        if reply[2]:
            raise RuntimeError(f"{method}: {reply[2]['message']}")
        return dict(reply[3])

    def run(self, sandbox: str, *argv: str) -> None:
        outcome = self.call("process.run", sandbox=sandbox, argv=argv)
        if outcome["exit_code"] != 0:
            raise RuntimeError(f"{argv} failed: {outcome}")

    def run_true(self, sandbox: str) -> None:
        self.run(sandbox, "true")


class Link(Connection):
    """The same, straight to an agent. proto-spec/link.md has the formats."""

    GREETING = struct.Struct("<8s8s8sQQ8s")
    HEADER = struct.Struct("<QI4s")
    TRAILER = b"--over--"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.received = 0
        hello = self.GREETING.pack(
            b"\xfehutch?\x01", os.urandom(8), os.urandom(8), 0, 1, b"greeting"
        )
        for _ in range(int(TIMEOUT_S / HELLO_EVERY_S)):
            self.socket.sendall(hello)
            if select.select([self.socket], [], [], HELLO_EVERY_S)[0]:
                break
        self.wire = self.socket.makefile("rb")
        if not self.wire.read(self.GREETING.size).startswith(b"\xfehutch!"):
            raise ConnectionError("the agent did not say welcome")

    def send(self, data: bytes) -> None:
        super().send(self.HEADER.pack(self.received, len(data), b"data") + data + self.TRAILER)

    def receive(self) -> bytes:
        _, size, _ = self.HEADER.unpack(self.wire.read(self.HEADER.size))
        self.received += size
        return self.wire.read(size + len(self.TRAILER))[:size]
