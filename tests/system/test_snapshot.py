"""Snapshots, and what is made from them: sandboxes, pools, forks and rollbacks."""

import os
import signal

import pytest

from harness import tally
from harness.env import wait_until

UUID = "/proc/sys/kernel/random/uuid"


def family(client):
    """The name of each snapshot's parent, by its own."""
    snapshots = client.snapshots()
    names = {snapshot["id"]: snapshot["name"] for snapshot in snapshots}
    return {snapshot["name"]: names.get(snapshot.get("parent")) for snapshot in snapshots}


@pytest.mark.lab
def test_a_snapshot_leaves_the_sandbox_running_and_outlives_it(client):
    box = tally.start(client.create(env={"A": "a", "B": "b"}, allow=["example.com"]))
    tally.add(box, 1)
    waiting = box.send("process.run", argv=["sh", "-c", "mkfifo /tmp/go; cat /tmp/go"])
    box.sh("until [ -p /tmp/go ]; do :; done")
    first = box.send("snapshot.create", name="first", labels={"k": "v"})
    assert tally.add(box, 1) == 2
    first = client.wait(first)
    assert 0 < first["stopped_us"] <= first["frozen_us"] and first["size_bytes"] > 0
    assert (first["kind"], first["sandbox"], first["disk_only"]) == ("manual", box.id, False)
    box.sh("echo went >/tmp/go")
    assert client.wait(waiting)["stdout"] == b"went\n"
    box.snapshot(name="second")
    assert box.refused("snapshot.create", name="second").code == "already_exists"
    box.destroy()

    child = client.create(snapshot="second", env={"B": "mine"})
    assert child.sh("echo $A $B $(hostname)") == f"a mine {child.id}\n"
    assert child.call("policy.get")["allow"] == []
    child.snapshot(name="third")
    assert family(client) == {"first": None, "second": "first", "third": "second"}
    assert client.snapshots(labels={"k": "v"}) == [client.call("snapshot.get", snapshot="first")]
    page = client.call("snapshot.list", sandbox=box.id, limit=1)
    assert [s["name"] for s in client.snapshots(sandbox=box.id, cursor=page["next"])] == ["second"]

    client.call("snapshot.delete", snapshot="second")
    assert family(client) == {"first": None, "third": "first"}
    assert client.refused("sandbox.create", snapshot="second").code == "snapshot_not_found"
    assert "cannot be changed" in client.refused("sandbox.create", snapshot="first", cpus=2).message
    child.snapshot(name="second")
    client.call("snapshot.delete", snapshot="third")
    assert tally.add(child, 10) == 12
    assert tally.add(client.create(snapshot="second"), 20) == 22
    assert tally.add(client.create(snapshot="first"), 30) == 31


def test_a_disk_only_snapshot_has_the_write_that_came_just_before(client):
    box = tally.start(client.create(env={"A": "a"}))
    box.send("file.write", path="/root/last", data=b"word")
    taken = box.call("snapshot.create", disk_only=True)
    assert taken["disk_only"] and tally.add(box, 1) == 1

    child = client.create(snapshot=taken["id"])
    assert child.info["source"] == "boot" and not tally.is_running(child)
    assert child.sh("cat /root/last; echo $A; hostname") == f"worda\n{child.id}\n"
    child.sh("echo more >>/root/last")
    (grandchild,) = child.fork()
    assert grandchild.sh("cat /root/last") == "wordmore\n"


def test_forks_go_their_own_ways(daemon, client):
    parent = client.create(labels={"k": "v"}, allow=["example.com"], ttl_ms=3_600_000)
    tally.add(tally.start(parent), 1)
    script = f"mkfifo /tmp/go; cat /tmp/go; cat {UUID}; hostname"
    running = parent.send("process.run", argv=["sh", "-c", script], process="job")
    parent.sh("until [ -p /tmp/go ]; do :; done; echo shared >/root/f")
    children = parent.fork(names=["a", "b"], env={"E": "e"})
    # Copies that shared a generator could still be at different places in its sequence.
    reads = [child.send("file.read", path=UUID) for _ in range(50) for child in children]
    assert len({client.wait(read)["data"] for read in reads}) == len(reads)

    for number, box in enumerate([parent, *children]):
        assert tally.add(box, number) == 1 + number
        box.sh(f": >/tmp/go; echo {number} >>/root/f")
    outcomes = [client.wait(running), *(c.call("process.attach", process="job") for c in children)]
    uuids, names = zip(*(outcome["stdout"].decode().split() for outcome in outcomes), strict=True)
    assert len(set(uuids)) == 3 and list(names) == [box.id for box in [parent, *children]]
    assert [box.sh("cat /root/f; echo $E") for box in children] == [
        "shared\n1\ne\n",
        "shared\n2\ne\n",
    ]
    assert len(daemon.taps()) == 3
    info = children[0].info
    assert (info["name"], info["labels"], info["ttl_ms"]) == ("a", {"k": "v"}, 3_600_000)
    assert children[0].call("policy.get")["allow"] == ["example.com"]

    # All or none; and their snapshot lasts as long as any of them.
    assert parent.refused("sandbox.fork", names=["c", "a"]).code == "already_exists"
    assert parent.refused("sandbox.fork", names=["c"], count=2).code == "invalid_argument"
    assert len(client.sandboxes()) == 3
    parent.destroy(), children[0].destroy()
    assert [snapshot["id"] for snapshot in client.snapshots()] == [info["origin"]]
    children[1].call("sandbox.suspend")
    (offline,) = children[1].fork(allow=[], labels={})
    assert (offline.call("policy.get")["allow"], offline.info["labels"]) == ([], {})
    assert (tally.add(offline, 1), children[1].state()) == (4, "suspended")


def test_a_rollback_keeps_the_sandbox_and_brings_back_its_past(daemon, client):
    box = tally.start(client.create(name="kept"))
    tally.add(box, 1)
    box.call("sandbox.pause")
    before = box.snapshot()
    assert box.state() == "paused"
    tally.add(box, 10)
    box.sh("touch /root/later")
    box.call("policy.set", allow=["example.com"])
    waiting = box.send("process.run", argv=["sleep", "999"])

    info = box.call("sandbox.rollback", snapshot=before)
    assert (info["id"], info["name"], info["parent"]) == (box.id, "kept", before)
    assert client.wait_error(waiting).code == "suspended"
    assert (tally.add(box, 1), box.run("ls", "/root/later")["exit_code"]) == (2, 1)
    assert box.call("policy.get")["allow"] == ["example.com"]
    assert len(daemon.machines()) == 1

    os.kill(daemon.vmm_pid(box), signal.SIGKILL)
    wait_until(lambda: box.state() == "failed", "it to fail")
    rollback = box.send("sandbox.rollback", snapshot=before)
    assert tally.add(box, 2) == 3 and not {"failure", "expires_ms"} & set(client.wait(rollback))
    box.call("sandbox.suspend")
    box.call("sandbox.rollback", snapshot=before)
    assert tally.add(box, 3) == 4


def test_a_snapshot_can_have_a_pool_which_goes_with_it(new_daemon):
    daemon = new_daemon().start()
    client = daemon.connect()
    box = tally.start(client.create())
    tally.add(box, 1)
    snapshot = box.snapshot(name="ready")
    daemon.cli("pool", "set", 1, "--from=ready")
    assert snapshot in daemon.cli("pool").stdout.decode()
    daemon.stop()

    client = daemon.start().connect()
    wait_until(lambda: client.call("pool.list")["pools"][0]["ready"], "the pool to fill")
    assert client.create().info["source"] != "pool"
    child = client.create(snapshot="ready")
    assert (child.info["source"], tally.add(child, 1)) == ("pool", 2)
    assert child.sh("hostname") == f"{child.id}\n"
    client.call("snapshot.delete", snapshot="ready")
    assert client.call("pool.list")["pools"] == []
    assert tally.add(child, 1) == 3


def test_a_snapshot_that_was_altered_or_cut_short_is_refused(daemon, box):
    client = box.client
    tally.start(box)
    snapshot = box.snapshot()
    folder = daemon.state / "snapshots" / snapshot

    def refusals():
        return {
            client.refused("sandbox.create", snapshot=snapshot).code,
            box.refused("sandbox.rollback", snapshot=snapshot).code,
        }

    state = (folder / "state").read_bytes()
    (folder / "state").write_bytes(state[:-1] + bytes([state[-1] ^ 1]))
    assert refusals() == {"corrupt"}
    assert client.create(snapshot=snapshot, cold=True).sh("ls /tmp/adds") == "/tmp/adds\n"
    assert refusals() == {"corrupt"}
    (folder / "state").write_bytes(state)
    assert tally.add(client.create(snapshot=snapshot), 1) == 1
    os.truncate(folder / "disk", 1 << 20)
    assert refusals() == {"corrupt"}
    assert client.refused("sandbox.create", snapshot=snapshot, cold=True).code == "corrupt"
    assert tally.add(box, 2) == 2
