#!/usr/bin/python3
"""
Measures streams against the raw link, and a command's round trip beside them, turn and turn about.
Exits with 1 if a bar is missed. `make bench-streams` runs it. It needs root, and an idle host.
"""

import ctypes
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from compare import (
    ON_QEMU,
    alternate,
    hutchd,
    new_parser,
    scratch_folder,
    show,
    vmm_pid,
    wait_until,
)
from peers import BareQemu
from rpc import TIMEOUT_S, Connection, Link

MIB = 1 << 20
SOURCE, SINK = "/dev/shm/source", "/dev/shm/sink"
PORT = "/dev/vport*p2"
THROUGHPUT_LEAST, ROUND_TRIP_MOST, GROWTH_MOST_MIB = 0.7, 3.0, 8


@dataclass
class Row:
    measure: str
    ours: str
    against: str
    figure: str
    bar: str
    met: bool


def shell(peer: Connection, sandbox: str, script: str) -> str:
    outcome = peer.call("process.run", sandbox=sandbox, argv=["sh", "-c", script])
    if outcome["exit_code"] != 0:
        sys.exit(f"{script} failed: {outcome}")
    return str(outcome["stdout"].decode())


def cpu_s(pid: int) -> float:
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def costed(pid: int, costs_s: list[float], contestant: Callable[[], float]) -> float:
    """Also notes how much CPU time a VMM spends on it, which a busy host changes less."""
    before_s = cpu_s(pid)
    elapsed_s = contestant()
    costs_s.append(cpu_s(pid) - before_s)
    return elapsed_s


class RawLink:
    """The same machine with a second serial port, which dd uses with no agent, frame or daemon."""

    def __init__(self, bare: BareQemu, boot: list[str], size: int, stack: ExitStack) -> None:
        self.size = size
        subprocess.run(["cp", bare.template / "disk", bare.folder], check=True)
        command = bare.command[: bare.command.index("-incoming")] + boot
        command += ["-chardev", "socket,id=raw,path=raw.sock,server=on,wait=off"]
        command += ["-device", "virtserialport,chardev=raw"]
        for old, new in [
            (r"id=link,fd=\d+", "id=link,path=link.sock"),
            (r"id=wire,fd=\d+", f"id=wire,fd={bare.tap}"),
            ("max_ports=2", "max_ports=3"),
        ]:
            command = [re.sub(old, new, word) for word in command]
        qemu = stack.enter_context(subprocess.Popen(command, cwd=bare.folder, pass_fds=[bare.tap]))
        stack.callback(qemu.kill)
        self.vmm_pid = qemu.pid
        self.socket = stack.enter_context(socket.socket(socket.AF_UNIX))
        self.socket.settimeout(TIMEOUT_S)
        wait_until(lambda: self.socket.connect_ex(str(bare.folder / "raw.sock")) == 0, "QEMU")
        self.link = Link(bare.folder / "link.sock")
        self.link.call("guest.setup", hostname="bare", time_ns=time.time_ns(), entropy=bytes(64))
        self.guest = stack.enter_context(ThreadPoolExecutor(1))
        shell(self.link, "bare", f"head -c {size} /dev/zero >{SOURCE}")

    def outward(self, feed: str = f"<{SOURCE}") -> float:
        block, left = bytearray(MIB), self.size
        start = time.perf_counter()
        dd = self.guest.submit(shell, self.link, "bare", f"{feed} dd of=$(echo {PORT}) bs=64k")
        while left > 0:
            left -= self.socket.recv_into(block)
        dd.result()
        return time.perf_counter() - start

    def inward(self) -> float:
        data = bytes(self.size)
        count = f"bs=64k count={self.size >> 16} iflag=fullblock"
        start = time.perf_counter()
        dd = self.guest.submit(shell, self.link, "bare", f"dd if=$(echo {PORT}) of={SINK} {count}")
        self.socket.sendall(data)
        dd.result()
        return time.perf_counter() - start


class Streams:
    def __init__(self, build: Path, scratch: Path, size: int) -> None:
        self.state = scratch / "state"
        self.cli = [str(build / "hutch"), "--socket", str(self.state / "hutch.sock")]
        self.hutch = Connection(self.state / "hutch.sock")
        self.sandbox = box = self.hutch.call("sandbox.create")["id"]
        shell(self.hutch, box, f"head -c {size} /dev/zero >{SOURCE}")
        (self.machine,) = self.state.glob("machines/*")
        self.vmm_pid = vmm_pid(self.machine)
        (scratch / "source").write_bytes(bytes(size))
        self.transfers = {
            "file out": ["cp", f"{box}:{SOURCE}", "-"],
            "file in": ["cp", str(scratch / "source"), f"{box}:{SINK}"],
            "output": ["exec", box, "--", "dd", f"if={SOURCE}", "bs=64k", "status=none"],
        }

    def start(self, transfer: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self.cli + self.transfers[transfer], stdout=subprocess.DEVNULL)

    def duration(self, transfer: str) -> float:
        start = time.perf_counter()
        if self.start(transfer).wait() != 0:
            sys.exit(f"{transfer} failed")
        return time.perf_counter() - start

    def round_trip(self) -> float:
        start = time.perf_counter()
        self.hutch.run_true(self.sandbox)
        return time.perf_counter() - start

    def round_trip_idle(self) -> float:
        return statistics.median(self.round_trip() for _ in range(20))

    def round_trip_beside(self, transfer: str) -> float:
        samples = []
        with self.start(transfer) as bulk:
            while bulk.poll() is None:
                samples.append(self.round_trip())
        if bulk.returncode != 0:
            sys.exit(f"{transfer} failed")
        # The first and the last may have had the link to themselves.
        return statistics.median(samples[len(samples) // 5 : -1] or samples)

    def agent_peak_mib(self) -> float:
        return int(shell(self.hutch, self.sandbox, "grep VmHWM /proc/1/status").split()[1]) / 1024

    def raw_link(self, size: int, stack: ExitStack) -> RawLink:
        (template,) = self.state.glob("templates/*")
        (initramfs,) = self.state.glob("boot/*/initr*")
        image = self.machine / "root/image"
        bare = BareQemu(self.state.parent / "bare", self.vmm_pid, template, image)
        # QEMU adds the devices by itself.
        line = re.sub(r"virtio_mmio\S+", "", shell(self.hutch, self.sandbox, "cat /proc/cmdline"))
        kernel = ["-kernel", str(self.state / "kernel/vmlinux"), "-initrd", str(initramfs)]
        return RawLink(bare, [*kernel, "-append", line.strip()], size, stack)


def compare_rate(streams: Streams, transfer: str, raw: RawLink, floor: str, rounds: int) -> Row:
    floors: dict[str, Callable[[], float]] = {
        "raw link": raw.inward if transfer == "file in" else raw.outward,
        "pipe and raw link": partial(raw.outward, f"dd if={SOURCE} bs=64k |"),
    }
    our_costs_s: list[float] = []
    raw_costs_s: list[float] = []
    ours_s, raw_s = alternate(
        rounds,
        partial(costed, streams.vmm_pid, our_costs_s, partial(streams.duration, transfer)),
        partial(costed, raw.vmm_pid, raw_costs_s, floors[floor]),
    )
    ours, theirs = (f"{raw.size / MIB / seconds:.0f} MiB/s" for seconds in (ours_s, raw_s))
    ratio = raw_s / ours_s
    by_cpu = statistics.median(raw_costs_s[1:]) / statistics.median(our_costs_s[1:])
    figure, bar = f"{ratio:.2f}; {by_cpu:.2f} by CPU time", f"at least {THROUGHPUT_LEAST:g}"
    return Row(transfer, ours, f"{floor}, {theirs}", figure, bar, ratio >= THROUGHPUT_LEAST)


def compare_round_trip(streams: Streams, transfer: str, rounds: int) -> Row:
    beside = partial(streams.round_trip_beside, transfer)
    busy_s, idle_s = alternate(rounds, beside, streams.round_trip_idle)
    ours, theirs, ratio = show(busy_s), f"idle, {show(idle_s)}", busy_s / idle_s
    measure, bar = f"`true` beside {transfer}", f"under {ROUND_TRIP_MOST:g}"
    return Row(measure, ours, theirs, f"{ratio:.2f}", bar, ratio < ROUND_TRIP_MOST)


def compare(streams: Streams, raw: RawLink, rounds: int) -> Iterator[Row]:
    before_mib = streams.agent_peak_mib()
    for transfer in ("file out", "file in"):
        yield compare_rate(streams, transfer, raw, "raw link", rounds)
    # Before any output, of which ended commands keep their journals.
    after_mib = streams.agent_peak_mib()
    ours, theirs = f"{after_mib:.1f} MiB", f"before, {before_mib:.1f} MiB"
    growth, bar = after_mib - before_mib, f"under {GROWTH_MOST_MIB} MiB more"
    yield Row("agent's peak memory", ours, theirs, f"{growth:.1f}", bar, growth < GROWTH_MOST_MIB)

    for floor in ("raw link", "pipe and raw link"):
        yield compare_rate(streams, "output", raw, floor, rounds)
    for transfer in streams.transfers:
        yield compare_round_trip(streams, transfer, rounds)


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="of each measure (default: 9)")
    parser.add_argument("--mib", type=int, default=64, help="of each transfer (default: 64)")
    args = parser.parse_args()

    size = args.mib * MIB
    with scratch_folder() as scratch, hutchd(args, scratch, ON_QEMU), ExitStack() as stack:
        streams = Streams(args.build, scratch, size)
        rows = list(compare(streams, streams.raw_link(size, stack), args.rounds))

    print("| median | hutch | against | | bar | |\n|---|---|---|---|---|---|")
    for row in rows:
        print(
            f"| {row.measure} | {row.ours} | {row.against} | {row.figure} | {row.bar} "
            f"| {'met' if row.met else 'MISSED'} |"
        )
    return int(not all(row.met for row in rows))


if __name__ == "__main__":
    sys.exit(main())
