"""One greedy or stuck client cannot starve the rest. These look at order, and never at time."""

import signal
import socket
from contextlib import suppress

import msgpack

from harness import images
from harness.env import wait_until
from harness.tenants import act_for, connect_as

MIB = 1 << 20
USERS = 61001


def is_served(client):
    try:
        return client.call("ping") == {}
    except ConnectionError:
        return False


def test_a_tenant_cannot_take_every_connection_and_an_operator_always_gets_in(new_daemon):
    daemon = new_daemon().start({"daemon.clients": 3, "roles.user": USERS})
    served = [[is_served(connect_as(daemon, uid, USERS)) for _ in range(4)] for uid in (1, 2, 3)]
    assert served == [[True] * 3 + [False], [True] * 3 + [False], [False] * 4]
    operator = daemon.connect()
    assert operator.refused("connection.assume", tenant="uid-1").code == "busy"
    assert operator.call("daemon.info")["role"] == "operator"


def test_stuck_imports_leave_room_for_another_connection_and_another_tenant(new_daemon):
    daemon = new_daemon().start()
    archive = images.tar(images.entry("file", b"x"))

    def stall(client):
        requests = [images.send(client, archive[:100], "stuck", end=False) for _ in range(3)]
        error = client.wait_error(requests[-1])
        assert error.code == "busy"
        assert not client.replies
        return error.message

    assert "one connection may have only 2 imports" in stall(act_for(daemon, "a"))
    stall(act_for(daemon, "a"))
    third = act_for(daemon, "a")
    assert (
        "one tenant may have only 4" in third.wait_error(images.send(third, archive, "x")).message
    )
    other = act_for(daemon, "b")
    assert other.wait(images.send(other, archive, "x"))["name"] == "x"


def test_a_flood_of_creates_does_not_keep_another_client_at_the_back(new_daemon):
    daemon = new_daemon().start({"capacity.sandboxes": 1})
    greedy, polite, operator = daemon.connect(), daemon.connect(), daemon.connect()
    holder = operator.create()
    for _ in range(200):
        greedy.send("sandbox.create", wait_ms=3600000, ephemeral=True)
    wait_until(lambda: operator.call("capacity")["waiting"] == 200, "the flood")
    polite.send("sandbox.create", wait_ms=3600000, ephemeral=True, name="polite")
    wait_until(lambda: operator.call("capacity")["waiting"] == 201, "the latecomer")

    running = holder.info
    while running.get("name") != "polite":
        operator.call("sandbox.destroy", sandbox=running["id"])
        (running,) = wait_until(lambda: operator.sandboxes(state="running"), "the next")
        assert operator.call("capacity")["waiting"] > 150
    greedy.close()
    polite.close()
    wait_until(lambda: not operator.sandboxes(), "the flood to go")


def test_a_client_with_much_to_ask_takes_turns_with_the_others(daemon):
    """The daemon finds both clients' requests waiting. Its events show the order of serving."""
    greedy, polite = daemon.connect(), daemon.connect()
    assert greedy.call("ping") == polite.call("ping")
    after = polite.call("event.read", after=1 << 60)["next"]

    def mark(client, name):
        client.send("secret.set", name=name, value=name * 4, binding={"rules": ["example.com"]})

    greedy.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)  # for nobody is reading
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        mark(greedy, "first")
        greedy.socket.sendall(msgpack.packb([0, 0, "ping", []]) * 6000)
        mark(greedy, "last")
        mark(polite, "polite")
        mark(polite, "polite")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    greedy.wait(greedy.last_id)
    polite.wait(polite.last_id)
    events = polite.call("event.read", after=after, kinds=["secret.set"])["events"]
    assert events[-1]["details"]["secret"] == "last"
    for name in ("first", "last", "polite"):
        polite.call("secret.delete", name=name)


def test_half_sent_frames_cannot_fill_the_daemon(new_daemon):
    daemon = new_daemon().start()
    start = msgpack.packb([0, 1, "ping", [{"padding": bytes(4 * MIB - 100)}]])[:-1]
    bystander, neighbour = act_for(daemon, "a"), act_for(daemon, "b")
    neighbour.socket.sendall(start)
    hoarders = [act_for(daemon, "a") for _ in range(80)]
    for hoarder in hoarders:
        with suppress(ConnectionError):
            hoarder.socket.sendall(start)

    def is_open(client):
        client.socket.setblocking(False)
        try:
            return client.socket.recv(1, socket.MSG_PEEK) != b""
        except BlockingIOError:
            return True
        except ConnectionError:
            return False

    wait_until(lambda: sum(map(is_open, hoarders)) <= 65, "hoarders to be dropped")
    assert sum(map(is_open, hoarders)) >= 60
    assert is_served(bystander)
    assert is_open(neighbour)
