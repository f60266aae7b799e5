"""Ways into a guest's ports."""

import socket
import subprocess
from contextlib import contextmanager

from .env import BUILD, PATIENCE
from .rpc import Client


def serve(box, *addresses):
    """Starts programs/port_server.c on each "ADDRESS PORT"."""
    program = (BUILD / "test-port-server").read_bytes()
    box.call("file.write", path="/tmp/serve", data=program, mode=0o755)
    box.sh(" && ".join(f"/tmp/serve {address}" for address in addresses), service=True)


class Connection:
    """A call of port.connect."""

    def __init__(self, box, port, **params):
        self.client = box.client
        first = 1000 + 3 * self.client.last_id
        self.input, self.output, self.connected = range(first, first + 3)
        streams = {"input": self.input, "output": self.output, "connected": self.connected}
        self.request = box.send("port.connect", port=port, **streams, **params)
        self.received = self.client.received[self.output]

    def until(self, condition):
        self.client.pump_until(lambda: condition() or self.request in self.client.replies)
        assert condition(), self.client.replies[self.request]
        return self

    def up(self):
        return self.until(lambda: self.connected in self.client.ended)

    def send(self, data, end=False):
        self.client.upload(self.input, data, self.request, end)
        return self

    def expect(self, data):
        self.until(lambda: len(self.received) >= len(data))
        assert self.received == data
        self.received.clear()

    def check_echo(self):
        self.send(b"anybody?").expect(b"anybody?")

    def finish(self):
        self.send(b"", end=True)
        self.client.wait(self.request)

    def error(self):
        return self.client.wait_error(self.request)


class Taker(Client):
    """A client that takes descriptors."""

    def __init__(self, peer):
        super().__init__(peer)
        self.sockets = []

    def receive(self):
        data, fds, _, _ = socket.recv_fds(self.socket, 1 << 20, 1)
        self.sockets += [socket.socket(fileno=fd) for fd in fds]
        return data

    def take(self):
        self.sockets[0].settimeout(PATIENCE)
        return self.sockets.pop(0)

    def open(self, box, port, **params):
        self.call("port.open", sandbox=box.id, port=port, **params)
        return self.take()


class Forwarder:
    def __init__(self, process, count):
        self.process = process
        lines = [process.stdout.readline().split(" -> ") for _ in range(count)]
        self.ports = {int(guest): int(host.removeprefix("127.0.0.1:")) for host, guest in lines}

    def connect(self, port):
        return socket.create_connection(("127.0.0.1", self.ports[port]), PATIENCE)


@contextmanager
def forward(daemon, box, *ports, flags=()):
    """Runs `hutch port`."""
    command = daemon.cli_command("port", *flags, box.id, *(f"0:{port}" for port in ports))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield Forwarder(process, len(ports))
        finally:
            process.terminate()
