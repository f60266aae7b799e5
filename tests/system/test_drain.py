"""Taking a host out of service."""

import json

from harness.env import wait_until
from harness.tenants import act_for


def is_turned_away(error):
    return error.code == "draining" and error.retryable


def test_a_drain_starts_no_machine_and_lets_the_rest_finish(new_daemon):
    daemon = new_daemon().start({"pool.size": 1, "capacity.sandboxes": 2})
    client = daemon.connect()
    asleep = client.create()
    asleep.call("sandbox.suspend")
    first, second = client.create(), client.create()
    waiting = client.send("sandbox.create", wait_ms=600000)
    wait_until(lambda: client.call("capacity")["waiting"], "a create to wait")

    assert client.call("daemon.drain")["draining"]
    assert is_turned_away(client.wait_error(waiting))
    second.destroy()
    assert is_turned_away(client.refused("sandbox.create", wait_ms=600000))
    assert is_turned_away(first.refused("sandbox.fork"))
    assert is_turned_away(asleep.refused("process.run", argv=["true"]))
    assert asleep.state() == "suspended"
    assert first.sh("echo on") == "on\n"
    done = daemon.cli("drain", "--timeout=200ms", check=False)
    assert (done.returncode, done.stdout) == (124, b"draining, with 1 sandbox left\n")

    first.destroy()
    assert daemon.cli("drain", "--wait").stdout.endswith(b"drained\n")
    assert daemon.machines() == set()
    assert client.refused("daemon.drain", cancel=True, suspend=True).code == "invalid_argument"
    assert daemon.cli("drain", "--cancel").stdout == b"not draining\n"
    wait_until(lambda: client.call("pool.list")["pools"][0]["ready"], "the pool to fill")
    kinds = [event["kind"] for event in client.call("event.read", kinds=["daemon"])["events"]]
    assert kinds == ["daemon.draining", "daemon.drain_cancelled"]

    daemon.cli("drain", "--wait")
    assert daemon.machines() == set()


def test_a_drain_can_suspend_what_is_left_for_the_next_daemon(new_daemon):
    daemon = new_daemon().start()
    client = act_for(daemon, "a")
    kept, paused, ephemeral = client.create(), client.create(), client.create(ephemeral=True)
    kept.sh("echo mine >/dev/shm/note")
    paused.call("sandbox.pause")
    operator = daemon.connect()
    operator.call("daemon.drain", suspend=True)
    wait_until(lambda: not operator.call("daemon.health")["drain"]["suspending"], "the suspends")
    assert [box.state() for box in (kept, paused, ephemeral)] == ["suspended"] * 2 + ["running"]
    assert kept.events("sandbox.suspended")[0]["details"]["reason"] == "drain"

    client.close()
    assert json.loads(daemon.cli("drain", "--wait", "--json").stdout)["drained"]
    daemon.stop()
    daemon.start()
    assert kept.through(act_for(daemon, "a")).sh("cat /dev/shm/note") == "mine\n"
