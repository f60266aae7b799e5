#!/usr/bin/python3
"""
Measures snapshots, forks and resumes on XFS and on ext4, and exits with 1 if XFS misses a bar.
`make bench-snapshots` runs it. It needs root, xfsprogs, loop devices and an otherwise idle host.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from compare import (
    ON_QEMU,
    Daemon,
    alternate,
    hutchd,
    new_parser,
    scratch_folder,
    show,
    timed,
    vmm_pid,
)
from peers import BareQemu

FILE_SYSTEMS = {
    "XFS": ["mkfs.xfs", "-q", "-m", "reflink=1"],
    "ext4": ["mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0"],
}
STORE_SIZE = 24 << 30
MEMORY_MIB = 512
CHILDREN = 10
RESUMES_PER_ROUND = 20
CHANGE_8_MIB = "dd if=/dev/urandom of=/dev/shm/changed bs=1M count=8"


@dataclass
class Result:
    measure: str
    figures: str
    bar: str
    met: bool


def ratio(
    measure: str, ours: float, theirs: float, most: float, unit: Callable[[float], str] = show
) -> Result:
    figures = f"{unit(ours)} / {unit(theirs)} = {ours / theirs:.2f}"
    return Result(measure, figures, f"{most:g}", ours <= most * theirs)


@contextmanager
def mounted(scratch: Path, mkfs: list[str]) -> Iterator[Path]:
    image, store = scratch / "store.img", scratch / "store"
    with image.open("wb") as file:
        file.truncate(STORE_SIZE)
    store.mkdir()
    subprocess.run([*mkfs, image], check=True)
    subprocess.run(["mount", "-o", "loop", image, store], check=True)
    try:
        yield store
    finally:
        subprocess.run(["umount", store], check=True)


class Bench:
    def __init__(self, store: Path, daemon: Daemon, rounds: int) -> None:
        self.store, self.rounds = store, rounds
        self.hutch = daemon.hutch
        with self.sandbox():
            (machine,) = daemon.machines()
            (template,) = store.glob("state/templates/*")
            self.bare = BareQemu(store / "bare", vmm_pid(machine), template, template / "image")

    @contextmanager
    def sandbox(self, script: str = "true", **params: object) -> Iterator[str]:
        sandbox = self.hutch.call("sandbox.create", **params)["id"]
        self.hutch.run(sandbox, "sh", "-c", script)
        yield sandbox
        self.hutch.call("sandbox.destroy", sandbox=sandbox)

    @contextmanager
    def snapshot(self, sandbox: str) -> Iterator[dict[str, Any]]:
        snapshot = self.hutch.call("snapshot.create", sandbox=sandbox)
        yield snapshot
        self.hutch.call("snapshot.delete", snapshot=snapshot["id"])

    def bytes_written(self) -> int:
        """To the store's device so far, the file system's own journal included."""
        subprocess.run(["sync", "--file-system", self.store], check=True)
        device = self.store.stat().st_dev
        figures = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text()
        return int(figures.split()[6]) * 512

    def compare_pauses(self) -> Iterator[Result]:
        written: dict[int, list[int]] = {MEMORY_MIB: [], MEMORY_MIB * 10: []}

        def ours(memory_mib: int) -> float:
            with self.sandbox(CHANGE_8_MIB, memory_mib=memory_mib) as sandbox:
                before = self.bytes_written()
                with self.snapshot(sandbox) as snapshot:
                    written[memory_mib].append(self.bytes_written() - before)
                    return float(snapshot["stopped_us"]) / 1e6

        def theirs() -> float:
            with self.bare.restored(monitor=True) as guest:
                guest.link.run("bare", "sh", "-c", CHANGE_8_MIB)
                self.bytes_written()
                return guest.save_all(self.store / "bare/full")

        small, large, full = alternate(self.rounds, *(partial(ours, m) for m in written), theirs)
        few, many = (statistics.median(sizes) for sizes in written.values())
        yield ratio("Stopped, over QEMU's full snapshot", small, full, 1 / 5)
        yield ratio("Stopped, with 10 times the memory", large, small, 2)
        yield ratio(
            "Written, with 10 times the memory", many, few, 2, lambda n: f"{n / 2**20:.1f} MiB"
        )

    def compare_creates(self, data_mib: int) -> Result:
        fill = f"""
            dd if=/dev/urandom of=/dev/shm/data bs=1M count=8
            for i in $(seq {data_mib // 8}); do dd if=/dev/shm/data of=/data.$i bs=1M || exit; done
        """

        def take(script: str) -> str:
            with self.sandbox(script, disk_mib=data_mib + 1024) as sandbox:
                return str(self.hutch.call("snapshot.create", sandbox=sandbox)["id"])

        def create(snapshot: str) -> float:
            self.bytes_written()
            start = time.perf_counter()
            with self.sandbox(snapshot=snapshot):
                return time.perf_counter() - start

        full, empty = alternate(self.rounds, *(partial(create, take(s)) for s in (fill, "true")))
        return ratio(f"Create with {data_mib} MiB on the disk, over none", full, empty, 1.5)

    def compare_forks(self) -> Result:
        def fork() -> float:
            with self.sandbox(CHANGE_8_MIB) as sandbox:
                start = time.perf_counter()
                children = self.hutch.call("sandbox.fork", sandbox=sandbox, count=CHILDREN)
                elapsed = time.perf_counter() - start
                for child in children["sandboxes"]:
                    self.hutch.call("sandbox.destroy", sandbox=child["id"])
                return elapsed

        def floor() -> float:
            with self.sandbox(CHANGE_8_MIB) as sandbox:
                start = time.perf_counter()
                with self.snapshot(sandbox):
                    elapsed = time.perf_counter() - start
            for _ in range(CHILDREN):
                with self.bare.restored() as guest:
                    elapsed += time.perf_counter() - guest.began
            return elapsed

        ours, theirs = alternate(self.rounds, fork, floor)
        return ratio(f"Fork {CHILDREN}, over a snapshot and bare restores", ours, theirs, 1.3)

    def compare_resumes(self) -> Result:
        with self.sandbox() as sandbox, self.bare.restored(monitor=True) as guest:

            def resume() -> float:
                self.hutch.call("sandbox.pause", sandbox=sandbox)
                elapsed = timed(lambda: self.hutch.call("sandbox.resume", sandbox=sandbox))
                self.hutch.run_true(sandbox)
                return elapsed

            def floor() -> float:
                guest.command("stop")
                elapsed = timed(lambda: guest.command("cont"))
                guest.link.run_true("bare")
                return elapsed

            ours, theirs = alternate(self.rounds * RESUMES_PER_ROUND, resume, floor)
        figures = f"{show(ours)} - {show(theirs)} = {(ours - theirs) * 1e3:.2f} ms"
        return Result("Resume from a pause, less QEMU's own", figures, "1 ms", ours - theirs < 1e-3)


def measure(args: argparse.Namespace, mkfs: list[str]) -> list[Result]:
    with (
        scratch_folder() as scratch,
        mounted(scratch, mkfs) as store,
        hutchd(args, store, ON_QEMU | {"sandbox.memory": f"{MEMORY_MIB}M"}) as daemon,
    ):
        bench = Bench(store, daemon, args.rounds)
        return [
            *bench.compare_pauses(),
            bench.compare_creates(args.data),
            bench.compare_forks(),
            bench.compare_resumes(),
        ]


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="of each comparison (default: 7)")
    parser.add_argument("--data", type=int, default=2048, help="MiB on the disk (default: 2048)")
    args = parser.parse_args()
    os.environ["PATH"] += ":/usr/sbin"

    xfs, ext4 = (measure(args, mkfs) for mkfs in FILE_SYSTEMS.values())
    print("| median | XFS | bar | | ext4 |\n|---|---|---|---|---|")
    for ours, beside in zip(xfs, ext4, strict=True):
        verdict = "met" if ours.met else "MISSED"
        print(f"| {ours.measure} | {ours.figures} | {ours.bar} | {verdict} | {beside.figures} |")
    return int(not all(result.met for result in xfs))


if __name__ == "__main__":
    sys.exit(main())
