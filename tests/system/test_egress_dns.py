"""Lookups, and the ways in which a guest or a server could make a name mean something else."""

import itertools
import socket

import pytest

from harness import dns, packets, site
from harness.env import wait_until
from harness.guest import ADDRESS, GATEWAY, read_exactly
from harness.site import BARE, OTHER, PRIVATE, RESOLVER, SHARED

pytestmark = pytest.mark.unsanitized

ALLOWED, FORBIDDEN = "allowed.example.com", "forbidden.example.com"
UDP = socket.SOCK_DGRAM
serials = itertools.count()


@pytest.fixture
def lie():
    """A name that no earlier test can have left in a cache."""
    return f"n{next(serials)}.{site.LIAR}"


def asked(internet):
    return {name for _, name in internet.lookups()}


@pytest.mark.parametrize("tcp", [False, True], ids=["udp", "tcp"])
def test_only_allowed_names_are_asked_of_the_upstream_server(guest, internet, lie, tcp):
    internet.lie(lie, [dns.record(lie, SHARED)])
    guest.allow(ALLOWED)
    for name in (lie, f"secret.{ALLOWED}", f"{ALLOWED}.{site.LIAR}", [ALLOWED.encode()]):
        for kind in (dns.A, dns.AAAA, dns.TXT):
            assert guest.dig(name, kind, tcp=tcp) == dns.Answer(dns.NXDOMAIN, []), name
    assert internet.lookups() == []

    guest.allow(lie)
    assert guest.dig(lie.upper(), tcp=tcp).addresses == [SHARED]
    assert asked(internet) == {lie}


def test_no_record_that_carries_text_or_keys_is_asked_for_or_handed_out(guest, internet):
    guest.allow(ALLOWED, "public")
    for kind in (dns.TXT, dns.HTTPS, dns.SVCB, dns.NULL, dns.MX, dns.ANY):
        assert guest.dig(ALLOWED, kind).records == []
    assert {kind for kind, _ in internet.lookups()} <= {"A", "AAAA"}


def test_a_name_that_does_not_exist_is_nxdomain(guest, internet):
    guest.allow("*.example.com")
    assert guest.dig("nowhere.example.com").code == dns.NXDOMAIN
    assert asked(internet) == {"nowhere.example.com"}


def test_a_dual_stack_name_has_no_ipv6_address_to_wait_for(guest):
    guest.allow("dual.example.com")
    assert guest.dig("dual.example.com", dns.AAAA) == dns.Answer(dns.NOERROR, [])
    assert guest.resolve("dual.example.com", socket.AF_UNSPEC) == [SHARED]
    assert guest.https("dual.example.com").get("dual.example.com").status == 200


def test_a_cname_into_a_cdn_works_and_its_target_gains_nothing(guest, internet):
    alias, edge = "alias.example.com", "edge.example.net"
    guest.allow(alias)
    assert guest.https(alias).get(alias).text == f"{alias}\n"
    assert guest.dig(edge).code == dns.NXDOMAIN
    assert guest.https(alias).get(edge).status == 403
    assert internet.requests(edge) == []

    guest.allow(edge)
    assert guest.https(edge).get(edge).status == 200


def test_replies_that_the_guest_forges_pin_nothing(guest, internet):
    name = "other.example.com"
    guest.allow(ALLOWED, name)
    forgery = dns.reply(ALLOWED, [dns.record(ALLOWED, OTHER, ttl=60)])
    wire = packets.wire(guest)
    for source in (ADDRESS, GATEWAY, RESOLVER):
        for mac in (packets.MAC, bytes.fromhex("020000000001")):
            for destination in (GATEWAY, ADDRESS):
                packet = packets.ipv4(destination, packets.udp(53, 53, forgery), source)
                wire.send(packets.frame(packet, source=mac))
    guest.connect(GATEWAY, 53).sendall(len(forgery).to_bytes(2, "big") + forgery)

    assert guest.dig(ALLOWED).addresses == [SHARED]
    assert guest.traffic()["pins"] == 1
    assert guest.is_refused(OTHER, 80)
    assert internet.arrivals() == []
    assert guest.connect(name, 80).get(name).status == 200


def test_an_edited_hosts_file_leads_nowhere(guest, internet):
    guest.allow(ALLOWED)
    guest.resolve(ALLOWED)
    hosts = guest.call("file.read", path="/etc/hosts")["data"]
    try:
        edit = f"\n{OTHER} {ALLOWED}\n{SHARED} {FORBIDDEN}\n"
        guest.call("file.write", path="/etc/hosts", data=hosts + edit.encode())
        assert guest.resolve(ALLOWED) == [OTHER]
        assert guest.is_refused(ALLOWED, 443)
        assert guest.connect(FORBIDDEN, 80).get(FORBIDDEN).status == 403
        assert internet.arrivals() == []

        guest.allow(OTHER)
        assert guest.https(ALLOWED).get(ALLOWED).status == 200
    finally:
        guest.call("file.write", path="/etc/hosts", data=hosts)


def test_another_resolver_and_dns_over_tls_are_out_of_reach(guest, internet):
    internet.listen(853, OTHER)
    guest.allow("other.example.com")
    assert guest.resolve("other.example.com") == [OTHER]
    for port, kind in ((53, UDP), (53, socket.SOCK_STREAM), (853, socket.SOCK_STREAM)):
        assert guest.is_refused(OTHER, port, kind)
    assert internet.arrivals() == []

    guest.allow(f"udp://{OTHER}:53", f"{OTHER}:853", FORBIDDEN)
    assert not guest.is_refused(OTHER, 853)
    assert guest.dig(FORBIDDEN, server=OTHER).addresses == [SHARED]
    assert guest.is_refused(SHARED, 443), "an answer that the daemon did not get is no pin"


def test_only_the_questions_own_chain_of_records_counts(guest, internet, lie):
    middle, end = f"middle.{site.LIAR}", f"end.{site.LIAR}"
    chain = [dns.record(lie, middle), dns.record(middle, end), dns.record(end, SHARED)]
    strays = [dns.record(FORBIDDEN, OTHER), dns.record(ALLOWED, FORBIDDEN)]
    internet.lie(lie, [strays[0], *chain, strays[1]], additional=[dns.record(end, BARE)])
    guest.allow(lie, ALLOWED)
    assert guest.dig(lie) == dns.Answer(dns.NOERROR, [(dns.A, socket.inet_aton(SHARED))])
    assert guest.is_refused(OTHER, 443)
    assert guest.is_refused(BARE, 443)
    assert guest.dig(ALLOWED).addresses == [SHARED]
    assert guest.https(lie).get(lie).status == 200
    assert internet.arrivals() == [("tcp", SHARED, 443)]


def test_a_private_address_or_the_daemons_own_is_left_out_of_an_answer(guest, internet, lie):
    internet.lie(lie, [dns.record(lie, address) for address in (PRIVATE, site.DAEMON, SHARED)])
    guest.allow("*.example.com")
    assert guest.dig(lie).addresses == [SHARED]
    for name in ("private.example.com", "daemon.example.com"):
        assert guest.dig(name).addresses == []
    assert guest.traffic()["pins"] == 1
    assert guest.is_refused(PRIVATE, 80)
    assert internet.arrivals() == []


def test_a_name_that_is_rebound_to_a_private_address_is_not_followed_there(guest, internet, lie):
    internet.lie(lie, [dns.record(lie, SHARED)])
    guest.allow(lie)
    assert guest.connect(lie, 80).get(lie).status == 200

    internet.lie(lie, [dns.record(lie, PRIVATE)])
    assert guest.dig(lie).addresses == []
    wait_until(lambda: guest.connect(SHARED, 80).get(lie).status == 403, "the answer to expire")
    assert guest.is_refused(PRIVATE, 80)
    assert {address for _, address, _ in internet.arrivals()} == {SHARED}


def test_a_connection_and_a_cached_address_both_outlast_the_ttl(guest, internet, lie):
    internet.lie(lie, [dns.record(lie, BARE)])
    guest.allow(f"tcp://{lie}:7000", lie)
    server = internet.listen(7000)
    download = guest.connect(lie, 7000)
    source = internet.accept(server)

    internet.lie(lie, [dns.record(lie, OTHER)])
    wait_until(lambda: guest.dig(lie).addresses == [OTHER], "the first answer to expire")
    source.sendall(b"the rest")
    assert read_exactly(download, 8) == b"the rest"
    # The guest still has the old address, and the daemon dials the name.
    assert guest.connect(BARE, 443).tls(lie).get(lie).status == 200
    assert [entry["address"] for entry in internet.requests()] == [OTHER]


def test_malformed_queries_do_not_stop_the_resolver(guest, internet):
    guest.allow(ALLOWED)
    query, header = dns.query(FORBIDDEN), dns.HEADER.pack(1, 0x0100, 1, 0, 0, 0)
    asker = guest.connect(GATEWAY, 53, UDP)
    for junk in (
        *(query[:size] for size in (0, 1, 12, 13, len(query) - 1)),
        header + b"\xc0\x0c\0\1\0\1",
        header + dns.question([b"a" * 63] * 5),
        dns.HEADER.pack(1, 0x0100, 2, 0, 0, 0) + dns.question(ALLOWED) + dns.question(FORBIDDEN),
        dns.HEADER.pack(1, 0x0100, *[0xFFFF] * 4) + b"\xff" * 1400,
    ):
        asker.send(junk)
    assert guest.dig(ALLOWED).addresses == [SHARED]
    assert asked(internet) <= {ALLOWED}
