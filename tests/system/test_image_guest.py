"""An imported image as its guest sees it. Each root costs a boot, so there is one for all."""

import random
import struct
import tarfile

import pytest

from harness.env import BUILD, PREPARED, wait_until
from harness.images import (
    entry,
    folder,
    hard_link,
    layout_of,
    root_of,
    send,
    stock_root,
    symlink,
    tar,
    tool,
)
from harness.site import SHARED

NAME = "example.com:5000/team/app:1"
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
# Its owner, user 1234, its group, the mask and others.
ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *rule)
    for rule in [(1, 6, -1), (2, 4, 1234), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
)
SIZES = [0, 1, 1984, 1985, 4095, 4096, 4097, 8192, 131072, 131073, 300_000]


def base_layer(busybox):
    noise = random.Random(1).randbytes
    return tar(
        folder("."),
        folder("bin"),
        entry("bin/busybox", busybox, mode=0o755),
        entry("bin/survey", (BUILD / "test-survey").read_bytes(), mode=0o755),
        folder("etc"),
        symlink("etc/resolv.conf", "../run/nowhere/resolv.conf"),
        folder("t"),
        *(entry(f"t/size-{size}", noise(size)) for size in SIZES),
        entry("t/setuid", b"s", mode=0o6755, uid=70000, gid=4_000_000_000),
        entry("t/capable", b"c", {"security.capability": NET_RAW}, mode=0o755),
        entry("t/noted", b"n" * 100, {"user.note": noise(3001)}),
        entry("t/listed", b"l", {"system.posix_acl_access": ACL}, mode=0o640),
        entry("t/precise", mtime=1_700_000_000.25),
        entry("t/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3, mode=0o666),
        entry("t/disk", type=tarfile.BLKTYPE, devmajor=259, devminor=70000),
        entry("t/pipe", type=tarfile.FIFOTYPE),
        *(entry(f"t/{name}") for name in ["!first", "caf\xe9", "cafe\u0301", "\udcff", "n" * 255]),
        symlink("t/far", "x/" * 1500 + "y"),
        folder("t/sticky", 0o1777, uid=5, xattrs={"user.on": b"a folder"}),
        folder("t/many"),
        *(entry(f"t/many/{'x' * (n % 40)}{n}", noise(n % 7)) for n in range(400)),
        entry("t/one", b"linked"),
        hard_link("t/two", "t/one"),
        hard_link("t/three", "t/one"),
        *(folder(f"t/{name}") for name in ["again", "opaque", "opaque/in", "gone", "real", "was"]),
        *(
            entry(f"t/{name}/old", b"old")
            for name in ["again", "opaque", "opaque/in", "gone", "was"]
        ),
        symlink("t/alias", "/t/real"),
        entry("t/grows", b"a file"),
    )


def upper_layers():
    return [
        tar(entry("t/.wh.again"), entry("t/.wh.gone"), entry("t/.wh.three"), entry("t/.wh.never")),
        tar(
            folder("t/again", 0o700),
            entry("t/again/new", b"new"),
            folder("t/opaque"),
            folder("t/opaque/in"),
            entry("t/opaque/in/early", b"before the mark"),
            entry("t/opaque/.wh..wh..opq"),
            entry("t/opaque/late", b"after it"),
            folder("t/opaque/in"),  # or umoci would give it the time of the removal
            entry("t/alias/through", b"a link"),
            folder("t/grows"),
            entry("t/was", b"a folder"),
            hard_link("t/four", "t/one"),
        ),
    ]


def survey(output):
    return dict(line.split(b"\t") for line in output.splitlines())


@pytest.fixture
def layout(tmp_path):
    stock = stock_root(PREPARED, "busybox")
    tool("fsck.erofs", f"--extract={tmp_path / 'stock'}", stock)
    return layout_of(
        base_layer((tmp_path / "stock/bin/busybox").read_bytes()),
        *upper_layers(),
        Env=["PATH=/bin", "A=image", "B=image", "C=image=too"],
        User="1234:99",
        WorkingDir="/made/for/it",
        Entrypoint=["busybox", "echo"],
        Cmd=["by", "default"],
    )


def test_an_image_is_in_its_guest_what_it_says(new_daemon, internet, layout, tmp_path):
    daemon = internet.start_daemon(new_daemon())
    client = daemon.connect()
    image = client.wait(send(client, layout.tar(), NAME))
    root = root_of(daemon, NAME)

    # The name goes while the template boots, and the root stays for as long as that needs it.
    creating = client.send("sandbox.create", image=NAME, env={"B": "sandbox", "C": "sandbox"})
    wait_until(daemon.machines, "the template to boot")
    client.call("image.delete", image=NAME)
    assert root.exists()
    first = client.wait(creating)
    assert client.wait(send(client, layout.tar(), NAME))["id"] == image["id"]
    box = client.create(image=image["id"], env={"B": "sandbox", "C": "sandbox"})
    assert [s["id"] for s in client.sandboxes(image=NAME)] == [first["id"]]

    def run(*argv, **params):
        outcome = box.run(*argv, **params)
        assert outcome["exit_code"] == 0, outcome
        return outcome["stdout"]

    def sh(script, **params):
        return run("busybox", "sh", "-c", script, **params).decode().split()

    tool("umoci", "unpack", "--image", layout.write(tmp_path / "layout"), tmp_path / "bundle")
    theirs = survey(tool(BUILD / "test-survey", tmp_path / "bundle/rootfs/t"))
    ours = survey(run("survey", "/t", user="0"))
    assert ours == theirs
    assert {b"./again/old", b"./gone", b"./opaque/old", b"./opaque/in/old"}.isdisjoint(ours)
    assert {b"./again/new", b"./opaque/in/early", b"./real/through"} <= set(ours)
    assert b"mode=106755 owner=70000:4000000000" in ours[b"./setuid"]
    assert f"security.capability={NET_RAW.hex()}".encode() in ours[b"./capable"]
    assert b"links=3" in ours[b"./four"]
    assert sh("busybox cat /t/listed") == ["l"]

    script = "echo $A $B $C $PWD; busybox id -u; busybox id -g"
    assert sh(script, env={"C": "call"}) == [
        "image",
        "sandbox",
        "call",
        "/made/for/it",
        "1234",
        "99",
    ]
    assert sh(script, user="7:8", cwd="/t")[3:] == ["/t", "7", "8"]

    # It has no /bin/sh and no /etc/passwd, and its resolv.conf led nowhere.
    box.call("policy.set", allow=["allowed.example.com"])
    assert SHARED in sh("busybox nslookup -type=a allowed.example.com")
    assert sh("echo >/dev/shm/a && echo >/tmp/a && cd /run && cd /dev/pts && ulimit -n") == [
        "65536"
    ]
    assert sh("busybox hostname -i")[0].startswith("127.")
    assert b"(127.0.0.1)" in box.run("busybox", "ping", "-4c1", "localhost", user="0")["stdout"]

    box.call("file.write", path="/tmp/new/file", data=b"x")
    assert sh("busybox stat -c %u:%g /tmp/new /tmp/new/file") == ["1234:99"] * 2

    assert daemon.cli("run", "--image", NAME).stdout == b"by default\n"
    assert daemon.cli("run", "--image", NAME, "busybox", "pwd").stdout == b"/made/for/it\n"
    refused = daemon.cli("run", "--image", "busybox", check=False)
    assert (refused.returncode, b"no ENTRYPOINT or CMD" in refused.stderr) == (125, True)

    client.call("image.tag", image=NAME, name="team/pooled")
    client.call("pool.set", image="team/pooled:latest", size=1)
    wait_until(lambda: client.call("pool.list")["pools"][0]["ready"], "the pool to fill")
    assert client.create(image="team/pooled").info["source"] == "pool"
    assert len(client.sandboxes(image="team/pooled:latest")) == 1
    client.call("pool.set", image="team/pooled", size=0)
    wait_until(lambda: len(daemon.machines()) == 3, "the pool to empty")

    # A sandbox needs neither the name nor the file.
    assert client.call("image.delete", image=image["id"])["names"] == [NAME, "team/pooled"]
    assert not root.exists()
    run("busybox", "sh", "-c", "echo 3 >/proc/sys/vm/drop_caches", user="0")
    assert survey(run("survey", "/t", user="0")) == theirs


@pytest.mark.thorough
def test_a_pool_follows_its_name(new_daemon, tmp_path):
    def point(text, **config):
        root = tar(entry("busybox", busybox, mode=0o755), entry("which", text))
        client.wait(send(client, root, "moving", config=config))

    def create():
        wait_until(lambda: client.call("pool.list")["pools"][-1]["ready"], "the pool to fill")
        box = client.create(image="moving")
        said = box.run("/busybox", "sh", "-c", "/busybox cat /which; echo $A")["stdout"]
        return box.info["source"] == "pool", said

    tool("fsck.erofs", f"--extract={tmp_path / 'stock'}", stock_root(PREPARED, "busybox"))
    busybox = (tmp_path / "stock/bin/busybox").read_bytes()
    client = new_daemon().start().connect()
    point(b"old", env={"A": "1"})
    client.call("pool.set", image="moving", size=1)
    wait_until(lambda: client.call("pool.list")["pools"][-1]["ready"], "the pool to fill")
    point(b"new", env={"A": "2"})
    assert create() == (False, b"new2\n")
    point(b"new", env={"A": "3"})
    assert create() == (True, b"new3\n")
