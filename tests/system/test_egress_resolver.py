"""The daemon's own lookups and dials, on networks that are less kind than the test hosts'."""

import time

import msgpack

from harness import dns, site
from harness.env import wait_until
from harness.gate import StandInGate, number
from harness.guest import Guest
from harness.site import BARE, OTHER, RESOLVER, SHARED

ALLOWED = "allowed.example.com"
CROWD = 100  # more than may be asked of the resolver at once
CURRENT_MIN_S = 1


def call_at_once(gate, method, **params):
    """In one write, so that the daemon has them all before any answer. Returns the errors."""
    ids = range(gate.last_id + 1, gate.last_id + 1 + CROWD)
    gate.last_id += CROWD
    gate.socket.sendall(b"".join(msgpack.packb([0, id, method, [params]]) for id in ids))
    return [error for _, _, error, _ in (gate.next_frame() for _ in ids) if error]


def test_a_crowd_of_lookups_or_dials_shares_one_query(guest, internet):
    name = f"brief.{site.LIAR}"
    internet.lie(name, [dns.record(name, BARE, ttl=0)])
    internet.listen(22)
    guest.allow(f"tcp://{name}:22")
    with StandInGate(guest) as gate:
        assert call_at_once(gate, "egress.resolve", name=name) == []
        assert internet.lookups() == [("A", name)]
        time.sleep(CURRENT_MIN_S)  # a slow machine can only make the pin more stale
        assert call_at_once(gate, "egress.dial", name=name, address=number(BARE), port=22) == []
        assert internet.lookups() == [("A", name)] * 2


def test_a_dial_that_is_given_up_holds_no_flow(guest, internet):
    # With its backlog full, it drops every SYN.
    internet.listen(22).listen(0)
    guest.allow(BARE)
    with StandInGate(guest) as gate:
        gate.dial(address=number(BARE), port=22)
        stuck = gate.send("egress.dial", address=number(BARE), port=22)
        gate.notify("rpc.cancel", id=stuck)
        assert gate.next_frame()[2]["code"] == "cancelled"
        assert guest.traffic()["flows"] == 1


def test_having_no_ipv6_route_does_not_hide_why_ipv4_failed(guest, internet):
    name = "unrouted.example.com"
    guest.allow(name)
    refused = guest.connect(name, 80).get(name)
    assert ("AAAA", name) in internet.lookups()
    assert refused.status == 502
    assert f"{BARE}: Connection refused" in refused.text


def test_the_hosts_servers_are_followed_when_they_change(new_online_daemon, internet, tmp_path):
    def asks_the_other():
        return guest.dig(ALLOWED).addresses and ("udp", OTHER, 53) in internet.arrivals()

    servers = tmp_path / "resolv.conf"
    servers.write_text(f"nameserver {RESOLVER}\n")
    mount = ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /etc/resolv.conf; exec "$@"']
    wrapper = [*internet.home.wrapper, *mount, servers]
    daemon = new_online_daemon().start({"network.resolver": None}, wrapper=wrapper)
    guest = Guest(daemon, internet, allow=[ALLOWED])
    assert guest.dig(ALLOWED).addresses == [SHARED]
    assert not asks_the_other()

    servers.write_text(f"nameserver {OTHER}\n")
    wait_until(asks_the_other, "the new server to be asked")


def test_names_being_looked_up(guest, limit):
    guest.allow("*.example.com")
    with StandInGate(guest) as gate, guest.daemon.stopped(guest.daemon.helpers()["hutch-resolver"]):
        for n in range(limit + 1):
            last = gate.send("egress.resolve", name=f"n{n}.example.com")
        _, id_, error, _ = gate.next_frame()
        assert (id_, error["code"]) == (last, "busy")


def test_addresses_in_an_answer(guest, internet, limit):
    guest.allow(f"*.{site.LIAR}")
    for count in (limit, limit + 1):
        name = f"has{count}.{site.LIAR}"
        internet.lie(name, [dns.record(name, f"203.0.113.{200 + n}") for n in range(count)])
        assert len(guest.dig(name).addresses) == limit
