"""When a machine dies, that one sandbox fails, and the cause can be read."""

import json
import os
import signal

import pytest

from harness.env import wait_until


def failure_of(box):
    wait_until(lambda: box.state() == "failed", "the sandbox to fail")
    return box.call("sandbox.get")["failure"]["message"]


def test_a_killed_vmm_fails_its_sandbox_alone(daemon, client):
    box, neighbour = client.create(idempotency_key="k"), client.create()
    box.sh("echo last words >/dev/console")
    wait_until(lambda: b"last words" in box.call("sandbox.logs")["console"], "the console")
    command = box.send("process.run", argv=["sleep", "999"])
    os.kill(daemon.vmm_pid(box), signal.SIGKILL)

    error = client.wait_error(command)
    assert error.code == box.refused("process.run", argv=["true"]).code == "sandbox_failed"
    assert "SIGKILL" in error.message
    assert "SIGKILL" in failure_of(box)
    assert client.refused("sandbox.create", idempotency_key="k").code == "sandbox_failed"
    assert neighbour.sh("echo on") == "on\n"
    wait_until(lambda: client.call("capacity")["sandboxes"]["used"] == 1, "its room to be freed")
    assert len(daemon.machines()) == 1

    box.destroy()
    logs = box.call("sandbox.logs")
    assert b"last words" in logs["console"]
    assert "SIGKILL" in logs["failure"]["message"]


def test_a_vmm_that_runs_out_of_memory_is_named(daemon, box):
    group = daemon.machine_of(box) / "cgroups/0"
    used = next(
        p for p in (group / "memory.current", group / "memory.usage_in_bytes") if p.exists()
    )
    limit = str(int(used.read_text()) + (16 << 20))
    for name in ("memory.max", "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"):
        if (group / name).exists():
            (group / name).write_text(limit)
    box.send("process.run", argv=["tail", "/dev/zero"])
    assert "ran out of memory" in failure_of(box)


def test_a_guest_panic_is_named(box):
    box.send("process.run", argv=["sh", "-c", "echo c >/proc/sysrq-trigger"])
    assert "panicked" in failure_of(box)
    assert b"sysrq triggered crash" in box.call("sandbox.logs")["console"]


def test_a_guest_reboot_is_named(box):
    box.send("process.run", argv=["reboot", "-f"])
    assert "rebooted" in failure_of(box)


def test_the_heartbeat_finds_a_halted_guest_and_spares_an_idle_one(new_daemon):
    client = new_daemon().start({"sandbox.heartbeat": "1s"}).connect()
    idle, box = client.create(), client.create()
    box.send("process.run", argv=["halt", "-f"])
    assert "halted" in failure_of(box)
    assert idle.sh("echo on") == "on\n"


def test_a_failed_sandbox_and_its_logs_go_in_time(new_daemon):
    daemon = new_daemon().start({"sandbox.keep_failed": "200ms"})
    client = daemon.connect()
    box = client.create()
    os.kill(daemon.vmm_pid(box), signal.SIGKILL)
    wait_until(lambda: client.sandboxes() == [], "the sandbox to go")

    def forgotten():
        request = box.send("sandbox.logs")
        client.pump_until(lambda: request in client.replies)
        return client.replies[request][0]

    assert wait_until(forgotten, "its logs to go")["code"] == "sandbox_not_found"


@pytest.fixture
def broken_image(new_daemon):
    """A daemon with an image, `broken`, whose file is no file system."""
    daemon = new_daemon()
    digest = "0" * 64
    description = json.loads((daemon.state / "images/names/busybox.json").read_text())
    text = json.dumps(description)
    (original,) = (p.stem for p in daemon.state.glob("images/sha256/*") if p.stem in text)
    (daemon.state / "images/names/broken.json").write_text(text.replace(original, digest))
    (daemon.state / f"images/sha256/{digest}.erofs").write_bytes(bytes(1 << 20))
    return daemon.start()


def test_a_failed_start_leaves_its_step_and_console_even_after_a_restart(broken_image):
    daemon = broken_image
    client = daemon.connect()
    error = client.refused("sandbox.create", image="broken", name="doomed")
    assert error.code == "sandbox_failed"
    assert client.sandboxes() == []
    assert not daemon.leaks()

    daemon.stop()
    logs = daemon.start().connect().call("sandbox.logs", sandbox="doomed")
    assert f"hutch logs {logs['sandbox']}" in error.message
    assert logs["failure"]["step"] == "boot"
    assert b"no virtio disk holds an erofs" in logs["console"]


def test_a_vmm_that_cannot_restore_leaves_its_own_words(new_daemon):
    daemon = new_daemon().start()
    client = daemon.connect()
    client.create()  # the template is now trusted, so the damage is the VMM's to find
    for state in daemon.state.glob("templates/*/state"):
        state.unlink()
        state.write_bytes(b"nonsense" * 100)

    assert client.refused("sandbox.create", name="doomed").code == "sandbox_failed"
    logs = client.call("sandbox.logs", sandbox="doomed")
    assert logs["vmm"] or "refused" in logs["failure"]["message"]
    assert logs["failure"]["step"] in ("load", "seal", "resume", "agent")
    assert client.create().info["source"] == "boot"
