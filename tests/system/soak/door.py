"""The way to the daemon. The rest of the soak knows `call`, `close` and the two exceptions."""

import select
import socket
from contextlib import suppress
from typing import NamedTuple

from harness.env import wait_until
from harness.rpc import Client, RpcError

STREAMS = {"process.run": ("stdin_stream", "stdout_stream"), "image.import": ("stream",)}


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code = code


class Cut(Exception):
    """The connection has ended, and with it its ephemeral sandboxes. The next call opens one."""


class Whim(NamedTuple):
    """A caller's change of mind, if the answer takes that long."""

    action: str  # "cancel" or "drop"
    after_s: float


class SocketDoor:
    def __init__(self, daemon, tenant):
        self.path, self.tenant = daemon.socket, tenant
        self.client = None

    def call(self, method, params, talk=None, whim=None):
        """`talk` is given the output as it comes, and returns more input, or None to end it."""
        try:
            client = self.client or self.open()
            if talk:
                return self.converse(method, params, talk)
            request = client.send(method, **params)
            if whim:
                self.follow(whim, request)
            return client.wait(request)
        except RpcError as error:
            raise Refused(error.code, error.message) from None
        except ConnectionError as error:
            self.close()
            raise Cut(error) from None

    def open(self):
        def connected():
            peer = socket.socket(socket.AF_UNIX)
            if peer.connect_ex(str(self.path)) == 0:
                return peer
            peer.close()

        self.client = Client(wait_until(connected, "a daemon to listen"))
        self.client.call("connection.assume", tenant=self.tenant)
        return self.client

    def converse(self, method, params, talk):
        client = self.client
        up, down = 2 * client.last_id + 1, 2 * client.last_id + 2
        streams = dict(zip(STREAMS[method], (up, down), strict=False))
        request = client.send(method, **params, **streams)
        while request not in client.replies or client.received[down]:
            said = talk(bytes(client.received.pop(down, b"")))
            client.upload(up, said or b"", request, end=said is None)
            if said is None:
                break
            if not said:
                client.pump_until(lambda: request in client.replies or client.received[down])
        return client.wait(request)

    def follow(self, whim, request):
        client = self.client
        client.call("ping")  # The call has begun, so no later connection can overtake it.
        if request not in client.replies:
            select.select([client.socket], [], [], whim.after_s)
        if whim.action == "drop":
            raise ConnectionAbortedError("dropped")
        client.notify("rpc.cancel", id=request)

    def close(self):
        client, self.client = self.client, None
        if client:
            # A daemon that is being spawned has a copy of the descriptor for a moment.
            with suppress(OSError):
                client.socket.shutdown(socket.SHUT_RDWR)
            client.close()
