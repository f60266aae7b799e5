"""A network namespace that has no name, so that it goes with the processes that hold it."""

import ctypes
import os
import socket
import subprocess
from contextlib import contextmanager

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@contextmanager
def coming_back():
    """Puts this thread back in its network namespace afterwards."""
    with open("/proc/thread-self/ns/net") as home:
        try:
            yield
        finally:
            check(libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    def __init__(self, path=None):
        """A new one, unless `path` leads to one."""
        with coming_back():
            if not path:
                check(libc.unshare(CLONE_NEWNET))
            self.fd = os.open(path or "/proc/thread-self/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"
        self.wrapper = ["nsenter", f"--net={self.path}"]

    def close(self):
        os.close(self.fd)

    @contextmanager
    def entered(self):
        with coming_back():
            check(libc.setns(self.fd, CLONE_NEWNET))
            yield

    def socket(self, *args):
        with self.entered():
            return socket.socket(*args)

    def ip(self, *commands):
        script = "\n".join(commands)
        subprocess.run([*self.wrapper, "ip", "-batch", "-"], input=script, text=True, check=True)
