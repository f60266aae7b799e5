"""Where a secret goes, and when it stops going there. The server's own view is the judge."""

import os
from unittest.mock import patch
from urllib.parse import quote

import pytest

from harness.env import wait_until
from harness.gate import StandInGate
from harness.guest import Guest, read_to_end, request
from harness.http2 import Http2
from harness.keeper import BEARER, HOST, Keeper, Origin, basic, reply

pytestmark = pytest.mark.unsanitized

ALLOWED, OTHER = "allowed.example.com", "other.example.com"


def bearer(placeholder, target="/", method="GET", host=HOST):
    return request(host, target, method, [f"Authorization: Bearer {placeholder}"])


def test_a_placeholder_is_replaced_only_where_the_binding_says(guest, keeper, origin):
    guest.allow(HOST)
    value = keeper.set("K", HOST, in_headers=["Authorization", "X-Key"], in_query=["key"])
    stand_in = keeper.grant("K")
    connection = guest.https(HOST)

    headers = [f"Authorization: {basic(f'git:{stand_in}'.encode()).decode()}", f"x-key: {stand_in}"]
    headers += [f"Referer: {stand_in}", f"Content-Length: {len(stand_in)}"]
    target = f"/{stand_in}?other={stand_in}&key={stand_in}"
    connection.sendall(request(HOST, target, "POST", headers) + stand_in.encode())
    source, seen = origin.receive(body=stand_in.encode())
    source.sendall(reply())
    assert connection.begin_response().status == 200
    lines = seen.split(b"\r\n")
    assert lines[0].split()[1].decode() == f"/{stand_in}?other={stand_in}&key={quote(value, '')}"
    assert {b"Authorization: " + basic(b"git:" + value), b"x-key: " + value} < set(lines)
    assert f"Referer: {stand_in}".encode() in lines

    guest.event("secret.used", secret="K", name=HOST, request=f"POST /{stand_in}", count=1)


def test_it_goes_only_to_the_bound_path_method_port_and_scheme(guest, internet, keeper, origin):
    guest.allow(HOST, f"{HOST}:8443")
    value = keeper.set("K", f"GET,TRACE https://{HOST}/org/repo", header=BEARER)
    keeper.grant("K")
    connection = guest.https(HOST)

    def carries(target="/org/repo", method="GET"):
        return value in origin.sees(connection, bearer("mine", target, method))

    assert carries() and carries("/org/repo/x?y") and carries("/org/%72epo/")
    for target in ("-private", "/../x", "/%2e%2e/x", "/..%2fx", "/..;/x", "/..\\x"):
        assert not carries(f"/org/repo{target}"), target
    assert not carries(method="DELETE") and not carries(method="TRACE")

    elsewhere = bearer("mine", "/org/repo", host=f"{HOST}:8443")
    assert b"Bearer mine" in Origin(internet, 8443).sees(guest.https(HOST, 8443), elsewhere)
    origin.tls = False
    in_the_clear = bearer("mine", "/org/repo", host=f"{HOST}:443")
    assert b"Bearer mine" in origin.sees(guest.connect(HOST, 443), in_the_clear)


def test_a_server_that_cannot_prove_its_name_gets_nothing(guest, internet, keeper):
    names = ["misnamed.example.com", "untrusted.example.com", ALLOWED]
    guest.allow(*names)
    keeper.set("K", *names, header=BEARER)
    keeper.grant("K")
    assert [guest.https(name).get(name).status for name in names] == [502, 502, 200]
    assert [entry["host"] for entry in internet.requests()] == [ALLOWED]
    guest.event("secret.used", name=ALLOWED)
    assert len(guest.events("secret.used")) == 1


def test_a_redirect_carries_nothing_to_another_host(guest, keeper, origin):
    guest.allow(ALLOWED, HOST)
    keeper.set("K", ALLOWED)
    stand_in = keeper.grant("K")
    url = f"https://{ALLOWED}/redirect?to=https://{HOST}/"
    call = guest.send("process.run", argv=["sh", "-c", f'curl -u "me:$K" --location-trusted {url}'])
    source, seen = origin.receive()
    source.sendall(reply())
    assert guest.client.wait(call)["exit_code"] == 0
    assert basic(f"me:{stand_in}".encode()) in seen
    assert [used["name"] for used in guest.events("secret.used")] == [ALLOWED]


def test_every_change_holds_for_the_next_request_on_an_open_connection(guest, keeper, origin):
    def sent():
        return origin.sees(connection, bearer("none")).split(b"Bearer ")[1].split()[0]

    def refusal():
        response = connection.get(HOST)
        assert response.status == 403
        return response.text

    guest.allow(HOST)
    connection = guest.https(HOST)
    assert sent() == b"none"
    first = keeper.set("K", HOST, header=BEARER)
    assert sent() == b"none"
    keeper.grant("K")
    assert sent() == first
    assert keeper.set("K") == sent()

    guest.client.call("secret.delete", name="K")
    assert "the secret 'K' is missing" in refusal()
    assert keeper.set("K", HOST, header=BEARER, expires_ms=2**42) == sent()
    keeper.expire("K")
    assert "the secret 'K' has expired" in refusal()

    keeper.set("K")
    keeper.grant()
    assert sent() == b"none"


def test_a_request_that_is_still_waiting_for_its_server_loses_a_revoked_one(guest, keeper, origin):
    guest.allow(HOST)
    keeper.set("K", HOST, header=BEARER)
    keeper.grant("K")
    guest.https(HOST).sendall(bearer("none"))
    wait_until(lambda: guest.traffic()["flows"] == 1, "the gate to dial")
    keeper.grant()
    assert b"Bearer none" in origin.receive()[1]


def test_a_change_is_not_confirmed_before_the_gate_has_it_or_is_dead(guest, keeper):
    guest.allow(HOST)
    value = keeper.set("K", HOST)
    keeper.set("FAR", OTHER)
    keeper.set("OTHERS", HOST)
    keeper.grant("K", "FAR")
    admin = guest.daemon.connect()
    with StandInGate(guest) as gate:
        for name in ("FAR", "OTHERS"):
            assert gate.refused("egress.used", secret=name, count=1).code == "permission_denied"
        gate.call("egress.used", secret="K", count=1)

        calls = [admin.send("secret.set", name="K", value=value)]
        calls += [admin.send("secret.delete", name="K"), admin.send("grant.set", sandbox=guest.id)]
        admin.call("secret.set", name="OTHERS", value=value)  # It has waited for the database.
        assert not set(calls) & set(admin.replies)
    for call in calls:
        admin.wait(call)


def test_one_that_was_never_set_is_named_in_a_403(guest, internet, keeper):
    guest.allow(ALLOWED)
    stand_in = keeper.grant("LATER")
    connection = guest.https(ALLOWED)
    response = connection.exchange(bearer(stand_in, host=ALLOWED))
    assert response.status == 403 and "the secret 'LATER' is missing" in response.text
    assert internet.arrivals() == []
    keeper.set("LATER", ALLOWED)
    assert connection.exchange(bearer(stand_in, host=ALLOWED)).status == 200
    guest.event("secret.used", secret="LATER")


def test_under_public_only_a_bound_host_is_inspected(guest, keeper, origin):
    def opaque(name):
        connection = guest.connect(name, 443).tls(name)
        assert connection.issuer() == "ca"
        assert connection.get(name).status == 200
        return connection

    guest.allow("public")
    value = keeper.set("K", ALLOWED, HOST, header=BEARER)
    bound, unbound = opaque(ALLOWED), opaque(OTHER)
    keeper.grant("K")
    assert read_to_end(bound) == b""
    assert unbound.get(OTHER).status == 200
    assert value in origin.sees(guest.https(HOST), request(HOST))
    opaque("forbidden.example.com")  # It has the same address.
    keeper.grant()
    opaque(ALLOWED)


def test_each_change_is_an_event_with_its_caller(guest, keeper):
    after = guest.client.call("event.read", after=2**62)["next"]
    keeper.set("K", HOST, OTHER, memory_only=True)
    keeper.grant("K", "L:TOKEN")
    guest.client.call("secret.delete", name="K")
    events = guest.client.call("event.read", after=after, kinds=["secret", "grant"])["events"]
    rules = f"https://{HOST}/ | https://{OTHER}/"
    assert [(event["kind"], event["details"]) for event in events] == [
        ("secret.set", {"secret": "K", "rules": rules, "storage": "memory"}),
        ("grant.changed", {"secrets": "K:K | L:TOKEN"}),
        ("secret.deleted", {"secret": "K"}),
    ]
    assert {event["caller"] for event in events} == {f"uid:{os.getuid()}"}


def test_a_flood_of_uses_is_counted(guest, keeper):
    def counts():
        return [int(used["count"]) for used in guest.events("secret.used")]

    guest.allow(ALLOWED)
    keeper.set("K", ALLOWED, header=BEARER)
    keeper.grant("K")
    connection, sent = Http2(guest, ALLOWED), 0
    while max(counts(), default=0) < 2:
        assert sent < 5000
        with patch.object(connection, "flush"):
            ids = [connection.begin(ALLOWED) for _ in range(100)]
        connection.flush()
        assert {connection.wait(id).status for id in ids} == {200}
        sent += len(ids)
    wait_until(lambda: sum(counts()) == sent, "every use to be counted")


def test_the_command_line_warns_of_a_grant_that_cannot_work(online_daemon, keeper):
    for name, host in (("GOOD", HOST), ("FAR", OTHER), ("PINNED", ALLOWED)):
        keeper.set(name, host)
    flags = [f"--secret={name}" for name in ("GOOD:TOKEN", "FAR", "PINNED", "ABSENT")]
    flags += [f"--allow={HOST}", f"--allow=tls://{ALLOWED}", "--name=granted"]
    far, pinned, absent = online_daemon.cli("create", *flags).stderr.decode().splitlines()
    try:
        assert "'FAR'" in far and f"--allow 'https://{OTHER}/'" in far
        assert "'PINNED'" in pinned and "tls://" in pinned
        assert "'ABSENT' does not exist" in absent

        def show(script, *flags):
            return online_daemon.cli("exec", *flags, "granted", "sh", "-c", script).stdout.decode()

        stand_in = show("printf $TOKEN")
        assert stand_in.startswith("hutch_") and stand_in != show("printf $FAR")
        assert show("printf $TOKEN", "-eTOKEN=mine") == "mine"
        for bad in (["GOOD=hunter2"], ["GOOD:1"], ["GOOD:A", "FAR:A"]):
            result = online_daemon.cli("grant", "set", "granted", *bad, check=False)
            assert result.returncode == 125 and b"hunter2" not in result.stderr
        assert online_daemon.cli("grant", "set", "granted", "GOOD:A", "GOOD").stderr == b""
        assert show("printf $A,$GOOD,$TOKEN") == f"{stand_in},{stand_in},"
        assert online_daemon.cli("grant", "ls", "granted").stdout.decode().count(stand_in) == 2
    finally:
        online_daemon.cli("rm", "granted")


def test_grants_and_stored_values_outlast_the_daemon(new_online_daemon, internet, origin):
    daemon = internet.start_daemon(new_online_daemon(), {"daemon.on_exit": "keep"})
    guest = Guest(daemon, internet, allow=["public"], secrets=["KEPT", "FLEETING"])
    keeper = Keeper(guest)
    value = keeper.set("KEPT", f"https://{HOST}/kept")
    keeper.set("FLEETING", f"https://{HOST}/fleeting", header=BEARER, memory_only=True)
    stand_in = guest.sh("printf $KEPT")
    daemon.stop()

    internet.start_daemon(daemon)
    guest.reconnect()
    connection = guest.https(HOST)
    assert value in origin.sees(connection, bearer(stand_in, "/kept"))
    assert "the secret 'FLEETING' is missing" in connection.get(HOST, "/fleeting").text
