"""The event stream: commands, transfers, usage records, the audit file and `hutch events`."""

import json
import os
import re
import shlex
import signal
import sqlite3
import subprocess
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from harness.env import PATIENCE, wait_until

TOTALS = ("running_ms", "cpu_us", "sent_bytes", "received_bytes", "stored_bytes")
KEEP = {"daemon.on_exit": "keep"}


def read(client, **params):
    page = client.call("event.read", limit=1000, **params)
    assert page["missed"] == 0
    return page["events"]


def details(client, box, *kinds):
    return [event["details"] for event in read(client, sandbox=box.id, kinds=kinds)]


def usage(client, box):
    """Its records, which must be numbered without a gap and never go down."""
    records = [
        {key: int(value) if value.isdigit() else value for key, value in record.items()}
        for record in details(client, box, "sandbox.usage")
    ]
    assert [record["number"] for record in records] == list(range(1, len(records) + 1))
    for before, after in pairwise(records):
        assert all(before[total] <= after[total] for total in TOTALS), (before, after)
    return records


def reasons(records):
    return [record["reason"] for record in records if record["reason"] != "interval"]


def unescape(text):
    return text.encode().decode("unicode_escape").encode("latin-1")


def trail(folder):
    return [json.loads(line) for line in (folder / "audit.jsonl").read_text().splitlines()]


def test_commands_are_recorded_with_their_caller_but_not_their_input(daemon, client, box):
    argv = [b"sh", b"-c", b"exit 3", b"", b"it's \xff\\xff \x1b[2J\n\xc3\xa9"]
    outcome = box.run(*argv, user="1000", cwd="/tmp", env={"A": "from-env"}, stdin=b"from-stdin")
    assert box.refused("process.run", argv=["absent"]).code == "program_not_found"
    box.run("true", *["'" * 1000] * 20)
    events = read(client, sandbox=box.id, kinds=["exec"])
    started, ended, _, refused, long, _ = (event["details"] for event in events)

    assert [event["kind"] for event in events] == ["exec.started", "exec.ended"] * 3
    assert {event["caller"] for event in events} == {"uid:0"}
    assert shlex.split(os.fsdecode(unescape(started["argv"]))) == list(map(os.fsdecode, argv))
    assert (started["user"], started["cwd"]) == ("1000", "/tmp")
    assert (ended["start"], ended["outcome"]) == (str(events[0]["seq"]), "exited")
    assert ended["status"] == "3"
    assert outcome["duration_us"] // 2000 <= int(ended["ms"]) <= PATIENCE * 1000
    assert (refused["outcome"], "status" in refused) == ("failed", False)
    assert "absent" in refused["error"]
    assert long["argv"][8192:] == "\\..."
    assert "from-" not in json.dumps(events)
    assert "msg=exec." not in daemon.log()


def test_commands_that_outlive_or_lose_their_caller_are_recorded(daemon, client, box):
    box.call("process.start", argv=["sleep", "999"], process="job")
    box.call("process.signal", process="job", signal=9)
    box.call("process.attach", process="job")
    caller = box.through(daemon.connect())
    caller.send("process.run", argv=["sleep", "999"])
    caller.client.close()
    wait_until(lambda: len(details(client, box, "exec.ended")) == 2, "the caller to be missed")

    events = read(client, sandbox=box.id, kinds=["exec."])
    assert [(event["kind"], event["details"].get("outcome")) for event in events] == [
        ("exec.started", None),
        ("exec.detached", None),
        ("exec.signaled", None),
        ("exec.attached", None),
        ("exec.ended", "signaled"),
        ("exec.started", None),
        ("exec.ended", "abandoned"),
    ]
    assert {event["details"]["process"] for event in events[:5]} == {"job"}


def test_transfers_are_recorded_with_their_size_and_outcome(client, box):
    request = box.send("file.write", path=b"/\xff", data=b"contents", stream=1)
    client.upload(1, bytes(300_000), request)
    client.wait(request)
    box.call("file.read", path=b"/\xff")
    box.call("file.read", path=b"/\xff", stream=2)
    box.refused("file.read", path="/absent")

    transfers = details(client, box, "file")
    assert [(t["direction"], t["path"], t["bytes"], t["outcome"]) for t in transfers] == [
        ("in", "/\\xff", "300008", "ok"),
        ("out", "/\\xff", "300008", "ok"),
        ("out", "/\\xff", "300008", "ok"),
        ("out", "/absent", "0", "failed"),
    ]


@pytest.mark.lab
def test_usage_is_read_just_before_the_machine_goes(daemon, client, box):
    box.sh("dd if=/dev/urandom of=/file bs=1M count=2 conv=fsync; nslookup denied.example.com || :")
    stat = Path(f"/proc/{daemon.vmm_pid(box)}/stat").read_text()
    ticks = sum(map(int, stat.rsplit(")")[-1].split()[11:13]))
    box.destroy()

    first, last = usage(client, box)
    created, *_, destroyed = read(client, sandbox=box.id)
    assert (first["state"], last["state"]) == ("running", "destroyed")
    assert (last["cpus"], last["memory_mib"], last["disk_mib"]) == (1, 256, 256)
    assert 0 < last["running_ms"] <= destroyed["time_ms"] - created["time_ms"] + 2
    assert first["cpu_us"] < last["cpu_us"]
    # The VMM had run for a moment before it joined its cgroup.
    assert 0.5 < last["cpu_us"] / 1e6 / (ticks / os.sysconf("SC_CLK_TCK")) < 20
    assert last["stored_bytes"] - first["stored_bytes"] >= 1 << 20
    assert last["sent_bytes"] > first["sent_bytes"]
    assert destroyed["kind"] == "sandbox.destroyed"


def test_usage_stops_when_a_sandbox_fails(daemon, client, box):
    os.kill(daemon.vmm_pid(box), signal.SIGKILL)
    wait_until(lambda: not daemon.machines(), "it to be cleared away")
    box.destroy()
    records = usage(client, box)
    assert reasons(records) == ["started", "failed", "destroyed"]
    assert [records[1][total] for total in TOTALS] == [records[2][total] for total in TOTALS]


def test_numbers_and_usage_carry_on_across_a_restart_and_a_crash(new_daemon):
    often = KEEP | {"audit.usage_interval": "100ms"}
    daemon = new_daemon().start(KEEP)
    box = daemon.connect().create()
    box.sh("nslookup denied.example.com || :")
    daemon.stop()

    client = daemon.start(often).connect()
    _, shutdown, adopted, *_ = wait_until(lambda: len(r := usage(client, box)) > 3 and r, "more")
    assert shutdown["sent_bytes"] > 0
    assert adopted["running_ms"] > shutdown["running_ms"]
    box.through(client).sh("nslookup denied.example.com || :")
    wait_until(lambda: usage(client, box)[-1]["sent_bytes"] > shutdown["sent_bytes"], "the sum")
    seen = read(client)
    daemon.stop(signal.SIGKILL)

    client = daemon.start().connect()
    box.through(client).destroy()
    assert reasons(usage(client, box)) == ["started", "shutdown", "adopted", "adopted", "destroyed"]
    everything = read(client)
    assert everything[: len(seen)] == seen
    assert [event["seq"] for event in everything] == list(range(1, len(everything) + 1))
    daemon.stop()
    assert trail(daemon.state) == everything


def test_a_destroy_that_a_crash_cut_short_still_closes_the_bill(new_daemon):
    daemon = new_daemon().start({"audit.file": "none"})
    client = daemon.connect()
    box = client.create()
    wait_until(lambda: usage(client, box), "its first record")
    daemon.stop(signal.SIGKILL)
    with closing(sqlite3.connect(daemon.state / "hutch.db")) as database, database:
        database.execute("DELETE FROM sandboxes")
    assert not (daemon.state / "audit.jsonl").exists()

    client = daemon.start().connect()
    assert reasons(usage(client, box)) == ["started", "destroyed"]
    assert details(client, box, "sandbox.destroyed") == [{"reason": "recovered"}]


def test_an_audit_file_that_cannot_be_used_is_named_at_start_up(new_daemon):
    daemon = new_daemon()
    assert "absent/trail: cannot open it" in daemon.refuses_to_start({"audit.file": "absent/trail"})
    os.mkfifo(daemon.state / "pipe")
    assert "not a regular file" in daemon.refuses_to_start({"audit.file": "pipe"})


def test_the_command_shows_a_sandbox_that_is_gone(daemon, client):
    box = client.create(name="bygone")
    box.run("echo", 'a "b"\x1b[2J\n1 forged')
    box.destroy()
    events = read(client, sandbox=box.id)

    def shown(*args):
        return daemon.cli("events", *args).stdout.decode().splitlines()

    assert list(map(json.loads, shown("--json", "bygone"))) == events
    assert [line.split()[0] for line in shown("-s", box.id)] == [str(e["seq"]) for e in events]
    (line,) = shown("bygone", "--kind", "exec.started")
    assert line.endswith(
        rf'''{box.id} uid:0 exec.started argv="echo 'a \"b\"\x1b[2J\x0a1 forged'"'''
    )
    assert len(shown("bygone", "-k", "exec.*,sandbox.created", "-k", "sandbox.destroyed")) == 4
    assert shown("--after", events[-2]["seq"]) == shown("bygone")[-1:]
    assert shown("--after", "now") == []

    for args, words in [
        (["nobody"], b"no sandbox 'nobody'"),
        (["--kind", "Net"], b"'Net' is not a kind"),
        (["--kind", "net,"], b"'' is not a kind"),
        (["--after", "-1"], b"--after"),
    ]:
        result = daemon.cli("events", *args, check=False)
        assert (result.returncode, result.stdout, words in result.stderr) == (125, b"", True)


def test_the_command_follows_a_name_and_ends_quietly_with_its_reader(daemon, client):
    command = daemon.cli_command("events", "--follow", "--json", "-k", "exec.started", "awaited")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = ["timeout", str(PATIENCE), "env", "--ignore-signal=PIPE", *command]
    with subprocess.Popen(command, **pipes) as follower:
        try:
            assert b"waiting" in follower.stderr.readline()
            box = client.create(name="awaited")
            box.run("true")
            assert json.loads(follower.stdout.readline())["sandbox"] == box.id
            follower.stdout.close()
            box.run("true")
            assert (follower.wait(PATIENCE), follower.stderr.read()) == (-signal.SIGPIPE, b"")
        finally:
            follower.terminate()


def test_readers_and_a_file_that_fell_behind_are_told_and_still_get_the_lifecycle(new_daemon):
    daemon = new_daemon()
    disk = daemon.folder / "disk"
    disk.mkdir()
    fill = 'mount -t tmpfs -o size=4M none "$0" && fallocate -l 4040K "$0/filler" && exec "$@"'
    daemon.start(
        {"audit.history": "1M", "audit.file": disk / "audit.jsonl"},
        wrapper=["unshare", "--mount", "sh", "-c", fill, disk],
    )
    disk = Path(f"/proc/{daemon.process.pid}/root{disk}")
    box = daemon.connect().create()
    # Each leaves an event of 16 KiB, once escaped.
    for request in [box.send("file.read", path=b"/" + b"\xff" * 4000) for _ in range(80)]:
        box.client.wait_error(request)

    everything = daemon.cli("events", "--after", 1, "--kind", "file")
    missed = 80 - len(everything.stdout.splitlines())
    (told,) = re.findall(rb"missed up to (\d+) events", everything.stderr)
    assert 0 < missed <= int(told)
    lifecycle = daemon.cli("events", "--kind", "sandbox")
    assert (b"sandbox.created" in lifecycle.stdout, lifecycle.stderr) == (True, b"")

    wait_until(lambda: "No space left" in daemon.log(), "the file's disk to fill")
    box.destroy()
    (disk / "filler").unlink()
    wait_until(lambda: b'"requested"}}\n' in (disk / "audit.jsonl").read_bytes(), "it to catch up")
    lines = trail(disk)
    gaps = [int(line["details"]["count"]) for line in lines if line["kind"] == "audit.gap"]
    assert gaps
    assert len(lines) - len(gaps) + sum(gaps) == lines[-1]["seq"]
