"""The table in docs/limits.md, and its limits on a call and on a connection."""

import re
import select
import signal
from collections import Counter
from contextlib import suppress

import msgpack
import pytest

from harness import limits
from harness.env import PATIENCE, SOURCE, wait_until
from harness.limits import KIB, MIB
from harness.schema import Schema

FOR_EVER = {"after": 1 << 60, "wait_ms": 3_600_000}


def untested(rows):
    """Those that name no test, or a name that is not that of exactly one."""
    definition = re.compile(r"^def (test_\w+)\(|^static void (\w+)\(void \*\*state\)", re.MULTILINE)
    paths = [*SOURCE.glob("tests/system/test_*.py"), *SOURCE.glob("tests/unit/test_*.c")]
    known = Counter("".join(n) for path in paths for n in definition.findall(path.read_text()))
    return [row.what for row in rows if {known[name] for name in row.tests} != {1}]


def test_every_row_has_a_test():
    assert limits.ROWS
    assert untested(limits.ROWS) == []
    page = "|\n|\n| a | none | 1 | x | |\n| a | lost | 1 | x | `test_rules`, `test_lost` |"
    assert untested(limits.parse(page)) == ["none", "lost"]


def test_the_cap_kills_a_daemon_that_outgrows_it(new_daemon):
    daemon = new_daemon()
    with limits.memory_cap.of(limits.CAP_MIB):
        daemon.start()
        with suppress(ConnectionError):
            for _ in range(limits.CAP_MIB // 4 + 1):
                daemon.connect().socket.sendall(ping({"x": bytes(4 * MIB - 100)})[:-1])
        assert daemon.process.wait(PATIENCE) == -signal.SIGKILL
    daemon.start()


def ping(params):
    return msgpack.packb([0, 1, "ping", [params]])


def check_frames(daemon, make, limit):
    """A frame that is let in is refused for its field, and the connection goes on."""
    client = daemon.connect()
    client.socket.sendall(make(limit))
    assert client.wait_error(1).code == "unknown_field"
    with suppress(ConnectionError):
        client.socket.sendall(make(limit + 1))
    assert client.wait_error(1).code == "too_large"
    assert client.next_frame() is None


def test_frame_size(daemon, limit):
    overhead = len(ping({"x": bytes(MIB)})) - MIB
    check_frames(daemon, lambda size: ping({"x": bytes(size - overhead)}), limit)


def test_frame_values(daemon, limit):
    # The frame's four, the parameters, and their one entry.
    check_frames(daemon, lambda count: ping({"x": [0] * (count - 7)}), limit)


def test_frame_depth(daemon, limit):
    def nest(depth):
        return [nest(depth - 1)] if depth else 0

    check_frames(daemon, lambda depth: ping({"x": nest(depth - 3)}), limit)


def sized(schema, field, bound, size):
    kind = field["type"]
    if kind in ("env", "pairs"):
        names = (f"k{n}" for n in range(size))
        return dict.fromkeys(names, "x") if bound == "max" else {"k": "x" * size}
    if field["list"]:
        return schema.value(field) * size if bound == "max" else ["x" * size]
    return {"u32": size, "u64": size, "f64": size}.get(kind) or (
        bytes(size) if kind == "bytes" else "x" * size
    )


def test_every_field_of_the_schema(client):
    """A last field that is unknown keeps the call from being carried out."""
    schema, tried = Schema(client), 0
    for method in schema.methods:
        for name, field in schema.fields(method).items():
            for bound in ("max", "item_max"):
                if not (most := field.get(bound)):
                    continue
                for size, code in ((most, "unknown_field"), (most + 1, "invalid_argument")):
                    error = client.refused(method, **{name: sized(schema, field, bound, size)}, z=0)
                    assert (method, name, error.code) == (method, name, code), error
                tried += 1
    assert tried > 100


def test_unanswered_requests(client, limit):
    for _ in range(limit - 1):
        client.send("event.read", **FOR_EVER)
    assert client.call("ping") == {}
    client.send("event.read", **FOR_EVER)
    assert client.refused("ping").code == "busy"
    assert not client.replies


def test_open_streams(client, limit):
    """Two guests have them, so that neither's own limit is what binds."""
    boxes = client.create(), client.create()
    for box in boxes:
        box.call("process.start", argv=["sleep", "999"], process="p")
    for n in range(1, limit, 2):
        boxes[n // 2 % 2].send("process.attach", process="p", stdout_stream=n, stderr_stream=n + 1)
    assert [box.sh("echo on") for box in boxes] == ["on\n"] * 2
    assert not client.replies
    assert box.refused("process.attach", process="p", stdout_stream=limit + 1).code == "busy"


def test_stream_window(daemon, box, limit):
    def sent(size):
        client = daemon.connect()
        box.through(client).send("process.run", argv=["sleep", "999"], stdin_stream=1)
        client.notify("stream.data", stream=1, offset=0, data=bytes(size))
        return client

    assert sent(limit).call("ping") == {}
    assert sent(limit + 1).next_frame()[2][0]["code"] == "protocol"


def test_unread_output_that_stops_the_reading(daemon, client, limit):
    each = len(client.call("daemon.schema")["json"])

    def ask(size, name):
        asker = daemon.connect()
        asker.socket.sendall(msgpack.packb([0, 0, "daemon.schema", []]) * (size // each))
        return asker, asker.send("secret.set", name=name, value=name, binding={"rules": ["a.test"]})

    def served():
        return [secret["name"] for secret in client.call("secret.list")["secrets"]]

    # The kernel takes some of it.
    asker, request = ask(limit + MIB // 2 + each, "just-over")
    ask(limit - KIB, "just-under")
    wait_until(served, "the one that is under")
    for _ in range(100):  # each is a turn of the loop
        assert served() == ["just-under"]
    asker.wait(request)
    for name in ("just-under", "just-over"):
        client.call("secret.delete", name=name)


@pytest.mark.memory_cap(256)
def test_unread_output_that_closes(daemon, box, limit):
    def is_closed():
        poll = select.poll()
        poll.register(deaf.socket, select.POLLHUP)
        return bool(poll.poll(0))

    box.sh(f"truncate -s {MIB} /tmp/f; mkfifo /tmp/0 /tmp/1")
    deaf, count = daemon.connect(), limit // MIB - 1
    vmm = daemon.vmm_pid(box)
    with daemon.stopped(vmm):  # so that all are under way before any is answered
        for gate in "01":
            box.through(deaf).send("process.run", argv=["cat", f"/tmp/{gate}", "/tmp/f"])
        for _ in range(count):
            box.through(deaf).send("file.read", path="/tmp/f")
        deaf.call("ping")
    wait_until(lambda: len(box.events("file.transfer")) == count, "the replies")
    assert not is_closed()
    box.sh(": >/tmp/0; : >/tmp/1")
    wait_until(is_closed, "it to close")
