#!/usr/bin/python3
"""
Measures the way out of a sandbox, with a native client in the guest's place, and exits with 1 if a
bar is missed. `make bench-egress` runs it. It needs root, HAProxy, nginx, dnsmasq, curl, and an
otherwise idle host.
"""

import argparse
import os
import socket
import ssl
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import testbed
from compare import cpu_time_s, descendants, hutchd, new_parser, scratch_folder, wait_until
from haproxy import Haproxy
from rpc import TIMEOUT_S
from testbed import BULK_SIZE, NAME, ORIGIN, Testbed

LATER_REQUESTS = 5
UNITS = ("GiB/s", "GiB/CPU s")
IDLE_CPU_S = 0.002  # no proxy moves a download in less


@dataclass
class Result:
    measure: str
    ours: str
    against: str
    bar: str
    met: bool


def private_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1024


class Hutch:
    def __init__(self, args: argparse.Namespace, bed: Testbed) -> None:
        settings = {"network.resolver": ORIGIN, "network.upstream_ca": bed.ca}
        with bed.proxy.entered():
            daemon = bed.stack.enter_context(hutchd(args, bed.folder, settings))
        self.bed = bed
        self.ca = bed.folder / "hutch.pem"
        self.pid, self.call = daemon.pid, daemon.hutch.call

    @contextmanager
    def sandbox(self, *allow: str) -> Iterator[None]:
        sandbox = self.call("sandbox.create", allow=allow)["id"]
        trusted = self.call("process.run", sandbox=sandbox, argv=["cat", "/etc/hutch/ca.pem"])
        self.ca.write_bytes(trusted["stdout"])
        self.bed.take_guests_place(self.pid)
        yield
        self.call("sandbox.destroy", sandbox=sandbox)
        wait_until(lambda: not self.gates(), "the gate to go")

    def gates(self) -> list[int]:
        """The children of the nursery, which has the same name."""

        def is_gate(pid: int) -> bool:
            with suppress(FileNotFoundError, ProcessLookupError):
                status = Path(f"/proc/{pid}/status").read_text()
                return status.startswith("Name:\thutch-gate\n") and "\nUid:\t0\t" not in status
            return False

        return list(filter(is_gate, descendants(self.pid)))


def look_up(name: str) -> str:
    """The last record of the gate's answer."""
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.settimeout(TIMEOUT_S)
        resolver.connect((testbed.GATEWAY, 53))
        resolver.send(struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1")
        address = socket.inet_ntoa(resolver.recv(512)[-4:])
    if address != ORIGIN:
        sys.exit(f"the gate did not resolve {name}")
    return address


def time_request_s(name: str, context: ssl.SSLContext) -> float:
    """From the lookup to the last byte, with a full handshake."""
    start = time.perf_counter()
    with socket.create_connection((look_up(name), testbed.HTTP1_PORT), TIMEOUT_S) as tcp:
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with context.wrap_socket(tcp, server_hostname=name) as tls:
            tls.sendall(f"GET /small HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
            reply = b""
            while not reply.endswith(b"\r\n\r\nsmall"):
                if not (more := tls.recv(4096)):
                    sys.exit(f"a request failed: {reply!r}")
                reply += more
            return time.perf_counter() - start


def compare_first_request(hutch: Hutch, rounds: int) -> Result:
    """Each sandbox asks for a new name, so no lookup or certificate is cached for it."""
    first_ms, later_ms = [], []
    for number in range(rounds):
        name = f"host{number}.example.com"
        with hutch.sandbox(name), hutch.bed.guest.entered():
            context = ssl.create_default_context(cafile=hutch.ca)
            if hutch.gates():
                sys.exit("the gate had started before the first request")
            first, *later = (time_request_s(name, context) for _ in range(1 + LATER_REQUESTS))
        first_ms.append(first * 1e3)
        later_ms.append(statistics.median(later) * 1e3)
    ours, theirs = statistics.median(first_ms), statistics.median(later_ms)
    return Result(
        "first HTTPS request",
        f"{ours:.1f} ms",
        f"later ones, {theirs:.1f} ms",
        "at most 10 ms more",
        ours - theirs <= 10,
    )


def download_opaque(port: int, _ca: Path) -> None:
    """MSG_TRUNC discards without copying, which leaves the proxy as the slowest part."""
    room = bytearray(4 << 20)
    with socket.create_connection((ORIGIN, port), TIMEOUT_S) as tcp:
        tcp.sendall(b"GET /bulk HTTP/1.0\r\n\r\n")
        size = sum(iter(lambda: tcp.recv_into(room, len(room), socket.MSG_TRUNC), 0))
    if size <= BULK_SIZE:
        sys.exit(f"a download stopped after {size} bytes")


def download_inspected(version: str, port: int, ca: Path) -> None:
    outcome = subprocess.check_output(
        [
            *("curl", "--disable", "--noproxy", "*", "--fail", "--silent", "--show-error"),
            *(f"--http{version}", "--tls13-ciphers", testbed.CIPHER, "--cacert", ca),
            *("--resolve", f"{NAME}:{port}:{ORIGIN}", f"https://{NAME}:{port}/bulk"),
            *("--output", "/dev/null", "--write-out", "%{http_version} %{size_download}"),
        ],
        text=True,
        timeout=TIMEOUT_S,
    )
    if outcome != f"{version} {BULK_SIZE}":
        sys.exit(f"a download over HTTP/{version} ended with '{outcome}'")


def time_download(proxy: int, download: Callable[[], None]) -> tuple[float, float]:
    """GiB for each second that passed, and for each that the proxy was on its CPU."""
    start_s, start_cpu_s = time.perf_counter(), cpu_time_s(proxy)
    download()
    spent_s, spent_cpu_s = time.perf_counter() - start_s, cpu_time_s(proxy) - start_cpu_s
    if spent_cpu_s < IDLE_CPU_S:
        sys.exit("a download went through the wrong proxy")
    return BULK_SIZE / 2**30 / spent_s, BULK_SIZE / 2**30 / spent_cpu_s


def compare_downloads(hutch: Hutch, gate: int, rounds: int) -> Iterator[Result]:
    jobs: list[tuple[str, int, Callable[[int, Path], None]]] = [
        ("opaque", testbed.OPAQUE_PORT, download_opaque),
        ("inspected, HTTP/1.1", testbed.HTTP1_PORT, partial(download_inspected, "1.1")),
        ("inspected, HTTP/2", testbed.HTTP2_PORT, partial(download_inspected, "2")),
    ]
    haproxy = Haproxy(hutch.bed)

    def one_round(port: int, download: Callable[[int, Path], None]) -> tuple[float, ...]:
        haproxy.take_connections(None)
        ours = time_download(gate, partial(download, port, hutch.ca))
        haproxy.take_connections(port)
        return ours + time_download(haproxy.pid, partial(download, port, hutch.bed.ca))

    for job, port, download in jobs:
        _, *samples = (one_round(port, download) for _ in range(1 + rounds))
        medians = [statistics.median(column) for column in zip(*samples, strict=True)]
        for unit, ours, theirs in zip(UNITS, medians[:2], medians[2:], strict=True):
            against = f"HAProxy, {theirs:.2f}: {ours / theirs:.2f} of it"
            yield Result(job, f"{ours:.2f} {unit}", against, "at least 0.9", ours / theirs >= 0.9)


def compare_gate(hutch: Hutch, rounds: int) -> Iterator[Result]:
    rules = (NAME, f"{NAME}:{testbed.HTTP2_PORT}", f"tcp://{NAME}:{testbed.OPAQUE_PORT}")
    with hutch.sandbox(*rules), hutch.bed.guest.entered():
        look_up(NAME)
        (gate,) = hutch.gates()
        os.sched_setaffinity(gate, {testbed.PROXY_CPU})
        os.sched_setaffinity(0, {testbed.OTHER_CPU})
        yield from compare_downloads(hutch, gate, rounds)
        size = private_mib(gate)
    yield Result("a gate's private memory", f"{size:.2f} MiB", "", "under 3 MiB", size < 3)


def measure_verdict(build: Path) -> Result:
    ns = statistics.median(
        float(subprocess.check_output(build / "bench-verdict")) for _ in range(5)
    )
    return Result("eBPF pass verdict, 10,000 pins", f"{ns:.0f} ns", "", "under 150 ns", ns < 150)


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=11, help="of each comparison (default: 11)")
    args = parser.parse_args()
    os.environ["PATH"] += f":/usr/sbin:{args.build}/nginx/usr/sbin"

    with ExitStack() as stack:
        hutch = Hutch(args, Testbed(stack.enter_context(scratch_folder()), stack))
        results = [
            measure_verdict(args.build),
            compare_first_request(hutch, args.rounds),
            *compare_gate(hutch, args.rounds),
        ]

    print("| median | hutch | against | bar | |\n|---|---|---|---|---|")
    for result in results:
        cells = (result.measure, result.ours, result.against, result.bar)
        print(f"| {' | '.join(cells)} | {'met' if result.met else 'MISSED'} |")
    return int(not all(result.met for result in results))


if __name__ == "__main__":
    sys.exit(main())
