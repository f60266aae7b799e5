"""The Python SDK: the life of a sandbox, and of the daemon under it."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.env import PATIENCE, wait_until
from harness.sdk import hutch, program

KEEP = {"daemon.on_exit": "keep"}


@pytest.fixture
def client(daemon):
    with hutch.Client(daemon.socket) as client:
        yield client


def ids(client, **filters):
    return [sandbox.id for sandbox in client.sandboxes(**filters)]


def test_a_block_leaves_nothing(daemon, client, monkeypatch):
    monkeypatch.setenv("HUTCH_SOCKET", str(daemon.socket))
    descriptors = os.listdir("/proc/self/fd")
    with pytest.raises(ZeroDivisionError), hutch.Sandbox(allow=["api.example.com"]) as box:
        assert box.policy().allow == ["api.example.com"]
        raise ZeroDivisionError
    with pytest.raises(hutch.InvalidArgument, match="allow"):
        hutch.Sandbox(allow="api.example.com")
    assert not ids(client)
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
    with pytest.raises(hutch.InvalidState, match="closed"):
        box.run("true")


def test_a_program_that_is_killed_leaves_nothing(daemon, client):
    with program("with hutch.Sandbox() as box: print(); box.run('yes')", daemon.socket) as user:
        user.stdout.readline()
        assert ids(client)
        user.kill()
    wait_until(lambda: not ids(client), "the sandbox to go")


def test_a_create_that_is_interrupted_too_late_is_undone(client, monkeypatch):
    read = hutch._sync.call.Call.read

    def interrupted(call, **options):
        monkeypatch.undo()
        read(call, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(hutch._sync.call.Call, "read", interrupted)
    with pytest.raises(KeyboardInterrupt):
        hutch.Sandbox(client=client)
    assert not ids(client)


def test_detach_attach_sleep_and_settings(daemon, client):
    idle = hutch.types.Idle(pause_ms=3_600_000)
    box = hutch.Sandbox(name="kept", ephemeral=False, ttl=999, idle=idle, socket=daemon.socket)
    made = box.detach()
    with hutch.Sandbox.attach("kept", client=client) as box:
        assert (box.id, box.info().ttl_ms, box.info().idle) == (made, 999_000, idle)
        assert box.set_ttl(None).expires_ms is None
        assert box.pause(hold=True).state is hutch.types.State.PAUSED
        with pytest.raises(hutch.InvalidState):
            box.run("true")
        assert box.resume().state == box.stats().state == "running"
        assert box.logs().sandbox == made

        with box.stream("echo before; cat", keep_stdin=True) as process:
            assert process.read().text == "before\n"
            box.suspend()
            with pytest.raises(hutch.Suspended):
                process.read()
            assert box.info().state == "suspended"
            process.write("after\n")
            process.close_stdin()
            assert process.wait().stdout == "after\n"
    assert ids(client, state="running") == [made]
    box.destroy()
    with pytest.raises(hutch.SandboxNotFound):
        hutch.Sandbox.attach("kept", client=client)


def test_snapshots_and_forks(daemon, client):
    with hutch.Sandbox(socket=daemon.socket, allow=["a.example.com"]) as box:
        box.files.write("/state", "one")
        snapshot = box.snapshot("first")
        box.files.write("/state", "two")
        child = box.fork("child", allow=[])
        box.rollback(snapshot)
        assert box.files.read_text("/state") == "one"
        with pytest.raises(hutch.InvalidArgument, match="ephemeral"):
            box.detach()
    with child:
        assert (child.files.read_text("/state"), child.policy().allow) == ("two", [])
    assert [each.name for each in client.snapshots(kind="manual")] == ["first"]
    with hutch.Sandbox(snapshot=snapshot, client=client) as copy:
        assert copy.files.read_text("/state") == "one"
    client.delete_snapshot(snapshot)
    assert not ids(client)


def test_rules_secrets_and_events(client):
    start = client.event_cursor()
    client.set_secret("TOKEN", "sk-value", hosts=["api.example.com"], ttl=3600)
    with hutch.Sandbox(allow=["api.example.com"], secrets=["TOKEN"], client=client) as box:
        assert box.run("echo $TOKEN").stdout.strip() == box.grants().grants[0].placeholder
        assert box.set_grants([]).grants == []
        with pytest.warns(hutch.HutchWarning, match="never") as warned:
            box.set_policy(allow=["api.example.com"], deny=["*"])
        assert warned[0].filename == __file__
        followed = box.events(kinds=["policy"], after=start, follow=True)
        assert any(event.details.get("deny") == "*" for event in followed)
    client.delete_secret("TOKEN")
    wait_until(lambda: len(list(client.events(kinds=["secret"], after=start))) == 2, "the events")
    assert "busybox" in [image.name for image in client.images()]


def test_a_list_goes_on_past_its_first_page(client):
    names = [f"S{n:03}" for n in range(205)]
    for name in names:
        client.set_secret(name, "a long value", hosts=["example.com"], memory_only=True)
    assert client.api.secret_list().next
    assert [secret.name for secret in client.secrets()] == names
    for name in names:
        client.delete_secret(name)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_restart_loses_and_repeats_nothing(new_daemon, how):
    daemon = new_daemon().start(KEEP)
    whole = b"".join(b"%d\n" % n for n in range(400_000))
    with (
        hutch.Client(daemon.socket, reconnect=PATIENCE) as client,
        hutch.Sandbox(ephemeral=False, client=client) as box,
        hutch.Sandbox(socket=daemon.socket) as ephemeral,
        ThreadPoolExecutor(2) as pool,
    ):
        waiting = pool.submit(box.run, "mkfifo /go; echo before; cat /go")
        wait_until(lambda: box.files.exists("/go"), "the command")
        events = client.events(kinds=["sandbox.adopted"], follow=True)
        adopted = pool.submit(next, events)
        unread = box.stream(["sleep", "999"])
        unread.info()

        with box.stream(["cat"], stdin=whole) as process:
            received = bytearray()
            while len(received) < len(whole) // 4:
                received += process.read().data
            daemon.stop(how)
            daemon.start()
            received += process.wait().stdout_bytes
        assert received == whole

        box.run("echo after >/go")
        assert waiting.result(PATIENCE).stdout == "before\nafter\n"
        assert adopted.result(PATIENCE).sandbox == box.id
        unread.close()
        assert not unread.info().running
        with pytest.raises(hutch.Destroyed, match="ephemeral=False"):
            ephemeral.run("true")
    wait_until(lambda: not daemon.leaks(), "both sandboxes to go")


def test_what_happens_while_the_daemon_is_away(new_daemon):
    daemon = new_daemon().start(KEEP)
    with (
        hutch.Client(daemon.socket, reconnect=PATIENCE) as client,
        hutch.Sandbox(ephemeral=False, client=client) as box,
    ):
        box.run("echo first", id="job")
        sleeper = box.stream(["sleep", "999"])
        sleeper.info()
        daemon.process.send_signal(signal.SIGSTOP)
        unheard = box.stream("echo second", id="job")
        daemon.stop(signal.SIGKILL)
        with pytest.raises(hutch.Timeout):
            sleeper.read(timeout=0.1)
        client.reconnect = 0.01
        with pytest.raises(hutch.Unavailable):
            sleeper.read()

        client.reconnect = PATIENCE
        daemon.start()
        with pytest.raises(hutch.Unavailable, match="never started"):
            unheard.wait()
        sleeper.close()
        assert not sleeper.info().running

        box.suspend()
        client.api.daemon_drain()
        with pytest.raises(hutch.Draining):
            box.run("true")


def test_a_timeout_holds_while_another_thread_redials(new_daemon):
    daemon = new_daemon().start(KEEP)
    with (
        hutch.Client(daemon.socket, reconnect=PATIENCE) as client,
        hutch.Sandbox(ephemeral=False, client=client) as box,
        ThreadPoolExecutor() as threads,
    ):
        sleeper = box.stream(["sleep", "999"])
        sleeper.info()
        daemon.stop(signal.SIGKILL)
        with pytest.raises(hutch.Timeout):
            sleeper.read(timeout=0.1)
        patient = threads.submit(client.api.daemon_info)
        for _ in range(3):
            with pytest.raises(hutch.Timeout):
                sleeper.read(timeout=0.1)
        daemon.start()
        assert patient.result().protocol


def test_a_daemon_that_is_silent_or_stays_away(new_daemon):
    daemon = new_daemon().start()
    with hutch.Client(daemon.socket, reconnect=0.1) as client:
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            client.timeout = 0.05
            with pytest.raises(hutch.Timeout):
                client.api.ping()
        finally:
            client.timeout = None
            daemon.process.send_signal(signal.SIGCONT)
        assert client.api.daemon_info().protocol
        daemon.stop()
        with pytest.raises(hutch.Unavailable, match="is hutchd running") as gone:
            client.api.ping()
        assert gone.value.retryable
        daemon.start()
        client.api.ping()
