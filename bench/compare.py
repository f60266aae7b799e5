"""What the benchmarks share: their arguments, a daemon of their own, and taking turns."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rpc import TIMEOUT_S, Connection

SETTINGS = {
    "daemon.on_exit": "destroy",
    "daemon.log_level": "error",
    "sandbox.image": "busybox",
    "network.resolver": "127.0.0.1:9",  # where nothing listens
    "pool.size": "0",
}
# A peer that is a bare QEMU needs the daemon to use that too.
ON_QEMU = {"vmm.backend": "qemu"}
PREPARED = ("kernel", "images")


def new_parser(description: str | None) -> argparse.ArgumentParser:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("build", type=absolute, help="the build folder")
    parser.add_argument("state", type=absolute, help="a state folder that `hutch setup` has filled")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="for hutchd; vmm.isolation=emulated skips its probe",
    )
    return parser


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hutch-bench-", dir="/var/tmp") as scratch:
        yield Path(scratch)


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, ConnectionRefusedError):
            if condition():
                return
        time.sleep(0.01)
    sys.exit(f"gave up waiting for {what}")


@contextmanager
def serving(path: Path, *command: str | Path) -> Iterator[int]:
    """Yields the server's process id, once it listens."""

    def listens() -> Connection:
        if server.poll() is not None:
            sys.exit(f"{command[0]} has ended")
        return Connection(path)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(listens, str(command[0]))
            yield server.pid
        finally:
            server.terminate()


@dataclass
class Daemon:
    state: Path
    socket: Path
    pid: int
    hutch: Connection

    def machines(self) -> set[Path]:
        return set(self.state.glob("machines/*"))

    def wait_for_pools(self) -> None:
        def full() -> bool:
            pools = self.hutch.call("pool.list")["pools"]
            return all(pool["ready"] == pool["size"] for pool in pools)

        wait_until(full, "the pool")


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        subprocess.run(["cp", "-p", "--sparse=always", source, target], check=True)


@contextmanager
def hutchd(
    args: argparse.Namespace,
    folder: Path,
    settings: Mapping[str, object] | None = None,
    inherited: Sequence[Path] = (),
) -> Iterator[Daemon]:
    """
    A daemon on a new state folder in `folder`, which starts with `inherited`, or else with the
    prepared kernel and images. `args` is from new_parser().
    """
    state = folder / "state"
    state.mkdir(mode=0o700, parents=True)
    for source in inherited or [args.state / name for name in PREPARED]:
        if source.is_dir():
            shutil.copytree(source, state / source.name, symlinks=True, copy_function=link_or_copy)
        else:
            shutil.copy(source, state)

    pairs = [f"{key}={value}" for key, value in {**SETTINGS, **(settings or {})}.items()]
    flags = [f"--set={pair}" for pair in pairs + args.set]
    socket = Path(str((settings or {}).get("daemon.socket", state / "hutch.sock")))
    command = [args.build / "hutchd", "--config=/dev/null", f"--state-dir={state}", *flags]
    with serving(socket, *command) as pid:
        daemon = Daemon(state, socket, pid, Connection(socket))
        info = daemon.hutch.call("daemon.info")
        if not inherited:
            print(json.dumps(info), file=sys.stderr)
        yield daemon


def vmm_pid(machine: Path) -> int:
    return int((machine / "cgroups/0/cgroup.procs").read_text().split()[0])


def descendants(pid: int) -> Iterator[int]:
    with suppress(FileNotFoundError, ProcessLookupError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                yield child
                yield from descendants(child)


def cpu_time_s(pid: int) -> float:
    """Of all its threads, by the clock that clock_getcpuclockid(3) would name."""
    return time.clock_gettime(~pid << 3 | 2)


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def alternate(rounds: int, *contestants: Callable[[], float]) -> list[float]:
    """The median of each, after one round that is not counted."""
    samples = [[contestant() for contestant in contestants] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*samples[1:], strict=True)]


def show(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"
