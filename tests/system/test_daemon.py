"""Starting the daemon: its configuration, its socket, and its neighbours."""

import grp
import shlex
import sqlite3
from contextlib import closing, suppress

import pytest

from harness.env import wait_until
from harness.tenants import connect_as

NOBODY = 65534


def test_the_socket_is_closed_to_other_users(daemon):
    with pytest.raises(PermissionError):
        connect_as(daemon, NOBODY, NOBODY)


def test_a_group_can_be_let_in_but_is_no_operator(new_daemon):
    daemon = new_daemon().start({"daemon.socket_group": grp.getgrgid(NOBODY).gr_name})
    client = connect_as(daemon, NOBODY, NOBODY)
    assert client.call("daemon.info")["caller"] == f"uid:{NOBODY}"
    assert client.refused("pool.set", size=1).code == "permission_denied"


def test_one_daemon_for_each_state_folder_and_each_socket(daemon, new_daemon):
    second = new_daemon()
    said = second.refuses_to_start(flags=[f"--state-dir={daemon.state}"])
    assert f"another hutchd is using {daemon.state}" in said
    said = second.refuses_to_start(flags=[f"--socket={daemon.socket}"])
    assert "another hutchd is using the socket" in said
    assert daemon.connect().call("ping") == {}


def test_two_daemons_share_a_host_and_nothing_else(daemon, new_daemon):
    other = new_daemon().start()
    ours, theirs = daemon.connect().create(name="same"), other.connect().create(name="same")
    disks = [daemon.machine_of(ours) / "root/disk", other.machine_of(theirs) / "root/disk"]
    assert disks[0].stat().st_uid // 16384 != disks[1].stat().st_uid // 16384
    assert other.connect().refused("sandbox.get", sandbox=ours.id).code == "sandbox_not_found"
    other.stop()
    assert ours.sh("echo on") == "on\n"


def test_flags_override_a_file_as_people_save_it(new_daemon, tmp_path):
    config = tmp_path / "hutchd.conf"
    config.write_bytes(
        b"\xef\xbb\xbf# saved on Windows\r\n[capacity]\r\n"
        b"  sandboxes =\xc2\xa07\r\n"
        b'  memory = "3 GiB"  # quoted\r\n'
        b"\tmemory_overcommit=9 ; overridden\r\n"
    )
    daemon = new_daemon().start({"capacity.memory_overcommit": 2}, flags=[f"--config={config}"])
    capacity = daemon.connect().call("capacity")
    assert (capacity["sandboxes"]["limit"], capacity["memory_mib"]["limit"]) == (7, 6144)


def test_a_state_folder_that_was_not_set_up_says_what_to_run(new_daemon):
    assert "hutch setup" in new_daemon(inherited=()).refuses_to_start()


def test_a_database_from_a_later_hutch_is_left_alone(new_daemon):
    daemon = new_daemon()
    with closing(sqlite3.connect(daemon.state / "hutch.db")) as database:
        database.execute("PRAGMA user_version = 999")
    before = (daemon.state / "hutch.db").read_bytes()
    assert "upgrade hutch" in daemon.refuses_to_start()
    assert (daemon.state / "hutch.db").read_bytes() == before


def test_every_row_has_a_tenant_and_a_caller(daemon, box):
    with closing(sqlite3.connect(f"file:{daemon.state}/hutch.db?mode=ro", uri=True)) as database:
        rows = database.execute("SELECT key, tenant, caller FROM sandboxes").fetchall()
    assert rows == [(box.id, "default", "uid:0")]


def test_logs_are_logfmt_whatever_a_client_says(daemon, client):
    text = 'x"\nlevel=error msg=forged \x1b[2J'
    client.notify("rpc.error", code="internal", message=text, retryable=False)
    while client.next_frame():
        pass
    lines = wait_until(lambda: "forged" in daemon.log() and daemon.log().splitlines(), "the line")
    records = [dict(field.split("=", 1) for field in shlex.split(line)) for line in lines]
    assert all({"time", "level", "msg"} <= record.keys() for record in records)
    assert "forged" not in [record["msg"] for record in records]
    assert "\x1b" not in daemon.log()


def test_clients_beyond_the_limit_are_told_so(new_daemon):
    daemon = new_daemon().start({"daemon.clients": 2})

    def admitted():
        client = daemon.connect()
        with suppress(ConnectionError):
            return client.call("ping") == {} and client

    # The connection that saw the daemon start may not have been cleared away yet.
    first, second = (wait_until(admitted, "a place") for _ in range(2))
    assert daemon.connect().next_frame()[2][0]["code"] == "busy"
    assert first.call("ping") == second.call("ping") == {}
    daemon.stop()
