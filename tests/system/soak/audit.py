"""What a daemon holds when its users have given everything up: nothing, and no more than before."""

from contextlib import suppress
from typing import NamedTuple

from harness import cgroups, images
from harness.env import wait_until
from harness.rpc import Client

DESCRIPTORS_PER_HELPER = 2


class Reading(NamedTuple):
    sandboxes: int
    memory_kib: int
    descriptors: int

    def __str__(self):
        return "{} sandboxes, {} KiB and {} descriptors".format(*self)


def cpu_s(cgroup):
    """Of every process that has been in it."""
    for folder in cgroup.folders:
        with suppress(FileNotFoundError):
            if cgroups.UNIFIED:
                return int((folder / "cpu.stat").read_text().split()[1]) / 1e6
            return int((folder / "cpuacct.usage").read_text()) / 1e9
    return float("nan")


class Audit:
    def __init__(self, daemon, report, slack_kib):
        self.daemon, self.report, self.slack_kib = daemon, report, slack_kib
        self.roots = images.roots(daemon)
        self.reported = {}

    def leaks(self):
        with Client(self.daemon.socket) as client:
            room, tenants = client.call("capacity"), client.call("tenant.list")["tenants"]
        budgets = ("sandboxes", "cpus", "memory_mib", "disk_mib")
        found = self.daemon.leaks() | {
            "room": [name for name in budgets if room[name]["used"] or room[name]["pooled"]],
            "quotas": [(t["name"], q["name"]) for t in tenants for q in t["quotas"] if q["used"]],
            "images": sorted(set(images.roots(self.daemon)) - set(self.roots)),
        }
        return {kind: items for kind, items in found.items() if items}

    def check_leaks(self):
        with suppress(AssertionError):
            wait_until(lambda: self.leaks() in ({}, self.reported), "no leaks")
            return
        self.reported = self.leaks()
        self.report(f"leaked {self.reported}")

    def descriptors(self):
        """A helper that was killed is not replaced until it is needed."""
        return self.daemon.descriptors() - DESCRIPTORS_PER_HELPER * len(self.daemon.helpers())

    def read(self, sandboxes):
        return Reading(sandboxes, self.daemon.memory_kib(), self.descriptors())

    def check_growth(self, early, sandboxes):
        """Returns the late reading. The daemon must be the one that gave the early one."""
        with suppress(AssertionError):
            wait_until(lambda: self.descriptors() <= early.descriptors, "descriptors to be closed")
        late = self.read(sandboxes)
        if late.descriptors > early.descriptors:
            self.report(f"the daemon's descriptors grew from {early} to {late}")
        if late.memory_kib > early.memory_kib + self.slack_kib:
            self.report(f"the daemon's memory grew from {early} to {late}")
        return late
