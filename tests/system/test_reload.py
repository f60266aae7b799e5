"""Reading the configuration again, and what a service manager is told."""

import signal
from pathlib import Path

import pytest

from harness import site
from harness.env import wait_until
from harness.guest import read_to_end, read_until
from harness.operations import ConfigFile, Manager, Metrics
from harness.tenants import act_for, connect_as

ADMINS, USERS, ACME = range(61001, 61004)


def is_dismissed(client):
    return client.next_frame()[2][0]["code"] == "permission_denied" and not client.next_frame()


def test_a_reload_takes_what_it_can_and_names_the_rest(new_daemon):
    file = ConfigFile(new_daemon())
    daemon = file.daemon.start({"pool.size": None, "pool.memory": "1G"}, flags=file.flags)
    client = daemon.connect()

    def pools():
        return [(pool["size"], pool["ready"]) for pool in client.call("pool.list")["pools"]]

    file.write("[pool]\nsize = 1\nmemory = 2G\n[daemon]\nworkers = 3\n[tenant a]\nrunning = 0\n")
    said = daemon.cli("reload").stdout
    assert said == b"Changed: pool.size, tenant.a.running\nNeeds a restart: daemon.workers\n"
    wait_until(lambda: pools() == [(1, 1)], "a pool of one")
    assert act_for(daemon, "a").refused("sandbox.create").code == "too_large"
    assert Metrics.of(client)("hutch_restart_needed") == 1

    file.write("[pool]\nsize = 0\n[capacity]\nmemory = 1G\n")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: client.call("capacity")["memory_mib"]["limit"] == 2048, "the reload")
    assert pools() == []
    assert act_for(daemon, "a").create().info["source"] == "restore"
    events = client.call("event.read", kinds=["daemon.reloaded"])["events"]
    assert [event["caller"] for event in events] == ["uid:0", "daemon"]


def test_a_bad_file_changes_nothing(new_daemon):
    good = f"[capacity]\nmemory = 1G\n[roles]\nuser = {USERS}\n"
    file = ConfigFile(new_daemon(), good)
    client = file.daemon.start(flags=file.flags).connect()
    user = connect_as(file.daemon, 1500, USERS)
    for mistake, words in [
        ("[pool]\nsise = 1", "hutchd.conf:4: [pool] has no key 'sise'"),
        ("[network]\nupstream_ca = /missing", "network.upstream_ca"),
    ]:
        file.write(f"[capacity]\nmemory = 2G\n{mistake}")
        error = client.refused("daemon.reload")
        assert error.code == "invalid_argument"
        assert words in error.message
    file.path.unlink()
    file.daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: f"cannot open {file.path}" in file.daemon.log(), "the complaint")
    assert user.call("capacity")["memory_mib"]["limit"] == 2048
    assert Metrics.of(client)("hutch_reload_failed") == 1

    file.write(good)
    for request in [client.send("daemon.reload") for _ in range(5)]:
        assert client.wait(request)["changed"] == []
    assert Metrics.of(client)("hutch_reload_failed") == 0


def test_whoever_loses_a_role_is_disconnected(new_daemon):
    file = ConfigFile(new_daemon())
    daemon = file.daemon.start(flags=file.flags)
    with pytest.raises(PermissionError):
        connect_as(daemon, 1500, USERS)
    members = f"[tenant acme]\ngroups = {ACME}\n"
    changed = file.reload(f"[roles]\noperator = {ADMINS}\nuser = {USERS}\n{members}")["changed"]
    assert changed == ["roles.user", "roles.operator", "tenant.acme.groups"]
    admin, user, member = (connect_as(daemon, 1500, group) for group in (ADMINS, USERS, ACME))
    for method in ("daemon.reload", "daemon.drain", "daemon.metrics"):
        assert user.refused(method).code == "permission_denied"
    assert member.call("ping") == {}

    file.write(f"[roles]\nuser = {ADMINS}\n{members}")
    assert admin.call("daemon.reload")["changed"] == ["roles.user", "roles.operator"]
    assert is_dismissed(admin)
    assert is_dismissed(user)
    assert member.call("daemon.info")["tenant"] == "acme"
    assert connect_as(daemon, 1500, ADMINS).call("daemon.info")["role"] == "user"

    file.reload("")
    assert is_dismissed(member)
    with pytest.raises(PermissionError):
        connect_as(daemon, 1500, ACME)


def test_a_lower_ceiling_takes_rules_away_and_closes_their_connections(new_daemon, internet):
    file = ConfigFile(new_daemon())
    daemon = file.daemon.start(flags=file.flags, wrapper=internet.home.wrapper)
    kept, lost = rules = [f"{site.BARE}:{port}" for port in (7001, 7002)]
    box, peers = act_for(daemon, "a").create(allow=rules), []
    for port in (7001, 7002):
        server = internet.listen(port)
        box.call("process.start", argv=["nc", site.BARE, str(port), "-e", "cat"])
        peers.append(internet.accept(server))
        peers[-1].sendall(b"before\n")
        read_until(peers[-1], b"before\n")

    assert file.reload(f"[tenant a]\negress = {kept}\n")["changed"] == ["tenant.a.egress"]
    assert box.call("policy.get")["allow"] == [kept]
    assert read_to_end(peers[1]) == b""
    peers[0].sendall(b"after\n")
    read_until(peers[0], b"after\n")
    assert box.refused("policy.set", allow=[lost]).code == "permission_denied"
    assert box.run("nc", site.BARE, "7002")["exit_code"] == 1
    denials = "hutch_egress_denials_total"
    wait_until(lambda: Metrics.of(daemon.connect())(denials, layer="tcp"), "a denial to count")


@pytest.mark.parametrize("abstract", [False, True])
def test_a_service_manager_hears_of_each_change(new_daemon, abstract):
    file = ConfigFile(daemon := new_daemon())
    with Manager(f"{'@' * abstract}{daemon.folder}/notify") as manager:
        daemon.spawn(flags=file.flags, wrapper=manager.wrapper)
        assert manager.hear() == {"STATUS": "starting"}
        assert manager.hear() == {"READY": "1", "STATUS": "serving"}
        client = daemon.connect()
        for pid in daemon.children():
            assert b"NOTIFY_SOCKET" not in Path(f"/proc/{pid}/environ").read_bytes()

        file.write("nonsense")
        daemon.process.send_signal(signal.SIGHUP)
        assert manager.hear().keys() == {"RELOADING", "MONOTONIC_USEC", "STATUS"}
        assert manager.hear() == {"READY": "1", "STATUS": "serving (the last reload was refused)"}

        # A manager that does not read holds nothing up, and misses nothing.
        file.write("")
        for _ in range(20):
            client.call("daemon.reload")
        assert [manager.hear()["STATUS"] for _ in range(40)] == ["reloading", "serving"] * 20
        client.call("daemon.drain")
        assert manager.hear() == {"STATUS": "draining"}
        daemon.stop()
        assert manager.hear() == {"STOPPING": "1", "STATUS": "stopping"}


def test_a_daemon_that_cannot_start_is_never_ready(new_daemon):
    daemon = new_daemon(inherited=())
    with Manager(f"{daemon.folder}/notify") as manager:
        daemon.refuses_to_start(wrapper=manager.wrapper)
        assert manager.hear() == {"STATUS": "starting"}
        ((key, why),) = manager.hear().items()
        assert key == "STATUS"
        assert "hutch setup" in why
