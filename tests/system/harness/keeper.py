"""Sets and grants secrets for a test, and plays the server that they are sent to."""

import base64
import os
import time
from contextlib import suppress

from .env import wait_until
from .guest import Response, read_until
from .rpc import RpcError

HOST = "bare.example.com"
BEARER = "Authorization: Bearer {}"


def new_value():
    """Unlike any other, and with characters that every encoding changes."""
    return f"sk/{os.urandom(12).hex()}+=&".encode()


def basic(credentials):
    return b"Basic " + base64.b64encode(credentials)


def reply(body=b"", status=b"200 OK", headers=()):
    lines = [b"HTTP/1.1 " + status, b"Connection: close", b"Content-Length: %d" % len(body)]
    return b"\r\n".join([*lines, *headers, b"", body])


class Keeper:
    def __init__(self, guest):
        self.guest = guest

    def set(self, name, *rules, expires_ms=None, memory_only=None, **places):
        """Returns its new value. Without rules, the binding stays."""
        value = new_value()
        options = {"expires_ms": expires_ms, "memory_only": memory_only}
        options["binding"] = {"rules": rules} | places if rules else None
        given = {key: option for key, option in options.items() if option}
        self.guest.client.call("secret.set", name=name, value=value, **given)
        return value

    def expire(self, name):
        """Gives it a value that is about to expire, and waits until it has."""

        def accepted():
            with suppress(RpcError):  # The time has passed on the way.
                return self.set(name, expires_ms=int(time.time() * 1000) + 100)

        def state():
            secrets = self.guest.client.call("secret.list")["secrets"]
            return next(secret["state"] for secret in secrets if secret["name"] == name)

        wait_until(accepted, "a time that is still to come")
        wait_until(lambda: state() == "expired", "the secret to expire")

    def grant(self, *names):
        """Returns the first one's placeholder."""
        grants = self.guest.call("grant.set", secrets=names)["grants"]
        return grants[0]["placeholder"] if grants else None

    def clear(self):
        self.grant()
        for secret in self.guest.client.call("secret.list")["secrets"]:
            self.guest.client.call("secret.delete", name=secret["name"])


class Origin:
    """A server at HOST, which takes one request on each connection."""

    def __init__(self, internet, port=443, tls=True):
        self.internet = internet
        self.listener = internet.listen(port)
        self.tls = tls

    def receive(self, body=b""):
        """Returns the connection and the request, which must have this body."""
        source = self.internet.accept(self.listener, self.tls)
        return source, read_until(source, b"\r\n\r\n" + body)

    def exchange(self, connection, request, answer=None):
        """Returns the request as the server saw it, and the response as the guest did."""
        connection.sendall(request)
        source, seen = self.receive()
        source.sendall(answer or reply())
        response = connection.begin_response()
        return seen, Response(response.status, response.headers, response.read())

    def sees(self, connection, request):
        return self.exchange(connection, request)[0]
