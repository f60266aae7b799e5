"""A Debian sandbox whose sockets a test can use as its own.

Starting a program costs an emulated guest up to a second, and a call to one that runs costs it
a few milliseconds.
"""

import ast
import builtins
import http.client
import io
import socket
import ssl
from dataclasses import dataclass

from . import dns
from .env import PATIENCE, SOURCE
from .rpc import Sandbox

ADDRESS, GATEWAY = "192.0.0.2", "192.0.0.1"
STDIN, STDOUT = 1, 2


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()


def request(host, target="/", method="GET", headers=()):
    lines = [f"{method} {target} HTTP/1.1", f"Host: {host}", *headers, "", ""]
    return "\r\n".join(lines).encode()


class GuestSocket(io.RawIOBase):
    """Has a socket's methods."""

    def __init__(self, guest, number):
        self.guest = guest
        self.number = number

    def __getattr__(self, method):
        return lambda *args: self.guest.ask("call", self.number, method, *args)

    def __del__(self):
        """It stays open until Guest.reset()."""

    def close(self):
        self.guest.ask("call", self.number, "close")

    def readable(self):
        return True

    def readinto(self, buffer):
        data = self.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def tls(self, name, protocols=(), verify=True):
        return GuestSocket(self.guest, self.guest.ask("wrap", self.number, name, protocols, verify))

    def issuer(self):
        """`ca` if the certificate is a test host's own."""
        return dict(part[0] for part in self.getpeercert()["issuer"])["commonName"]

    def makefile(self, _):
        """For one response: closing it leaves the socket open."""
        view = GuestSocket(self.guest, self.number)
        view.close = lambda: None
        return io.BufferedReader(view, 1 << 16)

    def begin_response(self):
        response = http.client.HTTPResponse(self)
        response.begin()
        return response

    def exchange(self, data):
        self.sendall(data)
        response = self.begin_response()
        return Response(response.status, response.headers, response.read())

    def get(self, *args, **options):
        return self.exchange(request(*args, **options))


class Guest(Sandbox):
    def __init__(self, daemon, internet, **params):
        client = daemon.connect()
        super().__init__(client, client.call("sandbox.create", image="debian", **params))
        self.daemon = daemon
        self.cursor = 0
        self.call("file.write", path="/tmp/ca.pem", data=internet.ca.read_bytes())
        self.start_puppet()

    def start_puppet(self):
        source = (SOURCE / "tests/system/programs/puppet.py").read_text()
        # It gives up first, so that the test learns what it was waiting for.
        argv = ["python3", "-S", "-c", source, str(PATIENCE / 2)]
        self.puppet = self.send("process.run", argv=argv, stdin_stream=STDIN, stdout_stream=STDOUT)

    def reconnect(self):
        """After the daemon has been restarted."""
        self.client = self.daemon.connect()
        self.start_puppet()

    def ask(self, function, *args):
        args = tuple(int(arg) if isinstance(arg, int) else arg for arg in args)  # not enums
        output = self.client.received[STDOUT]
        self.client.upload(STDIN, f"{function}(*{args!a})\n".encode(), self.puppet, end=False)
        self.client.pump_until(lambda: output.endswith(b"\n") or self.puppet in self.client.replies)
        assert output, self.client.replies[self.puppet]
        error, result = ast.literal_eval(output.decode())
        output.clear()
        if error:
            (kind, *_) = (getattr(m, error) for m in (builtins, ssl, socket) if hasattr(m, error))
            raise kind(*result)
        return result

    def reset(self):
        """No rule, and so no pin; no socket; and no event."""
        self.ask("close_all")
        self.allow()
        self.events()
        self.cursor = self.next

    def allow(self, *rules, deny=()):
        return self.call("policy.set", allow=rules, deny=deny)

    def traffic(self):
        return self.call("policy.get")["traffic"]

    def events(self, kind=None, **wanted):
        """The details of those since `reset` that match."""
        found, self.next = [], self.cursor
        while True:
            page = self.call("event.read", after=self.next, limit=1000)
            self.next = page["next"]
            if not page["events"]:
                break
            found += [event["details"] for event in page["events"] if kind in (None, event["kind"])]
        wanted = {key: str(value) for key, value in wanted.items()}
        return [details for details in found if wanted.items() <= details.items()]

    def open(self, family=socket.AF_INET, kind=socket.SOCK_STREAM, protocol=0):
        return GuestSocket(self, self.ask("new", family, kind, protocol))

    def connect(self, host, port, kind=socket.SOCK_STREAM):
        connection = self.open(kind=kind)
        connection.connect((host, port))
        return connection

    def https(self, name, port=443, protocols=()):
        return self.connect(name, port).tls(name, protocols)

    def resolve(self, name, family=socket.AF_INET):
        """As programs do, by the C library."""
        return self.ask("resolve", name, family)

    def dig(self, name, kind=dns.A, server=GATEWAY, tcp=False):
        query = dns.query(name, kind)
        with self.connect(server, 53, socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM) as asker:
            if not tcp:
                asker.send(query)
                return dns.Answer.parse(asker.recv(4096))
            asker.sendall(len(query).to_bytes(2, "big") + query)
            stream = asker.makefile("rb")
            return dns.Answer.parse(stream.read(int.from_bytes(stream.read(2), "big")))

    def curl(self, *args):
        """Returns its exit status and all that it printed."""
        outcome = self.run("curl", "--silent", "--show-error", *args)
        return outcome["exit_code"], (outcome["stdout"] + outcome["stderr"]).decode()
