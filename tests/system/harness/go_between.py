"""Sits between one client and a daemon, and may change what they say."""

import select
import socket
import threading
from contextlib import contextmanager, suppress

import msgpack

from .env import PATIENCE


def carry(listener, daemon_socket, edit):
    with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(str(daemon_socket))
        ways = {client: (daemon, msgpack.Unpacker()), daemon: (client, msgpack.Unpacker())}
        with suppress(ConnectionError):
            while readable := select.select(list(ways), [], [], PATIENCE)[0]:
                for source in readable:
                    sink, frames = ways[source]
                    if not (data := source.recv(1 << 16)):
                        return
                    frames.feed(data)
                    sink.sendall(b"".join(msgpack.packb(edit(frame)) for frame in frames))


@contextmanager
def go_between(daemon, edit):
    """Gives a socket's path. Each frame, in either direction, is replaced by `edit(frame)`."""
    path = daemon.folder / "go-between"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        listener.settimeout(PATIENCE)
        thread = threading.Thread(target=carry, args=(listener, daemon.socket, edit))
        thread.start()
        try:
            yield path
        finally:
            thread.join()
            path.unlink()
