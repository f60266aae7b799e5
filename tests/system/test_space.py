"""The host's disk: where its space went, what happens when it is full, and the reflink store."""

import grp
import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import images, tally
from harness.env import BUILD, PATIENCE, wait_until
from harness.images import tool
from harness.namespace import check, libc
from harness.operations import troubles
from harness.tenants import connect_as

CLONE_NEWNS = 0x20000
MIB = 1 << 20
NOBODY = 65534
# The reserve is 64 MiB. A guest of this size has about 90 MiB of memory to save.
SETTINGS = {"capacity.disk_overcommit": "10", "daemon.on_exit": "keep"}


@pytest.fixture
def site(new_daemon):
    """A daemon with busybox and its template, not yet started. The test's mounts are private."""
    daemon = new_daemon()
    names = daemon.state / "images/names"
    busybox = json.loads((names / "busybox.json").read_text())["digest"]
    busybox = daemon.state / f"images/sha256/{busybox}.erofs"
    shutil.rmtree(daemon.state / "images/tenants", ignore_errors=True)
    for path in (images.roots(daemon) - {busybox}) | {names / "debian.json"}:
        path.unlink(missing_ok=True)
    for template in templates(daemon):
        sizes = {(template / name).stat().st_size for name in ("memory", "disk")}
        if sizes != {256 * MIB} or not (template / "image").samefile(busybox):
            shutil.rmtree(template)

    with ExitStack() as stack:
        home = stack.enter_context(Path("/proc/thread-self/ns/mnt").open())
        check(libc.unshare(CLONE_NEWNS))
        stack.callback(os.chdir, Path.cwd())
        stack.callback(lambda: check(libc.setns(home.fileno(), CLONE_NEWNS)))
        tool("mount", "--make-rprivate", "/")
        yield daemon
        (daemon.state / "filler").unlink(missing_ok=True)
        if daemon.process:
            daemon.tidy()
            daemon.stop()
        assert not daemon.leaks()
    wait_until(lambda: not loop_devices(daemon), "its loop device to go")


@pytest.fixture
def small(site):
    move_to_ext4(site, "800M")
    return site


def move_to_ext4(daemon, size):
    disk, staging = daemon.folder / "disk", daemon.folder / "staging"
    tool("mkfs.ext4", "-q", "-m0", "-b4096", "-N1024", disk, size)
    tool("mount", "--mkdir", "-o", "loop", disk, staging)
    tool("cp", "-a", f"{daemon.state}/.", staging)
    tool("mount", "--move", staging, daemon.state)


def loop_devices(daemon, file=""):
    found = []
    for name in Path("/sys/block").glob("loop*/loop/backing_file"):
        with suppress(OSError):
            path = name.read_text()
            found += [name] * (daemon.folder.name in path and file in path)
    return found


def templates(daemon):
    return list(daemon.state.glob("templates/*"))


def snapshot_folders(daemon):
    return {path.name for path in daemon.state.glob("snapshots/*")}


def free(daemon):
    tool("sync", "-f", daemon.state)
    return shutil.disk_usage(daemon.state).free


def leave_free(daemon, mib):
    """With 0, not one block is left."""
    with (daemon.state / "filler").open("ab") as filler:
        if mib:
            filler.truncate(0)
        size = os.fstat(filler.fileno()).st_size
        step = max(free(daemon) - mib * MIB, 4096)
        while step >= 4096:
            try:
                os.posix_fallocate(filler.fileno(), size, step)
                size += step
                step *= mib == 0
            except OSError:
                step //= 2
    assert free(daemon) <= mib * MIB


def usage(client):
    result = client.call("space.usage")
    return result | {"rows": {row.get("kind", row["part"]): row for row in result["rows"]}}


def setup_command(daemon, size):
    flags = [f"--state-dir={daemon.state}", "--image=busybox", "--no-firecracker"]
    return [BUILD / "hutch", "setup", *flags, f"--reflink-store={size}"]


def make_store(daemon, size):
    command = setup_command(daemon, size)
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def reflinks_check(daemon):
    report = daemon.cli("doctor", "--json", f"--state-dir={daemon.state}", check=False).stdout
    return next(row for row in json.loads(report)["checks"] if row["check"] == "reflinks")


def test_a_disk_that_fills_costs_no_sandbox_its_memory(small):
    client = small.start(SETTINGS).connect()
    box = tally.start(client.create())
    box.sh("sync")

    def unharmed():
        wait_until(lambda: not snapshot_folders(small), "the draft to go")
        assert [info["state"] for info in client.sandboxes()] == ["running"]
        assert len(small.machines()) == 1
        return tally.add(box, 1)

    # With this much, each begins to write. With none, it is refused before the guest is stopped.
    leave_free(small, 30)
    for count, method in enumerate(["snapshot.create", "sandbox.suspend", "sandbox.fork"], 1):
        refusal = box.refused(method)
        assert refusal.code == "no_space"
        assert "No space left" in str(refusal)
        assert unharmed() == count
    leave_free(small, 4)
    assert "disk is full" in str(box.refused("snapshot.create"))
    assert templates(small), "one that a machine runs from is not worth removing"

    # A checkpoint would fit, but only by using the reserve.
    leave_free(small, 140)
    box.call("sandbox.update", checkpoints=[{"every_ms": 1000, "keep": 1}])
    assert "reserve" in wait_until(lambda: box.call("sandbox.get").get("problem"), "a problem")
    assert unharmed() == 4
    box.call("sandbox.update", checkpoints=[])

    (small.state / "filler").unlink()
    snapshot = box.call("snapshot.create")
    assert "warnings" not in snapshot
    assert tally.add(client.create(snapshot=snapshot["id"]), 10) == 14


def test_deleting_works_on_a_full_disk_and_templates_go_first(small):
    settings = SETTINGS | {"daemon.socket_group": grp.getgrgid(NOBODY).gr_name}
    client = small.start(settings).connect()
    archive = images.layout_of(images.tar(images.entry("file", os.urandom(MIB)))).tar()
    client.wait(images.send(client, archive, "spare"))
    box = client.create()
    rows = usage(client)["rows"]
    assert rows["memory"]["shared_bytes"] == rows["templates"]["shared_bytes"] > 20 * MIB
    assert client.call("space.prune")["count"] == 0

    box.call("sandbox.suspend")
    kept, deleted = box.snapshot(), box.snapshot(disk_only=True)
    whole = usage(client)
    du = int(tool("du", "-sxB1", small.state).split()[0])
    assert abs(whole["total_bytes"] - du) < MIB
    assert (
        whole["rows"]["manual"]["exclusive_bytes"] < MIB < whole["rows"]["manual"]["shared_bytes"]
    )
    assert b"snapshots (suspend)" in small.cli("df").stdout
    user = connect_as(small, NOBODY, NOBODY)
    own = user.call("space.usage")
    assert {row["part"] for row in own["rows"]} == {"images", "snapshots"}
    assert "free_bytes" not in own
    assert user.call("space.prune")["count"] == 0
    assert [item["part"] for item in client.call("space.prune", dry_run=True)["items"]] == [
        "templates"
    ]
    assert templates(small)

    # Only by removing the template is there room to wake it.
    leave_free(small, 40)
    wait_until(lambda: not templates(small), "the template to go")
    box.call("sandbox.resume")
    assert client.call("space.prune", dry_run=True)["count"] == 1

    for method, params in [
        ("snapshot.delete", {"snapshot": deleted}),
        ("image.delete", {"image": "spare"}),
        ("space.prune", {}),
        ("sandbox.destroy", {"sandbox": box.id}),
    ]:
        leave_free(small, 0)
        client.call(method, **params)
    assert free(small) > 0
    assert "changes were not saved" not in small.log()
    small.stop(signal.SIGKILL)
    leave_free(small, 0)
    client = small.start(settings).connect()
    assert client.sandboxes() == []
    assert {info["id"] for info in client.snapshots()} == snapshot_folders(small) == {kept}
    assert len(images.roots(small)) == 1

    # What could not be saved is saved once there is room, without being asked again.
    leave_free(small, 0)
    secret = {"name": "late", "value": b"0123456789abcdef", "binding": {"rules": ["example.com"]}}
    assert client.refused("secret.set", **secret).code == "no_space"
    wait_until(lambda: troubles(client) >= {"disk", "database"}, "its health to show it")
    (small.state / "filler").unlink()
    wait_until(lambda: "changes are saved again" in small.log(), "a retry")
    assert "database" not in troubles(client)
    small.stop()
    leave_free(small, 0)
    client = small.start(settings).connect()
    assert [info["name"] for info in client.call("secret.list")["secrets"]] == ["late"]
    client.call("snapshot.delete", snapshot=kept)
    assert free(small) > 20 * MIB


def test_a_state_folder_moves_into_a_reflink_store(site):
    if reflinks_check(site)["status"] == "ok":
        move_to_ext4(site, "3G")
    assert "--reflink-store SIZE" in reflinks_check(site)["fix"]

    def refused(size):
        result = make_store(site, size)
        assert result.returncode == 125
        assert not list(site.state.glob("store.*"))
        return result.stderr

    box = tally.start(site.start(SETTINGS).connect().create())
    assert tally.add(box, 7) == 7
    assert "hutchd is using" in refused("1G")
    site.stop()
    assert "left running" in refused("1G")
    box.through(site.start(SETTINGS).connect()).call("sandbox.suspend")
    site.stop()
    assert "too small" in refused("330M")
    assert "too large" in refused("900T")
    assert "such as 100G" in refused("plenty")

    with subprocess.Popen(setup_command(site, "1G"), stderr=subprocess.PIPE) as killed:
        assert any(b"copying" in line for line in killed.stderr)
        killed.kill()
    result = make_store(site, "1G")
    assert result.returncode == 0, result.stderr
    assert reflinks_check(site)["status"] == "ok"
    assert "stays as it is" in make_store(site, "2G").stderr
    (image,) = images.roots(site)
    assert all((template / "image").samefile(image) for template in templates(site))

    # As after a reboot.
    tool("umount", site.state)
    store = site.state / "store.xfs"
    assert list(site.state.iterdir()) == [store]
    assert store.stat().st_blocks * 512 >= store.stat().st_size == 1 << 30
    assert "not mounted" in reflinks_check(site)["detail"]
    wait_until(lambda: not loop_devices(site, store.name), "the loop device to go")
    # And as if the move had been cut short while the originals were being removed.
    (site.state / "store.tmp").mkdir()
    (site.state / "kernel").mkdir()
    hide = 'mount --bind /dev/null /dev/loop-control; exec "$@"'
    no_loops = ["unshare", "--mount", "sh", "-ec", hide, "-"]
    assert "cannot mount the reflink store" in site.refuses_to_start(wrapper=no_loops)
    assert list(site.state.iterdir()) == [store]

    client = site.start(SETTINGS).connect()
    box = box.through(client)
    assert tally.add(box, 1) == 8
    box.sh("dd if=/dev/urandom of=/data bs=1M count=8")
    snapshot = box.snapshot()
    (child,) = box.fork()
    assert (tally.add(child, 100), tally.add(box, 1)) == (108, 9)
    whole = usage(client)
    assert whole["reflinks"]
    assert whole["rows"]["disks"]["shared_bytes"] >= 8 * MIB
    assert whole["total_bytes"] < int(tool("du", "-sxB1", site.state).split()[0]) - 24 * MIB

    # This one's memory is mostly a reflink of the template's, which then frees so much the less.
    fresh = client.create()
    snapshots = {snapshot, fresh.snapshot()}
    for each in (child, box, fresh):
        each.destroy()
    wait_until(lambda: snapshot_folders(site) == snapshots, "the rest to go")
    (template,) = templates(site)
    apparent = int(tool("du", "-sB1", template / "memory").split()[0])
    promised = client.call("space.prune", dry_run=True)["freed_bytes"]
    assert 0 < promised < apparent - 16 * MIB
    before = free(site)
    assert json.loads(site.cli("prune", "--json").stdout)["freed_bytes"] == promised
    wait_until(lambda: free(site) > before + promised - MIB, "the space to come back")
    assert not templates(site)
    assert tally.add(client.create(snapshot=snapshot), 2) == 10


@pytest.mark.thorough
def test_a_large_snapshot_without_reflinks_comes_with_a_warning(small):
    box = small.start(SETTINGS).connect().create()
    box.sh("yes | head -c 1048576 >/seed; for n in $(seq 150); do cat /seed; done >/data")
    (warning,) = box.call("snapshot.create")["warnings"]
    assert "no reflinks" in warning
