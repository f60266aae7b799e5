"""sandbox.stats and `hutch stats`."""

import json
import os
import pty
import subprocess
from contextlib import suppress

from harness.env import PATIENCE, wait_until

MIB = 1 << 20
TOTALS = ("cpu_us", "running_ms", "sent_bytes", "received_bytes")


def test_stats_follow_a_sandbox_through_its_states(box):
    readings = []

    def read():
        readings.append(box.call("sandbox.stats"))
        return readings[-1]

    def read_throughout(method, **params):
        request = box.send(method, **params)
        wait_until(lambda: read() and request in box.client.replies, method)
        return box.client.wait(request)

    fresh = read()
    box.sh(
        "dd if=/dev/zero of=/dev/shm/held bs=1M count=32;"
        "dd if=/dev/urandom of=/written bs=1M count=4 conv=fsync;"
        "nslookup -type=a example.com || :"  # which its gate refuses
    )
    busy = read()
    assert busy["memory_bytes"] - fresh["memory_bytes"] > 24 * MIB
    assert busy["disk_bytes"] - fresh["disk_bytes"] >= 4 * MIB
    assert all(busy[total] > fresh[total] for total in TOTALS)

    box.call("sandbox.update", idle={"pause_ms": 300})
    wait_until(lambda: read()["state"] == "paused", "a pause that readings do not put off")
    box.call("sandbox.update", idle={})
    paused = read()
    assert paused["memory_bytes"] > 24 * MIB and read()["running_ms"] == paused["running_ms"]
    assert box.state() == "paused"

    read_throughout("sandbox.suspend")
    asleep, record = read(), box.events("sandbox.usage")[-1]["details"]
    assert (asleep["state"], asleep["memory_bytes"], box.state()) == ("suspended", 0, "suspended")
    assert asleep["disk_bytes"] >= 4 * MIB
    assert all(asleep[total] == int(record[total]) for total in TOTALS)

    snapshot = box.snapshot()
    read_throughout("sandbox.resume")
    read_throughout("sandbox.rollback", snapshot=snapshot)
    assert read()["cpu_us"] > asleep["cpu_us"]

    box.send("sandbox.destroy")
    while True:
        request = box.send("sandbox.stats")
        box.client.pump_until(lambda request=request: request in box.client.replies)
        error, reading = box.client.replies.pop(request)
        if error:
            break
        readings.append(reading)
    assert error["code"] == "sandbox_not_found"
    for total in TOTALS:
        assert (series := [reading[total] for reading in readings]) == sorted(series), total


def test_hutch_stats_prints_once_unless_it_is_to_follow(daemon, client):
    box = client.create(name="measured")
    box.call("process.start", argv=["sh", "-c", "while :; do :; done"])
    (listed,) = json.loads(daemon.cli("stats", "--json").stdout)
    assert (listed["sandbox"], listed["name"], listed["state"]) == (box.id, "measured", "running")
    table = daemon.cli("stats", "--interval", "200ms", "measured").stdout.decode()
    row = dict(zip(*(line.split() for line in table.splitlines()), strict=False))
    assert row["ID"] == box.id and 0 < float(row["CPU"].removesuffix("%")) < 300
    assert daemon.cli("stats", "measured", "absent", check=False).returncode == 125

    command = daemon.cli_command("stats", "--interval", "50ms", "measured")
    screen, terminal = pty.openpty()
    with (
        subprocess.Popen([*command, "-f", "--json"], stdout=subprocess.PIPE) as by_flag,
        subprocess.Popen(command, stdout=terminal) as on_terminal,
    ):
        os.close(terminal)
        try:
            shown = b""
            while shown.count(b"\033[H") < 2:
                shown += os.read(screen, 4096)
            rounds = [json.loads(by_flag.stdout.readline()) for _ in range(2)]
        finally:
            box.destroy()
        assert rounds[0][0]["time_ms"] < rounds[1][0]["time_ms"]
        assert by_flag.communicate(timeout=PATIENCE)[0].endswith(b"[]\n")
        with suppress(OSError):  # which is how a terminal ends
            while os.read(screen, 4096):
                pass
        assert (by_flag.returncode, on_terminal.wait(PATIENCE)) == (0, 0)
    os.close(screen)
