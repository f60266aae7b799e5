"""Takes the place of a sandbox's agent, as root in its guest could. See proto-spec/link.md."""

import ctypes
import fcntl
import os
import select
import signal
import socket
import stat
import struct
import termios
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgpack

from .env import PATIENCE, wait_until

PIDFD_GETFD = 438
HELLO, WELCOME = b"\xfehutch?\x01", b"\xfehutch!\x01"
GREETING = struct.Struct("<8s4Q8s")
HEADER = struct.Struct("<QI4s")
TRAILER = b"--over--"
PAYLOAD_MAX = 32744


@contextmanager
def connections_of(daemon):
    """Copies of the daemon's connected Unix sockets, each with the last part of its peer's name."""
    syscall = ctypes.CDLL(None).syscall
    with ExitStack() as stack:
        pidfd = os.pidfd_open(daemon.process.pid)
        stack.callback(os.close, pidfd)
        found = []
        for number in os.listdir(f"/proc/{daemon.process.pid}/fd"):
            if (fd := syscall(PIDFD_GETFD, pidfd, int(number), 0)) < 0:
                continue
            if not stat.S_ISSOCK(os.fstat(fd).st_mode):
                os.close(fd)
                continue
            connection = stack.enter_context(socket.socket(fileno=fd))
            with suppress(OSError):
                if (peer := connection.getpeername()) and isinstance(peer, str):
                    found.append((Path(peer).name, connection))
        yield found


def link_socket(daemon, box):
    """Of a machine's sockets, the one where a call for its agent waits while the VMM is stopped."""
    sockets = {
        path.name: path
        for path in daemon.machine_of(box).rglob("*")
        if stat.S_ISSOCK(path.lstat().st_mode)
    }
    requests = []

    def unread():
        requests.append(box.send("file.stat", path="/"))
        box.client.call("ping")
        with connections_of(daemon) as connections:
            for name, connection in connections:
                if name in sockets and any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4))):
                    return sockets[name]

    pid = daemon.vmm_pid(box)
    os.kill(pid, signal.SIGSTOP)
    try:
        path = wait_until(unread, "a call to wait on the link")
    finally:
        os.kill(pid, signal.SIGCONT)
    for request in requests:
        box.client.wait(request)
    return path


class StandIn:
    """Has the daemon's new connection and the real agent's welcome, which it has not passed on."""

    def __init__(self, daemon, box):
        self.box = box
        self.input = bytearray()
        self.frames = msgpack.Unpacker()
        path = link_socket(daemon, box)
        real = path.rename(path.with_name("real"))
        with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as agent:
            listener.bind(str(path))
            os.chown(path, real.stat().st_uid, real.stat().st_gid)
            listener.listen()
            listener.settimeout(PATIENCE)
            # Every machine's link has this name. The others lose nothing by a drop.
            with connections_of(daemon) as connections:
                for name, connection in connections:
                    if name == path.name:
                        connection.shutdown(socket.SHUT_RDWR)
            self.socket, _ = listener.accept()
            self.socket.settimeout(PATIENCE)
            agent.connect(str(real))
            self.overhear_welcome(agent)

    def overhear_welcome(self, agent):
        """Only the real agent knows where the conversation stands, and what its VMM says first."""
        said = b""
        while WELCOME not in said or len(said) < said.index(WELCOME) + GREETING.size:
            ready, _, _ = select.select([self.socket, agent], [], [], PATIENCE)
            data = ready[0].recv(4096)
            assert data, "the link closed during its handshake"
            if ready[0] is agent:
                said += data
            else:
                self.input += data
                agent.sendall(data)
        start = said.index(WELCOME)
        self.socket.sendall(said[:start])
        _, self.nonce, self.epoch, self.received, _, _ = GREETING.unpack_from(said, start)
        del self.input[: self.input.index(HELLO)]

    def close(self):
        self.socket.close()

    def welcome(self, version=1, received=None):
        received = self.received if received is None else received
        self.write(GREETING.pack(WELCOME, self.nonce, self.epoch, received, version, b"greeting"))

    def write(self, data):
        """The daemon may hang up at any byte of what it dislikes."""
        with suppress(ConnectionError):
            self.socket.sendall(data)

    def packet(self, payload=b"", received=None):
        received = self.received if received is None else received
        return HEADER.pack(received, len(payload), b"data") + payload + TRAILER

    def send(self, data):
        starts = range(0, len(data), PAYLOAD_MAX)
        self.write(b"".join(self.packet(data[at : at + PAYLOAD_MAX]) for at in starts))

    def say(self, *frame):
        self.send(msgpack.packb(frame))

    def notify(self, method, **params):
        self.say(2, method, [params])

    def take(self, size):
        while len(self.input) < size:
            data = self.socket.recv(1 << 16)
            assert data, "the daemon hung up on the stand-in"
            self.input += data
        taken, self.input = self.input[:size], self.input[size:]
        return taken

    def next_frame(self):
        while (frame := next(self.frames, None)) is None:
            header = self.take(HEADER.size)
            if header.startswith(HELLO):
                self.take(GREETING.size - HEADER.size)
                continue
            _, size, _ = HEADER.unpack(header)
            self.frames.feed(self.take(size + len(TRAILER))[:size])
            self.received += size
        return frame

    def expect(self, method):
        """Returns the id and parameters of the next such request, and answers pings meanwhile."""
        while (frame := self.next_frame())[0] != 0 or frame[2] != method:
            if frame[0] == 0 and frame[2] == "ping":
                self.say(1, frame[1], None, {})
        return frame[1], frame[3][0]
