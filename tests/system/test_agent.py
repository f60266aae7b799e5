"""What only the daemon says to an agent, said by the test."""

import os
import time
from contextlib import suppress

import pytest

from harness.agent import take_over
from harness.daemon import Daemon
from harness.env import wait_until

pytestmark = pytest.mark.only("qemu")

NEXT_YEAR_NS = time.time_ns() + 365 * 86400 * 10**9


@pytest.fixture(scope="module")
def box(shared_daemon):
    """One guest for all these tests, whose daemon has stopped."""
    daemon = Daemon(shared_daemon.state, shared_daemon.backend)
    try:
        box = daemon.start({"daemon.on_exit": "keep"}).connect().create()
        machine = daemon.machine_of(box)
        daemon.stop()
        box = take_over(machine, box)
        box.disk = machine / "root/disk"
        with box.client:
            yield box
    finally:
        daemon.start().finish()


def set_up(box, name):
    box.client.call("guest.setup", hostname=name, time_ns=time.time_ns(), entropy=os.urandom(32))


def read(box, path):
    return box.call("file.read", path=path)["data"].decode()


def holds(path, text):
    """Reads only what is not a hole."""
    with path.open("rb") as file, suppress(OSError):
        end = 0
        while True:
            start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            if text in os.pread(file.fileno(), end - start, start):
                return True
    return False


def test_only_commands_that_are_not_services_keep_a_guest_from_idling(box):
    agent = box.client
    box.call("process.start", argv=["sleep", "999"], service=True)
    wait_until(lambda: agent.call("guest.activity")["idle_ms"] > 300, "idle time to add up")
    before = agent.call("guest.activity")

    began = time.monotonic()
    request = box.send("process.run", argv=["cat"], stdin_stream=1)
    assert agent.call("guest.activity")["idle_ms"] == 0
    agent.notify("stream.end", stream=1)
    agent.wait(request)
    after = agent.call("guest.activity")
    assert 1 <= after["idle_ms"] <= (time.monotonic() - began) * 1000 + 1
    assert after["cpu_us"] > before["cpu_us"]


def test_a_freeze_stops_processes_and_their_timeouts(box):
    agent = box.client
    written = os.urandom(16).hex()
    box.sh(f"echo {written} >/tmp/dirty")
    box.call("process.start", argv=["sh", "-c", "while :; do :; done"], process="spin")
    began = time.monotonic()
    box.call("process.start", argv=["cat"], keep_stdin=True, timeout_ms=2000, process="timed")
    assert agent.call("guest.freeze", sync=True) == agent.call("guest.freeze") == {"frozen": True}
    spent = time.monotonic() - began
    assert holds(box.disk, written.encode())

    def uptime():
        return float(read(box, "/proc/uptime").split()[0])

    before, frozen_at = agent.call("guest.activity"), uptime()
    assert box.refused("process.run", argv=["true"]).code == "busy"
    agent.call("guest.warm")
    wait_until(lambda: uptime() > frozen_at + 2, "the timeout to have passed")
    assert agent.call("guest.activity") == before

    began = time.monotonic()
    agent.call("guest.thaw", time_ns=NEXT_YEAR_NS)
    box.call("process.signal", process="spin", signal=9)
    request = box.send("process.attach", process="timed", stdin_stream=2)
    agent.notify("stream.end", stream=2)
    outcome = agent.wait(request)
    spent += time.monotonic() - began
    assert outcome["duration_us"] <= spent * 1e6
    assert outcome["ending"] == "exited" or spent >= 2  # as it may be on a slow host
    assert int(box.sh("date +%s")) >= NEXT_YEAR_NS // 10**9


def test_a_thaw_calls_off_a_freeze(box):
    agent = box.client
    freeze = agent.send("guest.freeze", sync=True)
    agent.call("guest.thaw", time_ns=time.time_ns())
    agent.pump_until(lambda: freeze in agent.replies)
    agent.call("guest.quiesce")
    assert box.sh("echo on") == "on\n"


def test_a_freeze_gives_up_on_a_process_that_cannot_stop(box):
    agent = box.client
    # Whoever uses a FUSE mount waits in the kernel for its server, and this one has none.
    options = "fd=3,rootmode=40000,user_id=0,group_id=0"
    script = (
        f"mkdir /stuck; exec 3<>/dev/fuse; mount -t fuse -o {options} none /stuck; exec ls /stuck"
    )
    pid = box.call("process.start", argv=["sh", "-ec", script], process="stuck")["pid"]
    wait_until(lambda: "(ls) D" in read(box, f"/proc/{pid}/stat"), "it to be stuck")
    assert agent.call("guest.freeze", sync=True) == {"frozen": False}
    agent.call("guest.thaw", time_ns=time.time_ns())
    assert box.call("process.kill", process="stuck")["signal"] == 9


def test_a_freeze_stops_the_work_on_a_tree(box):
    agent = box.client
    box.sh("mkdir /watched")
    watch = box.send("file.watch", path="/watched", stream=7)
    agent.pump_until(lambda: b"ready" in agent.received[7])
    assert agent.call("guest.freeze") == {"frozen": True}
    box.call("file.mkdir", path="/watched/meanwhile")
    listing = box.send("file.list", path="/watched")
    agent.notify("rpc.cancel", id=listing)
    assert agent.wait_error(listing).code == "cancelled"
    assert b"meanwhile" not in agent.received[7]
    agent.call("guest.thaw", time_ns=time.time_ns())
    agent.pump_until(lambda: b"meanwhile" in agent.received[7])
    agent.notify("rpc.cancel", id=watch)
    assert agent.wait_error(watch).code == "cancelled"


def test_setting_up_a_frozen_guest_resets_only_connections_to_the_outside(box):
    # The guest plays the outside too: an address that it reaches from that of its own wire.
    box.sh("ip route add local 198.51.100.0/24 dev lo src 192.0.0.2")
    box.call("process.start", argv=["nc", "-ll", "-p", "7", "-e", "cat"], service=True)
    wait_until(lambda: ":7 " in box.sh("netstat -ltn"), "the server")
    agent, requests = box.client, {}
    for stream, host in ((10, "198.51.100.1"), (12, "127.0.0.1"), (14, "192.0.0.2")):
        requests[stream] = box.send(
            "process.run", argv=["nc", host, "7"], stdin_stream=stream, stdout_stream=stream + 1
        )
        agent.upload(stream, b"one", requests[stream], end=False)
    agent.pump_until(lambda: all(agent.received[stream + 1] == b"one" for stream in requests))

    agent.call("guest.freeze")
    set_up(box, "child")
    agent.wait(requests.pop(10))
    for stream, request in requests.items():
        agent.upload(stream, b"two", request)
        agent.wait(request)
        assert agent.received[stream + 1] == b"onetwo"
    assert box.sh("echo new | nc 198.51.100.1 7") == "new\n"


def test_a_new_name_leaves_the_users_edits_alone(box):
    set_up(box, "first")
    box.sh("sed -i 's/first/first alias/; $a 203.0.113.5 db' /etc/hosts")
    hosts = read(box, "/etc/hosts")
    set_up(box, "2nd")
    assert read(box, "/etc/hosts") == hosts.replace("first", "2nd")
    assert box.sh("hostname; cat /etc/hostname") == "2nd\n2nd\n"

    box.sh("printf '203.0.113.6 own' >/etc/hosts; echo mine >/etc/hostname")
    set_up(box, "third")
    assert read(box, "/etc/hosts").startswith("203.0.113.6 own\n127.0.1.1\tthird ")
    assert box.sh("hostname; cat /etc/hostname") == "third\nmine\n"

    box.sh("rm /etc/hosts /etc/hostname; mkfifo /etc/hosts; mkdir /etc/hostname")
    set_up(box, "fourth")
    assert box.sh("test -p /etc/hosts && hostname") == "fourth\n"


def test_another_authority_takes_the_place_of_the_first(box):
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    other = "-----BEGIN CERTIFICATE-----\nb3RoZXI=\n-----END CERTIFICATE-----\n"
    box.sh(f'echo "the user\'s" >>{bundle}')
    box.client.call("guest.freeze")
    for _ in range(2):
        box.client.call("guest.trust", certificate=other, subject_hash="0123abcd")
    set_up(box, "imported")
    assert read(box, bundle) == f"{other}the user's\n"
    assert box.sh("cat /etc/ssl/certs/0123abcd.*") == other
