#!/usr/bin/python3
"""
Measures hutch against its peers and floors, turn and turn about, and exits with 1 if a bar is
missed. `make bench` runs it. It needs root, redis-server, runsc, and an otherwise idle host.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from peers import BareQemu, Runsc
from rpc import TIMEOUT_S, Connection


@dataclass
class Result:
    measure: str
    ours_s: float
    peer: str
    theirs_s: float
    most: float  # the bar, as a ratio of ours to theirs

    @property
    def ratio(self) -> float:
        return self.ours_s / self.theirs_s


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, ConnectionRefusedError):
            if condition():
                return
        time.sleep(0.01)
    sys.exit(f"gave up waiting for {what}")


@contextmanager
def serving(path: Path, *command: str | Path) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: Connection(path), str(command[0]))
            yield
        finally:
            server.terminate()


def alternate(rounds: int, *contestants: Callable[[], float]) -> list[float]:
    """The median of each, after one round that is not counted."""
    samples = [[contestant() for contestant in contestants] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*samples[1:], strict=True)]


def create_and_run(hutch: Connection, source: str) -> float:
    def pools_are_full() -> bool:
        return all(pool["ready"] == pool["size"] for pool in hutch.call("pool.list")["pools"])

    wait_until(pools_are_full, "the pool")
    start = time.perf_counter()
    sandbox = hutch.call("sandbox.create")
    hutch.run_true(sandbox["id"])
    elapsed = time.perf_counter() - start

    hutch.call("sandbox.destroy", sandbox=sandbox["id"])
    if sandbox["source"] != source:
        sys.exit(f"a create was served by '{sandbox['source']}', not '{source}'")
    wait_until(pools_are_full, "the refill, which would slow the peer")
    return elapsed


def compare_ping(build: Path, scratch: Path, socket: Path) -> Result:
    redis = scratch / "redis.sock"
    with serving(redis, "redis-server", "--port", "0", "--unixsocket", redis, "--save", ""):
        medians_ns = subprocess.check_output([build / "bench-ping", socket, redis]).split()
    ours_s, theirs_s = (int(median) / 1e9 for median in medians_ns)
    return Result("ping", ours_s, "Redis PING", theirs_s, 1.1)


def compare_creates(hutch: Connection, scratch: Path, rounds: int) -> Iterator[Result]:
    state = scratch / "state"
    specimen = hutch.call("sandbox.create")
    (machine,) = state.glob("machines/*")
    (template,) = state.glob("templates/*")
    image = scratch / "image"
    os.link(machine / "root/image", image)
    vmm_pid = int((machine / "cgroups/0/cgroup.procs").read_text().split()[0])
    bare = BareQemu(scratch / "bare", vmm_pid, template, image)
    hutch.call("sandbox.destroy", sandbox=specimen["id"])

    ours_s, theirs_s = alternate(rounds, lambda: create_and_run(hutch, "restore"), bare.run_true)
    yield Result("create and run, pool off", ours_s, "bare QEMU restore", theirs_s, 1.3)

    hutch.call("pool.set", size=1)
    runsc = Runsc(scratch / "runsc", image)
    ours_s, theirs_s = alternate(rounds, lambda: create_and_run(hutch, "pool"), runsc.run_true)
    yield Result("create and run, pooled", ours_s, "runsc run", theirs_s, 1 / 5)


def measure(build: Path, prepared: Path, scratch: Path, rounds: int) -> list[Result]:
    state = scratch / "state"
    state.mkdir(mode=0o700)
    subprocess.run(["cp", "-a", prepared / "kernel", prepared / "images", state], check=True)
    socket = state / "hutch.sock"
    settings = {
        "daemon.on_exit": "destroy",
        "daemon.log_level": "error",
        "vmm.backend": "qemu",
        "sandbox.image": "busybox",
        "pool.size": "0",
    }
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    with serving(socket, build / "hutchd", "--config=/dev/null", f"--state-dir={state}", *flags):
        hutch = Connection(socket)
        print(json.dumps(hutch.call("daemon.info")), file=sys.stderr)
        return [compare_ping(build, scratch, socket), *compare_creates(hutch, scratch, rounds)]


def show(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("state", type=Path, help="a state folder that `hutch setup` has filled")
    parser.add_argument("--rounds", type=int, default=40, help="of each create (default: 40)")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="hutch-bench-", dir="/var/tmp") as scratch:
        results = measure(args.build.resolve(), args.state, Path(scratch), args.rounds)

    print("| median | hutch | against | | ratio | bar | |\n|---|---|---|---|---|---|---|")
    for result in results:
        print(
            f"| {result.measure} | {show(result.ours_s)} | {result.peer} | {show(result.theirs_s)} "
            f"| {result.ratio:.3f} | {result.most:g} "
            f"| {'met' if result.ratio <= result.most else 'MISSED'} |"
        )
    return int(any(result.ratio > result.most for result in results))


if __name__ == "__main__":
    sys.exit(main())
