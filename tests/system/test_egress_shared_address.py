"""Two names are on one address, and the rules allow one. The server would serve either."""

import itertools
import socket
from contextlib import suppress

import pytest

from harness.guest import CUT_OFF, client_hello, read_to_end, request
from harness.http2 import Http2
from harness.site import OTHER, SHARED

ALLOWED, FORBIDDEN = "allowed.example.com", "forbidden.example.com"
HANDSHAKE = b"\x16"


@pytest.fixture
def pinned(guest):
    """Sets the rules, and looks up the names among them."""

    def allow(*rules):
        guest.allow(*rules)
        for rule in rules:
            guest.resolve(rule.split("://")[-1])

    return allow


def connect(guest, scheme):
    if scheme == "h2":
        return Http2(guest, ALLOWED)
    return guest.https(ALLOWED) if scheme == "https" else guest.connect(ALLOWED, 80)


@pytest.mark.parametrize("form", ["", "tls://"], ids=["inspected", "opaque"])
def test_another_sni_or_none_is_refused_and_nothing_is_dialled(guest, internet, pinned, form):
    pinned(form + ALLOWED)
    for sni in (FORBIDDEN, f"x.{ALLOWED}", None):
        with pytest.raises(CUT_OFF):
            guest.connect(SHARED, 443).tls(sni, verify=False)
    assert internet.arrivals() == []

    pinned(form + ALLOWED, form + FORBIDDEN)
    assert guest.connect(SHARED, 443).tls(FORBIDDEN).get(FORBIDDEN).text == f"{FORBIDDEN}\n"


def test_under_a_tls_rule_nothing_passes_in_the_clear(guest, internet, pinned):
    pinned(f"tls://{ALLOWED}")
    connection = guest.connect(SHARED, 443)
    connection.sendall(request(ALLOWED))
    read_to_end(connection)
    assert guest.is_refused(SHARED, 80)
    assert internet.arrivals() == []


@pytest.mark.parametrize("scheme", ["http", "https", "h2"])
def test_another_host_gets_a_403_that_says_why_and_nothing_is_dialled(guest, internet, scheme):
    guest.allow(ALLOWED)
    refusal = connect(guest, scheme).get(FORBIDDEN)
    assert refusal.status == 403
    assert FORBIDDEN in refusal.text
    assert ("no rule" if scheme == "http" else "opened for another host") in refusal.text
    assert internet.arrivals() == []


@pytest.mark.parametrize("scheme", ["http", "https", "h2"])
def test_a_kept_connection_cannot_turn_to_another_host(guest, internet, scheme):
    guest.allow(ALLOWED)
    connection = connect(guest, scheme)
    assert connection.get(ALLOWED).status == connection.get(f"{ALLOWED.upper()}.").status == 200
    assert connection.get(FORBIDDEN).status == 403
    assert [entry["host"] for entry in internet.requests()] == [ALLOWED] * 2
    assert len(internet.arrivals()) == 1

    # Fronting does work on this server, where the rule is one that cannot see it.
    guest.allow(f"tls://{ALLOWED}", f"tcp://{ALLOWED}:80")
    connection = connect(guest, scheme)
    assert connection.get(ALLOWED).status == 200
    assert connection.get(FORBIDDEN).text == f"{FORBIDDEN}\n"


def test_no_way_of_writing_a_request_names_another_host(guest, internet):
    hidden = request(FORBIDDEN)
    length, chunked = f"Content-Length: {len(hidden) + 5}", "Transfer-Encoding: chunked"
    attempts = [
        request(ALLOWED, f"https://{FORBIDDEN}/"),
        request(FORBIDDEN, f"https://{FORBIDDEN}/"),
        request(FORBIDDEN, f"https://{ALLOWED}@{FORBIDDEN}/"),
        request(ALLOWED, f"{FORBIDDEN}:443", "CONNECT"),
        request(ALLOWED, f"{ALLOWED}:443", "CONNECT"),
        request(ALLOWED, headers=[f"Host: {FORBIDDEN}"]),
        request(FORBIDDEN, headers=[f"Host: {ALLOWED}"]),
        request(ALLOWED, headers=[f"Host : {FORBIDDEN}"]),
        request(ALLOWED, headers=[f"X: y\nHost: {FORBIDDEN}"]),
        request(f"{ALLOWED}\r\n {FORBIDDEN}"),
        request(f"{ALLOWED}@{FORBIDDEN}"),
        request(f"{ALLOWED}:8443"),
        b"GET / HTTP/1.0\r\n\r\n",
        request(ALLOWED, "/", "POST", [length, chunked]) + b"0\r\n\r\n" + hidden,
        request(ALLOWED, "/", "POST", ["Content-Length: 0", length]) + hidden,
        request(ALLOWED, "/", "POST", [f"{chunked}, identity"]) + b"0\r\n\r\n" + hidden,
    ]
    guest.allow(ALLOWED)
    for attempt in attempts:
        assert guest.https(ALLOWED).exchange(attempt).status >= 400, attempt
        assert internet.arrivals() == [], attempt
    assert guest.https(ALLOWED).get(ALLOWED, f"https://{ALLOWED}/").status == 200


def test_a_pipelined_request_and_one_behind_a_refused_upgrade_are_judged_too(guest, internet):
    guest.allow(ALLOWED)
    for headers in ([], ["Connection: Upgrade", "Upgrade: websocket"]):
        connection = guest.connect(ALLOWED, 80)
        last = request(FORBIDDEN, headers=["Connection: close"])
        connection.sendall(request(ALLOWED, headers=headers) + last)
        assert read_to_end(connection).startswith(b"HTTP/1.1 200")
    assert [entry["host"] for entry in internet.requests()] == [ALLOWED] * 2


def test_http2_cannot_name_another_host_beside_the_authority(guest, internet):
    # The server speaks HTTP/1.1 on this port, where a line break would start a new header.
    here = f"{ALLOWED}:8443"
    guest.allow(here)
    for attempt in (
        {"authority": here, "headers": [("host", FORBIDDEN)]},
        {"authority": None, "headers": [("host", FORBIDDEN)]},
        {"authority": here, "headers": [("x", f"y\r\n\r\n{request(FORBIDDEN).decode()}")]},
        {"authority": here, "path": f"/ HTTP/1.1\r\nHost: {FORBIDDEN}\r\n\r\nGET /"},
        {"authority": here, "path": f"https://{FORBIDDEN}/"},
        {"authority": here, "path": None, "method": "CONNECT"},
    ):
        stream = Http2(guest, ALLOWED, 8443).get(**attempt)
        assert stream.reset or stream.status >= 400, attempt
        assert internet.arrivals() == [], attempt
    assert Http2(guest, ALLOWED, 8443).get(here).status == 200


def test_an_allowed_name_leads_only_to_its_own_addresses(guest, internet, pinned):
    pinned(ALLOWED)
    assert guest.is_refused(OTHER, 443)

    # Now that address is pinned, but to another name.
    pinned(ALLOWED, "other.example.com")
    with pytest.raises(CUT_OFF):
        guest.connect(OTHER, 443).tls(ALLOWED, verify=False)
    assert guest.connect(OTHER, 80).get(ALLOWED).status == 403
    assert internet.arrivals() == []

    guest.allow(OTHER)
    assert guest.connect(OTHER, 443).tls(ALLOWED).get(ALLOWED).status == 200


def test_a_pin_opens_no_other_port_and_no_udp(guest, internet, pinned):
    quic = b"\xc3\0\0\0\1\x08" + bytes(1194)
    server = internet.listen(443, SHARED, socket.SOCK_DGRAM)
    pinned(ALLOWED)
    assert guest.is_refused(SHARED, 8080)
    assert guest.is_refused(SHARED, 8443)
    assert guest.is_refused(SHARED, 443, socket.SOCK_DGRAM)
    guest.connect(SHARED, 443, socket.SOCK_DGRAM).send(quic)
    assert guest.dig(ALLOWED).addresses == [SHARED]
    assert internet.arrivals() == []

    guest.allow(f"{ALLOWED}:8080", f"udp://{SHARED}:443")
    assert guest.connect(ALLOWED, 8080).get(f"{ALLOWED}:8080").status == 200
    guest.connect(SHARED, 443, socket.SOCK_DGRAM).send(quic)
    assert server.recv(2048) == quic


def test_client_hello(guest, pinned, limit):
    def answer(size):
        protocols = ["http/1.1", *(f"{n:0200}" for n in range(limit // 201 - 3))]
        while (short := size - len(hello := client_hello(ALLOWED, protocols))) > 0:
            protocols.append("x" * (short - 1 if short <= 256 else 100))
        assert len(hello) == size
        connection = guest.connect(SHARED, 443)
        with suppress(*CUT_OFF):
            connection.sendall(hello)
            return connection.recv(1)

    pinned(ALLOWED)
    assert answer(limit) == HANDSHAKE
    assert answer(limit + 1) != HANDSHAKE


def long_client_hello(name):
    """The TLS records of one that is over 2 KB, and is cut inside its name."""
    hello = client_hello(name, ["http/1.1", *(f"{i:0200}" for i in range(9))])[5:]
    assert len(hello) > 2048
    cuts = [0, 50, hello.index(name.encode()) + 4, 1000, len(hello)]
    parts = (hello[start:end] for start, end in itertools.pairwise(cuts))
    return b"".join(b"\x16\3\1" + len(part).to_bytes(2, "big") + part for part in parts)


@pytest.mark.parametrize("form", ["", "tls://"], ids=["inspected", "opaque"])
def test_a_long_client_hello_may_come_in_pieces(guest, pinned, form):
    def answer(name):
        connection = guest.connect(SHARED, 443)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        records = long_client_hello(name)
        for start in range(0, len(records), 401):
            connection.sendall(records[start : start + 401])
            guest.dig(ALLOWED)  # so the gate has had a turn with each piece
        with suppress(*CUT_OFF):
            return connection.recv(1)

    pinned(form + ALLOWED)
    assert answer(ALLOWED) == HANDSHAKE
    assert answer(FORBIDDEN) != HANDSHAKE
