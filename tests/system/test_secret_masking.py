"""A server that repeats a secret does not get it into the guest."""

import gzip
import json
import struct
from urllib.parse import quote

import pytest

from harness.guest import read_exactly, read_until, request
from harness.http2 import Http2
from harness.keeper import BEARER, HOST, basic, reply

pytestmark = pytest.mark.unsanitized

ALLOWED = "allowed.example.com"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
UPGRADE = ["Connection: Upgrade", "Upgrade: websocket"]


def stars(text):
    return b"*" * len(text)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def test_every_part_of_any_reply_from_a_bound_host_is_masked(guest, keeper, origin):
    guest.allow(HOST)
    value = keeper.set("K", f"https://{HOST}/api")
    stand_in = keeper.grant("K")
    connection = guest.https(HOST)

    forms = [value, quote(value, "").encode(), quote(value).lower().encode()]
    forms += [basic(b"me:" + value + b"!").split()[1]]
    header = f"Authorization: {basic(f'me:{stand_in}!'.encode()).decode()}"
    answer = reply(b" ".join(forms), b"302 Found", [b"Location: https://example.net/?" + forms[1]])
    _, response = origin.exchange(connection, request(HOST, "/api", headers=[header]), answer)
    assert response.body == b" ".join(map(stars, forms))
    assert response.headers["Location"] == "https://example.net/?" + "*" * len(forms[1])

    # This request carries nothing.
    connection.sendall(request(HOST, "/logs"))
    source, _ = origin.receive()
    source.sendall(b"HTTP/1.1 103 %s\r\nLink: %s\r\n\r\n" % (value, value) + CHUNKED)
    source.sendall(chunk(b"<" + value[:9]))
    got = read_until(connection, b"<")
    source.sendall(chunk(value[9:] + b">" + value[:2]) + b"0\r\nX-Key: %s\r\n\r\n" % value)
    got += read_until(connection, b"X-Key: %s\r\n\r\n" % stars(value))
    assert got.count(stars(value)) == 4 and value[:9] not in got and value[:2] in got


def test_it_is_masked_in_a_url_that_comes_back_inside_another(guest, keeper, origin):
    guest.allow(HOST)
    value = keeper.set("K", HOST, in_query=["key"])
    connection = guest.https(HOST)
    twice = quote(quote(value, ""), "").encode()
    answer = reply(b"", b"302 Found", [b"Location: /login?next=%2F%3Fkey%3D" + twice])
    _, response = origin.exchange(connection, request(HOST, f"/?key={keeper.grant('K')}"), answer)
    assert response.headers["Location"].endswith("%3D" + "*" * len(twice))


def test_it_is_masked_between_two_http2_connections(guest, keeper):
    guest.allow(ALLOWED)
    value = keeper.set("K", ALLOWED, header="X-Key: <{}>")
    keeper.grant("K")
    stream = Http2(guest, ALLOWED).get(ALLOWED, "/app/")
    assert json.loads(stream.body)["headers"]["x-key"].encode() == b"<%s>" % stars(value)


def test_a_request_with_a_secret_gets_no_compressed_or_partial_reply(guest, keeper, origin):
    guest.allow(HOST)
    value = keeper.set("K", f"https://{HOST}/api", header=BEARER)
    keeper.grant("K")
    connection = guest.https(HOST)
    headers = ["Accept-Encoding: gzip", "Range: bytes=0-8", "If-Range: x"]
    headers += ["Sec-WebSocket-Extensions: permessage-deflate", "Grpc-Accept-Encoding: gzip"]

    for answer in (
        reply(gzip.compress(value), headers=[b"Content-Encoding: gzip"]),
        reply(value[:9], b"206 Partial Content"),
    ):
        seen, response = origin.exchange(connection, request(HOST, "/api", headers=headers), answer)
        assert b"Accept-Encoding: identity" in seen
        assert not [header for header in headers if header.encode() in seen]
        assert response.status == 502 and "could hide a secret" in response.text

        seen, response = origin.exchange(connection, request(HOST, "/", headers=headers), answer)
        assert all(header.encode() in seen for header in headers)
        assert answer.endswith(response.body) and response.status < 300


def test_nothing_more_passes_once_a_message_could_not_be_masked(guest, keeper, origin):
    guest.allow(HOST)
    keeper.set("K", HOST, header=BEARER)
    keeper.grant("K")
    connection = guest.https(HOST)
    head = CHUNKED.replace(b"OK", b"OK\r\nContent-Type: application/grpc")
    answer = head + chunk(b"\1\0\0\0\4") + chunk(b"gzip") + chunk(b"")
    _, response = origin.exchange(connection, request(HOST), answer)
    assert response.status == 502 and response.text.endswith("a message is compressed\n")
    assert origin.exchange(connection, request(HOST), reply(b"next"))[1].body == b"next"


def test_a_stream_is_masked_with_the_value_it_began_with_and_the_present_one(guest, keeper, origin):
    def passes(*values):
        source.sendall(chunk(b"data: %s\n\n" % b" ".join(values)))
        return read_until(connection, b"\n\n")

    guest.allow(HOST)
    old = keeper.set("K", HOST, header=BEARER)
    keeper.grant("K")
    connection = guest.https(HOST)
    connection.sendall(request(HOST))
    source, _ = origin.receive()
    source.sendall(CHUNKED)
    assert b"data: %s\n\n" % old[:9] in passes(old[:9])
    new = keeper.set("K")
    assert passes(old, new).count(stars(old)) == 2
    keeper.grant()
    assert stars(old) in passes(old)


def frame(first, payload):
    return bytes([first, len(payload)]) + payload


def open_websocket(guest, origin):
    connection = guest.https(HOST)
    connection.sendall(request(HOST, headers=UPGRADE))
    source, seen = origin.receive()
    source.sendall("\r\n".join(["HTTP/1.1 101 Yes", *UPGRADE, "", ""]).encode())
    read_until(connection, b"\r\n\r\n")
    return connection, source, seen


def test_a_websocket_that_is_older_than_the_grant_does_not_stall(guest, keeper, origin):
    guest.allow(HOST)
    connection, source, _ = open_websocket(guest, origin)
    value = keeper.set("K", HOST)
    keeper.grant("K")
    source.sendall(frame(0x81, value + b" 100%"))
    masked = frame(0x81, stars(value) + b" 100%")
    assert read_exactly(connection, len(masked)) == masked


def test_a_websocket_is_masked_message_by_message(guest, keeper, origin):
    guest.allow(HOST)
    value = keeper.set("K", HOST, header=BEARER)
    keeper.grant("K")
    connection, source, seen = open_websocket(guest, origin)
    assert value in seen

    source.sendall(frame(0x81, value[:9]))
    assert read_exactly(connection, 11) == frame(0x81, value[:9])
    source.sendall(frame(0x01, value[:9]) + frame(0x80, value[9:]))
    masked = frame(0x01, stars(value[:9])) + frame(0x80, stars(value[9:]))
    assert read_exactly(connection, len(masked)) == masked


def test_grpc_is_masked_message_by_message_and_keeps_its_trailers(guest, keeper):
    def message(data):
        return struct.pack("!BI", 0, len(data)) + data

    name, value = "grpc.example.com", b"A TOKEN THAT THE SERVER CAN SHOUT"
    guest.allow(name)
    binding = {"rules": [name], "header": BEARER}
    guest.client.call("secret.set", name="K", value=value, binding=binding)
    keeper.grant("K")
    connection = Http2(guest, name)
    headers = [("content-type", "application/grpc"), ("te", "trailers")]
    call = connection.begin(name, "/t/Shout", "POST", headers, end=False)
    expected = b""
    for said, heard in ((value[:9], value[:9]), (value, stars(value))):
        connection.send(call, message(said.lower()))
        expected += message(heard)
        stream = connection.wait(call, lambda s, want=expected: len(s.body) >= len(want))
        assert stream.body == expected
    connection.send(call, b"", end=True)
    assert connection.wait(call).headers["grpc-message"] == "hoarse"
    guest.event("secret.used", request="POST /t/Shout")
