"""What root in a guest can put on its wire, and whom else it might reach."""

import errno
import socket

import pytest

from harness import dns, site
from harness.gate import slot_of
from harness.guest import ADDRESS, GATEWAY
from harness.packets import (
    IPV6,
    MORE_FRAGMENTS,
    QINQ,
    VLAN,
    frame,
    ipv4,
    ipv6,
    ping,
    udp,
    wire,
)
from harness.site import BARE, DAEMON, PRIVATE, SHARED

ALLOWED = "allowed.example.com"
UDP = socket.SOCK_DGRAM
PORTS = (5000, 7)

# Each byte of it that could be taken for a port is the allowed one's.
FORGED = udp(*PORTS, udp(*PORTS, b"")[:4] * 4)
FORGERIES = {
    "forged source address": [
        frame(ipv4(BARE, FORGED, source)) for source in (GATEWAY, site.OTHER, "240.0.4.0")
    ],
    "forged MAC address": [frame(ipv4(BARE, FORGED), source=bytes.fromhex("020000000001"))],
    "a VLAN tag": [frame(ipv4(BARE, FORGED), tags=tags) for tags in ([VLAN], [QINQ, VLAN])],
    "an IP fragment": [
        frame(ipv4(BARE, FORGED[:16], fragment=MORE_FRAGMENTS)),
        frame(ipv4(BARE, FORGED[16:], fragment=2)),
    ],
    "IP options": [frame(ipv4(BARE, FORGED, options=b"\1\1\0\7"))],
    "neither TCP nor UDP": [
        frame(ipv4(BARE, ping(), protocol=socket.IPPROTO_ICMP)),
        frame(ipv4(BARE, ipv4(BARE, FORGED), protocol=socket.IPPROTO_IPIP)),
        frame(ipv4(BARE, FORGED, protocol=socket.IPPROTO_UDPLITE)),
    ],
    "not IPv4": [frame(ipv6("2001:db8:2::2", site.SIX, FORGED), IPV6)],
    "a malformed packet": [frame(ipv4(BARE, FORGED)[:-1]), frame(ipv4(BARE, FORGED[:4]))],
}


@pytest.mark.parametrize("reason", FORGERIES)
def test_only_plain_packets_from_its_own_address_pass_whatever_the_rules(guest, internet, reason):
    def send_forgeries():
        for forgery in FORGERIES[reason]:
            raw.send(forgery)

    def next_after(data):
        raw.send(frame(ipv4(BARE, udp(*PORTS, data))))
        return server.recv(99)

    server = internet.listen(PORTS[1], kind=UDP)
    guest.allow("public", f"udp://{BARE}:{PORTS[1]}")
    raw = wire(guest)
    assert next_after(b"before") == b"before"
    refused = guest.traffic()["refused_packets"]
    send_forgeries()
    assert next_after(b"after") == b"after"
    assert internet.arrivals() == [("udp", BARE, PORTS[1])] * 2
    assert guest.traffic()["refused_packets"] >= refused + len(FORGERIES[reason])
    guest.denial(send_forgeries, layer="packet", reason=reason)


def test_ipv6_fails_at_once(guest, internet):
    guest.allow("public")
    with pytest.raises(OSError) as failure:
        guest.open(socket.AF_INET6).connect((site.SIX, 80))
    assert failure.value.errno in (errno.ENETUNREACH, errno.EADDRNOTAVAIL)
    assert internet.arrivals() == []


def test_the_daemon_falls_back_on_ipv6(guest, internet):
    name = "fallback.example.com"
    guest.allow(name)
    assert guest.https(name).get(name).status == 200
    assert internet.arrivals() == [("tcp", BARE, 443), ("tcp", site.SIX, 443)]


def test_a_pin_is_of_no_use_to_another_sandbox(guest, neighbour, internet):
    guest.allow(ALLOWED)
    neighbour.allow(ALLOWED)
    assert neighbour.https(ALLOWED).get(ALLOWED).status == 200
    assert guest.is_refused(SHARED, 443)
    assert guest.https(ALLOWED).get(ALLOWED).status == 200

    neighbour.allow()
    assert guest.https(ALLOWED).get(ALLOWED).status == 200
    assert neighbour.is_refused(SHARED, 443)


def test_a_neighbour_cannot_be_reached_or_spoken_for(guest, neighbour, internet):
    guest.allow("public")
    neighbour.allow(ALLOWED, "other.example.com")
    listener = neighbour.open(kind=UDP)
    listener.bind((ADDRESS, 5000))
    neighbour.dig(ALLOWED)
    with slot_of(neighbour.daemon, neighbour) as slot:
        assert guest.is_refused(slot.address, 5000, UDP)
        assert guest.is_refused(slot.address, slot.port)
        assert guest.is_refused(GATEWAY, slot.port)
        query = udp(5000, 53, dns.query("other.example.com"))
        wire(guest).send(frame(ipv4(GATEWAY, query, source=slot.address)))
    guest.dig(ALLOWED)

    listener.sendto(dns.query(ALLOWED), (GATEWAY, 53))
    assert dns.Answer.parse(listener.recv(512)).addresses == [SHARED]
    assert {name for _, name in internet.lookups()} == {ALLOWED}


@pytest.mark.parametrize("rule", ["public", DAEMON, "192.0.2.0/24:7000"])
def test_no_rule_reaches_the_daemons_own_address(guest, internet, rule):
    own = internet.listen(7000, DAEMON, namespace=internet.home)
    beside = internet.listen(7000, site.RESOLVER)
    guest.allow(rule, site.RESOLVER)
    with pytest.raises(ConnectionError):
        guest.connect(DAEMON, 7000).recv(1)
    guest.connect(site.RESOLVER, 7000)
    internet.accept(beside)
    own.setblocking(False)
    with pytest.raises(BlockingIOError):
        own.accept()


def test_only_the_operator_can_open_a_private_range(guest, new_online_daemon, internet):
    rules = ["public", "private.example.com", "10.99.0.0/24"]
    assert guest.allow(*rules)["warnings"]
    assert guest.is_refused(PRIVATE, 80)
    assert internet.arrivals() == []

    daemon = internet.start_daemon(new_online_daemon(), {"network.open_ranges": "10.99.0.0/24"})
    box = daemon.connect().create(allow=rules)
    urls = f"http://{PRIVATE}/ http://private.example.com/"
    assert box.sh(f"wget -qO- {urls}").split() == [PRIVATE, "private.example.com"]
