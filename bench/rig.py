"""What each row of ratios.py is given, and what it gives back."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from compare import ON_QEMU, PREPARED, Daemon, hutchd, show, vmm_pid
from peers import BareQemu
from rpc import Connection

# Idle guests touch little of what they are promised. The daemon still keeps its reserves free.
ROOMY = {"capacity.memory_overcommit": 64, "capacity.disk_overcommit": 1000}
INHERITED = (*PREPARED, "boot", "ca", "templates", "probe")


@dataclass
class Result:
    measure: str
    ours: str
    against: str = ""
    ratio: str = ""
    bar: str = ""
    met: bool = True

    def __str__(self) -> str:
        verdict = ("met" if self.met else "MISSED") if self.bar else ""
        cells = (self.measure, self.ours, self.against, self.ratio, self.bar, verdict)
        return f"| {' | '.join(cells)} |"


def no_slower(measure: str, ours_s: float, peer: str, theirs_s: float, most: float) -> Result:
    ratio = ours_s / theirs_s
    against = f"{peer}, {show(theirs_s)}"
    return Result(measure, show(ours_s), against, f"{ratio:.3f}", f"≤ {most:g}", ratio <= most)


def keeps_up(measure: str, ours: float, peer: str, theirs: float, least: float) -> Result:
    def per_second(rate: float) -> str:
        return f"{rate / 1e6:.2f} M/s" if rate >= 1e5 else f"{rate:.2f}/s"

    ratio = ours / theirs
    against = f"{peer}, {per_second(theirs)}"
    return Result(
        measure, per_second(ours), against, f"{ratio:.3f}", f"≥ {least:g}", ratio >= least
    )


def under(measure: str, ours: float, limit: float, unit: Callable[[float], str] = show) -> Result:
    return Result(measure, unit(ours), bar=f"< {unit(limit)}", met=ours < limit)


def cycle(hutch: Connection) -> tuple[float, str]:
    """Creates, runs `true` and destroys. Returns the seconds until the exit, and the source."""
    start = time.perf_counter()
    sandbox = hutch.call("sandbox.create")
    hutch.run_true(sandbox["id"])
    elapsed = time.perf_counter() - start
    hutch.call("sandbox.destroy", sandbox=sandbox["id"])
    return elapsed, sandbox["source"]


class Rig:
    """Each row has new daemons. They inherit from a first one, so that none probes or boots."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.numbers = itertools.count()

    def new_path(self, name: str) -> Path:
        return self.scratch / f"{name}-{next(self.numbers)}"

    @cached_property
    def first(self) -> tuple[Path, BareQemu]:
        """The first daemon's state folder, and a bare QEMU that is like its machines."""
        with hutchd(self.args, self.new_path("first"), ON_QEMU) as daemon:
            daemon.hutch.call("sandbox.create")
            (machine,) = daemon.machines()
            (template,) = daemon.state.glob("templates/*")
            bare = BareQemu(self.new_path("bare"), vmm_pid(machine), template, template / "image")
            return daemon.state, bare

    @property
    def bare(self) -> BareQemu:
        return self.first[1]

    @contextmanager
    def daemon(self) -> Iterator[Daemon]:
        """One that has served a sandbox, and so has checked its template."""
        inherited = [path for name in INHERITED if (path := self.first[0] / name).exists()]
        with hutchd(self.args, self.new_path("daemon"), ON_QEMU | ROOMY, inherited) as daemon:
            cycle(daemon.hutch)
            yield daemon
