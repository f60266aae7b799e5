"""Frames for a guest to put on its wire, past its own network stack."""

import socket
import struct

from .guest import ADDRESS

MAC = bytes.fromhex("026875746368")
IPV4, VLAN, QINQ, IPV6 = 0x0800, 0x8100, 0x88A8, 0x86DD
MORE_FRAGMENTS = 0x2000


def checksum(data):
    total = sum(struct.unpack(f"!{(len(data) + 1) // 2}H", data + bytes(len(data) % 2)))
    return struct.pack("!H", 0xFFFF - total % 0xFFFF)


def udp(source_port, port, data):
    return struct.pack("!4H", source_port, port, 8 + len(data), 0) + data


def ping():
    return b"\x08\0" + checksum(b"\x08\0\0\0ping") + b"ping"


def ipv4(destination, payload, source=ADDRESS, protocol=17, fragment=0, options=b""):
    size = 20 + len(options)
    front = struct.pack(
        "!BBHHHBB", 0x40 | size // 4, 0, size + len(payload), 7, fragment, 64, protocol
    )
    back = socket.inet_aton(source) + socket.inet_aton(destination) + options
    return front + checksum(front + back) + back + payload


def ipv6(source, destination, payload):
    ends = (socket.inet_pton(socket.AF_INET6, address) for address in (source, destination))
    return struct.pack("!IHBB", 6 << 28, len(payload), 17, 64) + b"".join(ends) + payload


def frame(packet, ethertype=IPV4, source=MAC, tags=()):
    # VLAN 0 is only a priority, so a host takes such a frame as if it had no tag.
    tagging = b"".join(struct.pack("!HH", tag, 0) for tag in tags)
    return MAC + source + tagging + struct.pack("!H", ethertype) + packet


def wire(guest):
    """Its `send` takes a frame."""
    raw = guest.open(socket.AF_PACKET, socket.SOCK_RAW)
    raw.bind(("eth0", 0))
    return raw
