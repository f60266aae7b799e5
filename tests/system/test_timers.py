"""What the daemon does to a sandbox by itself: the idle policy, expiry and checkpoints."""

import time

from harness import tally
from harness.env import wait_until

SOON, NEVER = 100, 3_600_000


def becomes(box, state):
    wait_until(lambda: box.state() == state, f"it to be {state}")


def reasons(box, kind):
    return [event["details"]["reason"] for event in box.events(kind)]


def outlast(client, milliseconds):
    """Waits until another sandbox, which is left alone for that long, has been paused."""
    witness = client.create(idle={"pause_ms": milliseconds})
    becomes(witness, "paused")
    witness.destroy()


def test_an_idle_sandbox_is_paused_then_suspended_then_destroyed(client):
    box = tally.start(client.create(), service=True)
    box.call("sandbox.update", idle={"pause_ms": SOON})
    becomes(box, "paused")  # by a thousand calls that must not wake it
    assert tally.add(box, 1) == 1
    becomes(box, "paused")
    assert reasons(box, "sandbox.paused") == ["idle", "idle"]

    box.call("sandbox.update", idle={"pause_ms": SOON, "suspend_ms": 2 * SOON})
    becomes(box, "suspended")
    assert tally.add(box, 1) == 2
    becomes(box, "suspended")
    outlast(client, 3 * SOON)
    assert box.state() == "suspended"

    disorder = {"pause_ms": 2, "delete_ms": 1}
    assert "order" in box.refused("sandbox.update", idle=disorder).message
    assert "order" in client.refused("sandbox.create", idle=disorder).message
    box.call("sandbox.update", idle={"delete_ms": SOON})
    wait_until(lambda: not client.sandboxes(), "it to be destroyed")
    assert reasons(box, "sandbox.destroyed") == ["idle"]


def test_a_command_or_a_stream_keeps_it_awake_unless_it_is_a_service(client):
    commanding, streaming, serving = (client.create() for _ in range(3))
    commanding.call("process.start", argv=["sleep", "999"], process="job")
    write = streaming.send("file.write", path="/tmp/f", stream=1)
    watching = client.create()
    watch = watching.send("file.watch", path="/tmp", stream=2)
    serving.send("file.watch", path="/tmp", stream=3, service=True)
    served = serving.send("process.run", argv=["sleep", "999"], service=True, process="job")
    for box in (commanding, streaming, watching, serving):
        box.call("sandbox.update", idle={"pause_ms": SOON})
    becomes(serving, "paused")
    outlast(client, 3 * SOON)
    assert not any(box.events("sandbox.paused") for box in (commanding, streaming, watching))

    for box in (commanding, serving):
        box.call("process.signal", process="job", signal=9)
    client.upload(1, b"done", write)
    assert (client.wait(served)["signal"], client.wait(write)["size"]) == (9, 4)
    client.notify("rpc.cancel", id=watch)
    assert client.wait_error(watch).code == "cancelled"
    for box in (commanding, streaming, watching):
        becomes(box, "paused")


def test_no_call_notices_a_sandbox_that_keeps_falling_asleep(client):
    box = tally.start(client.create(idle={"pause_ms": 1}), service=True)
    for total in range(1, 13):
        if total == 10:
            box.call("sandbox.update", idle={"suspend_ms": 1})
        time.sleep(total * 0.03)  # picks the moment
        assert tally.add(box, 1) == total
    becomes(box, "suspended")


def test_a_time_to_live_can_be_extended_and_can_suspend(client):
    box = tally.start(client.create(ttl_ms=NEVER, on_expiry="suspend"))
    later = box.call("sandbox.update", ttl_ms=2 * NEVER)["expires_ms"]
    assert later >= box.info["expires_ms"] + NEVER
    assert "expires_ms" not in box.call("sandbox.update", no_ttl=True)

    box.call("sandbox.update", ttl_ms=SOON)
    wait_until(lambda: "expires_ms" not in box.call("sandbox.get"), "it to expire")
    assert box.state() == "suspended"
    assert "expires_ms" in box.call("sandbox.resume")
    wait_until(lambda: reasons(box, "sandbox.suspended") == ["expired"] * 2, "it to expire again")
    box.call("sandbox.update", no_ttl=True)
    assert tally.add(box, 1) == 1

    box.call("sandbox.update", ttl_ms=1, on_expiry="hold")
    becomes(box, "suspended")
    assert box.refused("process.list").code == "invalid_state"
    box.call("sandbox.update", ttl_ms=1, on_expiry="destroy")
    wait_until(lambda: not client.sandboxes(), "it to be destroyed")


def test_checkpoints_roll_and_are_skipped_when_nothing_ran(client):
    schedule = [{"every_ms": 1000, "keep": 2}]
    untouched, box = client.create(checkpoints=schedule), client.create(checkpoints=schedule)
    kept = box.snapshot(name="kept")

    def taken():
        events = box.events("snapshot.created")
        return [e["details"]["snapshot"] for e in events if e["details"]["kind"] == "checkpoint"]

    # No call comes while this runs, so only the guest can tell.
    box.call("process.start", argv=["sh", "-c", "while date >/tmp/f; do sleep 0.2; done"])
    wait_until(lambda: len(taken()) >= 3, "three checkpoints")
    box.call("sandbox.update", checkpoints=[{"every_ms": NEVER, "keep": 1}, *schedule])
    box.call("sandbox.suspend")
    assert [s["id"] for s in client.snapshots(kind="checkpoint", sandbox=box.id)] == taken()[-2:]
    assert client.call("snapshot.get", snapshot=taken()[-2])["parent"] == kept
    assert not untouched.events("snapshot.created")

    untouched.sh("true")
    wait_until(lambda: untouched.events("snapshot.created"), "a checkpoint of what it ran")
    box.destroy(), untouched.destroy()
    assert [snapshot["id"] for snapshot in client.snapshots()] == [kept]
