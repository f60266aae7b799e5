"""What a tenant may have, and may let its sandboxes reach."""

import json
import os

from harness import images
from harness.env import wait_until
from harness.tenants import act_for, used

MIB = 1 << 20


def exceeds(error, quota):
    return error.code == "quota_exceeded" and error.retryable and f" for {quota}," in error.message


def test_sandboxes_and_machines_count_until_they_are_gone(new_daemon):
    quotas = {"tenants.sandboxes": 3, "tenants.running": 2, "tenant.big.running": "unlimited"}
    daemon = new_daemon().start(quotas | {"daemon.on_exit": "keep"})
    a = act_for(daemon, "a")
    burst = [a.send("sandbox.create", wait_ms=60000) for _ in range(3)]
    a.pump_until(lambda: len(a.replies) == 3)
    assert sorted(error["code"] if error else "" for error, _ in map(a.replies.pop, burst)) == [
        "",
        "",
        "quota_exceeded",
    ]
    first, second = (info["id"] for info in a.sandboxes())
    assert exceeds(a.refused("sandbox.fork", sandbox=first), "running")
    assert used(a)["snapshots"] == 0

    a.call("sandbox.suspend", sandbox=first)
    third = a.create()
    assert exceeds(a.refused("sandbox.create"), "sandboxes")
    assert exceeds(a.refused("process.run", sandbox=first, argv=["true"]), "running")
    assert a.call("sandbox.get", sandbox=first)["state"] == "suspended"
    big = act_for(daemon, "big")
    assert len(big.create().fork(count=2)) == 2
    assert exceeds(big.refused("sandbox.create"), "sandboxes")

    before = used(a)
    assert before == before | {"sandboxes": 3, "running": 2, "memory": 512 * MIB, "disk": 768 * MIB}
    daemon.stop()
    daemon.start(quotas)
    a = act_for(daemon, "a")
    assert used(a) == before
    third.through(a).destroy()
    a.call("sandbox.resume", sandbox=first)
    for sandbox in (first, second):
        a.call("sandbox.destroy", sandbox=sandbox)
    assert set(used(a).values()) == {0}


def test_sizes_just_under_and_just_over(new_daemon):
    quotas = {"tenant.c.cpus": 1, "tenant.m.memory": "511MiB", "tenant.d.disk": "511M"}
    daemon = new_daemon().start(quotas | {"tenant.fits.memory": "256M", "tenant.none.sandboxes": 0})
    for tenant, quota in (("c", "cpus"), ("m", "memory"), ("d", "disk")):
        client = act_for(daemon, tenant)
        client.create()
        assert exceeds(client.refused("sandbox.create"), quota)
    assert act_for(daemon, "none").refused("sandbox.create").code == "too_large"
    fits = act_for(daemon, "fits")
    assert fits.refused("sandbox.create", memory_mib=257).code == "too_large"
    fits.create()
    shown = daemon.cli("--tenant=fits", "tenant").stdout.decode()
    assert ["memory", "256M", "256M"] in [line.split() for line in shown.splitlines()]


def test_snapshots_are_refused_but_never_a_suspend(new_daemon):
    daemon = new_daemon().start({"tenant.a.snapshots": 1, "tenant.b.snapshot_space": "1M"})
    for tenant, quota in (("a", "snapshots"), ("b", "snapshot_space")):
        client = act_for(daemon, tenant)
        box = client.create()
        kept = box.call("snapshot.create")
        assert used(client)["snapshot_space"] == kept["size_bytes"] > MIB
        assert exceeds(box.refused("snapshot.create", disk_only=True), quota)
        assert exceeds(box.refused("sandbox.fork"), quota)
        box.call("sandbox.suspend")
        client.call("snapshot.delete", snapshot=kept["id"])
        box.snapshot(disk_only=True)


def test_images_count_by_their_contents(new_daemon):
    daemon = new_daemon().start({"tenants.image_space": "3M"})
    client, roots = act_for(daemon, "a"), images.roots(daemon)

    def send(name, mib):
        return images.send(client, images.tar(images.entry("file", os.urandom(mib * MIB))), name)

    size = client.wait(send("one", 2))["size"]
    client.call("image.tag", image="one", name="alias")
    assert used(client)["image_space"] == size
    assert exceeds(client.wait_error(send("two", 1)), "image_space")
    assert client.wait_error(send("two", 3)).code == "too_large"
    assert len(images.roots(daemon) - roots) == 1
    client.call("image.delete", image="alias")
    assert client.wait(send("one", 2))["size"] == used(client)["image_space"]


def test_no_way_of_giving_rules_gets_over_the_ceiling(new_daemon):
    ceiling = "*.example.com, GET,HEAD https://example.org/v1/"
    daemon = new_daemon().start({"tenants.egress": "none", "tenant.a.egress": ceiling})
    a = act_for(daemon, "a")
    shown = json.loads(daemon.cli("--tenant=a", "tenant", "--json").stdout)
    assert shown["egress"]["allow"] == ["*.example.com", "GET,HEAD https://example.org/v1/"]
    box = a.create(allow=["api.example.com", "GET https://example.org/v1/a"], deny=["example.net"])
    rules = box.call("policy.get")["allow"]

    for rule in ("public", "tls://api.example.com", "example.org", "203.0.113.7"):
        for error in (
            a.refused("sandbox.create", allow=[rule]),
            box.refused("policy.set", allow=["api.example.com", rule]),
            a.refused("policy.check", target="example.com", allow=[rule]),
        ):
            assert error.code == "permission_denied"
            assert rule in error.message
    assert box.refused("sandbox.fork", allow=["public"]).code == "permission_denied"
    assert box.call("policy.get")["allow"] == rules
    assert len(a.sandboxes()) == 1
    refusal = act_for(daemon, "b").refused("sandbox.create", allow=["api.example.com"])
    assert refusal.code == "permission_denied"


def test_a_lower_ceiling_takes_rules_from_sandboxes_that_have_them(new_online_daemon, internet):
    daemon = internet.start_daemon(new_online_daemon(), {"daemon.on_exit": "keep"})
    names = ["allowed.example.com", "forbidden.example.com"]
    box = act_for(daemon, "a").create(allow=names)
    fetch = "; ".join(f"wget -qO- http://{name}/" for name in names) + "; true"
    assert box.sh(fetch).split() == names
    daemon.stop()
    internet.start_daemon(daemon, {"tenants.egress": names[0]})
    box = box.through(act_for(daemon, "a"))
    assert box.sh(fetch).split() == names[:1]
    assert len(internet.requests(names[1])) == 1
    changed = wait_until(lambda: box.events("policy.changed")[1:], "the event")
    assert (changed[0]["caller"], changed[0]["details"]["allow"]) == ("daemon", names[0])
