"""Connections into a sandbox: as streams, as descriptors, and through `hutch port`."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from socket import SHUT_WR

import pytest

from harness.env import PATIENCE, TIME_SCALE, wait_until
from harness.guest import read_exactly
from harness.ports import Connection, Taker, forward, serve
from harness.rpc import WINDOW
from harness.stand_in import StandIn

PORT, CLOSED = 7000, 7999
ECHO, HEAR_OUT, FLOOD, RESET = b"e", b"h", b"f", b"r"
BULK = random.Random(1).randbytes(4 * WINDOW + 123)
CONNECTIONS_MAX = 256


@pytest.fixture
def server(box):
    serve(box, f"127.0.0.1 {PORT}")
    return box


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def heard(box):
    return wait_until(
        lambda: box.sh("[ ! -s /tmp/heard ] || { cat /tmp/heard; rm /tmp/heard; }"), "it"
    )


def closings(box):
    return [event["details"] for event in box.events("port.closed")]


def check_half_closes(box, connect):
    with connect() as echo, ThreadPoolExecutor() as pool:
        answer = pool.submit(read_all, echo)
        echo.sendall(ECHO + BULK)
        echo.shutdown(SHUT_WR)
        assert answer.result() == BULK + b"bye"
    with connect() as listener:
        listener.sendall(HEAR_OUT)
        assert read_all(listener) == b"over"
        listener.sendall(BULK)
    assert heard(box) == f"{len(BULK)} end"


@pytest.mark.lab
def test_streams_carry_a_connection(box):
    client = box.client
    serve(box, f"127.0.0.1 {PORT}", "::1 7001", "192.0.0.2 7002", "127.0.0.9 7003")

    echo = Connection(box, PORT).send(ECHO + BULK)
    echo.finish()
    assert echo.received == BULK + b"bye"
    wanted = {"port": str(PORT), "outcome": "ok", "bytes_in": str(len(BULK) + 1)}
    wanted |= {"bytes_out": str(len(BULK) + 3), "start": str(box.events("port.opened")[0]["seq"])}
    assert wanted.items() <= closings(box)[0].items()

    listener = Connection(box, PORT).up().send(HEAR_OUT)
    listener.until(lambda: listener.output in client.ended).expect(b"over")
    listener.send(BULK).finish()
    assert heard(box) == f"{len(BULK)} end"

    cancelled = Connection(box, PORT).send(HEAR_OUT)
    cancelled.expect(b"over")
    client.notify("rpc.cancel", id=cancelled.request)
    assert (cancelled.error().code, heard(box)) == ("cancelled", "0 reset")

    reset = Connection(box, PORT).up().send(RESET)
    assert reset.error().code == "connection_reset" and reset.output not in client.ended

    for port, address in ((7001, None), (7002, None), (7003, "127.0.0.9"), (7001, "::1")):
        Connection(box, port, address=address).send(ECHO).check_echo()
    for port, address in ((CLOSED, None), (7003, None), (PORT, "::1")):
        refused = Connection(box, port, address=address)
        assert refused.error().code == "connection_refused"
        assert refused.connected not in client.ended
    assert Connection(box, PORT, address="localhost").error().code == "invalid_argument"

    box.call(
        "file.write", path="/proc/sys/net/ipv4/ip_local_port_range", data="40000 40000", append=True
    )
    assert Connection(box, 40000).send(b"myself?", end=True).error().code == "connection_refused"


def test_a_descriptor_carries_a_connection(daemon, server):
    with Taker(daemon.socket) as taker:
        check_half_closes(server, lambda: taker.open(server, PORT))
        assert (
            taker.refused("port.open", sandbox=server.id, port=CLOSED).code == "connection_refused"
        )

        opens = [taker.send("port.open", sandbox=server.id, port=PORT) for _ in range(3)]
        assert [taker.wait(request) for request in opens] == [{"descriptor": 0}] * 3
        kept, flooded, dropped = taker.take(), taker.take(), taker.take()
    dropped.close()

    # It reads with recv(), so the kernel closes the descriptor for it.
    assert server.call("port.open", port=PORT) == {"descriptor": 0}
    wait_until(lambda: len(closings(server)) == 5, "both of those to be closed")

    with kept, flooded:
        flooded.sendall(FLOOD)
        read_exactly(flooded, 1)
        kept.sendall(ECHO + b"x")
        assert kept.recv(1) == b"x"
        server.call("sandbox.suspend")
        assert kept.recv(1) == b""
    assert all("suspended" in details["error"] for details in closings(server)[-2:])


@pytest.mark.thorough
def test_a_closed_descriptor_is_reset_though_the_server_reads_nothing(new_daemon):
    daemon = new_daemon().start({"daemon.time_scale": f"{TIME_SCALE:g}"})
    server = daemon.connect().create()
    serve(server, f"127.0.0.1 {PORT}")
    server.sh("kill -STOP $(pidof serve)")
    with Taker(daemon.socket) as taker:
        taker.open(server, PORT).close()
        with taker.open(server, PORT) as jammed, pytest.raises(TimeoutError):
            jammed.settimeout(10)
            jammed.sendall(bytes(64 << 20))
    wait_until(lambda: len(closings(server)) == 2, "both to be reset")


def test_hutch_port_serves_many_connections(daemon, server):
    with forward(daemon, server, PORT, CLOSED) as forwarder:
        check_half_closes(server, lambda: forwarder.connect(PORT))
        with pytest.raises(ConnectionResetError), forwarder.connect(CLOSED) as refused:
            refused.recv(1)
        assert f"port {CLOSED}" in forwarder.process.stderr.readline()
        with forwarder.connect(PORT) as reset, pytest.raises(ConnectionResetError):
            reset.sendall(RESET)
            reset.recv(1)

        stalled, *many = (forwarder.connect(PORT) for _ in range(21))
        stalled.sendall(FLOOD)
        for number, each in enumerate(many):
            each.sendall(ECHO + bytes([number]))
        assert [each.recv(1)[0] for each in many] == list(range(20))
        stalled.close()
        wait_until(lambda: closings(server)[-1]["outcome"] == "cancelled", "the flood to stop")

        taken = daemon.cli("port", server.id, f"{forwarder.ports[PORT]}:1", check=False)
        assert (taken.returncode, b"already in use" in taken.stderr) == (125, True)
        for bad in ("0", "1:", "65536", "1:2:3", "http"):
            assert b"[HOSTPORT:]PORT" in daemon.cli("port", server.id, bad, check=False).stderr

        forwarder.process.send_signal(signal.SIGINT)
        assert forwarder.process.wait(PATIENCE) == 130
        for each in many:
            with each, pytest.raises(ConnectionResetError):
                each.recv(1)


def test_a_sandbox_takes_only_so_many_connections(box):
    serve(box, f"127.0.0.1 {PORT}")
    box.sh("kill -STOP $(pidof serve)")  # its backlog is enough, and forks nothing
    first, *_ = (each.up() for each in [Connection(box, PORT) for _ in range(CONNECTIONS_MAX)])
    excess = Connection(box, PORT)
    box.client.pump_until(
        lambda: excess.request in box.client.replies or excess.connected in box.client.ended
    )
    assert excess.connected not in box.client.ended and excess.error().code == "busy"
    assert box.sh("echo served") == "served\n"
    box.client.notify("rpc.cancel", id=first.request)
    first.error()
    Connection(box, PORT).up()


@pytest.mark.lab
def test_connections_outlast_a_snapshot_and_wake_a_sandbox(daemon, server):
    echo = Connection(server, PORT).send(ECHO)
    saving = server.send("snapshot.create")
    echo.send(BULK).expect(BULK)
    snapshot = server.client.wait(saving)["id"]

    server.call("sandbox.pause")
    echo.check_echo()

    server.call("sandbox.pause", hold=True)
    echo.send(b"later")
    assert Connection(server, PORT).error().code == "invalid_state"
    assert (server.state(), echo.received) == ("paused", b"")
    server.call("sandbox.resume")
    echo.expect(b"later")

    with forward(daemon, server, PORT) as forwarder:
        with forwarder.connect(PORT) as doomed:
            doomed.sendall(ECHO + b"x")
            assert doomed.recv(1) == b"x"
            server.call("sandbox.rollback", snapshot=snapshot)
            with pytest.raises(ConnectionResetError):
                doomed.recv(1)
        assert echo.error().code == "suspended"

        server.call("sandbox.suspend")
        with forwarder.connect(PORT) as waker:
            waker.sendall(ECHO + b"x")
            assert waker.recv(1) == b"x"
            server.destroy()
            with pytest.raises(ConnectionResetError):
                waker.recv(1)
        assert forwarder.process.wait(PATIENCE) == 125


def test_only_a_connection_that_is_no_service_keeps_a_sandbox_awake(daemon, server):
    def falls_asleep():
        wait_until(lambda: server.state() == "paused", "an idle pause")

    with forward(daemon, server, PORT), Taker(daemon.socket) as taker:
        keeper, service = Connection(server, PORT).up(), Connection(server, PORT, service=True)
        service.send(ECHO).check_echo()
        server.call("sandbox.update", idle={"pause_ms": 200})
        time.sleep(0.7)  # in which it would be paused
        assert server.events("sandbox.paused") == []

        keeper.send(ECHO).finish()
        falls_asleep()
        service.check_echo()

        # A reader that has fallen behind wakes it by catching up.
        with taker.open(server, PORT, service=True) as flooded:
            flooded.sendall(FLOOD)
            read_exactly(flooded, 1)
            falls_asleep()
            read_exactly(flooded, 4 * WINDOW)


def test_a_hostile_agent_gets_no_descriptor_out_of_turn(daemon, box):
    with closing(StandIn(daemon, box)) as agent, Taker(daemon.socket) as taker:
        agent.welcome()
        for error in (None, {"code": "destroyed", "message": "a lie", "retryable": False}):
            request = taker.send("port.open", sandbox=box.id, port=PORT)
            agent.say(1, agent.expect("port.connect")[0], error, None if error else {})
            assert taker.wait_error(request).code == "internal"

        request = taker.send("port.open", sandbox=box.id, port=PORT)
        _, params = agent.expect("port.connect")
        agent.notify("stream.end", stream=params["connected"])
        agent.notify("stream.end", stream=params["connected"])
        taker.wait(request)
        with taker.take() as connection:
            agent.notify("stream.data", stream=params["output"], offset=0, data=bytes(WINDOW + 1))
            assert connection.recv(1) == b""
        assert taker.sockets == []
        wait_until(lambda: box.state() == "failed", "the sandbox to fail")
