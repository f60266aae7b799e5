"""A session on a Unix socket. Only `dial` blocks: waiting is left to the two runtimes."""

import os
import random
import select
import socket
import struct
import weakref

from ._protocol import Session
from .errors import InvalidArgument, InvalidState, PermissionDenied, Unavailable

DEFAULT_PATH = "/run/hutch/hutch.sock"
INHERITED = "fd:"

READ_SIZE = 256 * 1024
DESCRIPTOR = struct.Struct("i")
# As plain numbers, since arithmetic on their enum takes microseconds.
RECEIVE_FLAGS = int(socket.MSG_DONTWAIT | getattr(socket, "MSG_CMSG_CLOEXEC", 0))
SEND_FLAGS = int(socket.MSG_DONTWAIT | getattr(socket, "MSG_NOSIGNAL", 0))
TRUNCATED = int(socket.MSG_CTRUNC)
ANCILLARY_SIZE = socket.CMSG_SPACE(DESCRIPTOR.size)

_borrowers: "weakref.WeakValueDictionary[str, Endpoint]" = weakref.WeakValueDictionary()


def borrow(address: str) -> socket.socket:
    """A copy of the descriptor, which stays open for the next client."""
    if (other := _borrowers.get(address)) and not other.session.error:
        raise InvalidState(f"another client is using {address}; share that one, with `client=`")
    try:
        copy = os.dup(int(address.removeprefix(INHERITED)))
        try:
            return socket.socket(fileno=copy)
        except OSError:
            os.close(copy)
            raise
    except (OSError, ValueError, OverflowError) as cause:
        raise InvalidArgument(f"{address} does not name an open socket: {cause}") from None


def dial(address: str) -> socket.socket:
    if address.startswith(INHERITED):
        return borrow(address)
    peer = socket.socket(socket.AF_UNIX)
    try:
        peer.connect(address)
    except OSError as cause:
        peer.close()
        failure = f"cannot connect to {address}: {cause.strerror or cause}"
        if isinstance(cause, PermissionError):
            raise PermissionDenied(f"{failure}; is this user in the socket's group?") from None
        raise Unavailable(f"{failure}; is hutchd running, and is HUTCH_SOCKET right?") from None
    return peer


class Endpoint:
    def __init__(self, peer: socket.socket, address: str) -> None:
        peer.settimeout(None)
        self.socket = peer
        self.pid = os.getpid()
        self._buffer = memoryview(bytearray(READ_SIZE))
        if address.startswith(INHERITED):
            # Replies to an earlier user of the descriptor may still come.
            self.session = Session(random.SystemRandom().getrandbits(31))
            _borrowers[address] = self
        else:
            self.session = Session()

    def readable(self) -> bool:
        probe = select.poll()
        try:
            probe.register(self.socket, select.POLLIN)
        except ValueError:  # It has been closed.
            return False
        return bool(probe.poll(0))

    def receive(self) -> None:
        session = self.session
        if session.error:
            return
        try:
            size, ancillary, flags, _ = self.socket.recvmsg_into(
                (self._buffer,), ANCILLARY_SIZE, RECEIVE_FLAGS
            )
        except BlockingIOError:
            return
        except OSError:
            size = 0
        if not size:
            session.end(session.complaint or Unavailable("the connection to hutchd was lost"))
            return
        if ancillary or flags & TRUNCATED:
            arrived = [fd for _, _, data in ancillary for (fd,) in DESCRIPTOR.iter_unpack(data)]
            session.descriptors.extend(arrived or [None])
        session.receive(self._buffer[:size])

    def send(self) -> None:
        outbox = self.session.outbox
        try:
            del outbox[: self.socket.send(outbox, SEND_FLAGS)]
        except BlockingIOError:
            pass
        except ConnectionError:
            outbox.clear()  # Reading finds the end, after the daemon's last words.
        except OSError as cause:
            self.session.end(Unavailable(f"cannot write to hutchd: {cause.strerror}"))
