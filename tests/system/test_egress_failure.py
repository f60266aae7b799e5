"""When a part fails, traffic stops. When it is back, the rules are as they were."""

import ctypes
import errno
import os
import signal
import socket
import struct
from contextlib import suppress
from pathlib import Path

from harness import dns
from harness.env import PATIENCE, wait_until
from harness.gate import gate_pid, kill_gate, slot_of, take_fd
from harness.guest import Guest, read_to_end, read_until
from harness.internet import ETH_P_ALL
from harness.namespace import libc
from harness.site import BARE, OTHER, SHARED

ALLOWED, FORBIDDEN = "allowed.example.com", "forbidden.example.com"
BPF = {"x86_64": 321, "aarch64": 280}[os.uname().machine]
BPF_MAP_FREEZE = 22

# It tries again when its connection ends, and then says so on its wire.
ORPHAN = f"""
import contextlib, socket
for _ in range(100):
    held = socket.socket()
    if error := held.connect_ex(("{BARE}", 22)):
        break
    with contextlib.suppress(OSError):
        held.recv(1)
print(error)
socket.socket(type=socket.SOCK_DGRAM).sendto(b"I have tried", ("{BARE}", 9))
"""


def test_a_gates_connections_die_with_it_and_the_next_has_the_same_rules(
    guest, neighbour, internet
):
    server = internet.listen(22)
    for each in (guest, neighbour):
        each.allow(ALLOWED, f"{BARE}:22")
    guest.resolve(ALLOWED)
    lost, lost_peer = guest.connect(BARE, 22), internet.accept(server)
    kept, kept_peer = neighbour.connect(BARE, 22), internet.accept(server)

    kill_gate(guest.daemon, guest)
    assert read_to_end(lost) == read_to_end(lost_peer) == b""
    guest.event("net.flow", address=BARE, end="failed")
    kept.sendall(b"still")
    assert kept_peer.recv(99) == b"still"

    assert guest.connect(SHARED, 443).tls(ALLOWED).get(ALLOWED).status == 200
    assert guest.connect(SHARED, 80).get(FORBIDDEN).status == 403


def test_without_a_daemon_nothing_passes_and_the_next_keeps_rules_and_pins(
    new_online_daemon, internet
):
    server = internet.listen(22)
    daemon = internet.start_daemon(new_online_daemon())
    guest = Guest(daemon, internet, allow=[FORBIDDEN])
    guest.allow(ALLOWED, "other.example.com", f"{BARE}:22")
    guest.resolve(ALLOWED)
    guest.resolve("other.example.com")
    guest.allow(ALLOWED, f"{BARE}:22")
    guest.call("process.start", argv=["python3", "-S", "-c", ORPHAN], process="orphan")
    peer = internet.accept(server)
    gate = Path(f"/proc/{gate_pid(daemon, guest)}")

    with (
        slot_of(daemon, guest) as slot,
        slot.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap,
    ):
        tap.bind((slot.tap, ETH_P_ALL))
        tap.settimeout(PATIENCE)
        daemon.stop(signal.SIGKILL)
        assert read_to_end(peer) == b""
        read_until(tap, b"I have tried")
    wait_until(lambda: not gate.exists(), "the gate to go")
    assert internet.arrivals() == [("tcp", BARE, 22)]

    internet.start_daemon(daemon)
    guest.reconnect()
    assert int(guest.call("process.attach", process="orphan")["stdout"]) == errno.ECONNREFUSED
    assert guest.call("policy.get")["allow"] == [ALLOWED, f"{BARE}:22"]
    assert guest.connect(SHARED, 443).tls(ALLOWED).get(ALLOWED).status == 200
    assert guest.is_refused(OTHER, 443)
    assert guest.dig(FORBIDDEN).code == dns.NXDOMAIN


def freeze_maps(daemon):
    """From now on the kernel refuses every change that the daemon makes to them."""
    for fd in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if str(fd.readlink()) == "anon_inode:bpf-map":
                copy = take_fd(daemon.process.pid, int(fd.name))
                libc.syscall(BPF, BPF_MAP_FREEZE, struct.pack("I", copy), ctypes.c_uint(4))
                os.close(copy)


def test_a_map_that_cannot_be_changed_stops_the_traffic(new_online_daemon, internet):
    server = internet.listen(22)
    daemon = internet.start_daemon(new_online_daemon())
    client = daemon.connect()
    revoking, resolving = (client.create(allow=[ALLOWED, BARE, OTHER]) for _ in range(2))
    peers = []
    for box in (revoking, resolving):
        box.call("process.start", argv=["nc", BARE, "22"], keep_stdin=True)
        peers.append(internet.accept(server))

    freeze_maps(daemon)
    assert "no network" in revoking.refused("policy.set", allow=[BARE]).message
    assert SHARED.encode() not in resolving.run("nslookup", ALLOWED)["stdout"]
    for box, peer in zip((revoking, resolving), peers, strict=True):
        assert read_to_end(peer) == b""
        assert box.run("wget", "-qO-", f"http://{OTHER}/")["exit_code"] == 1
    assert internet.arrivals() == [("tcp", BARE, 22)] * 2


def test_a_slot_that_is_used_again_inherits_nothing(new_online_daemon, internet):
    def slot_used_by(box):
        box.run("nslookup", FORBIDDEN)
        with slot_of(daemon, box) as slot:
            return slot.tap, os.fstat(slot.namespace.fd).st_ino

    # Slots are taken in turn, so only a new daemon comes back to one soon. It finds the old TAP
    # there, with its programs and pins, in a namespace that the other sandbox has kept alive.
    daemon = internet.start_daemon(new_online_daemon())
    client = daemon.connect()
    first, _ = client.create(allow=[ALLOWED, OTHER]), client.create()
    first.sh(f"wget -qO- http://{ALLOWED}/ http://{OTHER}/ && ! wget -qO- http://{BARE}/")
    assert first.call("policy.get")["traffic"]["pins"] == 1
    slot, vmm = slot_used_by(first), daemon.vmm_pid(first)
    daemon.stop(signal.SIGKILL)
    os.kill(vmm, signal.SIGKILL)

    client = internet.start_daemon(daemon).connect()
    first.through(client).destroy()
    internet.forget()
    second = client.create(allow=[ALLOWED])
    assert not any(second.call("policy.get")["traffic"].values())
    assert slot_used_by(second) == slot
    for address in (SHARED, OTHER):
        assert b"refused" in second.run("wget", "-qO-", f"http://{address}/")["stderr"]
    assert internet.arrivals() == []
    assert second.sh(f"wget -qO- http://{ALLOWED}/") == f"{ALLOWED}\n"
