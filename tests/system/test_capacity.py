"""Admission control, pools and templates."""

import os
import shutil
import signal

import pytest

from harness.env import wait_until
from harness.faults import FAIL, Faults


def ready(client):
    return [pool["ready"] for pool in client.call("pool.list")["pools"]]


def test_a_pool_serves_refills_and_falls_back_to_a_restore(new_daemon):
    daemon = new_daemon().start({"pool.size": 2})
    client = daemon.connect()
    wait_until(lambda: ready(client) == [2], "the pool to fill")
    pooled = daemon.machines()

    requests = [client.send("sandbox.create", env={"N": str(n)}) for n in range(6)]
    infos = [client.wait(request) for request in requests]
    assert {info["source"] for info in infos} == {"pool", "restore"}
    script = "echo $N $(hostname); cat /proc/sys/kernel/random/uuid"
    seen = [client.call("process.run", sandbox=i["id"], argv=["sh", "-c", script]) for i in infos]
    seen = [outcome["stdout"].decode().split() for outcome in seen]
    assert [words[:2] for words in seen] == [[str(n), i["id"]] for n, i in enumerate(infos)]
    assert len({words[2] for words in seen}) == 6

    wait_until(lambda: ready(client) == [2], "the pool to refill")
    (pool,) = client.call("pool.list")["pools"]
    assert pool["hits"] == sum(info["source"] == "pool" for info in infos) == 6 - pool["misses"]
    daemon.tidy()
    assert not pooled & daemon.machines()


def test_a_pool_can_be_set_outlasts_a_restart_and_can_be_removed(new_daemon):
    daemon = new_daemon().start()
    assert daemon.connect().call("pool.set", size=1)["image"] == "busybox"
    assert daemon.connect().refused("pool.set", size=1, image="none").code == "image_not_found"
    daemon.stop()
    assert not daemon.leaks()

    client = daemon.start().connect()
    wait_until(lambda: ready(client) == [1], "the pool to fill")
    client.call("pool.set", size=0)
    assert ready(client) == []
    wait_until(lambda: not daemon.leaks(), "its machine to go")


def test_a_pooled_machine_that_dies_is_replaced(new_daemon):
    daemon = new_daemon().start({"pool.size": 1})
    client = daemon.connect()
    wait_until(lambda: ready(client) == [1], "the pool to fill")
    (victim,) = daemon.machines()
    os.kill(daemon.pid_in(daemon.state / "machines" / victim), signal.SIGKILL)
    wait_until(lambda: victim not in daemon.machines() and ready(client) == [1], "another")
    assert client.create().info["source"] == "pool"


def test_a_pool_that_keeps_failing_stops_until_a_create_misses_it(new_daemon):
    daemon = new_daemon()
    faults = Faults(daemon)
    client = daemon.start(env=faults.env).connect()
    for attempt in range(3):
        assert "pool stopped" not in daemon.log()
        faults.arm(FAIL, only="park")
        if attempt == 0:
            client.call("pool.set", size=1)
        wait_until(faults.struck, "a fill to fail")
    wait_until(lambda: "pool stopped" in daemon.log(), "the pool to stop")

    # Another pool fails later, and so its retry is later than the first's would have been.
    faults.arm(FAIL, only="park")
    source = client.create(no_pool=True)
    client.call("pool.set", size=1, snapshot=source.snapshot())
    wait_until(lambda: ready(client)[1], "the other pool to try again")
    assert ready(client) == [0, 1]
    assert client.create().info["source"] == "restore"
    wait_until(lambda: ready(client) == [1, 1], "the first to try again")
    client.call("pool.set", size=0)


def test_pools_stay_within_their_budget(new_daemon):
    client = new_daemon().start({"pool.size": 3, "pool.memory": "500M"}).connect()
    wait_until(lambda: "problem" in client.call("pool.list")["pools"][0], "the budget to run out")
    assert "[pool]" in client.call("pool.list")["pools"][0]["problem"]
    assert 0 < client.call("capacity")["memory_mib"]["pooled"] <= 500


def test_pools_yield_to_creates(new_daemon):
    daemon = new_daemon().start({"pool.size": 2, "capacity.sandboxes": 2})
    client = daemon.connect()
    wait_until(lambda: ready(client) == [2], "the pool to fill")
    other = client.create(memory_mib=128)
    assert ready(client) == [1]
    assert client.create().info["source"] == "pool"
    assert ready(client) == [0]
    wait_until(lambda: len(daemon.machines()) == 2, "the pool's machines to go")
    other.destroy()
    wait_until(lambda: ready(client) == [1], "the pool to take the room back")


def test_memory_is_promised_up_to_the_overcommit_ratio(new_daemon):
    settings = {"capacity.memory": "500M", "capacity.memory_overcommit": 1.7}
    client = new_daemon().start(settings).connect()
    budget = client.call("capacity")["memory_mib"]
    assert budget == {"host": 500, "overcommit": 1.7, "limit": 850, "used": 0, "pooled": 0}

    client.create()
    each = client.call("capacity")["memory_mib"]["used"]
    assert each > 256
    for _ in range(850 // each - 1):
        client.create()
    error = client.refused("sandbox.create")
    assert (error.code, error.retryable) == ("no_capacity", True)
    assert "memory" in error.message

    error = client.refused("sandbox.create", memory_mib=1024, wait_ms=3_600_000)
    assert (error.code, error.retryable) == ("too_large", False)


def test_a_create_may_wait_for_room(new_daemon):
    client = new_daemon().start({"capacity.sandboxes": 1}).connect()
    first = client.create()
    assert client.refused("sandbox.create", wait_ms=50).code == "no_capacity"

    doomed = client.send("sandbox.create", wait_ms=3_600_000, name="doomed")
    wait_until(lambda: client.call("capacity")["waiting"] == 1, "one to wait")
    patient = client.send("sandbox.create", wait_ms=3_600_000)
    wait_until(lambda: client.call("capacity")["waiting"] == 2, "both to wait")
    client.call("sandbox.destroy", sandbox="doomed")
    assert client.wait_error(doomed).code == "destroyed"
    first.destroy()
    assert client.wait(patient)["state"] == "running"


@pytest.mark.parametrize("resource", ["memory", "disk"])
def test_the_reserve_is_kept_free_whatever_the_ratio(new_daemon, resource):
    daemon = new_daemon()
    if resource == "disk":
        # Less than the disk, so that there is a budget, and more than will ever be free.
        reserve_mib = (shutil.disk_usage(daemon.state).total >> 20) - 16
    else:
        reserve_mib = 1 << 24
    settings = {"capacity.memory": "4G", "capacity.disk_overcommit": 1000}
    client = daemon.start(settings | {f"capacity.{resource}_reserve": reserve_mib}).connect()
    error = client.refused("sandbox.create")
    assert (error.code, error.retryable) == ("no_capacity", True)
    assert f"free {resource}" in error.message


def test_a_template_outlasts_a_restart_and_is_rebuilt_if_damaged(new_daemon):
    daemon = new_daemon().start()
    assert daemon.connect().create().info["source"] == "restore"
    daemon.stop()

    for state in daemon.state.glob("templates/*/state"):
        damaged = bytearray(state.read_bytes())
        damaged[len(damaged) // 2] ^= 1
        state.unlink()  # it is a link to the shared daemon's
        state.write_bytes(damaged)
    box = daemon.start().connect().create()
    assert (box.info["source"], box.sh("echo on")) == ("boot", "on\n")
    assert "does not match its checksums" in daemon.log()


def test_templates_beyond_the_limit_are_removed(new_daemon):
    daemon = new_daemon().start({"pool.templates": 1})
    client = daemon.connect()
    survivor = client.create()
    client.create(memory_mib=128)
    wait_until(lambda: len(list(daemon.state.glob("templates/*"))) == 1, "the others to go")
    assert client.create(memory_mib=128).info["source"] == "restore"
    assert survivor.sh("echo on") == "on\n"


def test_boots_that_are_given_up_evict_no_template(new_daemon):
    daemon = new_daemon().start({"pool.templates": 99})
    daemon.stop()
    kept = set(daemon.state.glob("templates/*"))
    client = daemon.start({"pool.templates": len(kept)}).connect()
    creates = [client.send("sandbox.create", memory_mib=140 + n) for n in range(2)]
    wait_until(lambda: len(daemon.cgroup.machines()) == 2, "both boots to begin")
    for create in creates:
        client.notify("rpc.cancel", id=create)
        assert client.wait_error(create).code == "cancelled"
    daemon.stop()
    assert set(daemon.state.glob("templates/*")) == kept


def test_free_memory_is_what_the_daemons_cgroup_leaves(new_daemon):
    daemon = new_daemon()
    for folder in daemon.cgroup.folders:
        for limit in (folder / "memory.max", folder / "memory.limit_in_bytes"):
            if limit.exists():
                limit.write_text(str(900 << 20))
    capacity = daemon.start({"capacity.memory_reserve": "100M"}).connect().call("capacity")
    assert 0 < capacity["memory_free_mib"] < capacity["memory_mib"]["host"] == 800


def test_pool_settings_apply_in_the_order_sent(client):
    for _ in range(50):
        requests = [client.send("pool.set", size=size) for size in (1, 0)]
        assert [client.wait(request)["size"] for request in requests] == [1, 0]
        assert ready(client) == []


def test_a_create_survives_a_pooled_machine_that_dies_as_it_is_claimed(new_daemon):
    daemon = new_daemon().start({"pool.size": 1})
    client = daemon.connect()
    wait_until(lambda: ready(client) == [1], "the pool to fill")
    (victim,) = daemon.machines()
    pid = daemon.pid_in(daemon.state / "machines" / victim)
    os.kill(pid, signal.SIGSTOP)
    create = client.send("sandbox.create")
    wait_until(lambda: client.call("pool.list")["pools"][0]["hits"] == 1, "the claim")
    os.kill(pid, signal.SIGKILL)
    assert client.wait(create)["source"] == "restore"
