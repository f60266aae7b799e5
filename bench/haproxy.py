"""
HAProxy in a gate's place. It listens where the gate of a real sandbox does, as SO_REUSEPORT lets
root do, so the packets of both cross the same TAP, programs and rules.
"""

import ctypes
import socket
import struct

from testbed import HTTP1_PORT, HTTP2_PORT, NAME, OPAQUE_PORT, ORIGIN, PROXY_CPU, Testbed

FIRST_GATE_PORT, MARK_PASS = 1024, 0x10000  # as in src/net/slot.c and bpf/filter.h
SO_ATTACH_REUSEPORT_CBPF, BPF_RETURN = 51, 0x06
PORTS = [OPAQUE_PORT, HTTP1_PORT, HTTP2_PORT]

# The sizes are the gate's. HAProxy's own are smaller, and slower.
COMMON = """
global
    nbthread 1
    maxconn 256
    tune.bufsize 65536
    tune.pipesize 1048576
    tune.h2.initial-window-size 4194304
defaults
    timeout connect 10s
    timeout client 60s
    timeout server 60s
"""


def opaque(fd: int) -> str:
    return f"""
listen opaque
    mode tcp
    option splice-response
    bind fd@{fd}
    server origin {ORIGIN}:{OPAQUE_PORT}
"""


def inspected(fd: int, port: int, alpn: str) -> str:
    return f"""
listen inspected{port}
    mode http
    bind fd@{fd} ssl crt site.pem alpn {alpn}
    http-request deny unless {{ req.hdr(host),host_only -i {NAME} }}
    server origin {ORIGIN}:{port} ssl verify required ca-file ca.pem sni str({NAME}) alpn {alpn}
"""


def listen_beside_gate(bed: Testbed) -> socket.socket:
    assert bed.slots
    port = FIRST_GATE_PORT + int(bed.tap.removeprefix("slot"))
    with bed.slots.entered():
        listener = bed.stack.enter_context(socket.socket())
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, bed.tap.encode())
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, MARK_PASS | port)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    listener.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
    listener.bind(("127.0.0.1", port))
    listener.listen()
    return listener


class Haproxy:
    def __init__(self, bed: Testbed) -> None:
        self.listeners = [listen_beside_gate(bed) for _ in PORTS]
        fds = [listener.fileno() for listener in self.listeners]
        (bed.folder / "haproxy.cfg").write_text(
            COMMON
            + opaque(fds[0])
            + inspected(fds[1], HTTP1_PORT, "http/1.1")
            + inspected(fds[2], HTTP2_PORT, "h2")
        )
        self.pid = bed.serve(bed.proxy, PROXY_CPU, "haproxy", "-db", "-f", "haproxy.cfg", fds=fds)

    def take_connections(self, port: int | None) -> None:
        """All that come from now on, as if to this port. With None, the gate has them back."""
        index = 0 if port is None else 1 + PORTS.index(port)
        program = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RETURN, 0, 0, index))
        option = struct.pack("HP", 1, ctypes.addressof(program))
        self.listeners[0].setsockopt(socket.SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, option)
