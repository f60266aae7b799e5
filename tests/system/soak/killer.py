"""Kills the daemon and what it has started, and keeps the record that alone excuses an error."""

import os
import queue
import random
import re
import select
import signal
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import msgpack

from harness.env import PATIENCE, TIME_SCALE

from .model import Span, clock

# A helper or a gate that has died young is not replaced for a second.
OUTAGE_S = 4 * TIME_SCALE
SEARCH_S = 0.3
PROGRAMS = {
    "vmm": "qemu-system|firecracker",
    "gate": "hutch-gate",
    "nursery": "hutch-gate",
    "resolver": "hutch-resolver",
    "unpacker": "hutch-unpacker",
}


@dataclass
class Kill:
    kind: str
    span: Span
    sandbox: str | None = None  # None too for a machine that no user has been told of
    unseen: bool = False  # no daemon was running

    def __str__(self):
        return f"{clock(self.span.begin)} killed: {self.kind} {self.sandbox or ''}"


class Killer:
    def __init__(self, daemon, start, seed, report):
        self.daemon, self.start, self.report = daemon, start, report
        self.chance = random.Random(f"{seed} killer")
        self.kills = []
        self.known = set()  # the sandboxes that users have been told of
        self.gaps, self.due = {}, {}
        self.orders = queue.Queue()
        self.lock = threading.Lock()

    # For users.

    def tempt(self, *kinds, within_s):
        """A call is about to be made, in which a kill of one of these kinds would be awkward."""
        with self.lock:
            for kind in filter(self.gaps.get, kinds):
                self.due[kind] -= 1
                if self.due[kind] <= 0 and self.orders.empty():
                    self.due[kind] = self.chance.randint(1, 2 * self.gaps[kind])
                    self.orders.put((kind, self.chance.random() ** 2 * within_s))

    def during(self, span, *kinds):
        return [kill for kill in self.kills if kill.kind in kinds and kill.span.meets(span)]

    def hit_daemon(self, since):
        return bool(self.during(Span(since), "daemon"))

    def hit_newborn(self, span):
        return [kill for kill in self.during(span, "vmm") if not kill.sandbox]

    def hit_machine(self, box):
        own = [kill for kill in self.during(Span(box.start.begin), "vmm") if kill.sandbox == box.id]
        return own + self.hit_newborn(box.start)

    def hit_network(self, box, since):
        kills = self.during(Span(since - OUTAGE_S), "gate", "nursery", "resolver")
        return any(kill.sandbox in (None, box.id) for kill in kills)

    def counts(self):
        return Counter(kill.kind for kill in self.kills)

    # Its own thread.

    def end(self):
        self.orders.put((None, 0))

    def serve(self, gaps):
        """`gaps` has, for each kind, the mean number of temptations between two kills."""
        with self.lock:
            self.due = {kind: self.chance.randint(1, gap) for kind, gap in gaps.items()} | self.due
            self.gaps = gaps
        while True:
            if (status := self.daemon.process.poll()) is not None:
                self.report(f"the daemon ended with {status}", self.daemon.log()[-6000:])
                self.kills.append(kill := Kill("daemon", Span()))
                self.start()
                kill.span.close()
            with suppress(queue.Empty):
                kind, delay_s = self.orders.get(timeout=1)
                if not kind:
                    return
                time.sleep(delay_s)
                if kind in ("daemon", "both"):
                    self.crash(with_vmm=kind == "both")
                else:
                    self.hunt(kind)

    def crash(self, with_vmm):
        self.kills.append(kill := Kill("daemon", Span()))
        self.daemon.stop(signal.SIGKILL)
        if with_vmm:
            self.hunt("vmm")
        self.start()
        kill.span.close()

    def hunt(self, kind):
        deadline = time.monotonic() + SEARCH_S
        while time.monotonic() < deadline:
            pids = sorted(self.daemon.cgroup.processes())
            self.chance.shuffle(pids)
            if any(self.strike(kind, pid) for pid in pids):
                return
            time.sleep(0.02)

    def strike(self, kind, pid):
        """The descriptor comes first, so that the process that is killed is the one examined."""
        with suppress(FileNotFoundError, ProcessLookupError), open(os.pidfd_open(pid)) as process:
            groups = Path(f"/proc/{pid}/cgroup").read_text()
            machine = re.search(r"/hutch-(\w+)", groups)
            if (
                f"/{self.daemon.cgroup.folders[0].name}" in groups
                and re.match(PROGRAMS[kind], Path(f"/proc/{pid}/exe").readlink().name)
                and bool(machine) == (kind in ("vmm", "gate"))
            ):
                kill = Kill(kind, Span(), unseen=not self.daemon.process)
                kill.sandbox = machine and self.owner(machine[1])
                self.kills.append(kill)
                try:
                    signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                    select.select([process], [], [], PATIENCE)
                finally:
                    kill.span.close()
                return True
        return False

    def owner(self, machine):
        known = set(self.known)
        path = f"file:{self.daemon.state}/hutch.db?mode=ro"
        with closing(sqlite3.connect(path, uri=True, timeout=PATIENCE)) as database:
            rows = database.execute("SELECT key, value FROM sandboxes").fetchall()
        owners = {msgpack.unpackb(row).get("machine"): id for id, row in rows if id in known}
        return owners.get(machine)
