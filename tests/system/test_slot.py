"""Every machine has a wire to a TAP of its own, from its first instant and across restarts."""

import signal
import subprocess
import sys
from contextlib import closing

import pytest

from harness.env import PATIENCE, wait_until
from harness.guest import ADDRESS, GATEWAY
from harness.namespace import Namespace

KEEP = {"daemon.on_exit": "keep"}
GATE_UID_OFFSET = 8192


def crosses_the_wire(box):
    """The refusal comes from the slots' namespace, so a frame has gone each way."""
    count = "cat /sys/class/net/eth0/statistics/rx_packets"
    before, said, after = box.sh(f"{count}; nc {GATEWAY} 9 2>&1; {count}").splitlines()
    return "Connection refused" in said and int(after) > int(before)


@pytest.mark.lab
def test_a_restored_guest_is_wired_up_and_silent(daemon, client):
    box = client.create()
    assert box.info["source"] == "restore"
    script = "ip -o address show eth0; ip link show eth0; ip route; cat /etc/resolv.conf"
    address, link, mac, route, _, resolver = box.sh(script).splitlines()
    assert f" inet {ADDRESS}/30 " in address
    assert "NOARP,UP,LOWER_UP> mtu 1500" in link
    assert mac.split()[1] == "02:68:75:74:63:68"
    assert route.split() == ["default", "via", GATEWAY, "dev", "eth0"]
    assert resolver == f"nameserver {GATEWAY}"

    assert "Network is unreachable" in box.sh("nc 2001:db8::1 9 2>&1; true")
    assert "inet6 ::1/128" in box.sh("ip address show lo")
    # Not a frame from the guest, nor from its VMM in its name.
    assert list(daemon.taps().values()) == [0]
    assert crosses_the_wire(box)
    assert list(daemon.taps().values()) == [1]


def test_checksums_and_segmentation_are_offloaded(box):
    features = box.sh("cat /sys/class/net/eth0/device/features")
    checksum_out, checksum_in, segments_in, segments_out = (features[n] for n in (0, 1, 7, 11))
    assert checksum_out == checksum_in == segments_in == segments_out == "1"


@pytest.mark.lab
def test_a_restart_keeps_the_slots_of_sandboxes_and_no_others(new_daemon):
    daemon = new_daemon().start(KEEP)
    client = daemon.connect()
    # It stands in for a gate that outlives its daemon, and has a lower pid than the VMM.
    wait_for_uid = "import os, signal; os.setuid(int(input())); print(flush=True); signal.pause()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", wait_for_uid], **pipes) as gate:
        try:
            box = client.create()
            (kept,) = daemon.taps()
            machine, pid = daemon.machine_of(box), daemon.vmm_pid(box)
            for group in machine.glob("cgroups/*"):
                (group / "cgroup.procs").write_text(str(gate.pid))
            uid = (machine / "console").stat().st_uid + GATE_UID_OFFSET
            print(uid, file=gate.stdin, flush=True)
            gate.stdout.readline()

            network = daemon.network().readlink()
            daemon.stop(signal.SIGKILL)
            daemon.start(KEEP | {"pool.size": 1})
            assert gate.wait(PATIENCE) == -signal.SIGKILL
        finally:
            gate.kill()

    wait_until(lambda: len(daemon.taps()) == 2, "a pooled machine")
    daemon.stop(signal.SIGKILL)
    box = box.through(daemon.start().connect())
    assert (daemon.network().readlink(), daemon.vmm_pid(box)) == (network, pid)
    assert list(daemon.taps()) == [kept]
    assert crosses_the_wire(box)
    assert crosses_the_wire(box.client.create())


def test_a_machine_that_has_lost_its_tap_is_the_only_one_replaced(new_daemon):
    daemon = new_daemon().start(KEEP)
    client = daemon.connect()
    # The first is asked for the namespace, and the last only has its slot adopted.
    boxes, taps = [], []
    for _ in range(3):
        boxes.append(client.create())
        taps += daemon.taps().keys() - set(taps)
    boxes[0].call("sandbox.pause", hold=True)  # which spares it a boot
    pid = daemon.vmm_pid(boxes[1])
    with closing(Namespace(daemon.network())) as slots:
        daemon.stop(signal.SIGKILL)
        slots.ip(f"link delete {taps[0]}", f"link delete {taps[2]}")

    client = daemon.start().connect()
    first, spared, last = (box.through(client) for box in boxes)
    wait_until(lambda: daemon.log().count("its network was lost") == 2, "both to be noticed")
    assert first.state() == "suspended"
    assert crosses_the_wire(last) and last.call("sandbox.get")["recovery"]["source"] == "disk"
    assert crosses_the_wire(spared) and daemon.vmm_pid(spared) == pid


@pytest.mark.only("qemu")
def test_the_daemons_own_network_is_never_taken_for_the_slots(new_daemon):
    daemon = new_daemon()
    with closing(Namespace()) as home:
        box = daemon.start(KEEP, wrapper=home.wrapper).connect().create()
        (tap,) = daemon.taps()
        box.call("sandbox.pause", hold=True)
        with closing(Namespace(daemon.network())) as slots:
            daemon.stop(signal.SIGKILL)
            slots.ip(f"link set dev {tap} netns {home.path}")
        box = box.through(daemon.start(wrapper=home.wrapper).connect())
        wait_until(lambda: "the daemon's own network" in daemon.log(), "its machine to be given up")
        assert box.state() == "suspended"
        assert not daemon.network().samefile(home.path)
