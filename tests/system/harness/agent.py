"""Takes the place of the daemon on a QEMU guest's link. See proto-spec/link.md."""

import os
import select
import socket

from .env import PATIENCE, wait_until
from .rpc import Client, Sandbox
from .stand_in import GREETING, HEADER, HELLO, PAYLOAD_MAX, TRAILER, WELCOME


class Link:
    """A new epoch, with as much of a socket's interface as `Client` uses."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(PATIENCE)
        self.received = 0
        nonce, epoch = (int.from_bytes(os.urandom(8), "little") for _ in range(2))
        welcome = GREETING.pack(WELCOME, nonce, epoch, 0, 1, b"greeting")
        self.input = b""

        def welcomed():
            self.socket.sendall(GREETING.pack(HELLO, nonce, epoch, 0, 1, b"greeting"))
            while select.select([self.socket], [], [], 0.05)[0] and welcome not in self.input:
                self.fill()
            return welcome in self.input

        wait_until(welcomed, "the agent's welcome")
        self.input = self.input.partition(welcome)[2]

    def fill(self):
        data = self.socket.recv(1 << 16)
        assert data, "the VMM hung up"
        self.input += data

    def take(self, size):
        while len(self.input) < size:
            self.fill()
        taken, self.input = self.input[:size], self.input[size:]
        return taken

    def sendall(self, data):
        for at in range(0, len(data), PAYLOAD_MAX):
            piece = data[at : at + PAYLOAD_MAX]
            self.socket.sendall(HEADER.pack(self.received, len(piece), b"data") + piece + TRAILER)

    def recv(self, _limit):
        size = 0
        while size == 0:
            _, size, _ = HEADER.unpack(self.take(HEADER.size))
            payload = self.take(size + len(TRAILER))[:size]
        self.received += size
        return payload

    def close(self):
        self.socket.close()


def take_over(machine, box):
    """Returns `box` as seen through a client of its agent. No daemon may have the link."""
    (path,) = machine.rglob("link.sock")
    client = Client(socket.socket(socket.AF_UNIX))
    client.socket.close()
    client.socket = Link(path)
    return Sandbox(client, box.info)
