"""One sandbox runs into each limit, and its neighbour does not feel it."""

import socket
import time

import pytest

from harness import dns, site
from harness.daemon import Daemon
from harness.env import wait_until
from harness.gate import StandInGate, number
from harness.guest import GATEWAY, Guest, request
from harness.site import BARE, MANY

ALLOWED = "allowed.example.com"
FLOWS, LOOKUPS_PER_S, PINS, MIB_PER_S = 6, 10, 4, 1
BURST_S = 2


@pytest.fixture(scope="module")
def limited_guests(online_state, backend, shared_internet):
    daemon = Daemon(online_state, backend)
    limits = {"flows": FLOWS, "lookups": LOOKUPS_PER_S, "pins": PINS, "bandwidth": MIB_PER_S}
    try:
        shared_internet.start_daemon(daemon, {f"network.{key}": n for key, n in limits.items()})
        yield Guest(daemon, shared_internet), Guest(daemon, shared_internet)
    finally:
        daemon.finish()


@pytest.fixture
def guest(limited_guests, internet):
    yield from limited_guests[0].lend()


@pytest.fixture
def neighbour(limited_guests, internet):
    yield from limited_guests[1].lend()


def test_flows(guest, neighbour, internet):
    server = internet.listen(22)
    guest.allow(BARE)
    neighbour.allow(BARE)
    held = [(guest.connect(BARE, 22), internet.accept(server)) for _ in range(FLOWS)]
    with pytest.raises(ConnectionError):
        guest.connect(BARE, 22).recv(1)
    assert len(internet.arrivals()) == FLOWS

    neighbour.connect(BARE, 22)
    internet.accept(server)
    for end in held.pop():
        end.close()
    wait_until(lambda: guest.traffic()["flows"] < FLOWS, "the flow to end")
    guest.connect(BARE, 22)
    internet.accept(server)


def test_pins(guest, neighbour):
    names = [f"n{i}.many.example.com" for i in range(PINS + 1)]
    guest.allow("*.many.example.com")
    neighbour.allow("*.many.example.com")
    neighbour.dig(names[0])
    assert [guest.dig(name).addresses[0] for name in names] == MANY[: PINS + 1]
    assert guest.traffic()["pins"] == PINS
    assert guest.is_refused(MANY[0], 443), "the oldest has gone"
    assert not guest.is_refused(MANY[PINS], 443)
    assert not neighbour.is_refused(MANY[0], 443)


def test_bandwidth(guest, neighbour):
    size_mib, more = 4, request(ALLOWED, "/files/big")
    guest.allow(f"tcp://{ALLOWED}:80")
    neighbour.allow(ALLOWED)
    download = guest.connect(ALLOWED, 80)
    began = time.monotonic()
    download.sendall(more * size_mib + request(ALLOWED, headers=["Connection: close"]))
    assert guest.ask("drain", download.number) > size_mib << 20
    # A slow machine can only make this more true.
    assert time.monotonic() - began > (size_mib - 1) / MIB_PER_S
    assert neighbour.connect(ALLOWED, 80).get(ALLOWED).status == 200


def test_lookups(guest, neighbour, internet):
    guest.allow(ALLOWED)
    neighbour.allow("other.example.com")
    asker = guest.connect(GATEWAY, 53, socket.SOCK_DGRAM)
    codes, began, at_once = [], time.monotonic(), 2 * BURST_S * LOOKUPS_PER_S

    def limited():
        asker.repeat(at_once, "send", dns.query(ALLOWED))
        codes.extend(dns.Answer.parse(asker.recv(512)).code for _ in range(at_once))
        return dns.SERVFAIL in codes

    wait_until(limited, "a lookup to be refused")
    assert neighbour.dig("other.example.com").addresses == [site.OTHER]
    asked = internet.lookups().count(("A", ALLOWED))
    assert asked <= codes.count(dns.NOERROR) <= (BURST_S + time.monotonic() - began) * LOOKUPS_PER_S
    wait_until(lambda: guest.dig(ALLOWED).addresses, "its share to come back")


def test_new_connections(guest):
    """Nothing listens, so none stays open."""
    at_once, per_s, codes = 64, 4 * FLOWS, []
    time.sleep(at_once / per_s)  # for what earlier tests have used to come back
    guest.allow(BARE)
    with StandInGate(guest) as gate:
        began = time.monotonic()

        def limited():
            for _ in range(at_once):
                codes.append(gate.refused("egress.dial", address=number(BARE), port=22).code)
            return "busy" in codes

        wait_until(limited, "a dial to be refused")
        assert at_once <= codes.index("busy") <= at_once + (time.monotonic() - began) * per_s


def test_rules(client, limit):
    rules = [f"n{n}.example.com" for n in range(limit)]
    ask = {"target": rules[-1], "allow": rules[1:]}
    assert client.call("policy.check", **ask, deny=rules[:1])["rule"] == rules[-1]
    assert (
        client.refused("policy.check", **ask, deny=[rules[0], "a.test"]).code == "invalid_argument"
    )


def test_ports_in_rules(client, limit):
    rules = [f"tcp://example.com:{1000 + n}" for n in range(limit + 1)]
    assert client.call("policy.check", target=rules[1], allow=rules[1:])["rule"] == rules[1]
    assert client.refused("policy.check", target=rules[1], allow=rules).code == "invalid_argument"
