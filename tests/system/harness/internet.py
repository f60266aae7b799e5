"""A small internet: a network namespace for daemons, and one of test hosts, joined by a veth pair.

Neither has a route to anywhere else. site.py says who is in it.
"""

import json
import os
import re
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from . import dns, site
from .env import BUILD, PATIENCE, wait_until
from .namespace import Namespace

ETH_P_ALL, ETH_P_IP, ETH_P_IPV6 = 3, 0x0800, 0x86DD
SOL_PACKET, PACKET_STATISTICS, SO_RCVBUFFORCE = 263, 6, 33
PROTOCOLS = {socket.IPPROTO_TCP: "tcp", socket.IPPROTO_UDP: "udp"}
SYN, ACK = 0x02, 0x10

PATH = f"{os.defpath}:/usr/sbin:{BUILD}/nginx/usr/sbin"
HOSTS = [*site.NGINX, site.NGHTTPD, site.GRPC, site.BARE, *site.MANY]


def opening(ethertype, packet):
    """(protocol, address, port), unless the packet carries on a TCP connection or is the link's."""
    if ethertype == ETH_P_IP:
        protocol, address = packet[9], socket.inet_ntoa(packet[16:20])
        payload = packet[(packet[0] & 15) * 4 :]
    elif ethertype == ETH_P_IPV6 and packet[6] in PROTOCOLS:
        protocol, address = packet[6], socket.inet_ntop(socket.AF_INET6, packet[24:40])
        payload = packet[40:]
    else:
        return None
    if protocol == socket.IPPROTO_TCP and payload[13] & (SYN | ACK) != SYN:
        return None
    return PROTOCOLS.get(protocol, protocol), address, int.from_bytes(payload[2:4], "big")


class Internet:
    """`requests`, `lookups` and `arrivals` tell what has happened since `forget`."""

    def __init__(self):
        self.stack = ExitStack()
        self.folder = Path(tempfile.mkdtemp(prefix="hutch-internet-", dir="/var/tmp"))
        self.stack.callback(shutil.rmtree, self.folder)
        self.folder.chmod(0o755)
        self.ca = self.folder / "ca.pem"
        self.servers = []
        self.borrowed = ExitStack()
        self.offsets = {}
        self.seen = []

    def start(self):
        site.make(self.folder)
        self.wire_up()
        self.start_servers()
        self.witness = self.stack.enter_context(
            self.hosts.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        )
        self.witness.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20)
        self.witness.bind(("wire", ETH_P_ALL))
        self.witness.setblocking(False)
        return self

    def close(self):
        self.borrowed.close()
        self.stack.close()

    def wire_up(self):
        def add(address, device, bits=""):
            return f"address add {address}{bits} dev {device}" + " nodad" * (":" in address)

        self.home = Namespace()
        self.stack.callback(self.home.close)
        self.hosts = Namespace()
        self.stack.callback(self.hosts.close)
        self.home.ip(f"link add name wire type veth peer name wire netns {self.hosts.path}")
        for side, four, six in (
            (self.hosts, site.RESOLVER, site.RESOLVER_V6),
            (self.home, site.DAEMON, site.DAEMON_V6),
        ):
            side.ip(
                add(four, "wire", "/24"),
                add(six, "wire", "/64"),
                "link set dev lo up",
                "link set dev wire up",
            )
        self.hosts.ip(*(add(address, "lo") for address in HOSTS))
        self.home.ip(
            *(f"route add {a} via {site.RESOLVER_V6 if ':' in a else site.RESOLVER}" for a in HOSTS)
        )

    def serve(self, name, *command):
        with (self.folder / f"{name}.log").open("ab") as log:
            server = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *self.hosts.wrapper, *command],
                cwd=self.folder,
                env={"PATH": PATH, "PYTHONPATH": Path(__file__).parents[1]},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.stack.callback(server.wait)
        self.stack.callback(server.kill)
        self.servers.append((name, server))

    def start_servers(self):
        def listening(address, port):
            for name, server in self.servers:
                assert server.poll() is None, (self.folder / f"{name}.log").read_text()
            with self.hosts.socket() as probe:
                return probe.connect_ex((address, port)) == 0

        self.serve("servers", sys.executable, "-B", "-m", "harness.servers")
        self.serve("dnsmasq", "dnsmasq", "--no-daemon", "--conf-file=dnsmasq.conf")
        self.serve("nginx", "nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "stderr")
        self.serve(
            "nghttpd",
            *("nghttpd", "--htdocs=www", "--echo-upload", f"--address={site.NGHTTPD}", "443"),
            *("key.pem", "good.pem"),
        )
        for place in (
            ("127.0.0.1", site.WEBSOCKET_PORT),
            ("127.0.0.1", site.BARRIER_PORT),
            (site.RESOLVER, 53),
            (site.NGHTTPD, 443),
        ):
            wait_until(lambda place=place: listening(*place), f"a server at {place}")

    def start_daemon(self, daemon, settings=None):
        """Starts it in here, with this resolver and trust in these servers."""
        own = {"network.resolver": site.RESOLVER, "network.upstream_ca": self.ca}
        return daemon.start(own | (settings or {}), wrapper=self.home.wrapper)

    def forget(self):
        """Also closes what `listen` and `accept` have given out."""
        self.borrowed.close()
        self.let_nginx_finish()
        for name in ("access", "dnsmasq"):
            self.offsets[name] = (self.folder / f"{name}.log").stat().st_size
        self.arrivals()
        self.seen.clear()

    def log(self, name):
        return (self.folder / f"{name}.log").read_bytes()[self.offsets.get(name, 0) :].decode()

    def let_nginx_finish(self):
        """It logs after it replies, but has one thread."""
        with self.hosts.socket() as barrier:
            barrier.settimeout(PATIENCE)
            barrier.connect(("127.0.0.1", site.BARRIER_PORT))
            barrier.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert barrier.recv(1024)

    def requests(self, host=None):
        """nginx's own log: host, sni, address, port, method, target, protocol and status."""
        self.let_nginx_finish()
        entries = map(json.loads, self.log("access").splitlines())
        return [entry for entry in entries if host in (None, entry["host"], entry["sni"])]

    def lookups(self):
        """dnsmasq's own log, as (type, name)."""
        return re.findall(r"query\[(.*?)\] (.*) from ", self.log("dnsmasq"))

    def arrivals(self):
        """Every attempt to reach a test host, but for lookups, as (protocol, address, port)."""
        with suppress(BlockingIOError):
            while True:
                packet, (_, ethertype, direction, *_) = self.witness.recvfrom(128)
                if direction != socket.PACKET_OUTGOING:
                    self.seen.append(opening(ethertype, packet))
        _, dropped = struct.unpack("II", self.witness.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        assert not dropped, "the witness has missed packets"
        return [seen for seen in self.seen if seen and seen[1:] != (site.RESOLVER, 53)]

    def connected(self):
        """The addresses to which the daemons' kernel has a TCP connection now."""
        command = [*self.home.wrapper, "ss", "-Htn", "state", "established"]
        rows = subprocess.check_output(command, text=True).splitlines()
        return {row.split()[-1].rpartition(":")[0] for row in rows}

    def lie(self, name, answers, additional=()):
        """From now on, this is the reply to a question for `name`, which is below site.LIAR."""
        (self.folder / "lies" / name).write_bytes(dns.reply(name, answers, additional))

    def listen(self, port, address=site.BARE, kind=socket.SOCK_STREAM, namespace=None):
        """A socket on which a test plays the server itself, one step at a time."""
        server = self.borrowed.enter_context((namespace or self.hosts).socket(socket.AF_INET, kind))
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.settimeout(PATIENCE)
        server.bind((address, port))
        if kind == socket.SOCK_STREAM:
            server.listen(512)
        return server

    def accept(self, server, tls=False):
        connection, _ = server.accept()
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.folder / "good.pem", self.folder / "key.pem")
            connection = context.wrap_socket(connection, server_side=True)
        return self.borrowed.enter_context(connection)
