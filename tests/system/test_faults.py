"""Every operation goes wrong at every step, in every way, and meets every other.

Each case must end in a legal state, with nothing leaked and nothing lost that was acknowledged. A
seeded sample runs by default, and all of them with --thorough.
"""

import itertools
import os
import random
import re
import select
import signal
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from harness import tally
from harness.env import wait_until
from harness.faults import FAIL, STALL, Faults
from harness.rpc import RpcError, Sandbox

KEEP = {"daemon.on_exit": "keep"}
SEED = int(os.environ.get("HUTCH_TEST_SEED", "1"))

# The state that it starts from, its call, and the state that it leads to.
OPERATIONS = {
    "pause": ("running", "sandbox.pause", "paused"),
    "unpause": ("paused", "sandbox.resume", "running"),
    "suspend": ("running", "sandbox.suspend", "suspended"),
    "suspend paused": ("paused", "sandbox.suspend", "suspended"),
    "resume": ("suspended", "sandbox.resume", "running"),
    "snapshot": ("running", "snapshot.create", "running"),
    "snapshot suspended": ("suspended", "snapshot.create", "suspended"),
    "fork": ("running", "sandbox.fork", "running"),
    "rollback": ("running", "sandbox.rollback", "running"),
    "create": ("running", "sandbox.create", "running"),
    "restore": ("running", "sandbox.create", "running"),
    "destroy": ("running", "sandbox.destroy", None),
    "destroy suspended": ("suspended", "sandbox.destroy", None),
    "delete": ("running", "snapshot.delete", "running"),
    "command": ("running", "process.run", "running"),
    "policy": ("running", "policy.set", "running"),
}
RACERS = [name for name, (start, *_) in OPERATIONS.items() if start == "running"] + ["resume"]
STEPWISE = [name for name in OPERATIONS if name not in ("delete", "command", "policy")]
# A VMM that will not go back to running, or to standing still, is of no more use.
FATAL_STEPS = ("resume", "thaw", "pause")
VERBS = {"paused": "sandbox.pause", "suspended": "sandbox.suspend"}
BASE = 1000  # the tally in the snapshot `base`


class Rig:
    """A daemon with one sandbox, whose tally is never that of the snapshot `base`."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.faults = Faults(daemon)
        self.start()
        self.box = tally.start(self.client.create())
        self.sum = tally.add(self.box, BASE)
        self.box.snapshot(name="base")
        self.count()

    def start(self):
        self.client = self.daemon.start(KEEP, env=self.faults.env).connect()

    def restart(self):
        self.daemon.stop(signal.SIGKILL)
        self.faults.disarm()
        self.start()
        self.box = self.box.through(self.client)

    def stall(self, step, method, **params):
        """Returns the request, once it stands still at the end of that step."""
        self.faults.arm(STALL, only=step)
        request = self.box.send(method, **params)
        wait_until(self.faults.struck, step)
        return request

    def count(self):
        self.sum = tally.add(self.box, 1)

    def enter(self, state):
        if state in VERBS:
            self.box.call(VERBS[state])

    def send(self, name):
        method = OPERATIONS[name][1]
        params = {
            "create": {},
            "restore": {"snapshot": "base"},
            "rollback": {"sandbox": self.box.id, "snapshot": "base"},
            "delete": {"snapshot": "base"},
            "command": {"sandbox": self.box.id, "argv": ["true"]},
        }
        return self.client.send(method, **params.get(name, {"sandbox": self.box.id}))

    def wait_for_strike(self, request):
        def ready():
            while request not in self.client.replies and is_readable(self.client):
                self.client.call("ping")
            return self.faults.struck() or request in self.client.replies

        wait_until(ready, "the step, or the end")

    def outcome(self, request):
        try:
            return self.client.wait(request)
        except RpcError as error:
            return error

    def settled(self):
        infos = self.client.sandboxes()
        busy = any("operation" in i or i["state"] in ("creating", "destroying") for i in infos)
        machines = sum(info["state"] in ("running", "paused") for info in infos)
        folders = {path.name for path in self.daemon.state.glob("snapshots/*")}
        found = (
            len(self.daemon.machines()),
            len(self.daemon.cgroup.machines()),
            len(self.daemon.taps()),
            self.client.call("capacity")["sandboxes"]["used"],
        )
        listed = {snapshot["id"] for snapshot in self.client.snapshots()}
        return not busy and found == (machines,) * 4 and folders == listed

    def check(self, states, sums, made=()):
        """The sandbox is in one of `states`, with one of `sums`. Then all is put back."""
        wait_until(self.settled, "what is on the host to match what is listed")
        infos = {info["id"]: info for info in self.client.sandboxes()}
        state = infos.pop(self.box.id, {}).get("state")
        assert state in states
        snapshots = [s for s in self.client.snapshots(kind="manual") if "name" not in s]
        assert set(made) <= set(infos) | {snapshot["id"] for snapshot in snapshots}

        others = [Sandbox(self.client, info) for info in infos.values()]
        others += [self.client.create(snapshot=snapshot["id"]) for snapshot in snapshots]
        for other in others:
            assert other.sh("hostname") == f"{other.id}\n"
            assert "origin" not in other.info or tally.add(other, 0) in (self.sum, BASE)
            other.destroy()
        for snapshot in snapshots:
            self.client.call("snapshot.delete", snapshot=snapshot["id"])

        if state in (None, "failed"):
            if state:
                self.box.destroy()
            self.box = self.client.create(snapshot="base") if self.has_base() else None
        else:
            assert tally.add(self.box, 0) in sums
        if not self.has_base():
            if self.box:
                self.box.destroy()
            self.box = tally.start(self.client.create())
            tally.add(self.box, BASE)
            self.box.snapshot(name="base")
        self.count()

    def has_base(self):
        return any(snapshot.get("name") == "base" for snapshot in self.client.snapshots())

    def go_wrong(self, name, how, steps):
        """Returns the step that it went wrong at, if it has that many."""
        before, _, after = OPERATIONS[name]
        self.enter(before)
        self.faults.arm(FAIL if how == "fail" else STALL, steps)
        request = self.send(name)
        self.wait_for_strike(request)
        step = self.faults.struck()
        print(f"{name}: {how} at step {steps}, {step}")

        if step and how == "cancel":
            self.client.notify("rpc.cancel", id=request)
            self.client.call("ping")
        if step and how == "kill":
            self.restart()
        self.faults.disarm()
        sum_after = BASE if name == "rollback" else self.sum
        if step and how == "kill":
            self.check({before, after}, {self.sum, sum_after})
        elif not isinstance(result := self.outcome(request), RpcError):
            self.check({after}, {sum_after}, made_by(name, result))
        else:
            assert step, result
            assert how == "fail" or result.code == "cancelled"
            states = {before, "failed"} if how == "fail" and step in FATAL_STEPS else {before}
            # An error that only says the row was not stored leaves the change in force.
            states |= {after} if step == "commit" and name in ("pause", "unpause") else set()
            wait_until(self.settled, "it to be undone")
            assert len(self.client.sandboxes()) == len(self.client.snapshots(kind="manual")) == 1
            self.check(states, {self.sum})
        return step

    def race(self, first, second, steps):
        """The second is asked for while the first is at that step."""
        print(f"{first} against {second}, at step {steps}")
        self.enter("suspended" if "resume" in (first, second) else "running")
        self.faults.arm(STALL, steps)
        requests = [self.send(first)]
        self.wait_for_strike(requests[0])
        requests.append(self.send(second))
        self.client.call("ping")
        self.faults.disarm()
        # A command that was under way waits for the end of a pause.
        if (first, second) == ("command", "pause"):
            self.box.call("sandbox.resume")

        names = (first, second)
        results = list(map(self.outcome, requests))
        excuses = {"destroyed", "sandbox_not_found"} if "destroy" in names else set()
        excuses |= {"snapshot_not_found"} if "delete" in names else set()
        excuses |= {"suspended"} if "command" in names else set()
        assert {result.code for result in results if isinstance(result, RpcError)} <= excuses
        done = {n: r for n, r in zip(names, results, strict=True) if not isinstance(r, RpcError)}
        self.check(
            {None} if "destroy" in names else {"running", "paused", "suspended"},
            {BASE if "rollback" in done else self.sum},
            [made for name, result in done.items() for made in made_by(name, result)],
        )


def is_readable(client):
    return bool(select.select([client.socket], [], [], 0)[0])


def made_by(name, result):
    if name == "fork":
        return [child["id"] for child in result["sandboxes"]]
    return [result["id"]] if name.split()[0] in ("snapshot", "create", "restore") else []


@pytest.fixture
def rig(new_daemon):
    return Rig(new_daemon())


def test_a_sample_of_faults(rig):
    chance = random.Random(SEED)
    struck = set()
    for name, how in [("suspend", "fail"), ("rollback", "cancel"), ("fork", "kill")]:
        struck.add(rig.go_wrong(name, how, chance.randint(1, 8)))
    assert all(struck)
    for _ in range(3):
        how = chance.choice(["fail", "cancel", "kill"])
        rig.go_wrong(chance.choice(STEPWISE), how, chance.randint(1, 14))
        rig.race(chance.choice(RACERS), chance.choice(RACERS), chance.randint(1, 8))


def test_what_a_stall_or_a_crash_leaves_adds_up(rig):
    # The database takes changes again when a rollback that it refused has destroyed its machine.
    with closing(sqlite3.connect(rig.daemon.state / "hutch.db")) as database:
        database.execute(
            "CREATE TRIGGER jam BEFORE UPDATE ON sandboxes BEGIN SELECT RAISE(ABORT, 'jam'); END"
        )
        rig.faults.arm(STALL, 2, only="restore")
        rig.send("rollback")
        wait_until(rig.faults.struck, "the undoing")
        database.execute("DROP TRIGGER jam")
    wait_until(lambda: "changes are saved again" in rig.daemon.log(), "a retry")
    assert b" running>rollback " in rig.daemon.cli("ls").stdout
    assert re.search(rb"operation: +rollback", rig.daemon.cli("inspect", rig.box.id).stdout)
    rig.restart()
    assert tally.add(rig.box, 0) == rig.sum

    client, box = rig.client, rig.box
    base, doomed, _ = client.snapshots()[0]["id"], box.snapshot(), box.snapshot(disk_only=True)

    # A snapshot that is deleted during a rollback to it leaves its parent in its place.
    rollback = rig.stall("assign", "sandbox.rollback", snapshot=doomed)
    client.call("snapshot.delete", snapshot=doomed)
    # Callers who have gone cannot make the line grow for ever.
    with rig.daemon.connect() as other:
        for _ in range(300):
            other.send("sandbox.resume", sandbox=box.id)
        other.call("ping")
    refused = [box.send(method) for method in ("sandbox.pause", "sandbox.fork")]
    client.call("ping")
    rig.faults.disarm()
    assert client.wait(rollback)["parent"] == base
    assert [client.wait_error(request).code for request in refused] == ["busy", "busy"]

    # The daemon dies when a change is in the row, and not yet in a usage record.
    rig.stall("enlist", "sandbox.suspend")
    rig.restart()
    assert rig.box.state() == "suspended"
    assert rig.box.events("sandbox.usage")[-1]["details"]["state"] == "suspended"

    rig.stall("retire", "sandbox.rollback", snapshot=base)
    rig.restart()
    assert rig.box.call("sandbox.get")["parent"] == base
    usage = partial(rig.box.events, "sandbox.usage")
    wait_until(lambda: usage()[-1]["details"]["reason"] == "adopted", "its record")
    asleep, adopted = usage()[-2:]
    billed = int(adopted["details"]["running_ms"]) - int(asleep["details"]["running_ms"])
    assert billed < (adopted["time_ms"] - asleep["time_ms"]) / 2


def test_a_crash_leaves_no_half_of_a_fork_or_a_snapshot(rig):
    # One child runs, and the row of the other is stored. The first such step is the snapshot's.
    rig.faults.arm(STALL, 3, only="record")
    rig.box.send("sandbox.fork", count=2)
    wait_until(rig.faults.struck, "the second child's row")
    assert len(rig.client.sandboxes(state="running")) == 2
    rig.restart()
    wait_until(rig.settled, "the children to go")
    assert len(rig.client.sandboxes()) == len(rig.client.snapshots()) == 1

    children = rig.box.fork(count=2)
    rig.stall("record", "snapshot.create", name="last")
    rig.restart()
    assert [child.through(rig.client).state() for child in children] == ["running"] * 2
    last = rig.client.call("snapshot.get", snapshot="last")
    assert rig.box.call("sandbox.get")["parent"] == last["id"]


def test_a_resume_is_answered_only_once_it_is_stored(rig):
    rig.box.call("sandbox.pause")
    rig.faults.arm(FAIL, only="commit")
    assert "injected" in rig.box.refused("sandbox.resume").message


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["fail", "cancel", "kill"])
@pytest.mark.parametrize("name", STEPWISE)
def test_every_step(rig, name, how):
    steps = next(n for n in itertools.count(1) if not rig.go_wrong(name, how, n))
    assert steps > 1 or (how == "fail" and name.startswith("destroy"))


@pytest.mark.thorough
@pytest.mark.parametrize("first", RACERS)
def test_every_pair(rig, first):
    chance = random.Random(f"{SEED} {first}")
    for second in RACERS:
        rig.race(first, second, chance.randint(1, 10))
