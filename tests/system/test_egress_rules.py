"""Each form of rule, and changing the rules of a sandbox that is using them."""

import re
import socket
import subprocess
from contextlib import suppress

import pytest

from harness import dns, site
from harness.guest import CUT_OFF, client_hello, read_to_end, read_until, request
from harness.http2 import Http2
from harness.site import BARE, OTHER, PRIVATE, SHARED

ALLOWED, FORBIDDEN = "allowed.example.com", "forbidden.example.com"
BARE_NAME = "bare.example.com"
UDP = socket.SOCK_DGRAM
TEST_HOSTS_CA = "ca"


def test_a_wildcard_matches_any_depth_and_not_the_apex(guest, internet):
    guest.allow("*.wild.example.com")
    for name in ("a.wild.example.com", "a.b.wild.example.com"):
        assert guest.https(name).get(name).text == f"{name}\n"
    for name in ("wild.example.com", "notwild.example.com"):
        assert guest.dig(name).code == dns.NXDOMAIN
        assert guest.connect(SHARED, 80).get(name).status == 403
        assert internet.requests(name) == []


def test_a_port_replaces_the_usual_two(guest):
    guest.allow(f"{ALLOWED}:8443")
    assert guest.https(ALLOWED, 8443).get(f"{ALLOWED}:8443").status == 200
    assert guest.is_refused(SHARED, 443)
    assert guest.is_refused(SHARED, 80)


def test_a_prefix_holds_by_whole_segments_however_the_path_is_spelt(guest, internet):
    inside = ["/v1/", "/v1/a/b?c=../../d"]
    outside = ["/", "/v10", "/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2fadmin", "/v1//../admin"]
    guest.allow(f"https://{ALLOWED}/v1/")
    statuses = {path: guest.https(ALLOWED).get(ALLOWED, path).status for path in inside + outside}
    assert statuses == dict.fromkeys(inside, 200) | dict.fromkeys(outside, 403)
    assert Http2(guest, ALLOWED).get(ALLOWED, "/v1/../admin").status == 403
    assert guest.is_refused(SHARED, 80)
    assert [entry["target"] for entry in internet.requests()] == inside


def test_a_rule_may_name_methods(guest, internet):
    guest.allow(f"GET,PUT https://{ALLOWED}/")
    statuses = [guest.https(ALLOWED).get(ALLOWED, method=m).status for m in ("PUT", "DELETE")]
    assert statuses == [200, 403]
    assert [entry["method"] for entry in internet.requests()] == ["PUT"]


def test_deny_beats_allow_and_the_refusal_names_the_rule(guest, internet):
    rule = f"https://{ALLOWED}/admin"
    (canonical,) = set(guest.allow("*.example.com", deny=[FORBIDDEN, rule])["deny"]) - {FORBIDDEN}
    assert guest.dig(FORBIDDEN).code == dns.NXDOMAIN
    connection = guest.https(ALLOWED)
    assert connection.get(ALLOWED, "/redirect?to=/admin").status == 302
    refusal = connection.get(ALLOWED, "/admin")
    assert refusal.status == 403
    assert canonical in refusal.text
    assert guest.https(ALLOWED).get(ALLOWED, "/x/../%61dmin/y").status == 403
    assert len(internet.requests()) == 1

    guest.allow(ALLOWED, deny=[SHARED])
    assert guest.is_refused(SHARED, 443)


def test_a_tls_rule_shows_the_servers_own_certificate_unless_another_rule_inspects(guest):
    guest.allow(f"tls://{ALLOWED}")
    connection = guest.https(ALLOWED)
    assert connection.issuer() == TEST_HOSTS_CA
    assert connection.get(ALLOWED, "/files/big").body == site.BIG

    guest.allow(f"tls://{ALLOWED}", ALLOWED)
    assert guest.https(ALLOWED).issuer() != TEST_HOSTS_CA


def test_a_quiet_connection_is_kept_alive_on_the_guests_behalf(guest, internet):
    server = internet.listen(22)
    guest.allow(f"tcp://{BARE_NAME}:22")
    connection = guest.connect(BARE_NAME, 22)
    internet.accept(server).sendall(b"x")
    assert connection.recv(1) == b"x"
    command = [*internet.home.wrapper, "ss", "-Htno", "state", "established", "dport = :22"]
    assert re.search(r"keepalive,(1min|[\d.]+m?s)", subprocess.check_output(command, text=True))


def test_under_a_tcp_rule_the_server_may_speak_first_and_either_side_finish_first(guest, internet):
    server = internet.listen(22)
    guest.allow(f"tcp://{BARE_NAME}:22")
    connection = guest.connect(BARE_NAME, 22)
    peer = internet.accept(server)
    peer.sendall(b"SSH-2.0-test\r\n")
    assert read_until(connection, b"\n") == b"SSH-2.0-test\r\n"
    connection.sendall(b"question")
    connection.shutdown(socket.SHUT_WR)
    assert read_to_end(peer) == b"question"
    peer.sendall(b"answer")
    peer.close()
    assert read_to_end(connection) == b"answer"
    assert guest.is_refused(BARE, 443)


def test_an_address_rule_covers_its_range_and_port_and_no_name(guest, internet):
    guest.allow("198.51.100.0/24:8080", OTHER)
    assert guest.connect(SHARED, 8080).get(FORBIDDEN).status == 200
    assert guest.connect(OTHER, 443).tls(ALLOWED).issuer() == TEST_HOSTS_CA
    assert guest.is_refused(SHARED, 80)
    assert guest.is_refused(site.MANY[0], 8080)
    assert guest.is_refused(OTHER, 443, UDP)
    assert guest.dig(ALLOWED).code == dns.NXDOMAIN
    assert internet.arrivals() == [("tcp", SHARED, 8080), ("tcp", OTHER, 443)]


def test_a_udp_rule_carries_datagrams_both_ways(guest, internet):
    server = internet.listen(123, kind=UDP)
    guest.allow(f"udp://{BARE}:123")
    sockets = [guest.connect(BARE, 123, UDP) for _ in range(2)]
    for asker, data in [*zip(sockets, (b"one", b"two"), strict=True), (sockets[0], bytes(1472))]:
        asker.send(data)
        server.sendto(*server.recvfrom(2048))
        assert asker.recvfrom(2048) == (data, (BARE, 123))
    assert guest.is_refused(BARE, 124, UDP)
    assert guest.is_refused(BARE, 123)


def test_public_reaches_any_public_address_as_it_is(guest, internet):
    assert guest.allow("public", deny=[FORBIDDEN, OTHER])["warnings"]
    assert guest.https(ALLOWED).issuer() == TEST_HOSTS_CA
    assert guest.connect(SHARED, 8080).get(ALLOWED).status == 200
    assert guest.dig(FORBIDDEN).code == dns.NXDOMAIN
    assert guest.is_refused(OTHER, 80)
    assert guest.is_refused(PRIVATE, 80)
    assert {address for _, address, _ in internet.arrivals()} == {SHARED}


def test_every_spelling_of_a_name_has_one_meaning(guest):
    for rule, name in (
        ("Allowed.Example.COM", ALLOWED),
        (f"  {ALLOWED} ", ALLOWED),
        (f"https://{ALLOWED}/", ALLOWED),
        ("bücher.example.com", "xn--bcher-kva.example.com"),
    ):
        guest.allow()
        (canonical,) = guest.allow(rule)["allow"]
        assert name in canonical
        assert guest.https(name).get(name).text == f"{name}\n"


def test_an_allow_rule_that_can_never_match_is_pointed_out(guest):
    (warning,) = guest.allow(ALLOWED, deny=["*"])["warnings"]
    assert ALLOWED in warning
    assert "never" in warning
    assert guest.dig(ALLOWED).code == dns.NXDOMAIN


def test_a_bad_rule_fails_the_whole_call_and_leaves_the_old_rules_in_force(guest):
    guest.allow(ALLOWED)
    connection = guest.https(ALLOWED)
    error = guest.refused("policy.set", allow=[FORBIDDEN, "ftp://example.com"])
    assert error.code == "invalid_argument"
    assert "ftp://example.com" in error.message
    assert guest.call("policy.get")["allow"] == [ALLOWED]
    assert connection.get(ALLOWED).status == 200
    assert guest.dig(FORBIDDEN).code == dns.NXDOMAIN


def test_check_gives_the_verdict_of_the_rules_in_force_and_sends_nothing(guest, internet):
    guest.allow(ALLOWED, "tls://other.example.com", BARE)
    verdicts = {
        f"https://{ALLOWED}/x": "inspected",
        "https://other.example.com/": "tls",
        f"{BARE}:22": "opaque",
        f"https://{FORBIDDEN}/": "denied",
    }
    assert {t: guest.call("policy.check", target=t)["access"] for t in verdicts} == verdicts
    assert internet.lookups() == internet.arrivals() == []


@pytest.mark.parametrize(
    "rule", [BARE_NAME, f"tls://{BARE_NAME}", f"tcp://{BARE_NAME}:443", BARE, "public"]
)
def test_what_lost_its_rule_is_gone_when_the_call_returns_and_the_rest_is_kept(
    guest, internet, rule
):
    server = internet.listen(443)
    guest.allow(rule, ALLOWED)
    kept = guest.https(ALLOWED)
    assert kept.get(ALLOWED).status == 200
    lost = guest.connect(BARE if rule == BARE else BARE_NAME, 443)
    if rule == BARE_NAME:
        lost = lost.tls(BARE_NAME)
        lost.sendall(request(BARE_NAME))
    else:
        lost.sendall(client_hello(BARE_NAME))
    peer = internet.accept(server, tls=rule == BARE_NAME)
    assert peer.recv(4096)
    assert internet.connected() == {BARE, SHARED}

    traffic = guest.allow(ALLOWED)["traffic"]
    assert internet.connected() == {SHARED}
    assert (traffic["pins"], traffic["flows"]) == (1, 1)
    assert guest.is_refused(BARE, 443)
    read_to_end(lost)
    read_to_end(peer)
    assert kept.get(ALLOWED).status == 200
    assert len(internet.arrivals()) == 2
    guest.event("net.flow", address=BARE, end="revoked")


def test_a_udp_flow_ends_with_its_rule(guest, internet):
    server = internet.listen(123, kind=UDP)
    guest.allow(f"udp://{BARE}:123")
    asker = guest.connect(BARE, 123, UDP)
    asker.send(b"before")
    assert server.recv(99) == b"before"
    assert guest.allow()["traffic"]["flows"] == 0
    asker.send(b"after")
    with pytest.raises(OSError, match=r"refused|No route"):
        asker.recv(99)
    assert len(internet.arrivals()) == 1


def test_a_narrower_rule_ends_the_requests_that_it_does_not_allow(guest, internet):
    server = internet.listen(443)
    guest.allow(BARE_NAME)
    connection = Http2(guest, BARE_NAME)
    id = connection.begin(BARE_NAME, "/admin/feed")
    peer = internet.accept(server, tls=True)
    read_until(peer, b"\r\n\r\n")
    peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nbefore")
    connection.wait(id, lambda stream: stream.body)

    guest.allow(f"https://{BARE_NAME}/v1/")
    assert read_to_end(peer) == b""
    with suppress(*CUT_OFF):
        assert connection.wait(id).reset


def test_an_opaque_connection_ends_when_its_name_comes_to_be_inspected(guest, internet):
    guest.allow(f"tls://{ALLOWED}")
    connection = guest.https(ALLOWED)
    assert connection.get(ALLOWED).status == 200
    guest.allow(ALLOWED)
    with pytest.raises(CUT_OFF):
        connection.get(FORBIDDEN)
    assert internet.requests(FORBIDDEN) == []
