"""The limits on a tenant, the host and a sandbox. See docs/limits.md."""

import resource
import select
import socket
from contextlib import ExitStack, suppress

import msgpack
import pytest

from harness.env import PATIENCE, wait_until
from harness.guest import read_to_end
from harness.limits import KIB, MIB
from harness.operations import listening, loopback_place
from harness.ports import Taker, serve
from harness.tenants import act_for

HOUR_MS = 3_600_000


@pytest.fixture
def full(new_daemon):
    """A suspended sandbox, on a host that has no room for it or for another."""
    client = new_daemon().start({"capacity.sandboxes": 1}).connect()
    box = client.create()
    box.call("sandbox.suspend")
    client.create()
    return box


def check_waiting(client):
    """All that it has sent has been taken on."""
    assert client.call("ping") == {}
    assert not client.replies


@pytest.mark.memory_cap(512)
def test_buffers(new_daemon, limit):
    """They are counted in whole units of 64 KiB."""
    daemon = new_daemon().start()
    frame = msgpack.packb([0, 1, "ping", [{"x": bytes(3 * MIB)}]])

    def hoard(size):
        client = act_for(daemon, "a")
        with suppress(ConnectionError):
            client.socket.sendall(frame[:size])
        wait_until(lambda: client.unsent() == 0, "the daemon to take it")
        return client.socket

    def closed():
        return select.select(hoarders, [], [], 0)[0]

    hoarders = [hoard(3 * MIB), hoard(MIB), *(hoard(2 * MIB) for _ in range(limit // MIB // 2 - 2))]
    check_waiting(daemon.connect())
    assert not closed()
    hoard(64 * KIB)
    assert wait_until(closed, "one to go") == hoarders[:1]


def test_surveys(client, limit):
    def errors():
        ids = range(limit // 2 + 1)
        client.socket.sendall(b"".join(msgpack.packb([0, n, "space.usage", []]) for n in ids))
        client.pump_until(lambda: len(client.replies) == len(ids))
        return {n: error["code"] for n in ids if (error := client.replies.pop(n)[0])}

    assert wait_until(errors, "them all to be under way at once") == {limit // 2: "busy"}


def test_queries(daemon, limit):
    clients = [act_for(daemon, "a") for _ in range(4)]
    for client in clients:
        for _ in range(limit // len(clients)):
            client.send("event.read", after=1 << 60, wait_ms=HOUR_MS)
        check_waiting(client)
    assert client.refused("image.list").code == "busy"
    assert act_for(daemon, "b").call("image.list")["images"]


def test_port_descriptors(daemon, client, limit):
    """They go to five guests, so that no guest's own limit is what binds."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    first = client.create()
    serve(first, "127.0.0.1 7000")
    first.sh("kill -STOP $(pidof serve)")  # its backlog is enough, and forks nothing
    boxes = [first, *first.fork(count=4)]
    with Taker(daemon.socket) as taker, ExitStack() as stack:
        for n in range(limit // 2):
            stack.enter_context(taker.open(boxes[n % len(boxes)], 7000))
        error = taker.refused("port.open", sandbox=first.id, port=7000)
        assert (error.code, "one connection" in error.message) == ("busy", True)


def test_calls_that_wait_for_a_sandbox(full, limit):
    for _ in range(limit // 2 // MIB):
        full.send("file.write", path="/f", data=bytes(MIB - 100))
    check_waiting(full.client)
    assert full.refused("file.write", path="/f", data=bytes(4 * KIB)).code == "busy"


def environment(size, overhead=0):
    """Its names and values, with `overhead` for each of them, come to `size`."""
    each, rest = divmod(size, 10)
    return {f"V{n}": "x" * (each - 2 - overhead + (n < rest)) for n in range(10)}


@pytest.mark.memory_cap(192)
def test_creates_under_way(full, limit):
    env = environment((2 * MIB - 16 * KIB) // 2)
    for _ in range(limit // (2 * MIB)):
        full.client.send("sandbox.create", env=env, wait_ms=HOUR_MS)
    check_waiting(full.client)
    assert full.client.refused("sandbox.create", wait_ms=HOUR_MS).code == "busy"


def test_operations_waiting(full, limit):
    full.send("sandbox.resume", wait_ms=HOUR_MS)
    for _ in range(limit - 1):
        full.send("sandbox.suspend")
    check_waiting(full.client)
    assert full.refused("sandbox.suspend").code == "busy"


def test_pools(full, limit):
    for n in range(limit):
        full.client.call("pool.set", size=1, disk_mib=100 + n)
    assert full.client.refused("pool.set", size=1, disk_mib=99).code == "too_large"
    for n in range(limit):
        full.client.call("pool.set", size=0, disk_mib=100 + n)


def test_configuration_file(new_daemon, tmp_path, limit):
    def start(size, how):
        (tmp_path / "conf").write_text(("#" * 63 + "\n") * (size // 64) + "\n" * (size % 64))
        return how(flags=[f"--config={tmp_path}/conf"])

    daemon = new_daemon()
    assert f"{tmp_path}/conf" in start(limit + 1, daemon.refuses_to_start)
    start(limit, daemon.start)


def test_listener_connections(new_daemon, limit):
    place = loopback_place()
    new_daemon().start(listening(place))

    def first_is_served_among(count):
        with ExitStack() as stack:
            peers = [socket.create_connection(place, PATIENCE) for _ in range(count)]
            answers = []
            for peer in map(stack.enter_context, peers[::-1]):
                with suppress(ConnectionError):
                    peer.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                answers.append(read_to_end(peer))
            assert all(answers[:-1])
            return bool(answers[-1])

    assert first_is_served_among(limit)
    wait_until(lambda: not first_is_served_among(limit + 1), "the oldest to be closed")


def test_event_detail(box, limit):
    lines = ["true ".ljust(size, "x") for size in (limit, limit + 1)]
    for line in lines:
        box.run(*line.split())
    events = wait_until(lambda: len(found := box.events("exec.started")) == 2 and found, "both")
    assert [event["details"]["argv"] for event in events] == [lines[0], lines[0] + "\\..."]


def test_environment(client, limit):
    limit -= sum(len(k) + len(v) + 2 for k, v in client.call("image.get")["config"]["env"].items())
    assert client.refused("sandbox.create", env=environment(limit + 1, 2)).code == "too_large"
    env = environment(limit, 2)
    assert client.create(env=env).sh("echo ${#V9}") == f"{len(env['V9'])}\n"


def test_calls_in_a_guest(box, limit):
    box.call("process.start", argv=["sleep", "999"], process="p")
    for _ in range(limit - 1):
        box.send("process.wait", process="p")
    assert box.sh("echo on") == "on\n"
    box.send("process.wait", process="p")
    assert box.refused("file.stat", path="/").code == "busy"
    assert not box.client.replies


@pytest.mark.memory_cap(192)
def test_calls_that_a_guest_has_not_read(daemon, box, limit):
    with daemon.stopped(daemon.vmm_pid(box)):
        for _ in range(limit // MIB):
            box.send("file.write", path="/f", data=bytes(MIB))
        check_waiting(box.client)
        box.send("file.write", path="/f", data=bytes(MIB))  # some is already on the link
        assert box.refused("file.stat", path="/").code == "busy"
        box.destroy()


def test_console(box, limit):
    def write(size):
        logs = box.call("sandbox.logs")
        total = len(logs["console"]) + logs["console_dropped"] + size
        box.sh(f"head -c {size} /dev/zero >/dev/console")

        def arrived():
            logs = box.call("sandbox.logs")
            return len(logs["console"]) + logs["console_dropped"] >= total and logs

        logs = wait_until(arrived, "the output")
        assert len(logs["console"]) == min(total, limit)
        return total, logs["console_dropped"]

    before, _ = write(1)
    assert write(limit - before) == (limit, 0)
    assert write(1) == (limit + 1, 1)
