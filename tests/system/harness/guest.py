"""A Debian sandbox whose sockets a test can use as its own.

Starting a program costs an emulated guest up to a second, and a call to one that runs costs it
a few milliseconds.
"""

import ast
import builtins
import errno
import http.client
import io
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass

from . import dns
from .env import PATIENCE, SOURCE, wait_until
from .rpc import Sandbox

ADDRESS, GATEWAY = "192.0.0.2", "192.0.0.1"
STDIN, STDOUT = 1, 2
# How a connection fails when it is ended, as opposed to being left to time out.
CUT_OFF = (ConnectionError, ssl.SSLError)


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


def client_hello(name, protocols=("http/1.1",)):
    context, output = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(protocols)
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), output, server_hostname=name).do_handshake()
    return output.read()


def read_exactly(connection, size):
    data = b""
    while len(data) < size:
        data += (more := connection.recv(size - len(data)))
        assert more, f"the connection ended after {data[-200:]}"
    return data


def read_until(connection, end):
    data = b""
    while end not in data:
        data += (more := connection.recv(1 << 16))
        assert more, f"the connection ended after {data[-200:]}"
    return data


def read_to_end(connection):
    """Takes a reset for an end."""
    data = b""
    with suppress(*CUT_OFF):
        while more := connection.recv(1 << 16):
            data += more
    return data


class Reader(io.RawIOBase):
    """Closing it leaves the socket open."""

    def __init__(self, connection):
        self.connection = connection

    def readable(self):
        return True

    def readinto(self, buffer):
        data = self.connection.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class GuestSocket:
    """Has a socket's methods. It stays open until it is closed or its guest is reset."""

    def __init__(self, guest, number):
        self.guest = guest
        self.number = number

    def __getattr__(self, method):
        return lambda *args: self.guest.ask("call", self.number, method, *args)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def repeat(self, times, method, *args):
        self.guest.ask("repeat", times, self.number, method, *args)

    def tls(self, name, protocols=(), verify=True):
        return GuestSocket(self.guest, self.guest.ask("wrap", self.number, name, protocols, verify))

    def issuer(self):
        """`ca` if the certificate is a test host's own."""
        return dict(part[0] for part in self.getpeercert()["issuer"])["commonName"]

    def makefile(self, _):
        return io.BufferedReader(Reader(self), 1 << 16)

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

    def lend(self):
        """For a fixture."""
        log_start = len(self.daemon.log())
        self.reset()
        yield self
        print(self.daemon.log()[log_start:][-3000:], *self.events()[-40:], sep="\n")
        self.reset()
        left = self.traffic()
        assert (left["flows"], left["pins"]) == (0, 0)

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

    def event(self, kind, **wanted):
        """Waits for one."""
        return wait_until(lambda: self.events(kind, **wanted), f"{kind} with {wanted}")[0]

    def denial(self, provoke, **wanted):
        """Provokes it until it is stored: earlier tests may have used up this second's share."""

        def stored():
            provoke()
            return self.events("net.denied", **wanted)

        return wait_until(stored, f"a denial with {wanted}")[0]

    def open(self, family=socket.AF_INET, kind=socket.SOCK_STREAM, protocol=0):
        return GuestSocket(self, self.ask("new", family, kind, protocol))

    def connect(self, host, port, kind=socket.SOCK_STREAM):
        connection = self.open(kind=kind)
        connection.connect((host, port))
        return connection

    def is_refused(self, address, port, kind=socket.SOCK_STREAM):
        """Whether its own stack is told at once that there is no way there."""
        with self.open(kind=kind) as connection:
            try:
                connection.connect((address, port))
                if kind == socket.SOCK_DGRAM:
                    connection.send(b"anybody?")
                    connection.recv(1)
            except OSError as error:
                return error.errno in (errno.ECONNREFUSED, errno.EHOSTUNREACH)
        return False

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
            size = int.from_bytes(read_exactly(asker, 2), "big")
            return dns.Answer.parse(read_exactly(asker, size))

    def curl(self, *args):
        """Returns its exit status and all that it printed."""
        outcome = self.run("curl", "--silent", "--show-error", *args)
        return outcome["exit_code"], (outcome["stdout"] + outcome["stderr"]).decode()
