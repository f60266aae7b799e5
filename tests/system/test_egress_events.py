"""What the event stream says of a sandbox's network."""

import json
import socket
from contextlib import suppress

from harness import dns
from harness.env import wait_until
from harness.guest import CUT_OFF, read_exactly, read_to_end
from harness.packets import frame, ipv4, udp, wire
from harness.site import BARE, OTHER, SHARED

ALLOWED, FORBIDDEN = "allowed.example.com", "forbidden.example.com"
UDP = socket.SOCK_DGRAM


def test_a_lookup_and_a_flow_are_told_with_their_rule_and_bytes(guest, internet):
    name, rule = "bare.example.com", "tcp://bare.example.com:22"
    server = internet.listen(22)
    before = guest.allow(rule)["traffic"]
    connection = guest.connect(name, 22)
    with internet.accept(server) as peer:
        connection.sendall(bytes(3000))
        read_exactly(peer, 3000)
        peer.sendall(bytes(50_000))
    assert len(read_to_end(connection)) == 50_000
    connection.close()

    guest.event("policy.changed", allow=rule)
    guest.event("net.lookup", name=name, addresses=BARE, rule=rule)
    flow = guest.event("net.flow", name=name, address=BARE, port=22, rule=rule, access="opaque")
    assert (flow["sent"], flow["received"], flow["end"]) == ("3000", "50000", "closed")
    after = guest.traffic()
    assert 3000 < after["sent_bytes"] - before["sent_bytes"] < 50_000
    assert after["received_bytes"] - before["received_bytes"] > 50_000


def test_each_layer_tells_what_it_denied(guest):
    def hello():
        with suppress(*CUT_OFF):
            guest.connect(SHARED, 443).tls(FORBIDDEN)

    guest.allow(ALLOWED, deny=[FORBIDDEN])
    guest.resolve(ALLOWED)
    guest.denial(lambda: guest.dig(FORBIDDEN), layer="dns", name=FORBIDDEN, rule=FORBIDDEN)
    guest.denial(lambda: guest.is_refused(SHARED, 22), layer="tcp", name=ALLOWED, port=22)
    guest.denial(lambda: guest.is_refused(OTHER, 443, UDP), layer="udp", address=OTHER, port=443)
    guest.denial(hello, layer="tls", name=FORBIDDEN, address=SHARED, rule=FORBIDDEN)
    guest.denial(
        lambda: guest.connect(SHARED, 80).get(FORBIDDEN, "/path?token=private"),
        layer="http",
        name=FORBIDDEN,
        request="GET /path",
    )
    assert "private" not in repr(guest.events())


def test_a_name_that_the_guest_makes_up_stays_text(guest):
    name = [b"x\nlevel=error msg=forged", b'\x1b[2J"\xff\xe2\x80\xae', b"example"]
    denial = guest.denial(lambda: guest.dig(name), layer="dns", reason="it is not a host name")
    assert "forged" in denial["name"]
    assert denial["name"].isprintable()

    shown = guest.daemon.cli("events", guest.id).stdout.decode().splitlines()
    assert any("forged" in line for line in shown)
    assert all(line.isprintable() for line in shown)
    listed = guest.daemon.cli("events", "--json", guest.id).stdout.splitlines()
    assert denial in [json.loads(line)["details"] for line in listed]
    assert "\nlevel=error msg=forged" not in guest.daemon.log()


def test_a_flood_is_counted_and_hides_nothing_else(guest, neighbour):
    def told():
        counts = [int(event["count"]) for event in guest.events("net.suppressed")]
        return len(guest.events("net.denied")) + sum(counts)

    flood = 5000
    guest.allow(ALLOWED)
    before = guest.traffic()["refused_packets"]
    wire(guest).repeat(flood, "send", frame(ipv4(BARE, udp(5000, 7, b""), source=OTHER)))
    guest.dig(ALLOWED)
    guest.event("net.lookup", name=ALLOWED)
    refused = guest.traffic()["refused_packets"] - before
    assert refused > flood / 2, "a guest may drop some of its own"
    wait_until(lambda: told() >= refused, "every packet to be accounted for")
    assert len(guest.events("net.denied")) < refused / 2

    assert neighbour.dig(FORBIDDEN).code == dns.NXDOMAIN
    neighbour.event("net.denied", name=FORBIDDEN)
    assert neighbour.events("net.suppressed") == []
