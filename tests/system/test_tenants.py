"""Tenants are strangers to each other. The tries are made from the schema, so none is forgotten."""

import json
import os

import pytest

from harness import images
from harness.env import wait_until
from harness.schema import Schema
from harness.tenants import act_for

# The fields by which a call can name something of a tenant's.
NAMING = ("sandbox", "snapshot", "image", "name", "secrets", "idempotency_key", "tenant")
NOT_FOUND = ("sandbox_not_found", "snapshot_not_found", "image_not_found", "not_found")
MARK = "victim"


def root_archive(text):
    return images.tar(images.entry("file", text.encode()))


def furnish(client, mark):
    box = client.create(name=f"{mark}-thing", labels={mark: mark}, idempotency_key=f"{mark}-thing")
    box.sh(f"echo {mark} >/x")
    snapshot = box.snapshot(name=f"{mark}-thing", disk_only=True)
    image = client.wait(images.send(client, root_archive(mark), f"{mark}-thing"))
    binding = {"rules": [f"{mark}.example.com"]}
    client.call("secret.set", name=f"{mark}-thing", value=mark.encode() * 4, binding=binding)
    return box, {"sandbox": box.id, "snapshot": snapshot, "image": image["id"]}


def belongings(client, box):
    lists = [client.call(f"{kind}.list") for kind in ("sandbox", "snapshot", "image", "secret")]
    policy = box.call("policy.get") | {"traffic": None}
    return lists, policy, box.call("grant.get"), client.call("event.read", limit=1000)["events"]


def tries(schema, theirs, ours):
    """Each method as it is, and then with each naming field pointed at theirs, by id and name.

    In that order, since the prowler's own events repeat the names that it has tried.
    """
    for method in schema.methods:
        yield method, None, schema.params(method, **ours), None
    for method in schema.methods:
        fields = schema.fields(method)
        for key in filter(fields.__contains__, NAMING):
            for name in filter(
                None, (theirs.get(key), MARK if key == "tenant" else f"{MARK}-thing")
            ):
                yield method, key, schema.params(method, **ours), name


def naming(params, key, name):
    return params | {key: [name] if key == "secrets" else name}


def test_every_method_takes_what_another_tenant_has_for_nothing(new_daemon):
    daemon = new_daemon().start()
    victim, prowler = act_for(daemon, MARK), act_for(daemon, "prowler")
    box, theirs = furnish(victim, MARK)
    daemon.connect().call("pool.set", tenant=MARK, snapshot=theirs["snapshot"], size=0)
    _, ours = furnish(prowler, "own")
    schema, before = Schema(prowler), belongings(victim, box)
    # With only its own in them, these would wait, or spoil the tries that follow.
    spared = {"sandbox.destroy", "snapshot.delete", "connection.restrict", "file.watch"}
    spared |= {"sandbox.suspend", "sandbox.fork", "sandbox.rollback", "sandbox.create"}
    hidden = set()

    for method, key, params, name in tries(schema, theirs, ours):
        if not key:
            if method not in spared:
                said = repr(schema.attempt(prowler, method, params))
                assert not any(word in said for word in (MARK, *theirs.values())), (method, said)
            continue
        if key in ("name", "idempotency_key") and method != "secret.delete":
            continue  # they make things; see the next test
        absent = name[:-4] + ("0000" if name in theirs.values() else "none")
        if key == "secrets":  # a grant need not exist, and says so
            params |= {"image": "none"} if method == "sandbox.create" else {}
            params |= {"names": ["a", "b"], "count": 1} if method == "sandbox.fork" else {}
        error, result = schema.attempt(prowler, method, naming(params, key, name))
        usual, usual_result = schema.attempt(prowler, method, naming(params, key, absent))
        assert json.dumps(error).replace(name, absent) == json.dumps(usual), (method, key)
        if key == "secrets" and result:
            assert [w.replace(name, absent) for w in result["warnings"]] == usual_result["warnings"]
        elif result is not None:
            assert result == usual_result, (method, key)
        if error and error["code"] in NOT_FOUND:
            hidden.add(method)

    # The tries were well formed: they got as far as looking.
    on_one = {name for name, method in schema.methods.items() if method["access"] == "sandbox"}
    assert on_one - hidden == {"event.read", "snapshot.list"}
    assert {"sandbox.create", "image.tag", "image.delete", "secret.delete"} <= hidden
    assert belongings(victim, box) == before
    assert box.sh("cat /x") == f"{MARK}\n"


def test_names_and_keys_are_each_tenants_own_and_outlast_a_restart(new_daemon):
    daemon = new_daemon().start({"daemon.on_exit": "keep"})
    made = {}
    for tenant in ("a", "b"):
        box, made[tenant] = furnish(act_for(daemon, tenant), "same")
        assert box.info["tenant"] == tenant
    assert made["a"]["sandbox"] != made["b"]["sandbox"]
    assert daemon.connect().sandboxes() == []
    daemon.stop()
    daemon.start()
    for tenant, ids in made.items():
        client = act_for(daemon, tenant)
        again = {"name": "same-thing", "labels": {"same": "same"}, "idempotency_key": "same-thing"}
        assert client.create(**again).id == ids["sandbox"]
        assert client.call("snapshot.get", snapshot="same-thing")["id"] == ids["snapshot"]
        assert {event["tenant"] for event in client.call("event.read")["events"]} == {tenant}
    listed = daemon.connect().call("tenant.list")["tenants"]
    assert [tenant["name"] for tenant in listed][:2] == ["a", "b"]
    assert b"\nb " in daemon.cli("tenant", "ls").stdout


def test_a_restricted_connection_has_its_verbs_on_its_sandbox_and_no_more(daemon):
    owner = daemon.connect()
    box, other = owner.create(name="mine"), owner.create(name="other")
    ours = {"sandbox": box.id, "snapshot": box.snapshot(disk_only=True)}
    theirs = {"sandbox": other.id, "snapshot": other.snapshot(disk_only=True)}
    schema = Schema(owner)
    access = {name: method["access"] for name, method in schema.methods.items()}
    on_one = [name for name in access if access[name] == "sandbox"]
    everything, nothing = daemon.connect(), daemon.connect()
    kept = everything.call("connection.restrict", sandbox="mine", verbs=on_one)
    assert kept == {"sandbox": box.id, "verbs": sorted(on_one)}
    nothing.call("connection.restrict", sandbox=box.id, verbs=[])

    for method in (name for name in access if access[name] != "anyone"):
        params = schema.params(method, **ours)
        assert schema.attempt(nothing, method, params)[0]["code"] == "permission_denied", method
        if method not in on_one:
            assert schema.attempt(everything, method, params)[0]["code"] == "permission_denied"
            continue
        for key in filter(schema.fields(method).__contains__, theirs):
            error, _ = schema.attempt(everything, method, params | {key: theirs[key]})
            assert error["message"] == f"there is no {key} '{theirs[key]}'", method
            if key not in params:
                assert schema.attempt(everything, method, params)[0]["code"] == "permission_denied"

    assert box.through(everything).sh("echo in") == "in\n"
    assert len(everything.snapshots(sandbox="mine")) == 1
    assert everything.call("daemon.info")["role"] == "user"
    assert other.state() == "running"
    assert len(box.events("connection.restricted")) == 2


def test_a_restriction_only_narrows(daemon, client, box):
    other = client.create()
    agent = daemon.connect()

    def restrict(*verbs, sandbox=box.id):
        return agent.send("connection.restrict", sandbox=sandbox, verbs=verbs)

    for verb in ("sandbox.create", "sandbox.fork", "secret", "proc", "process.", ""):
        assert agent.wait_error(restrict(verb)).code == "invalid_argument"
    waiting = agent.send("event.read", after=1 << 60, wait_ms=60000)
    assert agent.wait_error(restrict("file")).code == "invalid_state"
    agent.notify("rpc.cancel", id=waiting)
    agent.wait_error(waiting)

    assert "process.kill" in agent.wait(restrict("process", "file.read"))["verbs"]
    assert agent.wait(restrict("process.run", "file"))["verbs"] == ["file.read", "process.run"]
    assert agent.wait_error(restrict("process.kill")).code == "permission_denied"
    assert agent.wait_error(restrict("file", sandbox=other.id)).code == "sandbox_not_found"
    for params in ({"tenant": "a"}, {"tenant": "default", "caller": "someone"}):
        assert agent.refused("connection.assume", **params).code == "permission_denied"
    assert agent.call("daemon.info")["restriction"]["verbs"] == ["file.read", "process.run"]


def test_a_name_that_passes_to_another_sandbox_does_not_take_the_restriction_along(daemon, client):
    first, agent = client.create(name="work"), daemon.connect()
    agent.call("connection.restrict", sandbox="work", verbs=["process", "event"])
    first.destroy()
    client.create(name="work")
    assert agent.refused("process.run", sandbox="work", argv=["true"]).code == "sandbox_not_found"
    assert agent.refused("event.read", sandbox="work").code == "sandbox_not_found"
    assert first.through(agent).events("sandbox.destroyed")


def test_the_command_line_hands_a_connection_to_a_program(daemon, client, box):
    other, hutch = client.create(), daemon.cli_command()[-1]
    script = f"""{hutch} exec {box.id} -- echo one; {hutch} exec {box.id} -- echo two
                 {hutch} exec {other.id} -- true; {hutch} rm {box.id}"""
    done = daemon.cli("restrict", box.id, "--", "sh", "-c", script, check=False)
    assert (done.returncode, done.stdout) == (125, b"one\ntwo\n")
    assert b"there is no sandbox" in done.stderr
    assert b"may not call sandbox.destroy" in done.stderr


def test_a_pool_of_a_stock_image_serves_all_and_any_other_its_own_tenant(new_daemon):
    daemon = new_daemon().start({"pool.size": 1})
    operator, a, b = daemon.connect(), act_for(daemon, "a"), act_for(daemon, "b")

    def pools(client):
        return [(pool["tenant"], pool["ready"]) for pool in client.call("pool.list")["pools"]]

    a.call("image.tag", image="busybox", name="own")
    daemon.cli("--tenant=a", "pool", "set", 1, "--image=own")
    wait_until(lambda: pools(operator) == [("default", 1), ("a", 1)], "both pools")
    assert (len(pools(a)), pools(b)) == (2, [("b", 1)])

    # Its own image under the stock name is no reason to empty the pool of the rest.
    spares = daemon.machines()
    b.wait(images.send(b, root_archive("b"), "busybox"))
    shadowed = b.create()
    assert shadowed.call("file.read", path="/file")["data"] == b"b"
    assert spares < daemon.machines()
    assert [a.create().info["source"], a.create(image="own").info["source"]] == ["pool"] * 2
    for tenant, image in (("default", "busybox"), ("a", "own")):
        operator.call("pool.set", tenant=tenant, image=image, size=0)


def test_no_call_names_a_path_on_the_host(daemon, client, tmp_path):
    schema = Schema(client)
    for method in schema.methods:
        paths = [name for name, field in schema.fields(method).items() if field["type"] == "os"]
        assert not paths or method.split(".")[0] in ("file", "process"), (method, paths)
    fifo = tmp_path / "fifo"  # whoever opened it would wait for ever
    os.mkfifo(fifo)
    for name in (str(fifo), f"../../../..{fifo}", f"file://{fifo}"):
        assert client.refused("sandbox.create", image=name).code == "invalid_argument"
        assert client.refused("image.tag", image="busybox", name=name).code == "invalid_argument"


@pytest.mark.parametrize("name", ["..", "a/b", ".hidden", "", "a" * 65])
def test_a_tenant_has_a_plain_name(client, name):
    assert client.refused("connection.assume", tenant=name).code == "invalid_argument"
