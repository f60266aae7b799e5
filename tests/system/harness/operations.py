"""A daemon's metrics, its configuration file, and a service manager's ear."""

import random
import socket

from prometheus_client.parser import text_string_to_metric_families

from .env import PATIENCE


def loopback_place():
    """All but surely this test's alone."""
    return "127." + ".".join(str(random.randrange(1, 255)) for _ in range(3)), 19464


def listening(place):
    return {"metrics.listen": "{}:{}".format(*place)}


def troubles(client):
    return {problem["reason"] for problem in client.call("daemon.health")["problems"]}


class Metrics:
    """As Prometheus's own client reads them."""

    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    @classmethod
    def of(cls, client):
        return cls(client.call("daemon.metrics")["text"])

    def __call__(self, name, **labels):
        """The sum of the series that have those labels."""
        found = (s for s in self.samples if s.name == name and labels.items() <= s.labels.items())
        return sum(sample.value for sample in found)


class ConfigFile:
    def __init__(self, daemon, text=""):
        self.daemon = daemon
        self.path = daemon.folder / "hutchd.conf"
        self.flags = [f"--config={self.path}"]
        self.write(text)

    def write(self, text):
        self.path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def reload(self, text):
        self.write(text)
        return self.daemon.connect().call("daemon.reload")


class Manager(socket.socket):
    """What systemd offers in NOTIFY_SOCKET."""

    def __init__(self, name):
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.settimeout(PATIENCE)
        self.bind(name.replace("@", "\0"))
        self.wrapper = ["env", f"NOTIFY_SOCKET={name}"]

    def hear(self):
        return dict(line.split("=", 1) for line in self.recv(4096).decode().splitlines())
