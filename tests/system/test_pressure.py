"""Guests and clients that take all they can. Memory stays bounded, and nobody else stalls."""

import os

import msgpack
import pytest

from harness.env import wait_until
from harness.rpc import Client

# Generous, for the sanitizers' sake. Each flood below would be many times this.
GROWTH_MAX_KIB = 48 * 1024


def written(box, name):
    return box.sh(f"grep wchar /proc/$(pidof {name})/io")


def wait_until_blocked(box, name):
    """Returns how much the process wrote before it stopped getting anywhere."""
    wait_until(lambda: box.run("pidof", name)["exit_code"] == 0, name)
    readings = []

    def stuck():
        readings.append(written(box, name))
        return len(readings) > 10 and len(set(readings[-10:])) == 1 and int(readings[-1].split()[1])

    return wait_until(stuck, f"{name} to block")


@pytest.mark.parametrize("credit", [0, 0xFFFFFFFF], ids=["no credit", "endless credit"])
def test_a_client_that_stops_reading_blocks_only_its_own_command(daemon, box, credit):
    reader = daemon.connect()
    request = box.through(reader).send("process.run", argv=["yes"], stdout_stream=1)
    reader.notify("stream.credit", stream=1, bytes=credit)
    blocked_at = wait_until_blocked(box, "yes")
    assert blocked_at < 8 << 20

    reader.notify("stream.credit", stream=1, bytes=1 << 20)
    reader.pump_until(lambda: len(reader.received[1]) > blocked_at + (1 << 20))
    assert reader.received[1].startswith(b"y\n" * (len(reader.received[1]) // 2))
    assert request not in reader.replies


def test_a_client_that_goes_away_takes_its_command_along(daemon, box):
    reader = daemon.connect()
    box.through(reader).send("process.run", argv=["yes"], stdout_stream=1)
    reader.pump_until(lambda: reader.received[1])
    reader.close()
    wait_until(lambda: box.run("pidof", "yes")["exit_code"] == 1, "yes to be killed")


def test_a_timeout_does_not_wait_for_a_stalled_reader(daemon, box):
    reader = daemon.connect()
    script = "touch /tmp/began; exec yes"
    request = box.through(reader).send(
        "process.run", argv=["sh", "-c", script], stdout_stream=1, timeout_ms=3000
    )
    ended = "test -e /tmp/began && ! pidof yes"
    wait_until(lambda: box.run("sh", "-c", ended)["exit_code"] == 0, "the timeout")
    assert reader.wait(request)["ending"] == "timed_out"


def test_a_client_that_only_sends_is_no_longer_read(new_daemon):
    daemon = new_daemon().start(wrapper=["env", "ASAN_OPTIONS=quarantine_size_mb=1"])
    flooder, other = daemon.connect(), daemon.connect()
    size = len(other.call("daemon.schema")["json"])
    before = daemon.memory_kib()

    count = 4 * GROWTH_MAX_KIB * 1024 // size
    flooder.socket.sendall(
        b"".join(msgpack.packb([0, n, "daemon.schema", []]) for n in range(count))
    )
    for _ in range(100):  # each is a turn of the loop, in which the flood could have been served
        other.call("ping")
    assert daemon.memory_kib() - before < GROWTH_MAX_KIB
    assert all(len(flooder.wait(n)["json"]) == size for n in range(count))


def test_an_out_of_memory_kill_is_named_and_the_agent_survives(client):
    box = client.create()
    outcome = box.run("tail", "/dev/zero")
    assert (outcome["ending"], outcome["signal"], outcome["exit_code"]) == ("out_of_memory", 9, 137)
    assert box.sh("echo alive") == "alive\n"


def test_the_agent_answers_during_a_fork_bomb_and_can_end_it(box):
    bomb = "echo lit; bomb() { bomb | bomb & }; bomb 2>/dev/null; exec sleep 999"
    request = box.send("process.run", argv=["sh", "-c", bomb], stdout_stream=1)
    box.client.pump_until(lambda: box.client.received[1])

    def processes_made():
        statistics = box.call("file.read", path="/proc/stat")["data"]
        return int(statistics.split(b"processes ")[1].split()[0])

    start = processes_made()
    wait_until(lambda: processes_made() > start + 300 or request in box.client.replies, "the bomb")
    box.client.notify("rpc.cancel", id=request)
    box.client.pump_until(lambda: request in box.client.replies)

    def usable():
        probe = box.send("process.run", argv=["true"])
        box.client.pump_until(lambda: probe in box.client.replies)
        return box.client.replies[probe][1]

    assert wait_until(usable, "the bomb to be gone")["exit_code"] == 0


def test_a_full_disk_is_the_guests_problem_and_can_be_mended(daemon, box):
    outcome = box.run("dd", "if=/dev/zero", "of=/fill", "bs=4M")
    assert b"No space left" in outcome["stderr"]
    assert box.refused("file.write", path="/more", data=bytes(3 << 20)).code == "no_space"
    assert (daemon.machine_of(box) / "root/disk").stat().st_size == box.info["disk_mib"] << 20
    box.sh("rm /fill; test ! -e /more; echo room >/more")


def test_a_flooded_console_keeps_only_its_end(box):
    box.sh("{ yes flood | head -c 100000; echo the end; } >/dev/console")
    logs = wait_until(lambda: b"the end" in (x := box.call("sandbox.logs"))["console"] and x, "it")
    assert len(logs["console"]) == 64 * 1024
    assert logs["console_dropped"] > 30_000


def test_a_log_that_nobody_reads_does_not_stall_the_daemon(new_daemon):
    reader, writer = os.pipe()
    daemon = new_daemon().start(stderr=writer)
    os.close(writer)
    for _ in range(2000):  # each is worth a line, and a pipe holds about 500
        with Client(daemon.socket) as rude:
            rude.socket.sendall(b"\xc1")
            assert rude.next_frame()[1] == "rpc.error"
    with open(reader, "rb") as log:
        assert b"client dropped" in log.read(60_000)


def test_a_process_that_stops_all_others_cannot_hang_the_agent(box):
    box.call("process.start", argv=["sh", "-c", "while :; do kill -STOP -1; done"], user="1000")
    for _ in range(60):
        assert box.call("process.start", argv=["true"], user="1000")["pid"] > 1
    assert box.sh("echo on") == "on\n"
