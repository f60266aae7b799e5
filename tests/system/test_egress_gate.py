"""The gate and the VMM read a guest's bytes. Whoever takes one over gains nothing by it."""

import errno
import fcntl
import os
import socket
import struct
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgpack
import pytest

from harness import dns
from harness.daemon import status_of
from harness.gate import StandInGate, gate_pid, number, slot_of
from harness.guest import ADDRESS, GATEWAY, read_to_end
from harness.site import BARE, DAEMON, OTHER, PRIVATE, SHARED

pytestmark = pytest.mark.unsanitized

ALLOWED, FORBIDDEN = "allowed.example.com", "forbidden.example.com"
UDP = socket.SOCK_DGRAM
TUNSETIFF, IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x400454CA, 0x0002, 0x1000, 0x4000
TCP_ESTABLISHED = b"\1"
FLOWS, BATCH = 256, 64


@pytest.mark.lab
def test_a_gate_has_its_own_user_and_no_file_network_or_capability(online_daemon, internet):
    def gate_of(box):
        box.run("nslookup", FORBIDDEN)
        return Path(f"/proc/{gate_pid(online_daemon, box)}")

    client = online_daemon.connect()
    box, other = client.create(), client.create()
    assert gate_pid(online_daemon, box) is None, "it starts at the first packet"
    gate, others = gate_of(box), [gate_of(other), Path(f"/proc/{online_daemon.vmm_pid(box)}")]
    status = status_of(gate)
    (uid,) = set(status["Uid"] + status["Gid"])
    assert int(uid) > 65535
    assert uid not in [status_of(process)["Uid"][0] for process in others]
    assert status["Groups"] == []
    assert all(int(status[key][0], 16) == 0 for key in ("CapPrm", "CapEff", "CapAmb"))
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])

    daemon = Path(f"/proc/{online_daemon.process.pid}")
    for name in ("mnt", "pid", "net", "ipc"):
        assert (gate / "ns" / name).readlink() != (daemon / "ns" / name).readlink(), name
    assert list((gate / "root").iterdir()) == []
    assert (gate / "net/route").read_text().splitlines()[1:] == []
    held = [str(fd.readlink()) for fd in (gate / "fd").iterdir() if int(fd.name) > 2]
    assert {what.split(":")[0] for what in held} <= {"socket", "pipe", "anon_inode"}
    assert sum(what.startswith("socket:") for what in held) == 4, "its channel and its slot's"

    box.destroy()
    other.destroy()
    assert not gate.exists()


def public_key():
    key = subprocess.check_output(["openssl", "ecparam", "-genkey", "-name", "prime256v1"])
    return subprocess.check_output(["openssl", "pkey", "-pubout", "-outform", "DER"], input=key)[
        -65:
    ]


def test_a_stand_in_gate_gets_no_name_address_or_certificate_beyond_its_rules(
    guest, neighbour, internet
):
    def denied(method, **params):
        return gate.refused(f"egress.{method}", **params).code == "permission_denied"

    shared, key = number(SHARED), public_key()
    neighbour.allow("other.example.com", FORBIDDEN)
    neighbour.resolve("other.example.com")
    internet.forget()
    own = internet.listen(7000, DAEMON, namespace=internet.home)
    guest.allow(ALLOWED, "tls://other.example.com", "10.99.0.0/24", "192.0.2.0/24:7000")
    with StandInGate(guest) as gate:
        for name in (FORBIDDEN, f"x.{ALLOWED}", f"{FORBIDDEN} {ALLOWED}", ALLOWED.upper(), SHARED):
            assert denied("resolve", name=name), name
        assert internet.lookups() == []
        assert gate.call("egress.recall", address=number(OTHER))["names"] == []
        assert denied("dial", name=ALLOWED, address=shared, port=443), "it is not pinned yet"

        assert gate.call("egress.resolve", name=ALLOWED)["addresses"] == socket.inet_aton(SHARED)
        for dial in (
            {"name": FORBIDDEN, "address": shared, "port": 443},
            {"name": ALLOWED, "address": shared, "port": 8443},
            {"name": ALLOWED, "address": shared, "port": 443, "udp": True},
            {"name": ALLOWED, "address": number(OTHER), "port": 443},
            {"name": "other.example.com", "address": number(OTHER), "port": 443},
            {"address": shared, "port": 443},
            {"address": number(PRIVATE), "port": 80},
            {"address": number(DAEMON), "port": own.getsockname()[1]},
        ):
            assert denied("dial", **dial), dial
        assert internet.arrivals() == []
        assert gate.dial(name=ALLOWED, address=shared, port=443).getpeername() == (SHARED, 443)

        for name in (FORBIDDEN, "other.example.com", "*.example.com", f"{ALLOWED},DNS:{FORBIDDEN}"):
            assert denied("certify", name=name, port=443, public_key=key), name
        assert denied("certify", name=ALLOWED, port=8443, public_key=key)
        signed = gate.call("egress.certify", name=ALLOWED, port=443, public_key=key)["certificate"]
        show = ["openssl", "x509", "-inform", "DER", "-noout", "-ext", "subjectAltName"]
        assert subprocess.check_output(show, input=signed, text=False).split()[-1:] == [
            f"DNS:{ALLOWED}".encode()
        ]

        for method in ("policy.set", "sandbox.list", "nursery.spawn", "resolver.lookup"):
            assert gate.refused(method).code == "unknown_method"
    assert guest.https(ALLOWED).get(ALLOWED).status == 200


def test_a_stand_in_gate_cannot_keep_a_connection_that_has_lost_its_rule(guest, internet):
    server = internet.listen(22)
    guest.allow(BARE)
    with StandInGate(guest) as gate:
        kept = gate.dial(address=number(BARE), port=22)
        peer = internet.accept(server)
        kept.sendall(b"before")
        assert peer.recv(99) == b"before"

        change = guest.send("policy.set")
        _, id, method, _ = gate.next_frame()
        assert method == "gate.configure"
        gate.socket.sendall(msgpack.packb([1, id, None, {}]))
        guest.client.wait(change)
        with pytest.raises(OSError):
            kept.sendall(b"after")
        assert read_to_end(peer) == b""


def test_a_udp_socket_that_has_been_hung_up_hears_nobody(guest, internet):
    server = internet.listen(7000, kind=UDP)
    witness = internet.listen(7001, DAEMON, UDP, internet.home)
    guest.allow(f"udp://{BARE}:7000")
    with StandInGate(guest) as gate:
        gate.call(
            "egress.hang_up", **gate.call("egress.dial", address=number(BARE), port=7000, udp=True)
        )
        (kept,) = gate.sockets
        with pytest.raises(OSError):
            kept.send(b"this fails, but gives it a port")
        server.sendto(b"psst", (DAEMON, kept.getsockname()[1]))
        server.sendto(b"later", witness.getsockname())
        assert witness.recv(99) == b"later"
        with pytest.raises(BlockingIOError):
            os.read(kept.fileno(), 99)


def test_a_gate_that_stops_reading_cannot_pile_up_sockets_in_the_daemon(guest):
    dial = {"address": number(BARE), "port": 7000, "udp": True}
    guest.allow(f"udp://{BARE}:7000")
    with StandInGate(guest) as gate:
        last, before = gate.call("egress.dial", **dial)["flow"], guest.daemon.descriptors()
        for _ in range(4000):  # replies that fill the socket
            gate.send("egress." + "x" * 60)
        for first in range(last + 1, last + 1 + 3 * FLOWS, BATCH):
            for _ in range(BATCH):
                gate.send("egress.dial", **dial)
            name = f"n{first}.example.com"
            guest.denial(partial(gate.send, "egress.resolve", name=name), name=name)
            for flow in range(first, first + BATCH):
                gate.send("egress.hang_up", flow=flow)
        assert guest.daemon.descriptors() - before < FLOWS + 3 * BATCH


def test_a_gate_that_talks_nonsense_is_killed_and_replaced(guest):
    guest.allow(ALLOWED)
    with StandInGate(guest) as gate:
        gate.socket.sendall(b"\xdd\x10\0\0\0")
        assert guest.dig(ALLOWED).addresses == [SHARED]
        assert gate_pid(guest.daemon, guest) != gate.pid


@contextmanager
def as_vmm(uid, namespace):
    """With its user and no capability, though with no seccomp filter, and with a /dev/net/tun."""
    with namespace.entered(), open("/dev/net/tun", "rb", buffering=0) as tun:
        os.setegid(uid)
        os.seteuid(uid)
        try:
            yield tun
        finally:
            os.seteuid(0)
            os.setegid(0)


def test_a_vmm_in_the_slots_namespace_reaches_no_gate_guest_or_other_tap(
    guest, neighbour, internet
):
    def open_tap(name):
        flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR
        with pytest.raises(OSError) as failure:
            fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", name.encode(), flags))
        return failure.value.errno

    def try_to_reach(address, port, device):
        with socket.socket(type=UDP) as datagrams, socket.socket() as stream:
            for attempt in (datagrams, stream):
                attempt.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
                attempt.setblocking(False)
                attempt.connect_ex((address, port))
            assert stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != TCP_ESTABLISHED
            with pytest.raises(OSError):
                datagrams.send(dns.query("other.example.com"))

    neighbour.allow(ALLOWED, "other.example.com")
    listener = neighbour.open(kind=UDP)
    listener.bind((ADDRESS, 5000))
    guest.dig(ALLOWED)
    neighbour.dig(ALLOWED)
    uid = int(status_of(Path(f"/proc/{guest.daemon.vmm_pid(guest)}"))["Uid"][0])
    # Firecracker runs here. QEMU is in an empty namespace, and so is held to more than this.
    with (
        slot_of(guest.daemon, guest) as ours,
        slot_of(guest.daemon, neighbour) as theirs,
        as_vmm(uid, ours.namespace) as tun,
    ):
        assert open_tap(ours.tap) == errno.EBUSY, "it is let in, and finds its own VMM there"
        assert open_tap(theirs.tap) == open_tap("new") == errno.EPERM
        for device in ("", theirs.tap):
            try_to_reach("127.0.0.1", theirs.port, device)
            try_to_reach(GATEWAY, 53, device)
            try_to_reach(theirs.address, 5000, device)
            try_to_reach(SHARED, 80, device)

    listener.sendto(dns.query(ALLOWED), (GATEWAY, 53))
    assert dns.Answer.parse(listener.recv(512)).addresses == [SHARED]
    assert {name for _, name in internet.lookups()} == {ALLOWED}
    assert internet.arrivals() == []
