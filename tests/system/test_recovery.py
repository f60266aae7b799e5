"""After a host's reboot, no VMM and no cgroup is left, and only the state folder tells of them."""

import os
import re
import shutil
import signal
import time

import pytest

from harness import tally
from harness.env import wait_until

KEEP = {"daemon.on_exit": "keep"}


def reboot(daemon, boxes):
    pids = [daemon.vmm_pid(box) for box in boxes]
    daemon.stop(signal.SIGKILL)
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not daemon.cgroup.processes(), "the VMMs to die")
    for link in daemon.state.glob("machines/*/cgroups/*"):
        if link.exists():
            wait_until(lambda link=link: removed(link.resolve()), "its cgroup to go")


def removed(cgroup):
    try:
        cgroup.rmdir()
    except OSError:
        return False
    return True


def test_each_comes_back_from_what_it_has_and_says_which(new_daemon):
    daemon = new_daemon().start(KEEP)
    client = daemon.connect()
    suspended, checkpointed, plain = (tally.start(client.create(env={"A": "a"})) for _ in range(3))
    bare = client.create()
    suspended.call("sandbox.suspend")
    checkpointed.call("sandbox.update", checkpoints=[{"every_ms": 1000, "keep": 1}])
    wait_until(lambda: client.snapshots(kind="checkpoint"), "a checkpoint")
    checkpointed.call("sandbox.update", checkpoints=[{"every_ms": 3_600_000, "keep": 1}])
    tally.add(checkpointed, 100)
    for box in (checkpointed, plain):
        box.sh("echo written >/root/f; sync")
    machine = daemon.machine_of(bare)
    reboot(daemon, [checkpointed, plain, bare])
    shutil.rmtree(machine)

    client = daemon.start().connect()
    boxes = suspended, checkpointed, plain, bare
    suspended, checkpointed, plain, bare = (box.through(client) for box in boxes)
    states = ["suspended", "running", "running", "failed"]
    wait_until(lambda: [info["state"] for info in client.sandboxes()] == states, "the recovery")
    sources = [info.get("recovery", {}).get("source") for info in client.sandboxes()]
    assert sources == [None, "checkpoint", "disk", None]
    assert "neither a disk nor a snapshot" in bare.call("sandbox.get")["failure"]["message"]
    assert daemon.cli("ls").stdout.count(b" running,recovered ") == 2
    assert b"from its disk" in daemon.cli("inspect", plain.id).stdout
    assert plain.events("sandbox.recovered")[0]["details"]["source"] == "disk"
    assert (tally.add(suspended, 1), tally.add(checkpointed, 1)) == (1, 1)
    assert plain.sh("cat /root/f; echo $A") == "written\na\n" and not tally.is_running(plain)
    assert len(daemon.machines()) == len(daemon.taps()) == 3

    # What it wrote after its checkpoint is not lost either.
    assert checkpointed.run("ls", "/root/f")["exit_code"] != 0
    (salvage,) = client.snapshots(sandbox=checkpointed.id, kind="salvage")
    checkpointed.call("sandbox.rollback", snapshot=salvage["id"])
    assert checkpointed.sh("cat /root/f") == "written\n"


def test_one_that_cannot_come_back_yet_keeps_its_disk_and_says_why(new_daemon):
    daemon = new_daemon().start(KEEP)
    box = daemon.connect().create()
    box.sh("echo written >/root/f; sync")
    reboot(daemon, [box])

    box = box.through(daemon.start({"capacity.memory": "128M"}).connect())
    wait_until(lambda: "problem" in box.call("sandbox.get"), "the first try")
    assert "memory" in box.call("sandbox.get")["problem"] and box.state() == "suspended"
    assert b",problem " in daemon.cli("ls").stdout
    assert re.search(rb"problem: .*memory", daemon.cli("inspect", box.id).stdout)
    daemon.stop(signal.SIGKILL)

    box = box.through(daemon.start().connect())
    assert box.sh("cat /root/f") == "written\n"
    assert len(box.client.snapshots(kind="salvage")) == 1


@pytest.mark.thorough
def test_one_that_was_in_use_is_not_destroyed_as_idle_when_it_cannot_come_back(new_daemon):
    daemon = new_daemon().start(KEEP)
    box = daemon.connect().create()
    box.call("process.start", argv=["sleep", "999"])
    box.call("sandbox.update", idle={"delete_ms": 5000})
    time.sleep(5)  # which makes the last use in its row that old
    reboot(daemon, [box])

    started_ms = time.time() * 1000
    box = box.through(daemon.start({"capacity.memory": "128M"}).connect())
    (destroyed,) = wait_until(lambda: box.events("sandbox.destroyed"), "its idle time to pass")
    assert destroyed["time_ms"] >= started_ms + 5000
