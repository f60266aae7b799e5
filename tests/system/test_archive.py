"""Taking a snapshot to another daemon, and what becomes of an archive that it cannot use."""

import json
import os
import random
import shutil
import signal
import sqlite3
from contextlib import closing

import msgpack
import pytest

from harness import tally
from harness.archives import Archive, Key, MiB, compress, decompress, frame_of_zstd_0_7
from harness.env import wait_until
from harness.rpc import WINDOW

AUTHORITY = "cat /etc/hutch/ca.pem"
ALLOWED = "allowed.example.com"
# Neither an image nor a certificate authority.
BARE = ("kernel", "boot", "probe")
NOISE = random.Random(0).randbytes(MiB)


@pytest.fixture
def key(tmp_path):
    return Key(tmp_path / "key.pem")


def send(client, archive, end=True, **params):
    stream = client.last_id + 1
    request = client.send("snapshot.import", stream=stream, **params)
    client.upload(stream, archive, request, end)
    return request


def folders(daemon):
    return sorted(path.name for path in (daemon.state / "snapshots").iterdir())


def complaint(daemon, *args):
    result = daemon.cli(*args, check=False)
    assert result.returncode == 125, result
    return result.stderr.decode()


def test_a_process_carries_on_under_a_daemon_that_trusts_the_key(
    daemon, client, new_daemon, key, tmp_path
):
    daemon.cli("secret", "set", "KEY", "--host", ALLOWED, input=b"the-real-value")
    box = tally.start(client.create(env={"A": "a"}, secrets=["KEY"]))
    tally.add(box, 5)
    placeholder, authority = box.sh("echo kept >/root/file; echo $KEY"), box.sh(AUTHORITY)
    path = tmp_path / "archive"
    daemon.cli("snapshot", "export", box.snapshot(), "-o", path)
    daemon.cli("secret", "rm", "KEY")
    plain = decompress(path.read_bytes())
    assert b"the-real-value" not in plain and len(plain) < 256 * MiB
    assert path.stat().st_mode & 0o077 == (daemon.state / "archive.key").stat().st_mode & 0o077 == 0
    assert not json.loads(daemon.cli("snapshot", "import", path, "--json").stdout)["disk_only"]

    other = new_daemon(inherited=BARE).start()
    there = other.connect()
    signer = daemon.cli("snapshot", "key").stdout.decode().strip()
    result = other.cli("snapshot", "import", path, "--name=untrusted")
    assert "boots cold" in result.stderr.decode() and signer in result.stderr.decode()
    folder = other.state / "snapshots" / result.stdout.decode().strip()
    assert sorted(os.listdir(folder)) == ["disk", "image", "manifest"]
    cold = there.create(snapshot="untrusted")
    assert cold.sh("cat /root/file; echo $A") == "kept\na\n" and not tally.is_running(cold)

    (other.state / "trusted-keys").write_text(f"# Ours\n{signer} first\r\n\n{key.public.hex()}")
    result = other.cli("snapshot", "import", "-", "--name=ours", "-lk=v", input=path.read_bytes())
    assert not result.stderr and there.snapshots(labels={"k": "v"})[0]["kind"] == "imported"
    warm = there.create(snapshot="ours", secrets=["KEY"])
    assert tally.add(warm, 1) == 6 and warm.sh("echo $KEY") == placeholder
    assert warm.sh(AUTHORITY) == cold.sh(AUTHORITY) != authority

    archive = Archive.parse(plain)
    memory = archive.head["memory"]
    archive.head["memory"] = memory | {"backend_version": "0.1"}
    taken = there.wait(send(there, archive.signed(key), name="old"))
    assert "VMM's version" in taken["incompatible"] and "0.1" in taken["warnings"][0]
    assert "--cold" in complaint(other, "create", "--from=old")
    assert other.cli("run", "--from=old", "--cold", "cat", "/root/file").stdout == b"kept\n"
    assert "--cold" in complaint(other, "rollback", warm.id, "old") and tally.add(warm, 1) == 7
    other.cli("rollback", "--cold", warm.id, "old")
    assert warm.sh("cat /root/file") == "kept\n" and not tally.is_running(warm)

    # Which of these matters depends on the isolation.
    memory |= {"size": 1, "clock_khz": 1, "cpu": "model name: Z80"}
    tiny = Archive.tiny()
    foreign = tiny.but([*tiny.files, [], []], memory=memory)
    assert "CPU differs" in there.wait(send(there, foreign.signed(key)))["incompatible"]


@pytest.mark.thorough
def test_https_works_under_the_other_daemons_authority(online_daemon, internet, new_daemon):
    with online_daemon.connect() as client:
        box = tally.start(client.create(image="debian", ephemeral=True))
        snapshot = box.snapshot()
        archive = online_daemon.cli("snapshot", "export", snapshot).stdout
        client.call("snapshot.delete", snapshot=snapshot)
    other = internet.start_daemon(new_daemon(inherited=BARE))
    (other.state / "trusted-keys").write_bytes(online_daemon.cli("snapshot", "key").stdout)
    other.cli("snapshot", "import", "-", "--name=moved", input=archive)
    box = other.connect().create(snapshot="moved", allow=[ALLOWED])
    assert tally.add(box, 1) == 1 and box.sh(f"curl -sS https://{ALLOWED}/") == f"{ALLOWED}\n"


def test_an_upgrade_strands_no_suspended_sandboxs_files(new_daemon):
    daemon = new_daemon().start()
    box = tally.start(daemon.connect().create(name="box"))
    box.sh("echo kept >/root/file")
    box.call("sandbox.suspend")
    daemon.stop()
    with closing(sqlite3.connect(daemon.state / "hutch.db")) as database, database:
        ((value,),) = database.execute("SELECT value FROM snapshots")
        row = msgpack.unpackb(value)
        row["manifest"]["backend_version"] = "0.1"
        database.execute("UPDATE snapshots SET value = ?", [msgpack.packb(row)])

    box = box.through(daemon.start().connect())
    for command in (["resume", "box"], ["exec", "box", "true"]):
        said = complaint(daemon, *command)
        assert "VMM's version" in said and "--cold" in said and box.state() == "suspended"
    daemon.cli("resume", "--cold", "box")
    assert box.sh("cat /root/file") == "kept\n" and not tally.is_running(box)


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_a_bad_archive_is_refused_and_leaves_nothing(daemon, client, key):
    good = Archive.tiny()
    image, disk = good.files
    plain, whole = good.plain(key), good.signed(key)
    own = bytes.fromhex(client.call("snapshot.key")["key"])
    placeholder = "hutch_" + "0" * 32
    other = good.but(cpus=2).plain(key)
    body = plain.index(b"created_ms") + len(b"created_ms") + 1

    descriptions = {
        "cpus": good.but(cpus=33),
        "memory": good.but(memory_mib=1),
        "image's name": good.but(image="../../x"),
        "image's digest": good.but(image_digest="0" * 64),
        "image's size": good.but(image_size=4096),
        "disk's size": good.but(disk_size=65 * MiB),
        "variable": good.but(env={"A=B": "c"}),
        "environment": good.but(env={f"V{n}": "x" * 120_000 for n in range(9)}),
        "user": good.but(user="x" * 256),
        "placeholder": good.but(placeholders={"KEY": "e"}),
        "shared placeholder": good.but(placeholders={"A": placeholder, "B": placeholder}),
        "placeholders": good.but(placeholders={f"K{n}": f"hutch_{n:032}" for n in range(33)}),
        "past the end": good.but([image, [(64 * MiB, b"x")]]),
        "wrapping": good.but([image, [(2**64 - 4096, bytes(8192))]]),
        "backwards": good.but([image, disk * 2]),
        "unaligned": good.but([image, [(1, b"x")]]),
        "huge extent": good.but([image, [(0, bytes(MiB + 1))]]),
        "extra file": good.but([image, disk, disk]),
    }
    cases = {name: archive.signed(key) for name, archive in descriptions.items()}
    cases |= {f"cut at {at}": whole[:at] for at in [*range(0, len(whole), 29), len(whole) - 1]}
    cases |= {f"plain cut at {at}": compress(plain[:at]) for at in (51, body, len(plain) - 64)}
    cases |= {f"flip at {at}": compress(flip(plain, at)) for at in range(0, len(plain), 13)}
    cases |= {
        "disk's contents": compress(flip(plain, plain.rindex(b"disk"))),
        "not zstd": plain,
        "twice": whole * 2,
        "junk after": whole + b"x",
        "another's key": good.signed(key, claimed=own),
        "another head": compress(other[: body + 64] + plain[body + 64 :]),
        "huge window": compress(plain, "--long=27"),
        "old zstd": frame_of_zstd_0_7(plain),
        "old zstd later": compress(plain[:9]) + frame_of_zstd_0_7(plain[9:]),
    }
    for name, archive in cases.items():
        request = send(client, archive, name="one")
        client.pump_until(lambda request=request: request in client.replies)
        error, _ = client.replies.pop(request)
        assert (name, error and error["code"], folders(daemon)) == (name, "corrupt", [])
    assert (
        client.wait_error(send(client, good.but(image_size=1 << 50).signed(key))).code
        == "too_large"
    )

    sparse = good.but(disk_mib=1024, disk_size=1024 * MiB).plain(key)
    taken = client.wait(send(client, compress(sparse[:9]) + compress(sparse[9:]), name="one"))
    assert taken["size_bytes"] < MiB and "warnings" not in taken
    assert client.wait_error(send(client, whole, name="one")).code == "already_exists"
    again = Archive.parse(decompress(daemon.cli("snapshot", "export", "one").stdout))
    assert again.files == [image, [(4096, b"disk".ljust(4096, b"\0"))]]

    (daemon.state / "snapshots" / taken["id"] / "disk").write_bytes(b"rot")
    assert client.refused("snapshot.export", snapshot="one", stream=999).code == "corrupt"


def test_a_transfer_that_is_cut_off_leaves_nothing(new_daemon, key, tmp_path):
    archive = Archive.tiny(NOISE).but([[(0, NOISE)], [(0, NOISE), (MiB, NOISE[::-1])]]).signed(key)
    daemon = new_daemon(inherited=BARE).start({"archives.transfers": "2"})

    def begin_import():
        client = daemon.connect()
        request = send(client, archive[:-100], end=False)
        wait_until(lambda: list(daemon.state.glob("snapshots/draft-*/disk")), "a draft")
        return client, request

    def begin_export():
        client = daemon.connect()
        client.grants_credit = False
        request = client.send("snapshot.export", snapshot="kept", stream=1)
        client.pump_until(lambda: len(client.received[1]) == WINDOW)
        return client, request

    client, request = begin_import()
    client.notify("rpc.cancel", id=request)
    assert client.wait_error(request).code == "cancelled" and not folders(daemon)
    begin_import()[0].close()
    wait_until(lambda: not folders(daemon), "the draft to go")

    kept = [client.wait(send(client, archive, name="kept"))["id"]]
    begin_export(), begin_import()
    assert client.refused("snapshot.import", stream=999).code == "busy"
    daemon.stop()
    assert folders(daemon) == kept
    daemon.start()
    begin_import()
    daemon.stop(signal.SIGKILL)

    keys = tmp_path / "keys"
    reserve = f"{shutil.disk_usage(daemon.state).total // MiB - 64}M"
    daemon.start({"capacity.disk_reserve": reserve, "archives.trusted_keys": keys})
    client, request = begin_export()
    keys.touch()
    beyond = client.wait_error(send(client, Archive.tiny().but(disk_mib=4 << 20).signed(key)))
    assert beyond.code == "too_large" and "disk_overcommit" in str(beyond)
    for text, code in (("", "no_space"), ("slip", "invalid_state")):
        keys.write_text(text)
        assert client.wait_error(send(client, archive)).code == code
    assert folders(daemon) == kept

    client.call("snapshot.delete", snapshot="kept")
    assert folders(daemon) == kept
    client.notify("rpc.cancel", id=request)
    assert client.wait_error(request).code == "cancelled"
    wait_until(lambda: not folders(daemon), "the export's hold to go")


def test_a_full_disk_fails_an_import_and_keeps_nothing(new_daemon, key):
    daemon = new_daemon(inherited=BARE)
    (folder := daemon.state / "snapshots").mkdir()
    mount = 'mount -t tmpfs -o size=1536k none "$0" && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", mount, folder]
    client = daemon.start({"capacity.disk_reserve": "0"}, wrapper=wrapper).connect()
    fits = Archive.tiny(NOISE)
    too_much = fits.but([fits.files[0], [(0, NOISE)]])
    assert client.wait_error(send(client, too_much.signed(key))).code == "no_space"
    assert client.snapshots() == [] and client.wait(send(client, fits.signed(key)))
