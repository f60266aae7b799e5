"""The limits in a guest, and on a tree of files. See docs/limits.md."""

import pytest

from harness.images import entry, tar, with_headers_of
from harness.limits import KIB, MIB

SLEEP = ["sleep", "999"]


def commands_limit(box, name):
    return int(box.sh(f"cat /sys/fs/cgroup/commands/{name}"))


@pytest.fixture
def budget(box):
    """The journals', worked back from what is left for commands."""
    return (commands_limit(box, "memory.max") + 8 * MIB) // 15


def upload(box, archive):
    """Returns the error's code, if there is one."""
    stream = box.client.last_id + 1
    request = box.send("file.upload", stream=stream, path="/tmp")
    box.client.upload(stream, archive, request)
    box.client.pump_until(lambda: request in box.client.replies)
    return (box.client.replies.pop(request)[0] or {}).get("code")


def watch(box, **params):
    """Returns the error's code, or None once the watch is in place."""
    client, stream = box.client, box.client.last_id + 1
    request = box.send("file.watch", stream=stream, **params)
    client.pump_until(lambda: client.received[stream] or request in client.replies)
    return client.wait_error(request).code if request in client.replies else None


def test_running_commands(box, limit):
    for request in [box.send("process.start", argv=SLEEP) for _ in range(limit)]:
        started = box.client.wait(request)
    assert box.refused("process.run", argv=["true"]).code == "busy"
    box.call("process.kill", process=started["process"])
    box.sh("true")


def test_ended_commands(box, limit):
    def run(n):
        box.call("process.start", argv=["true"], process=f"started{n}")
        box.call("process.wait", process=f"started{n}")
        box.run("true", process=f"run{n}")

    for n in range(limit):
        run(n)
    for name in ("started0", "run0"):
        assert box.call("process.attach", process=name)["exit_code"] == 0
    run(limit)
    for kind in ("started", "run"):
        assert box.refused("process.attach", process=f"{kind}0").code == "not_found"
        assert box.call("process.attach", process=f"{kind}1")["exit_code"] == 0


def test_one_journal(box, limit):
    for size in (limit, limit + 1):
        outcome = box.run("head", "-c", str(size), "/dev/zero")
        assert (len(outcome["stdout"]), outcome["stdout_dropped"]) == (limit, size - limit)


def test_all_journals(box, budget):
    def kept_of(count):
        for n in range(len(box.call("process.list")["processes"]), count):
            argv = ["dd", "if=/dev/zero", "bs=1M", "count=1", "status=none"]
            box.call("process.start", argv=argv, process=f"p{n}")
            box.call("process.wait", process=f"p{n}")
        return sum(len(box.call("process.attach", process=f"p{n}")["stdout"]) for n in range(count))

    fit = budget // MIB
    assert kept_of(fit - 1) == (fit - 1) * MIB
    assert budget // 2 < kept_of(fit + 1) <= budget


def test_unread_input(box, budget):
    pipe = 64 * KIB
    for _ in range(8):
        box.call("process.start", argv=SLEEP, stdin=bytes(budget // 8 - pipe))
    assert box.refused("process.start", argv=SLEEP, stdin=bytes(17 * pipe)).code == "busy"
    box.sh("true")


def test_memory_of_commands(box):
    most = commands_limit(box, "memory.max")
    assert 128 * MIB < most < 256 * MIB
    for size, ending in ((most - 4 * MIB, "exited"), (most + MIB, "out_of_memory")):
        outcome = box.run("dd", "if=/dev/zero", "of=/dev/null", f"bs={size}", "count=1")
        assert outcome["ending"] == ending


def test_processes_of_a_command(box):
    most = commands_limit(box, "memory.max") // (192 * KIB) * 3 // 4
    # Each child waits to open a pipe. The shell counts too, and ends when it cannot fork.
    script = "mkfifo /tmp/p; n=1; while :; do : </tmp/p & echo $((n += 1)); done"
    outcome = box.run("sh", "-c", script, no_orphans=True)
    assert b"fork" in outcome["stderr"]
    assert int(outcome["stdout"].split()[-1]) == most


def test_user_table(box, limit):
    def write(size):
        box.call("file.write", path="/etc/passwd", data=b"u:x:7:7::/:/bin/sh\n".ljust(size, b"#"))

    write(limit)
    assert box.sh("id -u", user="u") == "7\n"
    write(limit + 1)
    assert "'u'" in box.refused("process.run", argv=["true"], user="u").message


def test_read_without_a_stream(box, limit):
    box.sh(f"truncate -s {limit} /under; truncate -s {limit + 1} /over")
    assert box.call("file.read", path="/under")["data"] == bytes(limit)
    assert box.refused("file.read", path="/over").code == "too_large"


def test_work_on_folders(box, limit):
    assert [watch(box, path="/tmp") for _ in range(limit + 1)] == [None] * limit + ["busy"]


def test_folders_watched(box):
    box.sh("mkdir -p /under/1/2 /over/1/2/3; echo 3 >/proc/sys/fs/inotify/max_user_watches")
    assert watch(box, path="/over", recursive=True) == "too_large"
    assert watch(box, path="/under", recursive=True) is None


def test_depth_of_a_tree(box, limit):
    box.sh(f"mkdir -p {'/d' * (limit + 1)}")
    assert box.call("file.download", path="/d/d", stream=1000)["entries"] == limit
    assert box.refused("file.download", path="/d", stream=1001).code == "too_large"
    assert watch(box, path="/d/d", recursive=True) is None
    assert watch(box, path="/d", recursive=True) == "too_large"


def test_path_in_an_archive(box, limit):
    path = ("d" * 199 + "/") * (limit // 200)
    assert upload(box, tar(entry(path.ljust(limit, "f")))) is None
    assert upload(box, tar(entry(path.ljust(limit + 1, "f")))) == "invalid_argument"


def test_headers_in_an_upload(box, limit):
    assert upload(box, with_headers_of(limit)) is None
    assert upload(box, with_headers_of(limit + 512)) == "invalid_argument"
