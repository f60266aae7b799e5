"""A client that follows proto-spec/wire.md, with nothing but a MessagePack library."""

import fcntl
import socket
import sys
import termios
from collections import defaultdict

import msgpack

from .env import PATIENCE

WINDOW = 256 * 1024


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")
        self.code = error["code"]
        self.message = error["message"]
        self.retryable = error["retryable"]


class Client:
    def __init__(self, peer):
        """`peer` is a path, or a socket that is connected."""
        self.socket = peer
        if not isinstance(peer, socket.socket):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(str(peer))
        self.socket.settimeout(PATIENCE)
        self.unpacker = msgpack.Unpacker(max_buffer_size=1 << 28)
        self.last_id = 0
        self.replies = {}
        self.errors = []  # rpc.error notifications
        self.received = defaultdict(bytearray)
        self.first_offset = {}
        self.ended = set()  # downloads
        self.credit = defaultdict(lambda: WINDOW)
        self.uploaded = defaultdict(int)
        self.grants_credit = True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def notify(self, method, **params):
        self.socket.sendall(msgpack.packb([2, method, [params]]))

    def send(self, method, **params):
        self.last_id += 1
        self.socket.sendall(msgpack.packb([0, self.last_id, method, [params]]))
        return self.last_id

    def unsent(self):
        """0 once the peer has read all that was sent."""
        return int.from_bytes(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)), sys.byteorder)

    def receive(self):
        return self.socket.recv(1 << 20)

    def next_frame(self):
        """Returns None when the daemon has closed the connection."""
        while (frame := next(self.unpacker, None)) is None:
            try:
                data = self.receive()
            except ConnectionResetError:
                data = b""
            if not data:
                return None
            self.unpacker.feed(data)
        return frame

    def pump(self):
        frame = self.next_frame()
        if frame is None:
            raise ConnectionError(f"the daemon hung up, after saying {self.errors}")
        if frame[0] == 1:
            self.replies[frame[1]] = frame[2:]
            return
        method, (params,) = frame[1:]
        if method == "stream.data":
            self.first_offset.setdefault(params["stream"], params["offset"])
            self.received[params["stream"]] += params["data"]
            if self.grants_credit:
                self.notify("stream.credit", stream=params["stream"], bytes=len(params["data"]))
        elif method == "stream.credit":
            self.credit[params["stream"]] += params["bytes"]
        elif method == "stream.end":
            self.ended.add(params["stream"])
        else:
            self.errors.append(params)

    def pump_until(self, condition):
        while not condition():
            self.pump()

    def wait(self, request):
        self.pump_until(lambda: request in self.replies)
        error, result = self.replies.pop(request)
        if error:
            raise RpcError(error)
        return result

    def wait_error(self, request):
        try:
            result = self.wait(request)
        except RpcError as error:
            return error
        raise AssertionError(f"expected an error, got {result}")

    def call(self, method, **params):
        return self.wait(self.send(method, **params))

    def refused(self, method, **params):
        """Makes a call that must fail, and returns its error."""
        return self.wait_error(self.send(method, **params))

    def upload(self, stream, data, request, end=True):
        """Sends `data` as credit allows, unless `request` is answered first."""
        view = memoryview(data)
        while view and request not in self.replies:
            size = min(len(view), self.credit[stream], 64 * 1024)
            if size == 0:
                self.pump()
                continue
            self.notify(
                "stream.data", stream=stream, offset=self.uploaded[stream], data=view[:size]
            )
            self.credit[stream] -= size
            self.uploaded[stream] += size
            view = view[size:]
        if end:
            self.notify("stream.end", stream=stream)

    def create(self, **params):
        return Sandbox(self, self.call("sandbox.create", **params))

    def sandboxes(self, **params):
        return self.call("sandbox.list", **params)["sandboxes"]

    def snapshots(self, **params):
        return self.call("snapshot.list", **params)["snapshots"]


class Sandbox:
    """A sandbox, as seen through one client."""

    def __init__(self, client, info):
        self.client = client
        self.info = info
        self.id = info["id"]

    def through(self, client):
        return Sandbox(client, self.info)

    def send(self, method, **params):
        return self.client.send(method, sandbox=self.id, **params)

    def call(self, method, **params):
        return self.client.wait(self.send(method, **params))

    def refused(self, method, **params):
        return self.client.wait_error(self.send(method, **params))

    def run(self, *argv, **params):
        return self.call("process.run", argv=argv, **params)

    def sh(self, script, **params):
        """Runs a script that must succeed, and returns its output."""
        outcome = self.run("sh", "-c", script, **params)
        assert outcome["exit_code"] == 0, outcome
        return outcome["stdout"].decode()

    def state(self):
        return self.call("sandbox.get")["state"]

    def events(self, *kinds):
        return self.call("event.read", kinds=kinds, limit=1000)["events"]

    def snapshot(self, **params):
        """Returns its id."""
        return self.call("snapshot.create", **params)["id"]

    def fork(self, **params):
        children = self.call("sandbox.fork", **params)["sandboxes"]
        return [Sandbox(self.client, info) for info in children]

    def destroy(self):
        self.call("sandbox.destroy")
