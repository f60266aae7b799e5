#!/usr/bin/python3
"""
Measures hutch-gateway: a warm exec against one through libhutch, turn and turn about, and its
memory under many streams. It exits with 1 if a bar is missed. `make bench-gateway` runs it. It
needs root and an otherwise idle host.
"""

import json
import re
import selectors
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from compare import Daemon, alternate, hutchd, new_parser, scratch_folder, show
from rig import Result, under

BAR_S = 1e-3
REST_US = 10_000  # as in sdk.py
STREAMS, SANDBOXES = 200, 2
GROWTH_MAX = 1.1
LAST_CHUNK = b"\r\n0\r\n\r\n"


@dataclass
class Gateway:
    pid: int
    port: int
    key: str

    def dial(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port))

    def create(self) -> dict[str, str]:
        with self.dial() as peer:
            peer.sendall(f"POST /v2/sandboxes HTTP/1.0\r\nX-API-Key: {self.key}\r\n\r\n".encode())
            return dict(json.loads(peer.makefile("rb").read().partition(b"\r\n\r\n")[2]))

    def memory_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) / 1024


@contextmanager
def gateway_for(build: Path, daemon: Daemon, scratch: Path) -> Iterator[Gateway]:
    command = [str(build / "hutch-gateway"), f"--keys={scratch}/keys"]
    key = subprocess.check_output([*command, "--new-key=bench"], text=True).strip()
    command += [f"--secret={scratch}/secret", f"--socket={daemon.socket}"]
    command += ["--user=nobody", "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            said = process.stderr.readline()
            ready = re.search(r"port=(\d+)", said) or sys.exit(said)
            yield Gateway(process.pid, int(ready[1]), key)
        finally:
            process.terminate()


def start_request(sandbox: dict[str, str], *argv: str) -> bytes:
    text = json.dumps({"process": {"cmd": argv[0], "args": argv[1:]}, "stdin": False}).encode()
    head = (
        "POST /process.Process/Start HTTP/1.1\r\nContent-Type: application/connect+json\r\n"
        f"E2b-Sandbox-Id: {sandbox['sandboxID']}\r\n"
        f"X-Access-Token: {sandbox['envdAccessToken']}\r\n"
        f"Content-Length: {5 + len(text)}\r\n\r\n"
    )
    return head.encode() + struct.pack(">BI", 0, len(text)) + text


def warm_exec(build: Path, daemon: Daemon, gateway: Gateway, rounds: int) -> Iterator[Result]:
    sandbox = gateway.create()
    request = start_request(sandbox, "true")
    command = [f"{build}/bench-libhutch", str(daemon.socket), sandbox["sandboxID"][:16], "bench"]
    with (
        gateway.dial() as peer,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as timer,
    ):

        def libhutch(followed: bool) -> float:
            assert timer.stdin and timer.stdout
            print(REST_US, int(followed), file=timer.stdin, flush=True)
            return int(timer.stdout.readline()) / 1e9

        def through_gateway() -> float:
            time.sleep(REST_US / 1e6)
            start, answer = time.perf_counter(), b""
            peer.sendall(request)
            while not answer.endswith(LAST_CHUNK):
                answer += peer.recv(65536) or sys.exit("the gateway hung up")
            elapsed = time.perf_counter() - start
            return elapsed if b'"exit status 0"' in answer else sys.exit(answer.decode())

        ours_s, *theirs = alternate(
            rounds, through_gateway, lambda: libhutch(False), lambda: libhutch(True)
        )
    for how, theirs_s in zip(("bare", "followed"), theirs, strict=True):
        result = under(f"warm exec, {show(ours_s)}, beyond libhutch's", ours_s - theirs_s, BAR_S)
        result.against = f"{how}, {show(theirs_s)}"
        yield result


def streams(gateway: Gateway, seconds: float, reading: bool) -> Result:
    """Every command writes without end. Each client reads all of it, or none."""
    sandboxes = [gateway.create() for _ in range(SANDBOXES)]
    readings, moved = [], [0] * STREAMS
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for i in range(STREAMS):
            peer = stack.enter_context(gateway.dial())
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            peer.sendall(start_request(sandboxes[i % SANDBOXES], "cat", "/dev/zero"))
            selector.register(peer, selectors.EVENT_READ, i)
        for _ in range(4):
            deadline = time.monotonic() + seconds / 4
            while time.monotonic() < deadline:
                for key, _events in selector.select(0.1):
                    assert isinstance(key.fileobj, socket.socket)
                    data = key.fileobj.recv(1 << 20)
                    if not data or data.endswith(LAST_CHUNK):
                        sys.exit(f"a stream has ended: {data[-300:]!r}")
                    moved[key.data] += len(data)
                    if not reading and moved[key.data] > 4096:
                        selector.unregister(key.fileobj)
            readings.append(gateway.memory_mib())
    if min(moved) <= 4096:
        sys.exit("a stream had no output")
    ratio = readings[-1] / readings[1]
    measure = f"{STREAMS} streams, " + (f"{sum(moved) >> 20} MiB read" if reading else "not read")
    halfway = f"halfway, {readings[1]:.1f} MiB"
    bar = f"≤ {GROWTH_MAX}"
    return Result(
        measure, f"{readings[-1]:.1f} MiB", halfway, f"{ratio:.2f}", bar, ratio <= GROWTH_MAX
    )


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="(default: 1000)")
    parser.add_argument("--seconds", type=float, default=60, help="of streaming (default: 60)")
    args = parser.parse_args()

    @contextmanager
    def afresh() -> Iterator[tuple[Daemon, Gateway]]:
        with scratch_folder() as scratch:
            settings = {"roles.gateway": "nogroup", "daemon.socket": scratch / "socket"}
            scratch.chmod(0o755)
            with (
                hutchd(args, scratch, settings) as daemon,
                gateway_for(args.build, daemon, scratch) as gateway,
            ):
                yield daemon, gateway

    with afresh() as (daemon, gateway):
        results = list(warm_exec(args.build, daemon, gateway, args.rounds))
    for reading in (True, False):
        with afresh() as (_, gateway):
            results.append(streams(gateway, args.seconds, reading))
    print("| measure | gateway | against | ratio | bar | |\n|---|---|---|---|---|---|")
    print(*results, sep="\n")
    return int(not all(result.met for result in results))


if __name__ == "__main__":
    sys.exit(main())
