"""A cgroup for each test daemon, below the tests' own, so that nothing it starts can hide."""

import os
import signal
from contextlib import suppress
from functools import cache
from pathlib import Path

from .env import wait_until

ROOT = Path("/sys/fs/cgroup")
UNIFIED = (ROOT / "cgroup.controllers").exists()
CONTROLLERS = ("memory", "cpu", "pids", "cpuacct")
OWN_LEAF = "test-runner"


def groups_of(pid):
    """The folder of a process's group, for each controller."""
    paths = {}
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        paths |= dict.fromkeys(names.split(","), path.lstrip("/"))
    if UNIFIED:
        return dict.fromkeys(CONTROLLERS, ROOT / paths[""])
    return {name: (ROOT / name / paths[name]).resolve() for name in CONTROLLERS if name in paths}


@cache
def parents():
    own = set(groups_of("self").values())
    if UNIFIED:
        # A group that holds processes cannot hand controllers down, so they move to a leaf.
        (group,) = own
        if group.name == OWN_LEAF:
            return {group.parent}
        leaf = group / OWN_LEAF
        leaf.mkdir(exist_ok=True)
        for pid in (group / "cgroup.procs").read_text().split():
            with suppress(ProcessLookupError):
                (leaf / "cgroup.procs").write_text(pid)
        (group / "cgroup.subtree_control").write_text("+memory +cpu +pids")
    return own


class Cgroup:
    def __init__(self, name):
        self.folders = [parent / name for parent in parents()]
        for folder in self.folders:
            folder.mkdir()

    def join(self):
        for folder in self.folders:
            # Under v2, an earlier daemon has moved to a leaf and made this an inner group.
            leaf = folder / "hutchd"
            ((leaf if leaf.exists() else folder) / "cgroup.procs").write_text("0")

    def tree(self):
        return [Path(path) for top in self.folders for path, _, _ in os.walk(top, topdown=False)]

    def machines(self):
        return {path.name for path in self.tree() if path.name.startswith("hutch-")}

    def processes(self):
        pids = set()
        for folder in self.tree():
            with suppress(OSError):
                pids.update(map(int, (folder / "cgroup.procs").read_text().split()))
        return pids

    def remove(self):
        def emptied():
            for pid in self.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for folder in self.tree():
                with suppress(OSError):
                    folder.rmdir()
            return not self.tree()

        wait_until(emptied, "the test's cgroups to go")
