"""The table in docs/limits.md, and the cap on a daemon's memory under which its tests run."""

import re
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from .cgroups import UNIFIED, groups_of
from .env import SOURCE

KIB, MIB = 1 << 10, 1 << 20
UNITS = {None: 1, "KiB": KIB, "MiB": MIB, "GiB": 1 << 30}
CAP_MIB = 96


@dataclass
class Row:
    what: str
    limit: str
    tests: list

    @property
    def value(self):
        digits, unit = re.match(r"([\d,]+)(?: (.iB))?", self.limit).groups()
        return int(digits.replace(",", "")) * UNITS[unit]


def parse(page):
    _heading, _rule, *lines = (line for line in page.splitlines() if line.startswith("|"))
    cells = (map(str.strip, line.split("|")[2:-1]) for line in lines)
    return [Row(what, limit, re.findall(r"`(\w+)`", tests)) for what, limit, _, tests in cells]


ROWS = parse((SOURCE / "docs/limits.md").read_text())


def rows_of(test):
    return [row for row in ROWS if test in row.tests]


@contextmanager
def capped(daemon, mib):
    """If it grows by more than that, the kernel kills it. Its VMMs have cgroups of their own."""
    pid, home = daemon.process.pid, groups_of(daemon.process.pid)["memory"]
    if UNIFIED:  # it has a leaf already
        group, files = home, ("memory.current", "memory.max", "memory.swap.max")
    else:
        group = home / "capped"
        files = ("memory.usage_in_bytes", "memory.limit_in_bytes", "memory.swappiness")
        group.mkdir(exist_ok=True)
        (group / "cgroup.procs").write_text(str(pid))
    used, limit, swap = (group / name for name in files)
    if swap.exists():
        swap.write_text("0")
    limit.write_text(str(int(used.read_text()) + mib * MIB))
    try:
        yield
    finally:
        limit.write_text("max" if UNIFIED else "-1")
        if not UNIFIED and str(pid) in (group / "cgroup.procs").read_text().split():
            (home / "cgroup.procs").write_text(str(pid))


class MemoryCap:
    """Knows which daemons are running, so that it can cap them and those that start later."""

    def __init__(self):
        self.daemons = []
        self.mib = self.stack = None

    def admit(self, daemon):
        self.daemons = [*(each for each in self.daemons if each is not daemon), daemon]
        if self.mib:
            self.stack.enter_context(capped(daemon, self.mib))

    @contextmanager
    def of(self, mib):
        self.daemons = [d for d in self.daemons if d.process and d.process.poll() is None]
        with ExitStack() as self.stack:
            for daemon in self.daemons:
                self.stack.enter_context(capped(daemon, mib))
            self.mib = mib
            try:
                yield
            finally:
                self.mib = None


memory_cap = MemoryCap()
