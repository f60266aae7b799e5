"""What agents do with E2B's Python SDK. The argument names a part. test_gateway_sdks.py runs it."""

import asyncio
import hashlib
import io
import os
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import e2b
from e2b import ALL_TRAFFIC, AsyncSandbox, FileType, PtySize, Sandbox, SandboxQuery

PATIENCE = float(os.environ["PATIENCE"])
PATIENT = {"request_timeout": PATIENCE}
DAY = 86400
BLOB = hashlib.shake_128(b"blob").digest(700_000)


def create(template=None, **options):
    return Sandbox.create(template, **{"timeout": DAY} | PATIENT | options)


def run(box, command, **options):
    return box.commands.run(command, **{"timeout": PATIENCE} | options)


@contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def fetch(url, data=None, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers), None) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def commands():
    with create(envs={"A": "1"}) as box:
        seen = []
        done = run(box, "echo $A$B $PWD; echo é >&2", envs={"B": "2"}, on_stdout=seen.append)
        assert (done.stdout, done.stderr, done.exit_code) == ("12 /root\n", "é\n", 0)
        assert ("".join(seen), done.error) == (done.stdout, None)
        assert run(box, "id -un; pwd", user="nobody", cwd="/tmp").stdout == "nobody\n/tmp\n"
        assert len(run(box, "yes | head -c 1500000").stdout) == 1_500_000
        with raises(e2b.CommandExitException, "code 3"):
            run(box, "exit 3")
        with raises(e2b.InvalidArgumentException, "/nowhere"):
            run(box, "true", cwd="/nowhere")
        with raises(e2b.TimeoutException):
            run(box, "sleep 999", timeout=0.3)
        until(lambda: not box.commands.list())

        cat = run(box, "cat", background=True, stdin=True)
        cat.send_stdin("one ")
        box.commands.stream_input(cat.pid, ["two ", b"x" * 400_000], timeout=PATIENCE)
        cat.close_stdin()
        assert cat.wait().stdout == "one two " + "x" * 400_000

        reader = run(box, "read word; echo got $word", background=True, stdin=True)
        reader.disconnect()
        (listed,) = box.commands.list()
        assert (listed.pid, listed.cmd, listed.args[:2]) == (reader.pid, "/bin/bash", ["-l", "-c"])
        again = box.commands.connect(reader.pid, timeout=PATIENCE)
        box.commands.send_stdin(reader.pid, "it\n")
        assert again.wait().stdout == "got it\n"

        sleeper = run(box, "sleep 999", background=True)
        assert sleeper.kill()
        with raises(e2b.CommandExitException, "code -1"):
            sleeper.wait()
        assert not sleeper.kill()
        with raises(e2b.NotFoundException):
            box.commands.connect(sleeper.pid)

        screen = []
        shell = box.pty.create(PtySize(24, 80), timeout=PATIENCE)
        box.pty.resize(shell.pid, PtySize(rows=31, cols=99))
        box.pty.send_stdin(shell.pid, b"stty size; echo $TERM; exit\n")
        shell.wait(on_pty=screen.append)
        assert b"31 99\r\nxterm-256color" in b"".join(screen)


def files():
    with create("busybox") as box:
        files = box.files
        written = files.write("notes/a.txt", "héllo")
        assert (written.name, written.path) == ("a.txt", "/root/notes/a.txt")
        assert files.read("~/notes/a.txt") == files.read("/root/x/../notes/./a.txt") == "héllo"
        for options in ({}, {"gzip": True}, {"use_octet_stream": True}):
            files.write("/blob", BLOB, **options)
            assert files.read("/blob", format="bytes") == BLOB
            files.write("/blob", b"", **options)
            assert files.read("/blob") == ""
        files.write("/blob", io.BytesIO(BLOB))
        assert b"".join(files.read("/blob", format="stream")) == BLOB
        names = ['/d/we"ird é.txt', "/d/sub/deep/b", "/d/z"]
        many = files.write_files([{"path": name, "data": name} for name in names])
        assert [each.path for each in many] == [files.read(name) for name in names] == names

        run(box, "ln -s z /d/link; ln -s gone /d/lost", shell=["sh", "-c"])
        top = ["/d/link", "/d/lost", "/d/sub", names[0], "/d/z"]
        assert [entry.path for entry in files.list("/d")] == top
        deep = [*top[:3], "/d/sub/deep", names[1], *top[3:]]
        assert [entry.path for entry in files.list("/d", depth=9)] == deep
        info = files.get_info("/d/z")
        assert (info.type, info.size, info.mode) == (FileType.FILE, 4, 0o644)
        assert (info.permissions, info.owner, info.group) == ("-rw-r--r--", "root", "root")
        assert abs(info.modified_time - datetime.now(UTC)) < timedelta(hours=1)
        link = files.get_info("/d/link")
        assert (link.type, link.symlink_target) == (FileType.SYMLINK, "z")

        assert files.make_dir("/e/f") and not files.make_dir("/e/f")
        assert files.rename("/d/z", "/g/h").path == "/g/h"
        assert files.exists("/g/h") and not files.exists("/d/z")
        files.remove("/d")
        files.remove("/d")
        for attempt in (files.read, files.list, files.get_info, files.watch_dir):
            with raises(e2b.FileNotFoundException):
                attempt("/d")
        with raises(e2b.InvalidArgumentException):
            files.make_dir("/g/h")
        with raises(e2b.SandboxException, "403"):
            files.write("/g/h", "mine", user="nobody")
        with raises(e2b.AuthenticationException, "ada"):
            files.exists("/g/h", user="ada")
        with raises(e2b.TemplateException):
            files.write("/g/h", "", metadata={"a": "b"})

        events, watch = [], files.watch_dir("/e", recursive=True)
        files.write("/e/f/new", "x")
        files.remove("/e/f/new")
        until(lambda: events.extend(watch.get_new_events()) or len(events) >= 3)
        seen = [(event.name, event.type.value) for event in events]
        assert seen == [("f/new", kind) for kind in ("create", "write", "remove")], seen
        watch.stop()

        assert fetch(box.upload_url("up"), b"by url")[0] == 200
        url = box.download_url("up", use_signature_expiration=DAY)
        assert fetch(url) == (200, b"by url")
        assert fetch(url.replace("path=up", "path=blob"))[0] == fetch(url, b"x")[0] == 401
        assert fetch(box.download_url("up", use_signature_expiration=-5))[0] == 401


def life():
    def ids(order=None, **query):
        pages = Sandbox.list(SandboxQuery(**query), limit=1, order=order)
        return [
            each.sandbox_id
            for _ in iter(lambda: pages.has_next, False)
            for each in pages.next_items()
        ]

    def lasts(box):
        return round((box.get_info().end_at - datetime.now(UTC)) / timedelta(days=1))

    metadata = {"who": "a&b=c %é"}
    first = create("busybox", metadata=metadata, idempotency_key="k")
    assert create("busybox", metadata=metadata, idempotency_key="k").sandbox_id == first.sandbox_id
    info = first.get_info()
    assert (info.template_id, info.metadata, info.state) == ("busybox", metadata, "running")
    assert (info.memory_mb, info.lifecycle["on_timeout"]) == (256, "kill")
    first.set_timeout(3 * DAY)
    Sandbox.connect(first.sandbox_id, timeout=DAY)
    assert lasts(first) == 3

    job = run(first, "sleep 9999", background=True, shell=["sh", "-c"], timeout=0)
    first.files.write("/dev/shm/mark", "in memory")
    (second,) = first.fork(timeout=DAY)
    assert second.files.read("/dev/shm/mark") == "in memory"
    both = [first.sandbox_id, second.sandbox_id]
    assert ids("asc") == ids("asc", metadata=metadata, template="busybox") == both == ids()[::-1]
    assert ids(metadata={"who": "a"}) == ids(template="debian") == []
    assert ids(started_after=second.get_info().started_at) == both[1:]

    assert first.pause() and not first.pause()
    with raises(e2b.TimeoutException, "paused"):
        job.wait()
    assert not first.is_running() and lasts(first) > 1000
    assert ids(state=[e2b.SandboxState.PAUSED]) == both[:1]
    with raises(e2b.TimeoutException):
        first.files.read("/dev/shm/mark")
    first = Sandbox.connect(first.sandbox_id, timeout=2 * DAY, **PATIENT)
    assert first.is_running() and lasts(first) == 2
    assert [each.pid for each in first.commands.list()] == [job.pid]

    saved = first.create_snapshot("saved")
    assert first.list_snapshots().next_items() == [saved] and saved.names == ["saved"]
    assert Sandbox.list_snapshots(name="saved").next_items() == [saved]
    assert second.list_snapshots().next_items() == []
    assert first.kill() and not first.kill() and not first.is_running()
    with raises(e2b.SandboxNotFoundException):
        first.get_info()
    second.set_timeout(0)
    until(lambda: not second.is_running())

    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    with create(saved.snapshot_id, lifecycle=lifecycle) as third:
        assert third.pause()
        assert third.files.read("/dev/shm/mark") == "in memory"
    with create("saved", lifecycle={"on_timeout": "pause"}, timeout=1) as fourth:
        until(lambda: fourth.get_info().state == "paused")
        assert not fourth.is_running()
    assert Sandbox.delete_snapshot(saved.snapshot_id) and not Sandbox.delete_snapshot("saved")


def network():
    def reached(box):
        script = "for h in allowed other; do curl -sSf http://$h.example.com/; done; true"
        return [line.split(".")[0] for line in run(box, script).stdout.split()]

    with create() as box:
        assert reached(box) == ["allowed", "other"]
        box.update_network({"deny_out": ["203.0.113.0/24"]})
        assert reached(box) == ["allowed"]
        only = {"allow_out": ["other.example.com"], "deny_out": [ALL_TRAFFIC]}
        box.update_network(only)
        assert reached(box) == ["other"]
        with raises(e2b.SandboxException, "not a rule!"):
            box.update_network(only | {"allow_out": ["not a rule!"]})
        assert box.get_info().network == only | {"allow_public_traffic": True}
    with create(allow_internet_access=False) as box:
        assert reached(box) == []


def refusals():
    with create("busybox") as box:
        with raises(e2b.AuthenticationException):
            Sandbox.create(api_key="e2b_" + "0" * 40)
        stranger = {"api_key": os.environ["OTHER_KEY"]}
        assert Sandbox.list(**stranger).next_items() == []
        assert not Sandbox.kill(box.sandbox_id, **stranger)
        for attempt in (Sandbox.connect, Sandbox.get_info, Sandbox.pause, Sandbox.fork):
            with raises(e2b.SandboxNotFoundException):
                attempt(box.sandbox_id, **stranger)

        transform = {"a.example.com": [{"transform": {"headers": {"A": "b"}}}]}
        for words, attempt in {
            "no image or snapshot 'nope'": lambda: create("nope"),
            "'rules'": lambda: create(network={"rules": transform}),
            "'egressProxy'": lambda: box.update_network({"egress_proxy": {"address": "a:1"}}),
            "closes nothing": lambda: create(network={"allow_out": ["example.com"]}),
            "'volumeMounts'": lambda: create(volume_mounts={"/v": "v"}),
            "'mcp'": lambda: create(mcp={"duckduckgo": {}}),
            "'memory'": lambda: box.pause(mode="filesystem"),
            "/metrics": box.get_metrics,
            "/paused-retention": lambda: box.set_paused_retention(DAY),
        }.items():
            with raises(e2b.SandboxException, words):
                attempt()
        assert box.is_running() and len(Sandbox.list().next_items()) == 1


async def concurrently():
    async with await AsyncSandbox.create("busybox", timeout=DAY, **PATIENT) as box:
        events = asyncio.Queue()
        watch = await box.files.watch_dir("/tmp", events.put_nowait, timeout=PATIENCE)
        options = {"shell": ["sh", "-c"], "timeout": PATIENCE}
        runs = (box.commands.run(f"echo {i}; mkdir /tmp/{i}", **options) for i in range(10))
        assert [int(done.stdout) for done in await asyncio.gather(*runs)] == [*range(10)]
        assert sorted([int((await events.get()).name) for _ in range(10)]) == [*range(10)]
        await watch.stop()


for part in sys.argv[1:]:
    if awaited := globals()[part]():
        asyncio.run(awaited)
print("passed")
