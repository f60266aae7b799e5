"""Pause, suspend and resume."""

import signal
import time

import pytest

from harness import tally
from harness.env import wait_until

KEEP = {"daemon.on_exit": "keep"}


def cpu_ticks(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return sum(map(int, stat.read().rsplit(")", 1)[1].split()[11:13]))


def assert_clock_is_right(box):
    before = time.time()
    seen = int(box.sh("date +%s"))
    assert before - 60 <= seen <= time.time() + 1


def test_a_paused_sandbox_stands_still_and_then_carries_on(daemon, box):
    tally.start(box)
    assert tally.add(box, 5) == 5
    waiting = box.send("process.run", argv=["sh", "-c", "mkfifo /tmp/go; cat /tmp/go"])
    box.sh("until [ -p /tmp/go ]; do :; done; date -s @1000000000")
    box.call("process.start", argv=["sh", "-c", "while :; do :; done"], process="spin")
    pid = daemon.vmm_pid(box)

    assert box.call("sandbox.pause")["state"] == "paused"
    assert box.call("sandbox.pause")["state"] == "paused"
    ticks = cpu_ticks(pid)
    time.sleep(0.3)  # in which a guest that spins would use 30
    assert cpu_ticks(pid) - ticks <= 3
    box.call("sandbox.logs")
    box.call("policy.set", allow=["example.com"])
    assert [info["state"] for info in box.client.sandboxes()] == ["paused"]

    assert box.call("sandbox.resume")["state"] == "running"
    assert box.call("sandbox.resume")["state"] == "running"
    box.call("process.signal", process="spin", signal=9)
    assert_clock_is_right(box)
    box.sh("echo went >/tmp/go")
    assert box.client.wait(waiting)["stdout"] == b"went\n"
    assert (tally.add(box, 1), daemon.vmm_pid(box)) == (6, pid)


@pytest.mark.lab
def test_a_suspended_sandbox_has_no_machine_and_then_carries_on(daemon, box):
    client = box.client
    tally.start(box)
    attached = box.send("process.attach", process="tally", stdout_stream=1)
    assert tally.add(box, 5) == 5
    client.pump_until(lambda: client.received[1] == b"0\n5\n")
    script = "mkfifo /tmp/go; echo unread; cat /tmp/go"
    running = box.send("process.run", argv=["sh", "-c", script], process="job")
    box.sh("until [ -p /tmp/go ]; do :; done; date -s @1000000000")

    assert box.call("sandbox.suspend")["state"] == "suspended"
    assert client.wait_error(attached).code == client.wait_error(running).code == "suspended"
    assert list(daemon.leaks()) == ["snapshots"]
    assert client.call("capacity")["memory_mib"]["used"] == 0
    (saved,) = client.snapshots()
    assert client.refused("snapshot.delete", snapshot=saved["id"]).code == "invalid_state"

    assert box.call("sandbox.resume")["state"] == "running"
    assert_clock_is_right(box)
    box.send("process.attach", process="tally", stdout_stream=2, stdout_offset=4)
    assert tally.add(box, 1) == 6 and tally.is_running(box)
    client.pump_until(lambda: client.received[2] == b"6\n")
    box.sh("echo went >/tmp/go")
    assert box.call("process.attach", process="job")["stdout"] == b"unread\nwent\n"

    box.call("sandbox.pause")
    box.call("sandbox.suspend")
    assert [snapshot["id"] != saved["id"] for snapshot in client.snapshots()] == [True]
    assert tally.add(box, 1) == 7

    records = [event["details"] for event in box.events("sandbox.usage")]
    states = ["running", "suspended", "running", "paused", "suspended", "running"]
    assert [record["state"] for record in records] == states
    cpu = [int(record["cpu_us"]) for record in records]
    assert cpu[0] < cpu[1] < cpu[2] < cpu[3] <= cpu[4] < cpu[5]
    assert records[3]["running_ms"] == records[4]["running_ms"]


@pytest.mark.parametrize("how", ["pause", "suspend"])
def test_calls_wake_it_in_order_unless_it_is_held(box, how):
    client = box.client
    box.call(f"sandbox.{how}")
    write = box.send("file.write", path="/tmp/f", stream=1)
    client.upload(1, b"sent while it slept", write)
    dropped = box.send("file.write", path="/tmp/cancelled", data=b"x")
    client.notify("rpc.cancel", id=dropped)
    client.wait(write)
    assert box.sh("cat /tmp/f") == "sent while it slept"
    if box.run("ls", "/tmp/cancelled")["exit_code"] == 0:
        client.wait(dropped)  # the cancel came too late
    else:
        assert client.wait_error(dropped).code == "cancelled"
    assert box.events("sandbox.resumed")[-1]["details"]["reason"] == "used"

    assert box.call(f"sandbox.{how}", hold=True)["held"]
    assert "held" in box.refused("process.run", argv=["true"]).message
    assert "held" not in box.call("sandbox.resume")
    assert box.sh("echo awake") == "awake\n"


def test_a_call_does_not_overtake_what_was_asked_before_it(box):
    box.call("sandbox.suspend")
    early = box.send("process.run", argv=["true"])
    box.send("sandbox.pause", hold=True)
    barred = box.send("process.run", argv=["true"])
    box.send("sandbox.resume")
    assert box.sh("echo late") == "late\n"
    assert "held" in box.client.wait_error(barred).message
    assert box.client.wait(early)["exit_code"] == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_sleepers_outlast_the_daemon(new_daemon, how):
    daemon = new_daemon().start(KEEP)
    client = daemon.connect()
    paused, suspended = (tally.start(client.create(env={"A": "b"})) for _ in range(2))
    tally.add(paused, 1), tally.add(suspended, 2)
    paused.call("sandbox.pause")
    suspended.call("sandbox.suspend", hold=True)
    suspended.call("policy.set", allow=["example.com"])
    daemon.stop(how)

    client = daemon.start().connect()
    paused, suspended = paused.through(client), suspended.through(client)
    assert [info["state"] for info in client.sandboxes()] == ["paused", "suspended"]
    assert suspended.refused("process.run", argv=["true"]).code == "invalid_state"
    suspended.call("sandbox.resume")
    assert (tally.add(paused, 10), tally.add(suspended, 10)) == (11, 12)
    assert suspended.sh("echo $A $(hostname)") == f"b {suspended.id}\n"
    assert suspended.call("policy.get")["allow"] == ["example.com"]
    assert len(daemon.machines()) == len(daemon.taps()) == 2

    # An adopted machine can be saved, and a daemon that destroys what runs keeps what does not.
    paused.call("sandbox.suspend")
    daemon.stop()
    assert [info["id"] for info in daemon.start().connect().sandboxes()] == [paused.id]
    assert tally.add(paused.through(daemon.connect()), 1) == 12


def test_a_guest_that_does_not_answer_is_saved_all_the_same(new_daemon):
    daemon = new_daemon().start({"daemon.time_scale": "0.2", "sandbox.heartbeat": "1h"})
    box = daemon.connect().create()
    box.send("process.start", argv=["sh", "-c", SILENCE_THE_AGENT])
    wait_until(lambda: b"silenced" in box.call("sandbox.logs")["console"], "the agent to stop")
    taken = box.call("snapshot.create")
    assert taken["unfrozen"] and "did not stop" in taken["warnings"][0]
    assert box.state() == "running"


SILENCE_THE_AGENT = """
cd /sys/fs/cgroup; mkdir gag; echo 1 >gag/cgroup.procs; echo 1 >gag/cgroup.freeze
echo silenced >/dev/console
"""


def test_a_snapshot_of_a_sleeper_stays_in_its_past(box):
    box.call("sandbox.suspend")
    taken = box.snapshot()
    assert box.call("sandbox.resume")["parent"] == taken
