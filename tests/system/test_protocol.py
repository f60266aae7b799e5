"""The daemon's side of proto-spec/wire.md."""

import json
import subprocess
import sys

import msgpack
import pytest

from harness.env import BUILD, PATIENCE, SOURCE

VECTORS = json.loads((SOURCE / "proto-spec/vectors.json").read_text("utf-8"))
# In a process of its own, since pynvim takes over signals and never closes its socket.
PYNVIM = """
import sys
from pynvim.msgpack_rpc import socket_session
session = socket_session(sys.argv[1])
box = session.request("sandbox.create", {"ephemeral": True})
outcome = session.request("process.run", {"sandbox": box["id"], "argv": ["expr", "6", "*", "7"]})
print(outcome["stdout"])
"""


def test_a_client_that_we_did_not_write_runs_a_command(daemon):
    result = subprocess.run(
        [sys.executable, "-c", PYNVIM, daemon.socket], capture_output=True, timeout=PATIENCE
    )
    assert result.stdout == b"b'42\\n'\n", result.stderr


def test_libhutch_works_from_its_callers_loop_and_blocking(daemon):
    command = ["env", f"HUTCH_SOCKET={daemon.socket}", BUILD / "libhutch-client"]
    subprocess.run(command, check=True, timeout=PATIENCE)


@pytest.mark.parametrize("vector", VECTORS["invalid"], ids=lambda vector: vector["name"])
def test_each_invalid_vector_gets_its_error(daemon, vector):
    bystander, client = daemon.connect(), daemon.connect()
    client.socket.sendall(bytes.fromhex(vector["hex"]))
    frame = client.next_frame()
    if vector["as"] == "reply":
        assert (frame[:2], frame[2]["code"]) == ([1, vector["id"]], vector["code"])
    else:
        assert (frame[:2], frame[2][0]["code"]) == ([2, "rpc.error"], vector["code"])
    if vector["closes"]:
        assert client.next_frame() is None
    else:
        assert client.call("ping") == {}
    assert bystander.call("ping") == {}


def test_a_broken_client_harms_no_sandbox_of_anothers(daemon, box):
    box.sh("mkfifo /tmp/gate")
    request = box.send("process.run", argv=["cat", "/tmp/gate"])
    broken = daemon.connect()
    broken.socket.sendall(bytes.fromhex("dd10000000"))
    assert broken.next_frame()[2][0]["code"] == "too_large"
    box.sh("echo on >/tmp/gate")
    assert box.client.wait(request)["stdout"] == b"on\n"


def test_errors_name_the_field(client):
    assert "memroy" in client.refused("sandbox.create", memroy=1).message
    assert (
        "cpus: expected an unsigned integer" in client.refused("sandbox.create", cpus="2").message
    )


def test_pipelined_requests_are_all_answered_however_they_are_cut(client):
    frames = b"".join(msgpack.packb([0, n, "ping", [{}]]) for n in range(5000))
    for start in range(0, len(frames), 7777):
        client.socket.sendall(frames[start : start + 7777])
    assert all(client.wait(n) == {} for n in range(5000))


def test_a_slow_call_is_overtaken_and_can_be_cancelled(client):
    slow = client.send("event.read", sandbox="nothing", wait_ms=3_600_000)
    assert client.call("ping") == {}
    assert slow not in client.replies
    client.notify("rpc.cancel", id=slow)
    assert client.wait_error(slow).code == "cancelled"


def test_data_beyond_its_credit_ends_the_connection(daemon, box):
    greedy = daemon.connect()
    box.through(greedy).send("process.run", argv=["sleep", "999"], stdin_stream=1)
    greedy.notify("stream.data", stream=1, offset=0, data=bytes(256 * 1024 + 1))
    assert greedy.next_frame()[2][0]["code"] == "protocol"
    assert greedy.next_frame() is None
    assert box.sh("echo on") == "on\n"


def test_a_stream_id_serves_one_call_at_a_time(box):
    box.send("process.run", argv=["sleep", "999"], stdout_stream=1)
    assert box.refused("process.run", argv=["true"], stdout_stream=1).code == "invalid_argument"


def test_the_schema_describes_exactly_what_is_served(client):
    info = client.call("daemon.info")
    assert (info["protocol"], info["caller"], info["tenant"]) == (1, "uid:0", "default")
    schema = json.loads(client.call("daemon.schema")["json"])
    calls = [name for name, method in schema["methods"].items() if method["result"]]
    assert {"ping", "sandbox.create", "process.run"} <= set(calls)
    for name in calls:
        assert client.refused(name, no_such_field=1).code == "unknown_field"
    assert client.refused("guest.setup").code == "unknown_method"
