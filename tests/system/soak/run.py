"""A soak: rounds in which users live through their share of the sandboxes, each with an audit.

The daemon is killed in the first two fifths of the rounds. Then one daemon has to last, while all
else is still killed, and what it holds after the last round is compared with after the next fifth.
"""

import itertools
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.env import BUILD
from harness.gateway import ROLES
from harness.rpc import Client

from . import life, web
from .audit import Audit, cpu_s
from .door import SocketDoor
from .fronts import Fronts
from .killer import Killer
from .user import User

TENANTS, NAMES = ("red", "blue"), ("ann", "bob")
POOL = 2
FAILURES_MAX = 50
SETTINGS = ROLES | {"sandbox.keep_failed": "30d"}  # A rest may be long.


@dataclass(frozen=True)
class Plan:
    sandboxes: int
    rounds: int  # a multiple of 5
    long_lives: float  # the share of sandboxes that see thirty operations, and not a few cheap ones
    # For each kind of kill, the mean number of calls that invite it between two of them. `both` is
    # the daemon, and a VMM before the next daemon starts.
    gaps: dict
    # For what fills up and then stays: SQLite's caches, the logs of failures, the threads' arenas.
    slack_kib: int
    visits: float  # the share of steps that are followed by a visit to the gateway or to MCP
    rest: str | None = None  # while this file exists, no operation begins


class Soak:
    def __init__(self, daemon, internet, new_gateway, seed, plan, door=SocketDoor):
        self.daemon, self.internet, self.seed, self.plan = daemon, internet, seed, plan
        self.failures = []
        self.evidence = BUILD / f"soak-{seed}"
        self.stopping = False
        start = partial(internet.start_daemon, daemon, SETTINGS)
        start()
        self.killer = Killer(daemon, start, seed, self.report)
        self.audit = Audit(daemon, self.report, plan.slack_kib)
        self.users = [
            User(tenant, name, door(daemon, tenant), self.killer, seed, plan.long_lives)
            for tenant, name in itertools.product(TENANTS, NAMES)
        ]
        self.fronts = Fronts(new_gateway(daemon).start(), self.killer, seed, self.report)
        for user in self.users:
            user.strangers = [other for other in self.users if other.tenant != user.tenant]

    def report(self, failure, *details):
        self.failures.append(failure)
        self.stopping |= len(self.failures) >= FAILURES_MAX
        lines = [f"FAILURE with seed {self.seed}: {failure}", *details, *self.killer.kills[-8:]]
        print(*filter(None, lines), sep="\n    ", flush=True)

    def keep_evidence(self):
        self.evidence.mkdir(exist_ok=True)
        for path in (self.daemon.log_path, self.daemon.state / "audit.jsonl"):
            shutil.copy(path, self.evidence)
        (self.evidence / "kills").write_text("".join(f"{kill}\n" for kill in self.killer.kills))
        print(f"evidence    {self.evidence}")

    def made(self):
        return sum(user.made for user in self.users)

    def wants_more(self, goal):
        """However small a run is, it has these kills."""
        owed = {"daemon", "vmm"} & set(self.killer.gaps) - set(self.killer.counts())
        return self.made() < goal or bool(owed)

    def serve(self, user, goal):
        def live(user):
            return life.live(user, self.wants_more(goal))

        while not self.stopping:
            if self.plan.rest and Path(self.plan.rest).exists():
                time.sleep(0.5)
            elif life.step(user, live, self.report):
                break
            elif user.chance.random() < self.plan.visits:
                self.fronts.visit(user.counts)
        user.door.close()

    def set_pool(self, size):
        with Client(self.daemon.socket) as client:
            client.call("pool.set", size=size)

    def round(self, goal, gaps):
        self.set_pool(POOL)
        with ThreadPoolExecutor(len(self.users) + 1) as threads:
            killing = threads.submit(self.killer.serve, gaps)
            killing.add_done_callback(self.stop_on_error)
            try:
                list(threads.map(partial(self.serve, goal=goal), self.users))
            except BaseException:
                self.stopping = True
                raise
            finally:
                self.killer.end()
        killing.result()
        self.set_pool(0)
        if self.stopping:
            return
        self.fronts.visit(self.users[0].counts, calmly=True)
        self.audit.check_leaks()
        for request in self.internet.requests():
            if web.NEVER in request["target"]:
                self.report(f"a request that was denied has arrived: {request}")
        self.internet.forget()

    def stop_on_error(self, future):
        self.stopping |= bool(future.exception())

    def rounds(self):
        sandboxes, rounds, gaps = self.plan.sandboxes, self.plan.rounds, self.plan.gaps
        began = time.monotonic()
        calm = {kind: gap for kind, gap in gaps.items() if kind not in ("daemon", "both")}
        for n in range(1, rounds + 1):
            goal = max(sandboxes * n // rounds, self.made() + 1)
            self.round(goal, gaps if n <= rounds * 2 // 5 else calm)
            if self.stopping:
                return
            reading = self.audit.read(self.made())
            if n == rounds * 3 // 5:
                early, gateway_early = reading, self.fronts.read()
            print(
                f"round {n} of {rounds}, {time.monotonic() - began:.0f} s: {reading}, "
                f"{len(self.killer.kills)} kills, {len(self.failures)} failures",
                flush=True,
            )
        late = self.audit.check_growth(early, self.made())
        print(f"growth      from {early}, to {late}")
        gateway_late = self.fronts.check_growth(gateway_early, self.plan.slack_kib)
        print(f"gateway     from {gateway_early}, to {gateway_late}")

    def run(self):
        try:
            self.rounds()
        except Exception as error:
            self.failures.append(repr(error))
            raise
        finally:
            self.summarize()
            if self.failures:
                self.keep_evidence()

    def summarize(self):
        def listed(counts):
            return ", ".join(f"{kind} {count}" for kind, count in sorted(counts.items()))

        theirs, ours = cpu_s(self.daemon.cgroup), time.process_time()
        print(f"seed        {self.seed}")
        print(f"sandboxes   {self.made()}")
        print(f"calls       {sum(user.calls for user in self.users)}")
        print(f"operations  {listed(sum((user.counts for user in self.users), Counter()))}")
        print(f"kills       {listed(self.killer.counts())}")
        print(f"CPU         {theirs:.0f} s in the daemons and guests, {ours:.0f} s in the test")
        print(f"failures    {len(self.failures)}", *self.failures, sep="\n    ")
