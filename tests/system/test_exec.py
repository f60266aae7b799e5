"""Running commands."""

import hashlib
import random

import pytest

from harness.env import wait_until

MIB = 1 << 20


def running(box, command):
    """How many processes in the guest have exactly this command line."""
    return box.sh("ps -o args").splitlines().count(command)


def test_output_streams_stay_apart_and_the_status_is_the_programs(box):
    outcome = box.run("sh", "-c", "echo out; echo err >&2; exit 3")
    assert (outcome["stdout"], outcome["stderr"]) == (b"out\n", b"err\n")
    assert (outcome["ending"], outcome["exit_code"]) == ("exited", 3)


def test_arguments_are_bytes_that_no_shell_sees(box):
    arguments = ["a b", "", "$HOME;*", "zoë", b"\xff\xfe"]
    assert (
        box.run("printf", "[%s]", *arguments)["stdout"] == b"[a b][][$HOME;*][zo\xc3\xab][\xff\xfe]"
    )


def test_env_is_the_images_then_the_sandboxs_then_the_commands(client):
    box = client.create(env={"A": "sandbox", "B": "sandbox"})
    assert box.sh('echo "$A $B $HOME"', env={"B": "command"}) == "sandbox command /root\n"
    assert "/bin" in box.sh("echo $PATH")
    assert client.create(env={"PATH": "/bin"}).sh("echo $PATH") == "/bin\n"


def test_cwd_and_user(box):
    assert box.sh("pwd; id -un", cwd="/tmp", user="nobody") == "/tmp\nnobody\n"
    assert box.sh("id -u; id -g; echo fine >/dev/stdout", user="1234:99") == "1234\n99\nfine\n"
    assert box.run("touch", "/etc/x", user="nobody")["exit_code"] == 1


@pytest.mark.parametrize(
    ("params", "code", "named"),
    [
        ({"argv": ["no-such-program"]}, "program_not_found", "no-such-program"),
        ({"argv": ["/etc/passwd"]}, "program_not_runnable", "/etc/passwd"),
        ({"argv": ["true"], "cwd": "/nowhere"}, "not_found", "/nowhere"),
        ({"argv": ["true"], "user": "stranger"}, "not_found", "stranger"),
    ],
)
def test_a_command_that_cannot_start_says_why(box, params, code, named):
    error = box.refused("process.run", **params)
    assert error.code == code
    assert named in error.message
    assert box.sh("echo on") == "on\n"


def test_stdin_is_empty_unless_given(box):
    assert box.run("cat")["stdout"] == b""
    assert box.run("cat", stdin=b"\0given")["stdout"] == b"\0given"


def test_many_commands_run_at_once_and_end_in_any_order(box):
    box.sh("mkfifo /tmp/gate")
    first = box.send("process.run", argv=["cat", "/tmp/gate"])
    others = [box.send("process.run", argv=["echo", str(n)]) for n in range(40)]
    assert [box.client.wait(r)["stdout"] for r in others] == [b"%d\n" % n for n in range(40)]
    assert first not in box.client.replies
    box.sh("echo last >/tmp/gate")
    assert box.client.wait(first)["stdout"] == b"last\n"


def test_binary_and_multibyte_output_is_unchanged(box):
    data = random.Random(1).randbytes(3 * MIB) + "é€😀".encode() * 200_000
    request = box.send(
        "process.run", argv=["tee", "/dev/stderr"], stdin_stream=1, stdout_stream=2, stderr_stream=3
    )
    box.client.upload(1, data, request)
    assert box.client.wait(request)["exit_code"] == 0
    assert box.client.received[2] == data
    assert box.client.received[3] == data


def test_50_mb_of_stdin_reach_a_slow_reader(box):
    data = random.Random(2).randbytes(50_000_000)
    script = (
        "{ for i in 1 2 3 4; do sleep 0.3; dd bs=4096 count=1 2>/dev/null; done; cat; } | md5sum"
    )
    request = box.send("process.run", argv=["sh", "-c", script], stdin_stream=1)
    box.client.upload(1, data, request)
    assert box.client.wait(request)["stdout"].split()[0].decode() == hashlib.md5(data).hexdigest()


def test_a_program_that_ignores_its_stdin_does_not_wedge_the_upload(box):
    request = box.send("process.run", argv=["head", "-c", "3"], stdin_stream=1)
    box.client.upload(1, b"x" * (8 * MIB), request)
    assert box.client.wait(request)["stdout"] == b"xxx"


def test_a_background_child_outlives_its_shell(box):
    assert box.sh("sleep 999 & echo hi") == "hi\n"
    wait_until(lambda: running(box, "sleep 999") == 1, "the child")


def test_a_background_child_may_go_on_writing(box):
    box.sh("mkfifo /tmp/go; (cat /tmp/go; seq 100000; touch /tmp/done) &")
    box.sh("echo >/tmp/go")
    wait_until(lambda: box.run("test", "-e", "/tmp/done")["exit_code"] == 0, "the child to finish")


def test_a_timeout_keeps_the_output_and_leaves_no_descendant(box):
    script = "setsid sleep 999 & until pidof sleep >/dev/null; do :; done; echo so far; sleep 999"
    for timeout_ms in (2000, 20_000, 60_000):  # longer only if the host is too slow to get started
        outcome = box.run("sh", "-c", script, timeout_ms=timeout_ms)
        if outcome["stdout"]:
            break
    assert (outcome["ending"], outcome["stdout"]) == ("timed_out", b"so far\n")
    assert outcome["duration_us"] >= timeout_ms * 1000
    wait_until(lambda: running(box, "sleep 999") == 0, "the descendants to go")


def test_a_signal_is_reported(box):
    outcome = box.run("sh", "-c", "kill -9 $$")
    assert (outcome["ending"], outcome["signal"], outcome["exit_code"]) == ("signaled", 9, 137)


def test_a_signal_can_be_sent(box):
    request = box.send("process.run", argv=["sleep", "999"], process="nap")
    wait_until(lambda: running(box, "sleep 999"), "the process")
    assert box.refused("process.start", argv=["true"], process="nap").code == "already_exists"
    box.call("process.signal", process="nap", signal=15)
    assert box.client.wait(request)["signal"] == 15


def test_cancelling_kills_every_descendant(box):
    request = box.send("process.run", argv=["sh", "-c", "setsid sleep 999 & sleep 999"])
    wait_until(lambda: running(box, "sleep 999") == 2, "both processes")
    box.client.notify("rpc.cancel", id=request)
    assert box.client.wait_error(request).code == "cancelled"
    wait_until(lambda: running(box, "sleep 999") == 0, "both to go")


def test_orphans_are_reaped(box):
    box.sh("for i in 1 2 3 4 5 6 7 8; do (sleep 0.1 &); done")
    wait_until(lambda: "sleep" not in box.sh("ps -o comm"), "the orphans to be reaped")


def test_output_beyond_the_journal_drops_the_oldest_and_says_so(box):
    whole = b"".join(b"%d\n" % n for n in range(1, 300_001))
    outcome = box.run("seq", "300000")
    assert outcome["stdout_dropped"] > 0
    assert outcome["stdout"] == whole[outcome["stdout_dropped"] :]


def test_attaching_starts_at_an_offset_and_shows_a_gap(box):
    small = box.call("process.start", argv=["printf", "0123456789"])["process"]
    box.call("process.attach", process=small, stdout_stream=1, stdout_offset=4)
    assert (box.client.first_offset[1], box.client.received[1]) == (4, b"456789")

    whole = b"".join(b"%d\n" % n for n in range(1, 300_001))
    large = box.call("process.start", argv=["seq", "300000"])["process"]
    box.call("process.attach", process=large)
    outcome = box.call("process.attach", process=large, stdout_stream=2)
    assert outcome["stdout_dropped"] == box.client.first_offset[2] > 0
    assert box.client.received[2] == whole[box.client.first_offset[2] :]


def test_the_guest_has_what_a_container_has(box):
    box.sh("test -k /tmp && test -k /dev/shm && test -e /dev/pts/ptmx && test -d /run")
    assert box.sh("hostname") == f"{box.id}\n"
    assert "1 packets received" in box.sh("ping -c 1 localhost")
    assert int(box.sh("ulimit -n")) >= 65536


def test_a_cancel_tells_the_truth_about_what_it_stopped(box):
    for n in range(10):
        write = box.send("file.write", path=f"/f{n}", data=b"x")
        box.client.notify("rpc.cancel", id=write)
        box.client.pump_until(lambda: write in box.client.replies)  # noqa: B023
        written = box.client.replies[write][0] is None
        assert (box.run("test", "-e", f"/f{n}")["exit_code"] == 0) == written

        run = box.send("process.run", argv=["sleep", "999"], process="same")
        box.client.notify("rpc.cancel", id=run)
        assert box.client.wait_error(run).code == "cancelled"


def test_a_cgroup_is_handed_on_without_its_counts_and_only_when_empty(box):
    cgroup = "cat /proc/self/cgroup"
    # The first leaves too much in the cache.
    for _ in range(10):
        slow = box.run("sh", "-c", f"dd if=/dev/zero of=/dev/null bs=2M count=30; {cgroup}")
        quick = box.run("sh", "-c", cgroup)
        if quick["stdout"] == slow["stdout"]:
            break
    else:
        assert [int(part) for part in box.sh("uname -r").split(".")[:2]] < [6, 12]
    assert quick["cpu_us"] < 2 * quick["duration_us"]
    assert quick["peak_memory_bytes"] < 2 << 20 < slow["peak_memory_bytes"]
    assert box.sh(f"sleep 999 & {cgroup}") != box.sh(cgroup)
