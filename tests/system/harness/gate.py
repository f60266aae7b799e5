"""Finding a sandbox's gate and slot from outside, and taking the gate's place."""

import fcntl
import os
import signal
import socket
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .env import PATIENCE, wait_until
from .namespace import Namespace, check, libc
from .rpc import Client
from .stand_in import PIDFD_GETFD

CHANNEL_FD, TCP_FD = 3, 4
FIRST_PORT = 1024
SIOCGSKNS = 0x894C


def number(address):
    return int.from_bytes(socket.inet_aton(address), "big")


def take_fd(pid, fd):
    pidfd = os.pidfd_open(pid)
    try:
        return check(libc.syscall(PIDFD_GETFD, pidfd, fd, 0))
    finally:
        os.close(pidfd)


def gate_pid(daemon, box):
    """None unless it has one."""
    cgroup = f"/hutch-{daemon.machine_of(box).name}"
    for pid in daemon.cgroup.processes():
        with suppress(FileNotFoundError, ProcessLookupError):
            program = Path(f"/proc/{pid}/exe").readlink().name
            if program == "hutch-gate" and cgroup in Path(f"/proc/{pid}/cgroup").read_text():
                return pid
    return None


def kill_gate(daemon, box):
    pid = gate_pid(daemon, box)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: gate_pid(daemon, box) != pid, "the gate to die")


@dataclass
class Slot:
    port: int
    namespace: Namespace

    @property
    def address(self):
        return f"240.0.{self.port >> 8}.{self.port & 255}"

    @property
    def tap(self):
        return f"slot{self.port - FIRST_PORT}"


@contextmanager
def slot_of(daemon, box):
    """Its gate must have answered something."""
    with socket.socket(fileno=take_fd(gate_pid(daemon, box), TCP_FD)) as listener:
        fd = fcntl.ioctl(listener, SIOCGSKNS)
        slot = Slot(listener.getsockname()[1], Namespace(f"/proc/self/fd/{fd}"))
        os.close(fd)
    try:
        yield slot
    finally:
        slot.namespace.close()


class StandInGate(Client):
    """Has the channel of a gate that is stopped, as whoever took that gate over would."""

    def __init__(self, guest):
        guest.dig("wake.example.com")
        guest.call("policy.set", allow=guest.call("policy.get")["allow"])  # nothing is under way
        self.guest = guest
        self.pid = gate_pid(guest.daemon, guest)
        os.kill(self.pid, signal.SIGSTOP)
        stat = Path(f"/proc/{self.pid}/stat")
        wait_until(lambda: stat.read_text().rsplit(") ")[-1][0] == "T", "the gate to stop")
        self.stack = ExitStack()
        self.sockets = []
        super().__init__(socket.socket(fileno=take_fd(self.pid, CHANNEL_FD)))
        self.last_id = 1 << 30  # clear of the real gate's

    def receive(self):
        data, fds, _, _ = socket.recv_fds(self.socket, 1 << 20, 16)
        for fd in fds:
            self.sockets.append(self.stack.enter_context(socket.socket(fileno=fd)))
            self.sockets[-1].settimeout(PATIENCE)
        return data

    def dial(self, **params):
        self.call("egress.dial", **params)
        return self.sockets.pop(0)

    def close(self):
        """The guest's next packet starts a new gate."""
        self.stack.close()
        super().close()
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        self.guest.event("net.failed", part="gate")
