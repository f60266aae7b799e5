"""
The egress benchmark's network. No namespace of it has a route out.

    guest --veth-- (mirred) a sandbox's TAP, among the slots
                            gate or HAProxy --veth-- origin: nginx and dnsmasq
"""

import ctypes
import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from compare import wait_until

GUEST, GATEWAY, GUEST_MAC = "192.0.0.2", "192.0.0.1", "02:68:75:74:63:68"
PROXY, ORIGIN = "198.51.100.1", "198.51.100.2"
NAME = "bulk.example.com"
OPAQUE_PORT, HTTP1_PORT, HTTP2_PORT = 8000, 443, 8443
CIPHER = "TLS_AES_128_GCM_SHA256"
BULK_SIZE = 256 << 20

# The proxy under test has a CPU to itself. Its client and its server share another.
PROXY_CPU, OTHER_CPU = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))

NGINX_CONF = f"""
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    sendfile on;
    {" ".join(f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi"))}
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    server {{
        listen {ORIGIN}:{OPAQUE_PORT};
        listen {ORIGIN}:{HTTP1_PORT} ssl;
        listen {ORIGIN}:{HTTP2_PORT} ssl http2;
        ssl_certificate site.pem;
        ssl_certificate_key site.pem;
        ssl_protocols TLSv1.3;
        ssl_conf_command Ciphersuites {CIPHER};
        root .;
        location = /small {{ return 200 small; }}
    }}
}}
"""

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def away() -> Iterator[None]:
    """Comes back to this network namespace afterwards."""
    with open("/proc/thread-self/ns/net") as home:
        try:
            yield
        finally:
            check(libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    """A new one, unless `path` leads to one. It has no name, and goes when this process does."""

    def __init__(self, path: Path | None = None) -> None:
        with away():
            if not path:
                check(libc.unshare(CLONE_NEWNET))
                # As among the slots, whatever the host's is.
                Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text("reno")
            self.fd = os.open(path or "/proc/thread-self/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        with away():
            check(libc.setns(self.fd, CLONE_NEWNET))
            yield

    def batch(self, tool: str, *commands: str) -> None:
        with self.entered():
            subprocess.run([tool, "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def answers(self, address: str, port: int) -> bool:
        with self.entered(), socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0


def certify(folder: Path) -> None:
    def request(*options: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        command = ["openssl", "req", "-x509", *key, *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    request("-subj", "/CN=bench", "-keyout", "ca.key", "-out", "ca.pem")
    request(
        *("-subj", "/CN=site", "-keyout", "site.pem", "-out", "site.pem"),
        *("-CA", "ca.pem", "-CAkey", "ca.key"),
        *("-addext", "subjectAltName=DNS:*.example.com", "-addext", "basicConstraints=CA:FALSE"),
    )


class Testbed:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.guest, self.proxy, self.origin = Namespace(), Namespace(), Namespace()
        self.slots: Namespace | None = None
        self.tap = ""
        self.ca = folder / "ca.pem"
        self.proxy.batch("ip", f"link add wire type veth peer name wire netns {self.origin.path}")
        for side, address in ((self.proxy, PROXY), (self.origin, ORIGIN)):
            side.batch("ip", f"address add {address}/24 dev wire", "link set wire up")

        certify(folder)
        (folder / "nginx.conf").write_text(NGINX_CONF)
        with (folder / "bulk").open("wb") as bulk:
            bulk.truncate(BULK_SIZE)

        dnsmasq = [
            "dnsmasq",
            "--keep-in-foreground",
            "--pid-file=",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
        ]
        answers = ["--local=/#/", "--local-ttl=60", f"--address=/example.com/{ORIGIN}"]
        self.serve(self.origin, OTHER_CPU, *dnsmasq, *answers, "--log-facility=/dev/null")
        self.serve(self.origin, OTHER_CPU, "nginx", "-p.", "-cnginx.conf", "-estderr")
        wait_until(lambda: self.proxy.answers(ORIGIN, 53), "dnsmasq")
        wait_until(lambda: self.proxy.answers(ORIGIN, OPAQUE_PORT), "nginx")

    def serve(
        self, where: Namespace, cpu: int, *command: str | Path, fds: Sequence[int] = ()
    ) -> int:
        with where.entered():
            server = self.stack.enter_context(
                subprocess.Popen(command, cwd=self.folder, pass_fds=fds)
            )
        self.stack.callback(server.terminate)
        os.sched_setaffinity(server.pid, {cpu})
        return server.pid

    def wire_guest(self, daemon: int) -> Namespace:
        """Gives `guest` a guest's interface, whose other end is in the slots' namespace."""
        own = os.readlink(f"/proc/{daemon}/ns/net")
        (path,) = (
            fd
            for fd in Path(f"/proc/{daemon}/fd").iterdir()
            if os.readlink(fd).startswith("net:") and os.readlink(fd) != own
        )
        slots = Namespace(path)
        end = f"address {GUEST_MAC}"
        slots.batch(
            "ip",
            f"link add splice {end} type veth peer name eth0 {end} netns {self.guest.path}",
            "link set splice up",
        )
        self.guest.batch(
            "ip",
            "link set eth0 arp off addrgenmode none",
            "link set eth0 up",
            f"address add {GUEST}/30 dev eth0",
            f"route add default via {GATEWAY}",
        )
        return slots

    def take_guests_place(self, daemon: int) -> None:
        """Of the one sandbox that there is. The TAP's own programs still see every packet."""
        slots = self.slots = self.slots or self.wire_guest(daemon)

        def taps() -> list[str]:
            with slots.entered():
                return [name for _, name in socket.if_nameindex() if name.startswith("slot")]

        wait_until(lambda: len(taps()) == 1, "the last sandbox's TAP to go")
        (self.tap,) = taps()
        everything = "prio 2 protocol all u32 match u32 0 0 action mirred"
        slots.batch(
            "tc",
            "qdisc replace dev splice clsact",
            "filter delete dev splice ingress",
            f"filter add dev splice ingress {everything} ingress redirect dev {self.tap}",
            f"filter add dev {self.tap} egress {everything} egress redirect dev splice",
        )
