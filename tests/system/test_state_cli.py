"""The commands that put sandboxes to sleep, save them, branch them and take them back."""

import json
import socket
import subprocess

import msgpack
import pytest

from harness import tally
from harness.env import BUILD, PATIENCE
from harness.rpc import Client, Sandbox

FAILED = 125


def lines(daemon, *args):
    return daemon.cli(*args).stdout.decode().splitlines()


def document(daemon, *args):
    return json.loads(daemon.cli(*args, "--json").stdout)


def facts(daemon, *args):
    return {key: value.strip() for key, value in (x.split(":", 1) for x in lines(daemon, *args))}


def refusal(daemon, *args):
    result = daemon.cli(*args, check=False)
    assert result.returncode == FAILED, result
    return result.stderr.decode()


def test_sleep_and_schedules(daemon, client):
    schedule = ["--ttl=90m", "--on-expiry=suspend", "--idle=5m", "--checkpoint=1h:10,1d:24"]
    box = Sandbox(client, document(daemon, "create", "--name=work", *schedule))
    assert box.info["idle"] == {"pause_ms": 300_000}
    assert box.info["checkpoints"][1] == {"every_ms": 86_400_000, "keep": 24}
    tally.start(box)

    result = daemon.cli("pause", "--hold", "nobody", "work", check=False)
    assert (result.returncode, result.stdout) == (FAILED, b"work\n")
    assert lines(daemon, "ls", "--state=paused")[1].split()[2] == "paused,held"
    refusal(daemon, "exec", "work", "true")
    assert [each["state"] for each in document(daemon, "suspend", "work")] == ["suspended"]

    idle = "pause=1m,suspend=10m,delete=7d"
    daemon.cli("update", "work", "--idle", idle)
    shown = facts(daemon, "inspect", "work")
    assert (shown["idle"], shown["checkpoints"]) == (idle, "1h:10,1d:24")
    assert shown["time to live"] == "90m, then suspend" and "held" in shown
    assert document(daemon, "update", "work", "--ttl=1d")[0]["ttl_ms"] == 86_400_000
    daemon.cli("update", "work", "--ttl=none", "--idle=none", "--checkpoint=none")
    assert not facts(daemon, "inspect", "work").keys() & {"idle", "checkpoints", "time to live"}
    assert box.state() == "suspended"
    assert lines(daemon, "resume", "work") == ["work"] and tally.add(box, 1) == 1


def test_snapshots_forks_and_rollbacks(daemon, client, tmp_path):
    box = client.create(name="work", allow=["example.com"], secrets=["KEY"], labels={"a": "b"})
    tally.start(box)
    (base,) = lines(daemon, "snapshot", "work", "--name=base", "--label=k=v")
    disk = document(daemon, "snapshot", "create", "--disk-only", "work")
    assert disk["disk_only"] and facts(daemon, "snapshot", "inspect", "base")["labels"] == "k=v"
    tally.add(box, 1)
    assert lines(daemon, "rollback", "work", "base") == ["work"] and tally.add(box, 2) == 2

    def fork(*flags):
        return [Sandbox(client, {"id": child}) for child in lines(daemon, "fork", "work", *flags)]

    def settings(child):
        grants = [grant["secret"] for grant in child.call("grant.get")["grants"]]
        return child.call("policy.get")["allow"], grants, child.call("sandbox.get")["labels"]

    (tmp_path / "empty").touch()
    a, b = fork("--name=a", "--name=b", "--no-network", "--no-secrets", "--no-labels", "-eX=y")
    (c,) = fork("--allow-file", tmp_path / "empty")
    assert settings(b) == ([], [], {}) and settings(c) == ([], ["KEY"], {"a": "b"})
    assert tally.add(a, 1) == 3 and a.sh("echo $X") == "y\n"

    first, second = (child.call("sandbox.get")["parent"] for child in (a, c))
    assert [line.split()[:3] for line in lines(daemon, "snapshots", "a")[1:]] == [
        ["*", base, "base"],
        ["|-*", disk["id"], "-"],
        ["*", first, "-"],
        ["|-o", a.id, "a"],
        ["|-o", b.id, "b"],
        ["*", second, "-"],
        ["|-o", box.id, "work"],
        ["`-o", c.id, "-"],
    ]
    assert lines(daemon, "snapshots", "-q", "--kind=fork") == [first, second]
    assert [each["id"] for each in document(daemon, "snapshots", "-lk=v")] == [base]
    assert "no sandbox or snapshot 'nobody'" in refusal(daemon, "snapshots", "nobody")

    assert lines(daemon, "run", "--from=base", "ls", "/tmp/adds") == ["/tmp/adds"]
    assert document(daemon, "pool", "set", 0, "--from=base")["snapshot"] == base
    assert "needs --from" in refusal(daemon, "create", "--cold")
    assert lines(daemon, "snapshot", "rm", "base", disk["id"]) == ["base", disk["id"]]
    assert lines(daemon, "snapshots", "-q") == [first, second]


def test_a_tree_of_any_depth_is_drawn_narrow(tmp_path):
    """Each link of the chain has a younger side branch, and the first has lost its parent."""
    texts = dict.fromkeys(["image", "tenant", "caller"], "x")
    numbers = dict.fromkeys(["cpus", "memory_mib", "disk_mib", "created_ms", "size_bytes"], 1)
    common = texts | numbers | {"kind": "manual", "disk_only": False, "labels": {}}
    depth = 2000
    snapshots = [
        common | {"id": f"{kind}{n}", "parent": f"link{n - 1}"}
        for n in range(depth)
        for kind in ("link", "side")
    ]

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "socket"))
        listener.listen()
        listener.settimeout(PATIENCE)
        command = [BUILD / "hutch", "snapshots", f"--socket={tmp_path / 'socket'}"]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
            Client(listener.accept()[0]) as peer,
        ):
            while (frame := peer.next_frame())[2] == "snapshot.list":
                start = int(frame[3][0].get("cursor", 0))
                end = start + frame[3][0]["limit"]
                page = {"snapshots": snapshots[start:end]}
                page |= {"next": str(end)} if end < len(snapshots) else {}
                peer.socket.sendall(msgpack.packb([1, frame[1], None, page]))
            peer.socket.sendall(msgpack.packb([1, frame[1], None, {"sandboxes": []}]))
            drawn = [line.split()[:2] for line in process.stdout][1:]
    assert process.returncode == 0 and len(drawn) == 2 * depth + 1
    assert drawn[:3] == [["*", "link0"], ["|-*", "side1"], ["*", "link1"]]
    assert drawn[-2:] == [[], ["*", "side0"]]
    assert {row[0] for row in drawn if row} == {"*", "|-*"}


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ("create --idle nap=1m", "not one of pause"),
        ("create --idle 1m,pause=2m", "two times"),
        ("create --idle 0", "more than zero"),
        ("create --checkpoint 1m", "EVERY:KEEP"),
        ("create --checkpoint 1m:1,2m:1,3m:1,4m:1,5m:1", "4 tiers"),
        ("create --on-expiry pause", "destroy, suspend"),
        ("update box", "what to change"),
        ("fork box --no-network --allow example.com", "choose one"),
        ("rollback box", "expected SANDBOX SNAPSHOT"),
        ("snapshot rm", "expected SNAPSHOT"),
    ],
)
def test_mistakes_are_explained(args, complaint, tmp_path):
    command = [BUILD / "hutch", *args.split(), f"--socket={tmp_path / 'none'}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == FAILED and complaint in result.stderr
