"""An upstream proxy, extra roots, and rotating the sandbox CA."""

import re
import socket

import pytest

from harness import site
from harness.env import wait_until
from harness.guest import Guest

PROXY_PORT = 3128
TINYPROXY_CONF = f"""
Port {PROXY_PORT}
Listen {site.RESOLVER}
LogLevel Connect
BasicAuth agent s3cret
"""


@pytest.fixture(scope="session")
def tinyproxy(shared_internet):
    def listening():
        with shared_internet.hosts.socket() as probe:
            return probe.connect_ex((site.RESOLVER, PROXY_PORT)) == 0

    (shared_internet.folder / "tinyproxy.conf").write_text(TINYPROXY_CONF)
    shared_internet.serve("tinyproxy", "stdbuf", "-oL", "tinyproxy", "-d", "-c", "tinyproxy.conf")
    wait_until(listening, "the proxy")


def test_a_proxy_is_asked_for_the_address_that_was_checked(new_online_daemon, internet, tinyproxy):
    def start(credentials):
        settings = {
            "network.upstream_proxy": f"http://{credentials}@{site.RESOLVER}:{PROXY_PORT}",
            "network.open_ranges": site.PRIVATE,
            "daemon.on_exit": "keep",
        }
        return internet.start_daemon(daemon, settings)

    def asked():
        return set(re.findall(r"CONNECT (\S+) HTTP", internet.log("tinyproxy")))

    daemon = new_online_daemon()
    rules = ["allowed.example.com", "private.example.com", "tcp://bare.example.com:22"]
    guest = Guest(start("agent:s3%63ret"), internet, allow=rules)
    name = "allowed.example.com"
    assert guest.https(name).get(name).text == f"{name}\n"
    assert guest.connect(name, 80).get("forbidden.example.com").status == 403

    server = internet.listen(22)
    client = guest.connect("bare.example.com", 22)
    internet.accept(server).sendall(b"first")
    assert client.recv(5, socket.MSG_WAITALL) == b"first"

    assert guest.https("private.example.com").get("private.example.com").status == 200
    assert asked() == {f"{site.SHARED}:443", f"{site.BARE}:22"}
    assert set(internet.arrivals()) == {
        ("tcp", site.RESOLVER, PROXY_PORT),
        ("tcp", site.PRIVATE, 443),
    }

    daemon.stop()
    start("agent:wrong")
    guest.reconnect()
    internet.forget()
    refused = guest.https(name).get(name)
    assert refused.status == 502
    assert re.search(r"the upstream proxy refused, with status 40[17]", refused.text)
    assert not internet.requests()
    assert "s3cret" not in daemon.log()
    guest.destroy()


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("upstream_proxy", "socks5://u:hunter2@192.0.2.9", "expected http://"),
        ("upstream_ca", "/dev/null", "has no PEM certificate"),
        ("resolver", "ns.example.com", "is not an IP address"),
        ("open_ranges", "10.0.0.0/8, everything", "everything"),
    ],
)
def test_a_bad_setting_is_named(new_daemon, setting, value, words):
    said = new_daemon().refuses_to_start({f"network.{setting}": value})
    assert f"network.{setting}" in said
    assert words in said
    assert "hunter2" not in said


def test_a_rotation_breaks_no_running_sandbox(new_online_daemon, internet):
    def issuer(guest):
        connection = guest.https(name)
        assert connection.get(name).status == 200
        return connection.issuer()

    name = "allowed.example.com"
    daemon = internet.start_daemon(new_online_daemon(), {"daemon.on_exit": "keep"})
    old = Guest(daemon, internet, allow=[name])
    old_issuer = issuer(old)
    old.client.call("pool.set", image="debian", size=1)
    wait_until(lambda: old.client.call("pool.list")["pools"][0]["ready"], "the pool")

    made = old.client.call("ca.rotate")
    new = Guest(daemon, internet, allow=[name])
    old.client.call("pool.set", image="debian", size=0)
    assert issuer(new) == f"hutch sandbox CA {made['id']}" != old_issuer
    assert issuer(old) == old_issuer

    # Without its extra roots, the next daemon signs as before, but believes no test host.
    daemon.stop()
    internet.start_daemon(daemon, {"network.upstream_ca": None})
    old.reconnect()
    connection = old.https(name)
    assert connection.issuer() == old_issuer
    assert connection.get(name).status == 502
