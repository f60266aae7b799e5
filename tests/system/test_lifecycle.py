"""Creating, finding and destroying sandboxes."""

import random
import time

import pytest

from harness.env import wait_until


def kinds(client, sandbox_id):
    events = client.call("event.read", sandbox=sandbox_id, kinds=["sandbox"])["events"]
    return [event["kind"] for event in events if event["kind"] != "sandbox.usage"]


def test_a_sandbox_is_what_was_asked_for(client):
    box = client.create(name="work", labels={"job": "42"})
    expected = {"name": "work", "labels": {"job": "42"}, "state": "running", "image": "busybox"}
    assert expected.items() <= box.info.items()
    assert (box.info["tenant"], box.info["caller"]) == ("default", "uid:0")
    assert client.call("sandbox.get", sandbox="work") == box.call("sandbox.get") == box.info


def test_a_new_size_boots_once_and_is_what_the_guest_sees(client):
    size = {"cpus": 2, "memory_mib": 192, "disk_mib": 100}
    requests = [client.send("sandbox.create", **size) for _ in range(2)]
    assert [client.wait(request)["source"] for request in requests] == ["boot", "boot"]
    box = client.create(**size)
    assert box.info["source"] == "restore"
    assert box.sh("nproc") == "2\n"
    assert 128 << 10 < int(box.sh("grep MemTotal /proc/meminfo").split()[1]) < 192 << 10
    assert 75 < int(box.sh("df -m / | tail -n 1").split()[1]) <= 100


def test_siblings_share_no_file_entropy_or_name(client):
    boxes = [client.create() for _ in range(3)]
    # Clones that shared a generator could still be at different places in its sequence.
    reads = [
        box.send("file.read", path="/proc/sys/kernel/random/uuid")
        for box in boxes
        for _ in range(50)
    ]
    assert len({client.wait(read)["data"] for read in reads}) == len(reads)
    assert len({box.sh("hostname") for box in boxes}) == 3
    boxes[0].sh("echo mine >/bin/mine; rm /bin/vi; sync")
    boxes[1].sh("test ! -e /bin/mine && test -e /bin/vi")
    client.create().sh("test ! -e /bin/mine && test -e /bin/vi")


def test_the_clock_is_not_the_templates(client):
    # The guest's clock is set from ours after this, and from then on can only fall behind a little.
    before = time.time()
    box = client.create()
    assert before - 1 <= int(box.sh("date +%s")) <= time.time() + 1


def test_a_name_is_unique_until_its_sandbox_is_destroyed(client):
    box = client.create(name="only")
    assert client.refused("sandbox.create", name="only").code == "already_exists"
    assert client.refused("sandbox.create", name=box.id).code == "invalid_argument"
    box.destroy()
    assert (
        box.refused("sandbox.get").code
        == box.refused("sandbox.destroy").code
        == "sandbox_not_found"
    )
    assert client.create(name="only").id != box.id


def test_a_missing_image_is_named_beside_those_there_are(client):
    error = client.refused("sandbox.create", image="ubuntu", name="box")
    assert (error.code, error.retryable) == ("image_not_found", False)
    assert "ubuntu" in error.message
    assert "busybox" in error.message
    assert client.sandboxes() == []


def test_an_idempotency_key_makes_one_sandbox(daemon, client):
    params = {"idempotency_key": "k", "labels": {"a": "1", "b": "2"}}
    first, second = (client.send("sandbox.create", **params) for _ in range(2))
    box_id = client.wait(first)["id"]
    assert client.wait(second)["id"] == box_id
    assert daemon.connect().create(**params | {"labels": {"b": "2", "a": "1"}}).id == box_id
    assert client.refused("sandbox.create", idempotency_key="k").code == "conflict"
    client.call("sandbox.destroy", sandbox=box_id)
    assert client.create(**params).id != box_id


def test_a_create_with_a_key_outlives_its_connection(daemon, client):
    impatient = daemon.connect()
    impatient.send("sandbox.create", idempotency_key="k")
    (first,) = impatient.sandboxes()
    impatient.close()
    assert client.create(idempotency_key="k").id == first["id"]


def test_a_time_to_live_ends_it(client):
    box = client.create(ttl_ms=300)
    assert box.info["expires_ms"] >= box.info["created_ms"] + 300
    wait_until(lambda: client.sandboxes() == [], "it to expire")
    last = client.call("event.read", sandbox=box.id)["events"][-1]
    assert (last["caller"], last["details"]) == ("daemon", {"reason": "expired"})
    assert last["time_ms"] >= box.info["expires_ms"] - 1


def test_only_an_ephemeral_sandbox_ends_with_its_connection(daemon, client):
    with daemon.connect() as owner:
        owner.create(ephemeral=True)
        lasting = owner.create()
    wait_until(lambda: [s["id"] for s in client.sandboxes()] == [lasting.id], "one to go")
    assert lasting.through(client).sh("echo on") == "on\n"


def test_listing_filters_and_pages(client):
    ids = [client.create(labels={"odd": str(n % 2), "all": "yes"}).id for n in range(5)]

    def listed(**params):
        return [sandbox["id"] for sandbox in client.sandboxes(**params)]

    assert listed() == listed(state="running", image="busybox") == ids
    assert listed(labels={"odd": "1", "all": "yes"}) == ids[1::2]
    assert listed(state="failed") == listed(image="debian") == listed(labels={"odd": "2"}) == []

    newest = client.call("sandbox.list", limit=4, newest_first=True)
    first = client.call("sandbox.list", limit=2)
    client.call("sandbox.destroy", sandbox=ids[1])  # the one that both cursors point at
    second = client.call("sandbox.list", limit=3, cursor=first["next"])
    assert [s["id"] for s in first["sandboxes"] + second["sandboxes"]] == ids
    assert "next" not in second
    oldest = client.call("sandbox.list", newest_first=True, cursor=newest["next"])
    assert [s["id"] for s in newest["sandboxes"] + oldest["sandboxes"]] == ids[::-1]
    assert client.refused("sandbox.list", cursor="soon").code == "invalid_argument"


def test_destroy_fails_the_calls_that_were_under_way(box):
    command = box.send("process.run", argv=["sleep", "999"], stdout_stream=1)
    destroys = [box.send("sandbox.destroy") for _ in range(2)]
    late = box.send("process.run", argv=["true"])
    assert [box.client.wait(request) for request in destroys] == [{}, {}]
    assert box.client.wait_error(command).code == "destroyed"
    assert box.client.wait_error(late).code in ("destroyed", "sandbox_not_found")
    assert kinds(box.client, box.id) == ["sandbox.created", "sandbox.destroyed"]


@pytest.mark.parametrize("how", ["destroy", "cancel"])
def test_a_create_can_be_ended_at_any_moment(daemon, client, how):
    began = time.monotonic()
    client.create().destroy()
    duration = time.monotonic() - began
    chance = random.Random(5)
    outcomes = set()
    for delay in [0, *(chance.uniform(0, duration) for _ in range(25))]:
        create = client.send("sandbox.create", name="racer")
        time.sleep(delay)  # not a wait for anything: it picks the moment
        if how == "cancel":
            client.notify("rpc.cancel", id=create)
        destroy = client.send("sandbox.destroy", sandbox="racer")
        client.pump_until(lambda: {create, destroy} <= client.replies.keys())  # noqa: B023
        error = client.replies[create][0]
        outcomes.add(error["code"] if error else "created")
        assert client.sandboxes() == []
        assert not daemon.leaks()
    assert outcomes - {"created"} == {"destroyed" if how == "destroy" else "cancelled"}


def test_destroying_during_a_templates_boot_stops_the_boot(daemon, client):
    create = client.send("sandbox.create", name="early", memory_mib=131)
    wait_until(daemon.cgroup.machines, "the boot to begin")
    assert client.refused("process.run", sandbox="early", argv=["true"]).code == "invalid_state"
    client.call("sandbox.destroy", sandbox="early")
    assert client.wait_error(create).code == "destroyed"
    wait_until(lambda: not daemon.leaks(), "the boot to be given up")


def test_events_can_be_followed_from_a_cursor(daemon, client):
    cursor = client.call("event.read", after=2**63)["next"]
    waiting = client.send("event.read", after=cursor, wait_ms=3_600_000, limit=1)
    box = daemon.connect().create(name="watched")
    page = client.wait(waiting)
    (event,) = page["events"]
    assert (event["kind"], event["sandbox"], event["caller"]) == (
        "sandbox.created",
        box.id,
        "uid:0",
    )
    assert (event["seq"], page["next"], page["missed"]) == (cursor + 1, cursor + 1, 0)
    assert client.call("event.read", after=page["next"], kinds=["exec"], wait_ms=1)["events"] == []


def test_a_cancelled_create_has_freed_its_name_when_it_answers(daemon, client):
    create = client.send("sandbox.create", name="again", memory_mib=132)
    wait_until(daemon.cgroup.machines, "the boot to begin")
    client.notify("rpc.cancel", id=create)
    assert client.wait_error(create).code == "cancelled"
    box = client.create(name="again")
    assert client.call("event.read", sandbox="again")["events"][0]["sandbox"] == box.id
