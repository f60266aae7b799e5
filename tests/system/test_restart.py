"""Machines outlive the daemon, and the link outlives its connection."""

import ctypes
import os
import random
import signal
import socket
import time
from contextlib import suppress

import pytest

from harness.env import wait_until
from harness.rpc import WINDOW

KEEP = {"daemon.on_exit": "keep"}
PIDFD_GETFD = 438


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_the_next_daemon_adopts_a_sandbox_and_its_output_goes_on(new_daemon, how):
    daemon = new_daemon().start(KEEP | {"pool.size": 1})
    client = daemon.connect()
    box = client.create(name="kept", idempotency_key="k", labels={"a": "b"})
    client.create(ephemeral=True)
    script = "mkfifo /tmp/go; echo before; cat /tmp/go"
    box.send("process.run", argv=["sh", "-c", script], process="job", stdout_stream=1)
    client.pump_until(lambda: client.received[1] == b"before\n")
    pid, machine = daemon.vmm_pid(box), daemon.machine_of(box)
    daemon.stop(how)

    client = daemon.start().connect()
    box = box.through(client)
    wait_until(lambda: client.sandboxes() == [box.info], "only the one to remain")
    assert (daemon.vmm_pid(box), daemon.machines()) == (pid, {machine.name})
    assert client.create(name="kept", idempotency_key="k", labels={"a": "b"}).id == box.id
    assert client.call("capacity")["sandboxes"]["used"] == 1
    box.sh("echo after >/tmp/go")
    assert box.call("process.attach", process="job", stdout_offset=7)["stdout"] == b"after\n"

    newcomer = daemon.machine_of(client.create())
    assert (newcomer / "root/disk").stat().st_uid != (machine / "root/disk").stat().st_uid


def test_output_that_was_lost_with_the_daemon_is_still_there(new_daemon):
    daemon = new_daemon().start(KEEP)
    client = daemon.connect()
    box = client.create()
    whole = b"".join(b"%d\n" % n for n in range(1, 400_001))
    box.run("echo", "missed", process="answered")
    client.grants_credit = False
    script = "seq 400000; cat"
    box.send(
        "process.run", argv=["sh", "-c", script], process="job", stdin_stream=1, stdout_stream=2
    )
    wait_until(
        lambda: box.call("process.get", process="job")["stdout_size"] >= 4 * WINDOW,
        "a full journal",
    )
    daemon.stop(signal.SIGKILL)

    box = box.through(client := daemon.start().connect())
    assert box.call("process.attach", process="answered")["stdout"] == b"missed\n"
    assert box.sh("echo again", process="answered") == "again\n"
    request = box.send("process.attach", process="job", stdin_stream=1, stdout_stream=2)
    client.upload(1, b"fed", request)
    assert client.wait(request)["stdout_dropped"] == 0
    assert client.received[2] == whole + b"fed"


def test_a_clean_stop_answers_the_calls_under_way(new_daemon):
    daemon = new_daemon().start(KEEP)
    client = daemon.connect()
    box = client.create()
    command = box.send("process.run", argv=["sleep", "999"])
    create = client.send("sandbox.create", memory_mib=133)
    client.call("ping")
    daemon.stop()
    error = client.wait_error(command)
    assert (error.code, error.retryable) == ("unavailable", True)
    assert client.wait_error(create).retryable
    assert not daemon.socket.exists()
    assert len(daemon.machines()) == 1
    daemon.start()


def test_what_expired_meanwhile_is_destroyed(new_daemon):
    daemon = new_daemon().start(KEEP)
    daemon.connect().create(ttl_ms=1000)
    daemon.stop(signal.SIGKILL)
    client = daemon.start().connect()
    wait_until(lambda: not daemon.leaks() and not client.sandboxes(), "it to be cleared")


def test_a_daemon_killed_in_the_middle_of_creates_leaves_nothing_half_made(new_daemon):
    daemon = new_daemon()
    chance = random.Random(6)
    for _ in range(5):
        client = daemon.start().connect()
        acknowledged = client.create()
        for _ in range(3):
            client.send("sandbox.create")
        time.sleep(chance.uniform(0, acknowledged.info["start_us"] / 1e6))  # picks the moment
        daemon.stop(signal.SIGKILL)

        client = daemon.start().connect()
        survivors = [sandbox["id"] for sandbox in client.sandboxes()]
        assert acknowledged.id in survivors
        assert len(daemon.machines()) == len(daemon.cgroup.machines()) == len(survivors)
        for survivor in survivors:
            assert client.call("process.run", sandbox=survivor, argv=["true"])["exit_code"] == 0
        daemon.stop()
        wait_until(lambda: not daemon.leaks(), "a jailer that was just starting to give up")


def drop_link(daemon):
    """Shuts the daemon's connection to an agent down under it. Returns whether there was one."""
    libc = ctypes.CDLL(None)
    pidfd = os.pidfd_open(daemon.process.pid)
    dropped = False
    for number in os.listdir(f"/proc/{daemon.process.pid}/fd"):
        if (fd := libc.syscall(PIDFD_GETFD, pidfd, int(number), 0)) < 0:
            continue
        with suppress(OSError):
            connection = socket.socket(fileno=fd)
            try:
                if str(connection.getpeername()).endswith("link.sock"):
                    connection.shutdown(socket.SHUT_RDWR)
                    dropped = True
            finally:
                connection.detach()
        os.close(fd)
    os.close(pidfd)
    return dropped


def test_a_link_that_keeps_dropping_loses_and_repeats_nothing(daemon, box):
    client = box.client
    data = random.Random(7).randbytes(8 << 20)
    echo = box.send("process.run", argv=["cat"], stdin_stream=1, stdout_stream=2)
    appends = []
    for piece in range(16):
        client.upload(1, data[piece << 19 : (piece + 1) << 19], echo, end=piece == 15)
        appends.append(box.send("process.run", argv=["sh", "-c", f"echo {piece} >>/tmp/once"]))
        wait_until(lambda: drop_link(daemon), "a link to drop")

    assert all(client.wait(request)["exit_code"] == 0 for request in [echo, *appends])
    assert client.received[2] == data
    assert sorted(map(int, box.sh("cat /tmp/once").split())) == list(range(16))
