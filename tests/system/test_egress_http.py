"""What must still work when the gate reads every request, and what it takes out."""

import hashlib
import json
import struct
from contextlib import suppress

import pytest

from harness import site
from harness.guest import CUT_OFF, read_exactly, read_to_end, read_until, request
from harness.http2 import Http2

pytestmark = pytest.mark.unsanitized

ALLOWED, BARE = "allowed.example.com", "bare.example.com"
CHUNKED = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_either_version_of_http_reaches_a_server_of_either(guest, internet, version):
    old, new = f"https://{ALLOWED}:8443", "https://h2.example.com"
    guest.allow(old, new)
    guest.call("file.write", path="/tmp/up", data=site.BIG[:300_000])
    common = [f"--http{version}", "--write-out", "%{stderr}%{http_version} %{http_code},"]
    common += ["--cacert", "/tmp/ca.pem"]  # and the folder of roots: the bundle is slow to load
    status, said = guest.curl(
        *(*common, f"{old}/files/big", "-o", "/tmp/big", "--next"),
        *(*common, "--data-binary", "@/tmp/up", f"{old}/app/", "-o", "/tmp/seen", "--next"),
        *(*common, "--data-binary", "@/tmp/up", f"{new}/", "-o", "/tmp/echo"),
    )
    assert (status, said) == (0, f"{version} 200," * 3)
    big, seen, echo = (
        guest.call("file.read", path=f"/tmp/{name}")["data"] for name in ("big", "seen", "echo")
    )
    assert big == site.BIG
    assert echo == site.BIG[:300_000]
    assert json.loads(seen)["sha256"] == hashlib.sha256(echo).hexdigest()
    assert {entry["protocol"] for entry in internet.requests()} == {"HTTP/1.1"}


def test_streams_of_one_connection_do_not_wait_for_each_other(guest):
    guest.allow(ALLOWED)
    connection = Http2(guest, ALLOWED)
    upload = connection.begin(ALLOWED, "/app/", "POST", end=False)
    others = [connection.begin(ALLOWED, f"/{i}") for i in range(20)]
    assert {connection.wait(id).text for id in others} == {f"{ALLOWED}\n"}
    connection.send(upload, b"late", end=True)
    assert hashlib.sha256(b"late").hexdigest() in connection.wait(upload).text


@pytest.mark.parametrize("name", ["misnamed.example.com", "untrusted.example.com"])
def test_a_server_that_cannot_prove_its_name_is_sent_no_request(guest, internet, name):
    guest.allow(name)
    response = guest.https(name).get(name)
    assert response.status == 502
    assert "certificate" in response.text
    assert internet.requests() == []

    guest.allow(f"tls://{name}")
    assert guest.connect(name, 443).tls(name, verify=False).get(name).status == 200


@pytest.mark.parametrize("h2", [False, True], ids=["http1", "http2"])
def test_headers_that_would_route_to_another_host_are_taken_out(guest, h2):
    routing = ("x-forwarded-host", "forwarded", "x-host", "x-original-url", "x-rewrite-url")
    sent = dict.fromkeys(routing, "forbidden.example.com") | {"x-kept": "a, b; c"}
    guest.allow(ALLOWED)
    if h2:
        response = Http2(guest, ALLOWED).get(ALLOWED, "/app/", headers=sent.items())
    else:
        response = guest.https(ALLOWED).get(ALLOWED, "/app/", headers=map(": ".join, sent.items()))
    seen = json.loads(response.body)["headers"]
    assert {name: seen[name] for name in sent if name in seen} == {"x-kept": "a, b; c"}


@pytest.mark.parametrize("tls", [False, True], ids=["ws", "wss"])
def test_a_websocket_carries_messages_both_ways(guest, tls):
    guest.allow(ALLOWED)
    connection = guest.https(ALLOWED) if tls else guest.connect(ALLOWED, 80)
    headers = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    headers += [f"Sec-WebSocket-Key: {'A' * 22}=="]
    connection.sendall(request(ALLOWED, "/websocket", headers=headers))
    assert read_until(connection, b"\r\n\r\n\x81\x07welcome").startswith(b"HTTP/1.1 101")
    for word in (b"one", b"two"):
        connection.sendall(b"\x81\x83\0\0\0\0" + word)
        assert read_exactly(connection, 5) == b"\x81\x03" + word.upper()


@pytest.mark.parametrize("h2", [False, True], ids=["http1", "http2"])
def test_each_server_sent_event_arrives_before_the_next_is_sent(guest, internet, h2):
    server = internet.listen(443)
    guest.allow(BARE)
    if h2:
        connection = Http2(guest, BARE)
        id = connection.begin(BARE)
    else:
        connection = guest.https(BARE)
        connection.sendall(request(BARE))
    source = internet.accept(server, tls=True)
    read_until(source, b"\r\n\r\n")
    source.sendall(CHUNKED)
    for event in (b"data: 1\n\n", b"data: 2\n\n", b"data: 3\n\n"):
        source.sendall(chunk(event))
        if h2:
            assert not connection.wait(id, lambda s, event=event: s.body.endswith(event)).reset
        else:
            read_until(connection, event)

    connection.socket.close() if h2 else connection.close()
    assert read_to_end(source) == b""


def test_grpc_streams_both_ways_and_ends_with_its_trailers(guest):
    def message(data):
        return struct.pack("!BI", 0, len(data)) + data

    name = "grpc.example.com"
    guest.allow(name)
    connection = Http2(guest, name)
    headers = [("content-type", "application/grpc"), ("te", "trailers")]
    call = connection.begin(name, "/t/Shout", "POST", headers, end=False)
    for word in (b"one", b"two"):
        connection.send(call, message(word))
        connection.wait(call, lambda s, word=word: s.ended or s.body.endswith(word.upper()))
    connection.send(call, b"", end=True)
    stream = connection.wait(call)
    assert stream.body == message(b"ONE") + message(b"TWO")
    assert (stream.headers["grpc-status"], stream.headers["grpc-message"]) == ("11", "hoarse")


def test_a_response_that_is_cut_short_does_not_look_whole(guest, internet):
    server = internet.listen(443)
    guest.allow(BARE)
    connection = Http2(guest, BARE)
    id = connection.begin(BARE)
    source = internet.accept(server, tls=True)
    read_until(source, b"\r\n\r\n")
    source.sendall(CHUNKED + chunk(b"half"))
    connection.wait(id, lambda stream: stream.body)
    source.close()
    with suppress(*CUT_OFF):
        connection.wait(id)
    assert not connection.streams[id].ended


def test_a_response_may_end_with_a_bare_close_as_python_s_servers_give(guest, internet):
    server = internet.listen(443)
    guest.allow(BARE)
    connection = guest.https(BARE)
    connection.sendall(request(BARE))
    source = internet.accept(server, tls=True)
    read_until(source, b"\r\n\r\n")
    source.sendall(b"HTTP/1.0 200 OK\r\n\r\nall of it")
    source.close()  # with no close_notify
    assert connection.begin_response().read() == b"all of it"


def test_a_server_that_is_down_is_a_502(guest):
    guest.allow(BARE)
    response = guest.https(BARE).get(BARE)
    assert response.status == 502
    assert "Connection refused" in response.text
