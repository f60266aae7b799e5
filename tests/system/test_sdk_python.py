"""The Python SDK's blocking API: commands, files and ports, in one shared sandbox."""

import hashlib
import io
import itertools
import os
import random
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.env import BUILD, PATIENCE, wait_until
from harness.rpc import WINDOW
from harness.sdk import hutch, program

NOISE = random.Random(1).randbytes(3 << 20)


@pytest.fixture(scope="module")
def box(shared_daemon):
    with hutch.Sandbox(socket=shared_daemon.socket, env={"FROM": "sandbox"}) as box:
        yield box


def running(box):
    return [process for process in box.processes() if process.running]


def test_a_string_is_for_the_shell_and_a_list_is_not(box):
    assert box.run("echo $FROM $((6 * 7)); echo oh >&2; exit 3").stdout == "sandbox 42\n"
    assert box.run(["echo", "$FROM; *"]).stdout == "$FROM; *\n"
    result = box.run("pwd; id -u; echo $FROM >&2", cwd="/tmp", user="7", env={"FROM": "call"})
    assert (result.stdout, result.stderr, result.ok) == ("/tmp\n7\n", "call\n", True)


def test_failures_are_typed(box):
    assert box.run("exit 3").exit_code == 3
    with pytest.raises(hutch.CommandFailed, match=r"exited with 3:\nno\\x1b\[2Jpe") as failed:
        box.run(r"printf 'no\033[2Jpe' >&2; exit 3", check=True)
    assert failed.value.result.stderr_bytes == b"no\x1b[2Jpe"
    killed = box.run("kill -9 $$")
    assert (killed.ending, killed.signal, killed.exit_code) == ("signaled", 9, 137)
    with pytest.raises(hutch.ProgramNotFound) as missing:
        box.run(["nonesuch"])
    assert (missing.value.code, missing.value.retryable) == ("program_not_found", False)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"command": []}, hutch.InvalidArgument),
        ({"command": "a\0b"}, hutch.InvalidArgument),
        ({"command": "true", "timeout": -1}, hutch.InvalidArgument),
        ({"command": "true", "env": {"A": 1}}, hutch.InvalidArgument),
        ({"command": ["x" * (4 << 20)]}, hutch.TooLarge),
        ({"command": ["x"] * 70_000}, hutch.TooLarge),
        ({"command": [object()]}, TypeError),
        ({"command": "cat", "stdin": [5]}, TypeError),
    ],
)
def test_bad_input_does_not_cost_the_sandbox(box, options, error):
    with pytest.raises(error):
        box.run(**options)
    assert not running(box)


def test_a_timeout_kills_all_and_keeps_the_output(box):
    with pytest.raises(TimeoutError) as late:
        box.run("setsid sleep 991 & sleep 991", timeout=0.3)
    assert late.value.result.ending is hutch.types.Ending.TIMED_OUT
    assert "sleep 991" not in box.run(["ps"]).stdout


def test_a_child_that_is_left_behind_does_not_hold_the_result(box):
    child = box.run("sleep 999 & echo $!").stdout
    assert box.run(f"kill {child}").ok


@pytest.mark.parametrize(
    "source", [bytes, io.BytesIO, lambda data: (data[:5], data[5:])], ids=["bytes", "file", "items"]
)
def test_input_and_output_beyond_every_buffer_are_whole(box, source):
    result = box.run(["cat"], stdin=source(NOISE))
    assert (result.stdout_bytes == NOISE, result.stdout_dropped) == (True, 0)


def test_a_command_may_leave_endless_input_unread(box):
    assert box.run("head -c 3", stdin=itertools.repeat("y" * 9999)).stdout == "yyy"


def test_a_result_keeps_the_newest_output_up_to_a_limit(box):
    result = box.run("head -c 500000 /dev/zero; echo end", max_output=6)
    assert (result.stdout_bytes, result.stdout_dropped) == (b"\0\0end\n", 499_998)


def test_a_character_that_is_split_comes_whole(box):
    with box.stream(r"printf 'a\342\202'; read x; printf '\254\342'", keep_stdin=True) as process:
        assert process.read() == hutch.Output("stdout", b"a\xe2\x82", "a")
        process.write("\n")
        assert [output.text for output in process] == ["€", "\ufffd"]


def test_lines(box):
    with box.stream(r"printf 'a\r\n\nb'; echo c >&2") as process:
        lines = [(line.stream, line.text) for line in process.lines()]
    assert [text for stream, text in lines if stream == "stdout"] == ["a", "", "b"]
    assert ("stderr", "c") in lines


def test_output_that_is_not_read_stalls_only_its_command(box):
    with box.stream(["yes"]) as process:
        wait_until(lambda: process.info().stdout_size >= 4 * WINDOW, "a full journal")
        assert box.run("echo alive").stdout == "alive\n"
        assert sum(len(piece.data) for piece in process._inbox.pieces) <= WINDOW
        while process.offsets[0] < 8 * WINDOW:
            assert process.read().dropped == 0
    assert not running(box)


def test_a_background_command_outlives_its_handle(box):
    with box.start("echo one; read x; echo $x", keep_stdin=True) as first:
        assert first.read().text == "one\n"
        with pytest.raises(hutch.Timeout):
            first.wait(timeout=0.05)
    with box.process(first.id, offsets=first.offsets, keep_stdin=True) as second:
        second.write("two\n")
        assert second.wait().stdout == "two\n"
    with pytest.raises(hutch.NotFound):
        box.process("nonesuch").read()


def test_a_gap_is_reported(box):
    process = box.start("head -c 3000000 /dev/zero")
    wait_until(lambda: not process.info().running, "its end")
    result = process.wait()
    assert result.stdout_dropped > 0
    assert result.stdout_dropped + len(result.stdout_bytes) == 3_000_000


def test_signals_and_closing_input(box):
    sleeper, reader = box.start(["sleep", "999"]), box.start(["cat"], keep_stdin=True)
    sleeper.signal(signal.SIGTERM)
    assert sleeper.wait().signal == signal.SIGTERM
    with pytest.raises(hutch.InvalidState, match="keep_stdin"):
        sleeper.write("x")
    reader.write(b"x")
    reader.close_stdin()
    assert reader.wait().stdout == "x"


def test_a_terminal(box):
    with box.stream("stty size; read x; stty size; exec sleep 999", terminal=(24, 80)) as shell:
        lines = (line.text for line in shell.lines())
        assert next(lines) == "24 80"
        shell.resize(50, 132)
        shell.write("\n")
        assert "50 132" in lines
        shell.write("\x03")
        assert shell.wait().signal == signal.SIGINT


def test_threads_share_a_connection(box):
    def echo(n):
        data = NOISE[n : n + 300_000]
        return box.run(["cat"], stdin=data).stdout_bytes == data and box.info().id == box.id

    with box.stream(["cat"], keep_stdin=True) as idle, ThreadPoolExecutor(7) as pool:
        waiting = pool.submit(idle.wait)
        assert all(pool.map(echo, range(12)))
        idle.write(NOISE)
        idle.close_stdin()
        assert waiting.result(PATIENCE).stdout_bytes == NOISE


def test_closing_a_client_wakes_its_threads(box):
    with ThreadPoolExecutor(3) as pool:
        with hutch.Sandbox.attach(box.id, socket=box.client.address) as other:
            runs = [pool.submit(other.run, ["sleep", "999"]) for _ in range(3)]
            wait_until(lambda: len(running(box)) == 3, "the commands")
        assert [type(run.exception(PATIENCE)) for run in runs] == [hutch.InvalidState] * 3
    wait_until(lambda: not running(box), "the commands to be killed")


def test_ctrl_c_kills_the_command_and_spares_the_connection(box):
    """Even in the middle of a read, where a flood of output often has it land."""
    source = f"""
import os, signal
box = hutch.Sandbox.attach({box.id!r})
connection = box.client._current
receive = connection.session.receive

def interrupted(data):
    del connection.session.receive
    signal.raise_signal(signal.SIGINT)
    receive(data)

for command in "sleep 999", "yes":
    if command == "yes":
        connection.session.receive = interrupted
    try:
        box.run(command)
    except KeyboardInterrupt:
        print(any(p.running for p in box.processes()), box.client._current is connection)
"""
    with program(source, box.client.address) as user:
        wait_until(lambda: running(box), "the command")
        user.send_signal(signal.SIGINT)
        assert user.communicate(timeout=PATIENCE)[0] == "False True\n" * 2


def test_a_forked_child_has_its_own_connection(box):
    source = f"""
import os
with hutch.Sandbox.attach({box.id!r}) as box:
    child = os.fork()
    assert all(box.run(f"echo {{child}}").stdout == f"{{child}}\\n" for _ in range(5))
    if child:
        print(os.waitpid(child, 0)[1], box.run("true").ok)
"""
    with program(source, box.client.address) as user:
        assert user.communicate(timeout=PATIENCE)[0] == "0 True\n"


def test_files(box):
    files = box.files
    assert files.write("/tmp/f/é", "grüß", mode=0).mode == 0
    files.write("/tmp/f/é", b"!", append=True)
    assert files.read_text("/tmp/f/é") == "grüß!"
    assert files.read("/tmp/f/é", offset=1, length=1) == b"r"
    files.rename("/tmp/f/é", b"/tmp/f/\xff")
    (entry,) = files.list("/tmp/f")
    assert files.chmod(f"/tmp/f/{entry.name}", 0o640).mode == 0o640
    assert files.mkdir("/tmp/f/a/b").type == "folder"
    with pytest.raises(hutch.PermissionDenied):
        files.write("/tmp/f/x", "", user="7")
    files.remove("/tmp/f", recursive=True)
    assert not files.exists("/tmp/f")
    with pytest.raises(hutch.NotFound):
        files.read("/tmp/f")


def test_a_large_file_streams(box):
    box.files.write("/tmp/large", io.BytesIO(NOISE))
    assert box.run("md5sum /tmp/large").stdout.startswith(hashlib.md5(NOISE).hexdigest())
    assert b"".join(box.files.stream("/tmp/large")) == NOISE
    for _ in box.files.stream("/tmp/large"):
        break
    assert box.files.read("/tmp/large", length=2) == NOISE[:2]
    assert not box.client._current.session._downloads
    with pytest.raises(hutch.TooLarge, match="max_bytes"):
        box.files.read("/tmp/large", max_bytes=1000)


def test_a_transfer_that_is_cut_off_leaves_the_old_file(box, tmp_path):
    def failing():
        yield NOISE[: 2 * WINDOW]
        raise OSError("the source broke")

    box.files.write("/tmp/cut/file", "old")
    with pytest.raises(OSError, match="the source broke"):
        box.files.write("/tmp/cut/file", failing())
    assert box.files.read("/tmp/cut/file") == b"old"

    (tmp_path / "file").write_text("mine")
    for remote, local in ("/tmp/cut/file", "file"), ("/tmp/cut", "folder"):
        with pytest.raises(hutch.TooLarge):
            box.files.download(remote, tmp_path / local, max_bytes=2)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "mine"}


def test_a_long_listing_is_paged(box):
    box.run("mkdir /tmp/many; cd /tmp/many; seq 1000 3100 | xargs touch", check=True)
    assert [e.name for e in box.files.list("/tmp/many")] == list(map(str, range(1000, 3101)))


def test_a_folder_goes_there_and_back(box, tmp_path):
    here, back = tmp_path / "here", tmp_path / "back"
    (here / "deep/empty").mkdir(parents=True)
    names = ["deep/" + "long" * 50, os.fsdecode(b"\xff"), "tool"]
    for name in names:
        (here / name).write_bytes(NOISE[: len(name) * 2001])
    (here / "tool").chmod(0o4750)
    os.utime(here / "tool", (1e9, 1e9))
    os.link(here / "tool", here / "twin")
    (here / "link").symlink_to("/etc")

    sent = box.files.upload(here, "/tmp/trip")
    box.run("mkfifo /tmp/trip/pipe", check=True)
    received = box.files.download("/tmp/trip", back)
    assert (received.entries, received.bytes, received.skipped) == (sent.entries, sent.bytes, 1)
    assert all((back / name).read_bytes() == (here / name).read_bytes() for name in names)
    assert (back / "deep/empty").is_dir()
    assert os.readlink(back / "link") == "/etc"
    assert (back / "twin").samefile(back / "tool")

    box.files.upload(here / "tool", "/tmp/one")
    box.files.download("/tmp/one", tmp_path / "one")
    for status in (back / "tool").stat(), (tmp_path / "one").stat():
        assert (status.st_mode & 0o7777, status.st_mtime) == (0o750, 1e9)


def test_a_watch(box):
    box.files.mkdir("/tmp/watched")
    with box.files.watch("/tmp/watched", recursive=True) as changes:
        with pytest.raises(hutch.Timeout):
            changes.read(timeout=0.01)
        box.files.mkdir("/tmp/watched/new")
        assert changes.read() == hutch.types.FileChange(event="created", path="new", folder=True)
        box.files.remove("/tmp/watched", recursive=True)
        assert [change.path for change in changes][-1] == "."
    with pytest.raises(hutch.NotFound):
        box.files.watch("/tmp/watched")


def test_ports(box):
    with pytest.raises(hutch.ConnectionRefused):
        box.connect(7)
    box.files.upload(BUILD / "test-port-server", "/tmp/server")
    box.run("/tmp/server 127.0.0.1 7", check=True)

    def echo(n):
        with box.connect(7) as port, port.makefile("rb") as reader:
            assert not port.get_inheritable()
            port.sendall(b"e%d" % n)
            port.shutdown(socket.SHUT_WR)
            return reader.read()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(echo, range(8))) == [b"%dbye" % n for n in range(8)]

    heard = []
    box.client.api.port_connect(sandbox=box.id, port=7, input="ehi", output=heard.append)
    assert b"".join(heard) == b"hibye"


def test_it_starts_no_thread(box, monkeypatch):
    monkeypatch.delattr(threading.Thread, "start")
    assert box.run("cat", stdin=io.StringIO("x")).stdout == "x"
