"""Rules, secrets, and requests from a guest to the test hosts."""

import json
import ssl
from contextlib import suppress
from time import monotonic

from harness.env import wait_until

from .model import Wrong

HOST, OTHER = "allowed.example.com", "other.example.com"
POLICIES = [(), (HOST,), (HOST,), (HOST, OTHER), (OTHER,), (f"http://{HOST}/open",)]
NEVER = "must-not-arrive"
FAR_FUTURE_MS = 4_000_000_000_000

# An answer is a status, or None, and what came with it.
FORBIDDEN, NO_SUCH_NAME = (403, None), (None, "bad address")

UNCHECKED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
UNCHECKED.check_hostname, UNCHECKED.verify_mode = False, ssl.CERT_NONE


def get(user, box, host, path):
    end = user.enter(box, "process.run", argv=["wget", "-qO-", f"http://{host}{path}"])
    complaint = end["stderr"].decode()
    if end["stdout"]:
        return 200, end["stdout"].decode()
    if "403 Forbidden" in complaint:
        return FORBIDDEN
    return NO_SUCH_NAME if "bad address" in complaint else (None, complaint)


class Https:
    """A client at this end of a guest's `nc`, since busybox's own TLS is too old for a gate."""

    def __init__(self, host, path):
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = UNCHECKED.wrap_bio(self.incoming, self.outgoing, server_hostname=host)
        self.request = f"GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n".encode()
        self.response = b""

    def talk(self, heard):
        self.incoming.write(heard)
        try:
            if self.request:
                self.request = self.request[self.tls.write(self.request) :]
            while piece := self.tls.read():
                self.response += piece
        except ssl.SSLWantReadError:
            return self.outgoing.read()
        except ssl.SSLError as error:
            self.response += str(error).encode()


def get_key(user, box, host, path):
    """The header that the server says it got, as the gate has masked it."""
    client = Https(host, path)
    end = user.enter(box, "process.run", argv=["nc", host, "443"], talk=client.talk)
    head, _, body = client.response.partition(b"\r\n\r\n")
    if b" 403 " in head:
        return FORBIDDEN
    with suppress(ValueError):
        return 200, json.loads(body)["headers"].get("x-key")
    return None, (client.response, end["stderr"])


# Operations.


def set_policy(user, box):
    allow = user.chance.choice(POLICIES)
    user.killer.tempt("gate", within_s=0.01)
    user.act(box, "policy.set", lambda state: state.but(allow=allow), allow=allow)
    if not box.state.held and not box.brief:
        fetch(user, box)


def set_grant(user, box):
    granted = not box.state.granted
    secrets = [f"{user.name}:KEY"] * granted
    user.act(box, "grant.set", lambda state: state.but(granted=granted), secrets=secrets)


def set_secret(user, box):
    """A reply shows only the length of a value, and a listing only its expiry."""
    store_secret(user, 26 if None in user.secret else user.chance.choice([None, *range(20, 26)]))


def store_secret(user, length):
    user.secret.add(length)
    user.killer.tempt("daemon", within_s=0.05)
    if length:
        user.call(
            "secret.set",
            name=user.name,
            value=user.chance.randbytes(length).hex()[:length].encode(),
            binding={"rules": [HOST], "header": "X-Key: {}"},
            expires_ms=FAR_FUTURE_MS + length,
        )
    else:
        user.call("secret.delete", name=user.name)
    user.secret = {length}


def reach(user, box, get, host, path, expected):
    """A kill may delay the answer, but not change it."""

    def answered():
        since = monotonic()
        user.killer.tempt("gate", "nursery", "resolver", within_s=0.1)
        answer = get(user, box, host, path)
        if answer != expected and (answer[0] == 200 or not user.killer.hit_network(box, since)):
            raise Wrong(f"{host}{path}: {answer}, instead of {expected}")
        return answer == expected

    wait_until(answered, "the network to come back")
    user.counts["allowed" if expected[0] == 200 else "denied"] += 1


def fetch(user, box):
    allow = box.state.allow
    host, path = user.chance.choice([HOST, HOST, OTHER]), user.chance.choice(["/open", "/shut"])
    if host in allow or f"http://{host}{path}" in allow:
        reach(user, box, get, host, path, (200, f"{host}\n"))
    else:
        refusal = FORBIDDEN if any(host in rule for rule in allow) else NO_SUCH_NAME
        reach(user, box, get, host, f"{path}/{NEVER}", refusal)


def use_secret(user, box):
    if HOST not in box.state.allow:
        user.act(box, "policy.set", lambda state: state.but(allow=(HOST,)), allow=[HOST])
    (length,) = user.secret
    if not box.state.granted:
        reach(user, box, get_key, HOST, "/app/", (200, None))
    elif length:
        reach(user, box, get_key, HOST, "/app/", (200, "*" * length))
    else:
        # A grant that has never met its secret knows of no host to refuse.
        store_secret(user, 26)
        store_secret(user, None)
        reach(user, box, get_key, HOST, f"/app/{NEVER}", FORBIDDEN)
