"""Commands in the background, terminals, and clients that outlast the daemon."""

import fcntl
import json
import os
import random
import select
import signal
import subprocess
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness.env import PATIENCE, wait_until

MIB = 1 << 20
SIZE = {"rows": 24, "columns": 80}


def commands(box):
    return box.sh("ps -o args").splitlines()


def listed(box):
    return {process["process"]: process for process in box.call("process.list")["processes"]}


@pytest.fixture
def start():
    """Starts the command line, with the signals that a terminal's shell would give it."""
    with ExitStack() as stack:

        def start(daemon, *args, **options):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            command = ["env", "--default-signal", *daemon.cli_command(*args)]
            process = stack.enter_context(subprocess.Popen(command, **pipes | options))
            stack.callback(process.kill)
            return process

        yield start


class Terminal:
    """A user's, with the command line in its foreground."""

    def __init__(self, start):
        self.start = start
        self.master, self.slave = os.openpty()
        self.modes = termios.tcgetattr(self.slave)
        self.screen = b""
        self.resize(30, 100)

    def run(self, daemon, *args):
        return self.start(
            daemon,
            *args,
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        """Reads past it."""
        while text.encode() not in self.screen:
            assert select.select([self.master], [], [], PATIENCE)[0], (text, self.screen)
            self.screen += os.read(self.master, 4096)
        self.screen = self.screen.partition(text.encode())[2]

    def is_restored(self):
        return termios.tcgetattr(self.slave) == self.modes


@pytest.fixture
def terminal(start):
    terminal = Terminal(start)
    yield terminal
    os.close(terminal.master)
    os.close(terminal.slave)


def test_a_background_process_is_listed_fed_read_by_several_and_waited_for(box):
    client = box.client
    argv = ["sh", "-c", "cat; exit 3", "x" * 5000, "cut off"]
    started = box.call("process.start", argv=argv, stdin=b"01", keep_stdin=True, process="job")
    box.run("true", process="answered")
    (job,) = listed(box).values()
    assert job == job | started | {"running": True, "stdin_open": True, "stdin_size": 2}
    assert job["argv"] == [*argv[:3], "x" * 1005]
    assert abs(job["started_ms"] / 1000 - time.time()) < PATIENCE

    wait, cancelled = (box.send("process.wait", process="job") for _ in range(2))
    client.notify("rpc.cancel", id=cancelled)
    assert client.wait_error(cancelled).code == "cancelled"
    feeder = box.send("process.attach", process="job", stdin_stream=1, stdout_stream=2)
    reader = box.send("process.attach", process="job", stdout_stream=3, stdout_offset=3)
    assert box.refused("process.attach", process="job", stdin_stream=4).code == "busy"
    client.upload(1, b"2345", feeder, end=False)
    client.pump_until(lambda: client.received[3] == b"345")
    assert wait not in client.replies

    box.call("process.close_stdin", process="job")
    assert client.wait(feeder)["exit_code"] == client.wait(reader)["exit_code"] == 3
    assert client.received[2] == b"012345"
    job = client.wait(wait)
    assert job == job | {"running": False, "ending": "exited", "exit_code": 3, "stdout_size": 6}
    assert job == box.call("process.get", process="job") == box.call("process.wait", process="job")

    assert box.refused("process.resize", process="job", terminal=SIZE).code == "invalid_argument"
    for method in ("get", "wait", "kill", "close_stdin"):
        assert box.refused(f"process.{method}", process="absent").code == "not_found"

    # What a command used is its own, and includes its children's.
    heavy = box.run("sh", "-c", "dd if=/dev/zero of=/dev/null bs=32M count=4; true")
    light = box.run("sleep", "0.3")
    assert heavy["peak_memory_bytes"] >= 32 * MIB > 4 * light["peak_memory_bytes"] > 0
    assert heavy["cpu_us"] > light["cpu_us"] > 0
    assert light["duration_us"] >= 300_000


def test_a_terminal_is_the_users_and_gives_all_its_output(box):
    script = 'stty size; echo "$TERM" >&2; stat -c %U "$(tty)" >/dev/tty'
    outcome = box.run("sh", "-c", script, terminal={"rows": 7, "columns": 9}, user="nobody")
    assert (outcome["stdout"], outcome["stderr"]) == (b"7 9\r\nxterm\r\nnobody\r\n", b"")
    assert box.sh("echo $TERM", terminal=SIZE, env={"TERM": "vt100"}) == "vt100\r\n"
    assert box.refused("process.run", argv=["absent"], terminal=SIZE).code == "program_not_found"
    assert box.sh("tty; true") == "not a tty\n"

    # The first is the echo. The input ends though its last line does not.
    assert box.run("cat", terminal=SIZE, stdin=b"half")["stdout"] == b"halfhalf"
    # A descendant that keeps the terminal open neither delays the end nor cuts the output short.
    whole = "".join(f"{n}\r\n" for n in range(1, 5001))
    assert box.sh("trap '' HUP; sleep 999 & seq 5000", terminal=SIZE) == whole
    box.sh("killall sleep")
    wait_until(lambda: box.sh("ls /dev/pts") == "ptmx\n", "every terminal to be closed")


def test_ps_attach_wait_and_kill(daemon, box, start):
    def hutch(command, *args, **options):
        return daemon.cli(command, box.id, *args, **options)

    daemon.cli(
        "exec", "-di", "--id=echo", box.id, "sh", "-c", "echo one; echo err >&2; cat; exit 4"
    )
    daemon.cli("exec", "-d", "--id=tree", box.id, "sh", "-c", "setsid sleep 999 & sleep 999")
    daemon.cli("exec", "-d", "--id=nap", "--service", box.id, "sh", "-c", "sleep 998", "\x1b[2J")
    heading, *rows = (line.split() for line in hutch("ps").stdout.decode().splitlines())
    assert heading == ["ID", "PID", "STATE", "TIME", "CPU", "PEAK", "COMMAND"]
    assert [row[0:3:2] for row in rows] == [
        ["echo", "running"],
        ["tree", "running"],
        ["nap", "serving"],
    ]
    assert rows[2][-1] == r"\x1b[2J"

    onlooker = start(daemon, "attach", box.id, "echo")
    assert onlooker.stdout.readline() == b"one\n"
    onlooker.send_signal(signal.SIGINT)
    assert onlooker.wait(PATIENCE) == 130
    fed = hutch("attach", "echo", "-i", "--stdout-offset=2", input=b"two", check=False)
    assert (fed.returncode, fed.stdout, fed.stderr) == (4, b"e\ntwo", b"err\n")
    assert b"is closed" in hutch("attach", "nap", "-i", check=False).stderr

    hutch("kill", "nap", "-s", "sigterm")
    waited = hutch("wait", "nap", "--json", check=False)
    assert (waited.returncode, json.loads(waited.stdout)["signal"]) == (143, 15)
    wait_until(lambda: commands(box).count("sleep 999") == 2, "the descendants")
    killed = hutch("kill", "absent", "tree", check=False)
    assert (killed.returncode, killed.stdout) == (125, b"tree\n")
    assert "sleep 999" not in commands(box)
    assert hutch("ps", "-q").stdout == b""
    assert json.loads(hutch("ps", "-a", "--json").stdout) == list(listed(box).values())
    assert b"signaled(9)" in hutch("ps", "-a").stdout


def test_a_shell_has_job_control_and_follows_the_window(daemon, box, terminal):
    def is_in_foreground(name):
        pid = box.run("pidof", name)["stdout"].decode().strip()
        fields = pid and box.sh(f"cat /proc/{pid}/stat").split()
        return fields and fields[2] == "S" and fields[4] == fields[7]

    shell = terminal.run(daemon, "exec", "-it", "-e", "PS1=ready>", box.id, "sh")
    terminal.expect("ready>")
    terminal.type("stty size\r")
    terminal.expect("30 100\r\n")
    terminal.resize(40, 120)
    wait_until(lambda: box.sh("stty size </dev/pts/0") == "40 120\n", "the new size")

    terminal.type("httpd -f -p 8000\r")
    wait_until(lambda: is_in_foreground("httpd"), "the server")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.expect("ready>")
    terminal.type("fg\r")
    wait_until(lambda: is_in_foreground("httpd"), "the server to go on")
    terminal.type("\x03")
    terminal.expect("ready>")
    terminal.type("exit $(($? - 100))\r")
    assert shell.wait(PATIENCE) == 30
    assert terminal.is_restored()


def test_the_terminal_is_restored_however_it_ends(daemon, box, terminal):
    def take(*args):
        client = terminal.run(daemon, *args)
        wait_until(lambda: not terminal.is_restored(), "the terminal to be raw")
        return client

    for number, status in [(signal.SIGTERM, 143), (signal.SIGUSR1, -signal.SIGUSR1)]:
        client = take("exec", "-it", box.id, "sleep", 999)
        client.send_signal(number)
        assert (client.wait(PATIENCE), terminal.is_restored()) == (status, True)

    daemon.cli(
        "exec", "-dit", "--id=job", box.id, "sh", "-c", "read a; stty size; echo $a | xxd -p; cat"
    )
    client = take("attach", "-i", box.id, "job")
    terminal.type("\x10a\r")
    terminal.expect("30 100\r\n10610a\r\n")
    terminal.type("\x10\x11")
    assert (client.wait(PATIENCE), terminal.is_restored()) == (0, True)
    job = box.call("process.get", process="job")
    terminal.expect(f"hutch attach -i --stdout-offset {job['stdout_size']} ")
    assert job["running"]

    client = take("attach", "-i", box.id, "job")
    box.destroy()
    assert (client.wait(PATIENCE), terminal.is_restored()) == (125, True)

    client = take("run", "-it", "--", "cat")
    terminal.type("\x04")
    assert (client.wait(PATIENCE), terminal.is_restored()) == (0, True)


def test_exec_outlasts_the_daemon_and_loses_or_repeats_no_byte(new_daemon, start):
    keep = {"daemon.on_exit": "keep"}
    daemon = new_daemon().start(keep)
    box = daemon.connect().create()
    patient = f"--reconnect={PATIENCE}s"
    data = random.Random(8).randbytes(6 * MIB)
    echo = start(daemon, "exec", "-i", patient, box.id, "sh", "-c", "cat; exit 5")
    owner = start(daemon, "exec", "-i", patient, "--id=owned", box.id, "cat")
    hasty = start(daemon, "exec", "--reconnect=10ms", "--id=left", box.id, "sleep", 999)
    wait_until(lambda: len(listed(box)) == 3, "the commands")

    def feed():
        with echo.stdin:
            echo.stdin.write(data)

    # This input gets as far as the daemon's socket, and is lost there.
    def strand(text):
        daemon.process.send_signal(signal.SIGSTOP)
        os.write(owner.stdin.fileno(), text)
        wait_until(lambda: not any(fcntl.ioctl(owner.stdin, termios.FIONREAD, bytes(4))), "a read")

    with ThreadPoolExecutor(1) as pool:
        feeding, received = pool.submit(feed), b""
        try:
            for how in (signal.SIGKILL, signal.SIGTERM):
                received += echo.stdout.read(2 * MIB)
                if how == signal.SIGKILL:
                    strand(b"stranded")
                daemon.stop(how)
                assert hasty.wait(PATIENCE) == 125
                restart_ms = time.time() * 1000
                daemon.start(keep)
                received += echo.stdout.read(MIB // 2)
                for client in (echo, owner):
                    assert b"waiting up to" in client.stderr.readline()
                    assert client.stderr.readline() == b"hutch: attached again\n"
            received += echo.stdout.read()
            assert (echo.wait(PATIENCE), echo.stderr.read()) == (5, b"")
        finally:
            echo.kill()
        feeding.result()
    assert received == data

    box = box.through(daemon.connect())

    def owner_is_back():
        events = box.call("event.read", kinds=["exec.attached"])["events"]
        return any(e["details"]["process"] == "owned" and e["time_ms"] > restart_ms for e in events)

    wait_until(owner_is_back, "the owner's call to arrive")
    wait_until(lambda: listed(box)["owned"]["stdin_size"] == len(b"stranded"), "the input")
    assert owner.stdout.read(len(b"stranded")) == b"stranded"
    end = box.send("process.wait", process="owned")
    assert listed(box)["owned"]["running"]
    owner.kill()
    assert box.client.wait(end)["signal"] == 9
    assert b"process left" in hasty.stderr.read()
    assert listed(box)["left"]["running"]


def test_after_a_suspend_exec_says_how_to_go_on(daemon, box, start):
    client = start(daemon, "exec", "-i", box.id, "sh", "-c", "echo one; cat; exit 6")
    assert client.stdout.readline() == b"one\n"
    box.call("sandbox.suspend")
    assert client.wait(PATIENCE) == 125
    why, how = client.stderr.read().decode().splitlines()
    assert "suspended" in why
    rest = daemon.cli(*how.partition("here: hutch ")[2].split(), input=b"two", check=False)
    assert (rest.returncode, rest.stdout) == (6, b"two")


def test_a_forked_process_does_not_wait_for_its_parents_reader(box):
    script = f"echo ready; read go; head -c {MIB + MIB // 4} /dev/zero"
    params = {"process": "job", "stdin_stream": 1, "stdout_stream": 2}
    box.send("process.run", argv=["sh", "-c", script], **params)
    box.client.pump_until(lambda: box.client.received[2])
    (child,) = box.fork()
    before_us = child.call("process.get", process="job")["duration_us"]
    child.call("process.close_stdin", process="job")
    # Most of the time for which a reader's place is kept.
    assert child.call("process.wait", process="job")["duration_us"] - before_us < 8e6


@pytest.mark.thorough
def test_bash_feels_at_home(daemon, terminal):
    shell = terminal.run(daemon, "run", "-it", "--image", "debian", "--", "bash")
    terminal.expect(":/# ")
    terminal.type("echo $- $TERM $COLUMNS; cat\r")
    terminal.expect("himBHs xterm 100\r\n")
    terminal.type("one\r")
    terminal.expect("one\r\none\r\n")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.expect(":/# ")
    terminal.resize(40, 120)
    terminal.type("until [ $(stty size | tr -d ' ') = 40120 ]; do sleep 0.1; done; fg\r")
    terminal.expect("cat\r\n")
    terminal.type("two\r")
    terminal.expect("two\r\ntwo\r\n")
    terminal.type("\x03")
    terminal.expect(":/# ")
    terminal.type("exit $(($? - 100))\r")
    assert (shell.wait(PATIENCE), terminal.is_restored()) == (30, True)


def test_a_run_that_tells_its_pid_survives_and_is_fed_by_calls(box):
    client, script = box.client, "echo $$; until [ -e /go ]; do sleep 0.05; done; wc -c"
    options = {"keep_stdin": True, "survives": True, "pid_stream": 1, "stdout_stream": 2}
    run = box.send("process.run", argv=["sh", "-c", script], process="fed", **options)
    client.pump_until(lambda: client.received[2])
    assert client.received[1] + b"\n" == client.received[2]
    client.notify("rpc.cancel", id=run)
    assert client.wait_error(run).code == "cancelled"

    box.call("process.start", argv=["sleep", "999"])
    (found,) = box.call("process.list", pid=int(client.received[1]))["processes"]
    assert (found["process"], found["running"]) == ("fed", True)

    box.call("process.write", process="fed", data=b"small")
    large = box.send("process.write", process="fed", data=bytes(MIB))
    assert box.refused("process.write", process="fed", data=b"more").code == "busy"
    box.sh("touch /go")
    client.wait(large)
    box.call("process.close_stdin", process="fed")
    assert box.refused("process.write", process="fed", data=b"late").code == "invalid_argument"
    assert box.call("process.attach", process="fed")["stdout"].split()[1] == b"%d" % (MIB + 5)
