"""Real work across forks, rollbacks and restarts: Python, connections, rules and secrets."""

import copy
import json
from functools import partial

import pytest

from harness import site
from harness.guest import CUT_OFF, STDIN, STDOUT, Guest, request
from harness.keeper import HOST, Keeper
from harness.search import files_with

KEEP = {"daemon.on_exit": "keep"}
NOTEBOOK = """
import sys
for line in open(sys.argv[1], "r+b", buffering=0):
    with open(sys.argv[2], "w") as answer:
        print(eval(line), file=answer)
"""


def evaluate(box, expression):
    return box.sh('echo "$E" >/tmp/in; cat /tmp/out', env={"E": expression}).strip()


def test_a_dataset_in_memory_is_branched_rolled_back_and_outlasts_the_daemon(
    new_online_daemon, internet
):
    daemon = internet.start_daemon(new_online_daemon(), KEEP)
    box = daemon.connect().create(image="debian")
    rows = [n * n % 1009 for n in range(20_000)]
    box.call("file.write", path="/tmp/data.json", data=json.dumps(rows).encode())
    box.sh("mkfifo /tmp/in /tmp/out")
    box.call("process.start", argv=["python3", "-S", "-c", NOTEBOOK, "/tmp/in", "/tmp/out"])
    evaluate(box, "len(data := __import__('json').load(open('/tmp/data.json')))")
    box.sh("rm /tmp/data.json")
    loaded = box.snapshot()

    doubled, filtered = box.fork(count=2)
    assert int(evaluate(doubled, "sum(data := [2 * n for n in data])")) == 2 * sum(rows)
    odd = [n for n in rows if n % 2]
    assert int(evaluate(filtered, "sum(data := [n for n in data if n % 2])")) == sum(odd)
    assert [int(evaluate(b, "len(data)")) for b in (doubled, filtered)] == [len(rows), len(odd)]
    assert evaluate(box, "data.clear() or data") == "[]"

    box.call("sandbox.rollback", snapshot=loaded)
    box.call("sandbox.suspend")
    daemon.stop()
    box = box.through(internet.start_daemon(daemon).connect())
    box.call("sandbox.resume")
    assert int(evaluate(box, "sum(data)")) == sum(rows)


def take_over(guest, box):
    """The copy of the guest's puppet that runs in `box`, with all its sockets."""
    twin = copy.copy(guest)
    twin.client, twin.info, twin.id = guest.daemon.connect(), box.info, box.id
    (process,) = (p for p in box.call("process.list")["processes"] if p["running"])
    twin.puppet = twin.send(
        "process.attach",
        process=process["process"],
        stdin_stream=STDIN,
        stdout_stream=STDOUT,
        stdout_offset=process["stdout_size"],
    )
    return twin


def test_what_comes_from_a_snapshot_has_todays_rules_and_no_old_connection(
    new_online_daemon, internet, origin
):
    daemon = internet.start_daemon(new_online_daemon())
    guest = Guest(daemon, internet, allow=[HOST, f"tcp://{HOST}:7000"], secrets=["K"])
    value = Keeper(guest).set("K", HOST)
    stand_in = guest.sh("printf $K")
    bearer = request(HOST, headers=[f"Authorization: Bearer {stand_in}"])
    assert value in origin.sees(guest.https(HOST), bearer)
    server = internet.listen(7000)
    old = guest.connect(HOST, 7000)
    outside = internet.accept(server)
    guest.sh("date -s '1 day ago'")
    snapshot = guest.snapshot()

    def sent_by(box):
        # To the address that it remembers, with the placeholder that it remembers.
        return origin.sees(box.connect(site.BARE, 443).tls(HOST), bearer)

    outside.sendall(b"the parent's")
    assert old.recv(100) == b"the parent's"
    child, offline = map(partial(take_over, guest), guest.fork() + guest.fork(allow=[]))
    with pytest.raises(CUT_OFF):
        type(old)(child, old.number).recv(1)
    assert value in sent_by(child)
    assert offline.is_refused(site.BARE, 443)

    stranger = take_over(guest, guest.client.create(snapshot=snapshot))
    assert stranger.is_refused(site.BARE, 443) and stranger.sh('printf "$K"') == ""
    granted = guest.client.create(snapshot=snapshot, allow=[HOST], secrets=["K"])
    assert value in sent_by(take_over(guest, granted))

    Keeper(guest).grant()
    guest.allow(HOST)
    guest.call("sandbox.rollback", snapshot=snapshot)
    guest = take_over(guest, guest)
    assert stand_in.encode() in sent_by(guest)
    assert guest.is_refused(site.BARE, 7000)
    snapshots = [daemon.state / "snapshots" / snapshot / name for name in ("memory", "disk")]
    assert files_with(snapshots, stand_in.encode())
    assert not files_with([daemon.state / "snapshots"], value)
