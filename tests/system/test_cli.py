"""The command line, as a user runs it."""

import json
import os
import random
import signal
import stat
import subprocess

import pytest

from harness.env import BUILD, PATIENCE, wait_until

FAILED = 125
COMMANDS = {
    "run": ["true"],
    "create": [],
    "exec": ["box", "true"],
    "ps": ["box"],
    "attach": ["box", "job"],
    "wait": ["box", "job"],
    "kill": ["box", "job"],
    "cp": ["box:/a", "-"],
    "ls": [],
    "inspect": ["box"],
    "logs": ["box"],
    "rm": ["box"],
    "policy": ["box"],
    "ca": ["rotate"],
    "pool": [],
    "bench": [],
}
# It would clear the screen, in its seven-bit and its eight-bit spelling, and then forge a line.
HOSTILE = "\x1b[2J\x9b2J\nforged"
# Several windows of a stream, and every value of a byte.
PAYLOAD = random.Random(0).randbytes(700_001)


def hutch(*args):
    command = [BUILD / "hutch", *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def refusal(daemon, *args, status=FAILED, **options):
    """Runs a command that must fail, and returns the one line that it said."""
    result = daemon.cli(*args, check=False, **options)
    assert (result.returncode, result.stdout) == (status, b""), result
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith("hutch: ")
    return line


def document(daemon, *args):
    return json.loads(daemon.cli(*args, "--json").stdout)


def words(result):
    return [line.split() for line in result.stdout.decode().splitlines()]


def is_plain(output):
    return output.decode().replace("\n", "").isprintable()


def runs(box, command):
    return command in box.sh("ps -o args").splitlines()


@pytest.fixture
def start():
    """Starts the command line on pipes, with the signals that a terminal's shell would give it."""
    started = []

    def start(daemon, *args):
        command = ["env", "--default-signal", *daemon.cli_command(*args)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def test_every_command_has_help():
    overview = hutch("--help").stdout
    for command in [*COMMANDS, "setup", "doctor"]:
        assert f"\n  {command} " in overview
        result = hutch(command, "--help")
        assert result.returncode == 0
        assert result.stdout.startswith(f"Usage: hutch {command} ")
    assert hutch("--version").stdout.startswith("hutch ")


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([], "expected COMMAND"),
        (["frob\x1b"], r"unknown command 'frob\x1b'"),
        (["ls", "--frob"], "unknown flag '--frob'"),
        (["ls", "--state", "asleep"], "'asleep' is not one of creating, running"),
        (["ls", "extra"], "unexpected argument 'extra'"),
        (["create", "--memory"], "--memory needs a value"),
        (["create", "--memory", "lots"], "--memory: 'lots'"),
        (["create", "--ttl", "0"], "more than zero"),
        (["create", "--label", "=x"], "has no name"),
        (["exec", "box"], "expected SANDBOX"),
        (["exec", "--json", "box", "cat"], "--json needs --detach"),
        (["kill", "-s", "FROB", "box", "job"], "'FROB' is not a signal"),
        (["cp", "a", "b"], "exactly one"),
        (["cp", "a:x", "b:y"], "exactly one"),
        (["pool", "grow", "1"], "expected 'set N'"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(tmp_path, args, said):
    result = hutch("--socket", tmp_path / "absent", *args)
    assert (result.returncode, result.stdout) == (FAILED, "")
    assert said in result.stderr
    assert "--help" in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_without_a_daemon_the_error_says_where_it_looked_and_what_to_do(tmp_path, command):
    result = hutch(command, "--socket", tmp_path / "absent", *COMMANDS[command])
    assert (result.returncode, result.stdout) == (FAILED, "")
    (line,) = result.stderr.splitlines()
    assert str(tmp_path / "absent") in line
    assert "hutchd" in line


def test_a_sandbox_from_create_to_rm(daemon):
    flags = ["--name=work", "-l", "job=42", "-e", "A=b c", "--ttl=1h", "--idempotency-key=k"]
    ((box,),) = words(daemon.cli("create", *flags))
    assert document(daemon, "create", *flags)["id"] == box
    assert daemon.cli("exec", "work", "sh", "-c", "echo $A").stdout == b"b c\n"

    described = document(daemon, "inspect", "work")
    assert described == daemon.connect().call("sandbox.get", sandbox=box)
    assert document(daemon, "ls") == [described]
    assert described["expires_ms"] >= described["created_ms"] + 3_600_000
    shown = words(daemon.cli("inspect", box))
    assert ["state:", "running"] in shown
    assert ["labels:", "job=42"] in shown
    heading, row = words(daemon.cli("ls"))
    assert heading[:4] == ["ID", "NAME", "STATE", "IMAGE"]
    assert row[:4] == [box, "work", "running", "busybox"]

    removal = daemon.cli("rm", "absent", "work", check=False)
    assert (removal.returncode, removal.stdout) == (FAILED, b"work\n")
    assert b"absent" in removal.stderr
    assert document(daemon, "ls") == []
    assert box in refusal(daemon, "inspect", box)


def test_exit_statuses(daemon, box):
    for script, status in [("true", 0), ("exit 7", 7), ("exit 255", 255), ("kill -USR1 $$", 138)]:
        result = daemon.cli("exec", box.id, "sh", "-c", script, check=False)
        assert (result.returncode, result.stderr) == (status, b"")
    slow = ["--timeout=50ms", box.id, "sleep", 999]
    assert "timed out" in refusal(daemon, "exec", *slow, status=124)
    assert "absent" in refusal(daemon, "exec", "absent", "true", status=125)
    assert "absent" in refusal(daemon, "run", "--image=absent", "true", status=125)
    assert "/etc/passwd" in refusal(daemon, "exec", box.id, "/etc/passwd", status=126)
    assert "absent" in refusal(daemon, "exec", box.id, "absent", status=127)
    assert "out of memory" in refusal(daemon, "exec", box.id, "tail", "/dev/zero", status=137)


def test_the_flags_of_exec_end_at_the_command(daemon, box, monkeypatch):
    monkeypatch.setenv("PASSED", "on")
    monkeypatch.setenv("KEPT", "back")
    flags = ["-e", "SET=a=b", "-e", "PASSED", "-w", "/tmp", "-u", "nobody"]
    script = 'echo "$SET,$PASSED,$KEPT,$PWD,$(id -un),$0,$1"'
    result = daemon.cli("exec", *flags, box.id, "sh", "-c", script, "--help", "* $x")
    assert result.stdout == b"a=b,on,,/tmp,nobody,--help,* $x\n"


def test_a_detached_command_goes_on(daemon, box):
    ((process,),) = words(daemon.cli("exec", "-d", box.id, "sleep", 998))
    started = json.loads(daemon.cli("exec", "-d", "--json", box.id, "sleep", 999).stdout)
    assert box.sh(f"cat /proc/{started['pid']}/cmdline") == "sleep\x00999\x00"
    box.call("process.signal", process=process, signal=signal.SIGKILL)
    wait_until(lambda: not runs(box, "sleep 998"), "the signalled command to end")


def test_input_and_output_are_exact(daemon, box):
    script = "tee /tmp/copy; tail -c +2 /tmp/copy >&2"
    result = daemon.cli("exec", "-i", box.id, "sh", "-c", script, input=PAYLOAD)
    assert (result.stdout, result.stderr) == (PAYLOAD, PAYLOAD[1:])
    assert daemon.cli("exec", box.id, "cat", input=b"not passed on").stdout == b""


def test_a_reader_that_leaves_ends_the_command(daemon, box):
    pipeline = ["bash", "-o", "pipefail", "-c", '"$@" | head -n 2', "-"]
    command = [*pipeline, *daemon.cli_command("exec", box.id, "yes")]
    result = subprocess.run(command, capture_output=True, timeout=PATIENCE)
    assert (result.returncode, result.stdout, result.stderr) == (141, b"y\ny\n", b"")
    wait_until(lambda: not runs(box, "yes"), "the command to end")


def test_output_that_cannot_be_written_is_a_failure(daemon, box):
    for args in [["ls"], ["exec", box.id, "echo"]]:
        command = ["sh", "-c", '"$@" >/dev/full', "-", *daemon.cli_command(*args)]
        result = subprocess.run(command, capture_output=True, timeout=PATIENCE)
        assert result.returncode == FAILED
        assert b"cannot write to standard output" in result.stderr


def test_a_first_signal_is_passed_on(daemon, box, start):
    for name in ["INT", "TERM", "HUP"]:
        script = f"trap 'echo {name}; exit 3' {name}; echo ready; while :; do sleep 0.1; done"
        process = start(daemon, "exec", "-i", box.id, "sh", "-c", script)
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.wait(PATIENCE) == 3
        assert process.stdout.read() == f"{name}\n".encode()


def test_a_second_signal_kills_the_command_and_its_descendants(daemon, box, start):
    script = "trap 'echo caught' INT; setsid sleep 999 & echo ready; until wait; do :; done"
    process = start(daemon, "exec", box.id, "sh", "-c", script)
    assert process.stdout.readline() == b"ready\n"
    wait_until(lambda: runs(box, "sleep 999"), "the descendant")
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == b"caught\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    wait_until(lambda: not runs(box, "sleep 999"), "the descendant to end")


def test_a_third_signal_stops_waiting_for_the_daemon(daemon, box, start):
    process = start(daemon, "exec", box.id, "sh", "-c", "echo ready; sleep 999")
    assert process.stdout.readline() == b"ready\n"
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        # Three of a kind might be merged into one.
        for number in [signal.SIGHUP, signal.SIGINT, signal.SIGTERM]:
            process.send_signal(number)
        assert process.wait(PATIENCE) in (129, 130, 143)
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_run_has_removed_its_sandbox_when_it_exits(daemon, client):
    result = daemon.cli("run", "-i", "--", "sh", "-c", "cat; exit 9", input=b"\0\xff", check=False)
    assert (result.returncode, result.stdout, result.stderr) == (9, b"\0\xff", b"")
    assert client.sandboxes() == []
    refusal(daemon, "run", "absent", status=127)
    assert client.sandboxes() == []


def test_a_killed_run_leaves_no_sandbox(daemon, client, start):
    process = start(daemon, "run", "sh", "-c", "echo ready; sleep 999")
    assert process.stdout.readline() == b"ready\n"
    assert len(client.sandboxes()) == 1
    process.kill()
    wait_until(lambda: not client.sandboxes(), "the sandbox to go")


def test_a_run_that_is_killed_during_its_create_leaves_no_sandbox(new_daemon, start):
    daemon = new_daemon().start({"capacity.sandboxes": 1})
    client = daemon.connect()
    occupant = client.create()
    process = start(daemon, "run", "--wait=1h", "true")
    wait_until(lambda: client.call("capacity")["waiting"], "the create to wait for room")
    process.kill()
    wait_until(lambda: len(client.sandboxes()) == 1, "the waiting sandbox to go")
    occupant.destroy()

    # A size that has no template yet, so that the create lasts as long as a boot.
    process = start(daemon, "run", "--disk=96M", "sleep", 999)
    wait_until(daemon.machines, "the boot")
    process.kill()
    wait_until(lambda: not client.sandboxes(), "the starting sandbox to go")


def test_cp_both_ways(daemon, box, tmp_path):
    source = tmp_path / "odd: name"
    source.write_bytes(PAYLOAD)
    source.chmod(0o751)
    daemon.cli("cp", "./odd: name", f"{box.id}:/new/folder/", cwd=tmp_path)
    assert box.sh("stat -c '%a %s' '/new/folder/odd: name'") == f"751 {len(PAYLOAD)}\n"

    source.unlink()
    daemon.cli("cp", f"{box.id}:/new/folder/odd: name", tmp_path)
    assert list(tmp_path.iterdir()) == [source]
    assert (source.read_bytes(), stat.S_IMODE(source.stat().st_mode)) == (PAYLOAD, 0o751)

    daemon.cli("cp", "-u", "nobody", "-", f"{box.id}:/tmp/piped", input=b"\0\xff\r\n")
    assert box.sh("stat -c %U /tmp/piped") == "nobody\n"
    assert daemon.cli("cp", f"{box.id}:/tmp/piped", "-").stdout == b"\0\xff\r\n"


def test_cp_keeps_special_bits_off_the_host(daemon, box, tmp_path):
    assert box.sh("echo >/trap; chmod 7755 /trap; stat -c %a /trap") == "7755\n"
    daemon.cli("cp", f"{box.id}:/trap", tmp_path)
    assert stat.S_IMODE((tmp_path / "trap").stat().st_mode) == 0o755


def test_cp_writes_into_a_named_pipe(daemon, box, tmp_path):
    box.sh("echo through >/file")
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        daemon.cli("cp", f"{box.id}:/file", tmp_path / "pipe")
        assert reader.read() == b"through\n"


def test_cp_names_what_it_cannot_copy(daemon, box, tmp_path):
    assert "not a folder" in refusal(daemon, "cp", tmp_path, f"{box.id}:/etc/passwd")
    assert "not a folder" in refusal(daemon, "cp", f"{box.id}:/etc", "/dev/null")
    assert "absent" in refusal(daemon, "cp", tmp_path / "absent", f"{box.id}:/tmp")
    assert "absent" in refusal(daemon, "cp", f"{box.id}:/absent", tmp_path)
    assert "absent" in refusal(daemon, "cp", f"{box.id}:/etc/passwd", tmp_path / "absent/file")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_a_copy_in_that_is_cut_off_leaves_the_old_file(daemon, box, start, how):
    box.sh("mkdir /in; echo old >/in/file")
    process = start(daemon, "cp", "-", f"{box.id}:/in/file")
    # This is more than the pipe and the stream hold, so the guest has taken some of it.
    process.stdin.write(PAYLOAD)
    process.stdin.flush()
    process.send_signal(how)
    assert process.wait(PATIENCE) == (-how if how == signal.SIGKILL else 128 + how)
    wait_until(lambda: "/in/" not in box.sh("ls -l /proc/1/fd || :"), "the agent to give up")
    assert box.sh("ls -A /in; cat /in/file") == "file\nold\n"


@pytest.mark.parametrize("cause", ["signal", "destroy"])
def test_a_copy_out_that_is_cut_off_leaves_the_old_file(daemon, box, start, tmp_path, cause):
    box.sh("truncate -s 1000G /endless")
    target = tmp_path / "file"
    target.write_text("old")
    process = start(daemon, "cp", f"{box.id}:/endless", target)
    wait_until(lambda: sum(path.stat().st_size for path in tmp_path.iterdir()) > 3, "some data")
    if cause == "signal":
        process.terminate()
    else:
        box.destroy()
    assert process.wait(PATIENCE) == (143 if cause == "signal" else FAILED)
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_text() == "old"


def test_ls_reads_every_page_and_filters(new_daemon):
    daemon = new_daemon().start({"capacity.sandboxes": 1})
    client = daemon.connect()
    running = client.create(labels={"half": "0"})
    # Those that wait for room are listed too, and cost no machine.
    names = [f"n{n}" for n in range(450)]
    for n, name in enumerate(names):
        labels = {"half": str(n % 2), "third": str(n % 3)}
        client.send("sandbox.create", name=name, labels=labels, wait_ms=3_600_000)
    wait_until(lambda: client.call("capacity")["waiting"] == len(names), "all to wait")

    def listed(*flags):
        return [each.get("name", each["id"]) for each in document(daemon, "ls", *flags)]

    assert listed() == listed("--image=busybox") == [running.id, *names]
    assert listed("--state=running") == [running.id]
    assert listed("--state=creating", "--label=half=0") == names[::2]
    assert listed("-l", "half=0", "-l", "third=0") == names[::6]
    assert listed("--image=other") == []
    assert [row[1] for row in words(daemon.cli("ls"))] == ["NAME", "-", *names]

    waiting = daemon.cli("ls", "-q", "--state=creating").stdout
    assert daemon.cli("rm", *waiting.decode().split()).stdout == waiting
    assert listed() == [running.id]


def test_labels_and_errors_cannot_drive_the_terminal(daemon):
    ((box,),) = words(daemon.cli("create", "--label", f"{HOSTILE}={HOSTILE}"))
    for args in [["ls"], ["inspect", box]]:
        shown = daemon.cli(*args).stdout
        assert is_plain(shown)
        assert shown.count(rb"\x1b[2J") == shown.count(rb"\x0aforged") == 2
    assert is_plain(daemon.cli("ls", "--json").stdout)
    assert document(daemon, "inspect", box)["labels"] == {HOSTILE: HOSTILE}

    said = refusal(daemon, "exec", box, HOSTILE, status=127)
    assert said.isprintable()
    assert r"\x1b[2J" in said


def test_logs_escape_the_console_and_end_with_the_cause(daemon, box):
    box.sh(r"printf '\033[2J\377\nfailure: forged\n' >/dev/console")
    wait_until(lambda: b"forged" in box.call("sandbox.logs")["console"], "the console")
    os.kill(daemon.vmm_pid(box), signal.SIGKILL)
    wait_until(lambda: box.state() == "failed", "the sandbox to fail")

    shown = daemon.cli("logs", box.id).stdout
    assert is_plain(shown)
    assert rb"\x1b[2J\xff" in shown
    (cause,) = [line for line in shown.splitlines() if line.startswith(b"failure:")]
    assert b"SIGKILL" in cause
    assert cause.decode().split() in words(daemon.cli("inspect", box.id))
    logs = document(daemon, "logs", box.id)
    assert "\x1b[2J?" in logs["console"]
    assert "SIGKILL" in logs["failure"]["message"]


def test_a_pool_is_filled_used_and_removed(new_daemon):
    daemon = new_daemon().start()
    assert document(daemon, "pool", "set", 1)["size"] == 1
    wait_until(lambda: document(daemon, "pool")["pools"][0]["ready"], "the pool to fill")
    shown = words(daemon.cli("pool"))
    assert (shown[1][0], shown[1][4]) == ("busybox", "1/1")
    assert [row[0] for row in shown[-4:]] == ["sandboxes", "cpus", "memory", "disk"]
    assert document(daemon, "create")["source"] == "pool"

    daemon.cli("pool", "set", 0)
    after = document(daemon, "pool")
    assert (after["pools"], after["capacity"]["sandboxes"]["used"]) == ([], 1)
